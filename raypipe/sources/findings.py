"""Counts whatever was filled, dropped or skipped, by kind and by column, so that it can be reported."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, RootModel

FindingKind = Literal[
    "other_file",
    "other_sheet",
    "uncommitted_file",
    "overwritten_file",
    "missing_file",
    "empty_file",
    "filtered_file",
    "filtered_row",
    "guessed_encoding",
    "title_row",
    "blank_row",
    "repeated_header",
    "renamed_column",
    "absent_column",
    "time_spelling",
    "decimal_comma",
    "int96_time",
    "null_id",
    "empty_id",
    "text_id",
    "snapped_time",
    "empty_cell",
    "empty_series",
    "not_in_side_table",
    "not_in_joined_table",
    "missing_target",
    "missing_value",
    "horizon_hole",
    "history_in_gap",
    "no_history",
    "target_without_history",
    "continued_with_zeros",
    "coarse_feature",
    "unseen_label",
    "missing_label",
    "row_with_unseen_label",
    "row_of_unseen_class",
]
_DESCRIPTIONS: dict[FindingKind, str] = {
    "other_file": "Files and folders passed over, for their names",
    "other_sheet": "Sheets of a workbook passed over (see data.sheet)",
    "uncommitted_file": "Files left out, which Databricks has not committed",
    "overwritten_file": "Files left out, which a later Databricks write replaced",
    "missing_file": "Files that Databricks has committed and that are not there, as in an unfinished copy",
    "empty_file": "Files without rows",
    "filtered_file": "Files that the filters rule out",
    "filtered_row": "Rows that the filters rule out",
    "guessed_encoding": "Files that are not UTF-8, read as Windows-1252 (see data.encoding)",
    "title_row": "Title rows skipped (see data.header_line)",
    "blank_row": "Blank rows skipped",
    "repeated_header": "Repeated header rows skipped",
    "renamed_column": "Files that spell a column's name otherwise",
    "absent_column": "Files that lack a column, which is empty in their rows",
    "time_spelling": "Files whose times are not ISO dates or plain integers (see data.time_format)",
    "decimal_comma": "Files read with a decimal comma (see data.decimal)",
    "int96_time": "Files with INT96 times, read as UTC as Spark writes them (or set data.time_format to local)",
    "null_id": "Rows dropped for an empty id or time (see data.null_ids)",
    "empty_id": "Rows in which one of the ids is empty, which counts as a value of it",
    "text_id": "Rows read among ids that do not fit the type of the others, which makes all of them text",
    "snapped_time": "Times moved onto a step (see data.snap_times)",
    "empty_cell": "Empty cells dropped",
    "empty_series": "Series without any value",
    "not_in_side_table": "Rows whose key is not in a side table, and whose statics from there are empty",
    "not_in_joined_table": "Rows without a match in a joined table (see match and fill_value in data.join)",
    "missing_target": "Time steps that lack one target and have another (see data.gaps)",
    "missing_value": "Missing or infinite inputs filled",
    "horizon_hole": "Known inputs missing inside a horizon, for which the last one stands",
    "history_in_gap": "Series whose history reaches into a long gap",
    "no_history": "Series without any target before the origin, forecast as new ones",
    "target_without_history": "Series that lack one target in all the history that the model sees",
    "continued_with_zeros": "Series that stop early, and go on with zeros (see data.gaps)",
    "coarse_feature": "Values that vary too little beside their size for float32 (subtract a constant)",
    "unseen_label": "Values of a category that training does not see, taken as no category",
    "missing_label": "Rows with a missing label",
    "row_with_unseen_label": "Rows with a label that no training row has, which is taken as missing",
    "row_of_unseen_class": "Rows left out for a class that no training row has",
}
_MAX_COLUMNS_SHOWN = 5


class Finding(BaseModel):
    """Records how often one kind of thing happened in one column, with an example."""

    count: int
    example: str = ""


class Findings(RootModel[dict[FindingKind, dict[str, Finding]]]):
    """Collects the findings of a command by kind, and then by column. The column is "" where none applies."""

    root: dict[FindingKind, dict[str, Finding]] = {}

    @classmethod
    def counting(cls, kind: FindingKind, by_column: Mapping[str, int]) -> "Findings":
        """Create findings of one kind from a count for each column. Counts of zero are left out."""
        findings = {column: Finding(count=count) for column, count in by_column.items() if count}
        return cls({kind: findings} if findings else {})

    def note(self, kind: FindingKind, count: int = 1, column: str = "", example: str = "") -> None:
        """Record that something happened `count` times. A count of zero records nothing."""
        if count:
            finding = self.root.setdefault(kind, {}).setdefault(column, Finding(count=0, example=example))
            finding.count += count
            finding.example = min(finding.example, example)  # so that the order of the rows does not matter

    def include(self, other: "Findings") -> None:
        """Add other findings, such as those of a task, to these."""
        for kind, by_column in other.root.items():
            for column, finding in by_column.items():
                self.note(kind, finding.count, column, finding.example)

    def replace_uncommitted(self, current: "Findings") -> None:
        """Take the counts that follow from commit markers from `current`. They change while a cache stays valid."""
        for kind in ("uncommitted_file", "overwritten_file", "missing_file"):
            self.root.pop(kind, None)
            if kind in current.root:
                self.root[kind] = current.root[kind]

    def __add__(self, other: "Findings") -> "Findings":
        both = Findings()
        both.include(self)
        both.include(other)
        return both

    def columns(self, kind: FindingKind) -> list[str]:
        """List the columns that have a finding of this kind, sorted."""
        return sorted(self.root.get(kind, {}))

    def lines(self) -> list[str]:
        """Describe the findings to the user, with a line for each kind that occurred."""
        lines = []
        for kind, description in _DESCRIPTIONS.items():
            by_column = self.root.get(kind)
            if by_column:
                lines.append(f"{description}: {_describe_columns(by_column)}.")
        return lines


def _describe_columns(by_column: dict[str, Finding]) -> str:
    """Name the columns with the highest counts, and sum up the others."""
    columns = sorted(by_column, key=lambda column: (-by_column[column].count, column))
    phrases = [_describe_finding(column, by_column[column]) for column in columns[:_MAX_COLUMNS_SHOWN]]
    others = columns[_MAX_COLUMNS_SHOWN:]
    if others:
        count = sum(by_column[column].count for column in others)
        phrases.append(f"and {count:,} in {len(others):,} more columns")
    return ", ".join(phrases)


def _describe_finding(column: str, finding: Finding) -> str:
    phrase = f"{finding.count:,}"
    if column:
        phrase += f" in {column!r}"
    if finding.example:
        phrase += f" ({finding.example})"
    return phrase
