"""Puts rows into one canonical form, whatever formats, layout and types the files use.

The rows of series have these columns:

- `hash`: the hash of the series key
- `time`: an integer, or microseconds
- `target`, `weight` and `file`
- `target:<name>` for each of several targets. `target` then only marks the rows without any, in which it is NaN
- `label:<name>` for each id or categorical: dictionary-encoded text
- `real:<name>` for each real: NaN where it is missing

A table's rows have the `hash` of all their values, and `features` and `targets` as lists.
"""

from functools import reduce

import numpy as np
import pyarrow as pa

from raypipe.hashing import hash_keys, hash_values, mix
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.sources.columns import label_columns
from raypipe.sources.convert import Converter


def canonical_rows(converter: Converter, data: DataSettings, file: int = -1) -> pa.Table:
    """Convert a batch to the canonical form. `file` is the number of the part that it was read from."""
    series_ids = [] if data.layout == "table" else data.group_ids
    labels = {name: (converter.id_text if name in series_ids else converter.text)(name) for name in label_columns(data)}
    if data.layout == "table":
        return _table_rows(converter, data, labels)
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


def _table_rows(converter: Converter, data: DataSettings, labels: dict[str, pa.Array]) -> pa.Table:
    row_count = converter.batch.num_rows
    time = converter.times(data.time_column, exact=False) if data.time else pa.array(np.zeros(row_count, np.int64))
    features = converter.matrix(data.features)  # [row, feature]
    targets = np.stack([converter.numbers(name) for name in data.targets], axis=1)  # [row, target]
    target = np.fmax.reduce(targets, axis=1)  # [row], NaN only where all targets are missing
    weight = converter.weights(data.weight, has_target=~np.isnan(target)) if data.weight else np.ones(row_count)

    hashes = hash_keys([label.cast(pa.large_string()).fill_null("\0") for label in labels.values()], row_count)
    for values in (features, targets, weight[:, None], time.to_numpy()[:, None]):
        hashes = mix(hashes ^ hash_values(values))

    columns = {"hash": hashes, "time": time, "target": target, "weight": weight}
    for name, column in labels.items():
        columns[f"label:{name}"] = column
    columns["features"] = _as_lists(features)
    columns["targets"] = _as_lists(targets)
    return pa.table(columns)


def _as_lists(matrix: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def lists_to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Return a table's `features` or `targets` column as an array of [row, value]."""
    values = column.combine_chunks().flatten().to_numpy()
    return np.asarray(values.reshape(len(column), column.type.list_size))
