"""The cluster that a command starts for itself."""

import os
import pty
import re
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml

from raypipe.cluster.forking import server
from tests.helpers import job_settings, plain_job, sales_frame, write_files
from tests.network import LOOPBACK, addresses_in_use
from tests.processes import Started, alive, descendants, own_environment, summary_of, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def short_temp():
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as folder:
        yield Path(folder)


def test_the_demo_stays_on_the_machine_talks_calmly_and_leaves_nothing_running(tmp_path, proxy, short_temp):
    (tmp_path / "home").mkdir()  # a home without the file that would keep Ray from asking for cloud metadata
    environment = own_environment(HOME=str(tmp_path / "home"), TMPDIR=str(short_temp), **proxy.environment)
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "GLOO_SOCKET_IFNAME"):
        environment.pop(name, None)
    processes, addresses = set(), set()
    with Started(["demo"], cwd=tmp_path, env=environment) as demo:
        while demo.poll() is None:
            processes |= descendants(demo)
            addresses |= addresses_in_use(alive(processes))
            time.sleep(1)
        output = demo.stdout.read()
    assert demo.returncode == 0, output
    assert proxy.requests == []
    assert addresses and not {each for each in addresses if each[0] not in LOOPBACK}
    assert len(processes) > 5 and not alive(processes)
    assert not list(short_temp.glob("rp*"))

    assert len(output.splitlines()) < 45 and not re.search(r"\x1b|pid=|INFO|Warning", output)
    assert re.search(r"^step \d+/200  loss .* windows/s ", output, re.MULTILINE)
    assert "The model is in raypipe-demo/runs/retail/model" in output and "Next: " in output
    assert "Started training worker group" in (tmp_path / "raypipe-demo/runs/retail/ray.log").read_text()
    forecasts, history = (pd.read_parquet(tmp_path / "raypipe-demo" / name) for name in ("forecasts", "data"))
    joined = forecasts.merge(history, on=["store", "product", "date"], validate="one_to_one")
    assert len(joined) == 120 * 14
    lift = joined.groupby("promotion").prediction.mean()
    assert 1.5 < lift[True] / lift[False] < 2.1  # the data has 1.8


def test_data_larger_than_the_store_spills_to_the_given_folder_which_is_emptied(tmp_path):
    frame = pd.DataFrame({"id": np.arange(6_000_000) // 3000, "time": np.arange(6_000_000) % 3000, "y": 1.0})
    scale = {"workers": 1, "object_store_memory": "80MB", "spill_directory": str(tmp_path / "spill")}
    job = plain_job(frame, tmp_path, scale=scale, train={"max_steps": 5}, validation={"length": 0})
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job.model_dump()))
    with Started(["train", tmp_path / "job.yaml"]) as training:
        wait_for(lambda: list((tmp_path / "spill").glob("*/*/*")), "a spilled block")
        output = training.communicate(timeout=180)[0]
    assert training.returncode == 0 and "126 MB of prepared data exceed the object store, which spills" in output
    summary = summary_of(tmp_path / "runs/test")
    assert summary["spilled_bytes"] > 40e6 and summary["restored_bytes"] > 0
    assert not list((tmp_path / "spill").iterdir())


def endless_job(tmp_path):
    settings = job_settings(
        tmp_path, write_files(sales_frame(), tmp_path / "data"), train={"max_epochs": 10**4, "audit": True}
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "job.yaml", tmp_path / "runs/test"


def test_on_a_terminal_there_is_a_bar_and_ctrl_c_saves_and_cleans_up(tmp_path):
    job_file, run = endless_job(tmp_path)
    screen, terminal = pty.openpty()
    shown = bytearray()

    def watch():
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown.extend(chunk)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    environment = own_environment(TERM="xterm", COLUMNS="100")
    with Started(["train", job_file], stdout=terminal, stderr=terminal, env=environment) as training:
        os.close(terminal)
        wait_for(lambda: summary_of(run)["steps"] > 5 and b" left" in shown, "a progress bar")
        processes = descendants(training)
        with Started(["train", job_file]) as second:
            assert f"Another job (process {training.pid} " in second.communicate(timeout=60)[0]
        assert second.returncode == 2
        os.killpg(training.pid, signal.SIGINT)
        assert training.wait(60) == 1
    watcher.join(10)
    summary = summary_of(run)
    assert not alive(processes)
    assert re.search(r"━.*step \d+/\S+  loss \S+ .*windows/s", shown.decode())
    assert f"Step {summary['steps']:,} is saved" in shown.decode() and b"Traceback" not in shown
    assert (summary["status"], summary["steps_redone"]) == ("interrupted", 0)
    assert len(pd.read_parquet(run / "audit")) == summary["windows_seen"] > 0


def test_ctrl_c_while_the_cluster_starts_leaves_nothing_running(tmp_path):
    with Started(["train", endless_job(tmp_path)[0]]) as training:
        processes = wait_for(lambda: len(found := descendants(training)) >= 2 and found, "Ray to start")
        os.killpg(training.pid, signal.SIGINT)
        output = training.communicate(timeout=60)[0]
    assert training.returncode == 1 and "Interrupted" in output and "Traceback" not in output
    assert not alive(processes)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_trainers_are_forks_a_killed_one_is_replaced_and_none_outlives_a_killed_driver(tmp_path, short_temp):
    job_file, run = endless_job(tmp_path)
    with Started(["train", job_file, "scale.workers=2"], env=own_environment(TMPDIR=str(short_temp))) as training:
        workers = wait_for(lambda: summary_of(run)["steps"] > 5 and summary_of(run)["workers"], "training")
        victim = psutil.Process(workers[1]["pid"])
        assert server.__file__ in victim.parent().cmdline()
        victim.kill()
        wait_for(lambda: summary_of(run)["workers_by_start"] == [2, 2], "a second start")
        wait_for(lambda: summary_of(run)["activity"] == "training", "training to go on")
        processes = descendants(training)
        (last_server,) = [each for each in psutil.Process(training.pid).children() if server.__file__ in each.cmdline()]
        forks = {last_server, *last_server.children(recursive=True)}
        training.kill()
        wait_for(lambda: not alive(forks), "the servers and their forks to end")
        for process in alive(processes):  # Ray's agents would take a minute
            with suppress(psutil.NoSuchProcess):
                process.kill()
