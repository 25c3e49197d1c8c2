from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from utilsforecast import losses

from raypipe import InputError, RaypipeError
from raypipe.dataset import gather, tiles
from raypipe.models.saved import SavedModel
from raypipe.timeline.clock import DAY
from raypipe.timeline.regular import RegularGrid
from tests.evaluation.backtests import evaluate_here, noise_frame
from tests.helpers import Prepared, job_for, plain_job, predict_here, sales_frame, write_files

FRAME = sales_frame().assign(channel=lambda rows: np.where(rows.price > 2, "web", None))
ORIGINS = ["2024-02-04", "2024-02-07"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    job = job_for(FRAME, tmp_path_factory.mktemp("evaluate"), data={"end": "2024-02-03"})
    return Prepared(job).save_untrained_model()


@pytest.fixture(scope="module")
def points(run, tmp_path_factory):
    """What `predict` gives from each origin, beside the outcomes and the baselines, with the history before it."""
    folds = []
    for origin in ORIGINS:
        rows = predict_here(run, tmp_path_factory.mktemp("fold"), origin=origin)[0].merge(FRAME)
        rows, past = (
            each.assign(unique_id=each.shop + each["item"].astype(str) + origin, ds=each.date, y=each.sales)
            for each in (rows, FRAME[FRAME.date < origin])
        )
        history = past.groupby("unique_id").y.agg(list)
        rows["last_value"] = [history[each][-1] for each in rows.unique_id]
        rows["seasonal_naive"] = [
            history[each][ahead - 8] for each, ahead in zip(rows.unique_id, rows.horizon, strict=True)
        ]
        rows["seasonal_mean"] = [
            np.mean(history[each][ahead - 8 :: -7][:4])
            for each, ahead in zip(rows.unique_id, rows.horizon, strict=True)
        ]
        folds.append((rows.assign(model=rows.p50, zeros=0.0), past))
    return tuple(pd.concat(each, ignore_index=True) for each in zip(*folds, strict=True))


def test_the_scores_are_those_of_utilsforecast(run, points):
    (rows, past), evaluation = points, evaluate_here(run)
    pooled = rows.assign(unique_id=0)
    assert [fold.origin for fold in evaluation.folds] == ORIGINS and evaluation.overall.points == len(rows) == 36
    for name in ("model", "last_value", "seasonal_naive", "seasonal_mean", "zeros"):
        found, mean = getattr(evaluation.overall, name), "mean" if name == "model" else name
        assert found.mae == pytest.approx(losses.mae(pooled, [name])[name][0], rel=1e-5)
        assert found.rmse == pytest.approx(losses.rmse(pooled, [mean])[mean][0], rel=1e-5)
        assert found.rmsse == pytest.approx(losses.rmsse(rows, [mean], 7, past)[mean].mean(), rel=1e-5)
        assert found.bias == pytest.approx(rows[mean].sum() / rows.y.sum() - 1, rel=1e-5)
        assert found.wape == pytest.approx(losses.nd(pooled, [name])[name][0], rel=1e-5)
        assert found.mase == pytest.approx(losses.mase(rows, [name], 7, past)[name].mean(), rel=1e-5)
    for level in (50, 90):
        loss = losses.quantile_loss(pooled, {"model": f"p{level}"}, level / 100).model[0]
        assert getattr(evaluation.overall.model, f"p{level}_risk") == pytest.approx(
            2 * loss / rows.y.abs().mean(), rel=1e-5
        )
    columns, levels = {"model": list(rows.loc[:, "p2":"p98"])}, np.array(evaluation.quantiles)
    assert evaluation.overall.model.quantile_loss == pytest.approx(losses.mqloss(pooled, columns, levels).model[0])
    sizes = rows.unique_id.map(past.groupby("unique_id").tail(8).groupby("unique_id").y.mean())
    by_size = rows.groupby(pd.cut(sizes, [3, 10, 30, 100], labels=["3 to 10", "10 to 30", "30 to 100"]), observed=True)
    assert {size: each.total_forecast for size, each in evaluation.by_size.items()} == pytest.approx(
        dict(by_size["mean"].sum())
    )
    bounded = pooled.assign(**{"model-lo-80": rows.p10, "model-hi-80": rows.p90})
    assert 0 < evaluation.overall.coverage["p10-p90"] == pytest.approx(losses.coverage(bounded, ["model"], 80).model[0])


@pytest.mark.parametrize("by", ["item", "region", "promotion", "channel", "price", "area", "importance", "date"])
def test_scores_by_horizon_and_by_any_column(run, points, by):
    rows, evaluation = points[0], evaluate_here(run, by=by)
    errors = (rows.y - rows.model).abs()
    for found, keys in (
        (evaluation.by_horizon, rows.horizon),
        (evaluation.by_value, rows[by].fillna("").astype(str).str.removesuffix(".0")),
    ):
        assert {key: each.model.mae for key, each in found.items()} == pytest.approx(
            dict(errors.groupby(keys).mean()), rel=1e-5
        )


def test_a_wrong_column_is_named(run):
    with pytest.raises(InputError, match=r"no column 'chanel', which --by names\. Did you mean 'channel'"):
        evaluate_here(run, by="chanel")


def test_it_says_which_folds_the_model_has_seen(run):
    assert not any("overlap" in line for line in evaluate_here(run).cautions())
    evaluation = evaluate_here(run, folds=4)
    assert [(fold.series_in_training, fold.series_in_selection) for fold in evaluation.folds] == [
        (6, 0),
        (0, 6),
        (0, 0),
        (0, 0),
    ]
    assert (
        "Fold 1 overlaps the training" in (said := " ".join(evaluation.cautions()))
        and "Fold 2 overlaps the validation" in said
    )


@pytest.mark.parametrize(
    ("model", "zeros", "verdict", "is_praise"),
    [
        ({"mae": 5}, 50, "The model beats every baseline: MAE 5 against 10 for the last value, 50.0% less.", True),
        ({"mae": 9.7}, 50, "The model barely beats every baseline: MAE 9.7 against 10", True),
        ({"mae": 10}, 50, "The model does not beat the last value baseline: MAE 10 against 10.", False),
        ({"mae": 5, "bias": -0.49}, 50, "50.0% less. Its forecasts are biased: their sum is 49% too low.", False),
        ({"mae": 5, "rmse": 5}, 5.1, "MAE 5 against 5.1. Its mean does not clearly beat all zeros: RMSE 5", False),
        ({"mae": 5, "rmse": 4}, 5, "not clearly beat all zeros: MAE 5 against 5. Its mean beats every baseline", True),
    ],
)
def test_the_verdict_is_against_the_best_baseline_and_against_zeros(run, model, zeros, verdict, is_praise):
    overall = (evaluation := evaluate_here(run)).overall
    for method, error in (("last_value", 10), ("seasonal_naive", 20), ("seasonal_mean", 15), ("zeros", zeros)):
        getattr(overall, method).mae = getattr(overall, method).rmse = error
    overall.model = overall.model.model_copy(update={"bias": 0.02} | model)
    assert verdict in evaluation.verdict() and evaluation.beats_baselines == is_praise


def test_the_result_does_not_depend_on_how_the_work_is_cut(run, monkeypatch):
    whole = evaluate_here(run)
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 1600)
    monkeypatch.setattr(tiles, "TILE_STEPS", 64)
    cut = evaluate_here(run)
    assert cut.overall.model.model_dump() == pytest.approx(whole.overall.model.model_dump(), rel=1e-5)
    assert [each.series for each in cut.worst + cut.typical] == [each.series for each in whole.worst + whole.typical]
    assert cut.explanation["encoder_variables"] == pytest.approx(whole.explanation["encoder_variables"], rel=1e-4)
    assert (
        sum(whole.explanation["attention"].values()) == pytest.approx(1)
        and "price" in whole.explanation["decoder_variables"]
    )


@pytest.mark.parametrize(
    ("data", "align"),
    [({}, "calendar"), ({"gaps": "zero"}, "calendar"), ({}, "series")],
)
def test_only_outcomes_are_scored(tmp_path, data, align):
    """One series lacks step 18, and the other ends at 17."""
    times = [*range(18), 19, *range(18)]
    frame = pd.DataFrame({"id": ["a"] * 19 + ["b"] * 18, "time": times, "y": times})
    run = Prepared(plain_job(frame, tmp_path, data, validation={"align": align})).save_untrained_model()
    overall = evaluate_here(run).overall
    expected = {"calendar": [1, 3, 1] + [16] * 3 * bool(data), "series": [1, 3, 1, 2, 3]}[align]
    assert (overall.points, overall.last_value.mae) == (len(expected), pytest.approx(np.mean(expected)))


@pytest.mark.parametrize(
    ("unit", "size", "season"),
    [
        ("microsecond", DAY // 96, 96),
        ("microsecond", DAY, 7),
        ("microsecond", 7 * DAY, 52),
        ("month", 3, 4),
        ("month", 12, 1),
        ("business_day", 1, 5),
        ("integer", 1, 1),
    ],
)
def test_the_usual_season(unit, size, season):
    assert RegularGrid(unit=unit, size=size, anchor=0).season == season


def untrained(frame, folder, data=None, **sections):
    return Prepared(plain_job(frame, folder, data, **sections)).save_untrained_model()


def test_a_forecast_that_is_not_a_number_is_not_taken_for_a_perfect_one(tmp_path):
    saved = SavedModel.load((run := untrained(noise_frame(a=range(30)), tmp_path)).model)
    replace(saved, weights={name: each * np.nan for name, each in saved.weights.items()}).save(run.model)
    with pytest.raises(RaypipeError, match=r"series \(id='a'\) from 27 is not finite"):
        evaluate_here(run)


def test_a_series_that_starts_after_the_cutoff_does_not_move_it(tmp_path):
    run = untrained(noise_frame(a=range(60), late=[58, 59]), tmp_path, validation={"start": 30})
    assert [fold.series_in_selection for fold in evaluate_here(run).folds] == [1] * 10


def test_by_default_a_series_that_ended_before_the_test_period_is_not_scored(tmp_path):
    run = untrained(noise_frame(a=range(60), b=range(30)), tmp_path, {"end": 47}, validation={"align": "series"})
    folds = [(fold.series, fold.skipped_series, fold.series_in_training) for fold in evaluate_here(run).folds]
    assert folds == [(1, 0, 0)] * 4
    assert [fold.series for fold in evaluate_here(run, folds=4).folds] == [2] * 4


def test_the_validation_period_is_known_after_a_gap_and_for_other_series(tmp_path):
    validation = {"align": "series", "length": 6}
    run = untrained(noise_frame(a=[*range(30), *range(33, 39)]), tmp_path / "gap", validation=validation)
    assert evaluate_here(run, folds=1).folds[0].series_in_selection == 1
    run, others = untrained(noise_frame(a=range(40)), tmp_path), write_files(noise_frame(b=range(20)), tmp_path / "b")
    (fold,) = evaluate_here(run, data=[str(others)]).folds
    assert (fold.series, fold.series_in_training, fold.series_in_selection) == (1, 0, 0)


def test_it_says_where_the_season_or_the_scale_is_missing(tmp_path):
    frame = noise_frame(a=range(40), b=range(20, 40), c=range(40))
    run = untrained(
        frame.assign(y=frame.y * ((frame.id != "c") | (frame.time > 37))),
        tmp_path,
        {"normalize": "window", "target_version": 1},
    )
    said = " ".join(evaluate_here(run, season=30).cautions())
    assert "1 of 3 forecasts have less history than the season" in said and "1 of 3 forecasts miss a change" in said


def test_wide_files_are_scored_by_series_and_not_by_one_of_them(tmp_path):
    frame = noise_frame(a=range(30), b=range(30)).pivot(index="time", columns="id", values="y").reset_index()
    run = untrained(frame, tmp_path, {"layout": "wide", "group_ids": None, "target": None})
    assert list(evaluate_here(run, by="series").by_value) == ["a", "b"]
    with pytest.raises(InputError, match="use --by series"):
        evaluate_here(run, by="a")
