"""The calendar of `data.frequency: observed`, whose steps are the distinct times in the data."""

from functools import lru_cache
from typing import Literal, Self

import numpy as np
from typing_extensions import override

from raypipe import limits
from raypipe.errors import InputError
from raypipe.timeline.clock import to_wall_times
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.listed import count_season

Distances = tuple[tuple[int, int], ...]  # each is the distance to the next time, and how often it repeats


class ObservedGrid(TimeGrid, frozen=True):
    """Stores the time of each step. `anchor` is the first one.

    Outside that list, a step's time is only a placeholder that keeps the order. No forecast is made for such a step.
    """

    unit: Literal["observed"] = "observed"
    is_integer: bool
    distances: Distances
    first_step: int = 0  # below 0 if a forecast's data has times that training lacked

    @classmethod
    def of(cls, times: np.ndarray | None, is_integer: bool, zone: str | None, first_step: int = 0) -> Self:
        """Build the grid of these sorted, distinct times. None stands for more than the limit."""
        times = _require_few_enough(times)
        distances = np.diff(times)
        starts = np.flatnonzero(np.diff(distances, prepend=0))
        runs = zip(distances[starts].tolist(), np.diff(starts, append=len(distances)).tolist(), strict=True)
        return cls(anchor=int(times[0]), zone=zone, is_integer=is_integer, distances=tuple(runs), first_step=first_step)

    @property
    def _listed(self) -> np.ndarray:
        return self.anchor + _add_up(self.distances)

    @override
    def times(self, steps: np.ndarray) -> np.ndarray:
        listed = self._listed
        positions = np.asarray(steps, np.int64) - self.first_step
        inside = positions.clip(0, len(listed) - 1)
        return np.asarray(listed[inside] + positions - inside)

    @override
    def steps_from(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._listed, times) + self.first_step

    @override
    def continued(self, times: np.ndarray | None, last_trained: int, planned: np.ndarray | None = None) -> Self:
        """Keep the times up to `last_trained`. The later ones were only plans, and newer ones replace them."""
        times = _require_few_enough(times)
        listed = self._listed
        trained_end = self.times(np.array([last_trained]))[0]
        later = listed[listed > times[-1]] if planned is None else planned[planned > trained_end]
        merged = np.unique(np.concatenate([listed[listed <= trained_end], times, later]))
        first_step = last_trained - int(np.searchsorted(merged, trained_end))
        return self.of(merged, self.is_integer, self.zone, first_step)

    @property
    @override
    def frequency(self) -> str:
        return "observed"

    @property
    @override
    def season(self) -> int:
        return 1 if self.is_integer else count_season(to_wall_times(self._listed, self.zone))

    @property
    @override
    def has_integer_times(self) -> bool:
        return self.is_integer

    @property
    @override
    def last_step(self) -> int:
        return self.first_step + len(self._listed) - 1

    @override
    def describe(self) -> str:
        return f"The steps are the {len(self._listed):,} distinct times in the data."

    @override
    def show(self, step: int) -> str:
        if step > self.last_step:
            return f"step {step - self.last_step:,} after {super().show(self.last_step)}"
        if step < self.first_step:
            return f"step {self.first_step - step:,} before {super().show(self.first_step)}"
        return super().show(step)


@lru_cache(maxsize=4)
def _add_up(distances: Distances) -> np.ndarray:
    lengths, repeats = np.array([(0, 1), *distances], np.int64).T
    return np.repeat(lengths, repeats).cumsum()


def _require_few_enough(times: np.ndarray | None) -> np.ndarray:
    if times is None:
        raise InputError(
            f"The data has over {limits.DISTINCT_TIMES:,} distinct times, which is the limit for data.frequency: "
            "observed. Give the step as data.frequency, with data.opening_times for the hours that have data."
        )
    return times
