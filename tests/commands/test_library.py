"""Called from Python, raypipe leaves the caller's process as it found it."""

import json
import logging
import subprocess
import sys

import pytest

import raypipe
from tests.helpers import job_settings, sales_frame, write_files
from tests.processes import own_environment

# It runs in a process of its own, which has no logging set up and has not imported Ray.
PROGRAM = """
import ctypes, gc, json, os, signal, sys
import torch
import raypipe

def state():
    return {
        "streams": (id(sys.stdout), id(sys.stderr), os.fstat(1).st_ino, os.fstat(2).st_ino),
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist()),
    }

def watch_for_mallopt(event, arguments):
    assert not (event == "ctypes.dlsym" and arguments[1] == "mallopt")

sys.addaudithook(watch_for_mallopt)
job, before = json.loads(sys.argv[1]), state()
run = raypipe.train(job, verbose=False)
run.predict(origin="2024-02-01", verbose=False)
run.report(verbose=False)
print("silent so far", file=sys.stderr, flush=True)
raypipe.prepare(job)
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
print("Ray loaded:", "ray" in sys.modules)
"""


@pytest.fixture
def job(tmp_path):
    sections = {"train": {"max_steps": 3}, "scale": {"workers": 0, "cpus_per_worker": 1}}
    return job_settings(tmp_path, write_files(sales_frame(), tmp_path / "data"), **sections)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_it_is_silent_on_request_and_changes_nothing_in_the_process(job, workers):
    job["scale"]["workers"] = workers
    command = [sys.executable, "-c", PROGRAM, json.dumps(job)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=own_environment())
    lines = [line for line in result.stderr.splitlines() if "Generated new authentication token" not in line]
    assert result.returncode == 0, result.stderr
    assert lines[0] == "silent so far" and lines[1].startswith("Using the prepared data")
    assert result.stdout == f"Ray loaded: {workers > 0}\n"


def test_messages_go_through_logging_once_that_is_set_up(job, caplog, capfd):
    run = raypipe.train(job)
    run.predict(origin="2024-02-01")
    levels = {record.getMessage()[:24]: record.levelno for record in caplog.records if record.name == "raypipe"}
    assert levels["Finished after 3 steps, "] == logging.INFO and levels["Warning: The origin lies"] == logging.WARNING
    assert capfd.readouterr() == ("", "")
    caplog.clear()
    run.predict(origin="2024-02-01", verbose=False)
    assert [record for record in caplog.records if record.name == "raypipe"] == []


@pytest.mark.slow
def test_a_search_is_silent_on_request(job):
    job |= {"scale": {"workers": 1}, "train": {"max_steps": 1}, "tune": {"space": {"model.dropout": [0]}, "trials": 1}}
    program = "import json, sys, raypipe; print(raypipe.tune(json.loads(sys.argv[1]), verbose=False).name)"
    command = [sys.executable, "-c", program, json.dumps(job)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400, env=own_environment())
    assert result.stdout == "test-best\n", result.stderr
