"""The settings of `model.kind: tide`."""

from typing import Any, ClassVar

from pydantic import model_validator

from raypipe.job.model import MeanAndQuantileSettings
from raypipe.job.values import Dropout, NonNegativeCount, PositiveCount
from raypipe.models.stock.settings import StockSettings, without_fixed_keys

_FIXED_KEYS = {
    "use_layer_norm": (False, "pytorch-forecasting then normalises its one output to a constant, and learns no input"),
}


class Settings(MeanAndQuantileSettings, StockSettings):
    """Sets up TiDE, with the names that pytorch-forecasting gives its arguments."""

    hidden_size: PositiveCount = 128
    """The width of the encoder and the decoder."""
    num_encoder_layers: PositiveCount = 2
    """The number of residual blocks in the encoder."""
    num_decoder_layers: PositiveCount = 2
    """The number of residual blocks in the decoder."""
    decoder_output_dim: PositiveCount = 16
    """The number of values that the decoder gives for each step of the horizon."""
    temporal_width_future: NonNegativeCount = 4
    """The width to which each step's known inputs are projected. With 0 they are used as they are."""
    temporal_hidden_size_future: PositiveCount = 32
    """The hidden width of that projection."""
    temporal_decoder_hidden: PositiveCount = 32
    """The hidden width of the last block, which forecasts each step."""
    dropout: Dropout = 0.1
    """The dropout rate."""

    takes_unknown_inputs: ClassVar[bool] = False
    train_defaults: ClassVar[dict[str, Any]] = {"average_weights": True, "learning_rate": 0.001}

    @model_validator(mode="before")
    @classmethod
    def _accept_fixed_keys(cls, given: Any) -> Any:
        return without_fixed_keys(given, _FIXED_KEYS)
