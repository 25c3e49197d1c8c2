"""An Iceberg table gives the blocks of the same rows in plain parquet, or is refused by name."""

import shutil
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from pyiceberg.types import DoubleType, LongType

import raypipe
from raypipe import InputError
from raypipe.commands.resolve import resolve_job
from tests.sources.lakehouse import arrow, create_iceberg, delete_from_iceberg, prepared_at, with_intruders
from tests.sources.twins import assert_twins, counts, job_at, panel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def table(tmp_path):
    table = create_iceberg(tmp_path, panel())
    table.append(arrow(panel()))
    return table


def test_overwritten_and_deleted_rows_are_gone_whatever_the_partitions(tmp_path, path, prepare):
    frame = panel(shops=["007", "a/b %20=c", "z"])
    table = create_iceberg(tmp_path, frame)
    table.append(arrow(frame.assign(sales=0.0)))
    table.overwrite(arrow(frame[:30]))
    with table.update_spec() as spec:
        spec.add_identity("shop").add_identity("date")
    table.append(arrow(frame[30:45]))
    table.delete("shop == 'z'")
    assert_twins(prepared_at(path), prepare(frame[:40]))


def test_a_snapshot_is_read_until_it_expires(table, path, clean):
    first, first_metadata = table.current_snapshot().snapshot_id, table.metadata_location
    table.overwrite(arrow(panel(shops=["z"])))
    assert prepared_at(path).source.rows == 20
    assert_twins(prepared_at(path, version=first), clean)
    assert_twins(prepared_at(path / "metadata" / first_metadata.rpartition("/")[2]), clean)
    table.maintenance.expire_snapshots().by_id(first).commit()
    latest = table.current_snapshot().snapshot_id
    with pytest.raises(InputError, match=rf"version {first} of the Iceberg table .* has expired.*version={latest}"):
        prepared_at(path, version=first)
    with pytest.raises(InputError, match="needs a snapshot's id"):
        prepared_at(path, version="main")


@pytest.mark.parametrize("kind", ["position", "vector"])
def test_deletes_by_position_are_honoured(tmp_path, path, clean, kind):
    frame, positions = with_intruders()
    table = create_iceberg(tmp_path, frame, **{"write.parquet.row-group-limit": "16"})
    table.append(arrow(frame))
    for some in (positions[::2], positions[1::2]):
        delete_from_iceberg(table, tmp_path, some, kind)
    assert sorted(table.scan().to_arrow()["sales"].to_pylist()) == sorted(panel()["sales"])
    prepared = prepared_at(path)
    assert_twins(prepared, clean)
    assert prepared.source.rows == 60 and len(prepared.source.parts[0].row_groups) > 4


def test_equality_deletes_are_refused(table, tmp_path, path):
    delete_from_iceberg(table, tmp_path, [1], "equality")
    with pytest.raises(InputError, match="uses equality deletes"):
        prepared_at(path)


def test_columns_are_found_by_id_after_they_are_renamed_widened_and_replaced(tmp_path, path, prepare):
    frame = panel(shops=[1, 2, 3])
    old = frame[:20].astype({"shop": "int32", "sales": "float32"}).rename(columns={"sales": "units"})
    table = create_iceberg(tmp_path, old)
    table.append(arrow(old))
    with table.update_schema() as schema:
        schema.update_column("shop", LongType()).update_column("units", DoubleType()).delete_column("price")
    with table.update_schema() as schema:
        schema.rename_column("units", "sales").add_column("price", DoubleType())
    table.append(arrow(frame[20:]))
    files = {"a.parquet": frame[:20].drop(columns="price"), "b.parquet": frame[20:]}
    filters = {"shop": [1, 2]}
    assert_twins(prepared_at(path, filters=filters), prepare(files, filters=filters))


def test_a_version_keeps_the_names_that_it_was_first_read_with(tmp_path, path, clean):
    frame = panel().rename(columns={"sales": "units"})
    table = create_iceberg(tmp_path, frame)
    table.append(arrow(frame))
    table.update_schema().rename_column("units", "sales").commit()
    version = resolve_job(job_at(str(path), tmp_path / "runs")).data.version
    table.update_schema().rename_column("sales", "amount").commit()
    assert_twins(prepared_at(path, version=version), clean)


def test_files_that_were_added_without_ids_are_read_by_the_name_mapping(tmp_path, path, clean):
    frame = panel().rename(columns={"sales": "units"})
    pq.write_table(arrow(frame), tmp_path / "outside.parquet")
    table = create_iceberg(tmp_path, frame)
    table.add_files([(tmp_path / "outside.parquet").as_uri()])
    table.update_schema().rename_column("units", "sales").commit()
    assert_twins(prepared_at(path), clean)


def test_files_that_the_manifests_rule_out_are_not_opened(tmp_path, path, clean):
    table = create_iceberg(tmp_path, panel())
    table.append(arrow(panel(pd.date_range("2023-01-01", periods=20))))
    table.append(arrow(panel(shops=["z"])))
    for file in path.rglob("*.parquet"):
        file.write_text("unreadable")
    table.append(arrow(panel()))
    prepared = prepared_at(path, start="2024-01-01", filters={"shop": ["a", "b", "c"]})
    assert prepared.manifest.blocks == clean.manifest.blocks
    assert counts(prepared, "filtered_file") == {"": 2}


def test_a_table_that_was_moved_is_read_where_it_is(table, path, clean):
    assert_twins(prepared_at(path.rename(path.with_name("moved"))), clean)


def test_metadata_that_only_a_catalog_could_decide_between_is_refused(table, tmp_path, path):
    (current,) = path.glob("metadata/00001-*")
    failed = shutil.copy(current, current.with_name("00001-failed.metadata.json"))
    with pytest.raises(InputError, match=r"Cannot tell whether .* is the current metadata"):
        prepared_at(path)
    failed.unlink()
    create_iceberg(tmp_path, panel())
    with pytest.raises(InputError, match=r"Cannot tell whether .* is the current metadata"):
        prepared_at(path)


def test_an_empty_table_and_a_missing_library_are_refused(tmp_path, path, monkeypatch):
    create_iceberg(tmp_path, panel())
    with pytest.raises(InputError, match="Nothing has been written to the Iceberg table"):
        prepared_at(path)
    monkeypatch.delitem(sys.modules, "raypipe.sources.lakehouse.iceberg")
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(InputError, match=r"pip install 'raypipe\[iceberg\]'"):
        prepared_at(path)


def test_init_finds_the_roles(table, path):
    data = yaml.safe_load(raypipe.init(path))["data"]
    assert (data["path"], data["time"], data["target"], data["group_ids"]) == (str(path), "date", "sales", ["shop"])
