"""The LightningModule: one step of any network, with a loss that is exact over the global batch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import lightning
import torch
import torch.distributed as dist
from torch import Tensor, nn

from raypipe.data.packing import Arrays
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.models.tensors import Batch, as_tensors, forecast, weighted_quantile_loss


@dataclass(frozen=True)
class Wishes:
    """What to do after a step. A wish of any rank is granted by all, so that they stay in step."""

    checkpoint: bool = False
    stop: bool = False


class Forecaster(lightning.LightningModule):
    quantiles: Tensor

    def __init__(self, network: nn.Module, job: Job) -> None:
        super().__init__()
        self.network, self.job = network, job
        self.register_buffer("quantiles", torch.tensor(job.model.quantiles, dtype=torch.float64), persistent=False)
        self.own_wishes: Callable[[], Wishes] = Wishes
        self.wishes = Wishes()
        self.last_loss = 0.0
        self._own_totals = torch.zeros(2)
        self._nominal_weight = job.train.batch_size * job.window.max_prediction_length

    def configure_optimizers(self) -> torch.optim.Optimizer:
        train = self.job.train
        if train.optimizer == "sgd":
            return torch.optim.SGD(
                self.parameters(), train.learning_rate, momentum=0.9, weight_decay=train.weight_decay
            )
        kind = torch.optim.Adam if train.optimizer == "adam" else torch.optim.AdamW
        fused = train.precision == "32-true"  # Lightning cannot clip for a fused optimizer in mixed precision
        return kind(self.parameters(), train.learning_rate, weight_decay=train.weight_decay, fused=fused)

    def transfer_batch_to_device(self, batch: Arrays, device: torch.device, dataloader_idx: int) -> Batch:
        return as_tensors(batch, device)

    def _totals(self, batch: Batch) -> Tensor:
        forecasts = forecast(self.network, batch, self.job.data.transformation)
        return weighted_quantile_loss(forecasts, batch, self.quantiles)

    def _summed_over_ranks(self, totals: Tensor, *flags: bool) -> list[float]:
        values = torch.cat([totals, totals.new_tensor(flags)])
        dist.all_reduce(values)
        return values.tolist()

    def training_step(self, batch: Batch) -> Tensor:
        """The global weight is not known yet. The nominal one keeps gradients in the range of float16."""
        totals = self._totals(batch)
        self._own_totals = totals.detach()
        return (totals[0] / self._nominal_weight).float()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Turn DDP's mean over ranks into the gradient of Σ weight · loss / Σ weight, before clipping."""
        own = self.own_wishes()
        loss, weight, checkpoint, stop = self._summed_over_ranks(self._own_totals, own.checkpoint, own.stop)
        self.wishes = Wishes(checkpoint > 0, stop > 0)
        self.last_loss = _mean_loss(loss, weight, "training") or 0.0
        factor = dist.get_world_size() * self._nominal_weight / weight if weight else 0.0
        torch._foreach_mul_([each.grad for each in self.parameters() if each.grad is not None], factor)

    def validation_loss(self, batches: Iterable[Arrays]) -> tuple[float | None, bool]:
        """The loss over all ranks' batches, and whether a rank broke off because it was asked to stop."""
        totals, stop = torch.zeros(2, dtype=torch.float64, device=self.device), False
        self.eval()
        with torch.no_grad(), self.trainer.precision_plugin.val_step_context():
            for batch in batches:
                if stop := self.own_wishes().stop:
                    break
                totals += self._totals(as_tensors(batch, self.device))
        self.train()
        loss, weight, stopped = self._summed_over_ranks(totals, stop)
        return _mean_loss(loss, weight, "validation"), stopped > 0


def _mean_loss(loss: float, weight: float, split: str) -> float | None:
    if not math.isfinite(loss):
        raise diverged(f"The {split} loss is {loss}")
    return loss / weight if weight else None


def diverged(finding: str) -> RaypipeError:
    return RaypipeError(
        f"{finding}: training has diverged. Lower train.learning_rate, set train.gradient_clip_val, "
        "or normalise the target with data.normalize."
    )
