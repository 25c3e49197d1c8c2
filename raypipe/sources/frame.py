"""Reads a pandas frame in the long layout in the same way as the job's files."""

from typing import TYPE_CHECKING

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.canonical_rows import canonical_rows
from raypipe.sources.columns import column_roles, missing_column_error, require_suitable_type
from raypipe.sources.convert import Converter
from raypipe.sources.findings import Findings
from raypipe.sources.reader import parse_times, replace_column, takes_empty_ids
from raypipe.sources.text.labels import trim_labels
from raypipe.sources.time_survey import clock_of
from raypipe.sources.times.choice import decide_time_parser
from raypipe.sources.times.parser import TimeParser, is_date_or_timestamp
from raypipe.sources.times.parts import join_time_parts
from raypipe.sources.times.periods import as_numbers, period_frequency
from raypipe.timeline.fiscal import FiscalLabelGrid
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.snapping import snap_to_steps

if TYPE_CHECKING:
    import pandas as pd

_ORIGIN = "The frame"  # stands where a message would name a file


def frame_rows(frame: "pd.DataFrame", data: DataSettings, grid: TimeGrid) -> pa.Table:
    """Check a frame against the job, and convert it to canonical rows."""
    time_column = data.time_column
    batch, period = _convert_to_batch(frame, data)
    if not grid.has_integer_times or isinstance(grid, FiscalLabelGrid):
        batch = parse_times(batch, data, _choose_time_parser(batch, data, grid, period), _ORIGIN)
    for name in data.group_ids if data.trim_ids else []:
        batch = replace_column(batch, name, trim_labels(batch.column(name)))
    may_lack_ids = takes_empty_ids(data) and frame[data.group_ids].notna().any(axis=1).all()
    for name in (data.time_parts or [time_column]) + ([] if may_lack_ids else data.group_ids):
        if frame[name].hasnans:
            raise InputError(f"The frame has rows with an empty {name!r}. Fill them in or drop them.")
    rows = canonical_rows(Converter(batch, _ORIGIN, data.reading_version, Findings()), data)
    if data.snap_times == "none":
        return rows
    is_integer, zone = clock_of(batch.column(time_column).type)
    snapped = snap_to_steps(rows["time"].to_numpy(), data, is_integer, zone)
    return rows.set_column(rows.column_names.index("time"), "time", [snapped])


def _choose_time_parser(batch: pa.RecordBatch, data: DataSettings, grid: TimeGrid, period: str | None) -> TimeParser:
    if period:
        return TimeParser(data.time_column, data.time_zone, "period", period=period)
    if data.time_parts:
        times = join_time_parts(
            {name: batch.column(name) for name in data.time_parts}, _ORIGIN, data.time_zone
        ).dictionary
    else:
        times = batch.column(data.time_column)
    samples = [] if is_date_or_timestamp(times.type) else [(_ORIGIN, times)]
    return decide_time_parser(data, samples, (), "fiscal" if grid.has_integer_times else "iso")


def _convert_to_batch(frame: "pd.DataFrame", data: DataSettings) -> tuple[pa.RecordBatch, str | None]:
    """Convert only the job's columns, since the others may hold objects that Arrow refuses.

    Also return the frequency of the time column, if it holds pandas periods.
    """
    roles = [(column, role) for column, role in column_roles(data) if not data.time_parts or column != data.time_column]
    roles += [(column, "time") for column in data.time_parts]
    for column, role in roles:
        if column not in frame:
            raise missing_column_error(_ORIGIN, column, role, list(map(str, frame.columns)))
    if frame.empty:
        raise InputError("The frame has no rows. Give each series' history, and rows for its horizon.")
    names = list(dict.fromkeys(column for column, _ in roles))
    (batch,) = pa.Table.from_pandas(frame[names], preserve_index=False).combine_chunks().to_batches()
    period = None if data.time_parts else period_frequency(batch.schema.field(data.time_column))
    batch = pa.record_batch(list(map(as_numbers, batch.columns)), names)
    for column, role in roles:
        require_suitable_type(column, batch.column(column).type, role, data, _ORIGIN)
    return batch, period
