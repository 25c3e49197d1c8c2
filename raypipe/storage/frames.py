"""Converts the data frames of pandas, polars and Arrow to Arrow tables. None of those is imported for it."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raypipe.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Frame = Any  # a pandas or polars frame, an Arrow table, or a Ray data set

_VALUES_PER_SLICE = 6_000_000
_ROWS_PER_STREAMED_BATCH = 1 << 18
TYPE_FOR_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def _is_a(data: object, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def is_ray_dataset(data: object) -> bool:
    """Tell whether this is a `ray.data.Dataset`."""
    return _is_a(data, "ray.data", "Dataset")


def is_streamed(data: object) -> bool:
    """Tell whether the rows are computed as they are read, and so are read only once."""
    return is_ray_dataset(data) or _is_a(data, "polars", "LazyFrame") or isinstance(data, pa.RecordBatchReader)


def is_frame(data: object) -> bool:
    """Tell a frame of any kind from paths."""
    is_in_memory = _is_a(data, "pandas", "DataFrame") or _is_a(data, "polars", "DataFrame")
    return is_in_memory or isinstance(data, pa.Table | pa.RecordBatch) or is_streamed(data)


def arrow_slices(frame: Frame) -> Iterator[pa.Table]:
    """Yield a frame's rows in order, in tables of a bounded size. A Ray data set is left to `cluster`."""
    if _is_a(frame, "polars", "LazyFrame"):
        yield from map(to_arrow, frame.collect_batches(chunk_size=_ROWS_PER_STREAMED_BATCH))
    elif isinstance(frame, pa.RecordBatchReader):
        yield from map(to_arrow, frame)
    else:
        rows = max(_VALUES_PER_SLICE // max(frame.shape[1], 1), 1)
        by_position = frame.iloc if _is_a(frame, "pandas", "DataFrame") else frame
        for start in range(0, len(frame), rows):
            yield to_arrow(by_position[start : start + rows])


def to_arrow(frame: Frame) -> pa.Table:
    """Convert a frame that is in memory."""
    if not is_frame(frame) or is_streamed(frame):
        raise InputError(f"The frame is a {type(frame).__name__}. Give a DataFrame or an Arrow table, or use predict.")
    if _is_a(frame, "pandas", "DataFrame"):
        return _from_pandas(frame)
    table = frame.to_arrow() if _is_a(frame, "polars", "DataFrame") else pa.table(frame)
    return pa.Table.from_arrays(list(map(_without_views, table.columns)), table.column_names)


def _from_pandas(frame: "pd.DataFrame") -> pa.Table:
    """An index becomes columns if it has names or times, under the names that `to_parquet` would give them."""
    import pandas as pd

    columns = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name not in frame.columns and (name is not None or isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)):
            columns.append((f"__index_level_{level}__" if name is None else name, values.to_series()))
    columns += frame.items()
    return pa.Table.from_arrays(
        [_column_from_pandas(column) for _, column in columns], [str(name) for name, _ in columns]
    )


def _column_from_pandas(column: "pd.Series") -> pa.Array:
    """A column of mixed objects becomes text, as it would in a CSV file."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parquet and most of Arrow's kernels take neither views of text, nor dictionaries with unsigned indices."""
    if pa.types.is_dictionary(column.type):
        values = TYPE_FOR_VIEW.get(column.type.value_type, column.type.value_type)
        return column.cast(pa.dictionary(pa.int32(), values))
    return column.cast(TYPE_FOR_VIEW[column.type]) if column.type in TYPE_FOR_VIEW else column
