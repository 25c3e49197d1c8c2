"""Building the user's subclass of pytorch-forecasting's `BaseModel`, through its own `from_dataset`."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytorch_forecasting
from pydantic import BaseModel as PydanticModel
from pydantic import ValidationError
from pytorch_forecasting import (
    AutoRegressiveBaseModel,
    BaseModelWithCovariates,
    DistributionLoss,
    NegativeBinomialDistributionLoss,
    QuantileLoss,
    TimeSeriesDataSet,
)
from pytorch_forecasting.metrics import MultiHorizonMetric, MultivariateDistributionLoss
from torch.nn.modules.batchnorm import _BatchNorm

from raypipe.dataset.encoders import Encoders
from raypipe.errors import InputError, suggest
from raypipe.job import Job, code
from raypipe.job.component import Component
from raypipe.job.values import PositiveCount
from raypipe.models.custom.network import user_defines
from raypipe.models.custom.settings import Settings
from raypipe.models.stock.building import quiet_building
from raypipe.models.stock.description import Description
from raypipe.models.stock.settings import check_all_inputs_known, check_embedding_names

_TRAINING_KEYS = ("learning_rate", "weight_decay", "optimizer")
_KEYS_OF_OTHER_LOSSES = ("monotone_constraints", "backcast_loss_ratio")


class _Options(PydanticModel):
    """The keys under `model` that raypipe reads itself. All others are arguments of `from_dataset`."""

    loss: Component | None = None
    embedding_sizes: dict[str, PositiveCount] = {}
    add_target_scales: bool = False
    add_relative_time_idx: bool = False
    add_encoder_length: bool = True


class StockClass:
    """The class that a job names, with its arguments. Making one raises InputError if raypipe cannot train it."""

    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.name, self.quantiles = job, settings.kind, settings.quantiles
        self.model_class = code.load(self.name, "model.kind")
        self.is_autoregressive = issubclass(self.model_class, AutoRegressiveBaseModel)
        given = settings.model_extra or {}
        self.arguments = {key: value for key, value in given.items() if key not in _Options.model_fields}
        try:
            self.options = _Options.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"model.{first['loc'][0]} is wrong: {first['msg']}") from None
        self._check_job(has_transform=bool(settings.transform))
        self.loss = self._make_loss()

    def _check_job(self, has_transform: bool) -> None:
        job = self.job
        if job.data.layout == "table":
            raise InputError(f"{self.name} is a model of pytorch-forecasting, which forecasts series and no table.")
        if has_transform:
            raise InputError(f"{self.name} gets pytorch-forecasting's batches. Remove model.transform.")
        if user_defines(self.model_class, "step"):
            raise InputError(
                f"{self.name} has its own step, which raypipe does not call, since it needs the loss of each point. "
                "Move that code to forward, or to the `loss` method of a MultiHorizonMetric."
            )
        for key in set(_TRAINING_KEYS) & set(self.arguments):
            raise InputError(f"model.{key} would have no effect. Write train.{key}.")
        try:
            check_embedding_names(self.options.embedding_sizes, job.data)
            if self.is_autoregressive:
                check_all_inputs_known(self.name, job.data, job.window)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _make_loss(self) -> Any:
        """Make the metric that `model.loss` names. None leaves the choice to the class."""
        named = self.options.loss
        if named is None:
            return QuantileLoss(self.quantiles) if self.quantiles and not self.is_autoregressive else None
        path = named.class_path
        if path.isidentifier():
            if path not in pytorch_forecasting.metrics.__all__:
                advice = suggest(path, pytorch_forecasting.metrics.__all__, "metrics")
                raise InputError(f"model.loss: pytorch-forecasting has no {path}. {advice}")
            path = f"pytorch_forecasting.metrics:{path}"
        loss_class = code.load(path if ":" in path else ":".join(path.rsplit(".", 1)), "model.loss")
        if not code.descends_from(loss_class, "MultiHorizonMetric"):
            raise InputError(f"model.loss names {named.class_path}, which is no MultiHorizonMetric. Subclass that.")
        arguments: dict[str, Any] = dict(named.init_args)
        if self.quantiles and issubclass(loss_class, QuantileLoss):
            arguments["quantiles"] = self.quantiles
        try:
            return loss_class(**arguments)
        except (TypeError, AssertionError) as error:
            raise InputError(f"model.loss: cannot make a {named.class_path}: {error}. Correct its init_args.") from None

    def description(self, encoders: Encoders) -> Description:
        """Say which inputs the model has, and in which form."""
        options = self.options
        return Description(
            self.job,
            encoders,
            options.embedding_sizes,
            options.add_target_scales,
            options.add_relative_time_idx,
            options.add_encoder_length,
            is_centered=not isinstance(self.loss, NegativeBinomialDistributionLoss),
        )

    def build(self, description: Description, series: pa.Table | None = None) -> Any:
        """Build the untrained model. An export gives its `series`, whose scales the model's own `predict` needs."""
        parameters = description.dataset_parameters(series)
        dataset = TimeSeriesDataSet.from_parameters(parameters, _made_up_frame(parameters))
        arguments: dict[str, Any] = dict(self.arguments)
        if self.loss is not None:
            arguments["loss"] = self.loss
        if issubclass(self.model_class, BaseModelWithCovariates) and self.options.embedding_sizes:
            arguments["embedding_sizes"] = description.model_arguments()["embedding_sizes"]
        try:
            with quiet_building():
                model = self.model_class.from_dataset(dataset, **arguments)
        except (TypeError, AssertionError) as error:
            raise InputError(
                f"Cannot make a {self.name}: {error}. The keys under `model` are the arguments of its from_dataset, "
                "and `data` and `window` describe its data set."
            ) from None
        model.dataset_parameters = parameters  # without the times of the made-up frame
        if self.quantiles and isinstance(model.loss, DistributionLoss):
            model.loss.quantiles = self.quantiles
        self._check_model(model)
        return model

    def _check_model(self, model: Any) -> None:
        loss, loss_name = model.loss, type(model.loss).__name__
        if not isinstance(loss, MultiHorizonMetric) or isinstance(loss, MultivariateDistributionLoss):
            raise InputError(f"{loss_name} gives no loss for each point of a window. Choose another model.loss.")
        gives_quantiles = isinstance(loss, QuantileLoss | DistributionLoss) and loss.quantiles == self.quantiles
        if self.quantiles and not gives_quantiles:
            raise InputError(f"{self.name} with {loss_name} does not give model.quantiles. Change or remove one.")
        for key in filter(model.hparams.get, _KEYS_OF_OTHER_LOSSES):
            raise InputError(f"raypipe does not support {key}, which {self.name} has. Switch it off under `model`.")
        is_split = self.job.scale.workers not in (0, 1) or self.job.train.accumulate_grad_batches > 1
        if is_split and any(isinstance(module, _BatchNorm) for module in model.modules()):
            raise InputError(
                f"{self.name} has batch normalisation, whose result depends on how a batch is split. Use layer "
                "normalisation, or set scale.workers: 1 and train.accumulate_grad_batches: 1."
            )


def _made_up_frame(parameters: dict[str, Any]) -> pd.DataFrame:
    """Make one window of one series. `from_dataset` needs a data set, but reads only its description."""
    longest_lag = max((lag for lags in parameters["lags"].values() for lag in lags), default=0)
    steps = np.arange(longest_lag + parameters["max_encoder_length"] + parameters["max_prediction_length"])
    lagged = {f"{name}_lagged_by_{lag}" for name, lags in parameters["lags"].items() for lag in lags}
    reals = parameters["static_reals"] + parameters["time_varying_known_reals"]
    reals += parameters["time_varying_unknown_reals"] + [parameters["weight"] or parameters["target"]]
    columns: dict[str, Any] = dict.fromkeys(reals, steps + 1.0)
    for name, encoder in parameters["categorical_encoders"].items():
        if not name.startswith("__group_id__"):
            columns[name] = encoder.classes_vector_[-1]
    columns[parameters["time_idx"]] = steps
    return pd.DataFrame({name: values for name, values in columns.items() if name not in lagged})
