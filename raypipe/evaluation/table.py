"""`evaluate` for a table. Each task predicts its share of the files, and returns sums by period, value and target.

The sums travel as data frames. Their index is (period, value of `--by`), and their columns are (term, target number).
"""

from dataclasses import dataclass, field
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.holdout import Holdout
from raypipe.dataset.table_labels.codes import LabelCoder
from raypipe.errors import InputError
from raypipe.evaluation.backtest import not_finite_error
from raypipe.evaluation.classes import ClassScorer, ClassTally
from raypipe.evaluation.metrics import require_few_values
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.table_result import ClassScores, RowPeriod, TableErrors, TableEvaluation, TargetScores
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.table import load_row_predictor, table_batch_size, table_shares
from raypipe.job.labels import class_target
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.labels import with_both_classes
from raypipe.sources.canonical_rows import canonical_rows, lists_to_matrix
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings

# In the sums, a period is its position in this tuple. A lower number is a fairer test.
ROW_PERIODS: tuple[RowPeriod, ...] = get_args(RowPeriod)
_UNSEEN = ROW_PERIODS.index("unseen")
_VALIDATION = ROW_PERIODS.index("validation")
_TRAINING = ROW_PERIODS.index("training")

_MAX_CLASSES_SHOWN = 5
_MIN_RELATIVE_VARIATION = 1e-12  # below this, the outcomes are constant but for rounding, and have no R²


@dataclass
class _Sums:
    """Holds the sums over some rows."""

    terms: pd.DataFrame | None = None
    tallies: dict[int, ClassTally] = field(default_factory=dict)  # by period, if the model gives probabilities

    def add_terms(self, terms: pd.DataFrame) -> None:
        self.terms = terms if self.terms is None else self.terms.add(terms, fill_value=0)
        require_few_values(self.terms.index.get_level_values("value").nunique())

    def include(self, other: "_Sums") -> None:
        if other.terms is not None:
            self.add_terms(other.terms)
        for period, tally in other.tallies.items():
            self.tallies[period] = self.tallies[period] + tally if period in self.tallies else tally

    def tally(self, rows: pa.Table, probabilities: np.ndarray, periods: np.ndarray) -> None:
        """Count encoded rows that all have a class."""
        for period in np.unique(periods).tolist():
            if period not in self.tallies:
                self.tallies[period] = ClassTally.empty(probabilities.shape[1])
            is_inside = periods == period
            self.tallies[period].add_rows(rows.filter(is_inside), probabilities[is_inside])


def evaluate_table(
    request: ForecastRequest, executor: Executor, by: str | None, are_other_files: bool
) -> TableEvaluation:
    """Score the model beside a baseline that knows only the training targets, in the fairest period that has rows.

    `are_other_files` says that the rows come from `--data`, and not from the run's own files.
    """
    saved = SavedModel.load(request.model)
    periods, scorer, target = Periods.of(saved), ClassScorer.of(saved), class_target(request.data)
    work = partial(_sum_share, request=request, periods=periods, by=by, are_other_files=are_other_files)
    sums = _Sums()
    for share_sums in executor.map("score", work, table_shares(request.source)):
        sums.include(share_sums)
    period = None if sums.terms is None else _fairest_period(sums.terms)
    if sums.terms is None or period is None:
        raise InputError("No row has a target and a weight above 0. Give rows that do with --data.")

    period_sums = sums.terms.loc[period]
    totals = period_sums.sum().to_dict()
    rows = int(totals["rows", 0])
    as_classes = scorer.scores(totals, sums.tallies.get(period)) if scorer else None
    if target and not as_classes:
        known = saved.encoders.vocabularies[target][:_MAX_CLASSES_SHOWN].to_pylist()
        raise InputError(
            f"No row to score has a class that training had in {target!r}, such as {known}. Spell them so."
        )
    scored_rows = as_classes.points if target and as_classes else rows
    has_only_0_and_1 = not target and as_classes is not None and as_classes.points == rows

    def score(terms: dict[tuple[str, int], float], tally: ClassTally | None) -> dict[str, TargetScores | ClassScores]:
        if not (target and scorer):
            return dict(score_targets(terms, request.data.targets))
        scores = scorer.scores(terms, tally)
        return {target: scores} if scores else {}

    by_value = {value: score(terms, None) for value, terms in period_sums.to_dict("index").items()} if by else {}
    return TableEvaluation(
        model=saved.identity,
        period=ROW_PERIODS[period],
        rows=scored_rows,
        chose_the_weights=periods.validation_chose_weights,
        may_overlap=are_other_files and not saved.job.data.time,
        targets=score(totals, sums.tallies.get(period)),
        by=by,
        by_value={value: scores for value, scores in by_value.items() if scores},
        as_classes={request.data.target_column: as_classes} if as_classes and has_only_0_and_1 else {},
        rows_with_unseen_labels=int(totals["unseen_labels", 0]),
        rows_of_unseen_classes=rows - scored_rows,
    )


def _sum_share(
    share: list[Part], request: ForecastRequest, periods: Periods, by: str | None, are_other_files: bool
) -> _Sums:
    """Predict the rows of one share that have a target, and sum their error terms."""
    saved = SavedModel.load(request.model)
    predict_rows = load_row_predictor(saved, request.device)
    output, scorer = request.output, ClassScorer.of(saved)
    training_means = np.array([saved.encoders.scalers[target][0] for target in request.data.targets])
    # `--by` may have added an id. The rows must be hashed without it, since their hash chose the held-out rows.
    data_as_trained = request.data.model_copy(update={"group_ids": saved.job.data.group_ids})
    coder = LabelCoder(data_as_trained, saved.encoders.vocabularies)
    sums = _Sums()
    for _, converter in request.source.reader.batches(share, table_batch_size(request.source), Findings()):
        rows = canonical_rows(converter, data_as_trained)
        labels = converter.text(by).cast(pa.large_string()).fill_null("") if by else pa.repeat("", len(rows))
        has_target = ~np.isnan(rows["target"].to_numpy())
        if not has_target.any():
            continue
        rows = coder.encode(rows.append_column("value", labels).filter(has_target), Findings())
        predictions = predict_rows(lists_to_matrix(rows["features"]).copy(), rows["time"].to_numpy())
        if not np.isfinite(predictions).all():
            raise not_finite_error(f"for a row of {converter.origin}")
        row_periods = period_of_rows(rows, periods, are_other_files)
        if coder.class_count:
            terms = pd.DataFrame({("rows", 0): 1.0, ("weight", 0): rows["weight"].to_numpy()})
        else:
            points = np.column_stack([output.point(predictions, target) for target in range(len(output.targets))])
            terms = error_terms(rows, points, training_means)
        terms["unseen_labels", 0] = (coder.has_unseen_input(rows) & ~np.isnan(rows["target"].to_numpy())).astype(float)
        if scorer:
            probabilities, has_class = with_both_classes(predictions), scorer.has_class(rows)
            terms = pd.concat([terms, scorer.terms(rows, probabilities)], axis=1)
            sums.tally(rows.filter(has_class), probabilities[has_class], row_periods[has_class])
        sums.add_terms(terms.groupby([row_periods, rows["value"].to_numpy()]).sum().rename_axis(["period", "value"]))
    return sums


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
