"""Checks that the times of a joined table suit the steps of the data."""

import numpy as np

from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.job.inputs import Inputs
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.summary import TimeSummary

_MIN_STEPS_OF_A_PERIOD = 1.5
_EVEN_TOLERANCE = 0.12  # months have 28 to 31 days
_MIN_SHARE_EVEN = 0.8


def join_warnings(table: JoinedTable, grid: TimeGrid, data_times: TimeSummary) -> list[str]:
    """Warn of rows that no step gets, and of rows that may tell the history what comes after it."""
    times = table.buckets.times.distinct
    if times is None or table.spreads_over_days(grid):
        return []
    times = times[(times >= data_times.instants.first) & (times <= data_times.last)]
    return _about_rows_between_steps(table, grid, times) + _about_longer_periods(table, grid, times)


def _about_rows_between_steps(table: JoinedTable, grid: TimeGrid, times: np.ndarray) -> list[str]:
    has_closed_times = grid.unit in ("business_day", "opening_times")  # for which a table may well have rows
    if table.source.settings.match != "exact" or table.data.snap_times != "none" or has_closed_times:
        return []
    unused = times[~table.is_for_a_step(times, grid)]
    if not len(unused):
        return []
    return [
        f"{len(unused):,} of the times in the joined table {table.source.name}, such as {grid.show_time(unused[0])}, "
        f"lie between the steps of {grid.frequency}, so their rows are not used. Give each the time of its step, or "
        f"set {table.source.setting}.match=as_of if a row holds until the next."
    ]


def _about_longer_periods(table: JoinedTable, grid: TimeGrid, times: np.ndarray) -> list[str]:
    unknown = [name for name in table.source.columns if name in Inputs.of(table.data).unknown]
    distances = np.diff(times)
    if not unknown or not len(distances):
        return []
    usual = np.median(distances)
    is_even = (np.abs(distances - usual) <= _EVEN_TOLERANCE * usual).mean() >= _MIN_SHARE_EVEN
    if not is_even or usual < _MIN_STEPS_OF_A_PERIOD * grid.usual_length:
        return []
    return [
        f"Each row of the joined table {table.source.name} covers several steps, and the model sees its "
        f"{unknown[0]!r} from the row's time on. If that sums up the period which begins then, the history gives the "
        "future away. Give each row the time at which its period ends."
    ]
