"""The settings of `model.kind: xgboost` on a table."""

from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, JsonValue
from typing_extensions import override

from raypipe.job.data import DataSettings, Layout
from raypipe.job.labels import LabelModelSettings, loss_for_numbers_error
from raypipe.job.model import ModelSettings
from raypipe.job.train import TrainSettings
from raypipe.job.window import WindowSettings

# The parameters of xgboost that a job sets in another section, and the key that sets each.
_SET_ELSEWHERE = {
    **dict.fromkeys(("eta", "learning_rate"), "train.learning_rate"),
    **dict.fromkeys(("n_estimators", "num_boost_round"), "train.max_steps"),
    **dict.fromkeys(("seed", "random_state"), "train.seed"),
    **dict.fromkeys(("nthread", "n_jobs"), "scale.cpus_per_worker"),
    "early_stopping_rounds": "validation.patience",
    "device": "scale.use_gpu",
}
_ONLY_FOR_TWO_CLASSES = ("monotone_constraints", "scale_pos_weight")


class Settings(LabelModelSettings):
    """Holds xgboost's own parameters, which are all the keys under `model` other than `kind`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    booster: Literal["gbtree"] = "gbtree"
    tree_method: Literal["hist"] = "hist"

    layouts: ClassVar[tuple[Layout, ...]] = ("table",)
    train_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.3, "max_steps": 100}

    @property
    @override
    def asks_for_classes(self) -> bool:
        # `binary:logistic`, and `multi:softmax` with `num_class`, also train on a target of numbers.
        given = self.model_extra or {}
        objective = given.get("objective")
        return objective == "multi:softprob" or (objective == "multi:softmax" and "num_class" not in given)

    @override
    def for_classes(self, target: str) -> Self:
        given = self.model_extra or {}
        objective = given.get("objective")
        if objective in (None, "multi:softmax", "multi:softprob"):  # softmax trains the same trees
            if key := next((key for key in _ONLY_FOR_TWO_CLASSES if key in given), None):
                raise ValueError(
                    f"model.{key} does not work with multi:softprob. Remove it, or for two classes "
                    f"set model.objective: binary:logistic and list {target!r} in data.categoricals."
                )
            return self.model_copy(update={"objective": "multi:softprob"})
        if objective != "binary:logistic":
            raise loss_for_numbers_error(f"model.objective: {objective}", target, "binary:logistic or multi:softprob")
        return self

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        check_any_layout(self, train)
        signs = (self.model_extra or {}).get("monotone_constraints")
        for name in data.categoricals:
            if isinstance(signs, dict) and signs.get(name):
                raise ValueError(f"model.monotone_constraints has {name!r}, whose labels have no order. Remove it.")


def check_any_layout(settings: ModelSettings, train: TrainSettings) -> None:
    """Raise ValueError for a key that suits xgboost neither on a table nor on series."""
    for key in settings.model_extra or {}:
        if key in _SET_ELSEWHERE:
            raise ValueError(f"model.{key} is {_SET_ELSEWHERE[key]} in a job. Move it there.")
    if train.audit:
        raise ValueError("xgboost has no batches to audit. Remove train.audit.")
