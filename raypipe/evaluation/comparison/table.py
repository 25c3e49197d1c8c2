"""`compare` for tables. The rows are read once, with the columns of all runs, and each task runs every model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.table_labels.codes import LabelCoder
from raypipe.errors import InputError
from raypipe.evaluation.backtest import not_finite_error
from raypipe.evaluation.classes import ClassScorer, ClassTally
from raypipe.evaluation.comparison.folds import different_task_error
from raypipe.evaluation.comparison.paired import PairedSums
from raypipe.evaluation.comparison.scored import FAIR_TEST_ADVICE, ScoredRuns, TargetResult
from raypipe.evaluation.comparison.settings import comparable_settings
from raypipe.evaluation.periods import Periods
from raypipe.evaluation.table import ROW_PERIODS, error_terms, period_of_rows, score_targets
from raypipe.executor import Executor
from raypipe.forecast.request import ForecastRequest, load_usable_model, open_source, reading_settings
from raypipe.forecast.table import load_row_predictor, table_batch_size, table_shares
from raypipe.job.data import DataSettings
from raypipe.job.labels import class_target
from raypipe.models.saved import SavedModel
from raypipe.sources.canonical_rows import canonical_rows, lists_to_matrix
from raypipe.sources.file_parts import Part
from raypipe.sources.filters import Selection
from raypipe.sources.findings import Findings
from raypipe.storage.run_folder import RunFolder
from raypipe.units import format_count


@dataclass(frozen=True)
class _Sums:
    """Holds the sums over some rows."""

    terms: pd.DataFrame  # a row for each run, with the columns of `error_terms`
    paired: list[PairedSums]  # for each target
    tallies: list[ClassTally] = field(default_factory=list)  # for each run, if they are classifiers

    def __add__(self, other: "_Sums") -> "_Sums":
        paired = [a + b for a, b in zip(self.paired, other.paired, strict=True)]
        return _Sums(
            self.terms + other.terms, paired, [a + b for a, b in zip(self.tallies, other.tallies, strict=True)]
        )


def request_shared_rows(
    runs: dict[str, RunFolder], paths: list[str] | None, overrides: Sequence[str]
) -> dict[str, ForecastRequest]:
    """Check the rows on which the runs are scored: the first run's, with its filters and weights, or those given."""
    models = {name: load_usable_model(run.model) for name, run in runs.items()}
    (first_name, first), *others = models.items()
    for name, other in others:
        facts: dict[str, list[object]] = {
            "data.target": [sorted(each.job.data.targets) for each in (first, other)],
            "data.time": [each.job.data.time for each in (first, other)],
            "list of classes": [_sorted_classes(each) for each in (first, other)],
        }
        for what, (value, other_value) in facts.items():
            if value != other_value:
                raise different_task_error(what, {first_name: value, name: other_value})

    folder, weight = runs[first_name], first.job.data.weight
    numbers = [column for saved in models.values() for column in saved.features]
    numbers += [saved.job.data.weight for saved in models.values() if saved.job.data.weight not in (None, weight)]
    ids = [column for saved in models.values() for column in saved.job.data.group_ids]
    columns = {"features": list(dict.fromkeys(numbers)), "group_ids": list(dict.fromkeys(ids)), "weight": weight}
    labels = list(dict.fromkeys(column for saved in models.values() for column in saved.job.data.categoricals))
    data = reading_settings(first, folder.model, paths, overrides).model_copy(update=columns | {"categoricals": labels})
    source = open_source(first, data, Selection.for_training(data.model_copy(update={"end": None})), folder.root, {})
    return {
        name: ForecastRequest(runs[name].model, saved.job, saved.card.grid, source, None, folder.root, saved.domain)
        for name, saved in models.items()
    }


def _sorted_classes(saved: SavedModel) -> list[str]:
    target = class_target(saved.job.data)
    return sorted(saved.encoders.vocabularies[target].to_pylist()) if target else []


def compare_tables(requests: dict[str, ForecastRequest], are_other_files: bool, executor: Executor) -> ScoredRuns:
    """Score the runs, by name, on the rows of the fairest period. A row has the least fair of its periods."""
    first = next(iter(requests.values()))
    work = partial(_sum_share, requests=list(requests.values()), are_other_files=are_other_files)
    by_period: dict[int, _Sums] = {}
    for share_sums in executor.map("score", work, table_shares(first.source)):
        for period, sums in share_sums.items():
            _add_to(by_period, period, sums)
    with_weight = [period for period, sums in by_period.items() if sums.terms["weight"].to_numpy().any()]
    if not with_weight:
        target = "a class that training had" if class_target(first.data) else "a target"
        raise InputError(f"No row has {target} and a weight above 0. Give rows that do with --data.")
    period = min(with_weight)
    rows = {number: int(sums.terms["rows", 0].iloc[0]) for number, sums in by_period.items()}

    left_out = sum(rows.values()) - rows[period]
    extent = f"{format_count(rows[period], 'row')}."
    if left_out:
        extent += f" Left out {left_out:,} more, which at least one run has seen."
    warnings = _warnings(requests, ROW_PERIODS[period], are_other_files)
    if class_target(first.data):
        targets = {first.data.target_column: _class_result(by_period[period], list(requests.values()))}
        baselines, metrics = ["training_shares"], ["log_loss"]
        unseen = rows[period] - int(by_period[period].terms["class_points", 0].iloc[0])
        if unseen:
            warnings.append(f"Of these rows, {unseen:,} are not scored, since no training row has their class.")
    else:
        targets = _number_results(by_period[period], first.data.targets)
        baselines, metrics = ["training_mean"], ["rmse", "mae"]
    return ScoredRuns(targets, baselines, metrics, ("times", "rows"), rows[period], left_out, extent, [], warnings)


def _number_results(sums: _Sums, names: list[str]) -> dict[str, TargetResult]:
    by_run = [score_targets(row, names) for row in sums.terms.to_dict("records")]
    targets = {}
    for name, paired in zip(names, sums.paired, strict=True):
        if name in by_run[0]:
            errors = [*(run[name].model for run in by_run), by_run[0][name].training_mean]
            targets[name] = TargetResult([each.model_dump() for each in errors], paired)
    return targets


def _class_result(sums: _Sums, requests: list[ForecastRequest]) -> TargetResult:
    by_run = []
    for request, terms, tally in zip(requests, sums.terms.to_dict("records"), sums.tallies, strict=True):
        scorer = ClassScorer.of(SavedModel.load(request.model))
        scores = scorer.scores(terms, tally) if scorer else None
        assert scores  # the period has a row with a class and a weight
        by_run.append(scores)
    errors = [*(run.model for run in by_run), by_run[0].training_shares]
    return TargetResult([each.model_dump() for each in errors], sums.paired[0])


def _add_to(by_period: dict[int, _Sums], period: int, sums: _Sums) -> None:
    by_period[period] = by_period[period] + sums if period in by_period else sums


def _own_settings(request: ForecastRequest, saved: SavedModel) -> DataSettings:
    """The run's own columns, by whose hash it chose its held-out rows."""
    own = {key: getattr(saved.job.data, key) for key in ("group_ids", "target", "weight", "categoricals")}
    numbers = [name for name in saved.features if name not in saved.job.data.categoricals]
    return request.data.model_copy(update=own | {"features": numbers})


def _sum_share(share: list[Part], requests: list[ForecastRequest], are_other_files: bool) -> dict[int, _Sums]:
    """Predict the rows of one share with each model, and sum the errors by period."""
    source, targets = requests[0].source, requests[0].data.targets
    models = [SavedModel.load(request.model) for request in requests]
    runs = [
        (
            request.output,
            LabelCoder(_own_settings(request, saved), saved.encoders.vocabularies),
            Periods.of(saved),
            load_row_predictor(saved, request.device),
        )
        for request, saved in zip(requests, models, strict=True)
    ]
    training_means = np.array([models[0].encoders.scalers[target][0] for target in targets])
    scorers = list(filter(None, map(ClassScorer.of, models))) if class_target(source.data) else []
    by_period: dict[int, _Sums] = {}
    for _, converter in source.reader.batches(share, table_batch_size(source), Findings()):
        rows = canonical_rows(converter, source.data)
        has_target = ~np.isnan(rows["target"].to_numpy())
        if not has_target.any():
            continue
        rows = rows.filter(has_target)
        periods, forecasts, encoded = np.zeros(len(rows), int), [], []
        for output, coder, run_periods, predict_rows in runs:
            own_rows = coder.encode(canonical_rows(converter, coder.data).filter(has_target), Findings())
            periods = np.maximum(periods, period_of_rows(own_rows, run_periods, are_other_files))
            predictions = predict_rows(lists_to_matrix(own_rows["features"]).copy(), own_rows["time"].to_numpy())
            if not np.isfinite(predictions).all():
                raise not_finite_error(f"for a row of {converter.origin}")
            if scorers:  # the run's own codes of the classes, with the weights that all runs share
                encoded.append(own_rows.select(["target"]).append_column("weight", rows["weight"]))
                forecasts.append(predictions)
            else:
                forecasts.append(np.column_stack([output.point(predictions, output.targets.index(t)) for t in targets]))
        for period in np.unique(periods).tolist():
            is_inside = periods == period
            inside, forecasts_inside = rows.filter(is_inside), [each[is_inside] for each in forecasts]
            if scorers:
                sums = _sum_classes(inside, scorers, [each.filter(is_inside) for each in encoded], forecasts_inside)
            else:
                sums = _sum_rows(inside, forecasts_inside, training_means)
            _add_to(by_period, period, sums)
    return by_period


def _sum_rows(rows: pa.Table, forecasts: list[np.ndarray], training_means: np.ndarray) -> _Sums:
    """Sum the same terms as `evaluate`, for each run's forecasts [row, target]."""
    terms = [error_terms(rows, each, training_means) for each in forecasts]
    methods = [*((each, "model") for each in terms), (terms[0], "training_mean")]
    paired = []
    for target in range(len(training_means)):
        losses = [each[[(f"{method}.absolute", target), (f"{method}.squared", target)]] for each, method in methods]
        weights = terms[0]["weight", target].to_numpy()
        paired.append(PairedSums.of(rows["time"].to_numpy(), rows["hash"].to_numpy(), weights, np.stack(losses, 1)))
    return _Sums(pd.DataFrame([each.sum() for each in terms]), paired)


def _sum_classes(
    rows: pa.Table, scorers: list[ClassScorer], encoded: list[pa.Table], probabilities: list[np.ndarray]
) -> _Sums:
    """Sum the same terms as `evaluate`, for each classifier's encoded rows and probabilities [row, class]."""
    terms, tallies = [], []
    for scorer, own_rows, own_probabilities in zip(scorers, encoded, probabilities, strict=True):
        own_terms = scorer.terms(own_rows, own_probabilities)
        own_terms["rows", 0], own_terms["weight", 0] = 1.0, own_terms["class_weight", 0]
        terms.append(own_terms)
        tallies.append(ClassTally.empty(len(scorer.names)))
        has_class = scorer.has_class(own_rows)
        tallies[-1].add_rows(own_rows.filter(has_class), own_probabilities[has_class])
    losses = np.column_stack([*(each["model.log_loss", 0] for each in terms), terms[0]["training_shares.log_loss", 0]])
    weights = terms[0]["weight", 0].to_numpy()
    paired = PairedSums.of(rows["time"].to_numpy(), rows["hash"].to_numpy(), weights, losses[..., None])
    return _Sums(pd.DataFrame([each.sum() for each in terms]), [paired], tallies)


def _warnings(requests: dict[str, ForecastRequest], period: str, are_other_files: bool) -> list[str]:
    (first_name, first), *others = requests.items()
    lines = []
    for key in ["data.filters", "data.weight", *([] if are_other_files else ["data.path"])]:
        if any(comparable_settings(other.job)[key] != comparable_settings(first.job)[key] for _, other in others):
            lines.append(f"The runs differ in {key}. All are scored with that of {first_name}.")
    if are_other_files and not first.data.time:
        lines.append("Without a time column, it is not known whether the runs were trained on these rows.")
    elif period == "training":
        lines.append(f"At least one run was trained on the period of each row. {FAIR_TEST_ADVICE}")
    elif period == "validation":
        chosen = [
            name for name, each in requests.items() if Periods.of(SavedModel.load(each.model)).validation_chose_weights
        ]
        if chosen:
            lines.append(f"Validation on such rows chose the weights of {', '.join(chosen)}. {FAIR_TEST_ADVICE}")
    return lines
