"""`model.kind: xgboost` on series: its features, its sample and its forecasts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import raypipe
from raypipe import InputError
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.series.boosters import features_of
from raypipe.models.xgboost.series.features import Features
from raypipe.models.xgboost.series.sample import Sample, SplitSample
from raypipe.windows.stream import stream_in_process
from tests.demand import HORIZON, day, demand_job, forecast, shop_sales
from tests.helpers import Prepared, assert_same_arrays, weights_of

SALES = shop_sales()
INPUTS = {"static_categoricals": ["shop", "family"], "time_varying_known_reals": ["price"], "calendar": ["day_of_week"]}


def trees_job(frame, folder, name="run", **sections):
    defaults = {
        "data": INPUTS,
        "model": {"kind": "xgboost", "quantiles": [0.1, 0.5, 0.9], "max_depth": 4, "max_rows": 16_000},
        "train": {"max_steps": 4, "learning_rate": 0.3},
    }
    return demand_job(
        frame, folder, name, **sections | {key: defaults[key] | sections.get(key, {}) for key in defaults}
    )


def train(frame, folder, name="run", **sections):
    return raypipe.train(trees_job(frame, folder, name, **sections), verbose=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(SALES, tmp_path_factory.mktemp("trees"), train={"max_steps": 20})


def test_the_mean_follows_price_and_weekday_and_the_intervals_cover(run):
    rows = forecast(run).merge(SALES)
    history = SALES[SALES.date.between(day(91), day(118))].groupby(["shop", "item"]).sales.mean().rename("average")
    errors = rows.join(history, on=["shop", "item"])[["mean", "average"]].sub(rows.rate, axis=0).abs().mean()
    assert errors["mean"] < 0.5 * errors["average"]
    assert rows["mean"].sum() == pytest.approx(rows.rate.sum(), rel=0.07)
    assert 0.72 < rows[rows.family == "fast"].eval("p10 <= sales <= p90").mean() < 0.95
    assert rows[rows.family == "slow"].p50.max() < 0.5 < rows[rows.family == "slow"].p90.max()


def test_it_evaluates_reports_and_names_its_importances(run):
    overall = run.evaluate(verbose=False)["overall"]
    assert overall["model"]["mae"] < overall["seasonal_naive"]["mae"]
    gains = pd.read_csv(Path(run, "feature_importances.csv"))
    assert gains.feature[0].startswith("price") and "sales_steps_since_nonzero" in set(gains.feature)
    assert gains.feature[0] in Path(run.report(verbose=False)).read_text()


def test_it_gives_totals_calibrated_intervals_and_what_if(run):
    items = forecast(run)
    totals = forecast(run, total_by="shop")
    np.testing.assert_allclose(totals["mean"], items.groupby(["shop", "date"])["mean"].sum(), rtol=1e-5)
    assert (totals.p10 < totals["mean"]).all() and (totals["mean"] < totals.p90).all()
    np.testing.assert_allclose(forecast(run, calibrate=True)["mean"], items["mean"])
    assert forecast(run, what_if="price*=0.75")["mean"].sum() > 1.1 * items["mean"].sum()


def test_the_unit_of_the_weights_does_not_matter(tmp_path):
    weights = np.where(SALES.family == "fast", 3.0, 1.0)
    runs = [train(SALES.assign(w=weights * 2.0**n), tmp_path / str(n), data={"weight": "w"}) for n in (-12, 0, 12)]
    small, plain, large = (forecast(each) for each in runs)
    assert plain.groupby(["shop", "item"])["mean"].nunique().max() > 1
    pd.testing.assert_frame_equal(small, plain)
    pd.testing.assert_frame_equal(large, plain)


def test_a_constraint_on_the_price_holds_for_the_mean(tmp_path, caplog):
    noise = SALES.assign(price=np.random.default_rng(0).uniform(1, 3, len(SALES)))
    model = {"monotone_constraints": {"price": -1}, "min_child_weight": 1, "max_depth": 8}
    run = raypipe.train(trees_job(noise, tmp_path, model=model, train={"max_steps": 8}))
    means = [forecast(run, what_if=f"price={price}")["mean"] for price in (1, 1.5, 2, 2.5, 3)]
    assert np.diff(means, axis=0).max() <= 1e-6 < np.ptp(means, axis=0).max()
    assert "Only the column `mean` obeys" in caplog.text


def test_a_target_that_is_always_zero_is_forecast_as_zero(tmp_path):
    forecasts = forecast(train(SALES.assign(sales=0), tmp_path))
    np.testing.assert_allclose(forecasts[["mean", "p10", "p90"]], 0, atol=1e-6)


def test_a_static_that_is_left_out_is_announced(tmp_path, caplog):
    raypipe.train(trees_job(SALES, tmp_path, model={"max_static_labels": 1}, train={"max_steps": 1}))
    assert "leave out shop, family. To use" in caplog.text


def test_a_sample_is_announced(tmp_path, caplog):
    raypipe.train(trees_job(SALES, tmp_path, model={"max_rows": 1000}, train={"max_steps": 1}))
    assert "from 1,000 of 26,208 points" in caplog.text


def test_a_search_cannot_vary_the_scale_of_the_loss(tmp_path):
    job = trees_job(
        SALES, tmp_path, tune={"space": {"model.objective": ["auto", "count:poisson"]}}, scale={"workers": 1}
    )
    with pytest.raises(InputError, match="trials cannot be compared"):
        raypipe.tune(job)


@pytest.mark.slow
def test_a_search_on_ray_finds_that_stumps_are_too_shallow(tmp_path, shared_cluster):
    sections = {"tune": {"space": {"model.max_depth": [1, 4]}, "trials": 2}, "scale": {"workers": 1, "use_gpu": False}}
    best = raypipe.tune(trees_job(SALES, tmp_path, model={"max_depth": 1}, train={"max_steps": 8}, **sections))
    assert best.model.max_depth == 4


def test_no_target_from_the_origin_on_is_an_input(run):
    changed = SALES.assign(sales=SALES.sales.where(SALES.date < day(119), 1000.0))
    pd.testing.assert_frame_equal(run.forecast(changed, day(119)), run.forecast(SALES, day(119)))
    one = SALES.query("shop == 1 and item == 'item-2'")
    among_others = run.forecast(SALES, day(119)).query("shop == 1 and item == 'item-2'").reset_index(drop=True)
    pd.testing.assert_frame_equal(run.forecast(one, day(119)), among_others)


def test_the_exports_give_its_forecasts_in_plain_xgboost(run):
    prepared, steps = Prepared(run.job), np.arange(HORIZON)
    windows = prepared.windows("validation")
    features = features_of(SavedModel.load(run._folder.model))
    rows = features.rows(windows, np.tile(steps, (len(windows["series"]), 1)))
    names, types = zip(*features.describe().items(), strict=True)
    matrix = xgboost.DMatrix(rows.features.reshape(-1, len(names)), feature_names=names, feature_types=list(types))
    boosters = [xgboost.Booster(model_file=Path(run, name)) for name in ("quantiles.ubj", "model.ubj")]
    outputs = np.column_stack([booster.predict(matrix) for booster in boosters])
    expected = prepared.predict(run._folder, windows).reshape(-1, 4)
    np.testing.assert_allclose(rows.baseline.reshape(-1, 1) + rows.unit.reshape(-1, 1) * outputs, expected, rtol=1e-6)
    assert json.loads(boosters[1].attr("categories"))["family"] == ["fast", "slow", "steady"]


@pytest.mark.parametrize("transformation", ["none", "log1p"])
def test_the_features_are_those_of_a_plain_loop(tmp_path, transformation):
    frame = SALES[(SALES.shop == 0) & (SALES.date != day(100))]
    data = {"gaps": "mask", "lags": {"sales": [35]}, "transformation": transformation, "calendar": ["day_of_month"]}
    prepared = Prepared(trees_job(frame, tmp_path, data=data))
    features = Features.of(prepared.job, prepared.cache.encoders(), prepared.manifest.grid)
    windows, step = prepared.windows("validation"), 2
    rows = features.rows(windows, np.full((len(windows["series"]), 1), step))
    for number, (_, item) in enumerate(prepared.keys(windows)):
        series = frame[frame["item"] == item].set_index("date")[["sales", "price"]].asfreq("D").reset_index(drop=True)
        past, unit = series.sales[84:112], rows.unit[number, 0]
        found = dict(zip(features.describe(), rows.features[number, 0], strict=True))
        price, last_price = series.price[112 + step], series.price[111]
        amounts = {
            "sales_1_before_origin": past[111],
            "sales_mean_14": past[-14:].mean(),
            "sales_deviation_28": past.std(ddof=0),
            "sales_mean_nonzero": past[past > 0].mean(),
            "sales_season_1": past[107],
            "sales_season_2": np.nan,
            "sales_mean_of_4_seasons": past[[86, 93, 100, 107]].mean(),
            "sales_lagged_by_35": series.sales[112 + step - 35],
        }
        expected = {name: value / unit for name, value in amounts.items()} | {
            "horizon": step + 1,
            "sales_zeros_28": (past.dropna() == 0).mean(),
            "sales_steps_since_nonzero": 111 - max(past.index[past > 0], default=83),
            "sales_steps_observed": 27,
            "day_of_month": 24,  # the 24th of April, and the 17th to the 23rd too
            "price": price,
            "price_to_last": (price - last_price) / (price + last_price),
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("step", [0, 23, 30])
def test_hourly_series_are_compared_with_earlier_weeks(tmp_path, step):
    load = pd.Series(np.random.default_rng(0).normal(50, 5, 500))
    times = pd.date_range("2024-01-01", periods=len(load), freq="h")
    pd.DataFrame({"time": times, "load": load}).to_parquet(path := tmp_path / "load.parquet")
    window = {"max_encoder_length": 340, "max_prediction_length": 48}
    data = {"path": path, "time": "time", "target": "load"}
    prepared = Prepared(raypipe.Job(storage=tmp_path, data=data, window=window, model={"kind": "xgboost"}))
    features = Features.of(prepared.job, prepared.cache.encoders(), prepared.manifest.grid)
    rows = features.rows(prepared.windows("validation"), np.array([[step]]))
    found = dict(zip(features.describe(), rows.features[0, 0] * rows.unit.item(), strict=True))
    origin, baseline = len(load) - 48, rows.baseline.item()
    point, last_known_at_its_hour = origin + step, origin - 24 + step % 24
    expected = {
        "load_week_1": load[point - 168] - baseline,
        "load_week_2": load[point - 336] - baseline,
        "load_mean_of_2_weeks": load[[point - 168, point - 336]].mean() - baseline,
        "load_move_a_week_ago": load[point - 168] - load[last_known_at_its_hour - 168],
        "load_weekly_change_1": load.diff(168)[origin - 1],
        "load_weekly_change_24": load.diff(168)[origin - 24 : origin].mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("windows", "expected"), [(10, (10, 28)), (100, (100, 10)), (10_000, (500, 2)), (0, (0, 28))], ids=str
)
def test_a_sample_has_all_points_or_as_many_windows_as_fit(windows, expected):
    assert SplitSample.of(windows, horizon=28, max_rows=1000) == SplitSample(*expected)


@pytest.mark.parametrize("max_rows", [1000, 100_000])
def test_the_sample_is_the_same_for_any_number_of_workers(tmp_path, max_rows):
    prepared = Prepared(trees_job(SALES, tmp_path, model={"max_rows": max_rows}))
    features = Features.of(prepared.job, prepared.cache.encoders(), prepared.manifest.grid)

    def rows_of(ranks):
        batches = []
        for rank in range(ranks):
            sample = Sample.of(features, prepared.manifest, rank, ranks, task_bytes=100_000 * ranks)
            stream = stream_in_process(sample.schedule, sample.tasks(), prepared.cache, prepared.manifest)
            batches += [stream.next_batch() for _ in range(sample.schedule.last_step)]
        rows = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return {name: values[np.argsort(rows["draw"])] for name, values in rows.items()}

    alone = rows_of(1)
    assert_same_arrays(alone, rows_of(3))
    assert len(np.unique(alone["draw"])) == len(alone["draw"])
    assert alone["target"].size == min(max_rows, 48 * 78 * HORIZON)
    steps = alone["features"][..., list(features.describe()).index("horizon")]
    assert np.bincount(steps.astype(int).ravel())[1:] == pytest.approx(steps.size / HORIZON, rel=0.25)


def test_a_static_with_too_many_labels_is_no_feature(tmp_path):
    prepared = Prepared(trees_job(SALES, tmp_path, model={"max_static_labels": 3}))
    types = Features.of(prepared.job, prepared.cache.encoders(), prepared.manifest.grid).describe()
    assert [name for name in types if types[name] == "c"] == ["family", "day_of_week"]


def test_a_resumed_run_has_the_trees_of_an_undisturbed_one(tmp_path):
    train(SALES, tmp_path, train={"max_steps": 2})
    resumed = raypipe.train(raypipe.Job.load(tmp_path / "runs/run/job.yaml", ["train.max_steps=4"]), verbose=False)
    assert_same_arrays(weights_of(resumed), weights_of(train(SALES, tmp_path, "calm")))


def test_each_booster_keeps_its_own_best_round(tmp_path):
    model = {"max_depth": 12, "min_child_weight": 0, "max_rows": 4000}
    overfitted = train(SALES, tmp_path, model=model, train={"max_steps": 8, "learning_rate": 0.7})
    metrics = pd.read_csv(Path(overfitted, "metrics.csv"), index_col="step")
    kept = [xgboost.Booster(model_file=Path(overfitted, name)) for name in ("quantiles.ubj", "model.ubj")]
    best = metrics[["val_loss", "val_loss_of_mean"]].idxmin().tolist()
    assert [booster.num_boosted_rounds() for booster in kept] == best and best[1] < 8


def test_a_trend_with_a_season_goes_on_beyond_all_values_seen_at_any_scale(tmp_path):
    days = (SALES.date - SALES.date.min()).dt.days
    size = 10.0 ** (3 * SALES.shop - 4)
    frame = SALES.assign(sales=size * (days - 50 + 40 * (days % 7 == 3)))
    rows = forecast(train(frame, tmp_path, train={"max_steps": 10})).merge(frame)
    np.testing.assert_allclose(rows[["prediction", "mean"]].div(rows.sales, axis=0), 1, rtol=0.01)


def test_a_new_product_is_forecast_by_its_family(tmp_path):
    run = train(SALES, tmp_path, window={"min_encoder_length": 0}, train={"max_steps": 20})
    new = SALES[SALES.date >= day(119)].assign(item="new " + SALES["item"], sales=np.nan)
    means = run.forecast(new, day(119), verbose=False).merge(new).groupby("family")[["mean", "rate"]].mean()
    np.testing.assert_allclose(means["mean"], means.rate, rtol=0.35, atol=0.25)


@pytest.mark.parametrize(
    ("model", "shift", "message"),
    [
        ({"objective": "reg:tweedie"}, -1, "goes down to -1"),
        ({"objective": "binary:logistic"}, 0, "model.objective"),
        ({"max_dept": 3}, 0, "no use for.*max_dept"),
        ({"eta": 0.1}, 0, "is train.learning_rate"),
        ({"quantile_alpha": 0.5}, 0, "is model.quantiles"),
        ({"monotone_constraints": {"prise": -1}}, 0, "Did you mean 'price'"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, model, shift, message):
    with pytest.raises(InputError, match=message):
        train(SALES.assign(sales=SALES.sales + shift), tmp_path, model=model)
