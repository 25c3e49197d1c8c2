"""`data.start`, `data.end` and `data.filters`, as conditions on folders, row groups and rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raypipe.data.timegrid import parse_time
from raypipe.errors import InputError
from raypipe.job import DataSettings, ValueRange
from raypipe.job_values import FilterValue


def _comparable(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False)
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return column.cast(pa.float64())
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return column if numeric else column.cast(pa.large_string())


@dataclass(frozen=True)
class Condition:
    """A value passes if it lies in any of the ranges, ends included. An end of None is open."""

    column: str
    setting: str
    ranges: Sequence[tuple[FilterValue | None, FilterValue | None]]
    passes_null: bool

    def passing(self, column: pa.Array) -> pa.Array:
        values = _comparable(column)
        return pc.if_else(values.is_null(nan_is_null=True), self.passes_null, self._overlapping(values, values))

    def may_pass(self, statistics: pq.Statistics | None, kind: pa.DataType) -> bool:
        """Whether a row group with these statistics has to be read."""
        if statistics is None or not statistics.has_min_max:
            return True
        if self.passes_null and (statistics.null_count != 0 or pa.types.is_floating(kind)):  # NaNs are not counted
            return True
        try:
            ends = _comparable(pa.array([statistics.min, statistics.max], getattr(kind, "value_type", kind)))
        except (pa.ArrowException, ValueError, OverflowError):
            return True
        return bool(self._overlapping(ends[:1], ends[1:])[0].as_py())

    def _overlapping(self, least: pa.Array, greatest: pa.Array) -> pa.Array:
        def overlaps(low: FilterValue | None, high: FilterValue | None) -> pa.Array:
            above = True if low is None else pc.greater_equal(greatest, self._literal(low, least.type, False))
            below = True if high is None else pc.less_equal(least, self._literal(high, least.type, True))
            return pc.and_(above, below)

        return reduce(pc.or_, (overlaps(*each) for each in self.ranges), pa.repeat(False, len(least)))

    def _literal(self, value: FilterValue, kind: pa.DataType, upper: bool) -> pa.Scalar:
        if pa.types.is_timestamp(kind):
            whole_day = upper and re.fullmatch(r"\d{4}-?\d\d-?\d\d", str(value))
            time = parse_time(f"{value}T23:59:59.999999" if whole_day else str(value), False, kind.tz, self.setting)
            return pa.scalar(int(time[0]), kind)
        text = pa.scalar(str(value).lower() if isinstance(value, bool) else str(value))
        try:
            return text.cast(pa.float64() if isinstance(value, float) and pa.types.is_integer(kind) else _widest(kind))
        except pa.ArrowException:
            raise InputError(
                f"{self.setting} has {value!r}, but the column {self.column!r} is {kind}. Give a value of that type."
            ) from None


def _widest(kind: pa.DataType) -> pa.DataType:
    """A bound may lie outside a narrow integer's range. A float32 must be rounded as the column was."""
    return pa.int64() if pa.types.is_integer(kind) and kind != pa.uint64() else kind


def conditions_of(data: DataSettings) -> list[Condition]:
    found = []
    if data.start is not None:
        found.append(Condition(data.time, "data.start", [(data.start, None)], passes_null=True))
    if data.end is not None:
        found.append(Condition(data.time, "data.end", [(None, data.end)], passes_null=True))
    for column, wanted in data.filters.items():
        setting, is_target = f"data.filters.{column}", column == data.target  # empty in the future's rows
        if isinstance(wanted, ValueRange):
            found.append(Condition(column, setting, [(wanted.min, wanted.max)], is_target))
        else:
            ranges = [(each, each) for each in wanted if each is not None]
            found.append(Condition(column, setting, ranges, is_target or None in wanted))
    return found
