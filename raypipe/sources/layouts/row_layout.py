"""Melts the rows layout, in which a row is a series and a column a time step, to the long layout as it is read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.convert import Converter
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings
from raypipe.sources.text.dates import looks_like_dates
from raypipe.sources.text.packed import find_packing
from raypipe.sources.times.parser import TimeParser

_NUMBERED_NAME = re.compile(r"(?P<prefix>\D*)(?P<number>[0-9]{1,18})")


def header_numbers(names: list[str]) -> list[int] | None:
    """Return the numbers in names such as d_1 and d_2. Return None unless all have one prefix and distinct numbers."""
    prefixes = set()
    numbers = []
    for name in names:
        match = _NUMBERED_NAME.fullmatch(name.strip())
        if not match:
            return None
        prefixes.add(match["prefix"])
        numbers.append(int(match["number"]))
    return numbers if len(prefixes) == 1 and len(set(numbers)) == len(numbers) else None


def times_of_columns(columns: list[str], data: DataSettings, origin: str) -> dict[str, str]:
    """Map each column to its time, as text.

    With `data.time`, that is the column's name. Without, it is the number in the name, or else the column's position.
    """
    if data.time:
        return {name: name for name in columns}
    numbers = header_numbers(columns)
    is_packed = numbers and all(map(str.isdecimal, columns)) and find_packing(np.array(numbers))
    if is_packed or looks_like_dates(pa.array(columns)):
        raise InputError(f"The header of {origin} has dates such as {columns[-1]!r}. Give them a name with data.time.")
    _refuse_odd_column(columns, origin)
    steps = numbers or range(len(columns))
    return {name: str(step) for name, step in zip(columns, steps, strict=True)}


def _refuse_odd_column(columns: list[str], origin: str) -> None:
    """Refuse a column that is named unlike the others, if most of them are numbered after one prefix."""
    matches = [_NUMBERED_NAME.fullmatch(name) for name in columns]
    prefixes = [match["prefix"] if match else None for match in matches]
    usual_prefix, count = Counter(prefixes).most_common(1)[0]
    if usual_prefix is not None and len(columns) / 2 < count < len(columns):
        odd_column = next(name for name, prefix in zip(columns, prefixes, strict=True) if prefix != usual_prefix)
        raise InputError(
            f"In {origin}, {odd_column!r} is unlike the other columns that would be time steps. List it as a static, "
            f"or choose the steps with data.target, such as '{usual_prefix or '[0-9]'}*'."
        )


def melt(
    batches: Iterable[pa.RecordBatch], part: Part, data: DataSettings, time_parser: TimeParser, findings: Findings
) -> Iterator[pa.RecordBatch]:
    """Turn each cell of the time steps' columns into a row of the long layout.

    Empty cells are dropped. Before a series' first value and after its last they are padding, and elsewhere gaps.
    """
    time_of_column = part.series
    origin = part.location.shown()
    times = time_parser.read(pa.array(time_of_column.values(), pa.string()), f"the header of {origin}")  # [step]
    for batch in batches:
        converter = Converter(batch, origin, data.reading_version)
        values = np.stack([converter.numbers(column) for column in time_of_column], axis=1)  # [row, step]
        is_kept = ~np.isnan(values)  # [row, step]
        rows, steps = np.nonzero(is_kept)  # both [kept cell]
        findings.note("empty_cell", is_kept.size - len(rows))
        findings.note("empty_series", int((~is_kept.any(axis=1)).sum()))
        other_names = [name for name in batch.schema.names if name not in time_of_column]
        columns = {name: _repeat_rows(batch.column(name), rows) for name in other_names}
        columns[data.time_column] = times.take(steps)
        columns[data.target_column] = values[is_kept]
        yield pa.record_batch(columns)


def _repeat_rows(column: pa.Array, rows: np.ndarray) -> pa.Array:
    if column.type in (pa.string(), pa.large_string()):  # so that the text is not copied for every step
        column = column.dictionary_encode()
    return column.take(rows)
