"""How the columns of forecasts are spelled in a CSV file, and how they are read back."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text import is_text, values_type
from raypipe.sources.times.periods import as_numbers, period_frequency

_UNITS = ("day", "second", "microsecond", "nanosecond")  # from the coarsest
_TYPE_UNITS = {"second": "s", "microsecond": "us", "nanosecond": "ns"}
# Excel drops leading zeros and all digits after the 15th, and takes 1E5 for 100000.
_CHANGED_AS_A_NUMBER = r"^(0[0-9]+|-?[0-9]{16,}|[0-9]+[eE][0-9]+)$"


@dataclass
class CsvSpelling:
    """What has to be known of all rows before the first is written."""

    schema: pa.Schema
    is_ascii: bool
    time_units: dict[str, str] = field(default_factory=dict)  # by column: the coarsest that loses nothing
    fragile_ids: dict[str, str] = field(default_factory=dict)  # by column: an id that Excel would change

    @classmethod
    def of(cls, tables: Iterable[pa.Table], ids: list[str]) -> "CsvSpelling":
        """Look through the tables, of which there is at least one."""
        spelling = None
        for table in tables:
            spelling = spelling or cls(table.schema, "".join(table.column_names).isascii())
            for name, column in zip(table.column_names, table.columns, strict=True):
                spelling._note(name, column.cast(values_type(column.type)), name in ids)
        assert spelling is not None
        return spelling

    def _note(self, name: str, column: pa.ChunkedArray, is_id: bool) -> None:
        if pa.types.is_timestamp(column.type):
            units = _UNITS[_UNITS.index(self.time_units.get(name, "day")) :]
            self.time_units[name] = next(unit for unit in units if _is_whole(column, unit))
        elif is_text(column.type) or (is_id and pa.types.is_integer(column.type)):
            text = column.cast(pa.large_string())
            self.is_ascii &= pc.all(pc.string_is_ascii(text), min_count=0).as_py()
            fragile = text.filter(pc.match_substring_regex(text, _CHANGED_AS_A_NUMBER))
            if len(fragile):
                self.fragile_ids.setdefault(name, fragile[0].as_py())

    def to_cells(self, table: pa.Table) -> pa.Table:
        """Give each column the type that Arrow's CSV writer spells as a person would."""
        return pa.table([self._cells(each, table[each.name]) for each in self.schema], names=self.schema.names)

    def _cells(self, column_field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        frequency = period_frequency(column_field)
        if frequency:
            numbers = as_numbers(column.combine_chunks())
            return _map_distinct(numbers, lambda number: str(pd.Period(ordinal=number, freq=frequency)), pa.string())
        column = column.cast(values_type(column.type))
        unit = self.time_units.get(column_field.name)
        if unit == "day":
            return _wall_times(column).cast(pa.date32())
        if unit:
            return column.cast(pa.timestamp(_TYPE_UNITS[unit], column.type.tz))
        return column.cast(pa.string()) if is_text(column.type) else column

    def cell_types(self) -> pa.Schema:
        """The types as which the file's columns are to be parsed."""
        return self.to_cells(self.schema.empty_table()).schema

    def from_cells(self, cells: pa.Table) -> pa.Table:
        """Undo `to_cells`."""
        return pa.table([self._restored(each, cells[each.name]) for each in self.schema], names=self.schema.names)

    def _restored(self, column_field: pa.Field, cells: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        frequency, kind = period_frequency(column_field), values_type(column_field.type)
        if frequency:
            numbers = _map_distinct(cells.combine_chunks(), lambda text: _ordinal(text, frequency), pa.int64())
            return pa.array(pd.PeriodIndex.from_ordinals(numbers.fill_null(pd.NaT.value), freq=frequency).array)
        if self.time_units.get(column_field.name) == "day" and kind.tz:
            cells = pc.assume_timezone(cells.cast(pa.timestamp(kind.unit)), kind.tz, ambiguous="earliest")
        column = cells.cast(kind)
        return column.dictionary_encode() if pa.types.is_dictionary(column_field.type) else column


def _ordinal(text: str, frequency: str) -> int:
    """pandas writes a week as its first and last day."""
    return int(pd.Period(re.sub(r"/.*", "", text), frequency).ordinal)


def _wall_times(times: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.local_timestamp(times) if times.type.tz else times


def _is_whole(times: pa.ChunkedArray, unit: str) -> bool:
    wall_times = _wall_times(times)
    is_whole = pc.equal(pc.floor_temporal(wall_times, unit=unit), wall_times)
    if unit == "day" and times.type.tz:  # where clocks go back over midnight, a date does not say which one is meant
        is_whole = pc.and_(
            is_whole, pc.equal(pc.assume_timezone(wall_times, times.type.tz, ambiguous="earliest"), times)
        )
    return bool(pc.all(is_whole, min_count=0).as_py())


def _map_distinct(column: pa.Array, convert: Callable[..., object], kind: pa.DataType) -> pa.Array:
    encoded = column.dictionary_encode()
    return pa.array([convert(value) for value in encoded.dictionary.to_pylist()], kind).take(encoded.indices)
