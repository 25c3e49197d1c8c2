"""Reports what `prepare` found in the data."""

from pydantic import BaseModel

from raypipe.sources.findings import Findings

MAX_EXAMPLE_SERIES = 3


class DataReport(BaseModel):
    """Counts the rows, windows and repairs of the data for the user. Add the parts' reports to get that of all."""

    rows: int = 0
    series: int = 0
    time_steps: int = 0  # of all series, gaps included
    training_windows: int = 0
    validation_windows: int = 0
    series_without_training_windows: int = 0
    series_without_validation_windows: int = 0
    examples_without_training_windows: list[str] = []
    examples_without_validation_windows: list[str] = []
    longest_training_run: int = 0  # the time steps of the longest span before the cutoff
    missing_steps: int = 0
    missing_values: int = 0
    duplicate_rows: int = 0
    features: int = 0  # of a table, in which a window is a row
    rows_without_target: int = 0
    rows_outside_series: int = 0
    splits_at_gaps: int = 0
    findings: Findings = Findings()
    calendar: str = ""  # describes steps that are not evenly spaced
    warnings: list[str] = []

    def __add__(self, other: "DataReport") -> "DataReport":
        merged = {name: value + getattr(other, name) for name, value in self}
        merged |= {name: value[:MAX_EXAMPLE_SERIES] for name, value in merged.items() if isinstance(value, list)}
        merged["longest_training_run"] = max(self.longest_training_run, other.longest_training_run)
        return DataReport(**merged)

    @property
    def size(self) -> str:
        """Describe the amount of data in words, such as `1,200 rows in 3 series`."""
        if self.features:
            return f"{self.rows:,} rows of {self.features:,} features"
        return f"{self.rows:,} rows in {self.series:,} series"

    def lines(self) -> list[str]:
        """Format the report for the console. Problems that did not occur get no line."""
        counts = f"{self.training_windows:,} training and {self.validation_windows:,} validation"
        unit = "rows" if self.features else "windows"
        return [
            f"{self.size} make {counts} {unit}.",
            *([self.calendar] if self.calendar else []),
            *self._lines_on_series_without_windows(),
            *self._lines_on_repairs(),
            *self.findings.lines(),
        ]

    def _lines_on_series_without_windows(self) -> list[str]:
        splits = ("training", "validation") if self.validation_windows else ("training",)
        lines = []
        for split in splits:
            count = getattr(self, f"series_without_{split}_windows")
            if count:
                examples = ", ".join(getattr(self, f"examples_without_{split}_windows"))
                lines.append(f"Series with no {split} window: {count:,}, such as {examples}.")
        return lines

    def _lines_on_repairs(self) -> list[str]:
        filled = "(see data.fill_value)" if self.features else "filled"
        is_listed_by_column = bool(self.findings.columns("missing_value"))
        repairs = {
            "Time steps without a target (see data.gaps)": self.missing_steps,
            "Gaps that split a series (see data.gaps and data.max_gap)": self.splits_at_gaps,
            "Rows before their series' first target or after its last, not trained on": self.rows_outside_series,
            f"Missing or infinite input values {filled}": 0 if is_listed_by_column else self.missing_values,
            "Rows left out for want of a target": self.rows_without_target,
            "Duplicate rows merged": self.duplicate_rows,
        }
        return [f"{what}: {count:,}." for what, count in repairs.items() if count]
