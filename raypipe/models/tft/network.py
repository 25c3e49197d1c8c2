"""The stock TFT, fed from raypipe's batches."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.axis import join_targets
from raypipe.dataset.target.derived_inputs import seasonal_inputs
from raypipe.job import Job
from raypipe.job.data import lag_name
from raypipe.models.flat import FlatParameters
from raypipe.models.mean.base_kind import count_outputs
from raypipe.models.mean.network import MeanAndQuantileModel
from raypipe.models.mean.several_targets import TargetHeads
from raypipe.models.tensors import Batch
from raypipe.models.tft.batched.inputs import BatchedInput, Cells
from raypipe.models.tft.fused import fused_forward
from raypipe.models.tft.id_dropout import hide_ids, id_dropout_rates
from raypipe.models.tft.saved_layers import SavedTFT
from raypipe.models.tft.settings import Settings
from raypipe.models.tft.variables import Variables

if TYPE_CHECKING:
    from raypipe.models.tft.batched.forward import BatchedTFT


def _keep_normalised(output: dict[str, Tensor]) -> Tensor:
    """Take the place of the stock model's rescaling, which `QuantileModel` does in float64."""
    return output["prediction"]


def _build_normalised_model(job: Job, encoders: Encoders) -> nn.Module:
    from raypipe.models.tft.stock import build_stock_model

    output_size = len(job.data.target_columns) * count_outputs(job)
    return build_stock_model(job, encoders, output_transformer=_keep_normalised, output_size=output_size)


def _stock_forward(tft: Any, inputs: Batch) -> Tensor:
    return tft(inputs)["prediction"]


class Network(MeanAndQuantileModel):
    """Holds the stock model, and runs it by one of four forward passes that compute the same.

    With `model.forward: stock` that is the model's own. Otherwise it is `fused_forward`, until the network is tuned:
    to `BatchedTFT` for a GPU, or to `TunedTFT` for the CPU. `TunedTFT` can also run `saved_layers` in place of the
    stock model, which spares a forecast that model's imports.

    Several targets share one output layer, so all four passes take them as they are. The export divides that layer.
    """

    scale_means: Tensor  # [(centre, scale)], or [(centre, scale), target]
    scale_deviations: Tensor  # the same
    id_dropout: Tensor | None  # [static categorical]
    step_numbers: Tensor  # [history + horizon]: each of the two counts from 0
    is_past: Tensor  # [history + horizon]: 1 or 0

    def __init__(self, job: Job, encoders: Encoders, saved_layers: SavedTFT | None = None) -> None:
        settings = Settings.of(job)
        super().__init__(job, settings, encoders)
        self.variables = Variables.of(job, encoders)
        self.heads = TargetHeads(job, settings, encoders) if job.data.has_several_targets else None
        stock_names = self.variables.stock_names
        self.seasons = [lag_name(stock_names[lag.column], lag.steps) for lag in seasonal_inputs(job, encoders.profile)]
        scalers = join_targets([np.array(own.target_scalers, np.float64) for own in encoders.by_target()])
        means, deviations = torch.from_numpy(scalers).unbind(dim=1)
        self.register_buffer("scale_means", means, persistent=False)
        self.register_buffer("scale_deviations", deviations, persistent=False)
        self.register_buffer("id_dropout", id_dropout_rates(job, encoders), persistent=False)
        self.history = job.window.max_encoder_length
        self.horizon = job.window.max_prediction_length
        self.batched: BatchedTFT | None = None
        self.tft: Any = saved_layers or _build_normalised_model(job, encoders)
        self.uses_stock_forward = settings.forward == "stock"
        forward_pass = _stock_forward if self.uses_stock_forward else fused_forward
        self._forward: Callable[[Batch], Tensor] = partial(forward_pass, self.tft)

    @override
    def set_first_weights(self) -> None:
        from raypipe.models.tft.first_weights import set_first_weights

        set_first_weights(self.tft, self.variables.targets, self.seasons)

    @override
    def tune_for_cpu(self, threads: int) -> FlatParameters | None:
        if self.uses_stock_forward:
            return None
        from raypipe.models.tft.tuned.function import TunedTFT

        tuned = TunedTFT(self.tft, threads)
        self._forward = tuned
        return tuned.parameters

    @override
    def tune_for_gpu(self) -> FlatParameters | None:
        if self.uses_stock_forward:
            return None
        from raypipe.models.tft.batched.forward import BatchedTFT

        step = torch.arange(self.history + self.horizon, device=self.quantiles.device)
        self.register_buffer("is_past", (step < self.history).long(), persistent=False)
        self.register_buffer("step_numbers", step - self.history * (step >= self.history), persistent=False)
        self.batched = BatchedTFT(self.tft, self._cells(), self.history)
        return self.batched.flat

    @override
    def forward(self, batch: Batch) -> Tensor:
        if self.training and self.id_dropout is not None:
            batch = batch | {"static_cat": hide_ids(batch["static_cat"], self.id_dropout)}
        if self.batched is not None:
            return self.batched(self._batched_input(batch))
        return self._forward(self.stock_input(batch))

    @override
    def predict(self, batch: Batch) -> Tensor:
        return super().predict(batch) if self.heads is None else self.heads.forecasts(self(batch), batch)

    @override
    def totals(self, batch: Batch) -> Tensor:
        return super().totals(batch) if self.heads is None else self.heads.totals(self(batch), batch)

    def _batched_input(self, batch: Batch) -> BatchedInput:
        """Put all of a window's codes side by side, and all its reals, in the order that `_cells` describes."""
        lengths = batch["past_length"]
        codes = [batch["static_cat"], batch["past_cat"].flatten(1), batch["future_cat"].flatten(1)]
        reals = [self._static_reals(batch), batch["past_target"].flatten(1), batch["past_real"].flatten(1)]
        reals.append(batch["future_real"].flatten(1))
        if self.variables.relative_time:
            reals.append(torch.addr(self.step_numbers, lengths, self.is_past, alpha=-1) / self.history)
        return BatchedInput(torch.cat(codes, dim=1), torch.cat(reals, dim=1), lengths)

    def _cells(self) -> Cells:
        """Number the cells of `_batched_input`, and arrange the numbers as `stock_input` arranges the values."""
        inputs, history, horizon = self.variables.inputs, self.history, self.horizon
        known, times = len(inputs.known_reals), len(self.variables.relative_time)
        static_cat, past_cat, future_cat = _number_cells(
            (1, len(inputs.static_categoricals)),
            (history, len(inputs.varying_categoricals)),
            (horizon, len(inputs.known_categoricals)),
        )
        static, target, past, future, past_time, future_time = _number_cells(
            (1, len(self.variables.static_reals)),
            (history, len(self.variables.targets)),
            (history, len(inputs.varying_reals)),
            (horizon, known),
            (history, times),
            (horizon, times),
        )
        past_codes = _join_variables(static_cat[0], past_cat)
        future_codes = _join_variables(static_cat[0], future_cat, width=past_codes.shape[-1])
        past_reals = _join_variables(static[0], past[..., :known], past_time, target, past[..., known:])
        future_reals = _join_variables(static[0], future, future_time, width=past_reals.shape[-1])
        return Cells(torch.cat([past_codes[0], future_codes[0]]), torch.cat([past_reals[0], future_reals[0]]))

    def stock_input(self, batch: Batch) -> dict[str, Tensor]:
        """Convert a batch to what TimeSeriesDataSet's loader would give, with zeros for the horizon's unknown inputs.

        The `*_cont` and `*_cat` tensors are [window, step, variable], in the order of `Variables`.
        """
        lengths = batch["past_length"]  # [window]
        longest = int(lengths.max())  # the stock model refuses padding beyond the longest history
        horizon = batch["future_real"].shape[1]
        # These count the steps from the origin: [window, step].
        past_time = torch.arange(longest, device=lengths.device) - lengths[:, None]
        future_time = torch.arange(horizon, device=lengths.device).expand(len(lengths), -1)
        in_history = (past_time < 0)[..., None]

        static_real = self._static_reals(batch)
        past_real = batch["past_real"][:, :longest]
        known_count = len(self.variables.inputs.known_reals)
        encoder_cont = _join_variables(
            static_real,
            past_real[..., :known_count],
            *self._relative_time(past_time),
            torch.atleast_3d(batch["past_target"][:, :longest]),
            past_real[..., known_count:],
        )
        encoder_cat = _join_variables(batch["static_cat"], batch["past_cat"][:, :longest])
        decoder_cont = _join_variables(
            static_real, batch["future_real"], *self._relative_time(future_time), width=encoder_cont.shape[-1]
        )
        decoder_cat = _join_variables(batch["static_cat"], batch["future_cat"], width=encoder_cat.shape[-1])
        return {
            "encoder_cont": encoder_cont * in_history,
            "encoder_cat": encoder_cat.long() * in_history,
            "encoder_lengths": lengths,
            "decoder_cont": decoder_cont,
            "decoder_cat": decoder_cat.long(),
            "decoder_lengths": torch.full_like(lengths, horizon),
            "target_scale": batch["scale"],
        }

    def _static_reals(self, batch: Batch) -> Tensor:
        """Join the user's static reals and the added ones: [window, variable]."""
        columns = [batch["static_real"]]
        if self.variables.encoder_length:
            columns.append(batch["past_length"][:, None] * 2 / self.history - 1)  # from -1 to 1
        if self.variables.target_scales:
            scales = (batch["scale"] - self.scale_means) / self.scale_deviations  # [window, (centre, scale)]
            if self.has_mean:  # series differ in size by factors, and one huge series must not hide the others
                center, scale = scales.unbind(dim=1)
                scales = torch.stack([center.asinh(), scale.log()], dim=1)
            if self.heads is not None:  # each target's pair in turn
                scales = scales.mT.flatten(1)
            columns.append(scales.float())
        return torch.cat(columns, dim=1)

    def _relative_time(self, time: Tensor) -> list[Tensor]:
        """Make the variable for the distance from the origin, [window, step, 1], if the model has it."""
        return [time[..., None] / self.history] if self.variables.relative_time else []


def _number_cells(*shapes: tuple[int, int]) -> list[Tensor]:
    """Count through blocks of these numbers of steps and variables. Each result is [1, step, variable]."""
    sizes = [steps * variables for steps, variables in shapes]
    return [block.view(1, *shape) for block, shape in zip(torch.arange(sum(sizes)).split(sizes), shapes, strict=True)]


def _join_variables(static: Tensor, *varying: Tensor, width: int = 0) -> Tensor:
    """Repeat `static`, [window, variable], for each step, and append the `varying` tensors, [window, step, variable].

    If a `width` is given, zeros fill the last axis up to it.
    """
    steps = varying[0].shape[1]
    joined = torch.cat([static[:, None].expand(-1, steps, -1), *varying], dim=-1)
    return nn.functional.pad(joined, (0, width - joined.shape[-1])) if width else joined
