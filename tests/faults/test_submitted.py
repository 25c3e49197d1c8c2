"""The local cluster and `ray job submit`, as a user drives them."""

import json
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

from tests.faults.rig import last_checkpoint, processes_titled
from tests.helpers import sales_frame
from tests.network import LOOPBACK, addresses_in_use
from tests.processes import alive, summary_of, wait_for

ROOT = Path(__file__).parents[2]


def scrape(rig):
    """All nodes' metrics, as Prometheus would fetch them."""
    token = (Path.home() / ".ray/auth_token").read_text().strip()
    (group,) = json.loads((Path(rig.cluster.temp_dir) / "prom_metrics_service_discovery.json").read_text())
    headers = {"Authorization": f"Bearer {token}"}
    requests = [urllib.request.Request(f"http://{target}/metrics", headers=headers) for target in group["targets"]]
    return "".join(urllib.request.urlopen(request, timeout=30).read().decode() for request in requests)


@pytest.mark.slow
def test_a_submitted_job_is_monitored_outlives_a_node_and_stops_cleanly(rig, proxy, monkeypatch):
    (rig.folder / "home").mkdir()
    for name, value in (proxy.environment | {"HOME": str(rig.folder / "home")}).items():
        monkeypatch.setenv(name, value)
    rig.write_job(sales_frame((300,) * 40), scale={"workers": [1, 2]}, validation={"every": 20})
    assert rig.cluster is None and "node-2" in rig.up(2)
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{rig.cluster.dashboard}/api/jobs/")
    rig.ray_job("submit", "--no-wait", "--submission-id", "one", "--", "raypipe", "train", "job.yaml")
    rig.wait_for_steps(workers=2)
    wanted = set(re.findall(r"ray_raypipe_\w+", (ROOT / "monitoring/grafana.json").read_text()))
    assert len(wanted) == 8
    wait_for(lambda: wanted <= set(re.findall(r'^(\w+)\{.*run="test"', scrape(rig), re.MULTILINE)), "the metrics", 60)
    assert not {each for each in addresses_in_use(rig.processes()) if each[0] not in LOOPBACK}

    rig.survive(lambda: rig.command("cluster", "remove", rig.node_of(0).name, "--kill"), workers=1)
    redone = rig.summary["steps_redone"]
    rig.ray_job("stop", "one")
    assert "was stopped" in rig.ray_job("status", "one")
    wait_for(lambda: rig.summary["activity"] is None, "the job to end", 30)
    summary, audit = rig.summary, pd.read_parquet(rig.run / "audit")
    assert (summary["status"], summary["workers_by_start"], summary["steps_redone"]) == ("interrupted", [2, 1], redone)
    assert len(audit) == summary["windows_seen"] and not audit.drop(columns=["step", "rank"]).duplicated().any()
    log = rig.ray_job("logs", "one")
    assert re.search(r"on 2 CPU workers.*A worker was lost.*Resuming after step \d+ on 1 CPU worker", log, re.DOTALL)
    assert "pid=" not in log and "Traceback" not in log

    assert "has room for 1 and does not autoscale" in rig.train("name=large", "scale.workers=2", status=2)
    processes = rig.processes()
    with subprocess.Popen([sys.executable, "-c", "input()", "raylet", "gcs_server"], stdin=subprocess.PIPE) as other:
        rig.command("cluster", "down")
        assert other.poll() is None and not alive(processes)
        other.kill()
    assert "No local cluster" in rig.command("cluster", "status", status=1)
    assert proxy.requests == []


@pytest.mark.slow
def test_a_job_that_is_killed_while_ray_ends_its_workers_has_its_summary_in_order(rig):
    rig.write_job(sales_frame((60,) * 8), scale={"workers": 1})
    rig.up(1)
    rig.ray_job("submit", "--no-wait", "--submission-id", "one", "--", "raypipe", "train", "job.yaml")
    rig.wait_for_steps(workers=1)
    (controller,) = processes_titled("ray::Controller", rig.processes())
    controller.suspend()
    rig.ray_job("stop", "one")
    assert "Stopped by SIGTERM" not in rig.ray_job("logs", "one")  # SIGKILL came first
    summary = rig.summary
    assert (summary["status"], summary["activity"], summary["workers"]) == ("interrupted", None, [])
    assert summary["steps"] == last_checkpoint(rig.run).state.progress.step


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_every_example_job_runs_through_ray_job_submit(rig):
    rig.command("demo", "--data-only")
    shutil.copytree(ROOT / "jobs", rig.folder / "jobs")
    rig.command("jobs/make_data.py", program=[sys.executable])
    rig.up(2)
    jobs = sorted((ROOT / "jobs").glob("*.yaml"))
    assert jobs
    for job in jobs:
        log = rig.ray_job("submit", "--", "raypipe", "train", job, "train.max_steps=20")
        assert "succeeded" in log and "Next: raypipe predict" in log
        assert summary_of(rig.folder / "runs" / job.stem)["status"] == "finished"
    assert "Forecasts for 120 series" in rig.ray_job("submit", "--", "raypipe", "predict", "runs/retail")
    assert "Coverage" in rig.ray_job("submit", "--", "raypipe", "evaluate", "runs/retail", "--calibrate")
    search = ["jobs/mlp.yaml", "train.max_steps=20", "tune={space: {model.hidden_size: [8]}}"]
    log = rig.ray_job("submit", "--", "raypipe", "tune", *search)
    assert "2 of 2 trials, 2 at a time" in log and "The best" in log and "failed" not in log
    # The module reaches the workers only through the working directory.
    (rig.folder / "code").mkdir()
    (rig.folder / "jobs").rename(rig.folder / "code/jobs")
    submit = ["submit", "--working-dir", "code", "--", "raypipe"]
    paths = [f"storage={rig.folder / 'runs'}", f"data.path={rig.folder / 'example-data/sensors'}"]
    rig.ray_job(*submit, "train", "jobs/own_module.yaml", *paths, "train.max_steps=25")
    assert "Forecasts for 40 series" in rig.ray_job(*submit, "predict", rig.folder / "runs/own_module")
    assert "Did you mean" in rig.ray_job("submit", "--", "raypipe", "train", jobs[0], "train.sede=1", status=1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_storage_that_a_node_cannot_reach_is_refused(rig):
    rig.write_job(sales_frame())
    rig.up(1)
    rig.folder = rig.folder / "elsewhere"
    rig.folder.mkdir()
    # This path names another folder on the node, which has another working directory.
    arguments = ["train", "../job.yaml", "storage=/proc/self/cwd/runs", "--address", rig.cluster.address]
    assert re.search(r"cannot reach /proc/self/cwd/runs\. Set storage to a shared", rig.command(*arguments, status=2))
