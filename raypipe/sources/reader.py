"""Reads parts of files as the job's rows: tidied, melted to the long layout, joined with side tables and filtered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe import limits
from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.columns import assign_use, column_uses, date_filter_columns
from raypipe.sources.convert import Converter
from raypipe.sources.file_parts import Part
from raypipe.sources.filters import Selection
from raypipe.sources.findings import Findings
from raypipe.sources.formats import TEXT_FORMATS, CsvHints
from raypipe.sources.layouts import row_layout, wide_layout
from raypipe.sources.side_tables import LoadedSideTable, SideTable
from raypipe.sources.text import is_text, values_type
from raypipe.sources.text.dates import DATE_ORDERS
from raypipe.sources.text.packed import find_packing
from raypipe.sources.tidy import Tidier
from raypipe.sources.time_survey import clock_of
from raypipe.sources.times.choice import may_be_packed
from raypipe.sources.times.parser import TimeParser
from raypipe.sources.times.parts import join_time_parts
from raypipe.timeline.clock import DAY, to_wall_times
from raypipe.timeline.snapping import snap_to_steps
from raypipe.timeline.zones import find_local_days

_MIN_ROWS_PER_BATCH = 256  # each batch costs some time for each column
_MAX_CELLS_IN_MESSAGES = 6


def _start_of_year_us(year: int) -> int:
    return int(np.datetime64(datetime(year, 1, 1), "us").astype(np.int64))


# A date outside this range is a placeholder for "never" or "unknown".
_REAL_TIMES_START_US = _start_of_year_us(limits.PLACEHOLDER_YEARS[0] + 1)
_REAL_TIMES_STOP_US = _start_of_year_us(limits.PLACEHOLDER_YEARS[1])


@dataclass(frozen=True)
class Reader:
    """Reads any part of the data. It holds all that a task needs for that."""

    data: DataSettings  # with a table's features listed by name
    selection: Selection
    hints: CsvHints
    time_parser: TimeParser
    id_types: pa.Schema  # the group ids and the time, as outputs give them back
    side_tables: list[SideTable]
    has_naive_times: bool  # see `time_survey.are_times_naive`
    takes_placeholder_dates: bool = False  # as a price list does that is valid from the year 1

    def batches(self, parts: Iterable[Part], batch_rows: int, findings: Findings) -> Iterator[tuple[Part, Converter]]:
        """Read the selected rows of these parts, and yield each batch that has any, with its part."""
        data = self.data
        if data.layout == "table":  # its rows need no ids, and for a forecast, which has no target, no time
            required = [data.time_column] if data.time and data.target else []
            yield from self._selected_batches(parts, batch_rows, required, findings)
            return
        required = [data.time_column, *data.group_ids]
        for part, rows in self._selected_batches(parts, batch_rows, required, findings):
            yield part, self._check_and_snap_times(rows, part)

    def tidy_batches(self, part: Part, batch_rows: int, findings: Findings) -> Iterator[pa.RecordBatch]:
        """Read a part in the file's own layout, with its numbers and labels parsed and no row filtered out."""
        uses = assign_use(part.series, "number") | column_uses(self.data)
        return Tidier(self.data, part, uses).batches(self.hints, batch_rows, findings)

    def _selected_batches(
        self, parts: Iterable[Part], batch_rows: int, required: list[str], findings: Findings
    ) -> Iterator[tuple[Part, Converter]]:
        """Yield the rows that pass the filters and have a value in all `required` columns."""
        side_tables = [LoadedSideTable(table) for table in self.side_tables]
        for part in parts:
            for batch in self._long_batches(part, batch_rows, findings):
                rows = Converter(batch, part.location.shown(), self.data.reading_version, findings)
                rows = self._join_and_filter(rows, part, side_tables, required)
                if len(rows.batch):
                    self._note_ids_of_other_type(rows)
                    yield part, rows

    def _long_batches(self, part: Part, batch_rows: int, findings: Findings) -> Iterator[pa.RecordBatch]:
        """Read a part in the long layout, with its times parsed."""
        data = self.data
        value_columns = len(part.series)
        stored_rows = max(batch_rows // value_columns, _MIN_ROWS_PER_BATCH) if value_columns else batch_rows
        batches = self.tidy_batches(part, stored_rows, findings)
        if data.layout == "rows":
            return row_layout.melt(batches, part, data, self.time_parser, findings)
        if data.time:
            batches = (parse_times(batch, data, self.time_parser, part.location.shown()) for batch in batches)
        return wide_layout.melt(batches, part, data, findings) if data.layout == "wide" else batches

    def _join_and_filter(
        self, rows: Converter, part: Part, side_tables: list[LoadedSideTable], required: list[str]
    ) -> Converter:
        batch = rows.batch
        lookups = [(table, table.look_up(rows)) for table in side_tables]
        for name in part.absent:
            batch = batch.append_column(name, _fill_absent_column(name, lookups, len(batch)))
        if part.format in TEXT_FORMATS:
            batch = self._parse_filtered_dates(batch, rows.origin)

        is_selected = self.selection.mask(batch)
        if is_selected is not None:
            rows.findings.note("filtered_row", len(batch) - is_selected.true_count)
            batch = batch.filter(is_selected)
            lookups = [(table, indices.filter(is_selected)) for table, indices in lookups]
        is_complete = self._complete_rows_mask(rows.with_batch(batch), required)
        if is_complete is not None:
            batch = batch.filter(is_complete)
            lookups = [(table, indices.filter(is_complete)) for table, indices in lookups]

        rows = rows.with_batch(batch)
        for table, indices in lookups:
            table.note_missing_keys(rows, indices)
        return rows

    def _parse_filtered_dates(self, batch: pa.RecordBatch, origin: str) -> pa.RecordBatch:
        """Parse the text columns that are filtered by dates, with day and month in the time column's order."""
        order = self.time_parser.time_format if self.time_parser.time_format in DATE_ORDERS else "iso"
        for name in date_filter_columns(self.data):
            column = batch.column(name)
            if is_text(column.type):
                batch = replace_column(batch, name, TimeParser(name, time_format=order).read(column, origin))
        return batch

    def _complete_rows_mask(self, rows: Converter, required: list[str]) -> pa.Array | None:
        """Return for each row whether it has a value in all `required` columns, or None if all rows do."""
        is_complete = None
        for name in required:
            is_given = _is_given(rows, name)
            if is_given.true_count == len(is_given):
                continue
            if name in self.data.group_ids and takes_empty_ids(self.data):
                rows.findings.note("empty_id", is_given.false_count, name)
                is_given = reduce(pc.or_, (_is_given(rows, other) for other in self.data.group_ids))
            if self.data.null_ids == "error" and is_given.false_count:
                _refuse_empty_cell(rows, name, row_number=is_given.index(False).as_py())
            count_before = len(is_given) if is_complete is None else is_complete.true_count
            is_complete = is_given if is_complete is None else pc.and_(is_complete, is_given)
            rows.findings.note("null_id", count_before - is_complete.true_count, name)
        return is_complete

    def _note_ids_of_other_type(self, rows: Converter) -> None:
        """Note the ids that would change if outputs gave them back in the type that was chosen for all files."""
        for name in self.data.group_ids:
            dtype = values_type(self.id_types.field(name).type)
            if values_type(rows.batch.column(name).type) == dtype or dtype in (pa.string(), pa.large_string()):
                continue
            labels = rows.text(name).dictionary
            try:
                typed = rows.with_batch(pa.record_batch({name: labels.cast(dtype)}))
                survives_round_trip = typed.text(name).cast(labels.type).equals(labels)
            except (pa.ArrowException, InputError):
                survives_round_trip = False
            if not survives_round_trip:
                rows.findings.note("text_id", len(rows.batch), name)

    def _check_and_snap_times(self, rows: Converter, part: Part) -> Converter:
        data = self.data
        if not data.time:
            return rows
        name = data.time_column
        is_integer, zone = clock_of(rows.batch.column(name).type)
        times = rows.times(name, exact=data.snap_times == "none").to_numpy()
        where = f"The time column {name!r} in {rows.origin}"
        if is_integer and part.format == "zarr" and may_be_packed(data):  # the survey did not decode these times
            _refuse_packed_dates(times, where)
        if not is_integer and data.reading_version > 1 and not self.takes_placeholder_dates:
            _refuse_placeholder_dates(times, where)
        if data.snap_times == "none":
            return rows
        snapped = snap_to_steps(times, data, is_integer, zone)
        if not is_integer:
            self._require_right_days(times, zone)
        rows.findings.note("snapped_time", int((snapped != times).sum()), name)
        dtype = pa.int64() if is_integer else pa.timestamp("us", zone)
        return rows.with_batch(replace_column(rows.batch, name, pa.array(snapped, dtype)))

    def _require_right_days(self, times: np.ndarray, zone: str | None) -> None:
        """Refuse to snap local midnights that are stored in UTC, if that gives other dates than their own zone does."""
        distinct_times = np.sort(pc.unique(times).to_numpy())
        days = find_local_days(distinct_times, zone, self.data, self.has_naive_times)
        if days is None or (days.wall_times % DAY).any():
            return
        snapped = to_wall_times(snap_to_steps(distinct_times, self.data, False, zone), zone)
        if (snapped // DAY != snap_to_steps(days.wall_times, self.data, False, None) // DAY).any() and days.is_certain:
            raise InputError(days.explanation(self.data.time_column))


def parse_times(batch: pa.RecordBatch, data: DataSettings, parser: TimeParser, origin: str) -> pa.RecordBatch:
    """Return the batch with its time column parsed, or with one more column if the time is in several."""
    name = data.time_column
    if not data.time_parts:
        return replace_column(batch, name, parser.read(batch.column(name), origin))
    joined = join_time_parts({part: batch.column(part) for part in data.time_parts}, origin, data.time_zone)
    return batch.append_column(name, parser.read(joined.dictionary, origin).take(joined.indices))


def _fill_absent_column(name: str, lookups: list[tuple[LoadedSideTable, pa.Array]], row_count: int) -> pa.Array:
    """Take a column that the file lacks from the first side table that has it, or else fill it with nulls."""
    for table, indices in lookups:
        if name in table.columns:
            return table.columns[name].take(indices)
    return pa.nulls(row_count)


def takes_empty_ids(data: DataSettings) -> bool:
    """Tell whether a row may lack some of its ids, as a country lacks a province."""
    return data.reading_version > 2 and data.null_ids == "error" and len(data.group_ids) > 1


def _is_given(rows: Converter, name: str) -> pa.Array:
    column = rows.batch.column(name)
    is_float = pa.types.is_floating(values_type(column.type))
    return (rows.text(name) if is_float else column).is_valid()  # as text, NaN is null


def _refuse_empty_cell(rows: Converter, name: str, row_number: int) -> NoReturn:
    row = rows.batch.slice(row_number, 1)
    others = [other for other in row.schema.names[:_MAX_CELLS_IN_MESSAGES] if other != name]
    shown = ", ".join(f"{other}={row.column(other)[0]}" for other in others)
    raise InputError(
        f"{rows.origin} has rows with an empty {name!r}, which belong to no series and time, such as "
        f"({shown}). Fill them in, or set data.null_ids to drop."
    )


def _refuse_packed_dates(times: np.ndarray, where: str) -> None:
    packing = find_packing(times)
    if packing:
        raise InputError(
            f"{where} has {times[0]}, which may be a date. Set data.time_format to {packing} or to integer."
        )


def _refuse_placeholder_dates(times: np.ndarray, where: str) -> None:
    placeholders = times[(times < _REAL_TIMES_START_US) | (times >= _REAL_TIMES_STOP_US)]
    if len(placeholders):
        day = (placeholders[0] // DAY).astype("M8[D]")
        setting = "end" if placeholders[0] > 0 else "start"
        raise InputError(
            f"{where} has {day}, which stands for no real time. Correct it, or leave such rows out with data.{setting}."
        )


def replace_column(batch: pa.RecordBatch, name: str, column: pa.Array) -> pa.RecordBatch:
    """Return the batch with other values in the column of this name."""
    return batch.set_column(batch.schema.get_field_index(name), name, column)
