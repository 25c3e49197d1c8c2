"""Building a stock model, for training or as the content of a checkpoint that needs no raypipe."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from raypipe.models.saved import SavedModel
from raypipe.models.stock.description import Description

_WEIGHTS_PREFIX = "stock."  # each network holds its stock model in the attribute `stock`


@contextmanager
def quiet_building() -> Iterator[None]:
    """Silence Lightning's advice on how the stock models save their loss, which no user can follow."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attribute '.*' is an instance of `nn.Module`")
        yield


def build(model_class: type, description: Description, saved: SavedModel | None, **arguments: Any) -> Any:
    """Build an untrained model with covariates.

    For the export of `saved`, it gets the encoders that its own `predict` needs. Otherwise its outputs stay
    normalised, since raypipe converts them in float64.
    """
    arguments = description.model_arguments() | {"learning_rate": description.job.train.learning_rate} | arguments
    parameters: dict[str, Any] = {"target": description.variables.target}  # all that a forward pass reads
    if saved:
        parameters = description.dataset_parameters(saved.series)
        encoders = parameters["categorical_encoders"]
        arguments["embedding_labels"] = {name: encoders[name].classes_ for name in arguments["x_categoricals"]}
    arguments["output_transformer"] = parameters["target_normalizer"] if saved else _keep_normalised
    with quiet_building():
        return model_class(dataset_parameters=parameters, **arguments)


def _keep_normalised(output: dict[str, Tensor]) -> Tensor:
    return output["prediction"]


def stock_weights(saved: SavedModel) -> dict[str, Tensor]:
    """Return the trained weights by the names that the stock model gives them."""
    return {name.removeprefix(_WEIGHTS_PREFIX): torch.tensor(values) for name, values in saved.weights.items()}
