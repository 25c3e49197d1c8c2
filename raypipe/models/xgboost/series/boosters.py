"""The two boosters of a model of series, one for the quantiles and one for the mean: their settings and their use."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from raypipe.dataset.packing import Arrays
from raypipe.job import Job
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.booster import BEST_ROUND, booster_parameters, from_weights, importances, named_export
from raypipe.models.xgboost.series.features import Features
from raypipe.models.xgboost.series.settings import OWN_KEYS, SeriesSettings

QUANTILES, MEAN = "quantiles", "mean"  # the boosters' names in the weights

_ONLY_OF_THE_MEAN = ("objective", "eval_metric", "base_score", "tweedie_variance_power", "huber_slope")
_TWEEDIE_POWER = 1.1


def series_parameters(job: Job, objective: str) -> dict[str, dict[str, Any]]:
    """Collect the parameters of each booster. That of the quantiles comes first, since its loss is the run's."""
    settings = SeriesSettings.of(job)
    given = {key: value for key, value in booster_parameters(job).items() if key not in OWN_KEYS}
    of_mean = given | {"objective": objective}
    if objective == "reg:tweedie":
        of_mean.setdefault("tweedie_variance_power", _TWEEDIE_POWER)
    shared = {key: value for key, value in given.items() if key not in _ONLY_OF_THE_MEAN}
    return {QUANTILES: shared | {"objective": "reg:quantileerror", "quantile_alpha": settings.quantiles}, MEAN: of_mean}


def training_warnings(features: Features, sampled_points: int, points: int) -> list[str]:
    """List what the trees of a new run will not see or obey."""
    settings, warnings = SeriesSettings.of(features.job), []
    if sampled_points < points:
        warnings.append(
            f"The trees learn from {sampled_points:,} of {points:,} points. To use more, raise model.max_rows."
        )
    if features.unused_statics:
        warnings.append(
            f"The trees leave out {', '.join(features.unused_statics)}. To use a static with that many labels, "
            f"raise model.max_static_labels from {settings.max_static_labels:,}."
        )
    if (settings.model_extra or {}).get("monotone_constraints"):
        warnings.append(
            "Only the column `mean` obeys model.monotone_constraints. The median and the quantiles may not."
        )
    return warnings


def features_of(saved: SavedModel) -> Features:
    """Return the features that the model was trained on."""
    return Features.of(saved.job, saved.encoders, saved.card.grid)


def load_booster(saved: SavedModel, name: str) -> xgboost.Booster:
    """Load one booster's trees, up to its own best round under `validation.keep: best`."""
    booster = xgboost.Booster(model_file=from_weights(saved.weights, name))
    if name == QUANTILES:
        return booster[: saved.card.weights_step]
    best_round = booster.attr(BEST_ROUND)
    return booster[: int(best_round)] if best_round and saved.job.validation.keep == "best" else booster


def make_predictor(saved: SavedModel) -> Callable[[Arrays], np.ndarray]:
    """Load the boosters, and return a function from windows to [window, horizon, (each quantile, mean)]."""
    features, boosters = features_of(saved), [load_booster(saved, name) for name in (QUANTILES, MEAN)]
    horizon = saved.job.window.max_prediction_length

    def predict(batch: Arrays) -> np.ndarray:
        steps = np.tile(np.arange(horizon), (len(batch["past_target"]), 1))
        rows = features.rows(batch, steps)
        matrix = rows.features.reshape(steps.size, -1)
        outputs = [booster.inplace_predict(matrix).reshape(*steps.shape, -1) for booster in boosters]
        return np.asarray(rows.baseline[..., None] + rows.unit[..., None] * np.concatenate(outputs, axis=-1))

    return predict


def export_booster(saved: SavedModel, name: str) -> bytes:
    """Make the content of a file that xgboost loads. Its attribute `categories` lists each feature's labels by code."""
    booster, features = load_booster(saved, name), features_of(saved)
    columns = features.inputs.categoricals
    labels = {each: saved.encoders.vocabularies[features.inputs.source_of(each)].to_pylist() for each in columns}
    booster.set_attr(categories=json.dumps(labels))
    return named_export(booster, list(features.describe()))


def importances_of_mean(saved: SavedModel) -> pd.DataFrame:
    """List the features by their importance to the trees of the mean."""
    return importances(load_booster(saved, MEAN), list(features_of(saved).describe()))
