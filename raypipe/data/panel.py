"""Series laid end to end on the time grid, with duplicates merged and gaps filled."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raypipe.data.inputs import Inputs
from raypipe.data.series import Labels, SeriesRows, name_series
from raypipe.data.timegrid import TimeGrid
from raypipe.errors import InputError
from raypipe.job_data import DataSettings

MOST_GROWTH = 50  # time steps a row, once there are more than FREE_STEPS of them
FREE_STEPS = 1_000_000


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All of range(start, start + length) for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Layout:
    """Series `s` has the positions offsets[s] to offsets[s + 1], and the first is time step start[s]."""

    start: np.ndarray
    offsets: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def series(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.start)), self.lengths)

    @cached_property
    def steps(self) -> np.ndarray:
        return ranges(self.start, self.lengths)

    def position(self, steps: np.ndarray) -> np.ndarray:
        """The position of one step of each series, kept within the series."""
        return self.offsets[:-1] + np.clip(steps - self.start, 0, self.lengths)

    def before(self, positions: np.ndarray) -> np.ndarray:
        """A mask of what lies before one position of each series."""
        counts = np.clip(positions - self.offsets[:-1], 0, self.lengths)
        return np.repeat(np.tile([True, False], len(counts)), np.stack([counts, self.lengths - counts], 1).ravel())

    def latest(self, present: np.ndarray) -> np.ndarray:
        """For each position, the last present one up to it in its series, or else the series' first."""
        if present.all():
            return np.arange(len(present))
        return np.maximum.accumulate(np.where(present, np.arange(len(present)), self.offsets[self.series]))


@dataclass(frozen=True)
class Panel:
    keys: pa.Table
    layout: Layout
    target: np.ndarray
    observed: np.ndarray  # false where the target is only carried forward
    weight: np.ndarray  # 0 where not observed
    reals: dict[str, np.ndarray]  # statics have an entry a series; NaN is a value not seen yet
    labels: dict[str, Labels]
    repairs: Counter[str]


class _Placer:
    """Moves the values of rows to their positions on the grid."""

    def __init__(self, rows: SeriesRows, layout: Layout) -> None:
        within = rows.step - layout.start[rows.series]
        inside = (within >= 0) & (within < layout.lengths[rows.series])
        self.kept = slice(None) if inside.all() else np.flatnonzero(inside)
        self.positions = (layout.offsets[rows.series] + within)[self.kept]
        self.rows_at = np.bincount(self.positions, minlength=layout.offsets[-1])
        self.repeats = len(self.positions) - int(np.count_nonzero(self.rows_at))

    def numbers(self, values: np.ndarray, add_repeats: bool = False) -> np.ndarray:
        values, size = values[self.kept], len(self.rows_at)
        placed = np.full(size, np.nan)
        if not self.repeats:
            placed[self.positions] = values
            return placed
        # Added in order of size, so that the rounding does not depend on the order of the rows.
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        counts = np.bincount(self.positions[order], minlength=size)
        totals = np.bincount(self.positions[order], values[order], minlength=size)
        return np.divide(totals, 1 if add_repeats else counts, out=placed, where=counts > 0)

    def labels(self, labels: Labels) -> Labels:
        codes = np.full(len(self.rows_at), -1, np.int32)
        np.maximum.at(codes, self.positions, labels.codes[self.kept])
        return Labels(codes, labels.values)


def lay_out(rows: SeriesRows, data: DataSettings, grid: TimeGrid, stop: np.ndarray, horizon: int = 0) -> Panel:
    """Each series from its first observed target to its step `stop`, and `horizon` steps to forecast."""
    inputs = Inputs.of(data)
    layout = _layout(rows, grid, stop, horizon)
    placer = _Placer(rows, layout)

    def describe(position: int) -> str:
        return f"{name_series(rows.keys, layout.series[position])} at {grid.show(layout.steps[position])}"

    if placer.repeats and data.duplicates == "error":
        raise InputError(
            f"There are several rows for the series {describe(int(np.argmax(placer.rows_at > 1)))}. Add the "
            "column that tells them apart to data.group_ids, or set data.duplicates to sum or mean."
        )
    target = placer.numbers(rows.target, add_repeats=data.duplicates == "sum")
    gaps = np.isnan(target) & layout.before(layout.offsets[1:] - horizon)
    if data.gaps == "error" and gaps.any():
        raise InputError(
            f"The series {describe(int(np.argmax(gaps)))} has no {data.target_column!r}. "
            "Supply it, or set data.gaps to mask, zero or split."
        )
    repairs = Counter(duplicate_rows=placer.repeats, missing_steps=int(gaps.sum()))

    def carried(values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        return values[layout.latest(~missing)] if missing.any() else values

    if data.gaps == "zero":
        target[gaps] = 0
    observed = ~np.isnan(target)
    weight = 1.0 if rows.weight is None else carried(placer.numbers(rows.weight))

    reals = {name: _static(rows, name, rows.reals[name]) for name in inputs.static_reals}
    repairs["missing_values"] += sum(int(np.isnan(values).sum()) for values in reals.values())
    for name in inputs.varying_reals:
        values = (
            grid.times(layout.steps).astype(float) if name == data.time_column else placer.numbers(rows.reals[name])
        )
        repairs["missing_values"] += int((np.isnan(values) & observed & (placer.rows_at > 0)).sum())
        reals[name] = carried(values)

    # An empty label in a row means "none", as in a holiday column, so only absent rows are filled.
    latest_row = layout.latest(placer.rows_at > 0)
    labels = {name: _static_labels(rows, name) for name in inputs.static_categoricals}
    for name in inputs.varying_categoricals:
        if name in inputs.calendar:
            steps = pa.array(layout.steps).dictionary_encode()
            feature = grid.calendar(steps.dictionary.to_numpy(), inputs.calendar[name])
            labels[name] = Labels.of(feature)[steps.indices.to_numpy()]
        else:
            labels[name] = placer.labels(rows.labels[name])[latest_row]
    return Panel(rows.keys, layout, carried(target), observed, np.where(observed, weight, 0), reals, labels, repairs)


def _layout(rows: SeriesRows, grid: TimeGrid, stop: np.ndarray, horizon: int) -> Layout:
    start = rows.first_step(rows.observed)
    filled = stop > start
    start = np.where(filled, start, 0)
    history = np.where(filled, stop - start, 0)
    if history.sum(dtype=float) > max(FREE_STEPS, MOST_GROWTH * len(rows.step)):
        counts = np.bincount(rows.series, minlength=len(start))
        worst = int(np.argmax(history - counts))
        raise _too_sparse(name_series(rows.keys, worst), counts[worst], start[worst], stop[worst], grid)
    return Layout(start, np.concatenate([[0], np.cumsum(history + filled * horizon)]))


def require_dense(series: str, rows: int, start: int, stop: int, grid: TimeGrid) -> None:
    if stop - start > max(FREE_STEPS, MOST_GROWTH * rows):
        raise _too_sparse(series, rows, start, stop, grid)


def _too_sparse(series: str, rows: int, start: int, stop: int, grid: TimeGrid) -> InputError:
    return InputError(
        f"The series {series} has {rows:,} rows over {stop - start:,} time steps of {grid.frequency}, from "
        f"{grid.show(start)} to {grid.show(stop - 1)}. Correct any stray time, or round the times to a regular step."
    )


def _static(rows: SeriesRows, name: str, values: np.ndarray, text: pa.Array | None = None) -> np.ndarray:
    """The one value that each series has in a column, apart from missing ones."""
    series = rows.series
    if (missing := np.isnan(values)).any():
        series, values = series[~missing], values[~missing]
    static = np.full(len(rows.keys), np.nan)
    static[series] = values
    if (changed := np.flatnonzero(static[series] != values)).size:
        owner = series[changed[0]]
        pair = [float(values[changed[0]]), float(static[owner])]
        first, second = pair if text is None else [text[int(code)].as_py() for code in pair]
        raise InputError(
            f"The static column {name!r} is both {first!r} and {second!r} in the series "
            f"{name_series(rows.keys, owner)}. List it as time-varying, or add it to data.group_ids."
        )
    return static


def _static_labels(rows: SeriesRows, name: str) -> Labels:
    labels = rows.labels[name]
    if f"label:{name}" in rows.keys.column_names:  # a group id cannot change
        return Labels.of(rows.keys[f"label:{name}"].combine_chunks())
    codes = _static(rows, name, np.where(labels.codes < 0, np.nan, labels.codes), labels.values)
    return Labels(np.nan_to_num(codes, nan=-1).astype(np.int32), labels.values)


class Runs(NamedTuple):
    """The stretches that no window may reach out of, with their first and one-past-last positions."""

    series: np.ndarray
    start: np.ndarray
    stop: np.ndarray


def unbroken_runs(panel: Panel, split_at_gaps: bool) -> Runs:
    layout = panel.layout
    starts, stops = layout.offsets[:-1][layout.lengths > 0], layout.offsets[1:][layout.lengths > 0]
    if split_at_gaps:
        opens, closes = ~np.roll(panel.observed, 1), ~np.roll(panel.observed, -1)
        opens[starts], closes[stops - 1] = True, True
        starts, stops = np.flatnonzero(panel.observed & opens), np.flatnonzero(panel.observed & closes) + 1
    return Runs(layout.series[starts], starts, stops)
