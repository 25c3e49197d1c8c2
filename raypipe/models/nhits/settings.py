"""The settings of `model.kind: nhits`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator
from typing_extensions import override

from raypipe.job.data import DataSettings
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.job.train import TrainSettings
from raypipe.job.values import Dropout, PositiveCount
from raypipe.job.window import WindowSettings
from raypipe.models.stock.settings import StockSettings, without_fixed_keys

_NO_EFFECT = "pytorch-forecasting's NHiTS ignores it"
_FIXED_KEYS = {
    "n_layers": (2, _NO_EFFECT),
    "batch_normalization": (False, _NO_EFFECT),
    "backcast_loss_ratio": (0, "raypipe scores only the horizon"),
}


class Settings(MeanAndQuantileSettings, StockSettings):
    """Sets up N-HiTS, with the names that pytorch-forecasting gives its arguments."""

    hidden_size: PositiveCount = 512
    """The width of the two hidden layers of each block."""
    static_hidden_size: PositiveCount | None = None
    """The width to which each block encodes the static inputs. By default it is `hidden_size`."""
    n_blocks: Annotated[list[PositiveCount], Field(min_length=1)] = [1, 1, 1]
    """The number of blocks in each stack."""
    shared_weights: bool = True
    """Whether the blocks of a stack share their weights."""
    pooling_sizes: list[PositiveCount] | None = None
    """How many steps of the history each stack pools into one. By default they fall from half the horizon to 1."""
    downsample_frequencies: list[PositiveCount] | None = None
    """How many steps of the horizon each stack forecasts with one value. By default they follow `pooling_sizes`."""
    pooling_mode: Literal["max", "average"] = "max"
    """How steps are pooled."""
    interpolation_mode: Literal["linear", "nearest"] = "linear"
    """How a stack's values are spread over the horizon."""
    naive_level: bool = True
    """Whether the forecast starts from the last value of the history."""
    activation: Literal["ReLU", "Softplus", "Tanh", "SELU", "LeakyReLU", "PReLU", "Sigmoid"] = "ReLU"
    """The activation function."""
    initialization: Literal[
        "lecun_normal", "orthogonal", "he_uniform", "he_normal", "glorot_uniform", "glorot_normal"
    ] = "lecun_normal"
    """How the first weights are drawn."""
    dropout: Dropout = 0.0
    """The dropout rate of the hidden layers and of the static inputs."""

    train_defaults: ClassVar[dict[str, Any]] = {"average_weights": True, "learning_rate": 0.001}

    @model_validator(mode="before")
    @classmethod
    def _accept_fixed_keys(cls, given: Any) -> Any:
        return without_fixed_keys(given, _FIXED_KEYS)

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        super().check(data, window, train)
        for key in ("pooling_sizes", "downsample_frequencies"):
            values = getattr(self, key)
            if values is not None and len(values) != len(self.n_blocks):
                raise ValueError(
                    f"model.{key} has {len(values)} entries, and model.n_blocks has {len(self.n_blocks)}. "
                    "Give one for each stack."
                )
