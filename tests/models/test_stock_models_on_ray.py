"""pytorch-forecasting's models on several workers, and in a search."""

from pathlib import Path

import pandas as pd
import pytest

import raypipe
from tests.models.test_stock_models import GAPPY, KINDS, small, stock_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_cluster")]

MODELS = [*KINDS, "pytorch_forecasting:RecurrentNetwork"]


@pytest.mark.parametrize("kind", MODELS)
def test_two_workers_take_the_steps_of_one(tmp_path, kind):
    losses = []
    for workers in (0, 2):
        train = {"batch_size": 139, "max_steps": 4, "optimizer": "sgd", "learning_rate": 0.1}  # of 140 windows
        job = stock_job(tmp_path, small(kind, dropout=0), GAPPY, name=f"on-{workers}", train=train)
        job.scale.workers = workers
        losses.append(pd.read_csv(Path(raypipe.train(job), "metrics.csv"))[["train_loss", "val_loss"]])
    assert losses[0].val_loss.nunique() == 2
    pd.testing.assert_frame_equal(*losses, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_search_finds_the_learning_rate_that_learns(tmp_path, kind):
    train, tune = {"max_steps": 27, "learning_rate": 1e-9}, {"space": {"train.learning_rate": [0.003]}}
    job = stock_job(tmp_path, small(kind), GAPPY, train=train, tune=tune)
    job.scale.workers = 1
    assert raypipe.tune(job).train.learning_rate == 0.003
