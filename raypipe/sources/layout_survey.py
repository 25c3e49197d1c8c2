"""Checks a data file against the job: which columns its layout takes, and which row groups the filters leave."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.columns import (
    ColumnUse,
    assign_use,
    column_uses,
    expand_patterns,
    free_columns,
    is_pattern,
    missing_column_error,
    stored_roles,
)
from raypipe.sources.file_parts import Part
from raypipe.sources.file_survey import FileSurvey, OpenedFile
from raypipe.sources.filters import ColumnStatistics, Condition, Selection
from raypipe.sources.findings import FindingKind, Findings
from raypipe.sources.formats import CsvHints
from raypipe.sources.layouts import row_layout
from raypipe.sources.listing import DataFile
from raypipe.sources.partitions import Partition
from raypipe.sources.reader import Reader
from raypipe.sources.text import is_text
from raypipe.sources.tidy import Tidier
from raypipe.sources.times.parser import TimeParser, is_date_or_timestamp

_ROLES_NEEDED_IN_EVERY_FILE = ("time", "group_ids", "weight")
_MAX_NAMES_IN_HINTS = 50


@dataclass(frozen=True)
class LayoutSurvey:
    """Holds the survey of a file that has rows to read, with what the layout and the filters add to it."""

    file: FileSurvey
    features: tuple[str, ...]  # those of a table's features that the file has
    # The row groups that may pass all conditions other than those on the time, whose format is not known yet.
    passing_groups: dict[int, int]
    time_statistics: dict[int, ColumnStatistics]  # by row group

    def prune_row_groups(self, part: Part, reader: Reader, findings: Findings) -> Part:
        """Remove the row groups that the filters rule out from this file's part, once the time format is known."""
        groups = self.passing_groups
        parse = partial(reader.time_parser.read, origin="")
        for condition in reader.selection.conditions:
            if self.time_statistics and condition.column == reader.data.time_name:
                groups = {
                    number: rows
                    for number, rows in groups.items()
                    if condition.may_pass(self.time_statistics.get(number), self.file.time_type, parse)
                }
        pruned_groups = {number: rows for number, rows in part.row_groups.items() if number not in groups}
        findings.note("filtered_row", replace(part, row_groups=pruned_groups).rows)
        return replace(part, row_groups=groups)


@dataclass(frozen=True)
class LayoutSurveyor:
    """Surveys the data files of one job, a file at a time."""

    data: DataSettings
    conditions: list[Condition]
    partition_time_parser: TimeParser  # for times in the names of folders
    hints: CsvHints
    known_names: frozenset[str]  # a file may write these in another case, or padded

    @classmethod
    def of(cls, data: DataSettings, selection: Selection, partition_time_parser: TimeParser) -> "LayoutSurveyor":
        """Create the surveyor for a job's data and the rows that a command selects."""
        names = [name for name in [*stored_roles(data), *data.targets] if not is_pattern(name)]
        conditions = list(selection.with_unpacked_times(partition_time_parser).conditions)
        hints = CsvHints.of(data, names[:_MAX_NAMES_IN_HINTS])
        return cls(data, conditions, partition_time_parser, hints, frozenset(names))

    def with_names_from(self, first: LayoutSurvey) -> "LayoutSurveyor":
        """Return a surveyor that matches the columns of further files to the features of the first file."""
        return replace(self, known_names=self.known_names.union(first.features))

    # These two leave out the features, which may be patterns and so are found in each file.
    @cached_property
    def _roles(self) -> dict[str, str]:
        return stored_roles(self.data.model_copy(update={"features": []}))

    @cached_property
    def _uses(self) -> dict[str, ColumnUse]:
        return column_uses(self.data.model_copy(update={"features": []}))

    def survey(self, file: DataFile, partition: Partition) -> LayoutSurvey | FindingKind:
        """Survey one file, or return the reason why it has nothing to read.

        A file that the names of its folders or its table's log rule out is not even opened.
        """
        if not self._partition_passes(file, partition) or not self._logged_bounds_pass(file):
            return "filtered_file"
        opened = OpenedFile.of(file, self.hints, self.known_names)
        if not opened:
            return "empty_file"
        available = {*opened.schema.names, *partition}
        for name, role in self._roles.items():
            if (role in _ROLES_NEEDED_IN_EVERY_FILE or name in self.data.time_parts) and name not in available:
                raise missing_column_error(file.location.shown(), name, role, opened.schema.names)
        if self.data.layout == "table":
            return self._survey_table(opened, partition, available)
        return self._survey_series(opened, partition, available)

    def _partition_passes(self, file: DataFile, partition: Partition) -> bool:
        tidier = Tidier(self.data, Part(file.location, file.format, partition={}, row_groups={}), self._uses)
        for condition in self.conditions:
            name = condition.column
            if name in partition and name in self._uses:
                value = tidier.tidy_column(name, pa.repeat(partition[name], 1))
                if name == self.data.time_name:
                    value = self.partition_time_parser.read(value, file.location.shown())
                if not condition.mask(value)[0].as_py():
                    return False
        return True

    def _logged_bounds_pass(self, file: DataFile) -> bool:
        if not file.in_table or not file.in_table.bounds or self._counts_positions:
            return True
        types = {column.name: column.type for column in file.in_table.snapshot.columns}
        parse_times = partial(self.partition_time_parser.read, origin="")
        for condition in self.conditions:
            name = condition.column
            if name not in file.in_table.bounds:
                continue
            bounds = ColumnStatistics(*file.in_table.bounds[name])
            if name == self.data.time_name:  # the format of other times is not known yet
                if is_date_or_timestamp(types[name]) and not condition.may_pass(bounds, types[name], parse_times):
                    return False
            elif self._can_use_statistics(types[name], condition) and not condition.may_pass(bounds, types[name]):
                return False
        return True

    @property
    def _counts_positions(self) -> bool:
        """Tell whether a value's position stands for its time, so that all rows above it count."""
        return self.data.layout == "wide" and not self.data.time

    def _survey_table(self, opened: OpenedFile, partition: Partition, available: set[str]) -> LayoutSurvey:
        # A column that is only filtered by may be a feature too.
        numeric_filters = {name for name, role in self._roles.items() if role == "filters" and opened.is_numeric(name)}
        free = free_columns(opened.schema, set(self._roles) - numeric_filters)
        numeric = available.difference(self.data.categoricals)
        features = [name for name in expand_patterns(self.data.features, free) if name in numeric]
        survey = self._survey_columns(opened, partition, features, "features")
        _require_equal_lengths(opened, [*features, *self._uses])
        return self._apply_filters(opened, survey, _intern(tuple(features)))

    def _survey_series(self, opened: OpenedFile, partition: Partition, available: set[str]) -> LayoutSurvey:
        value_columns = [name for name in self._value_columns(opened) if name in available]
        survey = self._survey_columns(opened, partition, value_columns, "values")
        if self.data.is_melted:
            survey = replace(survey, part=replace(survey.part, bands=self._bands(opened, value_columns)))
        if self._uses:  # otherwise each column is a series of its own length
            _require_equal_lengths(opened, [*value_columns, *self._uses])
        return self._apply_filters(opened, survey, features=())

    def _survey_columns(self, opened: OpenedFile, partition: Partition, numeric: list[str], role: str) -> FileSurvey:
        """Survey the columns that the job names, and the `numeric` ones, which have this role."""
        uses = assign_use(numeric, "number") | self._uses
        roles = self._roles | dict.fromkeys(numeric, role)
        used_partition = {name: value for name, value in partition.items() if name in uses}
        return opened.survey(self.data, uses, roles, used_partition)

    def _value_columns(self, opened: OpenedFile) -> list[str]:
        """List the columns that hold the series in the wide and rows layouts."""
        data = self.data
        if not data.is_melted:
            return []
        columns = expand_patterns(data.targets, free_columns(opened.schema, self._roles))
        is_listed_by_name = data.targets and not any(map(is_pattern, data.targets))
        if data.layout == "wide" or is_listed_by_name:
            return columns
        chosen = set(columns)  # these are time steps, which keep the file's order
        return [name for name in dict.fromkeys(opened.schema.names) if name in chosen]

    def _bands(self, opened: OpenedFile, value_columns: list[str]) -> list[dict[str, str]]:
        """Group the value columns that are decoded together, as `Part.bands` describes."""
        if self.data.layout == "rows":
            origin = opened.file.location.shown()
            return [row_layout.times_of_columns(value_columns, self.data, origin)] if value_columns else []
        if not self.data.time and not self.data.targets:
            _refuse_dates_in_index(opened)
        bands: dict[int | str, dict[str, str]] = {}
        for name in value_columns:
            band_key = opened.contents.bands.get(opened.stored_name(name), name)
            bands.setdefault(band_key, {})[name] = name
        return list(bands.values())

    def _apply_filters(self, opened: OpenedFile, survey: FileSurvey, features: tuple[str, ...]) -> LayoutSurvey:
        return LayoutSurvey(survey, features, self._passing_groups(opened, survey.part), self._time_statistics(opened))

    def _passing_groups(self, opened: OpenedFile, part: Part) -> dict[int, int]:
        groups = part.row_groups
        if self._counts_positions:
            return groups
        for condition in self.conditions:
            name = condition.column
            if opened.schema.names.count(name) == 1 and self._can_use_statistics(
                opened.schema.field(name).type, condition
            ):
                stored = opened.schema.field(name).type
                groups = {
                    number: rows
                    for number, rows in groups.items()
                    if condition.may_pass(_statistics(opened, number, name), stored)
                }
        return groups

    def _can_use_statistics(self, stored: pa.DataType, condition: Condition) -> bool:
        """Tell whether the stored values that statistics describe are those that the condition will see."""
        use = self._uses.get(condition.column)
        if use in (None, "time") or (use == "id" and self.data.trim_ids):
            return False
        if self.data.missing_values and condition.passes_null:  # a stored value may become null
            return False
        return not (use == "number" and is_text(stored))

    def _time_statistics(self, opened: OpenedFile) -> dict[int, ColumnStatistics]:
        time = self.data.time_column
        is_filtered = any(condition.column == time for condition in self.conditions)
        if self._uses.get(time) != "time" or not is_filtered:
            return {}
        if time not in opened.schema.names or is_text(opened.schema.field(time).type):
            return {}
        by_group = {group: _statistics(opened, group, time) for group in opened.contents.row_groups}
        return {group: statistics for group, statistics in by_group.items() if statistics}


def _statistics(opened: OpenedFile, group: int, column: str) -> ColumnStatistics | None:
    return ColumnStatistics.of(opened.contents.statistics(group, opened.stored_name(column)))


@lru_cache(16)
def _intern(features: tuple[str, ...]) -> tuple[str, ...]:
    """Return one shared copy of equal tuples. Thousands of files may each name thousands of features."""
    return features


def _refuse_dates_in_index(opened: OpenedFile) -> None:
    not_index = set(free_columns(opened.schema, ()))
    for name in opened.schema.names:
        if name not in not_index and opened.has_dates(name):
            raise InputError(
                f"{opened.file.location.shown()} has dates in its index {name!r}. Name it in data.time, or list "
                "the series in data.target to take their values in the order of the rows."
            )


def _require_equal_lengths(opened: OpenedFile, columns: Iterable[str]) -> None:
    lengths = opened.contents.lengths
    if not lengths:  # in this file format, columns cannot differ in length
        return
    stored_names = [opened.stored_name(name) for name in dict.fromkeys(columns)]
    column_by_length = {lengths[name]: name for name in stored_names if name in lengths}
    if len(column_by_length) > 1:
        (rows, column), (other_rows, other), *_ = column_by_length.items()
        raise InputError(
            f"In {opened.file.location.shown()}, {column!r} has {rows:,} values and {other!r} has {other_rows:,}, so "
            "they do not make rows. Name the columns to use in data.features or data.target."
        )
