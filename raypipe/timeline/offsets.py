"""The calendars that pandas' offsets give: semi-months and their like, and the opening times of a business."""

import warnings
from contextlib import suppress
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from typing_extensions import override

from raypipe.job.opening_times import WEEKDAYS, OpeningPeriod, parse_opening_times
from raypipe.timeline.clock import DAY, HOUR, MINUTE, format_duration, to_instants, weekday_of
from raypipe.timeline.holidays import holidays_of
from raypipe.timeline.listed import ListedGrid

if TYPE_CHECKING:
    from pandas import DateOffset


@cache  # so that tasks on threads do not change the filters of warnings
def parse_offset(alias: str) -> "DateOffset | None":
    """Look up one of pandas' aliases, such as SMS or REQ-N-JAN-SAT-4. Return None if there is no such offset."""
    from pandas.tseries.frequencies import to_offset

    with warnings.catch_warnings(action="ignore"):  # about aliases that pandas has renamed
        for spelling in (alias, alias.lower()):
            with suppress(ValueError):
                return to_offset(spelling)
    return None


def list_days(offset: "DateOffset | str", years: range) -> np.ndarray:
    """List the days of these years that lie on the offset, counted from the epoch."""
    import pandas as pd

    days = pd.date_range(date(years[0], 1, 1), date(years[-1], 12, 31), freq=offset, unit="s")
    return np.asarray(days.to_numpy().astype("M8[D]").astype(np.int64))


def closed_days(closed_on: tuple[str, ...], years: range) -> list[date]:
    """List the days of `data.closed_on`, whose entries are dates, or places that stand for their public holidays."""
    days: list[date] = []
    for entry in closed_on:
        days.extend([date.fromisoformat(entry)] if entry[0].isdigit() else holidays_of(entry, years))
    return days


class OffsetGrid(ListedGrid, frozen=True):
    """Has a step on each day of a pandas offset, such as the 1st and the 15th for SMS."""

    unit: Literal["offset"] = "offset"
    alias: str
    time_of_day: int = 0
    closed_on: tuple[str, ...] = ()  # only for the offsets that take holidays, such as CBME

    @override
    def list_times(self, years: range) -> np.ndarray:
        offset = parse_offset(self.alias)
        assert offset is not None
        if self.closed_on:
            offset = type(offset)(holidays=closed_days(self.closed_on, years))
        return to_instants(list_days(offset, years) * DAY + self.time_of_day, self.zone)

    @property
    @override
    def frequency(self) -> str:
        return self.alias if self.size == 1 else f"{self.size}{self.alias}"

    @override
    def describe(self) -> str:
        return f"The steps are those of pandas' offset {self.frequency}."


class OpeningGrid(ListedGrid, frozen=True):
    """Has steps of a day or less, but only within `data.opening_times` and not on the days of `data.closed_on`."""

    unit: Literal["opening_times"] = "opening_times"
    length: int  # of a step, in microseconds
    opening_times: tuple[str, ...]
    closed_on: tuple[str, ...] = ()
    delay: int = 0  # from an opening to its first step

    @override
    def list_times(self, years: range) -> np.ndarray:
        from pandas.tseries.offsets import CustomBusinessDay

        periods = parse_opening_times(self.opening_times)
        weekmask = " ".join(sorted({WEEKDAYS[period.weekday] for period in periods}))
        days = list_days(CustomBusinessDay(weekmask=weekmask, holidays=closed_days(self.closed_on, years)), years)
        wall_times = np.concatenate([self._wall_times_in(period, days) for period in periods])
        times = to_instants(wall_times, self.zone)
        if self.length <= HOUR:  # the hour that the clocks repeat has its steps twice
            times = np.concatenate([times, to_instants(wall_times, self.zone, "latest")])
        return np.unique(times)

    def _wall_times_in(self, period: OpeningPeriod, days: np.ndarray) -> np.ndarray:
        times_of_day = np.arange(period.opens * MINUTE + self.delay, period.closes * MINUTE, self.length)
        return np.asarray(days[weekday_of(days) == period.weekday, None] * DAY + times_of_day).ravel()

    @property
    @override
    def frequency(self) -> str:
        return format_duration(self.length * self.size)

    @override
    def describe(self) -> str:
        closed = ", and not on the days of data.closed_on" if self.closed_on else ""
        return f"The steps are {self.frequency} long, in {'; '.join(self.opening_times)}{closed}."

    @override
    def _advice_for_rows_between_steps(self) -> str:
        return (
            "If the business was open then, correct data.opening_times or data.closed_on, or set data.frequency to "
            "observed in their place. To count such a row for the step before it, set data.snap_times to down."
        )


def delay_after_opening(opening_times: tuple[str, ...], wall_time: int, length: int) -> int:
    """Find how long after an opening its first step comes, if this time is a step. Hourly data may be at 9:30."""
    day, time_of_day = divmod(wall_time, DAY)
    weekday = weekday_of(np.array(day))
    for period in parse_opening_times(opening_times):
        if period.weekday == weekday and period.opens * MINUTE <= time_of_day < period.closes * MINUTE:
            return (time_of_day - period.opens * MINUTE) % length
    return time_of_day % length
