"""What all kinds share in torch: the `Model` class, batches and weights as tensors, and the quantile loss."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.job import Job
from raypipe.job.data import Transformation
from raypipe.models.flat import FlatParameters

Batch = dict[str, Tensor]


class Model(nn.Module):
    """The base class of every network that raypipe trains with torch.

    A subclass implements `totals` for training and `predict` for forecasts. To forecast quantiles of series, it is
    simpler to subclass `QuantileModel`. The state dict is all that is saved, so the rest must follow from the job
    and the encoders.

    A batch is a dict of tensors. Never write to them, since they may lie in read-only memory. Unless the kind has its
    own cutter, a batch of series has these keys, and `Sizes` gives the lengths of the axes:

        past_target               [window, history]          normalised; oldest step first
        past_real, past_cat       [window, history, column]
        past_length               [window]                   the steps of history; zeros follow them in `past_*`
        past_observed             [window, history]          0 where the target is filled in, and otherwise 1
        future_real, future_cat   [window, horizon, column]  the inputs that are known in advance
        static_real, static_cat   [window, column]
        scale                     [window, (centre, scale)]  what the target was normalised by
        target_scale              [window, (centre, scale)]  the like in the user's units, before any transformation
        target                    [window, horizon]          in the user's units
        scaled_target             [window, horizon]          normalised
        weight                    [window, horizon]          0 where a point must not count

    Under `data.target_version: 1` there is no `past_observed` and no `target_scale`. Only a kind whose settings have
    `takes_several_targets` can get several. Then `past_target`, `past_observed` and the last five keys have a further,
    last axis for the target. A batch of a table has these:

        features                  [row, feature]             standardised, and 0 where missing
        scale                     [row, target, (centre, scale)]
        target, scaled_target     [row, target]
        weight                    [row, target]
    """

    def totals(self, batch: Batch) -> Tensor:
        """Score a batch, for training and for validation. Return [Σ weight · loss, Σ weight] in float64.

        raypipe adds the two sums up over all workers before it divides them, so the loss does not depend on the
        number of workers. Do not divide here: a worker's batch may have the total weight 0.
        """
        raise NotImplementedError

    def predict(self, batch: Batch) -> Tensor:
        """Forecast a batch in the user's units: [window, horizon, quantile] for series, and [row, target] for a table.

        The last axis must be as `ModelKind.output` describes it. For a point forecast of series its length is 1.
        """
        raise NotImplementedError

    def set_first_weights(self) -> None:
        """Initialise the weights of a new run. This is not called when a run resumes or uses `train.init_from`."""

    def own_optimizer(self) -> torch.optim.Optimizer | None:
        """Return an optimizer to use in place of `train.optimizer`, or None to use that one."""
        return None

    def tune_for_cpu(self, threads: int) -> FlatParameters | None:
        """Switch to a faster implementation, if there is one. From here on the model runs in float32 on the CPU.

        Most models return None. One that returns flat parameters is trained through them, and must run the
        `threads` itself, since training then leaves torch only one.
        """
        return None

    def tune_for_gpu(self) -> FlatParameters | None:
        """Switch to an implementation for a GPU, if there is one. With `train.compile`, it is also used on a CPU.

        Most models return None. One that returns flat parameters is trained through them.
        """
        return None


class QuantileModel(Model):
    """The base class of a network that forecasts quantiles of series, and learns by the quantile loss.

    A subclass calls `super().__init__(job, quantiles)` and implements only `forward(batch)`. That returns the
    quantiles of the normalised target, [window, horizon, quantile]. The kind's `output` must name the same quantiles.
    """

    quantiles: Tensor  # [quantile]: the levels

    def __init__(self, job: Job, quantiles: list[float]) -> None:
        super().__init__()
        self.transformation = job.data.transformation
        self.register_buffer("quantiles", torch.tensor(quantiles, dtype=torch.float64), persistent=False)

    @override
    def predict(self, batch: Batch) -> Tensor:
        return in_users_units(self(batch), batch, self.transformation)

    @override
    def totals(self, batch: Batch) -> Tensor:
        losses = quantile_loss(self.predict(batch), batch["target"], self.quantiles)  # [window, horizon]
        return weighted_totals(losses, batch["weight"])


def as_tensors(arrays: Arrays, device: torch.device | str = "cpu") -> Batch:
    """Convert a batch or saved weights to tensors on the device.

    On the CPU the tensors share the arrays' memory, which may be read-only: never write to them.
    """
    with ExitStack() as stack:
        if not all(values.flags.writeable for values in arrays.values()):  # only then: filters are not thread-safe
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(values).to(device) for name, values in arrays.items()}


def as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Copy tensors to NumPy arrays, which later training steps do not change."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def make_predictor(model: Model, use_gpu: bool) -> Callable[[Arrays], np.ndarray]:
    """Move the model to its device, and return a function that forecasts a batch of NumPy arrays."""
    device = "cuda" if use_gpu and torch.cuda.is_available() else "cpu"
    for module in (model, *model.children()):  # a LightningModule learns its device only from its own `to`
        module.to(device)
    if device == "cpu":
        model.tune_for_cpu(torch.get_num_threads())
    else:
        model.tune_for_gpu()

    @torch.inference_mode()
    def predict(batch: Arrays) -> np.ndarray:
        return model.predict(as_tensors(batch, device)).cpu().numpy()

    return predict


def in_users_units(normalised: Tensor, batch: Batch, transformation: Transformation = "none") -> Tensor:
    """Undo the normalisation and the transformation of the target.

    `normalised` is [window, horizon, quantile] or [row, target]. The result is in float64, so that a large level
    does not hide a small change.
    """
    scale = batch["scale"]  # for a table: [row, target, (centre, scale)]
    if scale.ndim == 2:  # for series: [window, (centre, scale)]
        scale = scale.view(-1, 1, 1, 2)
    center, deviation = scale.double().unbind(dim=-1)
    level = normalised * deviation + center
    if transformation == "softplus":
        return nn.functional.softplus(level)
    if transformation == "log1p":
        return torch.expm1(level)
    return level


def quantile_loss(forecasts: Tensor, target: Tensor, quantiles: Tensor) -> Tensor:
    """Compute the quantile loss of each point, as pytorch-forecasting defines it.

    `forecasts` is [..., quantile]. `target` and the result have the same shape without that last axis.
    """
    errors = target[..., None] - forecasts
    slopes = torch.where(errors < 0, quantiles - 1, quantiles)
    return 2 * (slopes * errors).mean(dim=-1)


def weighted_totals(losses: Tensor, weight: Tensor) -> Tensor:
    """Sum the losses of single points into the result of `Model.totals`: [Σ weight · loss, Σ weight] in float64."""
    return torch.stack([(weight * losses.double()).sum(), weight.sum(dtype=torch.float64)])
