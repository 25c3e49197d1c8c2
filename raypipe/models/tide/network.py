"""The stock TiDEModel, fed from raypipe's batches.

The stock model has one output for each step. Here the layers that end in that output are wider, to give the
quantiles and the mean. The export keeps their rows for the median.
"""

from typing import Any

from pytorch_forecasting import MAE, TiDEModel
from torch import Tensor, nn
from typing_extensions import override

from raypipe.models.mean.base_kind import count_outputs
from raypipe.models.mean.network import MeanAndQuantileModel
from raypipe.models.output import MEDIAN
from raypipe.models.saved import SavedModel
from raypipe.models.stock.adapter import Adapter
from raypipe.models.stock.building import build, stock_weights
from raypipe.models.stock.description import Description
from raypipe.models.tensors import Batch
from raypipe.models.tide.settings import Settings

_STOCK_KEYS = {
    *("hidden_size", "num_encoder_layers", "num_decoder_layers", "decoder_output_dim", "temporal_width_future"),
    *("temporal_hidden_size_future", "temporal_decoder_hidden", "dropout"),
}
_LAST_LAYERS = ("model.temporal_decoder.dense.2", "model.temporal_decoder.skip", "model.lookback_skip")


def _build(description: Description, settings: Settings, saved: SavedModel | None = None) -> Any:
    window = description.job.window
    return build(
        TiDEModel,
        description,
        saved,
        input_chunk_length=window.max_encoder_length,
        output_chunk_length=window.max_prediction_length,
        loss=MAE(),
        **settings.model_dump(include=_STOCK_KEYS),
    )


def to_stock_model(description: Description, settings: Settings, saved: SavedModel) -> Any:
    """Build the stock model with the trained weights. It forecasts the median."""
    model, weights = _build(description, settings, saved), stock_weights(saved)
    median_rows = slice(settings.quantiles.index(MEDIAN), None, count_outputs(description.job))
    for layer in _LAST_LAYERS:
        for name in (f"{layer}.weight", f"{layer}.bias"):
            weights[name] = weights[name][median_rows]
    model.load_state_dict(weights)
    return model


class Network(MeanAndQuantileModel):
    """Holds the stock model, with wider last layers."""

    def __init__(self, description: Description, settings: Settings) -> None:
        super().__init__(description.job, settings, description.encoders)
        self.adapter = Adapter(description)
        self.stock = _build(description, settings)
        self.outputs = count_outputs(description.job)
        for name in _LAST_LAYERS:
            narrow = self.stock.get_submodule(name)
            self.stock.set_submodule(name, nn.Linear(narrow.in_features, narrow.out_features * self.outputs))

    @override
    def forward(self, batch: Batch) -> Tensor:
        prediction: Tensor = self.stock(self.adapter(self.adapter.prepare(batch)))["prediction"]
        # The stock model only views its [window, horizon, output] as rows of one horizon, so the order is intact.
        return prediction.reshape(len(batch["past_target"]), -1, self.outputs)
