"""Decides the order of day, month and year in dates that are written as text, such as 01/02/2024."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np

from raypipe.errors import InputError
from raypipe.sources.text.dates import (
    DATE_ORDERS,
    DateOrder,
    SplitTimes,
    may_lack_years,
    parse_day_number,
    possible_orders,
)

DateSample = tuple[str, SplitTimes]  # where some times come from, and those times split into their fields

_MAX_DATES = 100_000  # that are kept in memory to decide their order


def depends_on_order(date: str, orders: Sequence[DateOrder] = DATE_ORDERS) -> bool:
    """Tell whether these orders disagree about which day a date is, or about whether it is a date at all."""
    return len({parse_day_number(date, order) for order in orders}) > 1


def decide_date_order(
    column: str, samples: list[DateSample], further_samples: Iterable[DateSample], trained: str | None
) -> str:
    """Return the order of the dates in the samples, or "iso" if no date depends on one.

    `further_samples` are read only while several orders remain possible. If some still do, `trained` decides.
    """
    origin_of_date: dict[str, str] = {}
    for origin, times in samples:
        origin_of_date = dict.fromkeys(_distinct_dates(times)[:_MAX_DATES], origin) | origin_of_date
    if origin_of_date and may_lack_years(origin_of_date):
        date, origin = next(iter(origin_of_date.items()))
        raise InputError(
            f"The time column {column!r} in {origin} has {date!r}, whose number may be a day or a year. For a year, "
            "set data.time_format to a pattern such as '%b-%y'. For a day, add the year to the column."
        )
    if not any(map(depends_on_order, origin_of_date)):
        return "iso"

    orders = possible_orders(origin_of_date)
    unread = iter(further_samples)
    while len(orders) > 1 and len(origin_of_date) < _MAX_DATES:
        sample = next(unread, None)
        if sample is None:
            break
        origin, times = sample
        new_dates = [date for date in _distinct_dates(times) if date not in origin_of_date]
        if new_dates:
            origin_of_date |= dict.fromkeys(new_dates, origin)
            orders = possible_orders(origin_of_date)
    if trained in orders:
        return str(trained)
    if len(orders) > 1:
        _refuse_ambiguous_dates(column, origin_of_date, orders)
    return orders[0]


def _distinct_dates(times: SplitTimes) -> list[str]:
    return times.dates.dictionary.to_pylist()


def _refuse_ambiguous_dates(column: str, origin_of_date: dict[str, str], orders: list[DateOrder]) -> NoReturn:
    date = next(date for date in origin_of_date if depends_on_order(date, orders))
    choices = []
    for order in orders:
        day = parse_day_number(date, order)
        meaning = "no date" if day is None else np.datetime64(day, "D")
        choices.append(f"{order} ({meaning})")
    raise InputError(
        f"The time column {column!r} in {origin_of_date[date]} has {date!r}, and its other values do not settle "
        f"which is the day. Set data.time_format to {' or '.join(choices)}."
    )
