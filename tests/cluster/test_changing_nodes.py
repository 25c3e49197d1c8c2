"""Commands on a cluster whose nodes come and go, and differ in their disks and GPUs."""

import os
import signal
import sys
import time
from pathlib import Path

import lightning
import pandas as pd
import pytest
import ray
import torch
from ray.autoscaler.v2.sdk import get_cluster_status

import raypipe
from raypipe import InputError, RaypipeError
from raypipe.cluster import node_checks, nodes
from raypipe.cluster.connect import connect
from raypipe.cluster.data import blocks
from raypipe.cluster.data.executor import RayDataExecutor, one_block_each
from raypipe.dataset import gather
from tests.cluster.changing import OWN_DISK, changing_cluster, when_told
from tests.helpers import Prepared, job_for, predict_here, sales_frame, write_forecasts
from tests.processes import wait_for
from tests.tables import market_frame, table_job

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(170),
    pytest.mark.skipif(sys.platform != "linux", reason="a node's own disk is made with /proc"),
    pytest.mark.skipif(torch.backends.cuda.is_built(), reason="a GPU that torch cannot use is made with its CPU build"),
]

ORIGIN = "2024-02-07"
NO_CPU = "Waiting for a node with a CPU"
NO_CUDA = r"torch \S+ is built without CUDA"


@pytest.fixture(scope="module")
def head():
    with changing_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other-disk").mkdir()
    yield head
    head.remove_all()


class Traced(lightning.LightningModule):
    """Notes the process and the GPUs of each forecast, and kills that process at the calls that a file lists."""

    def __init__(self, sizes, folder):
        super().__init__()
        self.layer, self.folder = torch.nn.Linear(sizes.features, sizes.targets), Path(folder)

    def training_step(self, batch, batch_idx):
        return (self(batch) - batch["scaled_target"]) ** 2

    def forward(self, batch):
        with (self.folder / "calls").open("a") as file:
            file.write(f"{os.getpid()} {len(ray.get_gpu_ids())}\n")
        if str(len(calls_in(self.folder))) in (self.folder / "kill-at").read_text().split():
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layer(batch["features"])


def calls_in(folder):
    return [tuple(map(int, line.split())) for line in (folder / "calls").read_text().splitlines()]


def series_run(folder, **sections):
    return Prepared(job_for(sales_frame((40,) * 12), folder, **sections)).save_untrained_model()


def test_predict_waits_for_a_node_and_keeps_the_earlier_forecasts_if_that_has_a_disk_of_its_own(cluster, tmp_path):
    run = series_run(tmp_path)
    earlier, _ = predict_here(run, tmp_path / "out", origin=ORIGIN)

    def autoscale():
        cluster.add(disk=tmp_path / "other-disk")

    with when_told(NO_CPU, autoscale), pytest.raises(InputError, match=r"cannot reach .*/out\. Set --out to a shared"):
        raypipe.predict(run.root.path, OWN_DISK / "out", origin=ORIGIN)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), earlier)


def test_a_stage_waits_for_an_autoscaler_and_a_slow_task_and_counts_its_results(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(ray.data.DataContext.get_current(), "execution_no_progress_timeout_s", 0.5)
    job, address = job_for(sales_frame(), tmp_path), ray.get_runtime_context().gcs_address

    def autoscale():
        wait_for(lambda: get_cluster_status(address).resource_demands.ray_task_actor_demand, "a demand", timeout=30)
        cluster.add()

    with when_told(NO_CPU, autoscale):
        assert raypipe.prepare(job)["series"] == 6
    assert list(RayDataExecutor().map("slow", time.sleep, [2])) == [None]

    monkeypatch.setattr(ray.data.DataContext.get_current(), "max_errored_blocks", -1)
    with pytest.raises(RaypipeError, match="1 results for the 2 tasks"):
        list(RayDataExecutor().map("lossy", int, ["1", "x"]))


def test_without_an_autoscaler_a_command_is_refused_or_gives_up(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(node_checks, "has_autoscaler", lambda: False)
    job = job_for(sales_frame(), tmp_path, scale={"max_wait": "1s"})
    with pytest.raises(InputError, match="no node with a CPU, and does not autoscale"):
        raypipe.prepare(job)

    cluster.add()
    run_stage = RayDataExecutor.map
    monkeypatch.setattr(RayDataExecutor, "map", lambda *stage: cluster.remove_all() or run_stage(*stage))
    with when_told(NO_CPU, lambda: None), pytest.raises(RaypipeError, match=r"longer than scale\.max_wait"):
        raypipe.prepare(job)


def test_loading_the_blocks_gives_up_when_the_last_node_goes(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(node_checks, "has_autoscaler", lambda: False)
    prepared = Prepared(job_for(sales_frame(), tmp_path, scale={"max_wait": "1s"}))
    cluster.add()
    wait_for(lambda: ray.available_resources().get("CPU"), "a free CPU", timeout=30)
    monkeypatch.setattr(blocks, "one_block_each", lambda *tasks: cluster.remove_all() or one_block_each(*tasks))
    with connect(prepared.job) as joined, pytest.raises(RaypipeError, match=r"longer than scale\.max_wait"):
        joined.hold_blocks(prepared.job, prepared.cache, prepared.manifest)


def test_a_gpu_that_torch_cannot_use_is_refused_or_left_out(cluster, tmp_path, caplog):
    def job(name, use_gpu, **sections):
        return table_job(
            market_frame(), tmp_path / name, train={"max_steps": 2}, scale={"use_gpu": use_gpu}, **sections
        )

    Prepared(waiting := job("late", True))
    with when_told("Waiting for room", lambda: cluster.add(gpus=1)), pytest.raises(InputError, match=NO_CUDA):
        raypipe.train(waiting)

    for command in (raypipe.train, raypipe.tune):
        space = {"space": {"train.learning_rate": [0.1, 0.2]}}
        with pytest.raises(InputError, match=rf"needs a GPU, and the GPU of the node .* {NO_CUDA}"):
            command(job(command.__name__, True, tune=space))
        assert not list((tmp_path / command.__name__).rglob("manifest.json"))
    with pytest.raises(InputError, match="xgboost needs cupy"):
        raypipe.train(job("trees", True, model={"kind": "xgboost"}))

    run = raypipe.train(job("auto", "auto"))
    assert run.summary["status"] == "finished" and caplog.text.count("Using the CPU, because the GPU of the node") == 1
    assert len(pd.read_parquet(run.predict().path)) == 300
    assert caplog.text.count("is built without CUDA") == 2


def test_workers_keep_to_the_nodes_whose_gpus_work(cluster, tmp_path, caplog):
    good, overcounted = cluster.add(gpus=1, gpu_works=True), cluster.add(gpus=2, gpu_works=True)
    job = job_for(sales_frame(), tmp_path, scale={"use_gpu": True})
    with connect(job) as joined:
        sizing = joined.sizing(job)
        assert (sizing.use_gpu, sizing.max_workers, joined.room_for_workers(sizing)) == (True, 1, 1)
    assert f"Using the other GPUs, because the GPU of the node {overcounted.node_id[:8]}" in caplog.text
    assert "Ray counts 2 GPU(s) there, and torch 1" in caplog.text

    late = cluster.add(gpus=1, gpu_works=True)
    assert nodes.free_room(sizing)[1] == {overcounted.node_id, late.node_id}  # until it has answered
    wait_for(lambda: set(nodes.free_room(sizing)[0]) == {good.node_id, late.node_id}, "the late node", timeout=60)
    cluster.remove(good)
    cluster.remove(late)
    nodes.require_working_gpu(sizing)  # such nodes may come again
    assert sizing.capacity(nodes.usable_for(sizing).values()) == 0


def test_one_warm_actor_forecasts_for_all_tasks_and_survives_a_kill(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 50)
    job = table_job(market_frame(), tmp_path, files=4, model={"kind": Traced, "folder": str(tmp_path)})
    run = Prepared(job).save_untrained_model()
    (tmp_path / "kill-at").write_text("")
    write_forecasts(run, tmp_path / "expected", None)
    cluster.add(gpus=1, gpu_works=True)

    def calls_of_predict(kill_at=""):
        (tmp_path / "calls").unlink()
        (tmp_path / "kill-at").write_text(kill_at)
        raypipe.predict(run.root.path, tmp_path / "out")
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), pd.read_parquet(tmp_path / "expected"))
        return calls_in(tmp_path)

    first, *others = calls_of_predict()
    assert others == [first] * 3 and first[1] == 1

    before, killed, *after = calls_of_predict(kill_at="2")
    assert before == killed != after[0] and after == [after[0]] * 3 and after[0][1] == 1

    assert [gpus for _, gpus in calls_of_predict(kill_at="1 2 3 4")] == [1] * 4 + [0] * 4
    assert "The model was lost on 1 GPU, so the CPUs did the rest" in caplog.text

    other_job = ray.util.placement_group([{"GPU": 1}])
    ray.get(other_job.ready(), timeout=60)
    wait_for(lambda: not ray.available_resources().get("GPU"), "the GPU to be taken", timeout=30)
    assert [gpus for _, gpus in calls_of_predict()] == [0] * 4
    assert "other jobs have reserved all GPUs" in caplog.text
    ray.util.remove_placement_group(other_job)


def test_series_get_the_same_calibrated_scores_from_an_actor(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 2000)
    run = series_run(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("raypipe.commands.context.is_cluster_given", lambda _: False)
        expected = raypipe.evaluate(run.root.path, calibrate=True)
    run.calibration.remove()
    cluster.add(gpus=1, gpu_works=True)
    scores = raypipe.evaluate(run.root.path, calibrate=True)
    assert caplog.text.count("The model runs on 1 GPU") == 1
    overall, expected_overall = (pd.json_normalize(each["overall"]) for each in (scores, expected))
    pd.testing.assert_frame_equal(overall, expected_overall, rtol=1e-5)
