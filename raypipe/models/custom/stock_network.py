"""The user's subclass of pytorch-forecasting's `BaseModel` as a `Model`."""

import inspect
from contextlib import nullcontext
from typing import Any, NoReturn

import torch
from pytorch_forecasting import MASE, DistributionLoss
from torch import Tensor
from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.errors import InputError
from raypipe.models.custom.network import optimizer_of
from raypipe.models.custom.stock_class import StockClass
from raypipe.models.output import MEDIAN
from raypipe.models.stock.adapter import Adapter
from raypipe.models.tensors import Batch, Model, in_users_units, quantile_loss, weighted_totals

_SAMPLES = 100  # as in DeepAR's own `predict`


class _Inputs(dict[str, Tensor]):
    """The argument of the model's `forward`, which explains the stock keys that it lacks."""

    def __missing__(self, key: str) -> NoReturn:
        raise InputError(f"The model reads x[{key!r}], which raypipe does not give. Use one of {', '.join(self)}.")


class StockNetwork(Model):
    """Runs the model's own `forward`, and scores each point by the `loss` method of its metric."""

    levels: Tensor  # [quantile]

    def __init__(self, stock_class: StockClass, encoders: Encoders) -> None:
        super().__init__()
        description = stock_class.description(encoders)
        self.name = stock_class.name
        self.transformation = stock_class.job.data.transformation
        self.is_autoregressive = stock_class.is_autoregressive
        self.gives_quantiles = bool(stock_class.quantiles)
        self.adapter = Adapter(description)
        self.stock = stock_class.build(description)
        self.has_distribution = isinstance(self.stock.loss, DistributionLoss)
        self.draws_paths = self.has_distribution and "n_samples" in inspect.signature(self.stock.forward).parameters
        self.register_buffer("levels", torch.tensor(stock_class.quantiles or [MEDIAN]), persistent=False)

    @override
    def own_optimizer(self) -> torch.optim.Optimizer | None:
        return optimizer_of(self.stock, self.name)

    @override
    def totals(self, batch: Batch) -> Tensor:
        if self.draws_paths and not self.training:  # its likelihood would need the horizon's targets as inputs
            return weighted_totals(quantile_loss(self.predict(batch), batch["target"], self.levels), batch["weight"])
        inputs = self._inputs(batch, teacher_forcing=self.training and self.is_autoregressive)
        prediction, target, metric = self._run(inputs)["prediction"], batch["target"].float(), self.stock.loss
        if isinstance(metric, MASE):
            history = inputs["encoder_target"], inputs["encoder_lengths"]
            losses = metric.loss(
                prediction, target, MASE.calculate_scaling(target, inputs["decoder_lengths"], *history)
            )
        else:
            losses = metric.loss(prediction, target)
        if losses.shape[:2] != target.shape:
            raise InputError(
                f"The loss of {self.name} has the shape {tuple(losses.shape)}. Its prediction must be "
                f"[window, horizon, output], and begin with {tuple(target.shape)}."
            )
        return weighted_totals(losses.mean(dim=2) if losses.ndim == 3 else losses, batch["weight"])

    @override
    def predict(self, batch: Batch) -> Tensor:
        if not self.has_distribution:
            return self._forecast(batch)
        # The model may draw random numbers. Each window gets the same ones, so that the others cannot affect it.
        device, forecasts = batch["scale"].device, []
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            for window in range(len(batch["scale"])):
                torch.manual_seed(0)
                forecasts.append(self._forecast({key: values[window : window + 1] for key, values in batch.items()}))
        return torch.cat(forecasts)

    def _forecast(self, batch: Batch) -> Tensor:
        outputs = self._run(self._inputs(batch), **{"n_samples": _SAMPLES} if self.draws_paths else {})
        convert = self.stock.to_quantiles if self.gives_quantiles else self.stock.to_prediction
        forecast: Tensor = convert(outputs, use_metric=not self.draws_paths)
        return forecast.double().reshape(*batch["future_real"].shape[:2], len(self.levels))

    def _inputs(self, batch: Batch, teacher_forcing: bool = False) -> _Inputs:
        batch = self.adapter.prepare(batch)
        inputs = self.adapter(batch, teacher_forcing)
        lengths = inputs["encoder_lengths"] = batch["past_length"].clone()  # the batch may lie in read-only memory
        past_target = in_users_units(batch["past_target"][..., None], batch, self.transformation)[..., 0].float()
        steps = torch.arange(inputs["encoder_cont"].shape[1], device=lengths.device)
        return _Inputs(inputs, encoder_target=past_target[:, : len(steps)] * (steps < lengths[:, None]))

    def _run(self, inputs: _Inputs, **options: Any) -> Any:
        # Stock models fail to decode step by step in mixed precision.
        precision = nullcontext() if self.training else torch.autocast(self.levels.device.type, enabled=False)
        try:
            with precision:
                return self.stock(inputs, **options)
        except AssertionError as error:  # which is how pytorch-forecasting refuses a combination of settings
            raise InputError(f"{self.name} cannot run with these settings: {error}") from error
