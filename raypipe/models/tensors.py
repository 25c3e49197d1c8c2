"""What all kinds share in torch: batches and weights as tensors, forecasts in the user's units, the loss."""

import warnings

import torch
from torch import Tensor, nn

from raypipe.data.packing import Arrays
from raypipe.job import Transformation

Batch = dict[str, Tensor]


def as_tensors(arrays: Arrays, device: torch.device | str = "cpu") -> Batch:
    """On the CPU these share the arrays' memory, which may be read-only: never write to them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(values).to(device) for name, values in arrays.items()}


def as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Copies, which later steps leave alone."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def forecast(network: nn.Module, batch: Batch, transformation: Transformation) -> Tensor:
    """[window, horizon, quantile] in the user's units, in float64 so that a large level hides no change."""
    center, scale = batch["scale"][:, None, None, :].unbind(-1)
    level = network(batch).double() * scale + center
    if transformation == "softplus":
        return nn.functional.softplus(level)
    return torch.expm1(level) if transformation == "log1p" else level


def weighted_quantile_loss(forecasts: Tensor, batch: Batch, quantiles: Tensor) -> Tensor:
    """(Σ weight · loss, Σ weight), which add up across workers. A point's loss is pytorch-forecasting's."""
    errors = batch["target"][..., None] - forecasts
    losses = 2 * torch.maximum(quantiles * errors, (quantiles - 1) * errors).mean(dim=-1)
    weight = batch["weight"].double()
    return torch.stack([(weight * losses).sum(), weight.sum()])
