"""Describes a job's data before it is read. `inspection.inspect_source` makes that description."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.job.join import JoinSettings
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings
from raypipe.sources.format_reconciliation import LearnedFormats
from raypipe.sources.listing import Listing
from raypipe.sources.reader import Reader
from raypipe.storage.location import Location
from raypipe.timeline.choice import find_grid
from raypipe.timeline.clock import TimeValue, parse_time
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.summary import TimeSummary


@dataclass(frozen=True)
class Source:
    """Describes a job's data before it is read: the parts that tasks will read, and the reader to do it with."""

    reader: Reader
    listings: list[Listing]  # of data.path, and of all other tables
    parts: list[Part]
    clock: tuple[bool, str | None]  # whether the times are plain integers, and their time zone
    findings: Findings
    formats: LearnedFormats
    label_types: dict[str, pa.DataType]  # that the categoricals have in the files, without those of side tables
    is_counted: bool = True  # the row counts are exact, not estimated
    earliest_version: int = 1  # the lowest data.reading_version that would give the same rows
    joins: list["JoinedSource"] = field(default_factory=list)

    @property
    def data(self) -> DataSettings:
        """Return the job's data settings, with a table's features listed by name."""
        return self.reader.data

    @property
    def id_types(self) -> pa.Schema:
        """Return the types in which outputs give back the group ids and the time."""
        return self.reader.id_types

    @property
    def rows(self) -> int:
        """Count the rows before any filter is applied to single rows, and with the empty cells of wide files."""
        return sum(part.rows for part in self.parts)

    @property
    def may_shrink(self) -> bool:
        """Tell whether reading may give fewer rows than `rows`, because of filters or empty cells."""
        return bool(self.reader.selection.conditions) or self.data.is_melted

    def describe_rows(self) -> str:
        """Tell the user how many rows there are, and how certain that number is."""
        if not self.is_counted:
            return f"about {self.rows:,} rows"
        if self.may_shrink:
            return f"up to {self.rows:,} rows"
        return f"{self.rows:,} rows"

    def parse_time(self, value: TimeValue, what: str) -> np.ndarray:
        """Convert a time that the user gave in the setting `what` to the data's units, as an array of one."""
        is_integer, zone = self.clock
        return parse_time(self.reader.time_parser.unpack(value), is_integer, zone, what)

    def find_grid(self, times: TimeSummary) -> TimeGrid:
        """Build the time grid for the times that were read."""
        return find_grid(times, self.data, *self.clock, self.reader.time_parser.labels)


@dataclass(frozen=True)
class JoinedSource:
    """Describes a table of `data.join` that has a time. It is read like the data, under its own column names."""

    setting: str  # such as data.join.0, for messages
    settings: JoinSettings
    source: Source
    ids: list[str]  # the job's group ids that it is joined on, in the order of its own
    columns: list[str]  # the job's inputs that it gives

    @property
    def name(self) -> str:
        """Name the table in messages."""
        return Location.of(self.settings.path).shown()


def no_rows_pass_error() -> InputError:
    """Build the error for filters that leave no rows."""
    return InputError("No row passes data.start, data.end and data.filters. Check their values, or remove them.")
