"""`compare` for series. Each run backtests its own data, and then tasks match the runs' points and sum their errors."""

from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.evaluation.backtest import Outcomes
from raypipe.evaluation.comparison.folds import choose_folds
from raypipe.evaluation.comparison.paired import PairedSums
from raypipe.evaluation.comparison.points import PointsFile, RunPlan, read_points, store_backtests
from raypipe.evaluation.comparison.scored import FAIR_TEST_ADVICE, ScoredRuns, TargetResult
from raypipe.evaluation.metrics import BASELINES, Errors, scores_from_sums, series_error_terms, sum_terms
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.series import describe_origin
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import gather_series
from raypipe.hashing import range_count
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.units import format_count

POINTS_PER_TASK = 200_000
_ALL_BASELINES = [*BASELINES, "zeros"]
_SHOWN_METRICS = ("mae", "rmse", "wape", "mase", "rmsse", "bias", "quantile_loss")
_SAME_OUTCOME_TOLERANCE = 1e-6  # one run's files may have float32 where another's have float64

_MatchTask = tuple[int, list[list[PointsFile]]]  # a range of hashes, and each run's files of one fold for it


@dataclass
class _Sums:
    """Accumulates what the tasks find. The sums are None until a point has been scored."""

    counts: Counter[str] = field(default_factory=Counter)  # of the points that are not scored, by the reason
    overlaps: set[tuple[str, int]] = field(default_factory=set)  # a period that was scored, and the run that saw it
    terms: pd.DataFrame | None = None  # a row of `sum_terms` for each run
    paired: PairedSums | None = None

    def merge(self, other: "_Sums") -> None:
        self.counts.update(other.counts)
        self.overlaps |= other.overlaps
        if other.paired is not None:
            self.terms = other.terms if self.terms is None else self.terms + other.terms
            self.paired = other.paired if self.paired is None else self.paired + other.paired


def compare_series(requests: dict[str, ForecastRequest], folds: int | None, executor: Executor) -> ScoredRuns:
    """Score the runs, by name, on the points that all of them forecast. The baselines use the first run's data."""
    first = next(iter(requests.values()))
    horizon = min(request.job.window.max_prediction_length for request in requests.values())
    levels = sorted(set.intersection(*(set(request.output.quantiles) for request in requests.values())))
    output = Output.of(first.data, levels if len(levels) > 1 else [], has_mean=True)
    season = first.job.data.season if isinstance(first.job.data.season, int) else first.grid.season
    periods = [Periods.of(SavedModel.load(request.model)) for request in requests.values()]

    with ExitStack() as stack:
        gathered = [stack.enter_context(gather_series(request, executor)) for request in requests.values()]
        runs = [(request, buckets, each) for (request, buckets, _), each in zip(gathered, periods, strict=True)]
        shared = choose_folds(runs, horizon, folds)
        files = []
        for run, (_, _, tasks), origins in zip(runs, gathered, shared.origins, strict=True):
            own_ids = run[0].data.group_ids
            ids = first.data.group_ids if set(own_ids) == set(first.data.group_ids) else own_ids
            plan = RunPlan(*run, origins, shared.only_unseen, season, horizon, output, ids)
            stored = executor.map("backtest", partial(store_backtests, plan=plan), tasks)
            files.append([file for task_files in stored for file in task_files])
        ranges, match_tasks = _divide(files, horizon)
        sums = _Sums()
        for task_sums in executor.map("match", partial(_match, ranges=ranges, output=output), match_tasks):
            sums.merge(task_sums)

    origins_shown = [describe_origin(origin, runs[0][0]) for origin in shared.origins[0]]
    for name, run_files in zip(requests, files, strict=True):
        if not run_files:
            raise InputError(
                f"{name} can forecast no series from {origins_shown[-1]}, which is the latest origin that the runs "
                "share. Give all runs the same, longer series with --data."
            )
    return _build_result(sums, requests, output, horizon, origins_shown)


def _divide(files: list[list[PointsFile]], horizon: int) -> tuple[int, list[_MatchTask]]:
    """Choose a number of hash ranges, and make a task for each range and fold that has a file."""
    forecasts: Counter[tuple[int, int]] = Counter()
    for run, run_files in enumerate(files):
        for file in run_files:
            forecasts[run, file.fold] += file.forecasts
    ranges = range_count(max(forecasts.values(), default=0) * horizon, POINTS_PER_TASK)
    tasks: dict[tuple[int, int], list[list[PointsFile]]] = defaultdict(lambda: [[] for _ in files])
    for run, run_files in enumerate(files):
        for file in run_files:
            for number in file.ranges(ranges):
                tasks[file.fold, number][run].append(file)
    return ranges, [(number, task_files) for (_, number), task_files in sorted(tasks.items())]


def _match(task: _MatchTask, ranges: int, output: Output) -> _Sums:
    """Score the points at which all runs have a forecast and the same outcome, and count the others."""
    number, files = task
    runs = [points for run_files in files if (points := read_points(run_files, number, ranges))]
    offered = _count_distinct_points(runs)
    shared = reduce(np.intersect1d, [run["forecast"] for run in runs])
    if len(runs) < len(files) or not len(shared):
        return _Sums(Counter(not_shared=offered))
    rows = [np.intersect1d(run["forecast"], shared, return_indices=True)[1] for run in runs]
    runs = [{name: values[each] for name, values in run.items()} for run, each in zip(runs, rows, strict=True)]

    outcomes = np.stack([run["actual"] for run in runs])  # [run, forecast, horizon]
    is_shared = ~np.isnan(outcomes).any(axis=0)
    is_scored = np.isclose(outcomes, outcomes[0], rtol=_SAME_OUTCOME_TOLERANCE, atol=0).all(axis=0)
    counts = Counter(not_shared=offered - int(is_shared.sum()), other_outcome=int((is_shared & ~is_scored).sum()))
    if not is_scored.any():
        return _Sums(counts)
    overlaps = {
        (period, run_number)
        for period in ("in_training", "in_selection")
        for run_number, run in enumerate(runs)
        if run[period][is_scored.any(axis=1)].any()
    }
    return _Sums(counts, overlaps, *_sum_errors(runs, np.where(is_scored, outcomes[0], np.nan), output))


def _count_distinct_points(runs: list[Arrays]) -> int:
    """Count the points at which at least one run has a forecast and an outcome."""
    forecasts, position = np.unique(np.concatenate([run["forecast"] for run in runs]), return_inverse=True)
    is_observed = ~np.isnan(np.concatenate([run["actual"] for run in runs]))
    has_outcome = np.zeros((len(forecasts), is_observed.shape[1]), bool)
    np.logical_or.at(has_outcome, position, is_observed)
    return int(has_outcome.sum())


def _sum_errors(runs: list[Arrays], actual: np.ndarray, output: Output) -> tuple[pd.DataFrame, PairedSums]:
    """Compute the same terms as `evaluate`, for each run against `actual` [forecast, horizon]."""
    first = runs[0]
    count, horizon = actual.shape
    forecast_of_point = np.repeat(np.arange(count), horizon)
    baselines, unused = {name: first[name] for name in BASELINES}, np.empty(0)

    def losses_of(terms: pd.DataFrame, method: str) -> np.ndarray:
        columns = terms.reindex(columns=[f"{method}.{term}" for term in ("absolute", "squared", "quantile")])
        return np.asarray(columns.fillna(0).to_numpy().reshape(count, horizon, -1).sum(axis=1))

    sums, losses = [], []
    for number, run in enumerate(runs):
        outcomes = Outcomes(
            pa.table({}), unused, run["predictions"], actual, unused, baselines, first["naive_errors"], None
        )
        terms = series_error_terms(outcomes, output)
        sums.append(sum_terms(terms, np.full(len(terms), number), forecast_of_point))
        losses.append(losses_of(terms, "model"))
    losses += [losses_of(terms, baseline) for baseline in _ALL_BASELINES]
    points = (~np.isnan(actual)).sum(axis=1)
    return pd.concat(sums), PairedSums.of(first["series"], first["forecast"], points, np.stack(losses, axis=1))


def _build_result(
    sums: _Sums, requests: dict[str, ForecastRequest], output: Output, horizon: int, origins: list[str]
) -> ScoredRuns:
    scored = 0 if sums.terms is None else int(sums.terms["points"].iloc[0])
    if sums.counts["other_outcome"] > scored:
        raise InputError(
            "The runs' data have different outcomes for the same series and times. Give all runs the same files with "
            "--data, and check that they agree in data.duplicates and data.filters."
        )
    if sums.terms is None or sums.paired is None:
        raise InputError(
            "There is no point that all runs forecast. Give them the same series with --data, and check that their "
            "data.filters leave some in common."
        )
    by_run = [scores_from_sums(row) for row in sums.terms.to_dict("records")]
    metrics = [metric for metric in _SHOWN_METRICS if metric != "quantile_loss" or output.quantiles]

    def chosen(errors: Errors) -> dict[str, float | None]:
        return {metric: getattr(errors, metric) for metric in metrics}

    scores = [
        chosen(run.model) | {f"coverage_{name}": run.coverage[name] for name in output.intervals} for run in by_run
    ]
    scores += [chosen(getattr(by_run[0], baseline)) for baseline in _ALL_BASELINES]
    return ScoredRuns(
        targets={output.targets[0]: TargetResult(scores, sums.paired)},
        baselines=_ALL_BASELINES,
        metrics=["mae", "rmse", *(["quantile_loss"] if output.quantiles else [])],
        units=("series", "forecasts"),
        points=scored,
        left_out=sums.counts.total(),
        extent=f"{format_count(scored, 'point')}, up to {format_count(horizon, 'step')} from {', '.join(origins)}.",
        origins=origins,
        warnings=_warnings(sums, requests, output, horizon),
    )


def _warnings(sums: _Sums, requests: dict[str, ForecastRequest], output: Output, horizon: int) -> list[str]:
    lines = []
    if any(request.job.window.max_prediction_length > horizon for request in requests.values()):
        lines.append(
            f"The runs have different horizons, so each is scored on its first {format_count(horizon, 'step')}."
        )
    if output.quantiles and any(request.output.quantiles != output.quantiles for request in requests.values()):
        lines.append(f"The quantile loss covers only the quantiles that all runs have: {output.quantiles}.")
    reasons = {"not_shared": "not all runs forecast them", "other_outcome": "the runs' data differ in their outcomes"}
    for key, reason in reasons.items():
        if sums.counts[key]:
            lines.append(f"Left out {format_count(sums.counts[key], 'point')}, because {reason}.")
    periods = {
        "in_training": "the training period of {}, whose errors will look smaller than they are",
        "in_selection": "the validation period that chose the weights of {}",
    }
    for key, period in periods.items():
        names = [name for number, name in enumerate(requests) if (key, number) in sums.overlaps]
        if names:
            lines.append(f"The folds overlap {period.format(', '.join(names))}. {FAIR_TEST_ADVICE}")
    return lines
