"""Describes what is to be read of each file, and divides that among tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from raypipe.job.data import DataSettings, DecimalMark
from raypipe.sources.formats import FormatName
from raypipe.sources.lakehouse.table_file import TableFile
from raypipe.sources.partitions import Partition
from raypipe.storage.location import Location

_MAX_FILES_PER_TASK = 256


@dataclass(frozen=True)
class ColumnFormats:
    """Describes how one file writes the job's columns."""

    stored_names: dict[str, str] = field(default_factory=dict)  # by the job's name, where the two differ
    label_types: dict[str, pa.DataType] = field(default_factory=dict)  # only for a file whose cells are all text
    decimal: DecimalMark | None = None
    decimal_by_column: dict[str, DecimalMark] = field(default_factory=dict)  # only if the columns differ in it
    booleans_as_integers: frozenset[str] = frozenset()  # boolean columns that other files store as 0 and 1
    time_period: str | None = None  # the frequency, if the time column holds pandas periods
    has_int96_times: bool = False

    def decimal_of(self, column: str) -> DecimalMark | None:
        """Return the decimal mark to read this column with, or None if it is not known."""
        return self.decimal_by_column.get(column, self.decimal)


@dataclass(frozen=True)
class Part:
    """Names the row groups and columns to be read from one file, and says how the file writes them."""

    location: Location
    format: FormatName
    partition: Partition  # the columns that only the names of its folders hold
    row_groups: dict[int, int]  # {group number: row count}
    # A band is a set of value columns that are decoded together. It maps each column to its series id in the wide
    # layout, and to its time in the rows layout.
    bands: list[dict[str, str]] = field(default_factory=list)
    column_formats: ColumnFormats = field(default_factory=ColumnFormats)
    absent: frozenset[str] = frozenset()  # the job's columns that the file lacks
    any_column: str = ""  # is read to count the rows, if no other column is needed
    number: int = -1
    in_table: TableFile | None = None  # reads the file in place of its format, if it is part of a table

    @property
    def series(self) -> dict[str, str]:
        """Map the value columns of all bands to their series ids, or in the rows layout to their times."""
        return {column: name for band in self.bands for column, name in band.items()}

    @property
    def rows(self) -> int:
        """Count the rows that the part has in the long layout."""
        value_columns = sum(len(band) for band in self.bands)
        return sum(self.row_groups.values()) * max(value_columns, 1)


def _split_part(part: Part, task_rows: int, counts_positions: bool) -> Iterator[Part]:
    """Split a part by row group, and then by band."""
    if part.bands and counts_positions:
        # Without a time column, a value's position depends on all above it, so one task reads a column to its end.
        yield from _split_by_band(part, task_rows)
        return
    for number, rows in part.row_groups.items():
        yield from _split_by_band(replace(part, row_groups={number: rows}), task_rows)


def _split_by_band(part: Part, task_rows: int) -> Iterator[Part]:
    max_columns = max(task_rows // sum(part.row_groups.values()), 1)
    bands: list[dict[str, str]] = []
    column_count = 0
    for band in part.bands:
        if bands and column_count + len(band) > max_columns:
            yield replace(part, bands=bands)
            bands = []
            column_count = 0
        bands.append(band)
        column_count += len(band)
    yield replace(part, bands=bands)


def divide_among_tasks(parts: list[Part], task_rows: int, data: DataSettings) -> list[list[Part]]:
    """Divide the parts among tasks of about `task_rows` rows, in order, and return what each task reads."""
    counts_positions = data.layout == "wide" and not data.time
    tasks: list[list[Part]] = [[]]
    rows = 0  # of the last task
    for part in parts:
        for piece in _split_part(part, task_rows, counts_positions):
            is_full = rows + piece.rows > task_rows or len(tasks[-1]) > _MAX_FILES_PER_TASK
            if rows and is_full:
                tasks.append([])
                rows = 0
            rows += piece.rows
            _append_or_merge(tasks[-1], piece)
    return tasks


def _append_or_merge(task: list[Part], piece: Part) -> None:
    """Add a piece to a task. It joins the task's last part if that reads the same columns of the same file."""
    if task and (task[-1].location, task[-1].number, task[-1].bands) == (piece.location, piece.number, piece.bands):
        task[-1] = replace(piece, row_groups=task[-1].row_groups | piece.row_groups)
    else:
        task.append(piece)
