"""An ensemble of members that differ in all that they may is a run like any other."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import raypipe
from raypipe import InputError, Job
from raypipe.cli.verbs import app
from raypipe.dataset import gather, tiles
from tests.ensemble.runs import assert_is_weighted_average, fit_of, member, settings_on, weights_of
from tests.helpers import ALL_ROLES, job_settings, sales_frame, write_files
from tests.results.runs import LastValue, untrained, walks

ORIGIN = "2024-02-07"
LEVELS = [0.1, 0.5, 0.9]
NO_INPUTS = dict.fromkeys(set(ALL_ROLES) - {"group_ids"})
TINY_TFT = {"hidden_size": 4, "hidden_continuous_size": 2, "attention_head_size": 1, "quantiles": LEVELS}
MEDIAN = {"median": ["prediction"]}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    path = write_files(sales_frame((40, 40, 33, 27, 40, 11)), folder / "data")

    def run(name, model, data, **sections):
        settings = job_settings(folder, path, name=name, data=data, **{"validation": {"length": 6}} | sections)
        return untrained(Job(**settings | {"model": model}))

    patch = {"kind": "patch", "hidden_size": 8, "layers": 1, "quantiles": [0.05, *LEVELS]}
    other_roles = {"time_varying_unknown_reals": ["price"], "calendar": ["day_of_month"], "normalize": "none"}
    return [
        run("tft", TINY_TFT, {"lags": {"sales": [14], "price": [1]}, "normalize": "window"}),
        run(
            "patch",
            patch,
            NO_INPUTS | {"transformation": "log1p"},
            window={"min_encoder_length": 12, "max_encoder_length": 12},
            validation={"length": 9},
        ),
        run("own", {"kind": LastValue}, NO_INPUTS | other_roles),
    ]


@pytest.fixture(scope="module")
def ensemble(members):
    return raypipe.ensemble(members, name="all")


def test_it_forecasts_the_weighted_average_of_what_its_members_forecast_alone(ensemble, members, tmp_path):
    assert all(np.count_nonzero(weights_of(ensemble, part)) > 1 for part in ("median", "mean", "quantiles"))
    frame = sales_frame((40, 40, 33, 27, 40, 11, 30), seed=1)  # the last series is new
    forecasts = assert_is_weighted_average(ensemble, members, lambda run: run.forecast(frame, ORIGIN))
    written = ensemble.predict(tmp_path / "out", frame, ORIGIN)
    pd.testing.assert_frame_equal(written.to_pandas(), forecasts)
    assert list(forecasts.columns[-5:]) == ["prediction", "mean", "p10", "p50", "p90"] and written.series == 6
    assert written.skipped.reason.tolist() == ["less history than window.min_encoder_length"]


def test_a_what_if_reaches_the_members_that_know_the_input(ensemble, members):
    frame = sales_frame()

    def forecast(run):
        return run.forecast(frame, ORIGIN, what_if=["price*=5"] if run.job.data.known_columns else [])

    changed = assert_is_weighted_average(ensemble, members, forecast)
    assert not np.allclose(changed.p90, ensemble.forecast(frame, ORIGIN).p90)


def test_a_what_if_names_the_members_that_it_does_not_reach(ensemble, tmp_path, caplog):
    ensemble.predict(tmp_path / "out", sales_frame(), ORIGIN, what_if=["price*=5"])
    assert "leaves the forecasts of patch, own as they are" in caplog.text


def test_its_validation_scores_are_those_of_evaluate_which_warns_of_that_period(ensemble, caplog):
    evaluation, fit = ensemble.evaluate(), fit_of(ensemble)
    assert "Folds 1, 2 overlap the validation period, which chose the weights" in caplog.text
    assert "training period" not in caplog.text and evaluation["overall"]["points"] == fit["points"] == 5 * 6
    errors = evaluation["overall"]["model"]
    assert (errors["mae"], errors["rmse"]) == pytest.approx((fit["scores"]["median"], fit["scores"]["mean"]))


def test_it_is_calibrated_summed_reported_plotted_compared_and_listed(ensemble, members, tmp_path):
    totals = ensemble.predict(tmp_path / "out", origin=ORIGIN, calibrate=True, total_by="region").to_pandas()
    single = ensemble.predict(tmp_path / "single", origin=ORIGIN).to_pandas()
    assert totals["mean"].sum() == pytest.approx(single["mean"].sum()) and set(totals.region) == {"north", "south"}
    assert "ensemble on sales" in Path(ensemble.report()).read_text()
    assert ensemble.plot(("shop-0", 10), origin=ORIGIN).axes
    comparison = raypipe.compare(ensemble, members[2], folds=2)
    assert "train.batch_size" not in comparison.settings.index
    assert comparison.scores.mae["own"] == pytest.approx(fit_of(ensemble)["members"][2]["scores"]["median"])
    listed = raypipe.runs(Path(ensemble).parent).set_index("name").loc["all"]
    assert (listed.status, listed.kind) == ("finished", "ensemble")


def test_what_only_a_trained_run_can_do_is_refused(ensemble, members):
    retrained = Job(**members[0].job.model_dump() | {"name": "again", "train": {"init_from": ensemble.path}})
    for action, message in [
        (lambda: raypipe.train(Path(ensemble) / "job.yaml"), "job of an ensemble, which is not trained"),
        (lambda: Job(**members[0].job.model_dump() | {"model": {"kind": "ensemble"}}), "`raypipe ensemble RUN RUN"),
        (lambda: raypipe.train(retrained), "init_from names an ensemble"),
        (lambda: raypipe.train(members[0].job.model_copy(update={"name": "all"})), "There is an ensemble in"),
        (ensemble.export, "ensemble has no export"),
        (ensemble.plot_training, "no losses to draw"),
        (lambda: raypipe.ensemble(ensemble, members[0], name="nested"), "all is itself an ensemble"),
    ]:
        with pytest.raises(InputError, match=message):
            action()


def test_the_command_prints_the_weights_and_later_folds_get_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for name, shift in (("low", -30), ("high", 10), ("far", 5000)):
        member(tmp_path, name, shift=shift, data={"end": "2024-02-03"})
    result = CliRunner().invoke(app, ["ensemble", "runs/low", "runs/high", "runs/far", "--name", "both"])
    weights = {line.split()[0]: line.split()[1] for line in result.stdout.splitlines()[2:5]}
    assert weights == {"low": "0.25", "high": "0.75", "far": "0.00"} and "far has no weight" in result.stderr
    evaluation = raypipe.evaluate("runs/both")
    assert len(evaluation["folds"]) == 2 and evaluation["overall"]["model"]["mae"] < 2 and "overlap" not in caplog.text
    assert not list(Path("runs/both").glob("_scratch*"))


def test_it_needs_no_member_nor_their_frame_and_forecasts_with_their_refits(tmp_path):
    frame = walks()

    def train(name, model, refit):
        settings = settings_on(
            tmp_path, name, model=model, train={"max_steps": 2, "refit": refit, "learning_rate": 0.3}
        )
        return raypipe.train(settings | {"data": settings["data"] | {"normalize": "series"}}, data=frame)

    runs = [train("tft", TINY_TFT, refit=True), train("own", {"kind": LastValue, "shift": 0.5}, refit=False)]
    ensemble = raypipe.ensemble(*runs, name="both")
    assert fit_of(ensemble)["members"][0]["scores"]["median"] == pytest.approx(
        runs[0].evaluate()["overall"]["model"]["mae"]
    )
    assert all(weights_of(ensemble, "median"))
    expected = assert_is_weighted_average(ensemble, runs, lambda run: run.forecast(frame), MEDIAN)
    for run in runs:
        shutil.rmtree(run)
    pd.testing.assert_frame_equal(raypipe.predict(ensemble.path).to_pandas(), expected)
    assert ensemble.evaluate()["overall"]["model"]["mae"] == pytest.approx(fit_of(ensemble)["scores"]["median"])


def test_side_tables_of_one_member_and_series_with_their_own_ends(tmp_path):
    frame = walks().query("id != 's1' or t < '2024-02-01'")
    walks(steps=43).rename(columns={"y": "price"}).to_parquet(tmp_path / "prices.parquet")
    frame.groupby("id", as_index=False).y.first().rename(columns={"y": "area"}).to_parquet(tmp_path / "shops.parquet")
    data = {"join": str(tmp_path / "prices.parquet"), "static_path": str(tmp_path / "shops.parquet")}
    data |= {"time_varying_known_reals": ["price"], "static_reals": ["area"], "normalize": "series"}
    validation = {"length": 6, "align": "series"}
    runs = [
        member(tmp_path, "own", frame, shift=1, validation=validation),
        member(tmp_path, "tft", data=data, model=TINY_TFT, validation=validation),
    ]
    ensemble = raypipe.ensemble(runs, name="both")
    assert fit_of(ensemble)["points"] == 12 * 6 and weights_of(ensemble, "quantiles") == [0, 1]
    assert_is_weighted_average(ensemble, runs, lambda run: run.predict().to_pandas())


@pytest.mark.parametrize(
    ("layout", "data"),
    [
        ("wide", {"layout": "wide", "group_ids": [], "target": None}),
        ("long", {"frequency": "observed"}),
        ("long", {"gaps": "zero", "target_version": 1}),
    ],
)
def test_other_layouts_and_calendars(tmp_path, layout, data):
    frame = walks().query("t != '2024-01-20'")
    frame = frame.pivot(index="t", columns="id", values="y").reset_index() if layout == "wide" else frame
    runs = [member(tmp_path, name, frame, shift, data) for name, shift in (("low", -30), ("high", 10))]
    ensemble = raypipe.ensemble(runs, name="both")
    assert weights_of(ensemble, "median") == [0.25, 0.75]
    assert len(assert_is_weighted_average(ensemble, runs, lambda run: run.forecast(frame, ORIGIN), MEDIAN)) == 12 * 3


def test_a_new_series_is_forecast_if_all_members_begin_it_together(tmp_path):
    window = {"min_encoder_length": 0, "max_encoder_length": 4, "max_prediction_length": 3}
    frame = walks(steps=43).assign(price=1.0)
    frame["y"] = frame.y.where(frame.t < "2024-02-10")
    data = {"normalize": "series", "time_varying_known_reals": ["price"]}
    runs = [member(tmp_path, "own", frame, window=window), member(tmp_path, "tft", data=data, window=window)]
    days = {"new": pd.date_range("2024-02-10", periods=3), "early": pd.date_range("2024-02-08", periods=3)}
    new = [pd.DataFrame({"id": name, "t": times, "price": 1.0}) for name, times in days.items()]
    forecasts = raypipe.ensemble(runs, name="both").predict(data=pd.concat([frame, *new]))
    assert "new" in set(forecasts.to_pandas().id) and forecasts.skipped.id.tolist() == ["early"]


def test_the_weights_do_not_depend_on_the_tasks(tmp_path, monkeypatch):
    runs = [member(tmp_path, "low", shift=-2), member(tmp_path, "high", shift=1)]
    whole = fit_of(raypipe.ensemble(runs, name="whole"))
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 1000)
    split = fit_of(raypipe.ensemble(runs, name="split"))
    assert split["points"] == whole["points"] and split["scores"] == pytest.approx(whole["scores"])


def test_a_very_long_series_cannot_be_scaled_anew_for_two_transformations(ensemble, monkeypatch):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 400)
    with pytest.raises(InputError, match=r"item='11'\) is very long, and a member has not trained on it"):
        ensemble.predict(origin=ORIGIN)


def test_a_very_long_series_is_read_as_far_back_as_any_member_looks(tmp_path, monkeypatch):
    runs = [
        member(tmp_path, "own", walks(1, 300)),
        member(tmp_path, "tft", data={"lags": {"y": [100]}, "normalize": "series"}, model=TINY_TFT),
    ]
    ensemble = raypipe.ensemble(runs, name="both")
    whole = ensemble.predict().to_pandas()
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 400)
    monkeypatch.setattr(tiles, "TILE_STEPS", 16)
    pd.testing.assert_frame_equal(ensemble.predict().to_pandas(), whole)


@pytest.mark.slow
def test_it_is_fitted_and_forecasts_on_ray_with_a_module_that_no_task_can_import(tmp_path, shared_cluster):
    class Local(LastValue):
        pass

    runs = [member(tmp_path, "low", model={"kind": Local, "shift": -30}), member(tmp_path, "high", shift=10)]
    ensemble = raypipe.ensemble(runs, name="both")
    assert weights_of(ensemble, "median") == [0.25, 0.75]
    pd.testing.assert_frame_equal(ensemble.predict().to_pandas(), ensemble.forecast(walks()))
