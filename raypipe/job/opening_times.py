"""Reads and writes the entries of `data.opening_times`, such as `Mon-Fri 09:00-12:00 14:00-18:00`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MINUTES_PER_DAY = 24 * 60

_DAY = "|".join(WEEKDAYS)
_DAYS = re.compile(rf"({_DAY})(?:-({_DAY}))?", re.IGNORECASE)
_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)-([01]?\d|2[0-4]):([0-5]\d)")


class OpeningPeriod(NamedTuple):
    """A stretch of one weekday in which a business is open. Its times are minutes after that day's midnight."""

    weekday: int  # 0 is Monday
    opens: int
    closes: int  # the first minute at which it is closed, which may be on the next day


def parse_opening_times(entries: Iterable[str]) -> list[OpeningPeriod]:
    """Parse entries of days and hours. Where either are left out, all are meant. Raises ValueError for a wrong one."""
    periods = []
    for entry in entries:
        weekdays: list[int] = []
        hours: list[tuple[int, int]] = []
        for word in re.findall(r"[^\s,]+", re.sub(r"\s*-\s*", "-", entry)) or [""]:
            days, times = _DAYS.fullmatch(word), _HOURS.fullmatch(word)
            if days and not hours:
                first, last = (WEEKDAYS.index(day.title()) for day in (days[1], days[2] or days[1]))
                weekdays += [(first + later) % 7 for later in range((last - first) % 7 + 1)]
            elif times:
                opens, closes = (int(times[group]) * 60 + int(times[group + 1]) for group in (1, 3))
                hours.append((opens, closes if closes > opens else closes + MINUTES_PER_DAY))
            else:
                raise ValueError(
                    f"{entry!r} is not days followed by hours. Write Mon-Sat, or a list such as "
                    "[Mon-Fri 09:00-18:00, Sat 09:00-13:00]."
                )
        for weekday in weekdays or range(7):
            periods += [OpeningPeriod(weekday, *each) for each in hours or [(0, MINUTES_PER_DAY)]]
    return periods


def has_hours(entries: Iterable[str]) -> bool:
    """Tell whether some day is open for only a part of it."""
    return any((period.opens, period.closes) != (0, MINUTES_PER_DAY) for period in parse_opening_times(entries))


def format_opening_times(periods: Iterable[OpeningPeriod]) -> list[str]:
    """Write periods as entries, with one for all days that have the same hours."""
    hours_by_day: dict[int, list[str]] = defaultdict(list)
    for weekday, opens, closes in sorted(periods):
        is_all_day = (opens, closes) == (0, MINUTES_PER_DAY)
        hours_by_day[weekday] += [] if is_all_day else [f"{_format_time(opens)}-{_format_time(closes)}"]
    days_by_hours = defaultdict(list)
    for weekday, hours in hours_by_day.items():
        days_by_hours[tuple(hours)].append(weekday)
    return [" ".join([*_format_days(days), *hours]) for hours, days in days_by_hours.items()]


def _format_time(minutes: int) -> str:
    return f"{minutes // 60:02d}:{minutes % 60:02d}"


def _format_days(weekdays: list[int]) -> list[str]:
    """Write each run of consecutive days as a range."""
    ranges = []
    for _, run in groupby(enumerate(weekdays), lambda pair: pair[1] - pair[0]):
        names = [WEEKDAYS[weekday] for _, weekday in run]
        ranges.append(names[0] if len(names) == 1 else f"{names[0]}-{names[-1]}")
    return ranges
