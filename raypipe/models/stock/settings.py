"""The settings that N-HiTS, TiDE and DeepAR have in common."""

from typing import Any, ClassVar

from typing_extensions import override

from raypipe.job.data import CATEGORICAL_ROLES, DataSettings, lag_name
from raypipe.job.inputs import Inputs
from raypipe.job.model import ModelSettings
from raypipe.job.train import TrainSettings
from raypipe.job.values import PositiveCount
from raypipe.job.window import WindowSettings


class StockSettings(ModelSettings):
    """Holds the keys that say what a model of pytorch-forecasting gets as inputs."""

    embedding_sizes: dict[str, PositiveCount] = {}
    """The width of the embedding of each categorical input that you name, such as `{store: 12}`. The others get a
    width from their number of labels.
    """
    add_target_scales: bool = True
    """Whether the target's centre and scale are inputs. They are not if `data.normalize` is `none`."""

    prefers_window_normalization: ClassVar[bool] = True
    takes_derived_inputs: ClassVar[bool] = True
    train_defaults: ClassVar[dict[str, Any]] = {"average_weights": True}

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        if data.target_version == 1:
            raise ValueError(f"model.kind: {self.kind} does not support data.target_version: 1. Remove that key.")
        check_embedding_names(self.embedding_sizes, data)
        if not self.takes_unknown_inputs:
            check_all_inputs_known(self.kind, data, window)


def check_embedding_names(widths: dict[str, int], data: DataSettings) -> None:
    """Raise ValueError if `model.embedding_sizes` names a column that has no embedding."""
    categoricals = [column for role in CATEGORICAL_ROLES for column in getattr(data, role)]
    categoricals += [data.our_name(feature) for feature in data.calendar_features]
    categoricals += [lag_name(column, lag) for column in categoricals for lag in data.lags.get(column, [])]
    for column in widths:
        if column not in categoricals:
            raise ValueError(f"model.embedding_sizes names {column!r}, which is not a categorical input.")


def check_all_inputs_known(kind: str, data: DataSettings, window: WindowSettings) -> None:
    """Raise ValueError if the job has an input, other than the target, that is not known for the horizon."""
    unknown = Inputs.of(data).unknown
    if unknown:
        raise ValueError(
            f"model.kind: {kind} needs each input for the horizon too, and these are not known there: "
            f"{', '.join(unknown)}. Remove them from data.time_varying_unknown_*, or choose nhits or tft."
        )
    horizon = window.max_prediction_length
    shortest_lag = min(data.lags.get(data.target_column, []), default=horizon)
    if shortest_lag < horizon:
        raise ValueError(
            f"model.kind: {kind} needs each input for the horizon too, and the target's lag of {shortest_lag} is not "
            f"known there. Keep only data.lags of at least {horizon}, or choose nhits or tft."
        )


def without_fixed_keys(given: Any, fixed: dict[str, tuple[Any, str]]) -> Any:
    """Drop the stock arguments that can have only one value here. `fixed` has that value, and the reason for it."""
    if not isinstance(given, dict):
        return given
    for key, (value, reason) in fixed.items():
        if given.get(key, value) != value:
            raise ValueError(f"{key} can only be {str(value).lower()}, since {reason}. Remove it.")
    return {key: value for key, value in given.items() if key not in fixed}
