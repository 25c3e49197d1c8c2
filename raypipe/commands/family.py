"""The two families of data, series and tables, and the functions that do each command's work for them.

A command looks its family up once, with `family_of`. The functions that it then calls serve one family each.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from typing_extensions import override

from raypipe.dataset.cache import Cache, Manifest
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.prepare_series import build_series_cache, require_enough_rows
from raypipe.dataset.prepare_table import build_table_cache
from raypipe.errors import InputError
from raypipe.evaluation.request import request_backtests, request_table_scores
from raypipe.evaluation.result import Evaluation
from raypipe.evaluation.result_by_target import EvaluationByTarget, SeriesEvaluation
from raypipe.evaluation.series import MAX_BACKTEST_FOLDS, evaluate_series
from raypipe.evaluation.table import evaluate_table
from raypipe.evaluation.table_result import TableEvaluation
from raypipe.executor import Executor
from raypipe.forecast.request import (
    ForecastRequest,
    ForecastSummary,
    PredictOptions,
    request_series_forecasts,
    request_table_predictions,
)
from raypipe.forecast.series import forecast_series
from raypipe.forecast.table import predict_table
from raypipe.forecast.totals.options import Totals
from raypipe.job import Job
from raypipe.sources.source import Source
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder


@dataclass(frozen=True)
class EvaluationOptions:
    """The arguments of `evaluate`."""

    data: list[str] | None = None
    folds: int | None = None
    by: str | None = None
    season: int | None = None
    calibrate: bool = False
    overrides: tuple[str, ...] = ()
    totals: Totals = field(default_factory=Totals)


class Family(Protocol):
    """What the commands do differently for series and for a table."""

    unit: str
    """What gets a forecast, in the plural"""
    inside_training_warning: str
    """For forecasts of a period that the model was trained on. It has a place for their `count`"""

    def check_source(self, job: Job, source: Source) -> None:
        """Refuse files whose row counts already show that they cannot be trained on."""

    def build_cache(
        self, job: Job, source: Source, cache: Cache, executor: Executor, on_counted: Callable[[DataReport], None]
    ) -> Manifest:
        """Turn the files into cached blocks. `on_counted` gets the data report as soon as it is known."""

    def request_forecasts(self, model: Location, out: Location, options: PredictOptions) -> ForecastRequest:
        """Check the arguments of `predict`."""

    def write_forecasts(self, request: ForecastRequest, staging: Location, executor: Executor) -> ForecastSummary:
        """Write the forecasts' files to the staging folder."""

    def request_evaluation(self, run: RunFolder, options: EvaluationOptions) -> ForecastRequest:
        """Check the arguments of `evaluate`."""

    def evaluate(
        self, request: ForecastRequest, options: EvaluationOptions, executor: Executor
    ) -> SeriesEvaluation | TableEvaluation:
        """Score the model beside its baselines."""

    def read_evaluation(self, run: RunFolder) -> SeriesEvaluation | TableEvaluation | None:
        """The run's last evaluation, if it has one."""


class SeriesFamily(Family):
    """The layouts `long`, `wide` and `rows`."""

    unit = "series"
    inside_training_warning = "The origin lies inside the training period of {count:,} series"

    check_source = staticmethod(require_enough_rows)
    build_cache = staticmethod(build_series_cache)
    request_forecasts = staticmethod(request_series_forecasts)
    write_forecasts = staticmethod(forecast_series)

    @override
    def request_evaluation(self, run: RunFolder, options: EvaluationOptions) -> ForecastRequest:
        if options.folds is not None and not 1 <= options.folds <= MAX_BACKTEST_FOLDS:
            raise InputError(f"--folds is {options.folds}. It must be from 1 to {MAX_BACKTEST_FOLDS:,}.")
        if options.season is not None and options.season < 1:
            raise InputError(f"--season is {options.season}. It must be at least 1.")
        if len(options.totals.groupings) > 1:
            raise InputError("The scores of --total and of --total-by cannot be mixed. Evaluate one at a time.")
        return request_backtests(run, options.data, options.overrides, options.by, totals=options.totals)

    @override
    def evaluate(self, request: ForecastRequest, options: EvaluationOptions, executor: Executor) -> SeriesEvaluation:
        return evaluate_series(request, executor, options.folds, options.season, options.by)

    @override
    def read_evaluation(self, run: RunFolder) -> SeriesEvaluation | None:
        return Evaluation.read_if_usable(run.evaluation) or EvaluationByTarget.read_if_usable(run.evaluation)


class TableFamily(Family):
    """The layout `table`."""

    unit = "rows"
    inside_training_warning = "{count:,} rows lie inside the training period"

    build_cache = staticmethod(build_table_cache)
    request_forecasts = staticmethod(request_table_predictions)
    write_forecasts = staticmethod(predict_table)

    def check_source(self, job: Job, source: Source) -> None:
        """One row is enough."""

    @override
    def request_evaluation(self, run: RunFolder, options: EvaluationOptions) -> ForecastRequest:
        if options.folds is not None or options.season is not None:
            raise InputError("--folds and --season are for series. Leave them out, or score a table --by its time.")
        request = request_table_scores(run, options.data, options.overrides, options.by)
        options.totals.require_possible(request.job)
        return request

    @override
    def evaluate(self, request: ForecastRequest, options: EvaluationOptions, executor: Executor) -> TableEvaluation:
        return evaluate_table(request, executor, options.by, are_other_files=options.data is not None)

    @override
    def read_evaluation(self, run: RunFolder) -> TableEvaluation | None:
        return TableEvaluation.read_if_usable(run.evaluation)


def family_of(job: Job) -> Family:
    """The family of the job's data."""
    if job.data.layout == "table":
        return TableFamily()
    return SeriesFamily()
