"""Defines evaluation.json for a table, and explains its scores to the user in words."""

from typing import ClassVar, Literal

from pydantic import BaseModel

from raypipe.evaluation.formatting import align_columns, describe_win, format_number
from raypipe.storage.documents import Document
from raypipe.units import format_count

RowPeriod = Literal["unseen", "validation", "training"]  # in order, from the fairest test to the least fair
# What the user sees for the fields of `TargetScores` and of `TableErrors`. A method is the model or its baseline.
TABLE_METHOD_LABELS = {"model": "The model", "training_mean": "Training mean"}
TABLE_METRIC_LABELS = {"rmse": "RMSE", "mae": "MAE", "wape": "WAPE", "r2": "R²"}
_ROWS_BY_PERIOD = {"unseen": "rows", "validation": "held-out rows", "training": "rows of the training period"}


class TableErrors(BaseModel):
    """Holds the metrics of the model or its baseline, weighted by data.weight. One is None if its denominator is 0."""

    rmse: float
    mae: float
    wape: float | None
    r2: float | None


class _Scores(BaseModel):
    @property
    def losses(self) -> tuple[float, float]:
        """The metric that decides whether the model beats its baseline, for the one and for the other."""
        raise NotImplementedError

    @property
    def gain(self) -> float:
        """The share of the baseline's loss that the model saves."""
        model, baseline = self.losses
        return 1 - model / baseline if baseline else 0.0


class TargetScores(_Scores):
    """Compares the model with its baseline for one target. The baseline always predicts the mean from training."""

    points: int  # the rows that have this target
    model: TableErrors
    training_mean: TableErrors

    methods: ClassVar[dict[str, str]] = TABLE_METHOD_LABELS  # the model, and then its baseline
    metrics: ClassVar[dict[str, str]] = TABLE_METRIC_LABELS  # the first one decides which of them is better
    criterion: ClassVar[str] = "RMSE"  # that one, as a sentence names it

    @property
    def losses(self) -> tuple[float, float]:
        """The RMSE of the model and of the baseline."""
        return self.model.rmse, self.training_mean.rmse

    @property
    def total_loss(self) -> float:
        """About how much these rows add to the model's squared error."""
        return self.model.rmse**2 * self.points


class ClassErrors(BaseModel):
    """Holds the metrics of a classifier or its baseline, weighted by data.weight."""

    log_loss: float
    auc: float | None  # the mean of the classes' own. None for a value of `--by`, and if all rows have one class
    accuracy: float


class OneClassScores(BaseModel):
    """Holds the model's metrics for one class against all others. One is None if its denominator is 0."""

    share: float  # of the scored rows
    auc: float | None
    precision: float | None
    recall: float | None


class ClassScores(_Scores):
    """Compares a classifier with its baseline, which always predicts each class's share of the training rows."""

    points: int  # the rows whose class the model knows
    model: ClassErrors
    training_shares: ClassErrors
    classes: dict[str, OneClassScores]  # empty for a value of `--by`

    methods: ClassVar[dict[str, str]] = {"model": "The model", "training_shares": "Training shares"}
    metrics: ClassVar[dict[str, str]] = {"log_loss": "Log loss", "auc": "AUC", "accuracy": "Accuracy"}
    criterion: ClassVar[str] = "log loss"

    @property
    def losses(self) -> tuple[float, float]:
        """The log loss of the model and of the baseline."""
        return self.model.log_loss, self.training_shares.log_loss

    @property
    def total_loss(self) -> float:
        """About how much these rows add to the model's log loss."""
        return self.model.log_loss * self.points


class TableEvaluation(Document):
    """Holds all that `evaluate` found out about a model for a table. It is stored as evaluation.json."""

    format_version: int = 1
    layout: Literal["table"] = "table"
    model: str  # identifies the weights that were scored
    data: list[str] | None = None  # the paths of the data, or None for the run's own
    period: RowPeriod  # of the rows that were scored
    rows: int
    chose_the_weights: bool  # whether the validation period chose the weights
    may_overlap: bool  # without a time column, the rows of other files cannot be told from the training data
    targets: dict[str, TargetScores | ClassScores]
    by: str | None  # the column of `--by`
    by_value: dict[str, dict[str, TargetScores | ClassScores]]  # by the value in that column, and then by the target
    as_classes: dict[str, ClassScores] = {}  # for a target of 0 and 1 that `binary:logistic` has taken as numbers
    rows_with_unseen_labels: int = 0  # in an input
    rows_of_unseen_classes: int = 0  # these are not scored, and not among `rows`

    @property
    def all_scores(self) -> list[tuple[str, TargetScores | ClassScores]]:
        """Pair each table of metrics with its target."""
        return [*self.targets.items(), *self.as_classes.items()]

    @property
    def beats_baselines(self) -> bool:
        """Whether the model has a lower RMSE, or log loss, than its baseline, for every target."""
        return all(scores.gain > 0 for scores in self.targets.values())

    def verdict(self) -> str:
        """Say in one sentence how the model compares with its baseline, on the target where it gains least."""
        weakest = min(self.targets, key=lambda target: self.targets[target].gain)
        scores = self.targets[weakest]
        figures = f"{scores.criterion} {' against '.join(map(format_number, scores.losses))}"
        _, baseline = scores.methods.values()
        if len(self.targets) > 1:
            figures += f" for {weakest}, its weakest target"
        if not self.beats_baselines:
            return f"The model does not beat the {baseline.lower()}: {figures}."
        return f"The model {describe_win(scores.gain)} the {baseline.lower()}: {figures}, {scores.gain:.1%} less."

    def extent(self) -> str:
        """Say how many rows were scored, and of which period."""
        return f"{self.rows:,} {_ROWS_BY_PERIOD[self.period]}."

    def cautions(self) -> list[str]:
        """List what the user should know before trusting the scores."""
        counts = {
            "Left out for a class that no training row has": self.rows_of_unseen_classes,
            "Scored with a label that no training row has, taken as missing": self.rows_with_unseen_labels,
        }
        return self._cautions_on_period() + [
            f"{what}: {format_count(rows, 'row')}." for what, rows in counts.items() if rows
        ]

    def _cautions_on_period(self) -> list[str]:
        advice = "For a fair test, give later rows with --data, or train with an earlier data.end."
        if self.may_overlap:
            return ["Without a time column, it is not known whether the model was trained on these rows."]
        if self.period == "training":
            return [f"The model has seen the period of these rows. {advice}"]
        if self.period == "validation" and self.chose_the_weights:
            return [f"These rows are of the validation period, which chose the weights. {advice}"]
        return []

    def lines(self) -> list[str]:
        """Summarise the evaluation for the terminal: the verdict, and a table of the metrics."""
        rows: list[list[str]] = []
        for target, scores in self.all_scores:
            header = ["", *scores.metrics.values()]
            if header not in rows:
                rows.append(header)
            for method, label in scores.methods.items():
                errors = getattr(scores, method)
                cells = [format_number(getattr(errors, metric)) for metric in scores.metrics]
                rows.append([f"{target}: {label.lower()}", *cells])
        return [self.verdict(), self.extent(), *align_columns(rows)]
