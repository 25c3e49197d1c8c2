"""Fits a run's calibration on its validation period, once, and keeps it in the run's folder."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from raypipe.dataset.gather import Buckets
from raypipe.errors import InputError
from raypipe.evaluation.backtest import run_backtest
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.request import request_backtests
from raypipe.executor import Executor
from raypipe.forecast.calibration import MAX_STRETCH, Calibration, count_needed_stretches
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.totals.options import Totals
from raypipe.forecast.windows import Origin
from raypipe.job import Job
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.sources.lakehouse.snapshot import VersionGoneError
from raypipe.storage.run_folder import RunFolder


def require_calibratable(job: Job) -> None:
    """Refuse `--calibrate` for a model that has no intervals or no validation period."""
    job.data.require_one_target("--calibrate")
    if len(kind_of(job).output().quantiles) < 2:
        raise InputError("This model gives no interval to calibrate. Leave out --calibrate.")
    if job.validation.length == 0:
        raise InputError("--calibrate needs held-out outcomes. Train with a validation.length above 0.")


def load_or_fit_calibration(folder: RunFolder, executor: Executor, like: ForecastRequest | None = None) -> Calibration:
    """Load the run's calibration. If it has none for its present weights, fit one and store it.

    The tasks use the device and the folder of the request `like`, which the command has checked.
    """
    saved = SavedModel.load(folder.model)
    stored = Calibration.read_if_usable(folder.calibration)
    if stored and stored.model == saved.identity and not _is_distorted(stored):
        return stored
    calibration = _fit_calibration(request_validation_backtests(folder, like), saved, executor)
    calibration.write(folder.calibration)
    return calibration


def request_validation_backtests(
    folder: RunFolder, like: ForecastRequest | None, totals: Totals | None = None
) -> ForecastRequest:
    """Check the run's own data for backtests of its validation period, on the device and in the folder of `like`."""
    try:
        request = request_backtests(folder, None, as_in_training=True, totals=totals)
    except VersionGoneError:  # the version that the command names may stand in for the run's own
        if like is None or like.data.version is None:
            raise
        overrides = [f"data.version={like.data.version}"]
        request = request_backtests(folder, None, overrides, as_in_training=True, totals=totals)
    if like is None:
        return request
    device = like.device if like.model == request.model else replace(like.device, actors=None)  # they hold the refit
    return replace(request, device=device, out=like.out)


def _is_distorted(stored: Calibration) -> bool:
    """Whether outcomes that are out of reach decided one of the stretches, which makes the calibration useless.

    That can only be so in a file without the key `out_of_reach`, since such a file includes those outcomes.
    """
    return "out_of_reach" not in stored.model_fields_set and math.isclose(max(stored.stretches), MAX_STRETCH)


def _fit_calibration(request: ForecastRequest, saved: SavedModel, executor: Executor) -> Calibration:
    periods = Periods.of(saved)
    with gather_series(request, executor) as (request, buckets, tasks):
        origins = periods.calibration_origins(request.last_observed_step(buckets))
        work = partial(_count_stretches, request=request, buckets=buckets, origins=origins)
        counts = sum(executor.map("calibrate", work, tasks, request.device.is_thread_safe))
    if not np.any(counts):
        raise InputError(
            "The run's data.path no longer has its validation period, which --calibrate needs once. Restore it."
        )
    return Calibration.of(np.asarray(counts), request.output.quantiles, saved.identity)


def _count_stretches(
    task: SeriesTask, request: ForecastRequest, buckets: Buckets, origins: list[Origin]
) -> np.ndarray | int:
    """Add up `count_needed_stretches` over a task's backtests from all origins. Returns 0 if it has no forecast."""
    forecaster = SeriesForecaster(task, request, buckets)
    levels = request.output.quantiles
    typical_scale = forecaster.saved.encoders.typical_scale
    counts: np.ndarray | int = 0
    for origin in origins:
        for piece in run_backtest(forecaster, origin):
            if piece.result is not None:
                quantiles = request.output.without_mean(piece.result.predictions)
                counts = counts + count_needed_stretches(
                    quantiles, piece.result.actual, levels, request.domain, typical_scale
                )
    return counts
