"""Chooses the time grid of a data set, from the job's settings and a summary of the times."""

from collections.abc import Iterator
from math import gcd

import numpy as np

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.job.opening_times import WEEKDAYS, has_hours
from raypipe.timeline.clock import DAY, HOUR, WEEK, month_of, to_wall_times, weekday_of
from raypipe.timeline.fiscal import MONTHS, WEEKS_OF_PERIODS, FiscalLabelGrid, LabelForm, fit_fiscal_periods
from raypipe.timeline.frequency import Step, count_fiscal_periods, given_step
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.observed import ObservedGrid
from raypipe.timeline.offsets import OffsetGrid, OpeningGrid, delay_after_opening
from raypipe.timeline.regular import RegularGrid, Unit, count_units
from raypipe.timeline.summary import TimeSummary

_MONDAY_TO_FRIDAY = frozenset(range(5))
_MIN_SPAN_FOR_BUSINESS_DAYS = 2 * WEEK  # so that two weekends are missing
# Where no opening times are given, these are those of pandas' business days and hours.
_USUAL_OPENING_TIMES = {"business_day": "Mon-Fri", "business_hour": "Mon-Fri 09:00-17:00", "microsecond": "Mon-Sun"}
_LENGTH_OF_UNIT = {"business_day": DAY, "business_hour": HOUR}
_MIN_TIMES_FOR_UNEVEN_STEPS = 8  # fewer may fit a calendar by chance
_MIN_DISTANCE_OF_UNEVEN_STEPS = 10 * DAY  # on average; semi-months are the shortest
_MAX_YEARS_OF_UNEVEN_STEPS = 100
_MIN_SHARE_OF_STEPS_WITH_ROWS = 0.8


def check_calendar_settings(data: DataSettings, integer_time: bool, has_labels: bool) -> None:
    """Refuse settings of the calendar that are wrong whatever values the times have."""
    if has_labels and data.frequency != "observed":
        count_fiscal_periods(data.frequency)
        data = data.model_copy(update={"frequency": None})
    if has_labels and data.snap_times != "none":
        raise InputError("data.snap_times does not apply to fiscal labels. Remove it.")
    given_step(data, integer_time)


def find_grid(
    times: TimeSummary, data: DataSettings, integer_time: bool, zone: str | None, labels: LabelForm | None = None
) -> TimeGrid:
    """Build the grid for these times, with step 0 at the earliest. Without `data.frequency`, it is inferred.

    `labels` is given if the integers are fiscal labels.
    """
    if labels is not None and data.frequency != "observed":
        assert times.distinct is not None  # there are not that many labels
        return FiscalLabelGrid.of(
            times.distinct, count_fiscal_periods(data.frequency) or labels.periods, data.fiscal_year
        )
    step = given_step(data, integer_time)
    if step is None and data.reading_version > 2 and not (integer_time or data.opening_times or data.closed_on):
        uneven = find_uneven_grid(times, zone, data.fiscal_year)
        if uneven:
            return uneven
    return build_grid(step or _infer_step(times, data, integer_time), times, data, integer_time, zone)


def build_grid(step: Step, times: TimeSummary, data: DataSettings, integer_time: bool, zone: str | None) -> TimeGrid:
    """Build the grid that has this step."""
    if step.unit == "observed":
        return ObservedGrid.of(times.distinct, integer_time, zone)
    if step.unit == "fiscal":
        return _fiscal_grid(step.alias, times, zone, data.fiscal_year)
    if step.unit == "offset":
        return _offset_grid(step, times, zone, tuple(data.closed_on))
    if step.unit == "business_hour" or data.opening_times or data.closed_on:
        return _opening_grid(step, times, data, zone)
    is_on_wall_clock = not step.has_partial_days or _keeps_local_hours(step.size, times, data, zone)
    return _regular_grid(step.unit, step.size, times, zone, is_on_wall_clock and not integer_time)


def _regular_grid(unit: Unit, size: int, times: TimeSummary, zone: str | None, is_on_wall_clock: bool) -> RegularGrid:
    if not is_on_wall_clock:
        return RegularGrid(unit=unit, size=size, anchor=times.instants.first, zone=zone)
    first_wall_time = times.wall_times.first
    return RegularGrid(
        unit=unit,
        size=size,
        anchor=int(count_units(np.array([first_wall_time]), unit)[0]),
        zone=zone,
        follows_wall_clock=True,
        day_of_month=(times.day_of_month or 1) if unit == "month" else 1,
        time_of_day=first_wall_time % DAY,
    )


def may_keep_local_hours(length: int, data: DataSettings, zone: str | None) -> bool:
    """Tell whether steps of this part of a day can be at the same local hours on each day, as 0, 6, 12 and 18."""
    return zone is not None and data.reading_version > 2 and HOUR % length != 0 and DAY % length == 0


def _keeps_local_hours(length: int, times: TimeSummary, data: DataSettings, zone: str | None) -> bool:
    """A clock change in the data decides. Without one, it is whether the steps count from local midnight."""
    if not may_keep_local_hours(length, data, zone) or times.wall_times.step % length:
        return False
    counts_from_local_midnight = times.wall_times.first % length == 0
    return data.snap_times != "none" or times.instants.step % length != 0 or counts_from_local_midnight


def _offset_grid(step: Step, times: TimeSummary, zone: str | None, closed_on: tuple[str, ...] = ()) -> OffsetGrid:
    return OffsetGrid(
        size=step.size,
        anchor=times.instants.first,
        zone=zone,
        alias=step.alias,
        time_of_day=times.wall_times.first % DAY,
        closed_on=closed_on,
    )


def _opening_grid(step: Step, times: TimeSummary, data: DataSettings, zone: str | None) -> OpeningGrid:
    opening_times = tuple(data.opening_times) or (_USUAL_OPENING_TIMES[step.unit],)
    length, size = (step.size, 1) if step.unit == "microsecond" else (_LENGTH_OF_UNIT[step.unit], step.size)
    if length == DAY and has_hours(opening_times):
        raise InputError("data.opening_times has hours, but the steps are whole days. Give only days, such as Mon-Sat.")
    return OpeningGrid(
        size=size,
        anchor=times.instants.first,
        zone=zone,
        length=length,
        opening_times=opening_times,
        closed_on=tuple(data.closed_on),
        delay=delay_after_opening(opening_times, times.wall_times.first, length),
    )


def _fiscal_grid(pattern: str, times: TimeSummary, zone: str | None, fiscal_year: str | None) -> TimeGrid:
    grid = None if times.distinct is None else fit_fiscal_periods(times.distinct, zone, [pattern], fiscal_year)
    if grid is None:
        year = f" with data.fiscal_year={fiscal_year}" if fiscal_year else ""
        raise InputError(
            f"The times are neither the first nor the last days of the periods of a {pattern} calendar{year}. Correct "
            "the calendar, or set data.frequency to observed, which takes the times as they are."
        )
    return grid


def _infer_step(times: TimeSummary, data: DataSettings, integer_time: bool) -> Step:
    if integer_time:
        return Step("integer", times.instants.step or 1)
    wall_step = times.wall_times.step
    if data.opening_times or data.closed_on:
        lacks_weekends = not data.opening_times and times.weekdays == _MONDAY_TO_FRIDAY and wall_step == DAY
        return Step("business_day") if lacks_weekends else Step("microsecond", gcd(wall_step, DAY))
    if wall_step % DAY:
        is_on_wall_clock = data.reading_version > 2 and wall_step > times.instants.step and DAY % wall_step == 0
        return Step("microsecond", wall_step if is_on_wall_clock else times.instants.step)
    if times.day_of_month and times.months.step:
        return Step("month", times.months.step)
    span = times.last - times.instants.first
    if times.weekdays == _MONDAY_TO_FRIDAY and wall_step == DAY and span >= _MIN_SPAN_FOR_BUSINESS_DAYS:
        return Step("business_day")
    return Step("microsecond", wall_step or DAY)


def find_uneven_grid(times: TimeSummary, zone: str | None, fiscal_year: str | None = None) -> TimeGrid | None:
    """Recognise dates that are not evenly spaced, but follow a known calendar with a row at nearly every step."""
    distinct = times.distinct
    if distinct is None or len(distinct) < _MIN_TIMES_FOR_UNEVEN_STEPS or times.wall_times.step % DAY:
        return None
    span = times.last - times.instants.first
    average_distance = span / (len(distinct) - 1)
    fills_most_even_steps = average_distance < 2 * times.wall_times.step
    is_even = times.day_of_month is not None or (fills_most_even_steps and not fiscal_year)
    if is_even or average_distance < _MIN_DISTANCE_OF_UNEVEN_STEPS or span > _MAX_YEARS_OF_UNEVEN_STEPS * 365 * DAY:
        return None
    for grid in _candidate_grids(distinct, times, zone, fiscal_year):
        steps = grid.steps_from(distinct)
        if (grid.times(steps) == distinct).all() and len(steps) >= _MIN_SHARE_OF_STEPS_WITH_ROWS * (steps[-1] + 1):
            return grid
    return None


def _candidate_grids(
    distinct: np.ndarray, times: TimeSummary, zone: str | None, fiscal_year: str | None
) -> Iterator[TimeGrid]:
    first_wall_times = to_wall_times(distinct[:1], zone)
    weekday = WEEKDAYS[weekday_of(first_wall_times // DAY)[0]].upper()
    month = MONTHS[month_of(first_wall_times)[0] % 12]
    middle_days = {day for day, _ in times.days_of_month if 1 < day < 28}
    aliases = [f"{name}-{day}" for day in middle_days for name in ("SMS", "SME")] if len(middle_days) == 1 else []
    aliases += ["BME", "BMS", *(f"{name}-{month}" for name in ("BQE", "BQS", "BYE", "BYS"))]
    aliases += [*(f"WOM-{week}{weekday}" for week in range(1, 5)), f"LWOM-{weekday}"]
    for alias in [] if fiscal_year else aliases:
        yield _offset_grid(Step("offset", alias=alias), times, zone)
    weeks_apart = np.median(np.diff(distinct)) / WEEK
    patterns = [name for name, weeks in WEEKS_OF_PERIODS.items() if abs(min(weeks) - weeks_apart) < 2]
    fiscal = fit_fiscal_periods(distinct, zone, patterns, fiscal_year)
    if fiscal:
        yield fiscal
