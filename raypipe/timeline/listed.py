"""The base of the calendars whose steps are not evenly spaced, and which therefore look their times up in a list."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from typing_extensions import override

from raypipe import limits
from raypipe.errors import InputError
from raypipe.timeline.clock import DAY, FIRST_MONDAY, WEEK, to_wall_times, year_of
from raypipe.timeline.grid import TimeGrid

_YEARS_TO_FIND_A_SEASON = 4
# A day is the season only if nearly all days have equally many steps. A short Saturday makes it the week.
_MIN_SHARE_OF_EQUAL_DAYS = 0.9
_MIN_SHARE_OF_EQUAL_WEEKS_OR_YEARS = 0.5


class ListedGrid(TimeGrid, frozen=True):
    """Has a rule that lists the times of any years. Every `size`-th of them is a step, from the time `anchor` on.

    The list is made for the years around the anchor, and is made longer when a time or a step lies outside it.
    """

    @abstractmethod
    def list_times(self, years: range) -> np.ndarray:
        """List, in order, the times that the rule gives for these years."""

    @property
    def anchor_year(self) -> int:
        """Return the year that the lists are made around."""
        return int(year_of(np.array([self.anchor]))[0])

    @override
    def times(self, steps: np.ndarray) -> np.ndarray:
        steps = np.asarray(steps, np.int64)
        first, last = steps.min(initial=0), steps.max(initial=0)
        listed, step_0 = self._list_until(lambda times, step_0: (step_0 + first >= 0, step_0 + last < len(times)))
        return np.asarray(listed[step_0 + steps])

    @override
    def steps_from(self, times: np.ndarray) -> np.ndarray:
        first, last = times.min(initial=self.anchor), times.max(initial=self.anchor)
        listed, step_0 = self._list_until(lambda times, _: ((times[:1] <= first).any(), (times[-1:] >= last).any()))
        return np.searchsorted(listed, times) - step_0

    @property
    @override
    def season(self) -> int:
        listed, _ = _list_steps(self, 1, _YEARS_TO_FIND_A_SEASON)
        return count_season(to_wall_times(listed, self.zone))

    def _list_until(self, is_covered: Callable[[np.ndarray, int], tuple[object, object]]) -> tuple[np.ndarray, int]:
        """Make the list longer until `is_covered` accepts both its start and its end. Also return step 0's index."""
        years_before, years_after = 1, 1
        while max(years_before, years_after) <= limits.CALENDAR_YEARS:
            listed, step_0 = _list_steps(self, years_before, years_after)
            has_start, has_end = is_covered(listed, step_0)
            if has_start and has_end:
                return listed, step_0
            years_before *= 1 if has_start else 2
            years_after *= 1 if has_end else 2
        raise InputError(
            f"A time lies over {limits.CALENDAR_YEARS} years from {self.show_time(self.anchor)}, where the data "
            f"begins, which is the limit for steps of {self.frequency}. Leave it out with data.start or data.end."
        )


@lru_cache(maxsize=32)
def _list_steps(grid: ListedGrid, years_before: int, years_after: int) -> tuple[np.ndarray, int]:
    listed = grid.list_times(range(grid.anchor_year - years_before, grid.anchor_year + years_after + 1))
    step_0, skipped = divmod(int(np.searchsorted(listed, grid.anchor)), grid.size)
    return listed[skipped :: grid.size], step_0


def count_season(wall_times: np.ndarray) -> int:
    """Count the steps that a day usually has, or else a week, or else a year. It is 1 if none has several."""
    periods_and_shares = (
        (wall_times // DAY, _MIN_SHARE_OF_EQUAL_DAYS),
        ((wall_times - FIRST_MONDAY) // WEEK, _MIN_SHARE_OF_EQUAL_WEEKS_OR_YEARS),
        (year_of(wall_times), _MIN_SHARE_OF_EQUAL_WEEKS_OR_YEARS),
    )
    for periods, min_share in periods_and_shares:
        _, step_counts = np.unique(periods, return_counts=True)
        usual = int(np.bincount(step_counts).argmax())
        if usual > 1 and (step_counts == usual).mean() >= min_share:
            return usual
    return 1
