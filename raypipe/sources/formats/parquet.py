"""Reads Parquet files."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypipe import limits
from raypipe.sources.formats import CsvHints, FileContents, FileFormatError, ReadRequest
from raypipe.storage.location import Location

_MAX_BUFFER_BYTES_PER_COLUMN = 1 << 20
_MAX_BUFFER_BYTES_IN_TOTAL = 1 << 26


def describe(location: Location, hints: CsvHints) -> FileContents:
    """Find a file's columns, row groups and statistics from its footer."""
    with location.open() as file:
        parquet = pq.ParquetFile(file)
        metadata = parquet.metadata
        schema = parquet.schema_arrow
    if len(schema) > limits.FILE_COLUMNS:
        raise FileFormatError(
            f"it has over {limits.FILE_COLUMNS:,} columns, which is the limit. Write it in the long layout"
        )

    @cache
    def find_leaf(column: str) -> int | None:
        """Find the column's number in the Parquet schema, which counts each field of a nested column."""
        paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
        return paths.index(column) if paths.count(column) == 1 else None

    def statistics(group: int, column: str) -> pq.Statistics | None:
        leaf = find_leaf(column)
        return None if leaf is None else metadata.row_group(group).column(leaf).statistics

    for name in find_range_indexes(schema, metadata.num_rows):
        schema = schema.append(pa.field(name, pa.int64()))
    row_groups = {group: metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)}
    timestamps = [field.name for field in schema if pa.types.is_timestamp(field.type) and not field.type.tz]
    leaves = map(metadata.schema.column, range(metadata.num_columns) if timestamps else ())
    int96_columns = frozenset(leaf.path for leaf in leaves if leaf.physical_type == "INT96")
    return FileContents(schema, row_groups, statistics=statistics, int96_columns=int96_columns)


def batches(location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
    """Read the requested row groups and columns of a file, one batch at a time."""
    buffer_bytes = min(_MAX_BUFFER_BYTES_PER_COLUMN, _MAX_BUFFER_BYTES_IN_TOTAL // len(reading.columns))
    with location.open() as file:
        footer = pq.ParquetFile(file)
        metadata = footer.metadata
        all_indexes = find_range_indexes(footer.schema_arrow, metadata.num_rows)
        indexes = {name: values for name, values in all_indexes.items() if name in reading.columns}
        stored_columns = [name for name in reading.columns if name not in indexes]
        parquet = pq.ParquetFile(
            file,
            metadata=metadata,
            read_dictionary=_choose_dictionary_columns(metadata, reading, stored_columns),
            buffer_size=buffer_bytes,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, a date after 2262 would wrap around
            page_checksum_verification=True,
        )
        if indexes:
            read_batches = _read_with_indexes(parquet, reading, stored_columns, indexes)
        else:
            groups = list(reading.row_groups)
            read_batches = parquet.iter_batches(reading.batch_rows, groups, stored_columns, use_threads=False)
        for batch in read_batches:
            yield batch.select(reading.columns)  # for a name with a dot, Arrow also reads that field of a struct


def _read_with_indexes(
    parquet: pq.ParquetFile, reading: ReadRequest, stored_columns: list[str], indexes: dict[str, range]
) -> Iterator[pa.RecordBatch]:
    """Add a column for each range index. Groups are read one by one, so that each row's number is known."""
    metadata = parquet.metadata
    group_sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    for group in reading.row_groups:
        first_row = sum(group_sizes[:group])
        for batch in parquet.iter_batches(reading.batch_rows, [group], stored_columns, use_threads=False):
            for name, index in indexes.items():
                row_numbers = np.arange(first_row, first_row + len(batch))
                batch = batch.append_column(name, index.start + index.step * row_numbers)
            first_row += len(batch)
            yield batch


def find_range_indexes(schema: pa.Schema, row_count: int) -> dict[str, range]:
    """Find the named indexes of evenly spaced integers. pandas stores only their ends and step, and no column."""
    ranges = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in schema.names:
            ranges[index["name"]] = range(index["start"], index["stop"], index["step"])
    # A range of another length belongs to a larger frame, of which this file is a part.
    return {name: values for name, values in ranges.items() if len(values) == row_count}


def _choose_dictionary_columns(metadata: pq.FileMetaData, reading: ReadRequest, stored_columns: list[str]) -> list[str]:
    """Choose the columns to read as dictionaries: the labels, except delta-encoded ones, for which Arrow cannot."""
    labels = {name for name in stored_columns if name in reading.labels}
    if not labels:
        return []
    leaves = [leaf for leaf in range(metadata.num_columns) if metadata.schema.column(leaf).path in labels]
    delta_encoded = set()
    for group in reading.row_groups:
        for leaf in leaves:
            chunk = metadata.row_group(group).column(leaf)
            if "DELTA" in "".join(chunk.encodings):
                delta_encoded.add(chunk.path_in_schema)
    return list(labels - delta_encoded)
