"""A Delta table gives the blocks of the same rows in plain parquet, or is refused by name."""

import json
import pickle
import shutil
import sys
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, WriterProperties

import raypipe
from raypipe import InputError
from raypipe.dataset.cache_upkeep import cache_entries
from raypipe.sources.file_parts import divide_among_tasks
from raypipe.sources.findings import Findings
from tests.helpers import Prepared
from tests.sources import lakehouse
from tests.sources.lakehouse import commit_to_delta, delta_action, prepared_at, with_intruders, write_delta
from tests.sources.twins import assert_twins, counts, job_at, panel, write

VECTORS = {"delta.enableDeletionVectors": "true"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my table"


def vacuum(path):
    assert DeltaTable(path).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)


@pytest.mark.parametrize("partition_by", [None, ["shop", "mood"], ["date"]])
def test_overwritten_and_deleted_rows_are_gone(path, clean, partition_by):
    write_delta(path, panel().assign(sales=0.0), partition_by=partition_by)
    write_delta(path, with_intruders()[0], mode="overwrite")
    DeltaTable(path).delete("sales = -1000000")
    assert_twins(prepared_at(path), clean)


def test_an_earlier_version_is_read_before_and_after_a_checkpoint(path, clean):
    write_delta(path, panel(shops=["x"]))
    write_delta(path, panel(), mode="overwrite")
    DeltaTable(path).create_checkpoint()
    write_delta(path, panel(shops=["y", "z"]), mode="append")
    assert [prepared_at(path, version=version).source.rows for version in (0, "1", None)] == [20, 60, 100]
    (path / f"_delta_log/{0:020}.json").unlink()
    assert_twins(prepared_at(path, version=1), clean)
    with pytest.raises(InputError, match=r"version 0 of the Delta table .* commit 0 is missing.*data.version=2"):
        prepared_at(path, version=0)


@pytest.mark.parametrize("storage", ["u", "i", "p"])
def test_deletion_vectors_are_honoured_in_every_row_group(path, clean, storage):
    frame, positions = with_intruders()
    write_delta(path, frame, configuration=VECTORS, writer_properties=WriterProperties(max_row_group_size=16))
    lakehouse.delete_by_delta_vector(path, positions, storage)
    assert sorted(pa.table(DeltaTable(path).scan())["sales"].to_pylist()) == sorted(panel()["sales"])
    prepared = prepared_at(path)
    assert_twins(prepared, clean)
    source = pickle.loads(pickle.dumps(prepared.source))  # as a task gets it
    tasks = divide_among_tasks(source.parts, 12, source.data)
    assert source.rows == 60 and len(tasks) > 4
    batches = [rows.batch for task in tasks for _, rows in source.reader.batches(task, 5, Findings())]
    assert sorted(sales for batch in batches for sales in batch["sales"].to_pylist()) == sorted(panel()["sales"])


def test_a_damaged_or_missing_deletion_vector_is_refused(path):
    write_delta(path, panel(), configuration=VECTORS)
    lakehouse.delete_by_delta_vector(path, [3], "u")
    (file,) = path.glob("ab/*.bin")
    file.write_bytes(file.read_bytes()[:-6] + bytes(6))
    with pytest.raises(InputError, match="wrong checksum"):
        prepared_at(path)
    file.unlink()
    with pytest.raises(InputError, match=r"deletion_vector_.* is missing"):
        prepared_at(path)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_read_under_their_present_names(path, clean, mode):
    swapped = panel().rename(columns={"sales": "price", "price": "sales", "shop": "store"})
    write_delta(path, swapped, partition_by=["mood"], configuration={"delta.columnMapping.mode": mode})

    def rename(fields):
        fields["sales"]["name"], fields["price"]["name"], fields["store"]["name"] = "price", "sales", "shop"

    lakehouse.change_delta_columns(path, rename)
    assert sorted(pa.table(DeltaTable(path).scan())["sales"].to_pylist()) == sorted(panel()["sales"])
    assert_twins(prepared_at(path), clean)


def test_partition_values_keep_their_type_and_characters(path, prepare):
    frame = panel(shops=["007", "7", "a/b %20=c"])
    frame.loc[::7, "mood"] = None
    assert_twins(prepared_at(write_delta(path, frame, partition_by=["shop", "mood"])), prepare(frame))


def test_a_column_that_was_added_is_empty_in_older_files(path, prepare):
    old, new = panel(shops=["a"]).drop(columns="price"), panel(shops=["b"])
    write_delta(path, old)
    prepared = prepared_at(write_delta(path, new, mode="append", schema_mode="merge"))
    assert_twins(prepared, prepare({"a.parquet": old, "b.parquet": new}))
    assert counts(prepared, "absent_column") == {"price": 1}


def add_reader_feature(path, feature):
    protocol = delta_action(path, "protocol")
    for key in ("readerFeatures", "writerFeatures"):
        protocol[key].append(feature)
    commit_to_delta(path, {"protocol": protocol})


def test_a_widened_column_is_read_in_its_new_type(path, prepare):
    frame = panel(shops=[1, 2, 2**40])
    write_delta(path, frame[:40].astype({"shop": "int32"}))
    add_reader_feature(path, "typeWidening")
    lakehouse.change_delta_columns(path, lambda fields: fields["shop"].update(type="long"))
    pq.write_table(lakehouse.arrow(frame[40:]), path / "wide.parquet")
    added = {"path": "wide.parquet", "size": (path / "wide.parquet").stat().st_size, "stats": None}
    commit_to_delta(path, {"add": delta_action(path, "add") | added})
    prepared = prepared_at(path, filters={"shop": {"min": 1}})
    assert prepared.source.id_types.field("shop").type == pa.int64()
    assert prepared.manifest.blocks == prepare(frame).manifest.blocks


def test_a_v2_checkpoint_is_read_with_its_sidecar(path, clean):
    """deltalake writes only classic checkpoints, so this one is made of its parts."""
    write_delta(path, panel())
    add_reader_feature(path, "v2Checkpoint")
    log, sidecar = path / "_delta_log", path / "_delta_log/_sidecars/files.parquet"
    DeltaTable(path).create_checkpoint()
    (classic,) = log.glob("*.checkpoint*.parquet")
    sidecar.parent.mkdir(exist_ok=True)
    actions = pq.read_table(classic, columns=["add", "remove"])
    pq.write_table(actions.filter(actions["add"].is_valid()), sidecar)
    lines = [
        {"checkpointMetadata": {"version": 1}},
        {"sidecar": {"path": sidecar.name, "sizeInBytes": sidecar.stat().st_size, "modificationTime": 1}},
        *({kind: delta_action(path, kind)} for kind in ("protocol", "metaData")),
    ]
    (log / f"{1:020}.checkpoint.{uuid.uuid4()}.json").write_text("\n".join(map(json.dumps, lines)))
    classic.unlink()
    (log / f"{0:020}.json").unlink()
    assert_twins(prepared_at(path), clean)


def test_times_that_spark_stores_as_int96_are_in_utc(path, prepare):
    frame = panel(pd.date_range("2024-01-01", periods=20, freq="h", tz="UTC"))
    write_delta(path, frame)
    pq.write_table(lakehouse.arrow(frame), next(path.glob("*.parquet")), use_deprecated_int96_timestamps=True)
    assert_twins(prepared_at(path), prepare(frame))


@pytest.mark.parametrize("partition_by", [None, ["shop"]])
def test_files_that_the_log_rules_out_are_not_opened(path, clean, partition_by):
    earlier, later = (panel(pd.date_range(start, periods=20)) for start in ("2023-01-01", "2025-01-01"))
    for frame in (earlier, later, panel(shops=["z"])):
        write_delta(path, frame, mode="append", partition_by=partition_by)
    ruled_out = list(path.rglob("*.parquet"))
    write_delta(path, panel(), mode="append")
    for file in ruled_out:
        file.write_text("unreadable")
    prepared = prepared_at(path, start="2024-01-01", end="2024-06-01", filters={"shop": ["a", "b", "c"]})
    assert prepared.manifest.blocks == clean.manifest.blocks
    assert counts(prepared, "filtered_file") == {"": len(ruled_out)}


def test_bounds_that_the_log_rounds_lose_no_row(path):
    stamp = pd.Timestamp("2024-01-01 00:00:00.000500")
    write_delta(path, panel(shops=["x" * 100]).assign(loaded=stamp))
    filters = {"shop": ["x" * 100], "loaded": {"min": str(stamp)}}
    assert prepared_at(path, filters=filters).manifest.report.rows == 20


def test_side_tables_and_joined_tables_may_be_delta_tables(tmp_path, prepare):
    shops = pd.DataFrame({"shop": ["a", "b", "c"], "area": [1.0, 2.0, 4.0]})
    data = write(tmp_path / "data", {"a.parquet": panel().drop(columns="price")})
    for name, frame in {"shops": shops, "prices": panel()[["shop", "date", "price"]]}.items():
        write_delta(data / name, frame.assign(**{frame.columns[-1]: 0.0}), partition_by=["shop"])
        write_delta(data / name, frame, mode="overwrite")
    job = job_at(data, tmp_path / "runs", static_path=str(data / "shops"), join=str(data / "prices"))
    assert Prepared(job).manifest.blocks == prepare(panel().merge(shops), static_reals=["area"]).manifest.blocks
    assert [entry.state for entry in cache_entries(job.storage)] == ["current"]
    DeltaTable(data / "prices").delete("shop = 'a'")
    assert [entry.state for entry in cache_entries(job.storage)] == ["stale"]


def test_the_cache_follows_the_version(path, tmp_path, monkeypatch):
    def cache_of(**data):
        return Prepared(job_at(str(path), tmp_path / "runs", **data)).cache

    def states():
        return {entry.version: entry.state for entry in cache_entries(str(tmp_path / "runs"))}

    write_delta(path, panel())
    first = cache_of()
    write_delta(path, panel(shops=["z"]), mode="overwrite")
    assert cache_of(version=0) == first != cache_of()
    assert states() == {0: "earlier", 1: "current"}
    vacuum(path)
    assert states() == {0: "stale", 1: "earlier"}  # a vacuum makes commits of its own
    with pytest.raises(InputError, match=r"version 0 of the Delta table .* after VACUUM.*data.version=3"):
        cache_of(version=0)

    monkeypatch.delitem(sys.modules, "raypipe.sources.lakehouse.delta")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert set(states().values()) == {"unknown"}
    with pytest.raises(InputError, match=r"pip install 'raypipe\[delta\]'"):
        cache_of()


def test_wrong_versions_and_unknown_features_are_refused(path, prepare):
    write_delta(path, panel())
    for version, message in {4: "no such version. The latest version is 0", "main": "has numbers up to 0"}.items():
        with pytest.raises(InputError, match=message):
            prepared_at(path, version=version)
    with pytest.raises(InputError, match=r"data.version is for one Delta or Iceberg table, but data.path names none"):
        prepare(panel(), version=0)
    add_reader_feature(path, "fromTheFuture")
    with pytest.raises(InputError, match="fromTheFuture"):
        prepared_at(path)


def test_an_empty_table_is_refused(path):
    DeltaTable(write_delta(path, panel())).delete()
    with pytest.raises(InputError, match="no rows in the latest version of the Delta table"):
        prepared_at(path)


def test_init_guesses_as_it_does_for_plain_files(path, tmp_path):
    write_delta(path, panel().assign(gone=1), partition_by=["shop"])
    write_delta(path, panel(), mode="overwrite", schema_mode="overwrite", partition_by=["shop"])
    expected = yaml.safe_load(raypipe.init(write(tmp_path / "plain", {"a.parquet": panel()})))
    assert yaml.safe_load(raypipe.init(path))["data"] == expected["data"] | {"path": str(path)}
    earlier = raypipe.init(path, ["data.version=0"])
    assert "gone" in earlier and yaml.safe_load(earlier)["data"]["version"] == 0
    shutil.rmtree(tmp_path / "plain")
    with pytest.raises(InputError, match=r"my table is a Delta table.* Give exactly that folder"):
        raypipe.init(tmp_path)
