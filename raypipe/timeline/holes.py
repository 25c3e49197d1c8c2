"""Finds the steps of a grid that never have a row, such as a shop's nights, and the calendar that leaves them out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.job.opening_times import MINUTES_PER_DAY, OpeningPeriod, format_opening_times
from raypipe.timeline.advice import DataAdvice, format_advice
from raypipe.timeline.choice import find_uneven_grid
from raypipe.timeline.clock import DAY, FIRST_MONDAY, MINUTE, WEEK, month_of
from raypipe.timeline.fiscal import LABELS_PER_YEAR, FiscalLabelGrid
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.offsets import OpeningGrid
from raypipe.timeline.regular import RegularGrid
from raypipe.timeline.summary import TimeSummary

Cycle = Callable[[np.ndarray], np.ndarray]  # gives the place of each wall time in a day, a week or a year

_MAX_STEPS = 5_000_000
_MIN_TIMES = 8
_MAX_FALSE_ALARMS = 0.05  # the number of places in a cycle that may be expected to lack rows by chance
_MAX_PERIODS_PER_DAY = 3
_LIKELY_LABELS = range(190001, 220000)
_PERIOD_NUMBER = "period number"


@dataclass(frozen=True)
class Holes:
    """Describes the steps that have no row in any series."""

    grid: TimeGrid
    share: float  # of the steps
    unseen_places: dict[str, tuple[Cycle, np.ndarray]]  # by the cycle's name: its places that never had a row
    example: int  # a step at such a place
    advice: DataAdvice

    def includes(self, steps: np.ndarray) -> np.ndarray:
        """Mark the steps whose hour, weekday or period number no row has ever had."""
        return _is_at_unseen_place(self.grid.wall_times(steps), self.unseen_places)

    def warning(self, horizon: np.ndarray | None = None) -> str | None:
        """Explain the holes. Given the steps of a forecast, say nothing unless they concern it."""
        example = self.example
        if horizon is not None and self.includes(horizon).any():
            example = int(horizon[self.includes(horizon)][0])
        elif horizon is not None and self.share <= 0.5:
            return None
        problem = f"{self.share:.0%} of the steps of {self.grid.frequency} have no row in any series"
        if self.unseen_places:
            problem += f", and no row has ever had the {next(iter(self.unseen_places))} of {self.grid.show(example)}"
        return (
            f"{problem}. They are forecast like any other. If they are no part of your calendar, train with "
            f"{format_advice(self.advice)}"
        )


def find_holes(grid: TimeGrid, times: TimeSummary, is_packed: bool = False) -> Holes | None:
    """Look for steps that regularly have no row. `is_packed` says that the files have dates such as 202405."""
    if times.distinct is None or len(times.distinct) < _MIN_TIMES:
        return None
    steps_with_rows = grid.steps_from(times.distinct)
    first, last = steps_with_rows[[0, -1]]
    if last - first > _MAX_STEPS or last - first < len(steps_with_rows):
        return None
    steps = np.arange(first, last + 1)
    has_row = np.isin(steps, steps_with_rows)
    wall_times = grid.wall_times(steps)

    unseen_places = {}
    for name, cycle in _cycles_of(grid, times).items():
        places = _find_unseen_places(cycle(wall_times), has_row, is_packed)
        if len(places):
            unseen_places[name] = (cycle, places)
    if not unseen_places:
        uneven = None if grid.has_integer_times else find_uneven_grid(times, grid.zone)
        if uneven is None or has_row.mean() >= 0.5:
            return None
        return Holes(grid, 1 - has_row.mean(), {}, 0, {"frequency": uneven.frequency})

    is_hole = _is_at_unseen_place(wall_times, unseen_places)
    advice = _advise(grid, times, unseen_places, is_packed)
    return Holes(grid, 1 - has_row.mean(), unseen_places, int(steps[is_hole][-1]), advice)


def _step_length(grid: TimeGrid) -> int | None:
    """Return the microseconds in a step, if that is a fixed number."""
    if isinstance(grid, OpeningGrid):
        return grid.length
    return grid.size if grid.unit == "microsecond" else None


def _iso_week(wall_times: np.ndarray) -> np.ndarray:
    return np.asarray(pc.iso_week(pa.array(wall_times, pa.timestamp("us"))).to_numpy())


def _cycles_of(grid: TimeGrid, times: TimeSummary) -> dict[str, Cycle]:
    length = _step_length(grid)
    if length and length < DAY:
        return {
            "weekday and time": lambda wall_times: (wall_times - FIRST_MONDAY) % WEEK // length,
            "time of day": lambda wall_times: wall_times % DAY // length,
        }
    if length == WEEK:
        return {_PERIOD_NUMBER: _iso_week}
    if length == DAY or grid.unit == "business_day":
        return {"weekday": lambda wall_times: (wall_times - FIRST_MONDAY) % WEEK // DAY}
    if grid.unit == "month":
        return {_PERIOD_NUMBER: lambda wall_times: month_of(wall_times) % 12}
    may_be_labels = grid.unit == "integer" and times.instants.first in _LIKELY_LABELS and times.last in _LIKELY_LABELS
    if may_be_labels or isinstance(grid, FiscalLabelGrid):
        return {_PERIOD_NUMBER: lambda labels: labels % LABELS_PER_YEAR}
    return {}


def _find_unseen_places(places: np.ndarray, has_row: np.ndarray, is_packed: bool) -> np.ndarray:
    """Find the places in a cycle that came round often enough without a row for that to be no chance.

    Once is enough for a period above all those that the files spell out, such as a week 53.
    """
    distinct, numbers, visits = np.unique(places, return_inverse=True, return_counts=True)
    is_unseen = np.bincount(numbers, has_row) == 0  # [place]
    chance_of_no_row = 1 - has_row[~is_unseen[numbers]].mean()
    is_no_chance = len(distinct) * chance_of_no_row**visits < _MAX_FALSE_ALARMS
    has_come_often = visits > 1
    if is_packed and has_come_often.any():
        has_come_often |= distinct > distinct[~is_unseen].max()
    return np.asarray(distinct[is_unseen & is_no_chance & has_come_often])


def _is_at_unseen_place(wall_times: np.ndarray, unseen_places: dict[str, tuple[Cycle, np.ndarray]]) -> np.ndarray:
    is_unseen = np.zeros(len(wall_times), bool)
    for cycle, places in unseen_places.values():
        is_unseen |= np.isin(cycle(wall_times), places)
    return is_unseen


def _advise(
    grid: TimeGrid, times: TimeSummary, unseen_places: dict[str, tuple[Cycle, np.ndarray]], is_packed: bool
) -> DataAdvice:
    if _PERIOD_NUMBER not in unseen_places:
        opening_times = _find_opening_times(grid, times, unseen_places)
        if opening_times:
            return {"frequency": grid.frequency if _step_length(grid) else "D", "opening_times": opening_times}
    elif is_packed and isinstance(grid, RegularGrid):
        return {"time_format": "fiscal", "frequency": None}
    uneven = None if grid.has_integer_times else find_uneven_grid(times, grid.zone)
    return {"frequency": uneven.frequency if uneven else "observed"}


def _find_opening_times(
    grid: TimeGrid, times: TimeSummary, unseen_places: dict[str, tuple[Cycle, np.ndarray]]
) -> list[str] | None:
    """Write the parts of a week that have rows as opening times. Return None if they are too many to be such."""
    length = _step_length(grid) or DAY
    if DAY % length or length % MINUTE:
        return None
    times_of_day = np.arange(times.wall_times.first % length, DAY, length)
    periods = []
    for weekday in range(7):
        wall_times = FIRST_MONDAY + weekday * DAY + times_of_day
        is_open = ~_is_at_unseen_place(wall_times, unseen_places)
        if isinstance(grid, OpeningGrid):  # the times that it leaves out already were not looked at
            listed = grid.wall_times(np.arange(grid.step_from(times.last) + 1))
            is_open &= np.isin((wall_times - FIRST_MONDAY) % WEEK, (listed - FIRST_MONDAY) % WEEK)
        edges = np.flatnonzero(np.diff(is_open, prepend=False, append=False)).reshape(-1, 2)  # [period, (first, stop)]
        if len(edges) > _MAX_PERIODS_PER_DAY:
            return None
        for first, stop in edges:
            opens = 0 if stop - first == len(is_open) else int(times_of_day[first] // MINUTE)
            closes = min(opens + int((stop - first) * length // MINUTE), MINUTES_PER_DAY)
            periods.append(OpeningPeriod(weekday, opens, closes))
    return format_opening_times(periods)
