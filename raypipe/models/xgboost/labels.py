"""What xgboost needs to know of a table's labels, and what its export says of them."""

import json
from typing import Any

import numpy as np

from raypipe.dataset.encoders import Encoders
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.labels import categorical_inputs, class_target


def table_feature_types(job: Job, features: list[str]) -> list[str] | None:
    """Give each feature its type in xgboost: `c` for codes of labels and `q` for numbers. None means all numbers."""
    categoricals = set(categorical_inputs(job.data))
    return ["c" if name in categoricals else "q" for name in features] if categoricals else None


def class_parameters(job: Job, encoders: Encoders) -> dict[str, Any]:
    """Return the parameters that follow from the classes of the training rows, if the target has any."""
    target = class_target(job.data)
    if target is None:
        return {}
    settings, classes = job.model.model_dump(), encoders.vocabularies[target]
    found = f"{target!r} has {len(classes):,} classes in the training rows, such as {classes[:5].to_pylist()}"
    if settings["objective"] == "binary:logistic" and len(classes) > 2:
        raise InputError(f"{found}, and binary:logistic takes two. Set model.objective to multi:softprob.")
    if settings.get("num_class", len(classes)) != len(classes):
        raise InputError(f"{found}, and model.num_class is {settings['num_class']}. Remove it: raypipe counts them.")
    return {"num_class": 0 if settings["objective"] == "binary:logistic" else len(classes)}  # 0 is xgboost's default


def with_both_classes(predictions: np.ndarray) -> np.ndarray:
    """Return probabilities [row, class]. Of two classes, `binary:logistic` gives only that of the second."""
    if predictions.shape[1] > 1:
        return predictions
    return np.hstack([1 - predictions.astype(np.float64), predictions])


def label_attributes(job: Job, encoders: Encoders) -> dict[str, str]:
    """Make the attributes of an exported booster that list the labels and the classes by their codes, as JSON."""
    attributes = {}
    categories = {name: encoders.vocabularies[name].to_pylist() for name in categorical_inputs(job.data)}
    if categories:
        attributes["categories"] = json.dumps(categories)
    target = class_target(job.data)
    if target:
        attributes["classes"] = json.dumps(encoders.vocabularies[target].to_pylist())
    return attributes
