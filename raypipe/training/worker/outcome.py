"""What the ranks agree on in a step: its loss, and whether to save a checkpoint or stop."""

import math
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from raypipe.errors import RaypipeError
from raypipe.training.worker.transfer import HostCopy


@dataclass(frozen=True)
class AfterStep:
    """Says what to do after a step. If any rank asks for something, all ranks do it, so that they stay in step."""

    checkpoint: bool = False
    stop: bool = False
    seconds: float = field(default=0.0, compare=False)  # of the whole run so far; only rank 0 gives them
    finish: bool = False  # the user's module has set `trainer.should_stop`
    gather_logged: bool = field(default=False, compare=False)  # it has called `self.log`

    def __or__(self, other: "AfterStep") -> "AfterStep":
        return AfterStep(*map(max, vars(self).values(), vars(other).values()))


class StepOutcome:
    """Sums a step's totals and requests over the ranks, in one all-reduce that runs beside the backward pass.

    Only `wait` waits for a GPU.
    """

    def __init__(self, totals: Tensor, requests: AfterStep, ranks: int) -> None:
        """`totals` is this rank's (Σ weight · loss, Σ weight)."""
        # A tensor made from a list would be copied to the GPU, which waits for all work before it.
        values = vars(requests).values()
        on_device = {value: totals.new_full((1,), value) for value in set(values)}
        sums = torch.cat([totals, *(on_device[value] for value in values)])
        self._on_device = sums
        self._reduction = dist.all_reduce(sums, async_op=True) if ranks > 1 else None

    def finish(self) -> Tensor:
        """Return the weight of the global batch, still on the device. Call this before `wait`."""
        if self._reduction:
            self._reduction.wait()
        self._sums = HostCopy(self._on_device)
        return self._on_device[1]

    def wait(self) -> tuple[float, AfterStep]:
        """Return the step's mean loss and what any rank asked for. Raises RaypipeError if the loss is not finite."""
        loss, weight, checkpoint, stop, seconds, finish, gather_logged = self._sums.wait()
        after_step = AfterStep(checkpoint > 0, stop > 0, seconds, finish > 0, gather_logged > 0)
        return mean_loss(loss, weight, "training") or 0.0, after_step


def mean_loss(loss: float, weight: float, split: str) -> float | None:
    """Divide a summed loss by its summed weight. Returns None if that weight is 0."""
    if not math.isfinite(loss):
        raise divergence_error(f"The {split} loss is {loss}")
    return loss / weight if weight else None


def divergence_error(finding: str) -> RaypipeError:
    """Build the error that tells the user how to keep training from diverging. `finding` says how it was noticed."""
    return RaypipeError(
        f"{finding}: training has diverged. Lower train.learning_rate, set train.gradient_clip_val, "
        "or normalise the target with data.normalize."
    )
