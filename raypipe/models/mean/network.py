"""The base class of a network that forecasts a mean beside its quantiles, and the losses that it learns by."""

from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.profile import TargetDomain
from raypipe.job import Job
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.models.losses import MAX_ERROR, weight_of_size
from raypipe.models.output import MEDIAN
from raypipe.models.tensors import Batch, QuantileModel, in_users_units, quantile_loss, weighted_totals

_MEAN_SHARE = 0.3  # of the gradient, where the loss itself does not train the mean
_QUANTILE_SHARE = 0.3  # the same for the quantiles
_LOWEST_START = 0.05  # in scales: where a positive mean starts from, after a history of zeros
_TINY = 1e-12


class _WithGradientOf(torch.autograd.Function):
    """Has the value of its first argument, and the gradient of its second."""

    @staticmethod
    @override
    def forward(context: Any, value: Tensor, objective: Tensor) -> Tensor:
        return value.detach()

    @staticmethod
    @override
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, gradients[0]


class MeanAndQuantileModel(QuantileModel):
    """A subclass implements `forward`, which gives [window, horizon, output]; see `base_kind.count_outputs`.

    The quantiles are those of the normalised target. The mean is measured in `batch["target_scale"]`, which no
    transformation has touched, so it is unbiased in the user's units. A run of `data.target_version: 1` has no mean,
    and is a plain `QuantileModel`.
    """

    def __init__(self, job: Job, settings: MeanAndQuantileSettings, encoders: Encoders) -> None:
        super().__init__(job, settings.quantiles)
        self.settings = settings
        self.has_mean = encoders.profile is not None
        self.domain = TargetDomain.of(job.data.domain, encoders.profile)
        self.typical_scale = encoders.typical_scale
        recurring_jump = encoders.profile.recurring_jump if encoders.profile else 0.0
        self._max_error = max(MAX_ERROR, recurring_jump / self.typical_scale)  # in typical scales
        self._loss_unit = 1.0 if job.data.has_several_targets else self.typical_scale  # targets have no unit in common

    @override
    def predict(self, batch: Batch) -> Tensor:
        if not self.has_mean:
            return super().predict(batch)
        return self.forecasts(self(batch), batch)

    def forecasts(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Turn the outputs into the quantiles and then the mean, in the user's units."""
        center, scale = batch["target_scale"].split(1, dim=1)
        quantiles, mean_output, *_ = self._split(outputs, batch)
        mean = self._mean_in_scales(mean_output, center / scale) * scale
        return torch.cat([quantiles, mean[..., None]], dim=-1)

    @override
    def totals(self, batch: Batch) -> Tensor:
        if not self.has_mean:
            return super().totals(batch)
        return weighted_totals(self.losses(self(batch), batch), batch["weight"])

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Score each point of the outputs: [window, horizon].

        The value is `model.loss`, in the units of a typical series. The gradient also trains the outputs that this
        loss leaves out. It has no unit, so that clipping and the optimizer treat a target of any size alike.
        """
        quantiles, mean_output, *dispersion = self._split(outputs, batch)
        center, scale = batch["target_scale"].split(1, dim=1)  # [window, 1]
        size = scale / self.typical_scale
        weight = weight_of_size(size, self.settings.loss_scale or self.settings.default_loss_scale)
        of_quantiles = weight / scale * quantile_loss(quantiles, batch["target"], self.quantiles)
        mean = self._mean_in_scales(mean_output, center / scale)
        with torch.no_grad():
            limit = torch.div(self._max_error, size).clamp(min=MAX_ERROR)
            error = torch.addcdiv(mean, batch["target"], scale, value=-1).clamp(-limit, limit)

        if self.settings.loss in ("quantile", "mae"):
            loss, degree, objective = of_quantiles, 1.0, of_quantiles
            if self.settings.loss == "mae":
                median = quantiles[..., self.settings.quantiles.index(MEDIAN)]
                loss = weight / scale * (median - batch["target"]).abs()
                objective = loss + _QUANTILE_SHARE * of_quantiles
            # The weight depends only on the history, so this gradient is 0 on average where the mean is right.
            objective = objective + _MEAN_SHARE * weight * error * mean_output
        else:
            loss, degree = self._loss_of_mean(mean, mean.detach() - error, dispersion, scale, weight)
            objective = loss + _QUANTILE_SHARE * of_quantiles
        return _WithGradientOf.apply(loss * self._loss_unit**degree, objective)

    def _split(self, outputs: Tensor, batch: Batch) -> list[Tensor]:
        """Take the outputs apart into the quantiles in the user's units, and each further output [window, horizon]."""
        count = len(self.settings.quantiles)
        quantiles, *others = outputs.split([count] + [1] * (outputs.shape[-1] - count), dim=-1)
        return [in_users_units(quantiles, batch, self.transformation), *(each.squeeze(-1) for each in others)]

    def _mean_in_scales(self, output: Tensor, center: Tensor) -> Tensor:
        """An output of 0 gives the `center`. Where the mean must be positive, a small one changes by a factor."""
        if not self.domain.is_non_negative:
            return center + output
        center = center.clamp(min=_LOWEST_START)
        inverse_softplus = center + torch.log(-torch.expm1(-center))
        return nn.functional.softplus(inverse_softplus + output)

    def _loss_of_mean(
        self, mean: Tensor, outcome: Tensor, dispersion: list[Tensor], scale: Tensor, weight: Tensor
    ) -> tuple[Tensor, float]:
        """Score a mean against an outcome, both in scales. Also return the power of the target's unit in that loss."""
        if self.settings.loss == "mse":
            return (weight * (mean - outcome)) ** 2, 2.0
        mean, outcome = mean + _TINY, outcome.clamp(min=0)
        if self.settings.loss == "tweedie":
            degree = 2 - self.settings.tweedie_power
            return weight**degree * tweedie_deviance(mean, outcome, self.settings.tweedie_power), degree
        counts_per_scale = scale / (self.domain.count_unit or 1.0)
        excess_variance = nn.functional.softplus(dispersion[0].double()) + _TINY**0.5
        return weight * negative_binomial_loss(mean * counts_per_scale, outcome * counts_per_scale, excess_variance), 0


def tweedie_deviance(mean: Tensor, outcome: Tensor, power: float) -> Tensor:
    """Compute the Tweedie deviance of each point, for a power between 1 and 2."""
    of_outcome = outcome ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (of_outcome - outcome * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power))


def negative_binomial_loss(mean: Tensor, outcome: Tensor, dispersion: Tensor) -> Tensor:
    """Compute the negative log-likelihood of each count, whose variance is mean + dispersion · mean²."""
    logits = torch.log(dispersion * mean)
    distribution = torch.distributions.NegativeBinomial(1 / dispersion, logits=logits, validate_args=False)
    log_likelihood: Tensor = distribution.log_prob(outcome)
    return -log_likelihood
