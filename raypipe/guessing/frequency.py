"""Guesses the frequency, and a window and calendar features that suit it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.guessing.sample import Sample
from raypipe.guessing.structure import Structure
from raypipe.job.data import DataSettings
from raypipe.sources.convert import Converter
from raypipe.sources.time_survey import clock_of
from raypipe.sources.times.choice import decide_time_parser
from raypipe.sources.times.parser import is_date_or_timestamp
from raypipe.timeline.choice import find_grid
from raypipe.timeline.clock import DAY, HOUR, WEEK
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.summary import TimeSummary

# Horizons are in steps. These suit steps of less than a day, of days, of weeks and of months.
_HORIZON_BY_MAX_STEP_LENGTH = {DAY - 1: 24, 6 * DAY: 14, 27 * DAY: 8, 80 * DAY: 6}
_HORIZON_FOR_LONGER_STEPS = 4
_HORIZON_WITHOUT_DATES = 24
_MIN_HORIZONS_PER_SERIES = 10
_HORIZONS_OF_HISTORY = 4
_MIN_CONSECUTIVE_SHARE = 0.2  # the frequency is written only if this share of rows is one step after the row before
_MIN_SHARE_AFTER_GAP = 0.25  # of the rows, for series to lack many
# For each calendar feature: the longest step that it suits, and the time after which it repeats.
_MAX_STEP_AND_PERIOD = {"hour": (HOUR, DAY), "day_of_week": (DAY, WEEK), "month": (92 * DAY, 365 * DAY)}


@dataclass(frozen=True)
class TimeGuesses:
    """Holds the guessed settings that depend on the times. None leaves a setting out of the job."""

    frequency: str | int | None
    time_format: str | None
    calendar: list[str]
    window: dict[str, int]
    lacks_zone: bool = False  # whether the times have offsets from UTC, and the job names no time zone
    window_without_gaps: dict[str, int] | None = None  # if many steps have no row, the window once they are filled


def guess_time_settings(sample: Sample, structure: Structure, data: DataSettings, origin: str) -> TimeGuesses:
    """Guess the frequency, time format, calendar features and window of series. `origin` names the file in errors."""
    series_lengths = _measure_series(sample, structure)
    time = structure.time
    if time is None:
        window = _choose_window(series_lengths, _HORIZON_WITHOUT_DATES)
        return TimeGuesses(frequency=None, time_format=None, calendar=[], window=window)

    stored_times, series_numbers = _collect_times(sample, structure)
    data = data.model_copy(update={"time": time})
    reading = decide_time_parser(data, [] if is_date_or_timestamp(stored_times.type) else [(origin, stored_times)], ())
    column = reading.read(stored_times, origin)
    times = Converter(pa.record_batch({time: column}), origin, data.reading_version).times(time, exact=False)
    rows = pd.DataFrame({"series": series_numbers, "time": times.fill_null(0).to_numpy()})
    rows = rows[np.asarray(times.is_valid())]

    is_integer, zone = clock_of(column.type)
    summary = TimeSummary.of(rows["time"].to_numpy(), np.ones(len(rows), bool), zone)
    grid = find_grid(summary, data, is_integer, zone)
    frequency = grid.size if is_integer else grid.frequency
    step_length = int(np.diff(grid.times(np.array([0, 1])))[0])
    span = summary.last - summary.instants.first
    horizon = _HORIZON_WITHOUT_DATES if is_integer else _choose_horizon(step_length)
    lacks_zone = reading.has_offsets and reading.time_of_day is None and not reading.zone
    steps = rows.assign(step=grid.steps_from(rows["time"].to_numpy())).sort_values("step").groupby("series")["step"]
    distances = steps.diff().dropna()
    has_consecutive_steps = (distances == 1).mean() >= _MIN_CONSECUTIVE_SHARE
    lacks_rows = has_consecutive_steps and (distances > 1).mean() >= _MIN_SHARE_AFTER_GAP
    spans = (steps.max() - steps.min() + 1).to_numpy()
    return TimeGuesses(
        frequency=frequency if has_consecutive_steps else None,
        time_format=None if reading.time_format in ("iso", "integer") else reading.time_format,
        calendar=[] if is_integer or lacks_zone else _choose_calendar(grid, step_length, span),
        window=_choose_window(series_lengths, horizon),
        lacks_zone=lacks_zone,
        window_without_gaps=_choose_window(spans, horizon) if lacks_rows else None,
    )


def _measure_series(sample: Sample, structure: Structure) -> np.ndarray:
    """Count the steps of each series in the sample."""
    frame = sample.frame
    if structure.layout == "long":
        if not structure.ids:
            return np.array([len(frame)])
        lengths = frame.groupby(structure.ids, dropna=False).size()
    elif structure.step_columns:
        lengths = frame[structure.step_columns].count(axis=1)
    else:
        lengths = frame[sample.numeric_columns()].count()
    return np.asarray(lengths.to_numpy())


def _collect_times(sample: Sample, structure: Structure) -> tuple[pa.Array, np.ndarray | int]:
    """Return the times as they are stored, and the number of each one's series, or 0 if all series share them."""
    if structure.step_columns:
        return pa.array(structure.step_columns), 0
    frame = sample.frame.dropna(subset=structure.time)
    times = pa.chunked_array(pa.array(frame[structure.time])).combine_chunks()
    if structure.layout == "long" and structure.ids:
        return times, frame.groupby(structure.ids, dropna=False).ngroup().to_numpy()
    return times, 0


def _choose_horizon(step_length: int) -> int:
    for max_step_length, horizon in _HORIZON_BY_MAX_STEP_LENGTH.items():
        if step_length <= max_step_length:
            return horizon
    return _HORIZON_FOR_LONGER_STEPS


def _choose_calendar(grid: TimeGrid, step_length: int, span: int) -> list[str]:
    """Choose the features that the steps are short enough to follow, and whose period the data covers twice."""
    if grid.unit == "business_day":
        step_length = DAY  # the measured step may lie across a weekend
    return [
        feature
        for feature, (max_step_length, period) in _MAX_STEP_AND_PERIOD.items()
        if step_length <= max_step_length and span >= 2 * period
    ]


def _choose_window(series_lengths: np.ndarray, preferred_horizon: int) -> dict[str, int]:
    """Choose the settings under `window`, so that a series of the usual length gives several windows."""
    usual_length = int(np.median(series_lengths))
    horizon = max(min(preferred_horizon, usual_length // _MIN_HORIZONS_PER_SERIES), 1)
    history = max(min(_HORIZONS_OF_HISTORY * horizon, usual_length // 2), 1)
    window = {"max_encoder_length": history}
    has_short_series = series_lengths.min() < 2 * history
    if has_short_series:
        window["min_encoder_length"] = max(history // 2, 1)
    window["max_prediction_length"] = horizon
    return window
