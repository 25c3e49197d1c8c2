"""Rows in one canonical form, whatever types the files use.

The columns are `hash` (of the series key), `time` (an integer, or microseconds), `target`, `weight`,
and `label:<name>` for each id or categorical (text, dictionary-encoded) and `real:<name>` for each real (NaN where
missing).
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raypipe.data.batch_files import compacted
from raypipe.data.filters import Selection
from raypipe.data.hashing import hash_keys
from raypipe.data.inputs import Inputs
from raypipe.data.source import Part, needed_columns, unreadable
from raypipe.errors import InputError
from raypipe.job import DataSettings


def label_columns(data: DataSettings) -> list[str]:
    inputs = Inputs.of(data)
    categoricals = [name for name in inputs.categoricals if name not in inputs.calendar]
    return list(dict.fromkeys(data.group_ids + categoricals))


def read_rows(part: Part, data: DataSettings, selection: Selection, batch_rows: int) -> Iterator[pa.Table]:
    """The rows that pass the filters."""
    columns = [name for name in needed_columns(data) if name not in part.partition]
    try:
        with part.location.open() as file:
            labels = [name for name in label_columns(data) if name in columns]
            parquet = pq.ParquetFile(file, read_dictionary=labels, buffer_size=1 << 20, pre_buffer=False)
            for batch in parquet.iter_batches(batch_rows, list(part.row_groups), columns, use_threads=False):
                for name, value in part.partition.items():
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                if (batch := selection.apply(batch)).num_rows:
                    yield canonical_rows(batch, data, part.location.shown())
    except (pa.ArrowException, OSError) as error:
        raise unreadable(part.location, error) from None


def canonical_rows(batch: pa.RecordBatch, data: DataSettings, origin: str) -> pa.Table:
    def converted(name: str, column: pa.Array, kind: pa.DataType, safe: bool = True) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column.cast(pa.float64())), None, column)
        try:
            return column.cast(kind, safe=safe)
        except pa.ArrowException as error:
            raise InputError(f"Cannot use the column {name!r} in {origin}: {error}. Convert it.") from None

    def numbers(name: str) -> np.ndarray:
        values = converted(name, batch.column(name), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(values), values, np.nan)

    def text(name: str) -> pa.DictionaryArray:
        column = batch.column(name)
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.float32() if column.type == pa.float16() else column.type).dictionary_encode()
        elif 16 * len(column.dictionary) > len(column):
            column = compacted(column)
        values = converted(name, column.dictionary, pa.large_string()).dictionary_encode()
        return pa.DictionaryArray.from_arrays(values.indices.take(column.indices), values.dictionary, safe=False)

    time_type = batch.column(data.time).type
    if not pa.types.is_integer(time_type):
        time_type = pa.timestamp("us", getattr(time_type, "tz", None))
    time = converted(data.time, batch.column(data.time), pa.int64() if pa.types.is_integer(time_type) else time_type)
    labels = {name: text(name) for name in label_columns(data)}
    for name, column in [(data.time, time), *((name, labels[name]) for name in data.group_ids)]:
        if column.null_count:
            raise InputError(
                f"{origin} has rows with an empty {name!r}, which belong to no series and time. "
                "Fill them in or drop them."
            )
    columns = {
        "hash": hash_keys([labels[name] for name in data.group_ids], batch.num_rows),
        "time": time.cast(pa.int64()),
        "target": numbers(data.target),
        **{f"label:{name}": column for name, column in labels.items()},
        **{f"real:{name}": numbers(name) for name in Inputs.of(data).reals},
    }
    if data.weight:
        columns["weight"] = numbers(data.weight)
        if (unusable := ~(columns["weight"] >= 0) & ~np.isnan(columns["target"])).any():
            raise InputError(
                f"The weight {data.weight!r} in {origin} is {columns['weight'][unusable][0]} in a row that "
                "has a target. Give every such row a weight of 0 or more."
            )
    return pa.table(columns)
