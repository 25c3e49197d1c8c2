"""Delta and Iceberg tables on object storage, which are opened with the keys in their URI."""

import pytest

from raypipe.dataset.cache_upkeep import cache_entries
from tests.helpers import Prepared
from tests.sources import lakehouse
from tests.sources.twins import assert_twins, job_at, panel, prepare
from tests.storage.emulators import SECRET


@pytest.mark.slow
@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_table_in_a_bucket_is_read_and_its_keys_are_not_stored(bucket, tmp_path, table_format):
    (frame, positions), local = lakehouse.with_intruders(), tmp_path / "table"
    if table_format == "delta":
        lakehouse.write_delta(local, frame, configuration={"delta.enableDeletionVectors": "true"})
        lakehouse.delete_by_delta_vector(local, positions, "u")
    else:
        table = lakehouse.create_iceberg(tmp_path, frame)
        table.append(lakehouse.arrow(frame))
        lakehouse.delete_from_iceberg(table, tmp_path, positions, "position")
    for file in [file for file in local.rglob("*") if file.is_file()]:
        (bucket / str(file.relative_to(tmp_path))).write(file.read_bytes())
        file.unlink()

    prepared = Prepared(job_at((bucket / "table").uri, (bucket / "runs").uri))
    assert_twins(prepared, prepare(tmp_path, panel()))
    assert [entry.state for entry in cache_entries(prepared.job.storage)] == ["current"]
    prepared.save_untrained_model()
    stored = b"".join(file.read() for file, info in (bucket / "runs").entries(recursive=True) if info.is_file)
    assert b"/table" in stored
    assert SECRET.encode() not in stored and b"sig=" not in stored
