"""Slow is not dead. The batches are large, so that windowing cannot finish ahead of the trainer."""

import shutil
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from raypipe.cluster.data import windowing
from raypipe.cluster.data.blocks import hold_blocks
from raypipe.models.kind import kind_of
from raypipe.windows.stream import stream_in_process
from tests.faults.rig import windowing_processes
from tests.helpers import Prepared, assert_same_arrays, job_for, sales_frame
from tests.processes import kill

pytestmark = pytest.mark.slow

FRAME, WINDOW = sales_frame((3000,) * 6), {"max_encoder_length": 2000}
GUARD_S, REST_S = 6, 15  # Ray Data's guard is lowered from raypipe's 300 s


def test_slow_steps_and_a_long_validation_and_checkpoint_train_to_the_end(rig, monkeypatch):
    monkeypatch.setenv("RAY_DATA_EXECUTION_NO_PROGRESS_TIMEOUT_S", str(GUARD_S))
    shutil.copy(Path(__file__).with_name("slow_module.py"), rig.folder)
    train = {"batch_size": 1024, "max_steps": 12, "checkpoint_every": 2}
    rig.write_job(FRAME, window=WINDOW, train=train, validation={"length": 3, "every": 4}, scale={"workers": 2})
    file = rig.folder / "job.yaml"
    slow_model = {"model": {"kind": "slow_module:Slow", "rest_s": REST_S}}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | slow_model))
    rig.up(1, cpus=2)
    rig.train()
    assert (rig.summary["status"], rig.summary["workers_by_start"]) == ("finished", [2])
    steps = pd.read_csv(rig.run / "metrics.csv")
    assert steps.step.tolist() == list(range(1, 13)) and (steps.time.diff() > REST_S).sum() >= 2


def test_a_stream_outlasts_a_missing_node_a_slow_trainer_and_a_frozen_process(shared_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(windowing, "_STALLED_STREAM_S", GUARD_S)
    prepared = Prepared(job_for(FRAME, tmp_path, window=WINDOW, train={"batch_size": 512, "max_steps": 24}))
    schedule = kind_of(prepared.job).schedule(prepared.manifest)
    held = hold_blocks(prepared.cache, prepared.manifest, prepared.manifest.size)
    stream = windowing.stream_on_ray(schedule, schedule.tasks(0), held, elsewhere=True)  # no such node ever comes
    expected = stream_in_process(schedule, schedule.tasks(0), prepared.cache, prepared.manifest)

    def take(batches):
        for _ in range(batches):
            assert_same_arrays(stream.next_batch(), expected.next_batch())
        return set(windowing_processes(psutil.Process().children(recursive=True)))

    first = take(1)
    time.sleep(2 * GUARD_S + 3)
    second = take(8)
    assert second - first  # the data set did time out
    for process in second:
        process.suspend()
    assert take(10) - second
    kill(second)  # a frozen actor should not be left to Ray's shutdown
    stream.close()
