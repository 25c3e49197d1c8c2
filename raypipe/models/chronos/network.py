"""The networks of `model.kind: chronos`: a model of the library, with raypipe's batches and a weighted loss."""

import math
import warnings

import torch
from chronos import ChronosBoltPipeline
from chronos.utils import interpolate_quantiles
from torch import Tensor
from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.models.chronos.config import CONFIG_KEY, Config
from raypipe.models.chronos.library import empty_model
from raypipe.models.chronos.settings import Settings
from raypipe.models.tensors import Batch, Model, as_tensors, in_users_units, quantile_loss, weighted_totals

# Chronos-2 compares every row of a pass with every other, also where a mask then discards the result. A window has a
# row for its target, and one for each covariate.
_ROWS_PER_PASS = 128
_FLOAT32_SPACING = 2.0**-23  # relative to the value, at most


def build_network(job: Job, settings: Settings, weights: Arrays, encoders: Encoders) -> Model:
    """Build the network of the family that the weights belong to, and load them."""
    config = Config.of(weights)
    network = (BoltNetwork if config.is_bolt else Chronos2Network)(job, settings, config, encoders)
    network.load_state_dict(as_tensors(weights))
    return network


def restore_units(standardised: Tensor, scalers: Tensor) -> Tensor:
    """Turn standardised float32 values [..., column] back into the user's. `scalers` is [column, (mean, deviation)].

    Digits that are only a rounding error are dropped, so a 0 is exactly 0 again. That matters, since the library
    divides a history by its deviation, and would blow such errors up where a flag or a price is constant.
    """
    mean, deviation = scalers.unbind(dim=-1)
    from_mean = standardised.double() * deviation
    error = (_FLOAT32_SPACING * from_mean.abs()).clamp(min=torch.finfo(torch.float32).tiny)
    last_digit = 10 ** error.log10().ceil()
    return (((from_mean + mean) / last_digit).round() * last_digit).float()


class _Network(Model):
    """A subclass implements `forward`, which gives all the model's own quantiles: [window, horizon, quantile]."""

    own_quantiles: Tensor  # [quantile]: the levels

    def __init__(self, job: Job, settings: Settings, config: Config, encoders: Encoders) -> None:
        super().__init__()
        self.model = empty_model(config, settings.dropout).train()
        self.horizon = job.window.max_prediction_length
        self.quantiles = settings.quantiles
        self.transformation = job.data.transformation
        self.register_buffer(CONFIG_KEY, torch.tensor(config.as_array()))
        self.register_buffer("own_quantiles", torch.tensor(config.quantiles, dtype=torch.float64), persistent=False)

    @override
    def totals(self, batch: Batch) -> Tensor:
        """Score all the model's quantiles, on the scale on which Chronos-2 was trained.

        The arcsinh keeps one jump from outweighing all other windows. It does not move the best quantiles.
        """
        center, scale = batch["scale"][:, None].unbind(dim=-1)  # [window, 1]
        forecasts = torch.asinh((self(batch) - center[..., None]) / scale[..., None])
        target = torch.asinh((batch["future_level"] - center) / scale)
        return weighted_totals(quantile_loss(forecasts, target, self.own_quantiles), batch["weight"])

    @override
    def predict(self, batch: Batch) -> Tensor:
        level = self._predict_level(batch).double()
        not_normalised = {"scale": level.new_tensor([[0.0, 1.0]])}
        return in_users_units(level, not_normalised, self.transformation)

    def _predict_level(self, batch: Batch) -> Tensor:
        """Forecast `model.quantiles`, without undoing `data.transformation`."""
        raise NotImplementedError


class BoltNetwork(_Network):
    """Chronos-Bolt, which sees only the target."""

    @override
    def forward(self, batch: Batch) -> Tensor:
        quantiles: Tensor = self.model(context=batch["past_level"]).quantile_preds  # [window, quantile, step]
        return quantiles[..., : self.horizon].mT

    @override
    def _predict_level(self, batch: Batch) -> Tensor:
        """Beyond the model's own horizon, the library's pipeline feeds the forecasts back in."""
        pipeline = ChronosBoltPipeline(self.model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            quantiles: Tensor = pipeline.predict_quantiles(batch["past_level"], self.horizon, self.quantiles)[0]
        return quantiles


class Chronos2Network(_Network):
    """Chronos-2. A window's target and covariates form a group, and attention does not reach beyond a group."""

    scalers: Tensor  # [real column, (mean, deviation)]

    def __init__(self, job: Job, settings: Settings, config: Config, encoders: Encoders) -> None:
        super().__init__(job, settings, config, encoders)
        self.output_patches = math.ceil(self.horizon / config.content["chronos_config"]["output_patch_size"])
        scalers = [encoders.scalers[name] for name in Inputs.of(job.data).varying_reals]
        self.register_buffer("scalers", torch.tensor(scalers, dtype=torch.float64).view(-1, 2), persistent=False)

    @override
    def forward(self, batch: Batch) -> Tensor:
        past, future = self._rows(batch)
        windows_per_pass = max(_ROWS_PER_PASS // past.shape[1], 1)
        passes = zip(past.split(windows_per_pass), future.split(windows_per_pass), strict=True)
        return torch.cat([self._forecast_targets(*rows) for rows in passes])

    @override
    def _predict_level(self, batch: Batch) -> Tensor:
        quantiles: Tensor = interpolate_quantiles(self.quantiles, self.own_quantiles.float(), self(batch))
        return quantiles

    def _rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Stack the target and the covariates, as [window, row, history] and [window, row, horizon]."""
        reals = restore_units(batch["past_real"], self.scalers)
        past = torch.cat([batch["past_level"][..., None], reals, batch["past_cat"]], dim=2).mT
        future = past.new_full((*past.shape[:2], self.horizon), math.nan)  # it stays NaN where it is not known
        known_reals = restore_units(batch["future_real"], self.scalers[: batch["future_real"].shape[2]])
        for first_row, known in (1, known_reals), (1 + reals.shape[2], batch["future_cat"]):
            future[:, first_row : first_row + known.shape[2]] = known.mT
        return past, future

    def _forecast_targets(self, past: Tensor, future: Tensor) -> Tensor:
        windows, rows, _ = past.shape
        quantiles: Tensor = self.model(
            context=past.flatten(0, 1),
            future_covariates=future.flatten(0, 1),
            group_ids=torch.arange(windows * rows, device=past.device) // rows,
            num_output_patches=self.output_patches,
        ).quantile_preds  # [window · row, quantile, step]
        return quantiles[::rows, :, : self.horizon].mT
