"""`evaluate` for a table. Each task predicts its share of the files, and returns sums by period, value and target.

The sums travel as data frames. Their index is (period, value of `--by`), and their columns are (term, target number).
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.holdout import Holdout
from raypipe.errors import InputError
from raypipe.evaluation.backtest import not_finite_error
from raypipe.evaluation.metrics import require_few_values
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.table_result import RowPeriod, TableErrors, TableEvaluation, TargetScores
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.table import load_row_predictor, table_batch_size, table_shares
from raypipe.models.saved import SavedModel
from raypipe.sources.canonical_rows import canonical_rows, lists_to_matrix
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings

# In the sums, a period is its position in this tuple. A lower number is a fairer test.
ROW_PERIODS: tuple[RowPeriod, ...] = get_args(RowPeriod)
_UNSEEN = ROW_PERIODS.index("unseen")
_VALIDATION = ROW_PERIODS.index("validation")
_TRAINING = ROW_PERIODS.index("training")

_MIN_RELATIVE_VARIATION = 1e-12  # below this, the outcomes are constant but for rounding, and have no R²


def evaluate_table(
    request: ForecastRequest, executor: Executor, by: str | None, are_other_files: bool
) -> TableEvaluation:
    """Score the model beside the mean of its training targets. Only the fairest period that has rows is scored.

    `are_other_files` says that the rows come from `--data`, and not from the run's own files.
    """
    saved = SavedModel.load(request.model)
    periods = Periods.of(saved)
    work = partial(_sum_share, request=request, periods=periods, by=by, are_other_files=are_other_files)
    sums = _add_sums(executor.map("score", work, table_shares(request.source)))
    period = None if sums is None else _fairest_period(sums)
    if sums is None or period is None:
        raise InputError("No row has a target and a weight above 0. Give rows that do with --data.")

    period_sums = sums.loc[period]
    targets = request.data.targets
    scores_by_value = {}
    if by:
        for value, value_sums in period_sums.to_dict("index").items():
            scores = score_targets(value_sums, targets)
            if scores:
                scores_by_value[value] = scores
    return TableEvaluation(
        model=saved.identity,
        period=ROW_PERIODS[period],
        rows=int(period_sums["rows", 0].sum()),
        chose_the_weights=periods.validation_chose_weights,
        may_overlap=are_other_files and not saved.job.data.time,
        targets=score_targets(period_sums.sum().to_dict(), targets),
        by=by,
        by_value=scores_by_value,
    )


def _sum_share(
    share: list[Part], request: ForecastRequest, periods: Periods, by: str | None, are_other_files: bool
) -> pd.DataFrame | None:
    """Predict the rows of one share, and sum their error terms. Returns None if no row has a target."""
    saved = SavedModel.load(request.model)
    predict_rows = load_row_predictor(saved, request.device)
    output = request.output
    training_means = np.array([saved.encoders.scalers[target][0] for target in request.data.targets])
    # `--by` may have added an id. The rows must be hashed without it, since their hash chose the held-out rows.
    data_as_trained = request.data.model_copy(update={"group_ids": saved.job.data.group_ids})

    def sums_by_batch() -> Iterator[pd.DataFrame]:
        for _, converter in request.source.reader.batches(share, table_batch_size(request.source), Findings()):
            rows = canonical_rows(converter, data_as_trained)
            labels = converter.text(by).cast(pa.large_string()).fill_null("") if by else pa.repeat("", len(rows))
            has_target = ~np.isnan(rows["target"].to_numpy())
            rows = rows.append_column("value", labels).filter(has_target)
            if not len(rows):
                continue
            predictions = predict_rows(lists_to_matrix(rows["features"]).copy(), rows["time"].to_numpy())
            if not np.isfinite(predictions).all():
                raise not_finite_error(f"for a row of {converter.origin}")
            points = np.column_stack([output.point(predictions, target) for target in range(len(output.targets))])
            terms = error_terms(rows, points, training_means)
            groups = [period_of_rows(rows, periods, are_other_files), rows["value"].to_numpy()]
            yield terms.groupby(groups).sum().rename_axis(["period", "value"])

    return _add_sums(sums_by_batch())


def period_of_rows(rows: pa.Table, periods: Periods, are_other_files: bool) -> np.ndarray:
    """Tell for each row whether the model was trained on it, was validated on it, or has not seen it."""
    job = periods.job
    if job.data.time:
        times = rows["time"].to_numpy()
        after_training = np.where(times <= periods.validation_end, _VALIDATION, _UNSEEN)
        return np.where(times <= periods.last_trained, _TRAINING, after_training)
    if are_other_files:
        return np.full(len(rows), _UNSEEN)
    is_held_out = Holdout(fraction=job.validation.fraction or 0.0).takes(rows)
    return np.where(is_held_out, _VALIDATION, _TRAINING)


def error_terms(rows: pa.Table, point_forecasts: np.ndarray, training_means: np.ndarray) -> pd.DataFrame:
    """Compute each row's terms of the sums, from `point_forecasts` [row, target] and `training_means` [target].

    Outcomes are measured from the training mean, so that their variance is not lost to rounding when it is computed
    as a difference of sums.
    """
    actual = lists_to_matrix(rows["targets"])  # [row, target], as is each term
    observed = ~np.isnan(actual)
    deviations = actual - training_means
    unweighted = {"weight": observed, "size": np.abs(actual), "deviation": deviations}
    for method, errors in (("model", actual - point_forecasts), ("training_mean", deviations)):
        unweighted[f"{method}.absolute"] = np.abs(errors)
        unweighted[f"{method}.squared"] = errors**2

    weights = rows["weight"].to_numpy()[:, None]
    terms = {"points": observed, "rows": np.ones((len(rows), 1))}  # "rows" has a single column, for all targets
    for name, values in unweighted.items():
        terms[name] = np.where(observed, weights * values, 0)
    return pd.concat({name: pd.DataFrame(values, dtype=float) for name, values in terms.items()}, axis=1)


def _add_sums(parts: Iterable[pd.DataFrame | None]) -> pd.DataFrame | None:
    total = None
    for sums in parts:
        if sums is not None:
            total = sums if total is None else total.add(sums, fill_value=0)
            require_few_values(total.index.get_level_values("value").nunique())
    return total


def _fairest_period(sums: pd.DataFrame) -> int | None:
    """Find the fairest period that has an outcome with a weight above 0, if any has."""
    has_weight = sums["weight"].sum(axis=1) > 0
    return min(sums.index.get_level_values("period")[has_weight], default=None)


def score_targets(sums: dict[tuple[str, int], float], targets: list[str]) -> dict[str, TargetScores]:
    """Compute the scores of each target that has an outcome with a weight above 0."""
    scores = {}
    for number, target in enumerate(targets):
        if sums["weight", number]:
            scores[target] = TargetScores(
                points=int(sums["points", number]),
                model=_errors_from_sums(sums, "model", number),
                training_mean=_errors_from_sums(sums, "training_mean", number),
            )
    return scores


def _errors_from_sums(sums: dict[tuple[str, int], float], method: str, target: int) -> TableErrors:
    weight = sums["weight", target]
    size = sums["size", target]
    absolute_error = sums[f"{method}.absolute", target]
    squared_error = sums[f"{method}.squared", target]
    # These are the outcomes' sums of squares around the training mean, and around their own mean.
    squared_deviation = sums["training_mean.squared", target]
    variation = squared_deviation - sums["deviation", target] ** 2 / weight
    has_variation = variation > _MIN_RELATIVE_VARIATION * squared_deviation
    return TableErrors(
        rmse=(squared_error / weight) ** 0.5,
        mae=absolute_error / weight,
        wape=absolute_error / size if size else None,
        r2=1 - squared_error / variation if has_variation else None,
    )
