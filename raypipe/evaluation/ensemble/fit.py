"""Backtests an ensemble's members together on the validation period. Each task returns only sums of losses."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from typing_extensions import override

from raypipe.dataset.gather import Buckets
from raypipe.errors import InputError
from raypipe.evaluation.backtest import run_backtest
from raypipe.evaluation.ensemble.result import EnsembleFit, Member
from raypipe.evaluation.ensemble.weights import Losses, candidate_weights, shared_loss_scale
from raypipe.evaluation.periods import Periods
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.windows import ForecastWindows, Origin
from raypipe.models.ensemble.blend import Blend, Part
from raypipe.models.ensemble.kind import Kind
from raypipe.models.saved import SavedModel

_MAX_ORIGINS = 30


@dataclass(frozen=True)
class _MembersForecaster(SeriesForecaster):
    """Runs an ensemble that has no weights yet. Its members' predictions lie side by side, and must not be sorted."""

    @override
    def predict(self, windows: ForecastWindows) -> np.ndarray:
        ready, size = windows.ready, self.batch_size
        batches = (windows.cut(ready[start : start + size]) for start in range(0, len(ready), size))
        return np.concatenate([self._predictor(batch) for batch in batches])


def fit_weights(request: ForecastRequest, names: list[str], executor: Executor) -> EnsembleFit:
    """Choose the weights for the members of the request's model, which have these names."""
    periods = Periods.of(SavedModel.load(request.model))
    totals: dict[Part, Losses] = {}
    with gather_series(request, executor) as (request, buckets, tasks):
        origins = _validation_origins(periods, request.last_observed_step(buckets))
        work = partial(_sum_losses, request=request, buckets=buckets, origins=origins)
        for losses in executor.map("weights", work, tasks):
            totals = _added(totals, losses)
    if not totals or not totals["median"].points:
        raise InputError(
            "The validation period has no outcome that all members forecast and none has trained on. If data.path has "
            "changed, restore it. If a member began from a run that had seen that period (train.init_from), leave it "
            "out. Otherwise lower the members' window.min_encoder_length."
        )
    return _choose(totals, Kind(request.job), names)


def _validation_origins(periods: Periods, last_observed: int) -> list[Origin]:
    """Take as many origins as have horizons that do not overlap, so that no outcome counts twice."""
    job = periods.job
    length = job.validation.length or int(periods.validation_end) - periods.last_trained
    count = int(np.clip(length // job.window.max_prediction_length, 1, _MAX_ORIGINS))
    return periods.calibration_origins(last_observed, count)


def _added(first: dict[Part, Losses], second: dict[Part, Losses]) -> dict[Part, Losses]:
    return {part: first[part] + second[part] for part in first} if first and second else first or second


def _sum_losses(
    task: SeriesTask, request: ForecastRequest, buckets: Buckets, origins: list[Origin]
) -> dict[Part, Losses]:
    """Score all candidates on a task's series, except where a member has trained on the horizon."""
    forecaster, blend = _MembersForecaster(task, request, buckets), Kind(request.job).blend
    season = request.job.data.season if isinstance(request.job.data.season, int) else request.grid.season
    ends = np.cumsum([member.width for member in blend.members])
    totals: dict[Part, Losses] = {}
    for origin in origins:
        for result in (piece.result for piece in run_backtest(forecaster, origin, season) if piece.result):
            is_held_out = result.origins > result.windows.last_trained[result.windows.ready]
            actual = np.where(is_held_out[:, None], result.actual, np.nan)
            predictions = np.split(result.predictions, ends[:-1], axis=-1)
            losses = {}
            for part in blend.parts:
                levels = None if part == "mean" else blend.levels(part)
                values = blend.values(part, predictions)
                losses[part] = Losses.of(values, actual, result.naive_errors, levels, request.domain)
            totals = _added(totals, losses)
    return totals


def _choose(totals: dict[Part, Losses], kind: Kind, names: list[str]) -> EnsembleFit:
    blend = kind.blend
    members = [
        Member(name=name, kind=job.model.kind, weights={}, scores={})
        for name, job in zip(names, kind.settings.members, strict=True)
    ]
    loss_scale = shared_loss_scale(kind.settings.members)
    ensemble_scores = {}
    for part, losses in totals.items():
        contributors = blend.contributors(part)
        candidates, scores = candidate_weights(len(contributors)), _scores(part, losses)
        chosen = losses.choose(candidates, _stand_ins(blend) if part == "mean" else [], loss_scale)
        ensemble_scores[part] = scores[chosen]
        for position, number in enumerate(contributors):  # the first candidates are the members alone
            members[number].weights[part] = float(candidates[chosen, position])
            members[number].scores[part] = scores[position]
    return EnsembleFit(points=totals["median"].points, members=members, scores=ensemble_scores)


def _stand_ins(blend: Blend) -> list[int]:
    """List the members whose median stands in for a mean. It is biased for skewed targets, which adds up in totals."""
    return [number for number, member in enumerate(blend.members) if not member.has_mean]


def _scores(part: Part, losses: Losses) -> list[float]:
    """Turn each candidate's loss into the MAE of a median, the RMSE of a mean, or the mean pinball loss."""
    means = losses.in_units / losses.points
    return list({"median": 2 * means, "mean": np.sqrt(means), "quantiles": means}[part].tolist())
