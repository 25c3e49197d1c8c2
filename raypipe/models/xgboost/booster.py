"""The booster: its parameters, its form as a run's weights, its predictions and its exports."""

import json
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import ArrayLike

from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError, suggest
from raypipe.job import Job
from raypipe.job.labels import class_target
from raypipe.job.values import as_list
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.labels import label_attributes, with_both_classes
from raypipe.storage.spreadsheet_csv import csv_file

OF_TABLE = "booster"  # the name of a table's only booster in the weights
BEST_ROUND = "best_round"  # an attribute of a booster that is validated by a loss of its own

_HIGHER_IS_BETTER = ("auc", "map", "ndcg", "pre", "ams", "interval-regression-accuracy")  # prefixes of metrics
_LABELS_FOR_ANY_OBJECTIVE = [[0.25], [0.5], [0.75], [1.0]]  # [row, target]
_TIME_AND_SOURCE_FILE = re.compile(r"^\[[\d:]+\].*?:\d+: ")  # at the start of xgboost's messages
_REFUSED_IN_FEATURE_NAMES = re.compile(r"[\[\]<]")


def booster_parameters(job: Job) -> dict[str, Any]:
    """Collect xgboost's parameters from the job's `model` and `train` sections.

    Each round gets its own seed, so that a resumed run samples as an uninterrupted one does.
    """
    from_train = {"eta": job.train.learning_rate, "seed": job.train.seed, "seed_per_iteration": True}
    return job.model.model_dump(exclude={"kind"}) | from_train


def format_constraints(parameters: dict[str, Any], features: list[str]) -> dict[str, str]:
    """Format the constraints among the parameters. xgboost needs features by number, as matrices have no names."""
    formatted = {}

    signs = parameters.get("monotone_constraints")
    if isinstance(signs, dict):
        sign_by_number = {_feature_number(feature, features): sign for feature, sign in signs.items()}
        signs = [sign_by_number.get(number, 0) for number in range(len(features))]
    if isinstance(signs, list):
        formatted["monotone_constraints"] = f"({','.join(map(str, signs))})"

    groups = parameters.get("interaction_constraints")
    if isinstance(groups, list):
        numbered_groups = []
        for group in groups:
            numbered_groups.append([_feature_number(feature, features) for feature in as_list(group)])
        formatted["interaction_constraints"] = json.dumps(numbered_groups)
    return formatted


def _feature_number(feature: Any, features: list[str]) -> int:
    """Find the position of a feature that a constraint gives by name or by number."""
    if feature in features:
        return features.index(feature)
    if feature in range(len(features)):
        return int(feature)
    advice = suggest(str(feature), features, "features")
    raise InputError(f"A constraint under `model` names {feature!r}, which is no feature. {advice}")


def boost_one_round(booster: xgboost.Booster, matrix: xgboost.DMatrix, done: int, learning_rate: float) -> None:
    """Train one more round, after the `done` rounds that the booster has."""
    # The tree updater keeps random state that no checkpoint holds. Changing the method and back makes a new updater.
    booster.set_param({"tree_method": "approx"})
    booster.save_config()
    booster.set_param({"tree_method": "hist", "eta": learning_rate})
    booster.update(matrix, done)


def as_weights(boosters: dict[str, xgboost.Booster]) -> Arrays:
    """Serialise each booster as one array of bytes, so that they are stored like a network's weights."""
    return {name: np.frombuffer(booster.save_raw("ubj"), np.uint8) for name, booster in boosters.items()}


def from_weights(weights: Arrays, name: str = OF_TABLE) -> bytearray | None:
    """Turn stored weights into the `model_file` of an `xgboost.Booster`. A new run has none."""
    return bytearray(weights[name]) if weights else None


def last_metric(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> tuple[str, float]:
    """Evaluate the booster on the rows of all workers. Return the name and value of the last of its metrics."""
    last_result = booster.eval_set([(matrix, "rows")]).split()[-1]  # such as "rows-rmse:0.25"
    name, _, value = last_result.removeprefix("rows-").rpartition(":")
    if not np.isfinite(float(value)):
        raise InputError(f"xgboost's {name} is {value}. Choose a model.eval_metric and objective that suit the target.")
    return name, float(value)


def shorten_xgboost_error(error: Exception) -> str:
    """Shorten xgboost's message for users: one line, without the time, the source file and the stack trace."""
    message = _TIME_AND_SOURCE_FILE.sub("", str(error)).partition("Stack trace")[0]
    return " ".join(message.split()).rstrip(".")


def check_parameters(job: Job) -> None:
    """Raise InputError if xgboost refuses or ignores a key under `model`, or if the keys do not suit a forecast."""
    labels = np.tile(_LABELS_FOR_ANY_OBJECTIVE, len(job.data.targets))
    settings = booster_parameters(job)
    has_classes = class_target(job.data) is not None
    if has_classes:  # two, since the real ones are not known yet
        labels = labels.round()
        settings["num_class"] = 2 if settings["objective"] == "multi:softprob" else 0
    if try_parameters(settings, labels) != labels.size and not has_classes:
        raise InputError("model.objective gives several values for a target, and a forecast has one. Choose another.")


def try_parameters(settings: dict[str, Any], labels: ArrayLike = _LABELS_FOR_ANY_OBJECTIVE) -> int:
    """Train one round on made-up rows, since xgboost only warns of a parameter that it does not know.

    Returns the number of values that it then predicts. Raises InputError if a parameter or the metric is of no use.
    """
    matrix = xgboost.DMatrix(np.eye(len(_LABELS_FOR_ANY_OBJECTIVE)), labels)
    settings = settings | {"validate_parameters": True, "nthread": 1}
    for key in ("monotone_constraints", "interaction_constraints"):  # these depend on the real features
        settings.pop(key, None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            booster = xgboost.train(settings, matrix, num_boost_round=1)
            metric, _ = last_metric(booster, matrix)
        except (xgboost.core.XGBoostError, ValueError, TypeError) as error:
            raise InputError(
                f"xgboost refuses the settings under `model`: {shorten_xgboost_error(error)}. Correct them."
            ) from None
    for warning in caught:
        unused = re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message))
        if unused:
            raise InputError(f"xgboost has no use for {unused[1]} under `model`. Check the spelling, or remove it.")
    if metric.startswith(_HIGHER_IS_BETTER) and not metric.startswith("mape"):
        raise InputError(f"The metric {metric} rises as a model improves. End model.eval_metric with one that falls.")
    return int(booster.predict(matrix).size)


def _load_booster(saved: SavedModel) -> xgboost.Booster:
    """Load the trees up to the best round. The weights hold all rounds, also those after it."""
    return xgboost.Booster(model_file=from_weights(saved.weights))[: saved.card.weights_step]


def make_predictor(saved: SavedModel) -> Callable[[Arrays], np.ndarray]:
    """Load the booster, and return a function from a batch to its predictions, [row, target or class]."""
    booster = _load_booster(saved)
    has_classes = class_target(saved.job.data) is not None

    def predict(batch: Arrays) -> np.ndarray:
        features = batch["features"]  # [row, feature]
        predictions = booster.inplace_predict(features).reshape(len(features), -1)
        return with_both_classes(predictions) if has_classes else predictions

    return predict


def export_model(saved: SavedModel) -> bytes:
    """Make the content of a table's `model.ubj`."""
    booster = _load_booster(saved)
    booster.set_attr(**label_attributes(saved.job, saved.encoders))
    return named_export(booster, saved.features)


def named_export(booster: xgboost.Booster, features: list[str]) -> bytes:
    """Make the content of a file that xgboost loads. It has the features' names if xgboost accepts them all."""
    if not any(_REFUSED_IN_FEATURE_NAMES.search(name) for name in features):
        booster.feature_names = features
    return bytes(booster.save_raw("ubj"))


def export_importances(saved: SavedModel) -> bytes:
    """Make the CSV file of the importances of a table's features."""
    return importances_csv(importances(_load_booster(saved), saved.features))


def importances(booster: xgboost.Booster, features: list[str]) -> pd.DataFrame:
    """List xgboost's measures of each feature's importance, with the highest total gain first."""
    table = pd.DataFrame({"feature": features})
    for importance_type in ("total_gain", "gain", "weight", "cover"):
        scores = booster.get_score(importance_type=importance_type)
        table[importance_type] = [scores.get(f"f{number}", 0.0) for number in range(len(table))]
    return table.sort_values("total_gain", ascending=False, kind="stable")


def importances_csv(table: pd.DataFrame) -> bytes:
    """Write the result of `importances` for a spreadsheet."""
    return csv_file(list(table.columns), table.itertuples(index=False))
