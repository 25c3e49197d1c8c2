"""Forecasts and scores several targets, each from its own share of a network's outputs."""

from collections.abc import Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.axis import split_batch
from raypipe.job import Job
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.models.mean.network import MeanAndQuantileModel
from raypipe.models.tensors import Batch, weighted_totals


class TargetHeads(nn.ModuleList):
    """Treats each target as a `MeanAndQuantileModel` of that target alone would. It has no weights to train.

    The `outputs` are [window, horizon, output], with each target's `count_outputs` in turn.
    """

    def __init__(self, job: Job, settings: MeanAndQuantileSettings, encoders: Encoders) -> None:
        super().__init__(MeanAndQuantileModel(job, settings, own) for own in encoders.by_target())
        self._weights = [job.data.target_weights.get(name, 1.0) for name in job.data.targets]

    def forecasts(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Give each target's quantiles and mean in turn, in the user's units."""
        parts = self._by_target(outputs, batch)
        return torch.cat([head.forecasts(own_outputs, own_batch) for head, own_outputs, own_batch in parts], dim=-1)

    def totals(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Add up the losses of all targets, as `Model.totals` does. Each is in its own target's typical scales."""
        totals = []
        for weight, (head, own_outputs, own_batch) in zip(self._weights, self._by_target(outputs, batch), strict=True):
            totals.append(weight * weighted_totals(head.losses(own_outputs, own_batch), own_batch["weight"]))
        return torch.stack(totals).sum(dim=0)

    def _by_target(self, outputs: Tensor, batch: Batch) -> Iterator[tuple[MeanAndQuantileModel, Tensor, Batch]]:
        heads = cast(Iterable[MeanAndQuantileModel], self)
        return zip(heads, outputs.chunk(len(self), dim=-1), split_batch(batch, len(self)), strict=True)
