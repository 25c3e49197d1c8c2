"""Scores a classifier's probabilities, from sums that add up across batches and tasks.

The AUC needs the order of the rows' probabilities. To keep memory flat, it is computed from histograms of their
log-odds, and two rows in one bin count as a tie.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.prepare_table import CLASS_SHARES
from raypipe.evaluation.table_result import ClassErrors, ClassScores, OneClassScores
from raypipe.job.labels import class_target
from raypipe.models.saved import SavedModel

_MIN_PROBABILITY = 1e-15  # so that the log loss of a certain and wrong forecast is finite
_MAX_LOG_ODDS = 20.0
_MAX_BINS_PER_CLASS = 1 << 16
_MAX_BINS = 1 << 20  # of all classes together


@dataclass(frozen=True)
class ClassTally:
    """Holds the weights of some rows by class, for the scores that are no mean over rows."""

    histograms: np.ndarray  # [class, (rows of other classes, its own rows), bin of its probability]
    confusion: np.ndarray  # [true class, predicted class]

    @classmethod
    def empty(cls, classes: int) -> "ClassTally":
        """Make the tally of no rows."""
        bins = min(_MAX_BINS_PER_CLASS, _MAX_BINS // classes)
        return cls(np.zeros((classes, 2, bins)), np.zeros((classes, classes)))

    def add(self, codes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> None:
        """Count rows, by their true classes [row], their probabilities [row, class] and their weights [row]."""
        from scipy.special import logit  # here, since every command loads this module

        bins = self.histograms.shape[-1]
        for code, of_class in enumerate(probabilities.T):
            position = (logit(of_class).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS) / _MAX_LOG_ODDS + 1) / 2  # from 0 to 1
            bin_of_row = np.minimum(position * bins, bins - 1).astype(np.int64)
            np.add.at(self.histograms[code].reshape(-1), (codes == code) * bins + bin_of_row, weights)
        np.add.at(self.confusion, (codes, probabilities.argmax(axis=1)), weights)

    def add_rows(self, rows: pa.Table, probabilities: np.ndarray) -> None:
        """Count encoded rows that all have a class."""
        self.add(rows["target"].to_numpy().astype(np.int64), probabilities, rows["weight"].to_numpy())

    def __add__(self, other: "ClassTally") -> "ClassTally":
        return ClassTally(self.histograms + other.histograms, self.confusion + other.confusion)

    def scores(self, code: int) -> OneClassScores:
        """Score one class against all others."""
        others, own = self.histograms[code]
        pairs = own.sum() * others.sum()
        pairs_in_order = (own * (others.cumsum() - others / 2)).sum()
        right, actual, predicted = self.confusion[code, code], self.confusion[code].sum(), self.confusion[:, code].sum()
        return OneClassScores(
            share=actual / self.confusion.sum(),
            auc=pairs_in_order / pairs if pairs else None,
            precision=right / predicted if predicted else None,
            recall=right / actual if actual else None,
        )


@dataclass(frozen=True)
class ClassScorer:
    """Scores a model's probabilities beside a baseline, which gives each class its share of the training rows."""

    names: list[str]
    training_shares: np.ndarray  # [class]

    @classmethod
    def of(cls, saved: SavedModel) -> "ClassScorer | None":
        """Make the scorer of a model, or return None if it gives no probabilities.

        `binary:logistic` on one target of numbers gives the probability of a 1, and so has a scorer too.
        """
        data = saved.job.data
        if class_target(data):
            shares = np.array(saved.series[CLASS_SHARES][0].as_py())
            return cls(saved.encoders.vocabularies[data.target_column].to_pylist(), shares)
        is_logistic = (
            saved.job.model.kind == "xgboost" and saved.job.model.as_given().get("objective") == "binary:logistic"
        )
        if is_logistic and len(data.targets) == 1:
            mean, _ = saved.encoders.scalers[data.target_column]
            return cls(["0", "1"], np.array([1 - mean, mean]))
        return None

    def has_class(self, rows: pa.Table) -> np.ndarray:
        """Mark the encoded rows whose target is the code of a class."""
        return np.isin(rows["target"].to_numpy(), np.arange(len(self.names)))

    def terms(self, rows: pa.Table, probabilities: np.ndarray) -> pd.DataFrame:
        """Compute each encoded row's terms of the sums, in the form of `table.error_terms`."""
        has_class = self.has_class(rows)
        codes = np.where(has_class, rows["target"].to_numpy(), 0).astype(np.int64)
        weights = np.where(has_class, rows["weight"].to_numpy(), 0)
        terms = {"class_points": has_class, "class_weight": weights}
        baseline = np.broadcast_to(self.training_shares, probabilities.shape)
        for method, forecasts in (("model", probabilities), ("training_shares", baseline)):
            of_true_class = forecasts[np.arange(len(codes)), codes]
            terms[f"{method}.log_loss"] = weights * -np.log(of_true_class.clip(_MIN_PROBABILITY))
            terms[f"{method}.right"] = weights * (forecasts.argmax(axis=1) == codes)
        return pd.DataFrame({(name, 0): values for name, values in terms.items()}, dtype=float)

    def scores(self, sums: dict[tuple[str, int], float], tally: ClassTally | None = None) -> ClassScores | None:
        """Compute the scores, or None if no row has a class and a weight. The AUC needs the rows' `tally`."""
        weight = sums["class_weight", 0]
        if not weight:
            return None
        classes = {name: tally.scores(code) for code, name in enumerate(self.names)} if tally else {}
        aucs = [each.auc for each in classes.values() if each.auc is not None]

        def errors(method: str, auc: float) -> ClassErrors:
            log_loss, accuracy = sums[f"{method}.log_loss", 0] / weight, sums[f"{method}.right", 0] / weight
            return ClassErrors(log_loss=log_loss, auc=auc if aucs else None, accuracy=accuracy)

        return ClassScores(
            points=int(sums["class_points", 0]),
            model=errors("model", sum(aucs) / max(len(aucs), 1)),
            training_shares=errors("training_shares", 0.5),  # it ties all rows
            classes=classes,
        )
