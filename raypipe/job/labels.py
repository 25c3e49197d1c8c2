"""The labels of a table: its categorical inputs, and a target that holds classes.

A target holds classes if `data.categoricals` lists it. A job whose model asks for classes gets that entry by itself,
so the code that reads and prepares the data needs only the `data` section.
"""

from typing import Self

from raypipe.job.data import DataSettings
from raypipe.job.model import ModelSettings


class LabelModelSettings(ModelSettings):
    """The base of the settings of those kinds that take a table's labels."""

    @property
    def asks_for_classes(self) -> bool:
        """Tell whether the loss is one that only a classifier can have."""
        raise NotImplementedError

    def for_classes(self, target: str) -> Self:
        """Return the settings with a classifier's loss. Raises ValueError if the job has chosen one for numbers."""
        raise NotImplementedError


def class_target(data: DataSettings) -> str | None:
    """Name the target if it holds classes."""
    return next((name for name in data.targets if name in data.categoricals), None)


def categorical_inputs(data: DataSettings) -> list[str]:
    """List a table's categorical inputs. Among the model's features, they follow the numeric ones."""
    return [name for name in data.categoricals if name not in data.targets]


def resolve_labels(data: DataSettings, model: ModelSettings) -> tuple[DataSettings, ModelSettings]:
    """Make a table's `data` and `model` sections agree on whether it is a classification. Raises ValueError."""
    if not isinstance(model, LabelModelSettings):
        if data.categoricals:
            raise ValueError(f"model.kind: {model.kind} takes no data.categoricals. Use mlp or xgboost, or remove it.")
        return data, model
    for key in ("time", "weight"):
        if getattr(data, key) in data.categoricals:
            raise ValueError(f"{getattr(data, key)!r} is data.{key}. Remove it from data.categoricals.")
    if not (model.asks_for_classes or class_target(data)):
        return data, model
    if len(data.targets) > 1:
        raise ValueError("A classifier has one target. Give data.target one column, and train a run for each.")
    (target,) = data.targets
    return data.model_copy(update={"categoricals": [*categorical_inputs(data), target]}), model.for_classes(target)


def loss_for_numbers_error(setting: str, target: str, losses: str) -> ValueError:
    """Build the error for a target of classes under a `setting` that does not give probabilities."""
    return ValueError(
        f"The target {target!r} is in data.categoricals, so it holds classes, and {setting} does not give their "
        f"probabilities. Choose {losses}, or remove the target from data.categoricals."
    )
