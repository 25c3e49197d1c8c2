"""Collects the distinct labels of a table's training rows, in an order that does not depend on the files."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe import limits
from raypipe.dataset.encoders import Encoders, labels_not_in
from raypipe.dataset.gather import Buckets, rows_per_task
from raypipe.dataset.holdout import Holdout
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.job.data import DataSettings
from raypipe.job.labels import class_target
from raypipe.storage.batch_files import join_into_tables

Vocabularies = dict[str, pa.Array]  # by column

_NO_LABELS = pa.array([], pa.large_string())


def fit_vocabularies(
    data: DataSettings,
    buckets: Buckets,
    tasks: list[range],
    holdout: Holdout,
    inherited: Encoders | None,
    executor: Executor,
) -> Vocabularies:
    """List each categorical's labels, sorted. Those of `inherited` keep their places, and new ones follow them."""
    if not data.categoricals:
        return {}
    work = partial(_labels_of_buckets, buckets=buckets, data=data, holdout=holdout)
    target = class_target(data)
    vocabularies = {}
    for name, labels in _merge(executor.map("fit", work, tasks, thread_safe=True), data).items():
        known = inherited.vocabularies[name] if inherited else _NO_LABELS
        ordered = _sort_classes(labels) if name == target else labels.sort()
        vocabularies[name] = pa.concat_arrays([known, labels_not_in(ordered, known)])
        _require_few_labels(name, len(vocabularies[name]), data)
    if target and len(vocabularies[target]) == 1:
        raise InputError(
            f"Every training row has the class {vocabularies[target][0].as_py()!r} in {target!r}, and a classifier "
            "needs two. Check data.target, the filters, and what is held out."
        )
    return vocabularies


def _labels_of_buckets(bucket_numbers: range, buckets: Buckets, data: DataSettings, holdout: Holdout) -> Vocabularies:
    columns = ["hash", "time", "target", *(f"label:{name}" for name in data.categoricals)]
    batches = (pa.table(batch.select(columns)) for bucket in bucket_numbers for batch in buckets.batches(bucket))
    return _merge(
        (_training_labels(rows, data, holdout) for rows in join_into_tables(batches, rows_per_task(data))), data
    )


def _training_labels(rows: pa.Table, data: DataSettings, holdout: Holdout) -> Vocabularies:
    training = rows.filter(~np.isnan(rows["target"].to_numpy()) & ~holdout.takes(rows))
    return {
        name: pc.unique(training[f"label:{name}"].cast(pa.large_string())).drop_null() for name in data.categoricals
    }


def _merge(parts: Iterable[Vocabularies], data: DataSettings) -> Vocabularies:
    merged = dict.fromkeys(data.categoricals, _NO_LABELS)
    for part in parts:
        for name, labels in part.items():
            merged[name] = pc.unique(pa.concat_arrays([merged[name], labels]))
            _require_few_labels(name, len(merged[name]), data)
    return merged


def _sort_classes(classes: pa.Array) -> pa.Array:
    """Sort numbers by their value, so that the classes 0 to 10 are their own codes. Anything else is sorted as text."""
    classes = classes.sort()
    with suppress(pa.ArrowInvalid):
        return classes.take(pc.sort_indices(classes.cast(pa.float64())))
    return classes


def _require_few_labels(name: str, count: int, data: DataSettings) -> None:
    if name == class_target(data) and count > limits.CLASSES:
        raise InputError(
            f"The target {name!r} has more than {limits.CLASSES:,} classes. Merge the rare ones. If it holds amounts, "
            "choose a loss for numbers, and leave it out of data.categoricals."
        )
    if count > limits.LABELS:
        raise InputError(f"{name!r} has more than {limits.LABELS:,} labels. Remove it from data.categoricals.")
