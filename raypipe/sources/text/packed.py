"""Converts packed dates, whose digits are run together into one integer, such as 20240131.

A packing is the name of such a format. It has one letter for each digit.
"""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text.dates import NotADateError
from raypipe.timeline.clock import DAY, EPOCH_YEAR, SECOND, first_day_of, weekday_of

PACKINGS = {
    "yyyymmdd": "%Y%m%d",
    "yyyymm": "%Y%m",
    "yyyyww": "%G%V",  # ISO weeks
    "yyyymmddhh": "%Y%m%d%H",
    "yyyymmddhhmm": "%Y%m%d%H%M",
    "yyyymmddhhmmss": "%Y%m%d%H%M%S",
}
_YEAR_DIGITS = len("yyyy")
_MAX_DIGITS = len("yyyymmddhhmmss")
_LIKELY_YEARS = range(1900, 2200)
_MIN_VALID_SHARE = 0.9  # the other values then count as mistakes; a counter would have many more invalid dates


def pack_times(times: np.ndarray, packing: str) -> np.ndarray:
    """Convert times in microseconds to packed integers."""
    timestamps = pa.array(times, pa.timestamp("us"))
    if packing == "yyyyww":
        field_getters = [pc.iso_year, pc.iso_week]
    else:
        fields_after_year = (len(packing) - _YEAR_DIGITS) // 2
        field_getters = [pc.year, pc.month, pc.day, pc.hour, pc.minute, pc.second][: 1 + fields_after_year]
    values = np.zeros(len(timestamps), np.int64)
    for get_field in field_getters:
        values = values * 100 + get_field(timestamps).to_numpy()
    return values


def unpack_times(values: np.ndarray, packing: str) -> np.ndarray:
    """Convert packed integers to times in microseconds. Raise `NotADateError` for the first that is not a date."""
    times, is_valid = _unpack_and_check(values, packing)
    if not is_valid.all():
        raise NotADateError(values[~is_valid][0])
    return times


def find_packing(values: np.ndarray) -> str | None:
    """Find the packing in which these integers are dates. Return None if they are more likely a counter."""
    distinct = np.unique(values)
    if not len(distinct):
        return None
    valid_shares = {packing: _valid_share(distinct, packing) for packing in PACKINGS}
    best = max(valid_shares, key=lambda packing: valid_shares[packing])
    return best if valid_shares[best] >= _MIN_VALID_SHARE else None


def _valid_share(distinct: np.ndarray, packing: str) -> float:
    """Return the share of the values that are likely dates in this packing, or 0 if the packing is ruled out."""
    years = distinct // 10 ** (len(packing) - _YEAR_DIGITS)
    is_likely_year = (years >= _LIKELY_YEARS.start) & (years < _LIKELY_YEARS.stop)
    if not is_likely_year.any():
        return 0
    # Within one year, weeks cannot be told from a counter, and they make the same steps as a counter does.
    is_one_year = len(np.unique(years[is_likely_year])) == 1
    if is_one_year and packing == "yyyyww":
        return 0
    _, is_valid = _unpack_and_check(distinct, packing)
    is_last_year = years == datetime.max.year  # as in 99991231, a usual placeholder
    share = float((is_valid & (is_likely_year | is_last_year)).mean())
    if is_one_year and packing == "yyyymm" and share < 1:
        return 0
    return share


def _unpack_and_check(values: np.ndarray, packing: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the times, and which values are real dates.

    Any other value spills over, as the 32nd does into the next month, so packing its time gives a different value.
    """
    padded = np.clip(values, 0, 10 ** len(packing) - 1) * 10 ** (_MAX_DIGITS - len(packing))  # as yyyymmddhhmmss
    year = padded // 10 ** (_MAX_DIGITS - _YEAR_DIGITS)
    month_or_week, day, hour, minute, second = (padded // 100**place % 100 for place in (4, 3, 2, 1, 0))
    january = 12 * (year - EPOCH_YEAR)  # in months since the epoch
    if packing == "yyyyww":
        january_4 = first_day_of(january) + 3  # which is always in week 1
        first_monday = january_4 - weekday_of(january_4)
        days = first_monday + 7 * (month_or_week - 1)
    else:
        days = first_day_of(january + month_or_week - 1) + np.maximum(day, 1) - 1
    times = days * DAY + ((hour * 60 + minute) * 60 + second) * SECOND
    return times, (pack_times(times, packing) == values) & (year >= 1)
