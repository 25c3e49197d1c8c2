import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from ray import cloudpickle

from raypipe import InputError, Job
from raypipe.models.kind import kind_of
from raypipe.models.tensors import as_tensors
from raypipe.windows.schedule import ScheduleTask
from tests.helpers import Prepared, predict_here
from tests.sources.test_wide import wide_job
from tests.tables import market_frame, table_job

ROOT = Path(__file__).parents[2]


class Linear(lightning.LightningModule):
    def __init__(self, sizes, returns="points"):
        super().__init__()
        self.layer, self.returns = torch.nn.Linear(sizes.features, sizes.targets), returns

    def forward(self, batch):
        return self.layer(batch["features"].mul_(2))  # in place, which must not reach the shared batch

    def training_step(self, batch, batch_idx):
        losses = (self(batch) - batch["scaled_target"]) ** 2
        self.log("loss", losses.mean())
        weighted = (losses * batch["weight"]).mean() / batch["weight"].sum().sign()  # 0 / 0 for a stand-in
        return {"points": losses, "rows": losses.mean(1), "mean": {"loss": weighted}, "wrong": losses.T}[self.returns]


class WithoutStep(lightning.LightningModule):
    pass


def drops_windows(windows):
    return {"features": windows["features"][1:]}


def linear_job(folder, **model):
    return table_job(market_frame(), folder, data={"target": ["y", "z"]}, model={"kind": Linear} | model)


@pytest.mark.parametrize("returns", ["points", "rows", "mean"])
def test_the_loss_and_gradient_add_up_over_any_number_of_ranks(tmp_path, returns):
    prepared = Prepared(linear_job(tmp_path, returns=returns))
    network, results = kind_of(prepared.job).network(prepared.cache.encoders()), []
    for ranks in (1, 5, 40):  # the last leaves some with a stand-in
        network.zero_grad()
        totals = 0
        for schedule in (kind_of(prepared.job).schedule(prepared.manifest, rank, ranks) for rank in range(ranks)):
            (batch,) = schedule.batches(task := ScheduleTask("training", 0, 1), schedule.cut(task, prepared.block))
            before = batch["features"].copy()
            totals = totals + network.totals(as_tensors(batch))
            np.testing.assert_array_equal(batch["features"], before)
        (totals[0] / totals[1]).backward()
        results.append(torch.cat([totals.detach(), network.module.layer.weight.grad.ravel()]))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=1e-4, atol=1e-5)


def test_a_mean_loss_is_weighted_without_reading_a_value_from_the_device(tmp_path):
    prepared = Prepared(linear_job(tmp_path, returns="mean"))
    network = kind_of(prepared.job).network(prepared.cache.encoders()).to("meta")
    assert network.totals(as_tensors(prepared.windows("training"), "meta")).shape == (2,)


def test_the_example_sees_its_transform_in_training_and_in_forecasts(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    model, values = Job.load("jobs/own_module.yaml").model.model_dump(), np.random.default_rng(0).normal(50, 5, 30)
    job = wide_job(tmp_path, {"a.parquet": {"x": values}}, {"normalize": "window"}, model=model, validation={})
    prepared = Prepared(job)
    run, batch = prepared.save_untrained_model(), prepared.windows("validation")
    np.testing.assert_allclose(batch["steps"][0], np.diff(values[24:28]) / values[24:28].std(ddof=1), rtol=1e-4)
    forecasts, _ = predict_here(run, tmp_path / "out", origin=28)
    assert list(forecasts) == ["series", "position", "horizon", "prediction"]
    np.testing.assert_allclose(forecasts.prediction, prepared.predict(run, batch).ravel())
    assert forecasts.prediction.between(30, 70).all()


def test_two_classes_of_one_name_stay_with_their_jobs(tmp_path):
    classes = [type("Same", (Linear,), {}) for _ in range(2)]
    jobs = [linear_job(tmp_path / str(number), kind=kind) for number, kind in enumerate(classes)]
    assert [job.model.as_given()["kind"] for job in jobs] == classes


@pytest.mark.slow
def test_a_class_that_no_import_finds_travels_with_the_job(tmp_path):
    class Local(lightning.LightningModule):
        answer = 42

    program = (
        "import pickle, sys; job = pickle.loads(sys.stdin.buffer.read()); assert 'torch' not in sys.modules\n"
        "from raypipe.job import code; print(code.load(job.model.kind, '').answer)"
    )
    job = cloudpickle.dumps(Job(**linear_job(tmp_path, kind=Local).model_dump()))
    assert subprocess.run([sys.executable, "-c", program], input=job, capture_output=True).stdout == b"42\n"


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"kind": "no.such:Model"}, "Cannot load no.such:Model.*--working-dir"),
        ({"kind": "json:loads"}, "no LightningModule"),
        ({"kind": WithoutStep}, "needs a training_step"),
        ({"widht": 3}, "unexpected keyword argument 'widht'"),
        ({"returns": "wrong"}, r"has the shape \(2, 270\).*\(270, 2\)"),
        ({"transform": drops_windows}, "got 270 windows.*zero its weight"),
        ({"transform": "steps"}, "not a name such as"),
    ],
)
def test_a_module_that_does_not_fit_is_explained(tmp_path, model, words):
    with pytest.raises(InputError, match=words):
        prepared = Prepared(job := linear_job(tmp_path, **model))
        kind_of(job).require_usable()
        kind_of(job).network(prepared.cache.encoders()).totals(as_tensors(prepared.windows("training")))
