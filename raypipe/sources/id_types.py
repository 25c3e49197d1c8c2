"""Lets outputs give back the ids and the time in the types that they had in the files."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.findings import Findings
from raypipe.sources.text import is_text, null_where, values_type
from raypipe.sources.text.packed import pack_times
from raypipe.sources.times.fiscal_labels import format_labels
from raypipe.sources.times.periods import to_periods
from raypipe.storage.frames import TYPE_FOR_VIEW
from raypipe.timeline.clock import to_wall_times
from raypipe.timeline.grid import TimeGrid

_HAS_EMPTY_IDS = {b"empty": b"null"}  # the metadata of an id whose empty values were nulls in the files


def common_type(types: list[pa.DataType]) -> pa.DataType:
    """Choose a type that can hold a column's values from all the files. It is no view: few kernels take those."""
    value_types = {TYPE_FOR_VIEW.get(dtype, dtype) for dtype in map(values_type, types)}
    try:
        schemas = [pa.schema([("id", dtype)]) for dtype in value_types]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        common = pa.timestamp("us") if all(map(pa.types.is_temporal, value_types)) else pa.string()
    # Files with different categories may together outgrow the narrow index of each.
    return pa.dictionary(pa.int32(), common) if all(map(pa.types.is_dictionary, types)) else common


def time_field_with(
    form: Literal["packing", "period", "label"], spelling: str, name: str, dtype: pa.DataType
) -> pa.Field:
    """Create the field for times that outputs give back as packed integers, pandas periods or fiscal labels."""
    return pa.field(name, dtype, metadata={form: spelling})


def with_text_ids(id_types: pa.Schema, findings: Findings) -> pa.Schema:
    """Correct the id types once the rows are read.

    An id becomes text if some of its values did not fit the type that the files' first rows suggested.
    """
    fields = []
    for field in id_types:
        if field.name in findings.columns("text_id"):
            field = field.with_type(pa.string())
        fields.append(field.with_metadata(_HAS_EMPTY_IDS) if field.name in findings.columns("empty_id") else field)
    return pa.schema(fields)


def restore_type(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    """Convert an id column, which raypipe carries as text, to the type that it had in the files."""
    if is_text(column.type) and (field.metadata == _HAS_EMPTY_IDS or not is_text(field.type)):
        column = column.cast(pa.large_string())
        column = null_where(column, pc.equal(column, ""))
    if pa.types.is_dictionary(field.type):
        return column.cast(field.type.value_type).dictionary_encode()
    return column.cast(field.type)


def restore_times(column: pa.Array, field: pa.Field) -> pa.Array:
    """Convert times to the type of the output's time field, and to the form that they had in the files."""
    if not field.metadata:
        return column.cast(field.type)
    ((form, spelling),) = field.metadata.items()
    if form == b"label":
        return format_labels(column, spelling.decode()).cast(field.type)
    wall_times = to_wall_times(column.cast(pa.int64()).fill_null(0).to_numpy(), column.type.tz)
    is_null = np.asarray(column.is_null())
    if form == b"period":
        return to_periods(wall_times, is_null, spelling.decode())
    return pa.array(pack_times(wall_times, spelling.decode()), field.type, mask=is_null)


def times_of_steps(grid: TimeGrid, steps: np.ndarray, field: pa.Field) -> pa.Array:
    """Convert steps of the grid to the time column of an output."""
    return restore_times(grid.column(steps), field)
