"""Learns from a run's validation period how far the errors in a sum go together, once for each kind of sum."""

import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from raypipe.dataset.gather import Buckets
from raypipe.errors import InputError
from raypipe.evaluation.backtest import run_backtest
from raypipe.evaluation.calibrate import request_validation_backtests
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.sums import actual_totals, add_by_group
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.totals.combine import terms_of
from raypipe.forecast.totals.dependence import CandidateLosses, Correlations, Dependence, sum_key
from raypipe.forecast.totals.groups import GroupSums
from raypipe.forecast.totals.summer import Summer
from raypipe.forecast.windows import Origin
from raypipe.job import Job
from raypipe.models.saved import SavedModel
from raypipe.storage.run_folder import RunFolder

_MAX_ORIGINS = 8
# One total from one origin says little about its errors over time. This many more are assumed, with this correlation.
_ASSUMED_PATHS = 2
_ASSUMED_CORRELATION = 0.5


def require_held_out_errors(job: Job) -> None:
    """Refuse totals for a run that has no validation period."""
    if job.validation.length == 0:
        raise InputError(
            "The quantiles of a sum are learned from held-out errors, and this run has none. Train with a "
            "validation.length above 0, and with train.refit to use all the data. The column `mean` adds up as it is."
        )


def load_or_learn_summer(folder: RunFolder, executor: Executor, like: ForecastRequest) -> Summer:
    """Make what forecasts the totals of the request `like`. What the run does not have yet is learned and stored."""
    saved = SavedModel.load(folder.model)
    dependence = Dependence.read_if_usable(folder.dependence)
    if dependence is None or dependence.model != saved.identity:
        dependence = Dependence(model=saved.identity)
    totals, calibrated = like.totals, like.calibration is not None
    keys = [sum_key(None, True, calibrated)]
    if totals.has_groups:
        ways = (False, True) if totals.cumulative else (False,)
        keys = [sum_key(grouping, over_time, calibrated) for grouping in totals.groupings for over_time in ways]
    if not set(keys) <= set(dependence.correlations):
        try:
            request = replace(request_validation_backtests(folder, like, totals), calibration=like.calibration)
        except InputError as error:
            raise InputError(f"The quantiles of a sum are learned once from the run's own data.path. {error}") from None
        dependence.correlations |= _learn(request, saved, executor)
        dependence.write(folder.dependence)
    return Summer({key: dependence.correlations[key] for key in keys}, like.output.levels, like.domain, calibrated)


def _learn(request: ForecastRequest, saved: SavedModel, executor: Executor) -> dict[str, Correlations]:
    has_groups = request.totals.has_groups
    sums: dict[Origin, GroupSums] = {}
    losses: list[CandidateLosses] = []
    with gather_series(request, executor) as (request, buckets, tasks):
        periods = Periods.of(saved, shares_origins=has_groups)
        origins = periods.calibration_origins(request.last_observed_step(buckets), _MAX_ORIGINS)
        work = partial(_backtest_task, request=request, buckets=buckets, origins=origins)
        for task_sums, task_losses in executor.map("dependence", work, tasks, request.device.is_thread_safe):
            losses += task_losses
            for origin, group_sums in task_sums.items():
                sums.setdefault(origin, GroupSums()).merge(group_sums)
    if not sums and not losses:
        raise InputError("The run's data.path no longer has its validation period, which totals need once. Restore it.")
    if has_groups:
        return _learn_for_groups(list(sums.values()), request)
    return {sum_key(None, True, request.calibration is not None): reduce(operator.add, losses).best()}


def _backtest_task(
    task: SeriesTask, request: ForecastRequest, buckets: Buckets, origins: list[Origin]
) -> tuple[dict[Origin, GroupSums], list[CandidateLosses]]:
    """Return the sums of groups by origin, or without groups, the losses of the series' cumulative sums."""
    forecaster = SeriesForecaster(task, request, buckets)
    sums: dict[Origin, GroupSums] = {}
    losses = []
    for origin in origins:
        for result in (piece.result for piece in run_backtest(forecaster, origin) if piece.result):
            if request.totals.has_groups:
                sums.setdefault(origin, GroupSums()).merge(add_by_group(result, request))
            else:
                losses.append(_losses_over_time(result.predictions, result.actual, request.output.levels))
    return sums, losses


def _losses_over_time(predictions: np.ndarray, actual: np.ndarray, levels: list[float]) -> CandidateLosses:
    return CandidateLosses.of(
        terms_of(predictions, levels).cumsum(axis=1), actual.cumsum(axis=1), levels, over_time=True
    )


def _learn_for_groups(sums_by_origin: list[GroupSums], request: ForecastRequest) -> dict[str, Correlations]:
    levels, calibrated = request.output.levels, request.calibration is not None
    learned: dict[str, Correlations] = {}
    for grouping in request.totals.groupings:
        by_origin = [sums.stacked(request.totals.by, grouping)[1] for sums in sums_by_origin]
        terms = np.concatenate([arrays["terms"] for arrays in by_origin])  # [group at an origin, horizon, term]
        actual = np.concatenate([actual_totals(arrays) for arrays in by_origin])
        over_series = CandidateLosses.of(terms, actual, levels).best()
        over_time = _losses_over_time(request.domain.clipped(over_series.apply(terms, levels)), actual, levels).best()
        assumed_share = _ASSUMED_PATHS / (_ASSUMED_PATHS + len(terms))
        over_time.by_size = [value + assumed_share * (_ASSUMED_CORRELATION - value) for value in over_time.by_size]
        learned |= {sum_key(grouping, False, calibrated): over_series, sum_key(grouping, True, calibrated): over_time}
    return learned
