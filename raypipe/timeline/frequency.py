"""Reads `data.frequency`."""

import re
from typing import Literal, NamedTuple

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.timeline.clock import DAY, FIXED_UNITS, HOUR, WEEK
from raypipe.timeline.fiscal import WEEKS_OF_PERIODS, require_fiscal_year
from raypipe.timeline.holidays import holidays_of
from raypipe.timeline.offsets import parse_offset
from raypipe.timeline.regular import Unit


class Step(NamedTuple):
    """Says how long one time step is: `size` of a unit. `alias` names the unit of an offset or a fiscal pattern."""

    unit: Unit | Literal["business_hour", "offset", "fiscal", "observed"]
    size: int = 1
    alias: str = ""

    @property
    def has_partial_days(self) -> bool:
        """Tell whether it is a length of time that is not a whole number of days."""
        return self.unit == "microsecond" and self.size % DAY != 0


_FREQUENCY = re.compile(r"(?P<count>[1-9]\d*)? ?(?P<name>[A-Za-z_]+)(?:-[A-Za-z]{3})?")  # such as 15min or W-MON
# A name is looked up as it is written and then in lower case, so MS is a month and ms is a millisecond.
_STEP_BY_NAME = {
    **{name.lower(): Step("microsecond", length) for name, length in FIXED_UNITS.items()},
    **dict.fromkeys(("b", "c", "business_day"), Step("business_day")),
    **dict.fromkeys(("bh", "cbh"), Step("business_hour")),
    **dict.fromkeys(("M", "MS", "me", "mo", "month", "monthly"), Step("month")),
    **dict.fromkeys(("q", "qs", "qe", "quarter", "quarterly"), Step("month", 3)),
    **dict.fromkeys(("y", "ys", "ye", "year", "yearly"), Step("month", 12)),
    **dict.fromkeys(("week", "weekly"), Step("microsecond", WEEK)),
    **dict.fromkeys(("day", "daily"), Step("microsecond", DAY)),
    **dict.fromkeys(("hour", "hourly"), Step("microsecond", HOUR)),
}
_OFFSETS_OF_EVEN_MONTHS = ("ME", "MS")  # pandas 2 also reads 15m, a slip for 15min, as these
_OFFSETS_WITH_HOLIDAYS = {"BME": "CBME", "BMS": "CBMS", "CBME": "CBME", "CBMS": "CBMS"}
_PERIODS_BY_STEP = {Step("microsecond", WEEK): 52, Step("month"): 12, Step("month", 3): 4}


def parse_frequency(frequency: int | str, integer_time: bool) -> Step:
    """Convert `data.frequency` to a step."""
    text = str(frequency)
    if text == "observed":
        return Step("observed")
    if integer_time:
        if not re.fullmatch(r"[1-9]\d*", text):
            raise InputError(
                f"data.frequency is {frequency!r}, but the times are integers. Give a number, or set "
                "data.time_format to fiscal if each is a year and a period."
            )
        return Step("integer", int(text))
    if text in WEEKS_OF_PERIODS:
        return Step("fiscal", alias=text)
    match = _FREQUENCY.fullmatch(text)
    step = match and (_STEP_BY_NAME.get(match["name"]) or _STEP_BY_NAME.get(match["name"].lower()))
    if match and step:
        return step._replace(size=step.size * int(match["count"] or 1))
    return _parse_with_pandas(text)


def _parse_with_pandas(text: str) -> Step:
    from pandas.tseries.offsets import Tick

    offset = parse_offset(text)
    if offset is not None and offset.n > 0:
        if isinstance(offset, Tick) and offset.nanos % 1000 == 0:  # such as 1h30min
            return Step("microsecond", offset.nanos // 1000)
        if not isinstance(offset, Tick) and offset.name not in _OFFSETS_OF_EVEN_MONTHS:
            return Step("offset", offset.n, offset.base.freqstr)
    raise InputError(
        f"data.frequency is {text!r}. Use a step such as 15min, h, D, B (business days), W, M, Q or Y, one of pandas' "
        f"aliases such as SMS or bh, a fiscal calendar ({', '.join(WEEKS_OF_PERIODS)}), or observed. Or leave it out "
        "to have it inferred."
    )


def count_fiscal_periods(frequency: int | str | None) -> int | None:
    """Count the periods in a year of fiscal labels, if `data.frequency` gives that."""
    if frequency is None:
        return None
    step = parse_frequency(frequency, integer_time=str(frequency).isdigit())
    periods = len(WEEKS_OF_PERIODS[step.alias]) if step.unit == "fiscal" else _PERIODS_BY_STEP.get(step)
    if periods is None:
        raise InputError(
            f"data.frequency is {frequency!r}, but the times are fiscal labels. Use W, 13-periods, M or Q, or leave it "
            "out."
        )
    return periods


def given_step(data: DataSettings, integer_time: bool) -> Step | None:
    """Return the step that the job gives, if it gives one, after checking the other keys of the calendar against it."""
    if data.fiscal_year:
        require_fiscal_year(data.fiscal_year)
    for place in data.closed_on:
        try:
            holidays_of(place) if place[0].isalpha() else None
        except ValueError as error:
            raise InputError(f"data.closed_on: {error}. Correct it.") from None
    if integer_time and (data.opening_times or data.closed_on):
        raise InputError("data.opening_times and data.closed_on need dates, but the times are integers. Remove them.")
    if data.frequency is None:
        return None
    step = parse_frequency(data.frequency, integer_time)
    if data.fiscal_year and step.unit != "fiscal":
        raise InputError(
            f"data.fiscal_year is for fiscal periods and labels, not steps of {data.frequency}. Remove it."
        )
    if data.closed_on and not data.opening_times and step.alias in _OFFSETS_WITH_HOLIDAYS:
        return step._replace(alias=_OFFSETS_WITH_HOLIDAYS[step.alias])
    fits_in_a_day = step.unit.startswith("business_") or (step.unit == "microsecond" and step.size <= DAY)
    if (data.opening_times or data.closed_on) and not fits_in_a_day:
        raise InputError(
            f"data.opening_times and data.closed_on are for steps of a day or less, not of {data.frequency}. "
            "Remove them."
        )
    return step
