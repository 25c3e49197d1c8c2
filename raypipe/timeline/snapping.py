"""Moves times onto round steps, for `data.snap_times`. The result for one row does not depend on the other rows."""

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.timeline.choice import build_grid, may_keep_local_hours
from raypipe.timeline.clock import DAY, FIRST_MONDAY, WEEK, to_instants, to_wall_times
from raypipe.timeline.frequency import Step, given_step
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.listed import ListedGrid
from raypipe.timeline.offsets import OpeningGrid
from raypipe.timeline.summary import TimeSummary


def snap_to_steps(times: np.ndarray, data: DataSettings, integer_time: bool, zone: str | None) -> np.ndarray:
    """Move each time down to a step of `data.frequency`, or to the nearest step, as `data.snap_times` says.

    Steps count from local midnight or from the opening, weeks from Monday, and months from the 1st of January.
    """
    step = given_step(data, integer_time)
    assert step is not None  # the job's check requires it
    if step.has_partial_days and DAY % step.size and data.reading_version > 2:
        zone = None  # steps that do not fit into a day cannot count from local midnight
    encoded = pa.array(times).dictionary_encode()
    distinct_times = encoded.dictionary.to_numpy()
    wall_times = to_wall_times(distinct_times, zone)
    grid = _round_grid(step, data, integer_time, int(wall_times.min()))
    snapped_wall_times = _round_to_grid(wall_times, grid, to_nearest=data.snap_times == "nearest")
    snapped = to_instants(snapped_wall_times, zone)
    if step.unit == "business_hour" or (step.has_partial_days and not may_keep_local_hours(step.size, data, zone)):
        # The instant moves as far as the wall time did, because a wall time in the repeated hour has two instants.
        moved = distinct_times + snapped_wall_times - wall_times
        may_move = to_wall_times(moved, zone) == snapped_wall_times if isinstance(grid, ListedGrid) else True
        snapped = np.where(may_move, moved, snapped)
    return np.asarray(snapped[encoded.indices.to_numpy()])


def _round_grid(step: Step, data: DataSettings, integer_time: bool, first_wall_time: int) -> TimeGrid:
    """Build a grid of wall times that is the same for any rows. A listed one begins near them, to keep it short."""
    is_listed = step.unit in ("offset", "business_hour") or data.opening_times or data.closed_on
    if step.unit == "fiscal" or (is_listed and step.unit != "microsecond" and step.size > 1):
        raise InputError(f"data.snap_times cannot tell where steps of {data.frequency} begin. Remove it.")
    start = 0
    if is_listed:
        start = first_wall_time // DAY * DAY
    elif step.unit == "business_day" or (step.unit == "microsecond" and step.size % WEEK == 0):
        start = FIRST_MONDAY
    grid = build_grid(step, TimeSummary.of(np.array([start]), np.ones(1, bool), None), data, integer_time, None)
    return grid.model_copy(update={"delay": 0}) if isinstance(grid, OpeningGrid) else grid


def _round_to_grid(times: np.ndarray, grid: TimeGrid, to_nearest: bool) -> np.ndarray:
    """Round down, or to the nearest step. A time halfway between two steps is nearest to the later one."""
    next_steps = grid.steps_from(times + 1)
    below = grid.times(next_steps - 1)
    if not to_nearest:
        return below
    above = grid.times(next_steps)
    return np.where(above - times <= times - below, above, below)
