"""The settings of `model.kind: tft`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator
from typing_extensions import override

from raypipe.job import Job
from raypipe.job.data import CATEGORICAL_ROLES, DataSettings, lag_name
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.job.section import Affects, Tag
from raypipe.job.train import TrainSettings
from raypipe.job.values import Dropout, PositiveCount
from raypipe.job.window import WindowSettings

_STOCK_HIDDEN_CONTINUOUS_SIZE = 8


class Settings(MeanAndQuantileSettings):
    """Sets up the Temporal Fusion Transformer, with the names that pytorch-forecasting gives its arguments."""

    hidden_size: Annotated[PositiveCount, Tag.DEFAULT_CHANGED] = 32
    """The width of the network. pytorch-forecasting's default is 16."""
    hidden_continuous_size: Annotated[PositiveCount, Tag.DEFAULT_CHANGED] = 16
    """The width at which each numeric input is processed. If you give `hidden_size`, the default is
    pytorch-forecasting's 8.
    """
    attention_head_size: PositiveCount = 4
    """The number of attention heads."""
    lstm_layers: PositiveCount = 1
    """The number of LSTM layers."""
    dropout: Dropout = 0.1
    """The dropout rate. Unless it is 0, training also [hides the ids of short series](demand.md#short-series)."""
    embedding_sizes: dict[str, PositiveCount] = {}
    """The width of the embedding of each categorical input that you name, such as `{store: 12}`. The others get a
    width from their number of labels.
    """
    share_single_variable_networks: bool = False
    """Whether the encoder and the decoder share the network that processes each input."""
    causal_attention: bool = True
    """Whether each step of the horizon attends only to earlier steps."""
    add_relative_time_idx: bool = True
    """Whether each step's distance from the origin is an input."""
    add_target_scales: bool = True
    """Whether the target's centre and scale are inputs. They are not if `data.normalize` is `none`."""
    add_encoder_length: bool = True
    """Whether the length of the history is an input. It is one only if that length can vary."""
    forward: Annotated[Literal["tuned", "stock"], Affects.NOTHING] = "tuned"
    """Which implementation of the forward pass runs. [Both compute the same function](speed.md).

    - `tuned`: raypipe's own. Choose it for speed.
    - `stock`: pytorch-forecasting's. Choose it to compare with that library's own code.
    """

    prefers_window_normalization: ClassVar[bool] = True
    takes_derived_inputs: ClassVar[bool] = True
    takes_several_targets: ClassVar[bool] = True
    train_defaults: ClassVar[dict[str, Any]] = {"average_weights": True}

    @model_validator(mode="before")
    @classmethod
    def _use_stock_default_with_given_size(cls, given: Any) -> Any:
        """Let a job that gives `hidden_size` build the same network as pytorch-forecasting does for that size."""
        if isinstance(given, dict) and "hidden_size" in given:
            return {"hidden_continuous_size": _STOCK_HIDDEN_CONTINUOUS_SIZE} | given
        return given

    @staticmethod
    def of(job: Job) -> "Settings":
        """Return the `model` section of a job that is known to train a TFT."""
        assert isinstance(job.model, Settings)
        return job.model

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        if self.attention_head_size > self.hidden_size:
            raise ValueError("model.attention_head_size, the number of heads, is above model.hidden_size. Lower it.")
        categoricals = [column for role in CATEGORICAL_ROLES for column in getattr(data, role)]
        categoricals += [data.our_name(feature) for feature in data.calendar_features]
        categoricals += [lag_name(column, lag) for column in categoricals for lag in data.lags.get(column, [])]
        for column in self.embedding_sizes:
            if column not in categoricals:
                raise ValueError(f"model.embedding_sizes names {column!r}, which is not a categorical input.")
