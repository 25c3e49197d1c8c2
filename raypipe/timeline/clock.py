"""Converts between the ways in which a time is counted.

A time is a count of microseconds since the epoch, 1970-01-01, unless the data's times are plain integers. An instant
counts in UTC. A wall time counts as the local clock shows it, so it jumps when daylight saving starts or ends.
"""

from datetime import date, datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
FIXED_UNITS = {"W": WEEK, "D": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}  # longest first
EPOCH_YEAR = 1970
FIRST_MONDAY = 4 * DAY  # 1970-01-05

TimeValue = str | int | date | datetime

_EPOCH_WEEKDAY = 3  # a Thursday


def to_wall_times(times: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert instants to wall times in this zone. Without a zone, the two are the same."""
    if zone is None:
        return times
    return pc.local_timestamp(pa.array(times, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()


def to_instants(
    wall_times: np.ndarray, zone: str | None, repeated: Literal["earliest", "latest"] = "earliest"
) -> np.ndarray:
    """Convert wall times in this zone to instants.

    `repeated` chooses the instant for a time that the clock shows twice. A time that it skips gives the instant after
    the gap.
    """
    if zone is None:
        return wall_times
    naive = pa.array(wall_times, pa.timestamp("us"))
    zoned = pc.assume_timezone(naive, zone, ambiguous=repeated, nonexistent="latest")
    return zoned.cast(pa.int64()).to_numpy()


def month_of(times: np.ndarray) -> np.ndarray:
    """Return the month of each time, counted from the epoch."""
    return times.astype("M8[us]").astype("M8[M]").astype(np.int64)


def year_of(times: np.ndarray) -> np.ndarray:
    """Return the year of each time, such as 2024."""
    return month_of(times) // 12 + EPOCH_YEAR


def first_day_of(months: np.ndarray) -> np.ndarray:
    """Return the first day of each month. Both months and days are counted from the epoch."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def weekday_of(days: np.ndarray) -> np.ndarray:
    """Return the weekday of each day since the epoch, with 0 for Monday."""
    return (days + _EPOCH_WEEKDAY) % 7


def format_duration(microseconds: int) -> str:
    """Write a length of time as `data.frequency` does, such as 15min."""
    suffix = next(suffix for suffix, length in FIXED_UNITS.items() if microseconds % length == 0)
    return f"{microseconds // FIXED_UNITS[suffix]}{suffix}"


def parse_time(value: TimeValue, integer: bool, zone: str | None, what: str) -> np.ndarray:
    """Convert a time that the user gave to an array of one time. Without an offset, it is local to the data's zone.

    `integer` says whether the data's times are plain integers, and `what` names the value in errors.
    """
    try:
        if integer:
            return np.array([int(str(value))], np.int64)
        moment = datetime.fromisoformat(str(value))
    except (ValueError, OverflowError):
        expected = "an integer, as the time column is" if integer else "a date such as 2024-07-01[T06:00]"
        raise InputError(f"{what} is {value!r}. It must be {expected}.") from None
    if moment.tzinfo is None:
        wall_times = pa.array([moment], pa.timestamp("us")).cast(pa.int64()).to_numpy()
        return to_instants(wall_times, zone)
    if zone is None:
        raise InputError(f"{what} ({value}) has a time zone and the time column has none. Leave it out.")
    return pa.array([moment], pa.timestamp("us", zone)).cast(pa.int64()).to_numpy()
