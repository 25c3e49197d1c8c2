"""Turns `data.start`, `data.end` and `data.filters` into conditions on folders, row groups and rows."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raypipe.errors import InputError
from raypipe.job.data import DataSettings, ValueRange
from raypipe.job.inputs import Inputs
from raypipe.job.values import FilterValue
from raypipe.sources.times.parser import TimeParser
from raypipe.timeline.clock import parse_time

_DATE_WITHOUT_TIME = r"\d{4}-?\d\d-?\d\d"
_MAX_VALUES_IN_MESSAGES = 5


def _cast_for_comparison(column: pa.Array) -> pa.Array:
    """Cast a column to a type that Arrow can compare with a filter's values."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    dtype = column.type
    if pa.types.is_date(dtype) or pa.types.is_timestamp(dtype):
        return column.cast(pa.timestamp("us", getattr(dtype, "tz", None)), safe=False)
    if pa.types.is_decimal(dtype):  # a direct cast is not correctly rounded
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(dtype) and dtype != pa.uint64():  # a bound may lie outside a narrow type
        return column.cast(pa.int64())
    if pa.types.is_float16(dtype):
        return column.cast(pa.float32())
    if dtype == pa.uint64() or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype):
        return column
    return column.cast(pa.large_string())


class ColumnStatistics(NamedTuple):
    """Holds what a row group's metadata says about one column, so that the group may be skipped unread."""

    min: Any
    max: Any
    null_count: int | None

    @classmethod
    def of(cls, statistics: pq.Statistics | None) -> "ColumnStatistics | None":
        """Copy parquet's statistics. Return None if they have no readable minimum and maximum."""
        with suppress(pa.ArrowException, ValueError, OverflowError):
            if statistics is not None and statistics.has_min_max:
                return cls(statistics.min, statistics.max, statistics.null_count)
        return None


@dataclass(frozen=True)
class Condition:
    """Tests the values of one column.

    A value passes if it is one of `values`. If `values` is None, it passes if it lies between `low` and `high`.
    """

    column: str
    setting: str  # the key or flag that it comes from, for messages
    passes_null: bool
    values: Sequence[FilterValue] | None = None
    low: FilterValue | None = None
    high: FilterValue | None = None

    def mask(self, column: pa.Array) -> pa.Array:
        """Return for each value whether it passes. NaN counts as null."""
        if column.null_count == len(column):
            return pa.repeat(self.passes_null, len(column))
        compared = _cast_for_comparison(column)
        if self.values is None:
            passes = self._overlaps(compared, compared, column.type)
        else:
            passes = pc.is_in(compared, self._cast_literals(self.values, compared.type, column.type))
        return pc.if_else(compared.is_null(nan_is_null=True), self.passes_null, passes)

    def may_pass(
        self,
        statistics: ColumnStatistics | None,
        stored: pa.DataType,
        parse: Callable[[pa.Array], pa.Array] = lambda bounds: bounds,
    ) -> bool:
        """Tell whether a row group has to be read, because some of its values may pass.

        `parse` turns stored values into those that the job compares with, and must keep their order.
        """
        if statistics is None:
            return True
        may_have_nulls = statistics.null_count != 0 or pa.types.is_floating(stored)  # NaNs are not counted
        if self.passes_null and may_have_nulls:
            return True
        try:
            stored_bounds = pa.array([statistics.min, statistics.max], getattr(stored, "value_type", stored))
            bounds = _cast_for_comparison(parse(stored_bounds))
        except (pa.ArrowException, InputError, ValueError, TypeError, OverflowError):
            return True
        if self.values is None:
            return bool(self._overlaps(bounds[:1], bounds[1:], stored)[0].as_py())
        values = self._cast_literals(self.values, bounds.type, stored)
        is_within_bounds = pc.and_(pc.greater_equal(values, bounds[0]), pc.less_equal(values, bounds[1]))
        return bool(pc.any(is_within_bounds).as_py())

    def _overlaps(self, minimums: pa.Array, maximums: pa.Array, stored: pa.DataType) -> pa.Array:
        """Return for each range from a minimum to a maximum whether it overlaps that from `low` to `high`."""
        low, high = self.low, self.high
        dtype = minimums.type
        is_below = pc.less_equal
        if pa.types.is_integer(dtype):
            low = int(np.ceil(low)) if isinstance(low, float) else low
            high = int(np.floor(high)) if isinstance(high, float) else high
        if pa.types.is_timestamp(dtype) and re.fullmatch(_DATE_WITHOUT_TIME, str(high)):  # includes all of that day
            with suppress(ValueError, OverflowError):
                high = str(date.fromisoformat(str(high)) + timedelta(days=1))
                is_below = pc.less
        meets_low = True if low is None else pc.greater_equal(maximums, self._cast_literals([low], dtype, stored)[0])
        meets_high = True if high is None else is_below(minimums, self._cast_literals([high], dtype, stored)[0])
        return pc.and_(meets_low, meets_high)

    def _cast_literals(self, values: Sequence[FilterValue], dtype: pa.DataType, stored: pa.DataType) -> pa.Array:
        """Cast the job's values to `dtype`, the type in which a column of the type `stored` is compared."""
        if pa.types.is_timestamp(dtype):
            times = [int(parse_time(str(value), False, dtype.tz, self.setting)[0]) for value in values]
            return pa.array(times, dtype)
        if pa.types.is_large_string(dtype):
            self._require_text(values)
        try:
            literals = pa.array(map(str, values), pa.string()).cast(dtype)
        except pa.ArrowException:
            shown = ", ".join(map(repr, values[:_MAX_VALUES_IN_MESSAGES]))
            raise InputError(
                f"{self.setting} has {shown}, but the column {self.column!r} is {stored}. Give values of that type."
            ) from None
        if pa.types.is_float16(stored):  # round them as the stored values were rounded
            return literals.cast(stored).cast(dtype)
        return literals

    def _require_text(self, values: Sequence[FilterValue]) -> None:
        """Refuse values that are not text. YAML reads 007 as 7, and NO as false."""
        for value in values:
            if not isinstance(value, str):
                raise InputError(
                    f"{self.setting} has {value!r}, but the column {self.column!r} holds text. Put the value in quotes."
                )


@dataclass(frozen=True)
class Selection:
    """Decides which rows a command reads.

    A row must pass all `conditions`. It must pass all `past_conditions` too, unless it lies in the future, which it
    does if it passes any of `future_tests`, or all of `no_target_tests`.
    """

    conditions: Sequence[Condition]
    past_conditions: Sequence[Condition] = ()
    future_tests: Sequence[Condition] = ()
    no_target_tests: Sequence[Condition] = ()

    @classmethod
    def for_training(cls, data: DataSettings) -> "Selection":
        """Select the rows that pass `data.start`, `data.end` and `data.filters`."""
        conditions = []
        if data.start is not None:
            conditions.append(Condition(data.time_column, "data.start", passes_null=True, low=data.start))
        if data.end is not None:
            conditions.append(Condition(data.time_column, "data.end", passes_null=True, high=data.end))
        for column, wanted in data.filters.items():
            setting = f"data.filters.{column}"
            # A target is empty in the rows of the future.
            is_target = column in data.targets if data.has_several_targets else column == data.target
            if isinstance(wanted, ValueRange):
                conditions.append(Condition(column, setting, passes_null=is_target, low=wanted.min, high=wanted.max))
            else:
                values = [value for value in wanted if value is not None]
                conditions.append(Condition(column, setting, passes_null=is_target or None in wanted, values=values))
        return cls(conditions)

    @classmethod
    def for_forecasts(cls, data: DataSettings, origin: str | None) -> "Selection":
        """Select the rows to forecast from.

        Filters on columns that are unknown at the origin apply only to the past: they must not decide which known
        inputs a forecast gets.
        """
        from_origin = []
        if origin is not None:
            from_origin.append(Condition(data.time_column, "--origin", passes_null=False, low=origin))
        if data.layout == "table":  # the job's filters do not apply, since all rows get a prediction
            return cls(from_origin)
        inputs = Inputs.of(data)
        unknown_columns = [*data.target_columns, *inputs.unknown_categoricals, *inputs.unknown_reals]
        conditions = cls.for_training(data.model_copy(update={"end": None})).conditions
        return cls(
            conditions=[condition for condition in conditions if condition.column not in unknown_columns],
            past_conditions=[condition for condition in conditions if condition.column in unknown_columns],
            future_tests=from_origin,
            no_target_tests=[
                Condition(name, "data.target", passes_null=True, values=[]) for name in data.target_columns
            ],
        )

    def with_unpacked_times(self, parser: TimeParser) -> "Selection":
        """Return the selection with ISO dates in place of times that the job writes as packed integers."""

        def unpack(condition: Condition) -> Condition:
            if condition.column != parser.column:
                return condition
            values = condition.values
            if values:
                values = [parser.unpack(value) for value in values]
            low, high = parser.unpack(condition.low), parser.unpack(condition.high)
            return replace(condition, values=values, low=low, high=high)

        return Selection(
            [unpack(condition) for condition in self.conditions],
            [unpack(condition) for condition in self.past_conditions],
            [unpack(condition) for condition in self.future_tests],
            self.no_target_tests,
        )

    def mask(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Return for each row whether it is selected, or None if there are no conditions."""

        def mask_of(condition: Condition) -> pa.Array:
            return condition.mask(batch.column(condition.column))

        masks = [mask_of(condition) for condition in self.conditions]
        for condition in self.past_conditions:
            has_no_target = reduce(pc.and_, map(mask_of, self.no_target_tests))
            passes_or_is_future = reduce(pc.or_, map(mask_of, [condition, *self.future_tests]), has_no_target)
            masks.append(passes_or_is_future)
        return reduce(pc.and_, masks) if masks else None
