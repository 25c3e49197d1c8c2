"""The columns that forecasts have in a Delta table, which has fewer types than Arrow and ignores the case of names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.forecast.outputs.destination import id_names, time_name
from raypipe.forecast.outputs.periods import periods_of, starts_of
from raypipe.forecast.request import ForecastRequest
from raypipe.sources.text import values_type
from raypipe.sources.times.periods import period_frequency


@dataclass(frozen=True)
class DeltaColumns:
    """Names the table's columns. The user's come first, then those that say which forecast a row belongs to."""

    ids: list[str]
    time: str | None
    horizon: int | None  # None for the rows of a table

    @classmethod
    def of(cls, request: ForecastRequest) -> "DeltaColumns":
        """The columns for this request's forecasts."""
        is_table = request.job.data.layout == "table"
        return cls(
            id_names(request), time_name(request), None if is_table else request.job.window.max_prediction_length
        )

    @cached_property
    def users(self) -> list[str]:
        """The ids and the time."""
        return [*self.ids, self.time] if self.time else self.ids

    def our(self, name: str) -> str:
        """The name in the table of one of raypipe's columns."""
        while name.lower() in map(str.lower, self.users):
            name = f"raypipe_{name}"
        return name

    @property
    def origin(self) -> str | None:
        """The column of the origin. Rows without a time have none."""
        return self.our("origin") if self.time else None

    @property
    def key(self) -> list[str]:
        """The columns that name one forecast of a run and variant."""
        return [*self.ids, self.origin] if self.origin else self.ids

    @property
    def leading(self) -> list[str]:
        """The columns before the horizon and the values."""
        return [*self.users, *([self.origin] if self.origin else []), *map(self.our, ("run", "variant", "forecast_id"))]

    def stored_name(self, name: str) -> str:
        """The name in the table of a column of the tasks' files."""
        return name if name in self.users else self.our(name)

    def to_stored(self, forecasts: pa.Table, labels: dict[str, str]) -> pa.Table:
        """Convert a task's file to rows of the table. `labels` has the run, the variant and the forecast's id."""
        columns = {self.stored_name(field.name): _stored(field, forecasts[field.name]) for field in forecasts.schema}
        if self.time and self.origin:
            rows = np.arange(len(forecasts))
            columns[self.origin] = columns[self.time].take(rows - rows % (self.horizon or 1))
        columns |= {self.our(name): pa.repeat(text, len(forecasts)) for name, text in labels.items()}
        return pa.table({name: columns[name] for name in [*self.leading, *columns]})

    def from_stored(self, rows: pa.Table, schema: pa.Schema) -> pa.Table:
        """Undo `to_stored`, for files of this schema."""
        return pa.table({field.name: _restored(field, rows[self.stored_name(field.name)]) for field in schema})

    def keys_of(self, rows: pa.Table) -> pa.ChunkedArray:
        """Spell each row's key as one text. Unlike in a join, missing ids then match each other."""
        parts = []
        for name in self.key:
            column = rows[name].cast(pa.int64()) if pa.types.is_timestamp(rows[name].type) else rows[name]
            text = column.cast(pa.string())
            parts += [pc.binary_length(text).cast(pa.string()), text]
        return pc.binary_join_element_wise(*parts, ":", null_handling="replace")


def stored_type(kind: pa.DataType) -> pa.DataType:
    """The widest type of its sort, so that a later command's values fit too."""
    kind = values_type(kind)
    if kind == pa.uint64():
        return pa.decimal128(20, 0)
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_date(kind):
        return pa.date32()
    return kind if pa.types.is_boolean(kind) or pa.types.is_decimal128(kind) else pa.string()


def _stored(field: pa.Field, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    frequency = period_frequency(field)
    if frequency:
        return starts_of(column, frequency)
    return column.cast(values_type(field.type)).cast(stored_type(field.type))


def _restored(field: pa.Field, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    frequency = period_frequency(field)
    if frequency:
        return periods_of(column, frequency)
    column = column.cast(values_type(field.type))
    return column.dictionary_encode() if pa.types.is_dictionary(field.type) else column
