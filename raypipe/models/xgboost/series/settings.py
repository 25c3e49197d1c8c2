"""The settings of `model.kind: xgboost` on series."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, JsonValue
from typing_extensions import override

from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.model import DEFAULT_QUANTILES, LossScale, ModelSettings, Quantiles
from raypipe.job.train import TrainSettings
from raypipe.job.values import PositiveCount
from raypipe.job.window import WindowSettings
from raypipe.models.xgboost.settings import check_any_layout

OWN_KEYS = {"quantiles", "loss_scale", "max_rows", "max_static_labels"}  # the other keys are xgboost's
_WITH_LOG_LINK = ("reg:tweedie", "count:poisson")


class SeriesSettings(ModelSettings):
    """Holds the keys of trees on series. Any other key under `model` is a parameter of xgboost."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    quantiles: Quantiles = DEFAULT_QUANTILES
    """The quantiles to forecast. They must include 0.5, the median, which is the point forecast. Each adds a tree to
    every round.
    """
    objective: Literal["auto", "reg:tweedie", "count:poisson", "reg:squarederror", "reg:pseudohubererror"] = "auto"
    """What the trees of the mean minimise. `auto` is `reg:tweedie` if the lowest training target is 0, as that of
    sales is, and otherwise `reg:squarederror`.
    """
    loss_scale: LossScale = "balanced"
    """How much a large series counts in the loss: `balanced`, `units` or `free`, as for a TFT."""
    max_rows: Annotated[PositiveCount, Field(ge=100)] = 3_000_000
    """The most [points](trees.md#the-sample) to train on. Time and memory follow it."""
    max_static_labels: PositiveCount = 100
    """A static categorical with more labels than this is no feature, since the trees would learn each label's noise."""
    max_depth: Annotated[int, Field(ge=0)] = 8
    """xgboost's greatest depth of a tree."""
    min_child_weight: Annotated[float, Field(ge=0)] = 50
    """xgboost's least weight in a leaf, which is about its number of points."""
    colsample_bytree: Annotated[float, Field(gt=0, le=1)] = 0.7
    """xgboost's share of the features that each tree may use."""
    booster: Literal["gbtree"] = "gbtree"
    """xgboost's booster."""
    tree_method: Literal["hist"] = "hist"
    """xgboost's method, which is the one that works in external memory."""

    train_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.1, "max_steps": 150}
    takes_derived_inputs: ClassVar[bool] = True

    @classmethod
    def of(cls, job: Job) -> Self:
        """Return the job's `model` section, which must be of this class."""
        assert isinstance(job.model, cls)
        return job.model

    def objective_for(self, profile: TargetProfile) -> str:
        """Resolve `objective` by what the training targets were."""
        if self.objective != "auto":
            return self.objective
        return "reg:tweedie" if profile.lowest == 0 else "reg:squarederror"

    def has_log_link(self, profile: TargetProfile) -> bool:
        """Tell whether the trees of the mean multiply, and so need targets of 0 or more."""
        return self.objective_for(profile) in _WITH_LOG_LINK

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        check_any_layout(self, train)
        if "quantile_alpha" in (self.model_extra or {}):
            raise ValueError("model.quantile_alpha is model.quantiles on series. Rename it.")
        if data.target_version == 1:
            raise ValueError("xgboost on series needs data.target_version: 2. Remove that key.")
