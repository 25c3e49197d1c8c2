"""What a model of several targets is fed."""

import numpy as np
import pandas as pd
import pytest

from raypipe import InputError, Job
from raypipe.dataset import gather, tiles
from raypipe.dataset.cache_key import cache_key
from raypipe.dataset.target.axis import split_batch
from raypipe.dataset.target.derived_inputs import model_inputs
from tests.helpers import Prepared, assert_same_arrays, job_settings, predict_here
from tests.targets.shops import IDS, ORIGIN, TARGETS, shops_frame, shops_job

OF_TARGET = ("past_target", "past_observed", "scale", "target_scale", "target", "scaled_target", "weight")


def sorted_windows(prepared, split="training"):
    batch = prepared.windows(split)
    order = np.lexsort((batch["origin"], list(map(str, prepared.keys(batch)))))
    return {name: values[order] for name, values in batch.items() if name != "series"}


@pytest.mark.parametrize(
    "data",
    [
        {"normalize": "window"},
        {"normalize": "series", "transformation": "log1p"},
        {"normalize": "none", "gaps": "zero"},
        {"normalize": "series", "duplicates": "sum"},
    ],
)
def test_each_target_has_the_windows_and_the_profile_that_it_would_have_alone(tmp_path, data):
    frame = shops_frame(has_gaps=False)
    frame["margin"] = frame.margin.abs()
    frame.loc[frame.date.isin(pd.to_datetime(["2024-01-25", "2024-01-26"])), "sales"] = np.nan
    frame.loc[frame.date.isin(pd.to_datetime(["2024-01-26", "2024-01-30", "2024-02-08"])), "margin"] = np.nan
    if "duplicates" in data:
        frame = pd.concat([frame, frame[::5]])
    data = data | {"time_varying_known_reals": [], "time_varying_unknown_reals": [], "season": 7}
    both = Prepared(shops_job(frame, tmp_path, data))
    columns = model_inputs(both.job, both.manifest.profile).varying_reals
    batches = split_batch(sorted_windows(both), 2)
    for target, batch, profile in zip(TARGETS, batches, both.manifest.profile.by_target(), strict=True):
        alone = Prepared(shops_job(frame, tmp_path, data | {"target": target}))
        expected = sorted_windows(alone)
        assert profile == alone.manifest.profile
        shared = np.isin(batch["origin"], expected["origin"])  # the other target may reach further
        for name in OF_TARGET:
            np.testing.assert_allclose(batch[name][shared], expected[name], rtol=1e-6, atol=1e-6, err_msg=name)
        own_columns = [columns.index(name) for name in model_inputs(alone.job, profile).varying_reals]
        np.testing.assert_allclose(batch["past_real"][shared][..., own_columns], expected["past_real"], atol=1e-6)


def test_a_target_that_a_series_lacks_has_no_weight_and_is_counted(tmp_path):
    frame = shops_frame()
    prepared = Prepared(shops_job(frame, tmp_path, {"normalize": "series", "lags": {"margin": [4]}}))
    batch = prepared.windows("training")
    assert all(np.isfinite(values).all() for values in batch.values())
    sales, margin = split_batch(batch, 2)
    lacks_margin = np.array([key == ("shop-1", "10") for key in prepared.keys(batch)])
    assert sales["weight"][lacks_margin].any() and not margin["weight"][lacks_margin].any()
    assert (margin["scale"][lacks_margin] == prepared.manifest.profile.others[0].typical_level).all()
    counts = {name: finding.count for name, finding in prepared.manifest.report.findings.root["missing_target"].items()}
    assert counts == frame[TARGETS].isna().sum().to_dict()


@pytest.mark.parametrize("normalize", ["series", "window"])
def test_no_target_from_the_origin_on_reaches_training_or_a_forecast(tmp_path, normalize):
    frame = shops_frame()
    other = frame.copy()
    other.loc[other.date >= ORIGIN, TARGETS] = [-3.5, 1e7]  # also where a target was missing
    data = {"normalize": normalize, "season": 7, "lags": {"sales": [1, 3], "margin": [2]}}
    first, second = (Prepared(shops_job(each, tmp_path, data)) for each in (frame, other))
    assert_same_arrays(first.windows("training"), second.windows("training"))
    assert first.cache.encoders().to_json() == second.cache.encoders().to_json()

    run = first.save_untrained_model()
    expected, _ = predict_here(run, tmp_path / "first", frame, ORIGIN)
    pd.testing.assert_frame_equal(predict_here(run, tmp_path / "second", other, ORIGIN)[0], expected)
    other.loc[other.date == "2024-02-06", "margin"] = 5e4
    assert not predict_here(run, tmp_path / "third", other, ORIGIN)[0].mean_sales.equals(expected.mean_sales)


def test_series_that_come_in_tiles_have_the_same_windows_and_forecasts(tmp_path, monkeypatch):
    frame, data = shops_frame(), {"normalize": "series", "lags": {"margin": [4]}}
    whole = Prepared(shops_job(frame, tmp_path, data))
    run, with_new_series = whole.save_untrained_model(), pd.concat([frame, frame[:40].assign(shop="new")])
    expected, _ = predict_here(run, tmp_path / "whole", with_new_series, ORIGIN)
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 500)
    monkeypatch.setattr(tiles, "TILE_STEPS", 8)
    tiled = Prepared(shops_job(frame, tmp_path, data))
    assert all(block.name.startswith("long") for block in tiled.manifest.blocks)
    assert tiled.manifest.report.findings == whole.manifest.report.findings
    windows = sorted_windows(tiled)
    for name, values in sorted_windows(whole).items():
        np.testing.assert_allclose(windows[name], values, rtol=1e-5, atol=1e-5, err_msg=name)
    found, _ = predict_here(run, tmp_path / "tiled", with_new_series, ORIGIN)
    pd.testing.assert_frame_equal(*(each.sort_values([*IDS, "date"], ignore_index=True) for each in (found, expected)))


def test_a_filter_on_an_unknown_input_applies_to_each_row_that_has_any_target(tmp_path):
    frame = shops_frame()
    data = {"filters": {"visits": {"max": 500}}}
    run = Prepared(shops_job(frame, tmp_path, data)).save_untrained_model()
    row = frame.index[(frame.area == 102) & (frame.date == "2024-02-05")]  # it has sales, and no margin
    frame.loc[row, "visits"] = 1000
    filtered, _ = predict_here(run, tmp_path / "filtered", frame, ORIGIN)
    pd.testing.assert_frame_equal(filtered, predict_here(run, tmp_path / "dropped", frame.drop(row), ORIGIN)[0])


def test_a_list_of_one_target_is_that_target(tmp_path):
    listed, named = (Job(**job_settings(tmp_path, "x", data={"target": target})) for target in (["sales"], "sales"))
    assert listed == named and cache_key(listed, "", 3) == cache_key(named, "", 3)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": {"kind": "patch"}}, "model.kind: patch does not support several targets"),
        ({"model": {"kind": "jobs.own_module:StepModel"}}, "does not support several targets"),
        ({"data": {"gaps": "split"}}, "gaps: split is for one target"),
        ({"data": {"target_version": 1}}, "several targets need target_version: 2"),
        ({"data": {"target_weights": {"margins": 2}}}, "target_weights names 'margins'"),
        ({"data": {"target_weights": {"margin": 0}}}, "target_weights: got 0"),
        ({"data": {"target": "sales", "target_weights": {"sales": 2}}}, "target_weights is for several targets"),
        ({"data": {"time_varying_known_reals": ["margin"]}}, "the target 'margin' is in time_varying_known_reals"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, sections, message):
    settings = job_settings(tmp_path, "x", data={"target": TARGETS} | sections.get("data", {}))
    with pytest.raises(InputError, match=message):
        Job(**settings | {"model": sections.get("model", {})})


@pytest.mark.parametrize(
    ("change", "data", "message"),
    [
        (lambda frame: frame.drop(columns="margin"), {}, "no column 'margin', which data.target names"),
        (lambda frame: frame.assign(margin=np.nan), {}, "'margin' is empty in every training row"),
        (lambda frame: frame.assign(margin=frame.margin.mask(frame.index == 9)), {"gaps": "error"}, "no 'margin'"),
        (lambda frame: frame, {"transformation": "log1p"}, "The target 'margin' is -"),
    ],
)
def test_wrong_data_is_refused_by_the_name_of_its_target(tmp_path, change, data, message):
    with pytest.raises(InputError, match=message):
        Prepared(shops_job(change(shops_frame(has_gaps=False)), tmp_path, data))
