"""Checks of single keys under `data` that say how to read the files. Each returns the value to keep."""

import codecs
import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from raypipe.job.opening_times import parse_opening_times
from raypipe.job.values import as_list

DecimalMark = Literal[".", ","]
Delimiter = Annotated[
    str, Field(pattern=r"^[\t !#-~]$"), BeforeValidator(lambda given: "\t" if given in ("tab", "\\t") else given)
]

_NAMED_TIME_FORMATS = (
    *("day_first", "month_first", "year_first", "integer", "fiscal", "utc", "local"),
    *("yyyymmdd", "yyyymm", "yyyyww", "yyyymmddhh", "yyyymmddhhmm", "yyyymmddhhmmss"),
)
_EXAMPLE_TIME = datetime(2001, 2, 3, tzinfo=UTC)


def check_encoding(encoding: str | None) -> str | None:
    """Refuse an unknown encoding. UTF-8 becomes the variant that skips a byte order mark."""
    if not encoding:
        return encoding
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is no encoding. Use a name such as utf-8, cp1250 or shift_jis.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def check_time_format(time_format: str | None) -> str | None:
    """Refuse a time format that is neither one of raypipe's names nor a valid pattern for `strptime`."""
    if not time_format or time_format in _NAMED_TIME_FORMATS:
        return time_format
    if "%" not in time_format:
        raise ValueError(
            f"{time_format!r} is neither a pattern such as '%d.%m.%Y' nor one of {', '.join(_NAMED_TIME_FORMATS)}."
        )
    if "%V" in time_format and "%G" not in time_format:
        raise ValueError(f"in {time_format!r}, %V is the ISO week, whose year is %G. Write %G in place of %Y.")
    try:
        pattern, ending = with_weekday(time_format)
        datetime.strptime(_EXAMPLE_TIME.strftime(time_format) + ending, pattern)
    except (ValueError, re.error) as error:
        raise ValueError(f"{time_format!r} is no pattern of strptime: {error}. Correct it.") from None
    return time_format


def with_weekday(pattern: str) -> tuple[str, str]:
    """Complete a pattern that has a week and no day, since strptime would ignore the week.

    Returns the pattern, and the text to add to each value so that it stands for its week's first day.
    """
    directives = set(re.findall("%(.)", pattern))
    if directives.isdisjoint("UVW") or not directives.isdisjoint("aAuwdj"):
        return pattern, ""
    return f"{pattern} %u", " 7" if "U" in directives else " 1"


def check_opening_times(entries: list[str]) -> list[str]:
    """Refuse an entry that is not days and hours."""
    parse_opening_times(entries)
    return entries


def check_closed_on(entries: Any) -> list[str]:
    """Write each date as ISO text, and refuse what is neither a date nor a word that may be a place."""
    checked = []
    for entry in as_list(entries):
        if isinstance(entry, bool):
            raise ValueError("YAML reads NO as false. For Norway write 'NO'.")
        text = str(entry).strip()
        try:
            checked.append(text if text[:1].isalpha() else date.fromisoformat(text[:10]).isoformat())
        except ValueError:
            raise ValueError(f"{text!r} is neither a date such as 2024-12-24 nor a code such as US or DE-BY.") from None
    return checked


def check_time_zone(zone: str | None) -> str | None:
    """Refuse an unknown time zone."""
    try:
        ZoneInfo(zone or "UTC")
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{zone!r} is no time zone. Use a name such as Europe/Berlin or UTC.") from None
    return zone


def check_filters(filters: Any) -> Any:
    """Refuse an empty filter or a malformed range, and turn each single value into a list."""
    if not isinstance(filters, dict):
        return filters or {}
    checked = {}
    for column, wanted in filters.items():
        if not _is_usable_filter(wanted):
            raise ValueError(f"give {column!r} a value, a list of values, or a range such as {{min: 0, max: 9}}.")
        checked[column] = wanted if isinstance(wanted, dict) else as_list(wanted)
    return checked


def _is_usable_filter(wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return wanted not in (None, [])
    given_ends = {end for end, value in wanted.items() if value is not None}
    return given_ends in ({"min"}, {"max"}, {"min", "max"})
