"""What is special to tables, a module of one's own and xgboost: in this process, and on Ray."""

from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.metrics import r2_score

import raypipe
from tests.helpers import assert_same_arrays, predict_here, weights_of
from tests.tables import FEATURES, market_frame, table_job

FRAME = market_frame(days=20)
HELD_OUT = FRAME.day >= 18


def predictions(run, tmp_path):
    return FRAME.merge(predict_here(run._folder, tmp_path / "out")[0])


def test_an_mlp_takes_the_same_steps_in_pieces_and_reports_its_weighted_r2(tmp_path, workers):
    runs = []
    for count, pieces in ((min(workers, 1), 1), (workers, 3)):
        train = {"batch_size": 49, "max_epochs": 3, "accumulate_grad_batches": pieces}  # the last batch has one row
        sections = {"data": {"target": ["y", "z"]}, "train": train, "scale": {"workers": count, "use_gpu": False}}
        runs.append(raypipe.train(table_job(FRAME, tmp_path / str(pieces), **sections)))
    one, two = (pd.read_csv(Path(run, "metrics.csv"))[["train_loss", "val_loss", "val_r2"]] for run in runs)
    pd.testing.assert_frame_equal(one, two, rtol=1e-4)
    rows = predictions(runs[1], tmp_path)[HELD_OUT]
    expected = {name: r2_score(rows[name], rows[f"prediction_{name}"], sample_weight=rows.w) for name in "yz"}
    assert runs[1].summary["val_r2"] == pytest.approx(expected, abs=1e-5) and min(expected.values()) > 0.6
    with pytest.raises(raypipe.InputError, match="kind mlp has no export"):
        runs[1].export()


def test_a_class_given_in_python_trains_with_its_optimizer_and_is_told_of_a_batch_too_large(tmp_path, workers):
    class Line(lightning.LightningModule):
        def __init__(self, sizes):
            super().__init__()
            self.layer = torch.nn.Linear(sizes.features, 1)

        def forward(self, batch):
            if len(batch["features"]) > 30 and self.training:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return self.layer(batch["features"])

        def training_step(self, batch):
            return (self(batch) - batch["scaled_target"]) ** 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.2)

    train = {"batch_size": 60, "max_epochs": 4, "gradient_clip_val": None}
    job = table_job(
        FRAME, tmp_path, model={"kind": Line}, train=train, scale={"workers": min(workers, 1), "use_gpu": False}
    )
    with pytest.raises(raypipe.RaypipeError, match=r"train\.batch_size of 60.*train\.accumulate_grad_batches"):
        raypipe.train(job)
    job.train.accumulate_grad_batches = 2
    run = raypipe.train(job)
    assert pd.read_csv(Path(run, "metrics.csv")).learning_rate.tolist() == pytest.approx([0.2] * 36)
    rows = FRAME.merge(run.predict().to_pandas())
    assert len(rows) == len(FRAME) and r2_score(rows.y, rows.prediction) > 0.85


def test_xgboost_stops_early_and_stock_xgboost_loads_its_best_model(tmp_path, workers):
    sections = {
        "model": {"kind": "xgboost", "max_depth": 3},
        "validation": {"patience": 5},
        "train": {"max_steps": 500},
    }
    run = raypipe.train(table_job(FRAME, tmp_path, scale={"workers": workers, "use_gpu": False}, **sections))
    summary, rows, stock = run.summary, predictions(run, tmp_path), xgboost.Booster(model_file=run.export())
    assert summary["stopped_early"] and stock.num_boosted_rounds() == summary["best_step"] == summary["steps"] - 5
    np.testing.assert_allclose(stock.predict(xgboost.DMatrix(FRAME[FEATURES])), rows.prediction, rtol=1e-6)
    error = np.sqrt(np.average((rows.y - rows.prediction)[HELD_OUT] ** 2, weights=rows.w[HELD_OUT]))
    assert summary["best_val_loss"] == pytest.approx(error, rel=1e-5) and error < 1.4
    assert run.evaluate()["targets"]["y"]["model"]["rmse"] == pytest.approx(error, rel=1e-5)
    assert "gain of all splits" in Path(run.report()).read_text()
    importances = pd.read_csv(Path(run, "feature_importances.csv"), index_col="feature").total_gain
    assert importances.index[0] == "f1" and dict(importances) == pytest.approx(stock.get_score("", "total_gain"))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2], indirect=True)
@pytest.mark.parametrize("kind", ["mlp", "xgboost"])
def test_this_process_gives_the_very_weights_of_one_worker(tmp_path, workers, kind):
    runs = []
    for count in (0, 1):
        scale = {"workers": count, "cpus_per_worker": 1, "use_gpu": False}
        runs.append(raypipe.train(table_job(FRAME, tmp_path / str(count), model={"kind": kind}, scale=scale)))
    assert_same_arrays(*map(weights_of, runs))
