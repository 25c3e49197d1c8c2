"""The settings of `model.kind: deepar`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field
from typing_extensions import override

from raypipe.job.data import DataSettings
from raypipe.job.model import DEFAULT_QUANTILES, Quantiles
from raypipe.job.section import Affects
from raypipe.job.train import TrainSettings
from raypipe.job.values import Dropout, PositiveCount
from raypipe.job.window import WindowSettings
from raypipe.models.stock.settings import StockSettings

SampleCount = Annotated[int, Field(ge=2, le=100_000)]


class Settings(StockSettings):
    """Sets up DeepAR, with the names that pytorch-forecasting gives its arguments."""

    quantiles: Quantiles = DEFAULT_QUANTILES
    """The quantiles to forecast. They must include 0.5, the median, which is the point forecast."""
    loss: Literal["normal", "negative_binomial"] = "normal"
    """The distribution of each step, whose likelihood leads training.

    - `normal`: choose it unless the target is a small count.
    - `negative_binomial`: choose it for small counts, such as the daily sales of one product in one shop.
    """
    cell_type: Literal["LSTM", "GRU"] = "LSTM"
    """The kind of recurrent network."""
    hidden_size: PositiveCount = 32
    """The width of the network. pytorch-forecasting's default is 10."""
    rnn_layers: PositiveCount = 2
    """The number of recurrent layers."""
    dropout: Dropout = 0.1
    """The dropout rate between those layers."""
    n_samples: Annotated[SampleCount, Affects.NOTHING] = 100
    """The number of paths that a forecast draws, and takes its quantiles and its mean from."""
    n_validation_samples: SampleCount = 20
    """The number of paths that validation draws for each window."""

    takes_unknown_inputs: ClassVar[bool] = False

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        super().check(data, window, train)
        if window.max_encoder_length < 2:
            raise ValueError("model.kind: deepar needs a window.max_encoder_length of at least 2. Raise it.")
        if self.loss == "negative_binomial" and data.transformation != "none":
            raise ValueError("model.loss: negative_binomial models the counts themselves. Remove data.transformation.")
