import numpy as np
import pandas as pd
import pytest
from scipy import stats

import raypipe
from raypipe import InputError, Job
from raypipe.dataset import gather
from raypipe.evaluation.comparison import series as comparison_of_series
from raypipe.evaluation.comparison.paired import PairedSums
from tests.helpers import job_for, sales_frame, write_files
from tests.results.runs import files_of, last_value_run, untrained, walks
from tests.tables import market_frame, table_settings

END = "2024-01-31"  # 9 days before the end of the walks


def errors_by_hand(frame, origins, shift, horizon=3):
    """[series, point]"""
    values = frame.pivot(index="id", columns="t", values="y")
    starts = values.columns.get_indexer(pd.to_datetime(origins))
    values = values.to_numpy()
    return np.hstack([np.abs(values[:, at : at + horizon] - values[:, [at - 1]] - shift) for at in starts])


def test_scores_and_intervals_are_those_worked_out_by_hand(tmp_path):
    frame = walks()
    good, bad = (last_value_run(tmp_path, name, frame, shift, end=END) for name, shift in (("<b>", 0), ("bad", 3)))
    good.evaluate(folds=1, verbose=False)
    before = files_of(good), files_of(bad)
    result = raypipe.compare(bad, good, verbose=False)
    assert (files_of(good), files_of(bad)) == before
    assert result.origins == ["2024-02-01", "2024-02-04", "2024-02-07"]
    assert (result.points, result.left_out, result.warnings) == (12 * 9, 0, [])
    errors = [errors_by_hand(frame, result.origins, shift).mean(axis=1) for shift in (3, 0)]
    assert result.scores.mae[["bad", "<b>"]].tolist() == pytest.approx([each.mean() for each in errors], rel=1e-5)
    row = result.differences.query("metric == 'mae'").loc["bad"]
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(*errors).confidence_interval(), rel=1e-4)
    assert result.verdict.startswith("<b> has the lowest MAE") and "Its lead is clear." in result.verdict
    assert result.settings.loc["model.shift"].tolist() == [3, 0]
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()


def test_the_scores_are_those_of_evaluate_however_the_work_is_divided(tmp_path, monkeypatch):
    frame = sales_frame((40,) * 9)
    first = untrained(job_for(frame, tmp_path, name="first"))
    second = untrained(job_for(frame, tmp_path, name="second", data={"group_ids": ["item", "shop"]}))
    expected = second.evaluate(folds=2, verbose=False)["overall"]
    whole = raypipe.compare([first, second], folds=2, verbose=False)
    for name, method in (("second", "model"), ("baseline/seasonal_mean", "seasonal_mean")):
        for metric in ("mae", "rmse", "wape", "mase", "rmsse", "bias"):
            assert whole.scores.loc[name, metric] == pytest.approx(expected[method][metric])
    assert whole.scores.loc["second", "quantile_loss"] == pytest.approx(expected["model"]["quantile_loss"])
    assert any("training period of first, second" in line for line in whole.warnings)

    monkeypatch.setattr(gather, "VALUES_PER_TASK", 2000)
    monkeypatch.setattr(comparison_of_series, "POINTS_PER_TASK", 8)
    divided = raypipe.compare(first, second, folds=2, verbose=False)
    pd.testing.assert_frame_equal(divided.differences, whole.differences, rtol=1e-4)
    assert (divided.points, divided.left_out) == (9 * 6, 0)


def test_runs_that_differ_in_horizon_series_and_periods_share_what_they_can(tmp_path):
    frame = walks()
    short = last_value_run(tmp_path, "short", frame, 1, horizon=2, end=END)
    later = frame[(frame.t > "2024-01-05") & (frame.id != "s0")]
    later = later.assign(y=later.y + ((later.id == "s1") & (later.t == "2024-02-09")))
    long = last_value_run(tmp_path, "long", later, 2, horizon=4, end="2024-02-04")
    result = raypipe.compare(short, long, verbose=False)
    assert result.origins == ["2024-02-06", "2024-02-08"]
    assert (result.points, result.left_out) == (11 * 4 - 1, 4 + 1)
    errors = errors_by_hand(frame[frame.id != "s0"], result.origins, 1, horizon=2)
    assert result.scores.mae["short"] == pytest.approx((errors.sum() - errors[0, -1]) / 43, rel=1e-5)
    assert len(result.warnings) == 3 and "first 2 steps" in result.warnings[0]
    on_one_frame = raypipe.compare(short, long, data=frame, verbose=False)
    assert (on_one_frame.points, on_one_frame.left_out) == (12 * 4, 0)


def test_a_longer_horizon_that_needs_known_inputs_moves_the_folds_back(tmp_path):
    frame, known = walks().assign(price=1.0), {"time_varying_known_reals": ["price"], "end": END}
    runs = [last_value_run(tmp_path, f"h{horizon}", frame, horizon=horizon, **known) for horizon in (2, 5)]
    result = raypipe.compare(*runs, verbose=False)
    assert (result.origins, result.left_out) == (["2024-02-01", "2024-02-03", "2024-02-05"], 0)


def test_series_that_end_at_different_times_are_scored_before_their_own_ends(tmp_path):
    frame = walks(4)
    frame = frame[(frame.id != "s0") | (frame.t < "2024-01-20")]
    runs = [last_value_run(tmp_path, f"r{shift}", frame, shift, validation={"align": "series"}) for shift in (0, 1)]
    result = raypipe.compare(*runs, verbose=False)
    assert (result.points, result.origins) == (4 * 3, ["3 steps before each series' end"])
    assert "validation period that chose the weights of r0, r1" in result.warnings[0]


def test_one_series_gets_its_intervals_from_its_folds(tmp_path):
    runs = [last_value_run(tmp_path, f"r{shift}", walks(1), shift) for shift in (0, 0.01)]
    assert "too little data" in raypipe.compare(*runs, verbose=False).verdict
    result = raypipe.compare(*runs, folds=8, verbose=False)
    assert "may be chance" in result.verdict and "over the forecasts" in str(result)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda frame: frame.assign(z=frame.y), {"target": "z"}, "data.target is y in a, and z in b"),
        (lambda frame: frame[frame.t.dt.day_of_year % 2 == 0], {}, "data.frequency"),
        (lambda frame: frame.assign(y=2 * frame.y), {}, "different outcomes"),
        (lambda frame: frame.assign(id="x" + frame.id), {}, "no point that all runs forecast"),
    ],
)
def test_runs_on_different_things_are_refused(tmp_path, change, settings, message):
    first = last_value_run(tmp_path, "a", walks(2))
    with pytest.raises(InputError, match=message):
        raypipe.compare(first, last_value_run(tmp_path, "b", change(walks(2)), **settings), verbose=False)
    with pytest.raises(InputError, match="at least two"):
        raypipe.compare(first, first)


def test_tables_with_other_features_are_scored_on_the_rows_that_neither_has_seen(tmp_path):
    frame = market_frame(days=20)
    path = write_files(frame, tmp_path / "data")
    settings = {"all": {"target": ["y", "z"], "end": 9}, "one": {"target": ["z", "y"], "end": 11, "features": ["f2"]}}
    runs = [untrained(Job(**table_settings(tmp_path, path, name=name, data=data))) for name, data in settings.items()]
    result = raypipe.compare(*runs, verbose=False)
    assert (result.points, result.left_out, result.warnings) == (8 * 30, 12 * 30, [])
    unseen = frame[frame.day > 11]
    for name, run in zip(settings, runs, strict=True):
        errors = run.forecast(unseen).prediction_z.to_numpy() - unseen.z.to_numpy()
        score = result.scores.query("target == 'z'").rmse[name]
        assert score == pytest.approx(np.average(errors**2, weights=unseen.w) ** 0.5, rel=1e-5)
    assert "over the times" in str(result) and "For z:" in result.verdict
    with pytest.raises(InputError, match=r"data\.layout is table in all, and long in series"):
        raypipe.compare(runs[0], last_value_run(tmp_path, "series", walks(2)))


def test_tables_without_a_time_are_scored_on_the_rows_that_both_held_out(tmp_path):
    path = write_files(market_frame(), tmp_path / "data")
    runs = [
        untrained(
            Job(
                **table_settings(
                    tmp_path, path, name=name, data={"time": None, "features": features}, validation={"fraction": 0.5}
                )
            )
        )
        for name, features in (("a", ["f1"]), ("b", ["f2"]))
    ]
    result = raypipe.compare(*runs, verbose=False)
    assert 50 < result.points < 100  # each holds out its own half of the 300


@pytest.mark.parametrize("series", [8, 2000])
def test_the_interval_holds_the_true_difference_95_times_in_100(series):
    random, held = np.random.default_rng(1), np.zeros(2)
    for _ in range(400):
        errors = np.abs(random.normal(size=(series, 2))) * random.lognormal(0, 0.5, (series, 1))
        units = np.arange(series)
        sums = PairedSums.of(units, units, np.ones(series), np.stack([errors, errors**2], axis=-1))
        held += [each.low <= 0 <= each.high for each in (sums.difference(0, 1, "mae"), sums.difference(0, 1, "rmse"))]
    assert held / 400 == pytest.approx(0.95, abs=0.035)
