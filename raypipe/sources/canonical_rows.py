"""Puts rows into one canonical form, whatever formats, layout and types the files use.

The rows of series have these columns:

- `hash`: the hash of the series key
- `time`: an integer, or microseconds
- `target`, `weight` and `file`
- `target:<name>` for each of several targets. `target` then only marks the rows without any, in which it is NaN
- `label:<name>` for each id or categorical: dictionary-encoded text
- `real:<name>` for each real: NaN where it is missing

A table's rows have the `hash` of all their values, and `features` and `targets` as lists. The features are the numeric
ones, if it has any. A class is a label like any other, and stands in `targets` as 0.
"""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.hashing import hash_keys, hash_values, mix
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.job.labels import class_target
from raypipe.sources.columns import label_columns
from raypipe.sources.convert import Converter
from raypipe.sources.text import null_where


def canonical_rows(converter: Converter, data: DataSettings, file: int = -1) -> pa.Table:
    """Convert a batch to the canonical form. `file` is the number of the part that it was read from."""
    if data.layout == "table":
        return _table_rows(converter, data, table_labels(converter, data))
    ids = data.group_ids
    labels = {name: (converter.id_text if name in ids else converter.text)(name) for name in label_columns(data)}
    return _series_rows(converter, data, labels, file)


def _series_rows(converter: Converter, data: DataSettings, labels: dict[str, pa.Array], file: int) -> pa.Table:
    row_count = converter.batch.num_rows
    time = converter.times(data.time_column)
    targets = {f"target:{name}": converter.numbers(name) for name in data.target_columns}
    columns = {
        "hash": hash_keys([labels[name] for name in data.group_ids], row_count),
        "time": time,
        "target": reduce(np.fmax, targets.values()),
        "file": np.full(row_count, file, np.int32),
    }
    if data.has_several_targets:
        columns |= targets
    for name, column in labels.items():
        columns[f"label:{name}"] = column
    for name in Inputs.of(data).reals:
        columns[f"real:{name}"] = time.to_numpy().astype(float) if name == data.time_name else converter.numbers(name)
    if data.weight:
        columns["weight"] = converter.weights(data.weight, has_target=~np.isnan(columns["target"]))
    return pa.table(columns)


def table_labels(converter: Converter, data: DataSettings) -> dict[str, pa.Array]:
    """Return a table's ids and categoricals as text. An empty label is missing, as it is in a CSV file."""
    labels = {name: converter.text(name) for name in label_columns(data)}
    for name in data.categoricals:
        if pc.any(pc.equal(labels[name].dictionary, "")).as_py():
            text = labels[name].dictionary_decode()
            labels[name] = null_where(text, pc.equal(text, "")).dictionary_encode()
    return labels


def _table_rows(converter: Converter, data: DataSettings, labels: dict[str, pa.Array]) -> pa.Table:
    row_count = converter.batch.num_rows
    time = converter.times(data.time_column, exact=False) if data.time else pa.array(np.zeros(row_count, np.int64))
    features = converter.matrix(data.features)  # [row, feature]
    if class_target(data):
        targets = np.where(labels[data.target_column].is_valid(), 0.0, np.nan)[:, None]
    else:
        targets = np.stack([converter.numbers(name) for name in data.targets], axis=1)  # [row, target]
    target = np.fmax.reduce(targets, axis=1)  # [row], NaN only where all targets are missing
    weight = converter.weights(data.weight, has_target=~np.isnan(target)) if data.weight else np.ones(row_count)

    hashes = hash_keys([label.cast(pa.large_string()).fill_null("\0") for label in labels.values()], row_count)
    for values in (features, targets, weight[:, None], time.to_numpy()[:, None]):
        hashes = mix(hashes ^ hash_values(values))

    columns = {"hash": hashes, "time": time, "target": target, "weight": weight}
    for name, column in labels.items():
        columns[f"label:{name}"] = column
    if data.features:
        columns["features"] = as_lists(features)
    columns["targets"] = as_lists(targets)
    return pa.table(columns)


def as_lists(matrix: np.ndarray) -> pa.FixedSizeListArray:
    """Turn an array of [row, value] into a table's `features` or `targets` column."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def lists_to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Return a table's `features` or `targets` column as an array of [row, value]."""
    values = column.combine_chunks().flatten().to_numpy()
    return np.asarray(values.reshape(len(column), column.type.list_size))
