"""Decides which positions each series takes in a panel's flat arrays, and refuses series that are nearly all gaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raypipe import limits
from raypipe.dataset.series import BEFORE_ALL, SeriesRows, format_series_key
from raypipe.errors import RowError
from raypipe.timeline.grid import TimeGrid


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join `range(start, start + length)` of each start and length into one array."""
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class PanelLayout:
    """Converts between the positions in a panel's flat arrays and the time steps of its series.

    Series `s` has the positions from `offsets[s]` up to `offsets[s + 1]`. The first is the time step `start[s]`.
    """

    start: np.ndarray  # [series]
    offsets: np.ndarray  # [series + 1]

    @classmethod
    def of(cls, rows: SeriesRows, grid: TimeGrid, stop: np.ndarray, horizon: int, may_be_new: bool) -> "PanelLayout":
        """Make room for each series from its first observed target up to its step `stop`, and for `horizon` more.

        A series that has no target before `stop` gets no positions. With `may_be_new` it gets those of the horizon,
        unless its `stop` is `BEFORE_ALL`.
        """
        start = rows.first_step(rows.observed)
        has_history = stop > start
        is_new = ~has_history & (stop > BEFORE_ALL) & may_be_new
        start = np.select([has_history, is_new], [start, stop])
        history = np.where(has_history, stop - start, 0)
        if _has_too_many_steps(rows, history, stop):
            row_counts = np.bincount(rows.series, minlength=len(start))
            worst = int(np.argmax(history - row_counts))
            files = rows.files_of(worst, start[worst], stop[worst] - 1)
            name = format_series_key(rows.keys, worst)
            raise _too_sparse_error(name, row_counts[worst], start[worst], stop[worst], grid, files)
        lengths = np.where(has_history | is_new, history + horizon, 0)
        return cls(start, np.concatenate([[0], np.cumsum(lengths)]))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Return how many positions each series has."""
        return np.diff(self.offsets)

    @cached_property
    def series(self) -> np.ndarray:
        """Return which series each position belongs to."""
        return np.repeat(np.arange(len(self.start)), self.lengths)

    @cached_property
    def steps(self) -> np.ndarray:
        """Return which time step each position stands for."""
        return concatenate_ranges(self.start, self.lengths)

    def position(self, steps: np.ndarray) -> np.ndarray:
        """Convert one time step of each series to its position, clipped to the start and the stop of the series."""
        return self.offsets[:-1] + np.clip(steps - self.start, 0, self.lengths)

    def before(self, positions: np.ndarray) -> np.ndarray:
        """Mark, in each series, the positions before the one that is given for that series."""
        counts_before = np.clip(positions - self.offsets[:-1], 0, self.lengths)
        counts = np.stack([counts_before, self.lengths - counts_before], axis=1)  # [series, (before, rest)]
        return np.repeat(np.tile([True, False], len(counts)), counts.ravel())

    def last_present(self, is_present: np.ndarray) -> np.ndarray:
        """Find the positions to fill forward from: for each position, the last present one up to it in its series.

        Where there is none, the result is the series' first position.
        """
        if is_present.all():
            return np.arange(len(is_present))
        return np.maximum.accumulate(np.where(is_present, np.arange(len(is_present)), self.offsets[self.series]))


def require_dense(series_name: str, rows: int, start: int, stop: int, grid: TimeGrid) -> None:
    """Refuse a series that has too few rows for its time steps from `start` up to `stop`."""
    if stop - start > _max_steps(rows):
        raise _too_sparse_error(series_name, rows, start, stop, grid)


def _has_too_many_steps(rows: SeriesRows, history: np.ndarray, stop: np.ndarray) -> bool:
    """The steps after a series' last target are not held against it. A product that is no longer sold has many."""
    max_steps = _max_steps(len(rows.step))
    if history.sum(dtype=float) <= max_steps:
        return False
    has_history = history > 0
    trailing = stop[has_history] - 1 - rows.last_step(rows.observed)[has_history]
    return bool(history.sum(dtype=float) - trailing.clip(0, limits.TRAILING_STEPS).sum() > max_steps)


def _max_steps(rows: int) -> int:
    """Return how many time steps gap filling may make of this many rows."""
    return max(limits.ALWAYS_ALLOWED_STEPS, limits.MAX_FILLED_STEPS_PER_ROW * rows)


def _too_sparse_error(
    series_name: str, rows: int, start: int, stop: int, grid: TimeGrid, files: Iterable[int] = ()
) -> RowError:
    return RowError(
        f"The series {series_name} has {rows:,} rows over {stop - start:,} time steps of {grid.frequency}, from "
        f"{grid.show(start)} to {grid.show(stop - 1)}. The limit is {limits.MAX_FILLED_STEPS_PER_ROW} "
        "steps a row. Leave a stray time out with data.start or data.end, or move uneven times onto steps with "
        "data.frequency and data.snap_times.",
        files,
    )
