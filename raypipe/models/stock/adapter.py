"""From raypipe's batches to the input of a pytorch-forecasting model."""

import torch
from torch import Tensor, nn
from typing_extensions import override

from raypipe.models.stock.description import Description
from raypipe.models.tensors import Batch


class Adapter(nn.Module):
    """Arranges a batch as the loader of a TimeSeriesDataSet would. It has no weights.

    Unlike that loader, it gives zeros for whatever is unknown in the horizon. Pass a batch through `prepare` before
    any other method.
    """

    scale_means: Tensor  # [(centre, scale)]
    scale_deviations: Tensor  # [(centre, scale)]
    is_target_lag: Tensor  # [column of `past_real`]: 1 or 0

    def __init__(self, description: Description) -> None:
        super().__init__()
        job, encoders, inputs = description.job, description.encoders, description.variables.inputs
        self.variables = description.variables
        self.history = job.window.max_encoder_length
        self.history_varies = job.window.min_encoder_length < self.history
        self.has_fixed_history = description.has_fixed_history
        self.has_missing_flag = description.has_missing_flag
        self.is_centered = description.is_centered
        self.compresses_scales = encoders.profile is not None
        means, deviations = torch.tensor(encoders.target_scalers, dtype=torch.float64).T
        self.register_buffer("scale_means", means, persistent=False)
        self.register_buffer("scale_deviations", deviations, persistent=False)
        is_target_lag = [inputs.source_of(name) == job.data.target_column for name in inputs.varying_reals]
        self.register_buffer("is_target_lag", torch.tensor(is_target_lag, dtype=torch.float32), persistent=False)

    def prepare(self, batch: Batch) -> Batch:
        """Give the batch the columns, the normalisation and the length of history that the model wants."""
        batch = batch | {"past_real": batch["past_real"][..., : len(self.is_target_lag)]}  # the missing flag is last
        if not self.is_centered:
            batch = self._without_centering(batch)
        if self.has_fixed_history and self.history_varies:
            batch = self._padded_at_start(batch)
        return batch

    def _without_centering(self, batch: Batch) -> Batch:
        center, scale = batch["scale"].split(1, dim=1)  # [window, 1]
        shift = (center / scale).float()
        shift_of_columns = shift[..., None] * self.is_target_lag  # [window, 1, column]
        return batch | {
            "past_target": batch["past_target"] + shift,
            "scaled_target": batch["scaled_target"] + shift,
            "past_real": batch["past_real"] + shift_of_columns,
            "future_real": batch["future_real"] + shift_of_columns[..., : batch["future_real"].shape[-1]],
            "scale": torch.cat([torch.zeros_like(center), scale], dim=1),
        }

    def _padded_at_start(self, batch: Batch) -> Batch:
        """Move the zeros that follow a short history to its start, where they count as missing targets."""
        lengths = batch["past_length"][:, None]
        rolled_steps = torch.arange(self.history, device=lengths.device) + lengths  # [window, history]
        windows = torch.arange(len(lengths), device=lengths.device)[:, None]
        rolled = {
            key: batch[key][windows, rolled_steps % self.history] for key in ("past_target", "past_real", "past_cat")
        }
        if self.has_missing_flag:
            rolled["past_real"][..., -1].masked_fill_(rolled_steps < self.history, 1)
        return batch | rolled | {"past_length": torch.full_like(batch["past_length"], self.history)}

    def static_reals(self, batch: Batch) -> Tensor:
        """Join the job's static reals and the added ones: [window, variable]."""
        columns = [batch["static_real"]]
        if self.variables.encoder_length:
            columns.append(batch["past_length"][:, None] * 2 / self.history - 1)
        if self.variables.target_scales:
            scales = (batch["scale"] - self.scale_means) / self.scale_deviations
            if self.compresses_scales:  # as the export's scalers do
                scales = torch.stack([scales[:, 0].asinh(), scales[:, 1].log()], dim=1)
            columns.append(scales.float())
        return torch.cat(columns, dim=1)

    def past_reals(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the history's known reals and its unknown ones, without the target: [window, history, variable]."""
        known_count = batch["future_real"].shape[-1]
        known, unknown = batch["past_real"][..., :known_count], batch["past_real"][..., known_count:]
        return self._with_relative_time(known, -batch["past_length"]), unknown

    def future_reals(self, batch: Batch) -> Tensor:
        """Return the horizon's known reals: [window, horizon, variable]."""
        return self._with_relative_time(batch["future_real"], torch.zeros_like(batch["past_length"]))

    def _with_relative_time(self, reals: Tensor, first_step: Tensor) -> Tensor:
        if not self.variables.relative_time:
            return reals
        steps = first_step[:, None] + torch.arange(reals.shape[1], device=reals.device)
        return torch.cat([reals, steps[..., None] / self.history], dim=-1)

    @override
    def forward(self, batch: Batch, teacher_forcing: bool = False) -> Batch:
        """Make the argument of a stock model's `forward`.

        With `teacher_forcing` the horizon has the true targets. That is only for training a model that reads each
        one after it has forecast it.
        """
        lengths = batch["past_length"]
        static_real = self.static_reals(batch)
        known, unknown = self.past_reals(batch)
        encoder_cont = _join(static_real, known, batch["past_target"][..., None], unknown)
        encoder_cat = _join(batch["static_cat"], batch["past_cat"]).long()
        future_reals = [self.future_reals(batch)]
        if teacher_forcing:
            future_reals.append(batch["scaled_target"][..., None])
        decoder_cont = _join(static_real, *future_reals, width=encoder_cont.shape[-1])
        decoder_cat = _join(batch["static_cat"], batch["future_cat"], width=encoder_cat.shape[-1]).long()
        if self.history_varies and not self.has_fixed_history:
            longest = int(lengths.max())  # stock models refuse padding beyond the longest history
            in_history = (torch.arange(longest, device=lengths.device) < lengths[:, None])[..., None]
            encoder_cont, encoder_cat = (values[:, :longest] * in_history for values in (encoder_cont, encoder_cat))
        return {
            "encoder_cont": encoder_cont,
            "encoder_cat": encoder_cat,
            "encoder_lengths": lengths,
            "decoder_cont": decoder_cont,
            "decoder_cat": decoder_cat,
            "decoder_lengths": torch.full_like(lengths, decoder_cont.shape[1]),
            "target_scale": batch["scale"].float(),
        }


def _join(static: Tensor, *varying: Tensor, width: int = 0) -> Tensor:
    """Repeat `static` for each step, append `varying` [window, step, variable], and fill up to `width` with zeros."""
    joined = torch.cat([static[:, None].expand(-1, varying[0].shape[1], -1), *varying], dim=-1)
    return nn.functional.pad(joined, (0, width - joined.shape[-1])) if width else joined
