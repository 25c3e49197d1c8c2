"""Guesses the calendar, and a window and calendar features that suit it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from raypipe.dataset.checks.calendar import advice_for_step, usual_step
from raypipe.errors import InputError
from raypipe.guessing.job_yaml import Settings
from raypipe.guessing.sample import Sample
from raypipe.guessing.sample_times import parse_sample_times
from raypipe.guessing.structure import Structure
from raypipe.job.data import DataSettings
from raypipe.timeline.choice import find_grid
from raypipe.timeline.clock import DAY, HOUR, WEEK
from raypipe.timeline.fiscal import FiscalLabelGrid, FiscalPeriodGrid
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.holes import find_holes
from raypipe.timeline.regular import RegularGrid
from raypipe.timeline.snapping import snap_to_steps
from raypipe.timeline.summary import TimeSummary
from raypipe.timeline.zones import find_local_days

# Horizons are in steps. These suit steps of less than a day, of days, of weeks and of months.
_HORIZON_BY_MAX_STEP_LENGTH = {DAY - 1: 24, 6 * DAY: 14, 27 * DAY: 8, 80 * DAY: 6}
_HORIZON_FOR_LONGER_STEPS = 4
_HORIZON_WITHOUT_DATES = 24
_MIN_HORIZONS_PER_SERIES = 10
_HORIZONS_OF_HISTORY = 4
_MIN_CONSECUTIVE_SHARE = 0.2  # the frequency is written only if this share of rows is one step after the row before
_MIN_SHARE_AFTER_GAP = 0.25  # of the rows, for series to lack many
_NEEDS_FUTURE_TIMES = "A forecast needs its times: as rows with an empty target, or in calendar_path."
# For each calendar feature: the longest step that it suits, and the time after which it repeats.
_MAX_STEP_AND_PERIOD = {"hour": (6 * HOUR, DAY), "day_of_week": (DAY, WEEK), "month": (92 * DAY, 365 * DAY)}


@dataclass(frozen=True)
class TimeGuesses:
    """Holds the guesses that depend on the times."""

    settings: Settings  # under `data`; None leaves a setting out of the job
    preferred_horizon: int
    row_counts: np.ndarray  # of each series
    spans: np.ndarray | None = None  # if many steps have no row, the length of each series once they are filled
    rows: pd.DataFrame | None = None  # the `series` and the `step` of each row of the long layout
    notes: list[str] = field(default_factory=list)


def guess_time_settings(sample: Sample, structure: Structure, data: DataSettings, origin: str) -> TimeGuesses:
    """Guess how to read the times of series, and their calendar. `origin` names the file in errors."""
    if structure.time is None:
        return TimeGuesses({}, _HORIZON_WITHOUT_DATES, _count_rows(sample, structure))
    calendar = _CalendarGuess(sample, structure, data, origin)
    calendar.settle_zone()
    calendar.settle_snapping()
    calendar.settle_holes()

    grid, parser, rows = calendar.grid, calendar.read.parser, calendar.rows
    distances = calendar.distances
    has_consecutive_steps = (distances == 1).mean() >= _MIN_CONSECUTIVE_SHARE
    lacks_rows = has_consecutive_steps and (distances > 1).mean() >= _MIN_SHARE_AFTER_GAP
    settings: Settings = {"time_format": None if parser.time_format in ("iso", "integer") else parser.time_format}
    if has_consecutive_steps and not isinstance(grid, FiscalLabelGrid):
        settings["frequency"] = grid.size if grid.unit == "integer" else grid.frequency
    if isinstance(grid, FiscalLabelGrid | FiscalPeriodGrid):
        settings["fiscal_year"] = grid.fiscal_year
    lacks_zone = parser.has_offsets and parser.time_of_day is None and not parser.zone
    if lacks_zone:
        calendar.notes.append(
            "The times have offsets, and are taken to UTC. For local days and a calendar, set time_zone."
        )
    settings["calendar"] = [] if lacks_zone else _choose_features(grid, int(rows["step"].max()))
    steps = rows.groupby("series")["step"]
    return TimeGuesses(
        settings | calendar.settings,
        _choose_horizon(grid),
        _count_rows(sample, structure),
        spans=(steps.max() - steps.min() + 1).to_numpy() if lacks_rows else None,
        rows=rows if structure.layout == "long" else None,
        notes=calendar.notes,
    )


class _CalendarGuess:
    """Starts from the grid that `prepare` would infer, and takes each piece of advice that `prepare` would give."""

    def __init__(self, sample: Sample, structure: Structure, data: DataSettings, origin: str) -> None:
        self.settings: Settings = {}
        self.notes: list[str] = []
        self._data, self._origin, self._is_whole = data, origin, sample.is_whole
        frame = sample.frame
        self._stored = (
            pd.Series(structure.step_columns, name=structure.time) if structure.step_columns else frame[structure.time]
        )
        self._is_int96 = structure.time in sample.int96_columns
        if self._is_int96 and not (self._stored.dropna() == self._stored.dropna().dt.normalize()).all():
            self._stored = self._stored if data.time_format else self._stored.dt.tz_localize("UTC")
        self._series = pd.Series(0, self._stored.index)
        if structure.layout == "long" and structure.ids:
            self._series = frame.groupby(structure.ids, dropna=False).ngroup()
        self._apply({})

    def _apply(self, settings: Settings) -> None:
        """Read the times again with these further settings."""
        self.settings |= settings
        self._data = data = self._data.model_copy(update=settings)
        self.read = read = parse_sample_times(self._stored, data, self._origin)
        times = read.times.to_numpy()
        if not len(times):
            raise InputError(
                f"The time column {self._stored.name!r} in {self._origin} is empty. Name another in data.time."
            )
        if data.snap_times != "none":
            times = snap_to_steps(times, data, read.is_integer, read.zone)
        self.summary = TimeSummary.of(times, np.ones(len(times), bool), read.zone)
        self.grid = find_grid(self.summary, data, read.is_integer, read.zone, read.parser.labels)
        self.rows = pd.DataFrame({"series": self._series[read.times.index], "step": self.grid.steps_from(times)})
        self.distances = self.rows.sort_values("step").groupby("series")["step"].diff().dropna()

    def settle_zone(self) -> None:
        read = self.read
        is_naive = not (getattr(self._stored.dtype, "tz", None) or read.parser.has_offsets or read.parser.naive_is_utc)
        days = None if read.is_integer else find_local_days(self.summary.distinct, read.zone, self._data, is_naive)
        if days and days.is_certain and not self._data.time_zone:
            self._apply(dict(days.advice))
            self.notes.append(f"The times are days of {days.zone} that are stored in UTC. Put in your own zone.")
        elif days:
            self.notes.append(days.explanation(str(self._stored.name)))

    def settle_snapping(self) -> None:
        step = usual_step(Counter(self.distances[self.distances > 0].astype(int).tolist()), self.grid)
        if step is None or self._data.frequency is not None:
            return
        finer = self.grid.frequency
        self._apply(dict(advice_for_step(step, self.grid)))
        if "snap_times" not in self.settings:
            self.notes.append(_NEEDS_FUTURE_TIMES)
            return
        self.notes.append(
            f"A series' times are mostly {step} apart, but not all on the same steps, so they are moved onto round "
            f"ones: weeks to Monday, and months to the 1st. To keep the times, with gaps, set frequency to {finer}."
        )

    def settle_holes(self) -> None:
        holes = find_holes(self.grid, self.summary, self.read.parser.packing in ("yyyyww", "yyyymm"))
        if holes is None:
            return
        is_free = not (self._data.opening_times or self._data.closed_on or "snap_times" in self.settings)
        is_observed = holes.advice.get("frequency") == "observed"
        if (
            not is_free
            or self._data.frequency is not None
            or (is_observed and (holes.share < 0.25 or not self._is_whole))
        ):
            self.notes.append(str(holes.warning()))
            return
        self._apply(dict(holes.advice))
        self.notes.append(
            f"{holes.share:.0%} of evenly spaced steps would have no row, so the calendar leaves them out."
        )
        if is_observed:
            self.notes.append(_NEEDS_FUTURE_TIMES)


def _count_rows(sample: Sample, structure: Structure) -> np.ndarray:
    """Count the steps that each series has in the sample."""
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


def _step_length(grid: TimeGrid) -> int | None:
    """Return the usual microseconds from one step to the next, or None for a counter."""
    if isinstance(grid, FiscalLabelGrid):
        return 364 * DAY // grid.periods
    return None if grid.has_integer_times else grid.usual_length


def _choose_horizon(grid: TimeGrid) -> int:
    step_length = _step_length(grid)
    if step_length is None:
        return _HORIZON_WITHOUT_DATES
    for max_step_length, horizon in _HORIZON_BY_MAX_STEP_LENGTH.items():
        if step_length <= max_step_length:
            return horizon
    return _HORIZON_FOR_LONGER_STEPS


def _choose_features(grid: TimeGrid, last_step: int) -> list[str]:
    """Choose the features that the steps are short enough to follow, and whose period the data covers twice."""
    if isinstance(grid, FiscalLabelGrid | FiscalPeriodGrid):
        return ["fiscal_period"] if last_step >= 2 * grid.season else []
    step_length = _step_length(grid)
    if step_length is None:
        return []
    first, last = grid.times(np.array([0, last_step]))
    has_even_hours = isinstance(grid, RegularGrid) and (grid.follows_wall_clock or grid.zone is None)
    return [
        feature
        for feature, (max_step_length, period) in _MAX_STEP_AND_PERIOD.items()
        if step_length <= max_step_length and last - first >= 2 * period
        if feature != "hour" or step_length <= HOUR or has_even_hours
    ]


def choose_window(series_lengths: np.ndarray, preferred_horizon: int, is_given: bool = False) -> dict[str, int]:
    """Choose the settings under `window`, so that a series of the usual length gives several windows.

    With `is_given`, the user needs just this horizon, so it is kept.
    """
    usual_length = int(np.median(series_lengths))
    horizon = (
        preferred_horizon if is_given else max(min(preferred_horizon, usual_length // _MIN_HORIZONS_PER_SERIES), 1)
    )
    history = max(min(_HORIZONS_OF_HISTORY * horizon, usual_length // 2, usual_length - 3 * horizon), 1)
    window = {"max_encoder_length": history}
    has_short_series = series_lengths.min() < 2 * history
    if has_short_series:
        window["min_encoder_length"] = max(history // 2, 1)
    window["max_prediction_length"] = horizon
    return window
