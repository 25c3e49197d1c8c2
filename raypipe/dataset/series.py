"""Groups rows into series, and numbers the series in an order that does not depend on the order of the rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.job.data import DataSettings
from raypipe.sources.columns import label_columns
from raypipe.timeline.grid import TimeGrid

# Stand-ins for the first and last step of a series that has none, with room to add lengths.
AFTER_ALL = 1 << 62
BEFORE_ALL = -(1 << 62)

_MAX_NUMBER_BITS = 31  # the product of two such numbers still fits into an int64


@dataclass(frozen=True)
class Labels:
    """Holds a categorical column as positions in the sorted list of its values."""

    codes: np.ndarray  # [row]; -1 is a missing value
    values: pa.Array

    @classmethod
    def of(cls, column: pa.Array) -> "Labels":
        """Convert an Arrow column, whose values are taken as text."""
        encoded = pc.dictionary_encode(column)
        values = encoded.dictionary.cast(pa.large_string())
        order = pc.sort_indices(values).to_numpy()
        ranks = np.append(np.argsort(order), -1).astype(np.int32)
        return cls(ranks[encoded.indices.fill_null(-1).to_numpy()], values.take(order))

    def __getitem__(self, positions: np.ndarray) -> "Labels":
        return Labels(self.codes[positions], self.values)

    def text(self) -> pa.Array:
        """Return each row's label as text, or null where it is missing."""
        return self.values.take(pa.array(self.codes, mask=self.codes < 0))

    def filled_from(self, other: "Labels") -> "Labels":
        """Take the other labels in the rows where these are missing."""
        if not len(self.values):
            return other
        both = Labels.of(pa.concat_arrays([self.values, other.values]))
        positions = np.where(
            self.codes >= 0, self.codes, np.where(other.codes >= 0, other.codes + len(self.values), -1)
        )
        return Labels(np.append(both.codes, np.int32(-1))[positions], both.values)

    def distinct(self) -> pa.Array:
        """Return the values that at least one row has, in sorted order."""
        counts = np.bincount(self.codes + 1, minlength=len(self.values) + 1)  # the first counts the missing values
        return self.values.filter(counts[1:] > 0)


@dataclass(frozen=True)
class SeriesRows:
    """Holds rows in any order, each with the number of its series and its step on the time grid."""

    keys: pa.Table  # one row for each series: `hash`, and `label:<name>` for each group id
    series: np.ndarray  # [row], like all below
    step: np.ndarray
    file: np.ndarray
    target: np.ndarray  # with several targets, [row, target]
    weight: np.ndarray | None
    reals: dict[str, np.ndarray]
    labels: dict[str, Labels]

    def first_step(self, rows: np.ndarray) -> np.ndarray:
        """Find each series' first step among the chosen rows. It is `AFTER_ALL` for a series that has none."""
        steps = np.full(len(self.keys), AFTER_ALL)
        np.minimum.at(steps, self.series[rows], self.step[rows])
        return steps

    def last_step(self, rows: np.ndarray) -> np.ndarray:
        """Find each series' last step among the chosen rows. It is `BEFORE_ALL` for a series that has none."""
        steps = np.full(len(self.keys), BEFORE_ALL)
        np.maximum.at(steps, self.series[rows], self.step[rows])
        return steps

    @property
    def observed(self) -> np.ndarray:
        """Mark the rows that have a target, or any of several."""
        is_present = ~np.isnan(self.target)
        return is_present if is_present.ndim == 1 else is_present.any(axis=1)

    def files_of(self, series: int, *steps: int) -> np.ndarray:
        """Find the numbers of the files to name in an error: those with rows of a series, at `steps` if given."""
        is_chosen = self.series == series
        if steps:
            is_chosen &= np.isin(self.step, steps)
        return np.unique(self.file[is_chosen])

    def without_targets_from(self, origins: np.ndarray) -> "SeriesRows":
        """Hide each series' targets from its origin on, so that a forecast cannot see them."""
        target = self.target.copy()
        target[self.step >= origins[self.series]] = np.nan
        return replace(self, target=target)


def keys_of(rows: pa.Table, data: DataSettings, positions: np.ndarray) -> pa.Table:
    """Return the series keys of the rows at these positions, in the form of `SeriesRows.keys`."""
    id_columns = [f"label:{name}" for name in data.group_ids]
    ids = {column: rows[column].take(positions).cast(pa.large_string()) for column in id_columns}
    return pa.table({"hash": rows["hash"].take(positions), **ids})


def steps_of(rows: pa.Table, data: DataSettings, grid: TimeGrid) -> np.ndarray:
    """Convert each row's time to its step on the grid."""
    what = f"A time in the column {data.time_column!r}"
    return grid.steps(rows["time"].to_numpy(), what, rows["file"].to_numpy(), are_snapped=data.snap_times != "none")


def _number_series(labels: dict[str, Labels], group_ids: list[str], row_count: int) -> np.ndarray:
    """Give each row the number of its series, counted from 0 in the order of appearance.

    Series are told apart by their ids, not by their hashes, which may collide.
    """
    series = np.zeros(row_count, np.int64)
    for name in group_ids:
        series = series * len(labels[name].values) + labels[name].codes
        # Renumber without holes at the end, and before the next product could overflow.
        if name == group_ids[-1] or series.max(initial=0) >> _MAX_NUMBER_BITS:
            series = pc.dictionary_encode(pa.array(series)).indices.to_numpy().astype(np.int64)
    return series


def group_rows(rows: pa.Table, data: DataSettings, grid: TimeGrid) -> SeriesRows:
    """Assign canonical rows to their series, which are numbered in the order of their hashes and then their ids."""
    labels = {name: Labels.of(rows[f"label:{name}"].combine_chunks()) for name in label_columns(data)}
    series = _number_series(labels, data.group_ids, len(rows))
    real_columns = [column for column in rows.column_names if column.startswith("real:")]
    example_row = np.zeros(series.max(initial=-1) + 1, np.int64)  # [series]
    example_row[series] = np.arange(len(rows))
    keys = keys_of(rows, data, example_row)
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    return SeriesRows(
        keys=keys.take(order),
        series=np.argsort(order)[series],
        step=steps_of(rows, data, grid),
        file=rows["file"].to_numpy(),
        target=_target_values(rows, data),
        weight=rows["weight"].to_numpy() if data.weight else None,
        reals={column.removeprefix("real:"): rows[column].to_numpy() for column in real_columns},
        labels=labels,
    )


def _target_values(rows: pa.Table, data: DataSettings) -> np.ndarray:
    if data.has_several_targets:
        return np.stack([rows[f"target:{name}"].to_numpy() for name in data.targets], axis=1)
    return np.asarray(rows["target"].to_numpy())


def format_series_key(keys: pa.Table, series: int) -> str:
    """Format a series' ids for a message, such as `(shop='a', item='10')`."""
    columns = [name for name in keys.column_names if name.startswith("label:")]
    ids = [f"{name.removeprefix('label:')}={keys[name][series].as_py()!r}" for name in columns]
    return f"({', '.join(ids)})" if ids else "(the only one)"
