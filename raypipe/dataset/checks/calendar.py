"""Checks the time grid against the times that the data has."""

from collections import Counter

import numpy as np

from raypipe.errors import InputError
from raypipe.sources.source import Source
from raypipe.timeline.advice import DataAdvice, format_advice
from raypipe.timeline.clock import DAY, WEEK
from raypipe.timeline.frequency import parse_frequency
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.holes import find_holes
from raypipe.timeline.regular import RegularGrid
from raypipe.timeline.summary import TimeSummary
from raypipe.timeline.zones import LocalDays, find_local_days

_MIN_DISTANCES = 8  # fewer say too little about the frequency
_MIN_SHARE_NEAR_MEDIAN = 0.8
_NEAR_MEDIAN_TOLERANCE = 0.12  # months have 28 to 31 days
_ABOUT_A_MONTH = ("4W", "29D", "30D", "31D", "20B", "21B", "22B", "23B")


def _local_days(source: Source, times: TimeSummary) -> LocalDays | None:
    is_integer, zone = source.clock
    return None if is_integer else find_local_days(times.distinct, zone, source.data, source.reader.has_naive_times)


def require_right_zone(source: Source, times: TimeSummary) -> None:
    """Refuse days whose hour moves with the clock changes of another zone, unless the job's steps can take them."""
    days = _local_days(source, times)
    if days and days.is_certain:
        step = parse_frequency(source.data.frequency or "D", integer_time=False)
        if not step.has_partial_days and step.unit != "observed":
            raise InputError(days.explanation(source.data.time_column))


def calendar_warnings(
    source: Source, grid: TimeGrid, times: TimeSummary, horizon: np.ndarray | None = None
) -> list[str]:
    """Warn of days that seem to be in another zone, and of steps that never have a row.

    With the steps of a forecast as `horizon`, only the holes that concern it are named.
    """
    days = _local_days(source, times)
    if days:
        return [days.explanation(source.data.time_column)]
    holes = find_holes(grid, times, is_packed=source.reader.time_parser.packing in ("yyyyww", "yyyymm"))
    warning = holes.warning(horizon) if holes and source.data.time else None
    return [warning] if warning else []


def usual_step(distances: Counter[int], grid: TimeGrid) -> str | None:
    """Return the frequency that the rows of a series mostly have, if that is coarser than the grid's.

    `distances` counts how many steps lie between a series' consecutive rows.
    """
    total = distances.total()
    if total < _MIN_DISTANCES or not isinstance(grid, RegularGrid):
        return None
    lengths, counts = np.array(sorted(distances.items())).T
    median = int(lengths[np.searchsorted(np.cumsum(counts), total / 2)])
    is_near_median = np.abs(lengths - median) <= _NEAR_MEDIAN_TOLERANCE * median
    if median <= 1 or counts[is_near_median].sum() < _MIN_SHARE_NEAR_MEDIAN * total:
        return None
    step = grid.model_copy(update={"size": grid.size * median}).frequency
    return "M" if step in _ABOUT_A_MONTH and len(lengths) > 2 else step


def advice_for_step(step: str, grid: TimeGrid) -> DataAdvice:
    """Say how to read times that are mostly `step` apart.

    A time stands for its day, week or month, and shorter steps come early or late. Steps such as ten days have no
    round times, so theirs are kept.
    """
    if grid.has_integer_times:
        return {"frequency": step, "snap_times": "nearest"}
    parsed = parse_frequency(step, integer_time=False)
    if parsed.unit == "microsecond" and parsed.size > DAY and parsed.size % WEEK and not parsed.has_partial_days:
        return {"frequency": "observed"}
    return {"frequency": step, "snap_times": "nearest" if parsed.has_partial_days else "down"}


def require_plausible_frequency(distances: Counter[int], grid: TimeGrid, column: str) -> None:
    """Refuse an inferred frequency that is finer than the usual distance between the observed times.

    One stray time is enough to cause that, and it makes nearly all of the grid a gap.
    """
    step = usual_step(distances, grid)
    if step:
        advice = format_advice(advice_for_step(step, grid))
        raise InputError(
            f"In the column {column!r}, a series' times are mostly {step} apart, but some lie between those steps, "
            f"which makes the frequency {grid.frequency}. If the rest are gaps, set data.frequency to "
            f"{grid.frequency}. Otherwise make each of them a step with {advice}"
        )
