"""A run on object storage, against an S3 server on loopback."""

import subprocess
import sys
import uuid

import pytest
from moto.server import ThreadedMotoServer

import raypipe
from raypipe.lease import Taken, by_heartbeat
from raypipe.storage import Location
from raypipe.training.checkpoints import checkpoint_files, newest_checkpoint, save_checkpoint
from tests.helpers import job_for, sales_frame
from tests.training.test_checkpoints import checkpoint_at

KILLED_IN_MID_UPLOAD = """
import os, sys
from raypipe.storage import Location
file = Location.of(sys.argv[1])
stream = file.filesystem.open_output_stream(file.filesystem_path)
stream.write(bytes(25_000_000))
stream.flush()
os.kill(os.getpid(), 9)
"""


@pytest.fixture
def bucket(monkeypatch):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    query = f"endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}&scheme=http&region=us-east-1"
    location = Location.of(f"s3://{uuid.uuid4().hex}?{query}&allow_bucket_creation=true")
    location.filesystem.create_dir(location.filesystem_path)
    yield location
    server.stop()


def test_a_checkpoint_appears_only_when_whole_and_old_ones_are_pruned(bucket):
    for step in range(1, 6):
        save_checkpoint(checkpoint_at(step), bucket / "checkpoints")
    unfinished = bucket / "checkpoints/step-0000000006.safetensors"
    assert subprocess.run([sys.executable, "-c", KILLED_IN_MID_UPLOAD, unfinished.uri]).returncode == -9
    assert len(checkpoint_files(bucket / "checkpoints")) == 3
    assert newest_checkpoint(bucket / "checkpoints", pytest.fail).state.progress.step == 5


def test_a_live_job_keeps_others_out_and_a_dead_one_does_not(bucket):
    (bucket / "run/.holder").write(b"a job that was killed")
    with by_heartbeat(bucket / "run", beat_s=0.3):
        second = by_heartbeat(bucket / "run", beat_s=0.3)
        with pytest.raises(Taken, match="process"):
            second.__enter__()
    assert not (bucket / "run/.holder").exists()


@pytest.mark.slow
def test_a_run_trains_resumes_and_forecasts(bucket, tmp_path):
    sections = {"storage": (bucket / "runs").uri, "scale": {"workers": 1}, "train": {"max_steps": 5, "audit": True}}
    job = job_for(sales_frame(), tmp_path, **sections)
    raypipe.train(job)
    job.train.max_steps = 8
    run = raypipe.train(job)
    assert (run.summary["steps"], run.summary["workers_by_start"]) == (8, [1, 1])
    assert len((bucket / "runs/test/metrics.csv").read().splitlines()) == 1 + 8
    assert len((bucket / "runs/test/audit").children()) == 2
    assert len(run.predict(origin="2024-02-07").to_pandas()) == 18
