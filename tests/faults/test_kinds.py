"""Each kind of model through train, kill, resume and predict."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from jobs.make_data import write_market, write_sensors
from raypipe import Job
from raypipe.job.kinds import built_in_kinds
from tests.faults.rig import ENDLESS, batches_of, last_checkpoint
from tests.helpers import assert_same_arrays, job_settings, sales_frame, write_files
from tests.processes import Started
from tests.sources.test_wide import wide_job

JOBS = Path(__file__).parents[2] / "jobs"
SMALL = {
    "patch": ["window={max_encoder_length: 64, max_prediction_length: 8}", "model.hidden_size=16", "model.dropout=0.1"],
    "own_module": [],
    "mlp": ["model.dropout=0.1", "train.accumulate_grad_batches=2"],
    "xgboost": ["validation.patience=null", "train.audit=false", "train.learning_rate=0.01"],
}
ON_SALES = {
    "tft": {},
    "two_targets": {},
    "nhits": {"kind": "nhits", "hidden_size": 8, "dropout": 0.1},
    "tide": {"kind": "tide", "hidden_size": 8, "dropout": 0.1},
    "deepar": {"kind": "deepar", "hidden_size": 8, "dropout": 0.1},
    "chronos": {"kind": "chronos"},
    "trees_on_series": {"kind": "xgboost", "quantiles": [0.1, 0.5], "max_depth": 2, "min_child_weight": 1},
}
TRAINED_KINDS = [kind for kind in built_in_kinds() if kind != "ensemble"]


def sales_settings(folder, kind, train, scale):
    settings = job_settings(folder, write_files(sales_frame(), folder / "data"), train=train, scale=scale)
    settings["data"] |= {"time_varying_known_categoricals": [], "time_varying_known_reals": []}
    settings["model"] = dict(ON_SALES[kind]) or settings["model"]
    if kind in ("tide", "deepar", "two_targets"):
        settings["data"] |= {"time_varying_unknown_reals": [], "time_varying_unknown_categoricals": []}
    if kind == "two_targets":
        settings["data"]["target"] = ["sales", "visits"]
    if kind == "chronos":
        from tests.models.tiny_chronos import save_tiny_model

        settings["model"]["pretrained"] = str(save_tiny_model(folder / "pretrained", "2"))
    if kind == "trees_on_series":
        settings["train"] |= {"audit": False, "learning_rate": 0.01}
    return settings


def write_job(folder, kind):
    """Returns the rows that a forecast has."""
    train = {"batch_size": 24, "max_steps": ENDLESS, "checkpoint_every": 7, "audit": True}
    scale = {"workers": 2, "use_gpu": False, "cpus_per_worker": 1}
    if kind in ON_SALES:
        settings = sales_settings(folder, kind, train, scale)
    else:
        shutil.copytree(JOBS, folder / "jobs")
        write_sensors(folder / "example-data/sensors", files=2, columns=3, longest=700)
        write_market(folder / "example-data/market", days=20, rows=40)
        overrides = ["name=test", f"train={train}", f"scale={scale}", *SMALL[kind]]
        settings = Job.load(JOBS / f"{kind}.yaml", overrides).model_dump(mode="json")
    (folder / "job.yaml").write_text(yaml.safe_dump(settings))
    return 6 * settings["window"]["max_prediction_length"] if "window" in settings else 800


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*TRAINED_KINDS, "own_module", "trees_on_series", "two_targets"])
def test_a_killed_run_resumes_to_the_weights_of_an_undisturbed_one_and_predicts(rig, kind):
    rows = write_job(rig.folder, kind)
    rig.up(1, cpus=3)
    rig.start()
    rig.wait_for_steps()
    rig.survive(lambda: rig.kill_rank(1))
    rig.interrupt()
    limit, calm = f"train.max_steps={rig.summary['steps'] + 5}", rig.run.with_name("calm")
    assert "Resuming after step" in rig.train(limit)
    rig.train(limit, "name=calm")
    assert rig.summary["workers_by_start"] == [2, 2, 2]
    assert_same_arrays(last_checkpoint(rig.run).weights, last_checkpoint(calm).weights)
    if kind not in ("xgboost", "trees_on_series"):
        pd.testing.assert_frame_equal(batches_of(rig.run), batches_of(calm))
        assert not batches_of(rig.run).drop(columns="step").duplicated().any()
    rig.command("predict", rig.run, "--out", "out", "--address", rig.cluster.address)
    predictions = pd.read_parquet(rig.folder / "out").filter(like="prediction")
    assert len(predictions) == rows and predictions.size and predictions.notna().all(axis=None)


@pytest.mark.slow
def test_four_workers_train_a_patch_model_on_disjoint_shares(tmp_path):
    random = np.random.default_rng(0)
    files = {f"{n}.parquet": {"x": random.random(60 + n), "y": random.random(60 + n)} for n in range(3)}
    sections = {
        "model": {"kind": "patch", "patch_length": 2},
        "train": {"batch_size": 32, "max_epochs": 1, "audit": True},
    }
    job = wide_job(tmp_path, files, scale={"workers": 4, "use_gpu": False}, **sections)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job.model_dump(mode="json")))
    with Started(["train", tmp_path / "job.yaml"]) as command:
        assert command.wait() == 0, command.stdout.read()
    audit = pd.read_parquet(tmp_path / "runs/run/audit")
    expected = [(f"{n}.parquet:{name}", origin) for n in range(3) for name in "xy" for origin in range(4, 59 + n)]
    assert sorted(zip(audit.series, audit.origin, strict=True)) == expected
    assert audit["rank"].value_counts().tolist() == [len(expected) // 4] * 4
