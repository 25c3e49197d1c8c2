"""Reads Feather files and Arrow's IPC files and streams.

An IPC file, which is Feather version 2, has an index of its record batches, so several tasks can share it. A stream and
a file of Feather version 1 have none, and count as one row group.
"""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather

from raypipe import limits
from raypipe.sources.formats import CsvHints, FileContents, FileFormatError, ReadRequest
from raypipe.sources.formats.parquet import find_range_indexes
from raypipe.sources.text import is_text
from raypipe.storage.frames import TYPE_FOR_VIEW
from raypipe.storage.location import Location

_IPC_FILE_SIGNATURE = b"ARROW1"
_FEATHER_1_SIGNATURE = b"FEA1"
_MIN_GROUP_ROWS = 4096  # smaller record batches are joined, because each group and each batch costs some time
_STREAM_SAMPLE_BYTES = 1 << 20


def describe(location: Location, hints: CsvHints) -> FileContents:
    """Find a file's columns and row groups. The number of a group is that of its first record batch."""
    with location.open() as file:
        stored = _open(location, file)
        if len(stored.schema) > limits.FILE_COLUMNS:
            raise FileFormatError(
                f"it has over {limits.FILE_COLUMNS:,} columns, which is the limit. Write it in the long layout"
            )
        if not len(stored.schema):
            return FileContents(stored.schema, {})
        row_groups, is_counted = stored.row_groups()
    fields = [column.with_type(_plain_type(column.type)) for column in stored.schema]
    fields += [pa.field(name, pa.int64()) for name in find_range_indexes(stored.schema, sum(row_groups.values()))]
    schema = pa.schema(fields, stored.schema.metadata)
    bands = dict.fromkeys(schema.names, 0) if isinstance(stored, _Stream) else {}
    return FileContents(schema, row_groups, is_counted, bands)


def batches(location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
    """Read the requested row groups and columns of a file, one batch at a time."""
    with location.open() as file:
        stored = _open(location, file)
        wanted = set(reading.columns)
        positions = [position for position, name in enumerate(stored.schema.names) if name in wanted]
        index_names = wanted - set(stored.schema.names)
        all_groups = stored.row_groups()[0] if index_names else {}
        indexes = find_range_indexes(stored.schema, sum(all_groups.values()))
        for group, row_count in reading.row_groups.items():
            first_row = sum(rows for number, rows in all_groups.items() if number < group)
            record_batches = map(_to_plain_types, stored.read(group, row_count, positions or [0]))
            for batch in _resize(record_batches, reading.batch_rows):
                for name in index_names:
                    index = indexes[name][first_row : first_row + len(batch)]
                    batch = batch.append_column(name, np.arange(index.start, index.stop, index.step))
                first_row += len(batch)
                yield batch.select(reading.columns)


class _IpcFile:
    """Reads any record batch of a file, and of that only the wanted columns."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self.schema = pa.ipc.open_file(file).schema
        self._readers: dict[tuple[int, ...], pa.ipc.RecordBatchFileReader] = {}  # each has parsed the footer

    def row_groups(self) -> tuple[dict[int, int], bool]:
        """Count the rows of each group. pyarrow gives no batch's length by itself, so the narrowest column is read."""
        reader = self._reader([_narrowest_column(self.schema)])
        groups = {0: 0}
        group = 0
        for number in range(reader.num_record_batches):
            if groups[group] >= _MIN_GROUP_ROWS:
                group = number
            groups[group] = groups.get(group, 0) + len(reader.get_batch(number))
        return groups, True

    def read(self, group: int, row_count: int, positions: list[int]) -> Iterator[pa.RecordBatch]:
        reader = self._reader(positions)
        number = group
        while row_count > 0:
            batch = reader.get_batch(number)
            yield batch
            row_count -= len(batch)
            number += 1

    def _reader(self, positions: list[int]) -> pa.ipc.RecordBatchFileReader:
        key = tuple(positions)
        if key not in self._readers:
            self._readers[key] = pa.ipc.open_file(self._file, options=_read_options(positions))
        return self._readers[key]


class _Stream:
    """Reads a stream's record batches from its start."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self.schema = pa.ipc.open_stream(file).schema

    def row_groups(self) -> tuple[dict[int, int], bool]:
        """Estimate the rows from the first batches. They are all counted if pandas has left an index as a range."""
        index_columns = (self.schema.pandas_metadata or {}).get("index_columns", [])
        needs_count = any(isinstance(index, dict) and index["name"] for index in index_columns)
        row_count = 0
        for batch in self.read(0, 0, [_narrowest_column(self.schema)]):
            if row_count and not needs_count and self._file.tell() > _STREAM_SAMPLE_BYTES:
                return {0: (row_count + len(batch)) * self._file.size() // self._file.tell()}, False
            row_count += len(batch)
        return {0: row_count}, True

    def read(self, group: int, row_count: int, positions: list[int]) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        yield from pa.ipc.open_stream(self._file, options=_read_options(positions))


class _Feather1:
    """Reads a file of version 1, which pyarrow gives only as a whole. On a disk it is mapped, and not copied."""

    def __init__(self, location: Location, file: pa.NativeFile) -> None:
        warnings.filterwarnings("ignore", "Feather V1 files are deprecated")
        try:
            self._table = pyarrow.feather.read_table(pa.memory_map(location.path) if location.is_local else file)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise FileFormatError(
                "it is a file of Feather version 1 that this pyarrow cannot read. Write it again, in version 2"
            ) from None
        self.schema = self._table.schema

    def row_groups(self) -> tuple[dict[int, int], bool]:
        return {0: len(self._table)}, True

    def read(self, group: int, row_count: int, positions: list[int]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(positions).to_batches()


def _open(location: Location, file: pa.NativeFile) -> _IpcFile | _Stream | _Feather1:
    signature = file.read(len(_IPC_FILE_SIGNATURE))
    file.seek(0)
    if signature == _IPC_FILE_SIGNATURE:
        return _IpcFile(file)
    return _Feather1(location, file) if signature.startswith(_FEATHER_1_SIGNATURE) else _Stream(file)


def _read_options(positions: list[int]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)


def _narrowest_column(schema: pa.Schema) -> int:
    """Return the position of the column with the fewest bits in each row, or 0 if none has a fixed width."""
    widths = {
        position: dtype.bit_width
        for position, dtype in enumerate(schema.types)
        if pa.types.is_primitive(dtype) and dtype != pa.null()
    }
    return min(widths, key=widths.__getitem__, default=0)


def _plain_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type without the encodings that parquet does not give, and that few of Arrow's kernels take."""
    if pa.types.is_run_end_encoded(dtype):
        return _plain_type(dtype.value_type)
    if pa.types.is_dictionary(dtype):
        values = _plain_type(dtype.value_type)
        return pa.dictionary(pa.int32(), values) if is_text(values) else values
    return TYPE_FOR_VIEW[dtype] if pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype) else dtype


def _to_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts a file's offsets, so a damaged one could crash the process
    for position, stored in enumerate(batch.schema):
        dtype = _plain_type(stored.type)
        if dtype != stored.type:
            column = batch.column(position)
            if pa.types.is_run_end_encoded(stored.type):
                column = pc.run_end_decode(column)
            batch = batch.set_column(position, stored.with_type(dtype), column.cast(dtype))
    return batch


def _resize(record_batches: Iterable[pa.RecordBatch], max_rows: int) -> Iterator[pa.RecordBatch]:
    """Cut large batches into pieces of `max_rows`, and join tiny ones."""
    for batch in _join_tiny(record_batches, min(max_rows, _MIN_GROUP_ROWS)):
        for start in range(0, len(batch), max_rows):
            yield batch.slice(start, max_rows)


def _join_tiny(record_batches: Iterable[pa.RecordBatch], min_rows: int) -> Iterator[pa.RecordBatch]:
    waiting = []
    row_count = 0
    for batch in record_batches:
        waiting.append(batch)
        row_count += len(batch)
        if row_count >= min_rows:
            yield pa.concat_batches(waiting) if len(waiting) > 1 else batch
            waiting = []
            row_count = 0
    if row_count:
        yield pa.concat_batches(waiting)
