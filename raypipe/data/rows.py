"""Rows in one canonical form, whatever formats, layout and types the files use.

The columns are `hash` (of the series key), `time` (an integer, or microseconds), `target`, `weight`,
and `label:<name>` for each id or categorical (text, dictionary-encoded) and `real:<name>` for each real (NaN where
missing). A table's rows have the `hash` of all their values, and `features` and `targets` as lists.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from raypipe.data.columns import NUMERIC_ROLES, column_roles, label_columns, needed_columns
from raypipe.data.convert import Converter
from raypipe.data.filters import Selection
from raypipe.data.formats import Reading, format_called, unreadable
from raypipe.data.hashing import hash_keys, hash_values, mix
from raypipe.data.inputs import Inputs
from raypipe.data.parts import Part
from raypipe.data.wide import melted
from raypipe.errors import InputError
from raypipe.job_data import DataSettings

_FEWEST_ROWS_A_BATCH = 256  # each batch costs some time for each column


def read_batches(part: Part, data: DataSettings, selection: Selection, batch_rows: int) -> Iterator[pa.RecordBatch]:
    """The rows that pass the filters, in the files' types. Wide ones are made long."""
    series = list(part.series)
    columns = [name for name in dict.fromkeys(needed_columns(data) + series) if name not in part.partition]
    numbers = [name for name, role in column_roles(data) if role in NUMERIC_ROLES and name != data.time] + series
    rows = max(batch_rows // len(series), _FEWEST_ROWS_A_BATCH) if series else batch_rows
    reading = Reading(part.row_groups, columns, set(label_columns(data)) - {data.time, *series}, numbers, rows)

    def stored() -> Iterator[pa.RecordBatch]:
        try:
            for batch in format_called(part.format).batches(part.location, reading):
                for name, value in part.partition.items():
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                yield batch
        except (pa.ArrowException, OSError, ValueError, RuntimeError) as error:
            raise unreadable(part.location, part.format, error) from None

    for batch in melted(stored(), part, data) if series else stored():
        if (batch := selection.apply(batch)).num_rows:
            yield batch


def canonical_rows(batch: pa.RecordBatch, data: DataSettings, origin: str) -> pa.Table:
    converter = Converter(batch, origin)
    labels = {name: converter.text(name) for name in label_columns(data)}
    is_timeless = data.layout == "table" and not data.time
    time = (
        pa.array(np.zeros(len(batch), np.int64))
        if is_timeless
        else converter.times(data.time_column, exact=data.layout != "table")
    )
    ids = [] if data.layout == "table" else [(name, labels[name]) for name in data.group_ids]
    for name, column in [(data.time_column, time), *ids]:
        if column.null_count:
            raise InputError(
                f"{origin} has rows with an empty {name!r}, which belong to no series and time. "
                "Fill them in or drop them."
            )
    if data.layout == "table":
        return _table_rows(converter, data, time, labels)
    columns = {
        "hash": hash_keys([labels[name] for name in data.group_ids], batch.num_rows),
        "time": time,
        "target": converter.numbers(data.target_column),
        **{f"label:{name}": column for name, column in labels.items()},
        **{f"real:{name}": converter.numbers(name) for name in Inputs.of(data).reals},
    }
    if data.weight:
        columns["weight"] = converter.weights(data.weight, ~np.isnan(columns["target"]))
    return pa.table(columns)


def _table_rows(converter: Converter, data: DataSettings, time: pa.Array, labels: dict[str, pa.Array]) -> pa.Table:
    features = converter.matrix(data.features)
    targets = np.stack([converter.numbers(name) for name in data.targets], axis=1)
    target = np.fmax.reduce(targets, axis=1)
    weight = converter.weights(data.weight, ~np.isnan(target)) if data.weight else np.ones(len(target))
    hashes = hash_keys([each.cast(pa.large_string()).fill_null("\0") for each in labels.values()], len(target))
    for values in (features, targets, weight[:, None], time.to_numpy()[:, None]):
        hashes = mix(hashes ^ hash_values(values))
    lists = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, values in (("features", features), ("targets", targets))
    }
    ids = {f"label:{name}": column for name, column in labels.items()}
    return pa.table({"hash": hashes, "time": time, "target": target, "weight": weight, **ids, **lists})
