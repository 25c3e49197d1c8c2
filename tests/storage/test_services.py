"""What raypipe needs of object storage, against an emulator of each service."""

import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pytest
import zarr

import raypipe
from raypipe.cluster.local import free_port
from raypipe.dataset.cache_upkeep import cache_entries, clear_cache
from raypipe.sources.file_search import find_files
from raypipe.storage.location import Location
from raypipe.storage.outages import is_outage
from tests.helpers import Prepared, job_for, sales_frame
from tests.sources.twins import assert_twins, counts, job_at, panel, prepare
from tests.storage.emulators import S3, Azure, Gcs
from tests.tables import FEATURES, market_frame, table_job, table_settings

TREE = ["t/0.parquet", "t/a=1/b=1/1.parquet", "t/a=1/b=2/2.parquet", "t/a=2/b=1/3.parquet", "t2/4.parquet"]
WRITE = "import sys; from raypipe.storage.location import Location; Location.of(sys.argv[1]).write(bytes(3_000_000))"


def fill(bucket, names):
    """As most tools do, this makes no marker objects for the folders."""
    for name in names:
        (bucket / name).write(b"x")


def names(locations):
    return [location.name for location in locations]


def test_folders_without_markers_are_listed_and_removed(bucket):
    fill(bucket, TREE)
    assert names(bucket.children()) == ["t", "t2"]
    listed = [(entry.name, info.is_file) for entry, info in (bucket / "t").entries()]
    assert listed == [("0.parquet", True), ("a=1", False), ("a=2", False)]
    below = [entry for entry, _ in (bucket / "t/a=1").entries(recursive=True)]
    assert names(below) == ["b=1", "1.parquet", "b=2", "2.parquet"]
    assert (bucket / "t/a=1").exists() and not (bucket / "t/a").exists() and not (bucket / "t/a").children()
    (bucket / "t").remove()
    (bucket / "t").remove()
    assert names(file for file, info in bucket.entries(recursive=True) if info.is_file) == ["4.parquet"]
    with pytest.raises(FileNotFoundError):
        (bucket / TREE[0]).read()


def test_a_folder_with_a_marker_is_listed_once(bucket):
    bucket.filesystem.create_dir((bucket / "t/a=1").filesystem_path)
    fill(bucket, TREE)
    assert names((bucket / "t").children()) == ["0.parquet", "a=1", "a=2"]


def test_folders_and_globs_find_files_at_any_depth(bucket):
    fill(bucket, TREE)
    for path, numbers in {"t": "0123", "t/*/b=1": "13", "t*/**/*.parquet": "01234", "t/a=?/b=2/*": "2"}.items():
        assert "".join(file.location.name[0] for file in find_files([(bucket / path).uri])) == numbers


def test_a_delta_table_is_refused(bucket):
    fill(bucket, [*TREE, "t/_delta_log/00000000000000000000.json"])
    for path in ("t", "t/a=1", "t/*.parquet", "*"):
        with pytest.raises(raypipe.InputError, match="Delta table"):
            find_files([(bucket / path).uri])


@pytest.mark.slow
def test_partitions_give_the_same_blocks_as_one_file_on_a_disk(bucket, tmp_path):
    for shop, rows in panel().groupby("shop"):
        (bucket / f"data/shop={shop}/part-0.parquet").write(rows.drop(columns="shop").to_parquet())
    (bucket / "data/shop=a/_started_7").write(b"")
    (bucket / "data/shop=a/part-0-tid-7-x.parquet").write(b"half a file")
    prepared = Prepared(job_at((bucket / "data").uri, (bucket / "runs").uri))
    assert_twins(prepared, prepare(tmp_path, panel()))
    assert counts(prepared, "uncommitted_file") == {"": 1}
    assert [entry.state for entry in cache_entries(prepared.job.storage)] == ["current"]


def test_csv_and_zarr_are_read_from_a_bucket(bucket, tmp_path):
    frame = market_frame().astype(dict.fromkeys(("w", *FEATURES), float))
    (bucket / "csv/a.csv").write(frame.to_csv().encode())
    group = zarr.create_group(store := tmp_path / "a.zarr")
    for name, values in frame.items():
        group.create_array(name, data=values.to_numpy(), chunks=(100,), shards=(200,))
    for file in filter(Path.is_file, store.rglob("*")):
        (bucket / "a.zarr" / str(file.relative_to(store))).write(file.read_bytes())
    expected = Prepared(table_job(frame, tmp_path)).manifest.fingerprint
    for name in ("csv", "a.zarr"):
        assert Prepared(raypipe.Job(**table_settings(tmp_path, (bucket / name).uri))).manifest.fingerprint == expected


def test_bytes_and_buffers_are_written_even_if_they_are_empty(bucket):
    for content in (b"rows", b"", pa.py_buffer(b"rows"), pa.py_buffer(b"")):
        (bucket / "file").write(content)
        assert (bucket / "file").read() == bytes(content)


def test_a_reader_sees_only_whole_versions_of_a_file_that_is_being_replaced(bucket):
    file, versions = bucket / "summary.json", [b"%d," % number * (1 + number) for number in range(25)]
    file.write(versions[0])
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [file.write(version) for version in versions])
        while not writing.done():
            seen.add(file.read())
        writing.result()
    assert len(seen) > 1 and seen <= set(versions)


@contextmanager
def stalling_relay(port):
    """Passes connections on to the port, but only the first 100 kB that each sends. `stalled` is then set."""

    def pump(source, destination, limit):
        with suppress(OSError):
            while limit > 0 and (data := source.recv(1 << 14)):
                destination.sendall(data)
                limit -= len(data)
        if limit <= 0:
            server.stalled.set()
            finished.wait()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=pump, args=(upstream, self.request, 1 << 40), daemon=True).start()
                pump(self.request, upstream, 100_000)
                upstream.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.stalled, finished = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            finished.set()
            server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("emulator", ["azure"], indirect=True)
@pytest.mark.parametrize("before", [{}, {"checkpoint": b"earlier"}], ids=["new", "replaced"])
def test_a_writer_that_is_killed_in_mid_upload_changes_nothing(emulator, bucket, before):
    for name, content in before.items():
        (bucket / name).write(content)
    with stalling_relay(emulator.port) as relay:
        file = Location.of(emulator.uri(bucket.filesystem_path, relay.server_address[1])) / "checkpoint"
        with subprocess.Popen([sys.executable, "-c", WRITE, file.uri]) as writer:
            has_stalled = relay.stalled.wait(60)
            writer.kill()
    assert has_stalled
    assert {file.name: file.read() for file in bucket.children()} == before


@pytest.mark.slow
def test_a_dead_endpoint_is_reported_in_seconds_and_counts_as_an_outage(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("raypipe.storage.location.retry_outages", lambda action, seconds=0: action())
    port, began = free_port(), time.monotonic()
    files = [Location.of(kind.uri("bucket", port)) / "file" for kind in (S3, Azure, Gcs)]
    pool = ThreadPoolExecutor(12)
    searches = [pool.submit(find_files, [file.uri]) for file in files]
    calls = [pool.submit(*call) for file in files for call in [(file.read,), (file.write, b"x"), (file.children,)]]
    pool.shutdown(wait=False)
    for search in searches:
        assert "Cannot list" in str(search.exception(timeout=30))
    for call in calls:
        assert is_outage(call.exception(timeout=30)), call.exception()
    assert time.monotonic() - began < 30


@pytest.mark.slow
@pytest.mark.parametrize("kind", [S3, Azure, Gcs])
def test_an_endpoint_that_accepts_connections_and_never_answers_is_given_up(kind, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("raypipe.storage.outages._MAX_SILENCE_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(raypipe.InputError, match="No answer within"):
        find_files([kind.uri("bucket/data", server.getsockname()[1])])


@pytest.mark.slow
def test_a_run_trains_resumes_and_forecasts_and_its_cache_is_cleared(bucket, tmp_path, quick_leases):
    sections = {"storage": (bucket / "runs").uri, "scale": {"workers": 0}, "train": {"max_steps": 2, "audit": True}}
    job = job_for(sales_frame(), tmp_path, **sections)
    raypipe.train(job)
    job.train.max_steps = 3
    run = raypipe.train(job)
    assert (run.summary["steps"], run.summary["workers_by_start"]) == (3, [1, 1])
    assert len((bucket / "runs/test/audit").children()) == 2
    assert len(run.predict(origin="2024-02-07", out=(bucket / "out").uri).to_pandas()) == 18
    clear_cache(job.storage, [], only_stale=False, say=print)
    assert not [file for file, info in (bucket / "runs/_cache").entries(recursive=True) if info.is_file]
