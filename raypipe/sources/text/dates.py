"""Parses dates and times as people write them."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text import clean_text, first_example_where
from raypipe.timeline.clock import DAY, EPOCH_YEAR, MINUTE, SECOND

DateOrder = Literal["day_first", "month_first", "year_first"]
DATE_ORDERS: tuple[DateOrder, DateOrder, DateOrder] = ("day_first", "month_first", "year_first")

_MONTH_NAMES = (  # English, German, French, Spanish, Italian, Portuguese and Dutch, without accents
    "january januar janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MIN_MONTH_LETTERS = 3
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b"
_FILLER_WORDS = r"(?<=\d)(st|nd|rd|th)\b|\bde\b"  # as in "1st" and "1 de enero"
_CHINESE_OR_JAPANESE_ENDINGS = "月日"  # month and day
_DATE_AND_TIME = (
    r"(?i)^(?P<date>.*?)(?:[T\s\pZ,]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?[\s\pZ]*(?P<am_pm>[AP]M)?\s*"
    r"(?P<zone>Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_FIELD_KIND_BY_DIGITS = {1: "n", 2: "n", 4: "Y", 8: "D"}
_FIRST_TWO_DIGIT_YEAR = 1940
_EPOCH_ORDINAL = date(EPOCH_YEAR, 1, 1).toordinal()
_MAX_DATES_TRIED = 50
_MIN_VALID_SHARE = 0.9


class NotADateError(ValueError):
    """Reports a value that is not a date. The message is that value."""


@dataclass(frozen=True)
class SplitTimes:
    """Holds times that are written as text, each split into its date, time of day and offset.

    The dates stay text, because the order of day, month and year may not be known yet.
    """

    text: pa.Array  # [value]
    dates: pa.DictionaryArray  # [value]
    time_of_day: np.ndarray  # [value], in microseconds
    offsets: np.ndarray  # [value], in microseconds from UTC; NaN where the text gives none

    @classmethod
    def of(cls, text: pa.Array) -> "SplitTimes":
        """Split each value of `text`, which must have no nulls."""
        groups = pc.extract_regex(pc.replace_substring(text, "\n", "?"), _DATE_AND_TIME)
        return cls(text, groups.field("date").dictionary_encode(), _parse_time_of_day(groups), _parse_offsets(groups))

    def wall_times(self, order: DateOrder) -> np.ndarray:
        """Return the times as the local clock shows them, in microseconds. Raise `NotADateError` if one is invalid."""
        distinct_days = pa.array(
            [parse_day_number(text, order) for text in self.dates.dictionary.to_pylist()], pa.int64()
        )
        days = distinct_days.take(self.dates.indices)
        if days.null_count:
            raise NotADateError(first_example_where(self.text, days.is_null()))
        return np.asarray(days.to_numpy() * DAY + self.time_of_day)


def looks_like_dates(values: pa.Array) -> bool:
    """Tell whether a text column holds dates, judging by its first distinct values."""
    text = pc.unique(clean_text(values)).drop_null()[:_MAX_DATES_TRIED]
    if not len(text):
        return False
    dates = SplitTimes.of(text).dates.dictionary.to_pylist()
    return sum(map(_is_date_in_any_order, dates)) >= _MIN_VALID_SHARE * len(dates)


@lru_cache(maxsize=1 << 16)
def parse_day_number(text: str, order: DateOrder) -> int | None:
    """Parse a date to days since 1970. Return None if the text is not a date in that order."""
    with suppress(ValueError):
        return _parse_date(_split_fields(text), order).toordinal() - _EPOCH_ORDINAL
    return None


def may_lack_years(dates: Collection[str]) -> bool:
    """Tell whether dates such as Jan-05 seem to be days of a month, and not months of a year."""
    numbers = set()
    for fields in map(_split_fields, dates):
        is_word_and_number = len(fields) == 2 and fields[0].isalpha() and fields[1].isdigit()
        if not is_word_and_number:
            return False
        numbers.add(int(fields[1]))
    days_of_shortest_month = set(range(1, 29))
    days_of_longest_month = set(range(1, 32))
    return days_of_shortest_month <= numbers <= days_of_longest_month


def possible_orders(dates: Collection[str]) -> list[DateOrder]:
    """List the orders that can parse the most of these dates. Of orders that give the same days, list the first."""
    days_by_order = {order: [parse_day_number(text, order) for text in dates] for order in DATE_ORDERS}
    if _rules_out_year_first(dates):
        del days_by_order["year_first"]
    min_failures = min(days.count(None) for days in days_by_order.values())
    first_order_by_days: dict[tuple[int | None, ...], DateOrder] = {}
    for order, days in days_by_order.items():
        if days.count(None) == min_failures:
            first_order_by_days.setdefault(tuple(days), order)
    return list(first_order_by_days.values())


def _rules_out_year_first(dates: Collection[str]) -> bool:
    """Tell whether the dates that have a short field at each end, as 01-02-24 has, show that the year is last."""
    short_dates = [
        fields for fields in map(_split_fields, dates) if len(fields) == 3 and max(len(fields[0]), len(fields[2])) <= 2
    ]
    first_fields = {first for first, _, _ in short_dates}
    last_fields = {last for _, _, last in short_dates}
    if len(first_fields) > len(last_fields):  # years change slowest
        return True
    has_month_names = all(middle.isalpha() for _, middle, _ in short_dates)
    return has_month_names and len(last_fields) == 1  # such as 01-Jan-24, 01-Feb-24


def _is_date_in_any_order(text: str) -> bool:
    return any(parse_day_number(text, order) is not None for order in DATE_ORDERS)


def _split_fields(text: str) -> list[str]:
    """Split a date into its numbers and words, in lower case and without accents, weekday or filler words."""
    if text[-1:] not in _CHINESE_OR_JAPANESE_ENDINGS:  # there, characters outside ASCII separate the numbers
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    text = re.sub(_WEEKDAY, "", text.lower())
    text = re.sub(_FILLER_WORDS, " ", text)
    return re.findall(r"[0-9]+|[a-z]+", text)


def _field_kind(field: str) -> str:
    """Return Y for a year of four digits, n for a short number, D for a date of eight digits, and w for a word."""
    return _FIELD_KIND_BY_DIGITS.get(len(field), "?") if field.isdigit() else "w"


def _parse_date(fields: list[str], order: DateOrder) -> date:
    """Make a date from its fields, or raise `ValueError`. `order` matters only where the fields leave a choice."""
    kinds = "".join(map(_field_kind, fields))
    match kinds, *fields:
        case "D", digits:  # 20240131
            return date.fromisoformat(digits)
        case ("Ywn", year, "q", quarter) | ("wnY", "q", quarter, year):  # 2024-Q1, Q1 2024
            return date(int(year), 3 * int(quarter) - 2, 1)
        case "Ywn", year, "w", week:  # 2024-W05
            return date.fromisocalendar(int(year), int(week), 1)
        case ("Yn", year, month) | ("nY", month, year) | ("Ywn", year, "m", month):  # 2024-01, 01/2024, 2024M01
            return date(int(year), int(month), 1)
        case ("wY" | "wn", name, year) | ("Yw", year, name):  # Jan 2024, Jan-24, 2024 Jan
            return date(parse_year(year), _parse_month(name), 1)
        case ("nwY", day, name, year) | ("wnY" | "wnn", name, day, year) | ("Ywn", year, name, day):  # 31 Jan 2024
            return date(parse_year(year), _parse_month(name), int(day))
        case "nwn", first, name, last:  # 31-Jan-24
            year, day = (first, last) if order == "year_first" else (last, first)
            return date(parse_year(year), _parse_month(name), int(day))
        case "Ynn", year, month, day:  # 2024-01-31
            return date(int(year), int(month), int(day))
        case "nnY" | "nnn", day, month, year if order == "day_first":  # 31/01/2024, 31/01/24
            return date(parse_year(year), int(month), int(day))
        case "nnY" | "nnn", month, day, year if order == "month_first":  # 01/31/2024, 01/31/24
            return date(parse_year(year), int(month), int(day))
        case "nnn", year, month, day if order == "year_first":  # 24/01/31
            return date(parse_year(year), int(month), int(day))
    raise ValueError


def _parse_month(word: str) -> int:
    """Return the number of the month whose name starts with `word`. Raise `ValueError` unless exactly one does."""
    if len(word) < _MIN_MONTH_LETTERS:
        raise ValueError
    months = []
    for month, names in enumerate(_MONTH_NAMES, start=1):
        if any(name.startswith(word) for name in names.split()):
            months.append(month)
    if len(months) != 1:
        raise ValueError
    return months[0]


def parse_year(digits: str) -> int:
    """Parse a year of four digits, or of two, which stand for 1940 to 2039."""
    if len(digits) == 4:
        return int(digits)
    if len(digits) == 2:
        return _FIRST_TWO_DIGIT_YEAR + (int(digits) - _FIRST_TWO_DIGIT_YEAR) % 100
    raise ValueError


def _parse_time_of_day(groups: pa.StructArray) -> np.ndarray:
    hours = _group_as_integers(groups, "hour")
    am_pm = _group_in_upper_case(groups, "am_pm")
    hours = np.where(am_pm == "", hours, hours % 12 + 12 * (am_pm == "PM"))
    minutes = hours * 60 + _group_as_integers(groups, "minute")
    seconds = minutes * 60 + _group_as_integers(groups, "second")
    return seconds * SECOND + _group_as_integers(groups, "fraction", pad_right_to=6)


def _parse_offsets(groups: pa.StructArray) -> np.ndarray:
    signs = _group_in_upper_case(groups, "sign")
    minutes = _group_as_integers(groups, "zone_hour") * 60 + _group_as_integers(groups, "zone_minute")
    offsets = np.where(signs == "-", -float(MINUTE), float(MINUTE)) * minutes
    has_no_offset = (signs == "") & (_group_in_upper_case(groups, "zone") == "")
    offsets[has_no_offset] = np.nan
    return offsets


def _group_as_integers(groups: pa.StructArray, name: str, pad_right_to: int = 0) -> np.ndarray:
    """Return what one group of `_DATE_AND_TIME` matched, as integers. An empty match gives 0."""
    digits = pc.utf8_lpad(pc.utf8_rpad(groups.field(name), pad_right_to, "0"), 1, "0")
    return np.asarray(digits.cast(pa.int64()).to_numpy())


def _group_in_upper_case(groups: pa.StructArray, name: str) -> np.ndarray:
    return np.asarray(pc.utf8_upper(groups.field(name)).to_numpy(zero_copy_only=False))
