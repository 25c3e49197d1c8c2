"""The LightningModule. It takes one step of any network, with a loss that is exact over the global batch.

A batch is split into `train.accumulate_grad_batches` micro-batches, which go through the network one at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.job import Job
from raypipe.models.custom.network import Network as UsersNetwork
from raypipe.models.flat import FlatParameters
from raypipe.models.tensors import Model
from raypipe.training.r2 import NUM_R2_SUMS, r2_by_target, r2_sums, r2_targets
from raypipe.training.worker.collectives import Collectives
from raypipe.training.worker.logged import LoggedValues
from raypipe.training.worker.outcome import AfterStep, StepOutcome, mean_loss
from raypipe.training.worker.transfer import DeviceTransfer

_SGD_MOMENTUM = 0.9


class TrainingModule(lightning.LightningModule):
    """Trains the network of any model kind. `flat` holds its parameters as one array, if the network supports that."""

    outcome: StepOutcome  # of the latest step

    def __init__(self, network: Model, flat: FlatParameters | None, job: Job, collectives: Collectives) -> None:
        super().__init__()
        self.network = network
        self.flat = flat
        self.job = job
        self.collectives = collectives
        self.whole = flat.whole if flat else None  # DDP finds a parameter only if it is an attribute
        self._trained_parameters = [flat.whole] if flat else list(network.parameters())
        self.get_local_requests: Callable[[], AfterStep] = AfterStep  # StepCallback replaces this
        self.before_clipping: Callable[[torch.optim.Optimizer], None] = lambda optimizer: None  # and this
        self.logged = LoggedValues()
        self.batch_index = 0  # in the epoch
        # Only training steps are compiled. Each size of batch gets code of its own, and a run has few.
        self._totals = torch.compile(network.totals, dynamic=False) if job.train.compile else network.totals
        self._local_totals = torch.zeros(2)  # (Σ weight · loss, Σ weight) of this rank in the current step
        self._nominal_weight = 1
        self._last_split_batch: Arrays = {}
        self._last_micro_batches: list[Arrays] = []

    @property
    def runs_ahead(self) -> bool:
        """Whether the host only queues a step's work, which the device does later. Reading a result stalls both."""
        return self.device.type != "cpu"

    @override
    def log(self, *arguments: Any, **options: Any) -> None:
        self.logged.log(*arguments, **options)

    @override
    def log_dict(self, *arguments: Any, **options: Any) -> None:
        self.logged.log_dict(*arguments, **options)

    @override
    def setup(self, stage: str) -> None:
        if isinstance(self.network, UsersNetwork):
            self.network.attach(self.trainer, self.logged.log)

    @contextmanager
    def _announce(self, micro_batch: Arrays, batch_index: int) -> Iterator[None]:
        """Tell a user's module the number of the batch, and weight what it logs by the batch's windows."""
        if isinstance(self.network, UsersNetwork):
            self.network.batch_index = batch_index if self.network.reads_batch_index else 0
            self.logged.windows = int((micro_batch[self.network.id_key] >= 0).sum())
        yield
        self.logged.windows = 1

    @override
    def on_fit_start(self) -> None:
        if self.flat:
            self.flat.relink()  # Lightning has moved the module to its device

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        own_optimizer = self.network.own_optimizer()
        if own_optimizer:
            return own_optimizer
        train = self.job.train
        parameters = self._trained_parameters
        if train.optimizer == "sgd":
            return torch.optim.SGD(
                parameters, train.learning_rate, momentum=_SGD_MOMENTUM, weight_decay=train.weight_decay
            )
        optimizer_class = torch.optim.Adam if train.optimizer == "adam" else torch.optim.AdamW
        # Under loss scaling, only a fused optimizer skips a step that overflowed without asking the device.
        fused = self.runs_ahead or train.precision != "16-mixed"
        return optimizer_class(parameters, train.learning_rate, weight_decay=train.weight_decay, fused=fused)

    @cached_property
    def _transfer(self) -> DeviceTransfer:
        return DeviceTransfer(self.device)

    def prefetch(self, batch: Arrays) -> None:
        """Start copying the first micro-batch of the next step's batch to the device."""
        self._transfer.begin(self._micro_batches(batch)[0])

    @override
    def transfer_batch_to_device(self, batch: Arrays, device: torch.device, dataloader_idx: int) -> Arrays:
        """Leave the batch where it is. It is copied to the device one micro-batch at a time."""
        return batch

    @override
    def optimizer_zero_grad(self, *_: Any, **__: Any) -> None:
        """Do nothing. Lightning calls this after `training_step`, which has already accumulated some gradients."""

    def _micro_batches(self, batch: Arrays) -> list[Arrays]:
        """Split a batch. A repeated call gives the same objects, by which a prefetched one is recognised."""
        if not _has_same_arrays(batch, self._last_split_batch):
            windows = len(batch["weight"])
            size = math.ceil(windows / self.job.train.accumulate_grad_batches)
            self._last_micro_batches = [_slice_batch(batch, start, start + size) for start in range(0, windows, size)]
            self._last_split_batch = batch
        return self._last_micro_batches

    @override
    def training_step(self, batch: Arrays) -> Tensor:
        for parameter in self._trained_parameters:
            parameter.grad = None
        # The total weight of the global batch is not known yet. Dividing the loss by a nominal weight for now keeps
        # the gradients in the range of float16.
        self._nominal_weight = self.job.train.batch_size * batch["weight"][0].size
        self._local_totals = torch.zeros(2, dtype=torch.float64, device=self.device)
        # DDP reduces only in the backward pass that follows its forward, so earlier micro-batches add up locally.
        *earlier, last = self._micro_batches(batch)
        for micro_batch in earlier:
            loss = self._compute_loss(micro_batch)
            with torch.autocast(self.device.type, enabled=False):
                self.trainer.precision_plugin.pre_backward(loss, self).backward()
        loss = self._compute_loss(last)
        self.outcome = StepOutcome(self._local_totals, self.get_local_requests(), self.collectives.ranks)
        return loss

    def _compute_loss(self, micro_batch: Arrays) -> Tensor:
        """Return the micro-batch's loss relative to the nominal weight, and add its totals to those of the step."""
        with self._announce(micro_batch, self.batch_index):
            totals = self._totals(self._transfer.finish(micro_batch))  # (Σ weight · loss, Σ weight)
        self._local_totals += totals.detach()
        return (totals[0] / self._nominal_weight).float()

    @override
    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler is not None and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer, which would be after clipping
        # Turn DDP's mean over ranks into the gradient of Σ weight · loss / Σ weight, and clip that.
        weight = self.outcome.finish()
        factor = torch.where(weight == 0, 0.0, torch.div(self.collectives.ranks * self._nominal_weight, weight))
        gradients = [parameter.grad for parameter in self._trained_parameters if parameter.grad is not None]
        # A GPU scales all gradients in one kernel only if the factor has their type.
        torch._foreach_mul_(gradients, factor.float() if self.runs_ahead else factor)
        self.before_clipping(optimizer)
        max_norm = self.job.train.gradient_clip_val
        if max_norm:
            torch.nn.utils.clip_grad_norm_(self._trained_parameters, max_norm)

    def validate(self, batches: Iterable[Arrays]) -> tuple[float | None, dict[str, float], bool]:
        """Score the network on the validation batches of all ranks together.

        Returns the loss, the R² of each target of a table, and whether a request to stop interrupted any rank.
        """
        targets = r2_targets(self.job)
        totals = torch.zeros(2, dtype=torch.float64, device=self.device)  # (Σ weight · loss, Σ weight)
        local_r2_sums = np.zeros((NUM_R2_SUMS, len(targets)))  # [sum, target]
        stop = False
        modes = [(module, module.training) for module in self.modules()]  # the user may have put some in eval mode
        self.eval()
        with torch.no_grad(), self.trainer.precision_plugin.val_step_context():
            pieces = ((index, piece) for index, batch in enumerate(batches) for piece in self._micro_batches(batch))
            for batch_index, micro_batch in pieces:
                stop = self.get_local_requests().stop
                if stop:
                    break
                tensors = self._transfer.finish(micro_batch)
                with self._announce(micro_batch, batch_index):
                    totals += self.network.totals(tensors)
                if targets:
                    local_r2_sums += r2_sums(self.network.predict(tensors).cpu().numpy(), micro_batch)
        for module, was_training in modes:
            module.training = was_training

        local_sums = torch.cat([totals, totals.new_tensor([*local_r2_sums.ravel(), stop])])
        loss, weight, *global_r2_sums, stop_requests = self.collectives.sum(local_sums)
        r2 = r2_by_target(np.reshape(global_r2_sums, local_r2_sums.shape), targets)
        return mean_loss(loss, weight, "validation"), r2, stop_requests > 0


def _slice_batch(batch: Arrays, start: int, stop: int) -> Arrays:
    return {name: values[start:stop] for name, values in batch.items()}


def _has_same_arrays(batch: Arrays, other: Arrays) -> bool:
    """Compare the arrays by identity, and not the dicts: on a GPU, DDP hands `training_step` a new dict of them."""
    return batch.keys() == other.keys() and all(values is other[name] for name, values in batch.items())
