"""The job's `model` section. Each kind of model adds its own keys in a subclass."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from raypipe.job.data import DataSettings, Layout
from raypipe.job.section import Section
from raypipe.job.train import TrainSettings
from raypipe.job.values import require_distinct
from raypipe.job.window import WindowSettings

Loss = Literal["quantile", "negative_binomial", "tweedie", "mse", "mae"]
LossScale = Literal["balanced", "units", "free"]

DEFAULT_QUANTILES = [0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98]


def _check_and_sort_quantiles(quantiles: list[float]) -> list[float]:
    if 0.5 not in quantiles:
        raise ValueError("it lacks the median, which is the point forecast. Add 0.5.")
    return sorted(require_distinct(quantiles))


Quantiles = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], AfterValidator(_check_and_sort_quantiles)]


class ModelSettings(Section):
    """Holds the keys under `model`, as plain data. What a kind does with them is in its `ModelKind`."""

    kind: str

    layouts: ClassVar[tuple[Layout, ...]] = ("long", "wide", "rows")
    """The values of `data.layout` that this kind accepts."""
    train_defaults: ClassVar[dict[str, Any]] = {}
    """This kind's own defaults for keys under `train`."""
    prefers_window_normalization: ClassVar[bool] = False
    """Whether `data.normalize` defaults to `window` where the history is long enough."""
    takes_inputs: ClassVar[bool] = True
    """Whether it sees other columns than the target. If not, `raypipe init` gives it none."""
    takes_unknown_inputs: ClassVar[bool] = True
    """Whether it can have inputs that only the history has, beside the target. If not, `raypipe init` gives it none."""
    takes_derived_inputs: ClassVar[bool] = False
    """Whether raypipe adds inputs where the data calls for them: earlier seasons, and a flag for missing targets."""
    takes_several_targets: ClassVar[bool] = False
    """Whether it can forecast several targets of a series. `Model` describes their batches."""

    def as_given(self) -> dict[str, Any]:
        """Return the keys and values from which an equal section can be made. Python objects stay objects."""
        return self.model_dump()

    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        """Raise ValueError, with the cause and the fix, if the job's other sections do not suit this kind."""


class MeanAndQuantileSettings(ModelSettings):
    """Holds the keys of the kinds that forecast a mean beside their quantiles."""

    quantiles: Quantiles = DEFAULT_QUANTILES
    """The quantiles to forecast. They must include 0.5, the median, which is the point forecast."""
    loss: Loss = "quantile"
    """The [loss](demand.md#losses) that leads training, and that validation reports. With each of them, a forecast has
    both the quantiles and the mean.

    - `quantile`: choose it if the quantiles matter most, or if in doubt.
    - `negative_binomial`: the likelihood of counts. Choose it to put the mean of counts first.
    - `tweedie`: the Tweedie deviance. Choose it to put the mean of amounts with many zeros first.
    - `mse`: the squared error of the mean. Choose it if you are judged by RMSE.
    - `mae`: the absolute error of the median. Choose it if you are judged by MAE or WAPE.
    """
    loss_scale: LossScale | None = None
    """How much a large series counts in the loss. By default it is `balanced` for a TFT, and `free` for `patch`.

    - `balanced`: more than a small one, up to a limit. Choose it so that no single series can spoil the rest.
    - `units`: in proportion to its size, since the loss is in the target's units. Choose it if large series matter
      most.
    - `free`: as much as a small one. Choose it if you are judged by a scaled error such as MASE.
    """
    tweedie_power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    """The power of `loss: tweedie`. Near 1 it is like a Poisson loss, and near 2 like a gamma loss."""

    default_loss_scale: ClassVar[LossScale] = "balanced"
