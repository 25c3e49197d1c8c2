"""Summarises the times of a data set. Each task summarises its own, and the summaries merge in any order."""

from dataclasses import dataclass
from math import gcd

import numpy as np
import pyarrow.compute as pc

from raypipe import limits
from raypipe.timeline.clock import DAY, first_day_of, month_of, to_wall_times, weekday_of

_NEVER = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Spacing:
    """Summarises integers by the smallest one, and the largest step that reaches all the others from it."""

    first: int
    step: int  # 0 if all are equal

    @classmethod
    def of(cls, values: np.ndarray) -> "Spacing":
        """Summarise an array that has at least one integer."""
        first = values.min()
        return cls(int(first), int(np.gcd.reduce(values - first)))

    def __or__(self, other: "Spacing") -> "Spacing":
        return Spacing(min(self.first, other.first), gcd(self.step, other.step, self.first - other.first))


@dataclass(frozen=True)
class TimeSummary:
    """Holds what `find_grid` needs to know about some times. Merge two summaries with `|`."""

    instants: Spacing
    wall_times: Spacing
    months: Spacing
    weekdays: frozenset[int]  # 0 is Monday
    days_of_month: frozenset[tuple[int, int]]  # (day, days in that month)
    last: int
    last_observed: int  # the last time that has a target value
    distinct: np.ndarray | None  # the sorted times themselves, or None if they are over `limits.DISTINCT_TIMES`

    @classmethod
    def of(cls, times: np.ndarray, observed: np.ndarray, zone: str | None) -> "TimeSummary":
        """Summarise the times of some rows. `observed` says which of the rows have a target value."""
        distinct_times = pc.unique(times).to_numpy()
        wall_times = to_wall_times(distinct_times, zone)
        days = np.unique(wall_times // DAY)  # [distinct day], as are the arrays below
        months = month_of(days * DAY)
        month_starts = first_day_of(months)
        days_of_month = days - month_starts + 1
        month_lengths = first_day_of(months + 1) - month_starts
        return cls(
            instants=Spacing.of(distinct_times),
            wall_times=Spacing.of(wall_times),
            months=Spacing.of(months),
            weekdays=frozenset(weekday_of(days).tolist()),
            days_of_month=frozenset(zip(days_of_month.tolist(), month_lengths.tolist(), strict=True)),
            last=int(distinct_times.max()),
            last_observed=int(times[observed].max(initial=_NEVER)),
            distinct=np.sort(distinct_times) if len(distinct_times) <= limits.DISTINCT_TIMES else None,
        )

    def __or__(self, other: "TimeSummary") -> "TimeSummary":
        distinct = None
        if self.distinct is not None and other.distinct is not None:
            distinct = np.union1d(self.distinct, other.distinct)
        return TimeSummary(
            self.instants | other.instants,
            self.wall_times | other.wall_times,
            self.months | other.months,
            self.weekdays | other.weekdays,
            self.days_of_month | other.days_of_month,
            max(self.last, other.last),
            max(self.last_observed, other.last_observed),
            distinct if distinct is not None and len(distinct) <= limits.DISTINCT_TIMES else None,
        )

    @property
    def has_targets(self) -> bool:
        """Tell whether any of the rows has a target value."""
        return self.last_observed != _NEVER

    @property
    def day_of_month(self) -> int | None:
        """Return the one day of the month that all times fall on, or None. In a shorter month, its last day counts."""
        for candidate in range(31, 0, -1):
            if all(day == min(candidate, month_length) for day, month_length in self.days_of_month):
                return candidate
        return None
