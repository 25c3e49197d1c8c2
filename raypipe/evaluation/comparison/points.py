"""Keeps one run's backtests on storage until the other runs' are there to be matched with them."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from raypipe.dataset.gather import Buckets
from raypipe.dataset.packing import Arrays
from raypipe.evaluation.backtest import BacktestResult, run_backtest
from raypipe.evaluation.metrics import BASELINES
from raypipe.evaluation.periods import Periods
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask
from raypipe.forecast.windows import Origin
from raypipe.hashing import hash_keys, hash_range, mix
from raypipe.models.output import Output
from raypipe.storage.location import Location


@dataclass(frozen=True)
class RunPlan:
    """Tells each task of one run which backtests to make, and in which form to store them."""

    request: ForecastRequest
    buckets: Buckets
    periods: Periods
    origins: list[Origin]
    only_unseen: bool
    season: int
    horizon: int  # that all runs share, like the two below
    output: Output
    id_columns: list[str]  # in an order in which all runs hash a series alike


@dataclass(frozen=True)
class PointsFile:
    """Describes a file with some forecasts from one origin. Its arrays are those of `_as_arrays`."""

    location: Location
    fold: int
    forecasts: int
    hashes: tuple[int, int]  # the lowest and the highest of its series

    def ranges(self, count: int) -> range:
        """List the ranges of hashes that it may have series of, out of `count` equal ones."""
        first, last = hash_range(np.array(self.hashes, np.uint64), count).tolist()
        return range(first, last + 1)


def store_backtests(task: SeriesTask, plan: RunPlan) -> list[PointsFile]:
    """Backtest a task's series in all folds. The files lie beside the buckets, and are removed with them."""
    forecaster = SeriesForecaster(task, plan.request, plan.buckets)
    files: list[PointsFile] = []
    for fold, origin in enumerate(plan.origins):
        for piece in run_backtest(forecaster, origin, plan.season, only_unseen=plan.only_unseen):
            if piece.result is None:
                continue
            arrays = _as_arrays(piece.result, forecaster, plan)
            file = plan.buckets.folder / f"points-{task.number}-{len(files)}.safetensors"
            file.write(safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in arrays.items()}))
            hashes = arrays["series"]
            files.append(PointsFile(file, fold, len(hashes), (int(hashes.min()), int(hashes.max()))))
    return files


def _as_arrays(result: BacktestResult, forecaster: SeriesForecaster, plan: RunPlan) -> Arrays:
    """Cut the result down to the horizon and the quantiles that all runs share. Each array's first axis is series."""
    request, horizon = plan.request, plan.horizon
    own, predictions = request.output, request.round(result.predictions)[:, :horizon]
    values = [*(own.quantile(predictions, level) for level in plan.output.levels), own.mean(predictions)]
    ids = [result.keys[f"label:{name}"].combine_chunks() for name in plan.id_columns]
    series = hash_keys(ids, len(result.origins))
    in_validation = plan.periods.overlaps_validation(result.origins, forecaster.saved.ends_of(result.keys))
    return {
        "series": series,
        "forecast": mix(series ^ request.grid.times(result.origins).astype(np.uint64)),
        "predictions": np.stack(values, axis=-1),
        "actual": result.actual[:, :horizon],
        "naive_errors": result.naive_errors,
        "in_training": result.origins <= result.windows.last_trained[result.windows.ready],
        "in_selection": in_validation & plan.periods.validation_chose_weights,
        **{name: result.baselines[name][:, :horizon] for name in BASELINES},
    }


def read_points(files: list[PointsFile], number: int, ranges: int) -> Arrays | None:
    """Read the forecasts of the series in one range of hashes. Returns None if there is no file."""
    parts = []
    for file in files:
        arrays = safetensors.numpy.load(file.location.read())
        is_inside = hash_range(arrays["series"], ranges) == number
        parts.append({name: values[is_inside] for name, values in arrays.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else None
