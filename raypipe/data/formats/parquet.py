"""Parquet files."""

from collections.abc import Collection, Iterator
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.data.formats import Contents, Reading
from raypipe.storage import Location

_BUFFER_BYTES = 1 << 26  # for all columns


def describe(location: Location, labels: Collection[str]) -> Contents:
    with location.open() as file:
        metadata, schema = (parquet := pq.ParquetFile(file)).metadata, parquet.schema_arrow

    @cache
    def leaf(column: str) -> int:
        return [metadata.schema.column(each).path for each in range(metadata.num_columns)].index(column)

    return Contents(
        schema,
        {number: metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)},
        statistics=lambda group, column: metadata.row_group(group).column(leaf(column)).statistics,
    )


def batches(location: Location, reading: Reading) -> Iterator[pa.RecordBatch]:
    labels = [name for name in reading.labels if name in reading.columns]
    buffer = min(1 << 20, _BUFFER_BYTES // len(reading.columns))
    with location.open() as file:
        parquet = pq.ParquetFile(file, read_dictionary=labels, buffer_size=buffer, pre_buffer=False)
        yield from parquet.iter_batches(
            reading.batch_rows, list(reading.row_groups), reading.columns, use_threads=False
        )
