"""Lists the files of a Delta table at one version, through deltalake.

deltalake's own `scan` is one stream for the whole table, and its `deletion_vectors` holds a flag for every row. Neither
can be shared among tasks, so only the log is read here.
"""

import base64
import json
import tempfile
import uuid
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyroaring  # noqa: F401 (the tasks need it, and its absence should show before they start)
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from raypipe.errors import InputError
from raypipe.sources.lakehouse.deletes import Deletes, InlineVector, StoredVector
from raypipe.sources.lakehouse.delta_log import LOG_FOLDER, DeltaLog
from raypipe.sources.lakehouse.snapshot import Column, Snapshot, Table, Version, locate
from raypipe.sources.lakehouse.table_file import Bounds, TableFile
from raypipe.storage.location import Location

_MAX_READER_VERSION = 3
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantType-preview"),  # such a column is nested, so no job can use it
}
_LAST_CHARACTER = "\U0010ffff"
_UUID_CHARACTERS = 20  # in Z85
_Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


def latest_version(table: Table) -> Version:
    """Return the table's current version."""
    return DeltaLog.of(table).latest


def list_files(table: Table, version: Version | None, filtered_columns: Collection[str]) -> list[TableFile]:
    """List the files of this version, or of the latest, with the log's bounds for the `filtered_columns`."""
    log = DeltaLog.of(table)
    if version is None:
        version = log.latest
    if not isinstance(version, int):
        raise InputError(f"data.version is {version!r}, but {table} has numbers up to {log.latest}. Give one of them.")
    with tempfile.TemporaryDirectory() as folder:
        log.copy_version(version, Location.of(folder))
        try:
            delta = DeltaTable(folder, version=version)
            _require_known_features(table, delta)
            snapshot = Snapshot(table, str(delta.metadata().id), version, log.latest, tuple(_columns(delta)))
            actions = pa.table(delta.get_add_actions())
        except (DeltaError, ValueError) as error:
            raise table.unreadable(str(error).replace(folder, table.location.shown())) from None

    partitions = {field.name: _nested(actions, "partition", field.name) for field in _fields_of(actions, "partition")}
    types = {column.name: column.type for column in snapshot.columns}
    bounds = {column.name: _bounds(actions, column) for column in snapshot.columns if column.name in filtered_columns}
    has_vectors = "deletion_vector" in actions.column_names
    files = []
    for row in range(len(actions)):
        vector = actions["deletion_vector"][row].as_py() if has_vectors else None
        file = TableFile(
            snapshot,
            _locate_file(actions["path"][row].as_py(), table.location),
            actions["size_bytes"][row].as_py(),
            partition={name: values[row].cast(types[name]) for name, values in partitions.items()},
            bounds={name: by_row[row] for name, by_row in bounds.items() if row in by_row},
            deletes=(_deletion_vector(vector, table),) if vector else (),
        )
        files.append(file)
    return files


def _require_known_features(table: Table, delta: DeltaTable) -> None:
    protocol = delta.protocol()
    if protocol.min_reader_version > _MAX_READER_VERSION:
        raise table.unsupported(f"version {protocol.min_reader_version} of the reader protocol")
    unknown = sorted(set(protocol.reader_features or ()) - _READER_FEATURES)
    if unknown:
        raise table.unsupported(f"the reader feature {' and '.join(unknown)}")


def _columns(delta: DeltaTable) -> Iterator[Column]:
    mode = delta.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    types = pa.schema(delta.schema().to_arrow()).types
    for field, dtype in zip(json.loads(delta.schema().to_json())["fields"], types, strict=True):
        name, notes = field["name"], field["metadata"]
        stored_name = name if mode == "none" else notes["delta.columnMapping.physicalName"]
        yield Column(name, dtype, (stored_name,), notes["delta.columnMapping.id"] if mode == "id" else None)


def _fields_of(actions: pa.Table, group: str) -> list[pa.Field]:
    return list(actions.schema.field(group).type) if group in actions.column_names else []


def _nested(actions: pa.Table, group: str, name: str) -> pa.Array:
    """Return one field of a struct column. It is null for the files of which the log does not say it."""
    names = [field.name for field in _fields_of(actions, group)]
    if name not in names:
        return pa.nulls(len(actions))
    return actions[group].combine_chunks().flatten()[names.index(name)]


def _bounds(actions: pa.Table, column: Column) -> dict[int, Bounds]:
    """Return a column's bounds by the file's row in `actions`. The log has them as JSON, which rounds fractions."""
    dtype = column.type
    if not (pa.types.is_integer(dtype) or pa.types.is_temporal(dtype) or pa.types.is_string(dtype)):
        return {}
    statistics = (_nested(actions, group, column.stored_names[0]).to_pylist() for group in ("min", "max", "null_count"))
    bounds = {}
    for row, (low, high, null_count) in enumerate(zip(*statistics, strict=True)):
        if low is None or high is None:
            continue
        if pa.types.is_string(dtype):  # writers cut long text short
            high += _LAST_CHARACTER
        elif pa.types.is_timestamp(dtype):  # and times to milliseconds
            if high.year == high.max.year:
                continue
            high += timedelta(milliseconds=1)
        bounds[row] = (low, high, null_count)
    return bounds


def _locate_file(uri: str, root: Location) -> Location:
    """Locate a file of the log. A shallow clone names those of another table by their absolute paths."""
    is_absolute = uri.startswith(("/", "file:")) or "://" in uri
    return locate(unquote(uri), root) if is_absolute else root / unquote(uri)


def _deletion_vector(descriptor: dict[str, Any], table: Table) -> Deletes:
    kind, text, size = descriptor["storageType"], descriptor["pathOrInlineDv"], descriptor["sizeInBytes"]
    if kind == "i":
        return InlineVector(table.location / LOG_FOLDER, _decode_z85(text)[:size])
    if kind == "p":
        file = _locate_file(text, table.location)
    else:
        prefix, encoded_id = text[:-_UUID_CHARACTERS], text[-_UUID_CHARACTERS:]
        folder = table.location / prefix if prefix else table.location
        file = folder / f"deletion_vector_{uuid.UUID(bytes=_decode_z85(encoded_id))}.bin"
    return StoredVector(file, descriptor["offset"] or 1, size)  # the file's first byte is its version


def _decode_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))
