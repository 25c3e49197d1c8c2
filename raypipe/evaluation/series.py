"""`evaluate` for series. Each task backtests its series in all folds, and returns sums and a few examples."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from raypipe.dataset.gather import Buckets
from raypipe.errors import InputError
from raypipe.evaluation.backtest import BacktestResult, Outcomes, run_backtest
from raypipe.evaluation.metrics import series_error_terms, sum_terms
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.result import Evaluation, Fold
from raypipe.evaluation.result_by_target import EvaluationByTarget, SeriesEvaluation
from raypipe.evaluation.sizes import name_size_class, size_classes
from raypipe.evaluation.sums import add_by_group, cumulated, outcomes_of_groups
from raypipe.evaluation.tally import Tally, tally_examples, tally_explanation
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.windows import Origin
from raypipe.models.saved import SavedModel

MAX_BACKTEST_FOLDS = 1000
_SERIES_COUNT_FIELDS = [name for name in Fold.model_fields if name not in ("origin", "scores")]


@dataclass(frozen=True)
class _BacktestPlan:
    """Tells each task which backtests to run."""

    request: ForecastRequest
    periods: Periods
    origins: list[Origin]  # one for each fold, the earliest first
    season: int
    by: str | None
    only_unseen: bool  # see `run_backtest`

    def by_target(self) -> list["_BacktestPlan"]:
        """Return the plan by which each target is scored."""
        return [replace(self, request=request) for request in self.request.by_target()]


def evaluate_series(
    request: ForecastRequest,
    executor: Executor,
    folds: int | None,
    season: int | None,
    by: str | None,
) -> SeriesEvaluation:
    """Backtest the model from several origins, and score it beside the baselines.

    `folds`, `season` and `by` are the command's flags, or None where the user left them out.
    """
    saved = SavedModel.load(request.model)
    given_season = saved.job.data.season
    tallies = [Tally() for _ in request.data.target_columns]
    with gather_series(request, executor) as (request, buckets, tasks):
        periods = Periods.of(saved, shares_origins=request.totals.has_groups)
        last_observed = request.last_observed_step(buckets)
        plan = _BacktestPlan(
            request=request,
            periods=periods,
            origins=periods.fold_origins(last_observed, folds),
            season=season or (given_season if isinstance(given_season, int) else request.grid.season),
            by=by,
            only_unseen=folds is None and periods.is_by_series and periods.count_unseen_folds(last_observed) > 0,
        )
        work = partial(_backtest_task, plan=plan, buckets=buckets)
        for task_tallies in executor.map("backtest", work, tasks):
            for tally, task_tally in zip(tallies, task_tallies, strict=True):
                tally.merge(task_tally)
    if request.data.has_several_targets:
        return _build_evaluation_by_target(tallies, plan, saved)
    (tally,) = tallies
    for fold, sums in tally.groups.items():
        outcomes = outcomes_of_groups(sums, plan.origins[fold], request, plan.season, by)
        tally.merge(_score(outcomes, request.totals.by, fold, plan))
    return _build_evaluation(tally, plan, saved)


def _backtest_task(task: SeriesTask, plan: _BacktestPlan, buckets: Buckets) -> list[Tally]:
    """Run the model once for each fold, and return a tally for each target."""
    request = plan.request
    forecaster = SeriesForecaster(task, request, buckets)
    by = None if request.totals.has_groups else plan.by
    plans = plan.by_target()
    tallies = [Tally() for _ in plans]
    for fold, origin in enumerate(plan.origins):
        for piece in run_backtest(forecaster, origin, plan.season, by, plan.only_unseen):
            for tally in tallies:
                tally.series_counts[fold, "skipped_series"] += piece.skipped_series
            if not piece.results:
                continue
            explanation = tally_explanation(piece.results[0], forecaster) if origin == plan.origins[-1] else Tally()
            for tally, own_plan, result in zip(tallies, plans, piece.results, strict=True):
                if request.totals.has_groups:
                    tally.merge(Tally(groups={fold: add_by_group(result, request)}))
                else:
                    tally.merge(_score(result, None, fold, own_plan))
                tally.merge(_tally_series(result, fold, plan, forecaster.saved))
                tally.merge(explanation)  # it is the same for all targets
    return tallies


def _score(outcomes: Outcomes, grouping: tuple[str, ...] | None, fold: int, plan: _BacktestPlan) -> Tally:
    """Sum the error terms of series, or of the totals of this `grouping`, and collect the latest fold's examples."""
    request = plan.request
    if request.summer and request.totals.cumulative:
        outcomes = cumulated(outcomes, request.summer, grouping)
    outcomes = replace(outcomes, predictions=request.round(outcomes.predictions))
    series_count, horizon = outcomes.actual.shape
    terms = series_error_terms(outcomes, request.output)
    series, steps = np.divmod(np.arange(series_count * horizon), horizon)  # like the rows of the terms
    groups = {"fold": np.full(len(series), fold), "horizon": steps + 1, "size": size_classes(outcomes.history)[series]}
    if outcomes.by_labels is not None:
        groups["value"] = outcomes.by_labels.fill_null("").to_numpy(zero_copy_only=False)
    tally = Tally(sums={name: sum_terms(terms, group_of_row, series) for name, group_of_row in groups.items()})
    if fold == len(plan.origins) - 1:
        tally.merge(tally_examples(outcomes, request))
    return tally


def _tally_series(result: BacktestResult, fold: int, plan: _BacktestPlan, saved: SavedModel) -> Tally:
    """Count the series that got a forecast, and those among them that call for a caution."""
    last_trained = result.windows.last_trained[result.windows.ready]
    counts = {
        "series": len(result.origins),
        "series_in_training": int((result.origins <= last_trained).sum()),
        "series_without_a_season": int((~result.has_full_season).sum()),
    }
    if plan.periods.validation_chose_weights or plan.request.calibration is not None:
        in_validation = plan.periods.overlaps_validation(result.origins, saved.ends_of(result.keys))
        counts["series_in_selection"] = int(in_validation.sum())
    if saved.job.data.normalize == "window" and saved.job.data.target_version == 1:
        whole_windows = np.hstack([result.history, result.actual])
        changes_after_constant = _is_constant(result.history) & ~_is_constant(whole_windows)
        counts["series_that_woke_up"] = int(changes_after_constant.sum())
    return Tally(series_counts=Counter({(fold, name): count for name, count in counts.items()}))


def _is_constant(values: np.ndarray) -> np.ndarray:
    """Mark the series in `values` [series, step] whose observed values are all the same."""
    return np.asarray(np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1))


def _nothing_to_score_error() -> InputError:
    return InputError("No series has both enough history and an outcome to score. Give longer series with --data.")


def _build_evaluation_by_target(tallies: list[Tally], plan: _BacktestPlan, saved: SavedModel) -> EvaluationByTarget:
    targets = plan.request.data.targets
    scored = {
        target: _build_evaluation(tally, own_plan, saved)
        for target, tally, own_plan in zip(targets, tallies, plan.by_target(), strict=True)
        if tally.scores_by("fold")
    }
    if not scored:
        raise _nothing_to_score_error()
    return EvaluationByTarget(
        model=saved.identity, targets=scored, unscored=[target for target in targets if target not in scored]
    )


def _build_evaluation(tally: Tally, plan: _BacktestPlan, saved: SavedModel) -> Evaluation:
    request = plan.request
    scores_by_fold = tally.scores_by("fold")
    if not scores_by_fold:
        raise _nothing_to_score_error()
    folds = []
    for number, origin in enumerate(plan.origins):
        counts = {name: tally.series_counts[number, name] for name in _SERIES_COUNT_FIELDS}
        folds.append(Fold(origin=describe_origin(origin, request), scores=scores_by_fold.get(number), **counts))
    return Evaluation(
        model=saved.identity,
        season=plan.season,
        quantiles=request.output.levels,
        calibrated=request.calibration is not None,
        can_calibrate=saved.job.validation.length != 0 and not request.data.has_several_targets,
        overall=tally.overall_scores(),
        folds=folds,
        by_horizon=tally.scores_by("horizon"),
        by_size={name_size_class(size): scores for size, scores in sorted(tally.scores_by("size").items())},
        totals=request.totals.describe() if request.totals else None,
        has_mean=request.output.has_mean,
        has_counts=request.domain.count_unit is not None,
        by=plan.by,
        by_value=tally.scores_by("value"),
        typical=tally.typical_examples(),
        worst=tally.worst,
        explanation=tally.explanation_shares(),
    )


def describe_origin(origin: Origin, request: ForecastRequest) -> str:
    """Write an origin for the user: its time, or how far it lies before the end of each series."""
    if origin.step is None:
        return f"{origin.steps_back:,} steps before each series' end"
    return request.grid.show(origin.step)
