"""Guesses which columns of a table hold labels, and whether its target holds classes."""

import pandas as pd

from raypipe.guessing.clues import has_dates, split_words
from raypipe.guessing.given import Given
from raypipe.guessing.sample import Sample
from raypipe.job.labels import LabelModelSettings
from raypipe.job.values import as_list

_CLASS_NAMES = (["target"], ["y"], ["label"], ["class"])  # as `split_words` gives them
_CLASS_LOSSES = (None, "cross_entropy", "binary:logistic", "multi:softprob")
_MAX_LABELS = 10_000
_MIN_ROWS_PER_LABEL = 2  # with fewer, it is an id or free text


def _model_takes_labels(given: Given) -> bool:
    return issubclass(given.model("table"), LabelModelSettings)


def find_label_columns(sample: Sample, candidates: list[str], given: Given) -> list[str]:
    """Choose the columns of text whose values repeat. If the user has listed the inputs, only those may be chosen."""
    if not _model_takes_labels(given):
        return []
    if "categoricals" in given.data:
        return [name for name in candidates if name in map(str, as_list(given.data["categoricals"]))]
    texts = [name for name in candidates if holds_text(sample, name)]
    if "features" in given.data:
        return [name for name in texts if name in map(str, as_list(given.data["features"]))]
    max_labels = min(_MAX_LABELS, len(sample.frame) / _MIN_ROWS_PER_LABEL)
    return [name for name in texts if 1 < sample.frame[name].nunique(dropna=False) <= max_labels]


def find_named_classes(labels: list[str]) -> str | None:
    """Find a column of labels that has the usual name of a classifier's target."""
    return next((name for name in labels if split_words(name) in _CLASS_NAMES), None)


def holds_text(sample: Sample, name: str) -> bool:
    """Tell whether a column has words, and not dates, or numbers with a stray word among them."""
    column = sample.frame.get(name)
    if column is None or name in sample.dirty_cells or not column.notna().any():
        return False
    return not pd.api.types.is_numeric_dtype(column) and not has_dates(column)


def holds_classes(sample: Sample, target: str, given: Given) -> bool:
    """Tell whether a target has words, booleans, or only 0 and 1, and the user has chosen no loss for numbers."""
    model = given.section("model")
    if target not in sample.frame or not _model_takes_labels(given):
        return False
    if model.get("loss", model.get("objective")) not in _CLASS_LOSSES:
        return False
    return holds_text(sample, target) or set(sample.frame[target].dropna().unique()) == {0, 1}
