"""The grid of evenly spaced steps, whose times follow from arithmetic."""

from typing import Literal

import numpy as np
from typing_extensions import override

from raypipe.timeline.clock import DAY, first_day_of, format_duration, month_of, to_instants, to_wall_times
from raypipe.timeline.grid import TimeGrid

Unit = Literal["integer", "microsecond", "business_day", "month"]

_FIRST_MONDAY = np.datetime64("1970-01-05")
_UNIT_SUFFIXES = {"integer": "", "business_day": "B", "month": "M"}
# The lengths that a season may have in each unit, shortest first.
_SEASON_LENGTHS = {"integer": [], "business_day": [5], "month": [12], "microsecond": [DAY, 7 * DAY, 364 * DAY]}


def count_units(times: np.ndarray, unit: Unit) -> np.ndarray:
    """Convert times to whole units since the epoch, rounding down. Business days count from the first Monday."""
    if unit == "month":
        return month_of(times)
    if unit == "business_day":
        business_days = np.busday_offset((times // DAY).astype("M8[D]"), 0, roll="backward")
        return np.busday_count(_FIRST_MONDAY, business_days)
    return times


class RegularGrid(TimeGrid, frozen=True):
    """Step `i` lies `anchor + i * size` units after the epoch."""

    unit: Unit
    follows_wall_clock: bool = False  # such steps keep their local hour when daylight saving changes
    day_of_month: int = 1  # for steps of months; 31 stands for the month's end
    time_of_day: int = 0  # for steps of months or business days

    @override
    def times(self, steps: np.ndarray) -> np.ndarray:
        units = self.anchor + np.asarray(steps, np.int64) * self.size
        if self.unit == "month":
            days = np.minimum(first_day_of(units) + self.day_of_month, first_day_of(units + 1)) - 1
            times = days * DAY + self.time_of_day
        elif self.unit == "business_day":
            days = np.busday_offset(_FIRST_MONDAY, units).astype(np.int64)
            times = days * DAY + self.time_of_day
        else:
            times = units
        return to_instants(times, self.zone) if self.follows_wall_clock else times

    @override
    def steps_from(self, times: np.ndarray) -> np.ndarray:
        clock_times = to_wall_times(times, self.zone) if self.follows_wall_clock else times
        steps = (count_units(clock_times, self.unit) - self.anchor) // self.size
        is_too_early = self.times(steps) < times
        return steps + is_too_early

    @property
    @override
    def frequency(self) -> str:
        return format_duration(self.size) if self.unit == "microsecond" else f"{self.size}{_UNIT_SUFFIXES[self.unit]}"

    @property
    @override
    def season(self) -> int:
        for length in _SEASON_LENGTHS[self.unit]:
            if length > self.size and length % self.size == 0:
                return length // self.size
        return 1

    @property
    @override
    def has_integer_times(self) -> bool:
        return self.unit == "integer"
