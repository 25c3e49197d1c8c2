"""DeepAR's distributions of one step, with pytorch-forecasting's parameters, and draws that are not left to chance.

A value is drawn by looking up a given quantile level. All windows get the same levels, so a forecast follows from
its own window alone.
"""

from typing import Protocol

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn
from typing_extensions import override

from raypipe.models.mean.network import negative_binomial_loss

_SMALLEST_PARAMETER = 1e-6
_LARGEST_SUMMED_COUNT = 300


def path_levels(paths: int, horizon: int) -> Tensor:
    """Choose the quantile level of each draw: [path, horizon].

    Each step has evenly spread levels, in an order of its own. That gives steadier quantiles than independent draws.
    """
    random = np.random.RandomState(0)  # NumPy promises that this generator's numbers never change
    ranks = np.stack([random.permutation(paths) for _ in range(horizon)], axis=1)
    return torch.from_numpy((ranks + 0.5) / paths)


class Distribution(Protocol):
    """`outputs` are the network's, [window, any, 2], and `scale` is the target's, [window, 1]."""

    def loss(self, outputs: Tensor, scaled_target: Tensor, target: Tensor, scale: Tensor) -> Tensor:
        """Compute the negative log-likelihood of each point."""

    def draw(self, outputs: Tensor, levels: Tensor, scale: Tensor) -> Tensor:
        """Look up the normalised value at each of the `levels`, which has one for each entry of the second axis."""


class Normal(Distribution):
    """A normal distribution of the normalised target."""

    @override
    def loss(self, outputs: Tensor, scaled_target: Tensor, target: Tensor, scale: Tensor) -> Tensor:
        normal = torch.distributions.Normal(outputs[..., 0].double(), _positive(outputs[..., 1]), validate_args=False)
        log_likelihood: Tensor = normal.log_prob(scaled_target.double())
        return -log_likelihood

    @override
    def draw(self, outputs: Tensor, levels: Tensor, scale: Tensor) -> Tensor:
        value: Tensor = outputs[..., 0] + _positive(outputs[..., 1]) * torch.special.ndtri(levels)
        return value


class NegativeBinomial(Distribution):
    """A negative binomial distribution of a count, which is normalised without a centre."""

    @override
    def loss(self, outputs: Tensor, scaled_target: Tensor, target: Tensor, scale: Tensor) -> Tensor:
        mean, dispersion = self._parameters(outputs, scale)
        return negative_binomial_loss(mean, target.clamp(min=0), dispersion)

    @override
    def draw(self, outputs: Tensor, levels: Tensor, scale: Tensor) -> Tensor:
        mean, dispersion = self._parameters(outputs, scale)
        arrays = (each.cpu().numpy().ravel() for each in (levels.expand_as(mean), mean, dispersion))
        return torch.from_numpy(count_quantiles(*arrays)).to(mean.device).view_as(mean) / scale

    def _parameters(self, outputs: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        return _positive(outputs[..., 0]) * scale, _positive(outputs[..., 1]) / scale.sqrt()


def _positive(output: Tensor) -> Tensor:
    return nn.functional.softplus(output.double()).clamp(min=_SMALLEST_PARAMETER)


def count_quantiles(levels: np.ndarray, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """Find the quantiles of negative binomial counts, whose variance is mean + dispersion · mean². All are [draw].

    Adding up the probabilities of 0, 1, 2 and so on is much faster than SciPy's search, which gets the large counts.
    """
    successes, failure_chance = 1 / dispersion, 1 - 1 / (1 + dispersion * mean)
    counts = np.zeros(len(levels))
    pending = np.arange(len(levels))
    chance = np.exp(-successes * np.log1p(dispersion * mean))  # of the current count, for each pending draw
    remainder = levels - chance
    for count in range(1, _LARGEST_SUMMED_COUNT + 1):
        is_above = remainder > 0
        pending, chance, remainder = pending[is_above], chance[is_above], remainder[is_above]
        if not len(pending):
            return counts
        counts[pending] = count
        chance *= failure_chance[pending] * (successes[pending] + count - 1) / count
        remainder -= chance
    counts[pending] = stats.nbinom.ppf(levels[pending], successes[pending], 1 - failure_chance[pending])
    return counts
