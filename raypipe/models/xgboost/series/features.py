"""Turns windows into the rows that the trees see: one for each chosen step of the horizon.

Trees cannot scale their output, so each row has a `baseline` and a `unit`. The trees forecast
(target - baseline) / unit, and the features that are amounts of the target are measured in the same way.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.derived_inputs import model_inputs
from raypipe.dataset.target.profile import TargetProfile
from raypipe.dataset.target.scaling import scale_of_constant
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.models.xgboost.series import history as stats
from raypipe.models.xgboost.series.settings import SeriesSettings
from raypipe.timeline.grid import TimeGrid

_LATEST_VALUES = 3
_SPANS_IN_SEASONS = (1, 2, 4, 8)
_SPAN_WITHOUT_SEASON = 3
_RECENT_SEASONS = 4
_HOURS_IN_DAY, _DAYS_IN_WEEK = 24, 7
# The calendar features that are numbers, and the steps in which the trees see each. With the weekday, the exact day of
# the month would let them pick out single dates, and learn the noise that all series share on those.
_CALENDAR_STEPS = {"month": 1, "week_of_year": 1, "day_of_year": 1, "day_of_month": 8, "hour": 1, "minute": 1}
_ROUNDING_ERROR = 1e-9
_FLOAT32_LIMIT = 1e30  # xgboost refuses an infinite feature


class Feature(NamedTuple):
    """One column of the rows. An `amount` is in the target's units, and a `spread` is a difference of amounts."""

    name: str
    values: np.ndarray  # [window] or [window, step]
    measure: Literal["amount", "spread", "number", "label"] = "number"
    rises_with: str = ""  # the known real that it is a rising function of, if any


@dataclass(frozen=True)
class Rows:
    """Holds the rows of some windows. `features` is [window, step, feature], and the rest [window, step]."""

    features: np.ndarray
    baseline: np.ndarray
    unit: np.ndarray


@dataclass(frozen=True)
class Features:
    """Makes rows from what a `HistoryCutter` gives. A row's features depend on its own window alone."""

    job: Job
    inputs: Inputs
    encoders: Encoders
    profile: TargetProfile
    season: int  # 1 if there is none

    @classmethod
    def of(cls, job: Job, encoders: Encoders, grid: TimeGrid) -> "Features":
        """Settle the features of a job on prepared data."""
        assert encoders.profile is not None
        season = encoders.profile.season or (grid.season if job.data.season == "auto" else 1)
        fits = season <= job.window.max_encoder_length
        return cls(job, model_inputs(job, encoders.profile), encoders, encoders.profile, season if fits else 1)

    def describe(self) -> dict[str, str]:
        """Name the features in order, each with its type in xgboost: `c` for labels, and `q` for numbers."""
        return {name: "c" if feature.measure == "label" else "q" for name, feature in self._by_name().items()}

    def with_derived(self, signs: dict[str, Any]) -> dict[str, Any]:
        """Extend monotone constraints on known reals to the features that are made of them."""
        features = self._by_name()
        return {name: signs[each.rises_with] for name, each in features.items() if each.rises_with in signs} | signs

    @property
    def unused_statics(self) -> list[str]:
        """The static categoricals that have too many labels to be features."""
        most = SeriesSettings.of(self.job).max_static_labels
        return [name for name in self.inputs.static_categoricals if len(self.encoders.vocabularies[name]) > most]

    def _by_name(self) -> dict[str, Feature]:
        features: dict[str, Feature] = {}
        for feature in self._all(self._blank_window(), np.zeros((1, 1), np.int64)):
            name = feature.name
            while name in features:  # a user's column may have the name of one of ours
                name = f"raypipe_{name}"
            features[name] = feature
        return features

    def rows(self, batch: Arrays, steps: np.ndarray) -> Rows:
        """Make a row for each of the `steps` [window, step] of the horizon, which count from 0."""
        baseline, unit = self._scale(batch["past_target"], steps)
        features = list(self._all(batch, steps))
        matrix = np.empty((len(features), *steps.shape), np.float32)
        for column, feature in zip(matrix, features, strict=True):
            values = feature.values if feature.values.ndim == 2 else feature.values[:, None]
            if feature.measure == "label":
                values = np.where(values == 0, np.nan, values - 1)  # an unseen label is a missing one
            elif feature.measure != "number":
                values = (values - baseline if feature.measure == "amount" else values) / unit
            column[:] = values.clip(-_FLOAT32_LIMIT, _FLOAT32_LIMIT)
        return Rows(np.ascontiguousarray(np.moveaxis(matrix, 0, -1)), baseline, np.broadcast_to(unit, steps.shape))

    def _scale(self, history: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Choose the baseline [window, step] and the unit [window, 1]."""
        typical_center, typical_scale = self.profile.typical_target
        mean = stats.mean_of(history)
        if SeriesSettings.of(self.job).has_log_link(self.profile):
            # One more sale than there were keeps the unit of a slow mover from being tiny.
            unit = mean + stats.mean_without_zeros(history) / history.shape[1]
            return np.zeros(steps.shape), np.where(unit > 0, unit, typical_scale)[:, None]
        center = np.nan_to_num(mean, nan=typical_center)
        baseline, unit = np.broadcast_to(center[:, None], steps.shape), stats.deviation_of(history)
        if self.season == self.profile.season:  # the series repeat so well that the last season is the better start
            last_season = stats.latest_value(stats.same_phase(history, self.season, steps))
            baseline = np.where(np.isnan(last_season), baseline, last_season)
            if history.shape[1] >= 2 * self.season:
                change = stats.mean_of(np.abs(history[:, self.season :] - history[:, : -self.season]))
                unit = np.where(change > _ROUNDING_ERROR * np.abs(center), change, unit)
        is_usable = unit > _ROUNDING_ERROR * np.abs(center)
        return baseline, np.where(is_usable, unit, scale_of_constant(center, typical_scale))[:, None]

    def _all(self, batch: Arrays, steps: np.ndarray) -> Iterator[Feature]:
        yield from self._of_inputs(batch, steps)
        yield Feature("horizon", steps + 1)
        yield from self._of_target(batch["past_target"], steps)

    def _of_target(self, history: np.ndarray, steps: np.ndarray) -> Iterator[Feature]:
        name, length = self.job.data.target_column, history.shape[1]
        shortest = self.season if self.season > 1 else _SPAN_WITHOUT_SEASON
        spans = sorted({min(shortest * seasons, length) for seasons in _SPANS_IN_SEASONS} | {length})
        for lag in range(1, min(_LATEST_VALUES, length) + 1):
            yield Feature(f"{name}_{lag}_before_origin", history[:, -lag], "amount")
        for span in spans:
            yield Feature(f"{name}_mean_{span}", stats.mean_of(history[:, -span:]), "amount")
        for span in sorted({spans[len(spans) // 2], length}):
            yield Feature(f"{name}_deviation_{span}", stats.deviation_of(history[:, -span:]), "spread")
            if self.profile.lowest <= 0:
                yield Feature(f"{name}_zeros_{span}", stats.share_of_zeros(history[:, -span:]))
        if self.profile.lowest <= 0:
            yield Feature(f"{name}_steps_since_nonzero", stats.steps_since_nonzero(history))
            yield Feature(f"{name}_mean_nonzero", stats.mean_without_zeros(history), "amount")
        yield Feature(f"{name}_level", stats.mean_of(history) / self.profile.typical_target[1])
        yield Feature(f"{name}_steps_observed", (~np.isnan(history)).sum(axis=1))
        if self.season > 1:
            yield from self._of_seasons(history, steps)

    def _of_seasons(self, history: np.ndarray, steps: np.ndarray) -> Iterator[Feature]:
        name, earlier = self.job.data.target_column, stats.same_phase(history, self.season, steps)
        seasons = earlier.shape[1]
        for back in range(1, min(2, seasons) + 1):
            yield Feature(f"{name}_season_{back}", earlier[:, -back], "amount")
        for count in sorted({min(_RECENT_SEASONS, seasons), seasons} - {1}):
            yield Feature(f"{name}_mean_of_{count}_seasons", stats.mean_of(earlier[:, -count:]), "amount")
        if seasons > 1:
            changes = history[:, self.season :] - history[:, : -self.season]
            for span in (1, self.season):
                yield Feature(f"{name}_seasonal_change_{span}", stats.mean_of(changes[:, -span:]), "spread")
        if self.season % _HOURS_IN_DAY == 0 and seasons >= _DAYS_IN_WEEK:
            yield from self._of_weeks(history, steps)

    def _of_weeks(self, history: np.ndarray, steps: np.ndarray) -> Iterator[Feature]:
        """Where the season is a day, look at the same time of earlier weeks, and at how the target moved then."""
        name, week = self.job.data.target_column, _DAYS_IN_WEEK * self.season
        weeks = stats.same_phase(history, week, steps)
        yield Feature(f"{name}_week_1", weeks[:, -1], "amount")
        if weeks.shape[1] > 1:
            yield Feature(f"{name}_week_2", weeks[:, -2], "amount")
            yield Feature(f"{name}_mean_of_{weeks.shape[1]}_weeks", stats.mean_of(weeks), "amount")
        if history.shape[1] >= week + self.season:
            day_before = stats.same_phase(history[:, :-week], self.season, steps)[:, -1]
            yield Feature(f"{name}_move_a_week_ago", weeks[:, -1] - day_before, "spread")
            changes = history[:, week:] - history[:, :-week]
            for span in (1, self.season):
                yield Feature(f"{name}_weekly_change_{span}", stats.mean_of(changes[:, -span:]), "spread")

    def _of_inputs(self, batch: Arrays, steps: np.ndarray) -> Iterator[Feature]:
        inputs = self.inputs

        def at_steps(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(values, steps, axis=1)

        for column, name in enumerate(inputs.static_categoricals):
            if name not in self.unused_statics:
                yield Feature(name, batch["static_cat"][:, column], "label")
        for column, name in enumerate(inputs.static_reals):
            yield Feature(name, self._in_own_units(name, batch["static_real"][:, column]))
        for column, name in enumerate(inputs.varying_categoricals):
            if step := _CALENDAR_STEPS.get(inputs.calendar.get(name, "")):
                numbers = np.array([np.nan, *self.encoders.vocabularies[name].to_pylist()], float)  # by code
                rounded_up = np.ceil(numbers / step) * step
                yield Feature(name, rounded_up[at_steps(batch["future_cat"][..., column])])
            elif name in inputs.known_categoricals:
                yield Feature(name, at_steps(batch["future_cat"][..., column]), "label")
            else:
                yield Feature(f"{name}_last", batch["last_cat"][:, column], "label")
        for column, name in enumerate(inputs.varying_reals):
            future = at_steps(batch["future_real"][..., column]) if name in inputs.known_reals else None
            if name not in inputs.missing_flags.values():
                yield from self._of_real(name, batch["past_real"][..., column], future)

    def _of_real(self, name: str, past: np.ndarray, future: np.ndarray | None) -> Iterator[Feature]:
        if self.inputs.source_of(name) == self.job.data.target_column:
            yield Feature(name, past[:, -1] if future is None else future, "amount")
            return
        last, mean = (self._in_own_units(name, values[:, None]) for values in (past[:, -1], stats.mean_of(past)))
        if future is None:
            yield Feature(f"{name}_last", last)
            yield Feature(f"{name}_last_to_mean", _relative_change(last, mean))
            return
        value = self._in_own_units(name, future)
        yield Feature(name, value)
        yield Feature(f"{name}_to_mean", _relative_change(value, mean), rises_with=name)
        yield Feature(f"{name}_to_last", _relative_change(value, last), rises_with=name)

    def _in_own_units(self, name: str, standardised: np.ndarray) -> np.ndarray:
        """Undo the standardisation. What it leaves of a 0 becomes 0 again, which a relative change needs."""
        mean, deviation = self.encoders.scalers[self.inputs.source_of(name)]
        values = standardised.astype(np.float64) * deviation + mean
        return np.where(np.abs(values) < np.finfo(np.float32).resolution * abs(mean), 0, values)

    def _blank_window(self) -> Arrays:
        inputs, history = self.inputs, self.job.window.max_encoder_length
        return {
            "past_target": np.zeros((1, history)),
            "past_real": np.zeros((1, history, len(inputs.varying_reals))),
            "last_cat": np.zeros((1, len(inputs.varying_categoricals))),
            "future_cat": np.zeros((1, 1, len(inputs.known_categoricals)), np.int32),
            "future_real": np.zeros((1, 1, len(inputs.known_reals))),
            "static_cat": np.zeros((1, len(inputs.static_categoricals))),
            "static_real": np.zeros((1, len(inputs.static_reals))),
        }


def _relative_change(value: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Compare two values on a scale from -1 to 1. For positive ones, such as prices, it rises with their ratio."""
    size = np.abs(value) + np.abs(before)
    return np.round((value - before) / np.where(size == 0, 1, size), 5)
