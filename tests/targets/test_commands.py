"""A run of several targets through each command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raypipe
from raypipe import InputError
from raypipe.commands.report import _main_scores
from tests.helpers import Prepared, assert_same_arrays, predict_here, weights_of
from tests.models.test_tft import QUANTILES
from tests.targets.shops import IDS, ORIGIN, TARGETS, shops_frame, shops_job

FRAME = shops_frame()


def train(folder, name, steps, data=None, **settings):
    scale = {"workers": 0, "cpus_per_worker": 1, "use_gpu": False}
    job = shops_job(FRAME, folder, data, name=name, train={"max_steps": steps, **settings}, scale=scale)
    return raypipe.train(job, verbose=False)


def in_order(forecasts):
    return forecasts.sort_values([*IDS, "date"], ignore_index=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("targets"), "whole", 6)


def test_a_resumed_run_has_the_weights_of_an_undisturbed_one(run, tmp_path):
    train(tmp_path, "resumed", 3)
    assert_same_arrays(weights_of(train(tmp_path, "resumed", 6)), weights_of(run))
    with pytest.raises(InputError, match=r"data\.target_weights: was"):
        train(tmp_path, "resumed", 7, {"target_weights": {"margin": 2}})


def test_a_warm_start_needs_the_same_targets_in_the_same_order(run, tmp_path):
    assert train(tmp_path, "warm", 1, {"target_weights": {"margin": 2}}, init_from=run.path).summary["steps"] == 1
    for targets in (TARGETS[::-1], "sales"):
        with pytest.raises(InputError, match="Use the same targets, in the same order"):
            train(tmp_path, "other", 1, {"target": targets}, init_from=run.path)


def test_each_target_has_its_own_columns_and_domain(run):
    forecasts = in_order(run.predict(origin=ORIGIN, verbose=False).to_pandas())
    columns = [f"{name}_{target}" for target in TARGETS for name in ("prediction", "mean", *QUANTILES)]
    assert list(forecasts) == [*IDS, "date", "horizon", *columns]
    sales, margin = (forecasts[[f"{name}_{target}" for name in QUANTILES]].to_numpy() for target in TARGETS)
    assert (np.diff(sales) >= 0).all() and (np.diff(margin) > 0).all()
    assert sales.min() == 0 and (sales % 1 == 0).all() and (forecasts.mean_sales % 1 > 0).all()
    assert margin.min() < -1000 and (margin % 1 > 0).all()
    assert forecasts.mean_sales.max() < 100 and forecasts.mean_margin.max() > 1000
    pd.testing.assert_frame_equal(in_order(run.forecast(FRAME, ORIGIN, verbose=False)), forecasts)


def test_forecasts_begin_after_the_last_value_of_any_target_and_say_which_had_none(tmp_path):
    folder = Prepared(shops_job(FRAME, tmp_path, window={"min_encoder_length": 0})).save_untrained_model()
    frame = FRAME.assign(sales=FRAME.sales.where(FRAME.date < ORIGIN))
    frame["margin"] = frame.margin.where(frame.date < "2024-02-04")
    new_series = frame[frame.date >= ORIGIN][:3].assign(shop="new")
    forecasts, summary = predict_here(folder, tmp_path / "out", pd.concat([frame, new_series]))
    assert len(forecasts) == 7 * 3 and np.isfinite(forecasts.mean_margin).all()
    assert forecasts.query("shop == 'shop-0'").date.min() == pd.Timestamp(ORIGIN)
    assert {name: found.count for name, found in summary.findings.root["target_without_history"].items()} == {
        "margin": 1
    }


def test_each_target_is_scored_on_its_own_outcomes_and_reported(run):
    evaluation = run.evaluate(by="shop", verbose=False)
    rows = run.forecast(FRAME, ORIGIN, verbose=False).merge(FRAME, on=[*IDS, "date"])
    last_values = FRAME[FRAME.date < ORIGIN].groupby(IDS)[TARGETS].last()
    for target in TARGETS:
        scores, outcomes = evaluation["targets"][target], rows[target]
        overall, last_value = scores["overall"], rows[IDS].join(last_values, on=IDS)[target]
        assert overall["points"] == outcomes.count() and len(scores["by_value"]) == 3
        assert overall["model"]["mae"] == pytest.approx((rows[f"prediction_{target}"] - outcomes).abs().mean())
        assert overall["model"]["rmse"] == pytest.approx(((rows[f"mean_{target}"] - outcomes) ** 2).mean() ** 0.5)
        assert overall["last_value"]["mae"] == pytest.approx((last_value - outcomes).abs().mean())
        assert _main_scores(evaluation)[f"evaluation.{target}.model.mae"] == overall["model"]["mae"]
    page = Path(run.report(verbose=False)).read_text()
    assert all(f"<h2>{target}: Where the errors are" in page for target in TARGETS)
    assert page.count("MAE by shop") == 2 and "--calibrate" not in page


def test_a_target_without_outcomes_is_named_and_not_scored(run):
    evaluation = run.evaluate(FRAME.assign(sales=FRAME.sales.where(FRAME.date < ORIGIN)), verbose=False)
    assert list(evaluation["targets"]) == ["margin"] and evaluation["unscored"] == ["sales"]
    assert "sales has no outcome in these folds" in Path(run.report(verbose=False)).read_text()


@pytest.mark.parametrize(
    ("feature", "use"),
    [
        ("--calibrate", lambda run: run.predict(origin=ORIGIN, calibrate=True)),
        ("--calibrate", lambda run: run.evaluate(calibrate=True)),
        ("Calibration", lambda run: run.forecast(FRAME, ORIGIN, calibrate=True)),
        ("--total", lambda run: run.predict(origin=ORIGIN, total=True)),
        ("--cumulative", lambda run: run.evaluate(cumulative=True)),
        ("A plot", lambda run: run.plot(origin=ORIGIN)),
    ],
)
def test_what_takes_one_target_refuses_several(run, feature, use):
    with pytest.raises(InputError, match=f"{feature}.* does not support several targets, .* sales, margin"):
        use(run)


def test_compare_refuses_several_targets(run, tmp_path):
    other = Prepared(shops_job(FRAME, tmp_path, {"target": "sales"})).save_untrained_model()
    with pytest.raises(InputError, match="compare` does not support several targets"):
        raypipe.compare([other.root.path, run])


@pytest.mark.slow
@pytest.mark.usefixtures("shared_cluster")
def test_two_workers_train_as_one_process_does(tmp_path):
    runs = []
    for workers in (0, 2):
        scale = {"workers": workers, "cpus_per_worker": 1, "use_gpu": False}
        sections = {"name": f"on-{workers}", "model": {"dropout": 0}, "train": {"max_steps": 4}, "scale": scale}
        runs.append(raypipe.train(shops_job(FRAME, tmp_path, **sections), verbose=False))
    assert runs[0].summary["best_val_loss"] == pytest.approx(runs[1].summary["best_val_loss"], rel=1e-4)
