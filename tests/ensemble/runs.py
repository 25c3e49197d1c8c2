"""Members for ensembles, all on the files in one folder."""

import json
from pathlib import Path

import pandas as pd

from raypipe import Job
from tests.helpers import write_files
from tests.results.runs import LastValue, untrained, walks

PARTS = {"median": ["prediction"], "mean": ["mean"], "quantiles": ["p10", "p90"]}


def settings_on(folder, name, frame=None, shift=0.0, data=None, **sections):
    """A job that forecasts the last value plus `shift`. The first one in a folder writes the data."""
    if not (folder / "data").exists():
        write_files(walks() if frame is None else frame, folder / "data")
    roles = {"path": str(folder / "data"), "time": "t", "target": "y", "group_ids": ["id"], "normalize": "none"}
    return {
        "name": name,
        "storage": str(folder / "runs"),
        "data": roles | (data or {}),
        "window": {"max_encoder_length": 4, "max_prediction_length": 3},
        "validation": {"length": 9},
        "model": {"kind": LastValue, "shift": shift},
        "scale": {"workers": 0},
    } | sections


def member(folder, name, *arguments, **settings):
    return untrained(Job(**settings_on(folder, name, *arguments, **settings)))


def fit_of(run):
    return json.loads((Path(run) / "ensemble.json").read_text())


def weights_of(run, part):
    return [each["weights"].get(part, 0) for each in fit_of(run)["members"]]


def assert_is_weighted_average(ensemble, members, forecast, columns=PARTS):
    """`forecast` gives a run's forecasts. Members may forecast more series than the ensemble."""
    combined = forecast(ensemble)
    keys = list(combined.columns[: combined.columns.get_loc("horizon")])
    alone = [combined[keys].merge(forecast(run), on=keys) for run in members]
    for part, names in columns.items():
        for name in names:
            pairs = zip(weights_of(ensemble, part), alone, strict=True)
            expected = sum(weight * each.get(name, each.prediction) for weight, each in pairs)
            if part == "quantiles":
                expected = expected.clip(**{"upper" if name == "p10" else "lower": combined.prediction})
            pd.testing.assert_series_equal(combined[name], expected, check_names=False, check_dtype=False, atol=1e-4)
    return combined
