"""The base class of the `ModelKind` of the TFT and of the patch model."""

from typing import TypeVar

from typing_extensions import override

from raypipe.dataset.target.profile import TargetDomain, TargetProfile
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.models.kind import ModelKind
from raypipe.models.output import Output

Settings = TypeVar("Settings", bound=MeanAndQuantileSettings)


def count_outputs(job: Job) -> int:
    """Count the outputs for each step and target: the quantiles, the mean, and a negative binomial's dispersion."""
    assert isinstance(job.model, MeanAndQuantileSettings)
    return len(job.model.quantiles) + (job.data.target_version > 1) + (job.model.loss == "negative_binomial")


class MeanAndQuantileKind(ModelKind[Settings]):
    """A kind whose network is a `MeanAndQuantileModel`."""

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles, has_mean=self.job.data.target_version > 1)

    @override
    def require_suitable_target(self, profile: TargetProfile) -> None:
        loss = self.settings.loss
        if loss not in ("negative_binomial", "tweedie"):
            return
        for target, own in zip(self.job.data.target_columns, profile.by_target(), strict=True):
            if own.lowest < 0:
                raise InputError(
                    f"model.loss: {loss} needs targets of 0 or more, and {target!r} goes down to {own.lowest:g}. "
                    "Choose another loss, or clip the target at 0."
                )
            if not TargetDomain.of(self.job.data.domain, own).is_non_negative:
                raise InputError(
                    f"model.loss: {loss} gives no negative forecast. Remove data.domain, or change the loss."
                )
