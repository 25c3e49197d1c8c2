"""The settings of `model.kind: mlp`."""

from typing import Any, ClassVar, Literal, Self

from typing_extensions import override

from raypipe.job.data import Layout
from raypipe.job.labels import LabelModelSettings, loss_for_numbers_error
from raypipe.job.values import Dropout, PositiveCount


class Settings(LabelModelSettings):
    """Sets the size and the loss of the feed-forward network for tables."""

    hidden_size: PositiveCount = 128
    """The width of each hidden layer."""
    layers: PositiveCount = 2
    """The number of hidden layers."""
    dropout: Dropout = 0.0
    """The dropout rate after each hidden layer."""
    embedding_size: PositiveCount = 16
    """The length of the vector that the network learns for each label of `data.categoricals`."""
    loss: Literal["mse", "mae", "huber", "cross_entropy"] = "mse"
    """The loss. For numbers, it is computed on the standardised targets.

    - `mse`: the squared error. Choose it to predict the mean.
    - `mae`: the absolute error. Choose it to predict the median.
    - `huber`: the squared error for small errors, and the absolute error for large ones. Choose it if the targets have
      outliers.
    - `cross_entropy`: the log loss. Choose it if the target holds [classes](tables.md#classification). It is the
      default if `data.categoricals` lists the target.
    """

    layouts: ClassVar[tuple[Layout, ...]] = ("table",)
    train_defaults: ClassVar[dict[str, Any]] = {"batch_size": 1024, "gradient_clip_val": 1.0}

    @property
    @override
    def asks_for_classes(self) -> bool:
        return self.loss == "cross_entropy"

    @override
    def for_classes(self, target: str) -> Self:
        if "loss" in self.model_fields_set and not self.asks_for_classes:
            raise loss_for_numbers_error(f"model.loss: {self.loss}", target, "cross_entropy")
        return self.model_copy(update={"loss": "cross_entropy"})
