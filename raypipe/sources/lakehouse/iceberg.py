"""Lists the files of an Iceberg table at one snapshot, through pyiceberg."""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyiceberg import types
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import ResolveError, ValidationError
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from raypipe.errors import InputError
from raypipe.sources.lakehouse.deletes import Deletes, PositionDeletes, PuffinVector
from raypipe.sources.lakehouse.iceberg_metadata import TableFiles, open_metadata
from raypipe.sources.lakehouse.snapshot import Column, Snapshot, Table, Version
from raypipe.sources.lakehouse.table_file import Bounds, TableFile

_VERSION = re.compile(r"(-?\d+)(?:/(\d+))?")  # a snapshot's id, and a schema's if it is not the snapshot's own
_TYPES_WITH_BOUNDS = (
    *(types.IntegerType, types.LongType, types.StringType),
    *(types.DateType, types.TimestampType, types.TimestamptzType),
)
_REWRITE = "Compact the table, as Spark's rewrite_data_files does, or export it to plain parquet"


def latest_version(table: Table) -> Version:
    """Return the table's current version."""
    with _explain_errors(table):
        return _current_version(table, open_metadata(table)[0])


def list_files(table: Table, version: Version | None, filtered_columns: Collection[str]) -> list[TableFile]:
    """List the files of this version, or of the latest, with the manifests' bounds for the `filtered_columns`."""
    with _explain_errors(table):
        metadata, storage = open_metadata(table)
        latest = _current_version(table, metadata)
        version = latest if version is None else version
        snapshot_id, schema = _find_version(table, metadata, version, latest)
        snapshot = Snapshot(table, str(metadata.table_uuid), version, latest, tuple(_columns(metadata, schema)))
        try:
            tasks = list(DataScan(metadata, storage, snapshot_id=snapshot_id).plan_files())
        except FileNotFoundError:
            cause = "one of its manifests is missing, as it is after expiring snapshots"
            raise table.gone(version, latest, cause) from None
        filtered = [field for field in schema.fields if field.name in filtered_columns]
        columns = {column.field_id: column for column in snapshot.columns}
        return [
            TableFile(
                snapshot,
                storage.locate(_require_parquet(table, task.file)),
                task.file.file_size_in_bytes,
                _partition(metadata, task.file, columns),
                _bounds(task.file, filtered),
                tuple(_deletes(table, task, storage)),
            )
            for task in tasks
        ]


@contextmanager
def _explain_errors(table: Table) -> Iterator[None]:
    try:
        yield
    except (ValidationError, ResolveError, ValueError, EOFError, NotImplementedError) as error:
        if "equality deletes" in str(error):  # pyiceberg has no class for this
            raise table.unsupported("equality deletes", _REWRITE) from None
        raise table.unreadable(error) from None


def _current_version(table: Table, metadata: TableMetadata) -> Version:
    """Name the current snapshot. A change of columns makes no snapshot, so the schema may have to be named too."""
    snapshot = metadata.current_snapshot()
    if snapshot is None:
        raise InputError(f"Nothing has been written to {table} yet. Fill it, or give another path.")
    if snapshot.schema_id == metadata.current_schema_id:
        return snapshot.snapshot_id
    return f"{snapshot.snapshot_id}/{metadata.current_schema_id}"


def _find_version(table: Table, metadata: TableMetadata, version: Version, latest: Version) -> tuple[int, Schema]:
    """Return the snapshot's id and the schema that a version stands for."""
    match = _VERSION.fullmatch(str(version))
    if not match:
        raise InputError(f"data.version is {version!r}, but {table} needs a snapshot's id. Give one, such as {latest}.")
    snapshot = metadata.snapshot_by_id(int(match[1]))
    if snapshot is None:
        raise table.gone(version, latest, "that snapshot has expired, or never existed")
    schema_id = int(match[2]) if match[2] else snapshot.schema_id
    schema = metadata.schema() if schema_id is None else metadata.schema_by_id(schema_id)
    if schema is None:
        raise table.gone(version, latest, f"it has no schema {schema_id}")
    return snapshot.snapshot_id, schema


def _columns(metadata: TableMetadata, schema: Schema) -> Iterator[Column]:
    """Files that were added to the table as they were have no field ids. Its name mapping says what they mean."""
    mapping = metadata.name_mapping()
    mapped_names = {field.field_id: tuple(field.names) for field in mapping.root} if mapping else None
    for field, dtype in zip(schema.fields, schema_to_pyarrow(schema).types, strict=True):
        dtype = pa.string() if dtype == pa.large_string() else dtype
        stored_names = (field.name,) if mapped_names is None else mapped_names.get(field.field_id, ())
        has_default = field.initial_default is not None and field.field_type.is_primitive
        default = pa.scalar(field.initial_default, dtype) if has_default else None
        yield Column(field.name, dtype, stored_names, field.field_id, default)


def _require_parquet(table: Table, file: DataFile) -> str:
    """Return the path of a file that raypipe can read."""
    if file.file_format != FileFormat.PARQUET:
        raise table.unsupported(f"{file.file_format.name} files")
    if file.key_metadata:
        raise table.unsupported("encryption")
    return file.file_path


def _partition(metadata: TableMetadata, file: DataFile, columns: dict[int | None, Column]) -> dict[str, pa.Scalar]:
    """Return the values of the columns that the file is partitioned by as they are, and not by their month or hash."""
    values = {}
    for position, field in enumerate(metadata.specs()[file.spec_id].fields):
        column = columns.get(field.source_id)
        if column and isinstance(field.transform, IdentityTransform):
            values[column.name] = pa.scalar(file.partition[position], column.type)
    return values


def _bounds(file: DataFile, fields: list[types.NestedField]) -> dict[str, Bounds]:
    bounds = {}
    for field in fields:
        low, high, null_count = (
            (by_id or {}).get(field.field_id)
            for by_id in (file.lower_bounds, file.upper_bounds, file.null_value_counts)
        )
        if isinstance(field.field_type, _TYPES_WITH_BOUNDS) and isinstance(low, bytes) and isinstance(high, bytes):
            with suppress(struct.error, UnicodeDecodeError):  # they were written for a narrower type, or cut short
                count = null_count if isinstance(null_count, int) else None
                bounds[field.name] = (from_bytes(field.field_type, low), from_bytes(field.field_type, high), count)
    return bounds


def _deletes(table: Table, task: FileScanTask, storage: TableFiles) -> Iterator[Deletes]:
    for file in task.delete_files:
        if file.file_format == FileFormat.PUFFIN:
            yield PuffinVector(storage.locate(file.file_path), task.file.file_path)
        else:
            yield PositionDeletes(storage.locate(_require_parquet(table, file)), task.file.file_path)
