"""Puts a time together that the files have in several columns, such as year, month and day.

The parts are joined to text such as `2024-1-31 6:00`, which is then parsed like that of any other time column.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.sources.text import clean_text, decode_dictionary, matches_fully
from raypipe.timeline.clock import DAY, to_wall_times

_WORDS_BY_UNIT = {
    "date": ("date", "datum", "fecha"),
    "year": ("year", "yr", "fy", "jahr"),
    "quarter": ("quarter", "qtr", "q", "quartal", "trimestre"),
    "period": ("period", "periode"),
    "month": ("month", "mo", "mon", "mm", "m", "monat", "mois", "mes", "mese", "maand"),
    "week": ("week", "wk", "woche", "kw", "semaine", "semana"),
    "day": ("day", "tag"),
    "hour": ("hour", "hr", "time", "stunde", "uhrzeit"),
    "minute": ("minute", "min"),
    "second": ("second", "sec"),
}
_CLOCK_UNITS = ["hour", "minute", "second"]
_UNITS_FROM_YEAR = ["year", "month", "day", *_CLOCK_UNITS]
_UNITS_FROM_DATE = ["date", *_CLOCK_UNITS]
_LETTER_BY_UNIT = {"quarter": "Q", "week": "W", "period": "P"}  # each of these goes with the year alone


def unit_of(name: str) -> str | None:
    """Tell from a column's name which part of a time it holds. In `day_of_month`, the first word counts."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    units = [unit for word in words for unit, spellings in _WORDS_BY_UNIT.items() if word in spellings]
    if units[:2] in (["day", "week"], ["day", "year"]):
        return None
    return units[0] if units else None


def is_whole_time(units: Sequence[str | None]) -> bool:
    """Tell whether these parts, in any order, make a time."""
    wholes = [order[: len(units)] for order in (_UNITS_FROM_YEAR, _UNITS_FROM_DATE)]
    wholes += [["year", unit] for unit in _LETTER_BY_UNIT]
    return len(units) > 1 and any(len(whole) == len(units) and set(whole) == set(units) for whole in wholes)


def join_time_parts(columns: Mapping[str, pa.Array], origin: str, zone: str | None) -> pa.DictionaryArray:
    """Join each row's parts to one text, which is null if any part is. `zone` is `data.time_zone`."""
    texts = {name: _as_text(column, f"{name!r} in {origin}", zone) for name, column in columns.items()}
    combinations = np.zeros(len(next(iter(texts.values()))), np.int64)  # [row]
    for text in texts.values():
        combinations = combinations * (len(text.dictionary) + 1) + text.indices.fill_null(-1).to_numpy() + 1
        combinations = pa.array(combinations).dictionary_encode().indices.to_numpy().astype(np.int64)
    example_rows = np.zeros(combinations.max(initial=-1) + 1, np.int64)  # [combination]
    example_rows[combinations] = np.arange(len(combinations))
    distinct = {name: text.take(example_rows).dictionary_decode() for name, text in texts.items()}
    units = _choose_units(distinct, origin)
    parts = dict(zip(units, distinct.values(), strict=True))
    names = dict(zip(units, distinct, strict=True))
    joined = _join_fiscal(parts, names, origin) if _is_fiscal(names.get("year", "")) else _join(parts)
    return pa.DictionaryArray.from_arrays(combinations, joined)


def _as_text(column: pa.Array, where: str, zone: str | None) -> pa.DictionaryArray:
    encoded = decode_dictionary(column).dictionary_encode()
    values = encoded.dictionary
    if pa.types.is_timestamp(values.type):
        values = _as_dates(values, where, zone)
    text = pc.replace_substring_regex(clean_text(values.cast(pa.string())), r"^(\d+)\.0+$", r"\1")
    return pa.DictionaryArray.from_arrays(encoded.indices, text)


def _as_dates(timestamps: pa.Array, where: str, zone: str | None) -> pa.Array:
    """Take the dates of midnights, which may be those of the job's zone that are stored in UTC."""
    instants = timestamps.cast(pa.timestamp("us", timestamps.type.tz), safe=False).cast(pa.int64()).to_numpy()
    for wall_times in (to_wall_times(instants, timestamps.type.tz), to_wall_times(instants, zone)):
        if not (wall_times % DAY).any():
            return pa.array(wall_times.astype("M8[us]").astype("M8[D]"))
    raise InputError(
        f"The column {where} has times of day, such as {timestamps[int(np.argmax(wall_times % DAY))]}, where data.time "
        "needs a date. If they are local midnights in UTC, set data.time_zone. Otherwise name that column alone."
    )


def _is_fiscal(name: str) -> bool:
    return bool(re.search(r"fiscal|(?<![a-z])fy", name, re.IGNORECASE))


def _join_fiscal(parts: dict[str, pa.Array], names: dict[str, str], origin: str) -> pa.Array:
    """Make labels such as FY2024-P03. A fiscal year does not begin in January, so it makes no dates."""
    year = pc.replace_substring_regex(parts["year"], r"^(?i:FY)?\s*", "FY", max_replacements=1)
    if "month" not in parts:
        return _join(parts | {"year": year})
    if len(parts) == 2 and _is_fiscal(names["month"]):
        return _join({"year": year, "period": parts["month"]})
    raise InputError(
        f"In {origin}, {names['year']!r} is a fiscal year, which makes no date with the months in {names['month']!r}. "
        "List in data.time the calendar year, or the number of the fiscal period in place of the month."
    )


def _choose_units(texts: Mapping[str, pa.Array], origin: str) -> Sequence[str]:
    """Go by the columns' names if those tell all, and otherwise by their order."""
    named = [unit_of(name) for name in texts]
    if is_whole_time(named):
        return [str(unit) for unit in named]
    starts_with_year = pc.all(matches_fully(next(iter(texts.values())), r"\d{4}")).as_py() is not False
    by_order = (_UNITS_FROM_YEAR if starts_with_year else _UNITS_FROM_DATE)[: len(texts)]
    if starts_with_year and len(texts) == 2 and named[1] in _LETTER_BY_UNIT:
        return ["year", named[1]]
    has_numbers = pc.all(matches_fully(list(texts.values())[1], r"\pL?\d+")).as_py()
    if starts_with_year and len(texts) == 2 and named[1] is None and has_numbers:  # they need not be months
        return ["year", "period"]
    if len(by_order) < len(texts) or any(
        unit not in (None, expected) for unit, expected in zip(named[1:], by_order[1:], strict=True)
    ):
        raise InputError(
            f"The columns {', '.join(texts)} in {origin} do not make a time. List in data.time the year, month, day, "
            "hour, minute and second as far as there are any, or a date and its hour, or the year and its week, "
            "quarter or period."
        )
    return by_order


def _join(parts: dict[str, pa.Array]) -> pa.Array:
    for unit, letter in _LETTER_BY_UNIT.items():
        if unit in parts:
            number = pc.replace_substring_regex(parts[unit], r"^\pL+\W*", "")
            padded = number if unit == "quarter" else pc.utf8_lpad(number, 2, "0")
            return pc.binary_join_element_wise(parts["year"], padded, f"-{letter}")
    date = pc.binary_join_element_wise(
        *(parts[unit] for unit in ("date", "year", "month", "day") if unit in parts), "-"
    )
    if "hour" not in parts:
        return date
    smaller = [pc.utf8_lpad(parts[unit], 2, "0") for unit in _CLOCK_UNITS[1:] if unit in parts]
    clock = pc.binary_join_element_wise(parts["hour"], *smaller, ":")
    return pc.binary_join_element_wise(date, pc.replace_substring_regex(clock, r"^(\d+)$", r"\1:00"), " ")
