"""Forecasts a few series for a plot. Each task returns only the few that it chose, with their history."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.dataset.gather import Buckets
from raypipe.dataset.panel import build_panel
from raypipe.dataset.series import BEFORE_ALL, SeriesRows, format_series_key
from raypipe.errors import InputError, suggest
from raypipe.evaluation.series_names import SeriesIds, format_ids, ids_in
from raypipe.executor import Executor
from raypipe.forecast.device import NO_SERIES
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series import choose_origin
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.windows import ForecastWindows, Origin
from raypipe.hashing import hash_keys, hash_range
from raypipe.models.saved import SavedModel

_DEFAULT_SERIES = 4
_MIN_HORIZONS_OF_HISTORY = 3
_NAMES_IN_MESSAGES = 5
_NOT_CHOSEN = "not chosen"  # a reason for skipping a series, which the user is never shown


@dataclass(frozen=True)
class SeriesForecast:
    """Holds one series' forecast, and its targets before and during the horizon."""

    ids: SeriesIds
    size: float  # the sum of its absolute targets in the history
    steps: np.ndarray  # [step]: those of the history, and then those of the horizon
    targets: np.ndarray  # [step]; NaN where nothing was observed
    predictions: np.ndarray  # [horizon, value]
    is_inside_training: bool


@dataclass(frozen=True)
class _Plan:
    request: ForecastRequest
    buckets: Buckets
    origin: Origin
    wanted: list[SeriesIds]  # empty for the largest series

    @property
    def history_length(self) -> int:
        window = self.request.job.window
        return max(window.max_encoder_length, _MIN_HORIZONS_OF_HISTORY * window.max_prediction_length)


def forecast_examples(
    request: ForecastRequest, wanted: list[SeriesIds], executor: Executor
) -> tuple[ForecastRequest, list[SeriesForecast]]:
    """Forecast the wanted series as `predict` would, or without any, the largest few.

    The request that is returned has the calendar that the steps belong to.
    """
    request.data.require_one_target("A plot of forecasts")
    saved = SavedModel.load(request.model, hashes=NO_SERIES)
    with gather_series(request, executor) as (request, buckets, tasks):
        plan = _Plan(request, buckets, choose_origin(request, buckets, saved), wanted)
        forecasts: list[SeriesForecast] = []
        first_refusal = None
        for found, refusal in executor.map("forecast", partial(_forecast_task, plan=plan), _needed(tasks, plan)):
            forecasts = forecasts + found if wanted else _largest(forecasts + found)
            first_refusal = first_refusal or refusal
        if first_refusal and (wanted or not forecasts):
            start = "" if wanted else "No series can be forecast. "
            raise InputError(f"{start}{first_refusal} Give that with --data, or choose another --origin.")
        by_ids = {forecast.ids: forecast for forecast in forecasts}
        for ids in wanted:
            if ids not in by_ids:
                raise _unknown_series_error(ids, tasks, plan, executor)
    return request, [by_ids[ids] for ids in wanted] or forecasts


def _largest(forecasts: list[SeriesForecast]) -> list[SeriesForecast]:
    return sorted(forecasts, key=lambda forecast: -forecast.size)[:_DEFAULT_SERIES]


def _hashes_of(wanted: list[SeriesIds]) -> np.ndarray:
    return hash_keys([pa.array(column) for column in zip(*wanted, strict=True)], len(wanted))


def _needed(tasks: list[SeriesTask], plan: _Plan) -> list[SeriesTask]:
    """Leave out the tasks that cannot have a wanted series."""
    if not plan.wanted:
        return tasks
    buckets = hash_range(_hashes_of(plan.wanted), plan.buckets.count)
    return [
        task
        for task in tasks
        if (ids_in(task.long_series.keys)[0] in plan.wanted if task.long_series else task.number in buckets)
    ]


def _forecast_task(task: SeriesTask, plan: _Plan) -> tuple[list[SeriesForecast], str | None]:
    """Return the task's forecasts, and why one of its candidates has none, if any has none."""
    forecaster = SeriesForecaster(task, plan.request, plan.buckets)
    forecasts, refusal = [], None
    for rows, windows in forecaster.windows(plan.origin):
        is_candidate = np.ones(len(rows.keys), bool)
        if plan.wanted:
            is_candidate = np.isin(rows.keys["hash"].to_numpy(), _hashes_of(plan.wanted))
        for series in np.flatnonzero(is_candidate & windows.is_skipped)[:1]:
            refusal = (
                f"The series {format_series_key(rows.keys, series)} has no forecast: {windows.skip_reasons[series]}. "
                f"It needs {windows.needed_data[series]}."
            )
        sizes = _sizes(rows, windows.origins, plan.history_length)
        chosen = np.flatnonzero(is_candidate & ~windows.is_skipped)
        if not plan.wanted:
            chosen = chosen[np.argsort(-sizes[chosen], kind="stable")[:_DEFAULT_SERIES]]
        if len(chosen):
            reasons = np.where(np.isin(np.arange(len(sizes)), chosen), windows.skip_reasons, _NOT_CHOSEN)
            forecasts += _forecast_ready(forecaster, rows, replace(windows, skip_reasons=reasons), sizes, plan)
    return forecasts, refusal


def _sizes(rows: SeriesRows, origins: np.ndarray, history_length: int) -> np.ndarray:
    steps_back = origins[rows.series] - rows.step
    is_shown = rows.observed & (steps_back > 0) & (steps_back <= history_length)
    return np.bincount(rows.series[is_shown], np.abs(rows.target[is_shown]), len(origins))


def _forecast_ready(
    forecaster: SeriesForecaster, rows: SeriesRows, windows: ForecastWindows, sizes: np.ndarray, plan: _Plan
) -> list[SeriesForecast]:
    request, ready = plan.request, windows.ready
    horizon = request.job.window.max_prediction_length
    predictions = request.round(request.calibrate(forecaster.predict(windows)))
    last_steps = rows.last_step(rows.observed)
    if request.data.gaps == "zero" and plan.origin.step is not None and plan.buckets.times.has_targets:
        last_steps[:] = request.last_observed_step(plan.buckets)  # a series that has stopped goes on with zeros
    stops = np.where(windows.is_skipped, BEFORE_ALL, np.minimum(windows.origins + horizon, last_steps + 1))
    truth = build_panel(rows, request.data, request.grid, stops, joins=request.joins)

    forecasts = []
    for series, ids, values in zip(ready, ids_in(rows.keys.take(ready)), predictions, strict=True):
        origin = windows.origins[series]
        first_step = min(max(origin - plan.history_length, windows.first_steps[series]), origin)
        steps = np.arange(first_step, origin + horizon)
        is_shown = (truth.layout.series == series) & truth.observed & (truth.layout.steps >= first_step)
        targets = np.full(len(steps), np.nan)
        targets[truth.layout.steps[is_shown] - first_step] = truth.target[is_shown]
        is_inside_training = bool(origin <= windows.last_trained[series])
        forecasts.append(SeriesForecast(ids, float(sizes[series]), steps, targets, values, is_inside_training))
    return forecasts


def _unknown_series_error(ids: SeriesIds, tasks: list[SeriesTask], plan: _Plan, executor: Executor) -> InputError:
    name = format_ids(ids)
    work = partial(_names_to_suggest, wrong=name, plan=plan)
    names = sorted({each for found in executor.map("search", work, tasks) for each in found})
    hint = suggest(name, names, "series")
    if not hint.startswith("Did you mean"):  # the list would pass for a complete one
        hint = f"It has {', '.join(map(repr, names[:_NAMES_IN_MESSAGES]))}, for example."
    return InputError(f"The data has no series {name!r}. {hint}")


def _names_to_suggest(task: SeriesTask, wrong: str, plan: _Plan) -> list[str]:
    """List the task's name that is most like the wrong one, and its first few."""
    if task.long_series:
        return [format_ids(ids_in(task.long_series.keys)[0])]
    columns = [f"label:{name}" for name in plan.request.data.group_ids]
    names: set[str] = set()
    for batch in plan.buckets.batches(task.number):
        first_rows = np.unique(batch["hash"].to_numpy(), return_index=True)[1]
        names.update(map(format_ids, ids_in(batch.select(columns).take(first_rows))))
    by_lower_case = {name.lower(): name for name in names}
    closest = [by_lower_case[name] for name in get_close_matches(wrong.lower(), by_lower_case, n=1)]
    return closest + sorted(names)[:_NAMES_IN_MESSAGES]
