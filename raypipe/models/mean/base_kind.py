"""The base class of the `ModelKind` of the TFT and of the patch model."""

from typing import TypeVar

from typing_extensions import override

from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import Job
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.models.kind import ModelKind
from raypipe.models.losses import require_non_negative_targets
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
        if self.settings.loss in ("negative_binomial", "tweedie"):
            require_non_negative_targets(f"model.loss: {self.settings.loss}", self.job.data, profile)
