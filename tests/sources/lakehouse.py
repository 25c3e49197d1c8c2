"""Makes Delta and Iceberg tables with their libraries, and adds to them what those cannot write.

deltalake and pyiceberg delete rows by writing files again. So deletion vectors and delete files are written here as
the formats specify them, and the tests first have the library itself read such a table.
"""

import json
import struct
import uuid
import zlib

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from tests.helpers import Prepared
from tests.sources.twins import job_at, panel

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def arrow(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    return table.cast(pa.schema((f.name, pa.string() if f.type == pa.large_string() else f.type) for f in table.schema))


def prepared_at(path, **settings):
    return Prepared(job_at(str(path), path.parent / f"runs-{uuid.uuid4().hex}", **settings))


def with_intruders():
    """The clean panel with other rows among its own, and the positions of those."""
    frame = pd.concat([panel(), panel(shops=["a", "z"]).assign(sales=-1e6)]).sample(frac=1, random_state=1)
    return frame, [position for position, sales in enumerate(frame["sales"]) if sales == -1e6]


def vector(positions):
    return struct.pack("<I", 1681511377) + BitMap64(positions).serialize()


def framed(content):
    return struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))


def z85(content):
    content += bytes(-len(content) % 4)
    words = struct.unpack(f">{len(content) // 4}I", content)
    return "".join(_Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def write_delta(path, frame, **options):
    write_deltalake(path, arrow(frame), **options)
    return path


def delta_action(path, kind):
    """The last action of this kind in the log."""
    lines = [line for file in sorted(path.glob("_delta_log/*.json")) for line in file.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action][-1]


def commit_to_delta(path, *actions):
    file = path / f"_delta_log/{DeltaTable(path).version() + 1:020}.json"
    file.write_text("".join(json.dumps(action) + "\n" for action in actions))


def change_delta_columns(path, change):
    """Commit the schema in which `change` has been applied to the fields by name."""
    metadata = delta_action(path, "metaData")
    fields = {field["name"]: field for field in json.loads(metadata["schemaString"])["fields"]}
    change(fields)
    schema = json.dumps({"type": "struct", "fields": list(fields.values())})
    commit_to_delta(path, {"metaData": metadata | {"schemaString": schema}})


def delete_by_delta_vector(path, positions, storage):
    """Delete rows of the file that was added last. `storage` is the protocol's letter for where the vector is."""
    content, name = vector(positions), uuid.uuid4()
    descriptor = {"storageType": storage, "sizeInBytes": len(content), "cardinality": len(positions)}
    if storage == "i":
        descriptor["pathOrInlineDv"] = z85(content)
    else:
        file, before = path / f"ab/deletion_vector_{name}.bin", b"\x01" + framed(vector([0, 1]))
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(before + framed(content))
        descriptor["pathOrInlineDv"] = file.as_uri() if storage == "p" else "ab" + z85(name.bytes)
        descriptor["offset"] = len(before)
    added = delta_action(path, "add")
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit_to_delta(path, {"remove": removed}, {"add": added | {"deletionVector": descriptor}})


def create_iceberg(folder, frame, **properties):
    """An empty table at `folder`/table."""
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", warehouse=folder.as_uri())
    catalog.create_namespace("shop")
    location = (folder / "table").as_uri()
    return catalog.create_table("shop.sales", arrow(frame).schema, location=location, properties=properties)


class _DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_from_iceberg(table, folder, positions, kind):
    """Commit a delete file for the table's only data file. `kind` is position, vector or equality."""
    (task,) = table.scan().plan_files()
    by_path = {"file:///another.parquet": [0, 1], task.file.file_path: positions}
    file = folder / f"table/data/deletes-{uuid.uuid4().hex}"
    if kind == "vector":
        content, blobs = b"PFA1", []
        for path, rows in by_path.items():
            blob = framed(vector(rows))
            place = {"offset": len(content), "length": len(blob), "snapshot-id": -1, "sequence-number": -1}
            blobs.append(
                {"type": "deletion-vector-v1", "fields": [], "properties": {"referenced-data-file": path}} | place
            )
            content += blob
        footer = json.dumps({"blobs": blobs}).encode()
        file.write_bytes(content + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    else:
        rows = [{"file_path": path, "pos": row} for path, rows in by_path.items() for row in rows]
        pq.write_table(pa.Table.from_pylist(rows), file)
    contents = manifest.DataFileContent
    deletes = manifest.DataFile.from_args(
        content=contents.EQUALITY_DELETES if kind == "equality" else contents.POSITION_DELETES,
        file_path=file.as_uri(),
        file_format=manifest.FileFormat.PUFFIN if kind == "vector" else manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(positions),
        file_size_in_bytes=file.stat().st_size,
    )
    _commit_deletes(table, deletes)


def _commit_deletes(table, deletes):
    parent, snapshot_id = table.current_snapshot(), table.metadata.new_snapshot_id()
    sequence, prefix = table.metadata.next_sequence_number(), f"{table.location()}/metadata/{snapshot_id}"
    output = table.io.new_output(f"{prefix}-deletes.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, snapshot_id, "null") as writer:
        status = manifest.ManifestEntryStatus.ADDED
        writer.add(manifest.ManifestEntry.from_args(status=status, snapshot_id=snapshot_id, data_file=deletes))
    output = table.io.new_output(f"{prefix}-list.avro")
    with manifest.write_manifest_list(2, output, snapshot_id, parent.snapshot_id, sequence, "null") as manifests:
        manifests.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=output.location,
        summary=Summary(Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    move_main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table._do_commit((AddSnapshotUpdate(snapshot=snapshot), move_main), ())
