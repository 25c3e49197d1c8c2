"""The stock NHiTS, fed from raypipe's batches."""

from typing import Any

import torch
from pytorch_forecasting import NHiTS, QuantileLoss
from torch import Tensor, nn
from typing_extensions import override

from raypipe.models.mean.base_kind import count_outputs
from raypipe.models.mean.network import MeanAndQuantileModel
from raypipe.models.nhits.settings import Settings
from raypipe.models.saved import SavedModel
from raypipe.models.stock.adapter import Adapter
from raypipe.models.stock.building import build, stock_weights
from raypipe.models.stock.description import Description
from raypipe.models.tensors import Batch

_STOCK_KEYS = {
    *("hidden_size", "static_hidden_size", "n_blocks", "shared_weights", "pooling_sizes", "downsample_frequencies"),
    *("pooling_mode", "interpolation_mode", "naive_level", "activation", "initialization", "dropout"),
}
_MAX_CODES_FOR_PRODUCT = 32


def _build(description: Description, settings: Settings, outputs: int, saved: SavedModel | None = None) -> Any:
    window = description.job.window
    return build(
        NHiTS,
        description,
        saved,
        context_length=window.max_encoder_length,
        prediction_length=window.max_prediction_length,
        output_size=outputs,
        loss=QuantileLoss(settings.quantiles),
        **settings.model_dump(include=_STOCK_KEYS),
    )


def to_stock_model(description: Description, settings: Settings, saved: SavedModel) -> Any:
    """Build the stock model with the trained weights. It has the outputs for the quantiles, which come first."""
    model = _build(description, settings, len(settings.quantiles), saved)
    weights = stock_weights(saved)
    model.load_state_dict({name: weights[name][: len(wanted)] for name, wanted in model.state_dict().items()})
    return model


class Network(MeanAndQuantileModel):
    """Holds the stock model, and computes its forecast without the parts that only its plots need.

    The stock `forward` also embeds the static inputs anew for each step, and keeps every block's outputs.
    """

    def __init__(self, description: Description, settings: Settings) -> None:
        super().__init__(description.job, settings, description.encoders)
        self.adapter = Adapter(description)
        self.stock = _build(description, settings, count_outputs(description.job))
        for module in self.stock.modules():
            if isinstance(module, nn.Dropout):  # that of the static inputs has a fixed rate of 0.5
                module.p = settings.dropout

    @override
    def forward(self, batch: Batch) -> Tensor:
        batch = self.adapter.prepare(batch)
        names = self.stock.hparams
        past = self._embed(batch["past_cat"], names.time_varying_categoricals_encoder)
        future = self._embed(batch["future_cat"], names.time_varying_categoricals_decoder)
        static = self._embed(batch["static_cat"], names.static_categoricals)
        past_inputs = torch.cat([*past, *self.adapter.past_reals(batch)], dim=-1)
        future_inputs = torch.cat([*future, self.adapter.future_reals(batch)], dim=-1)
        static_inputs = torch.cat([*static, self.adapter.static_reals(batch)], dim=-1)

        residuals = batch["past_target"][..., None]  # [window, history, 1]
        forecast = residuals[:, -1:] * names.naive_level
        for block in self.stock.model.blocks:
            backcast, block_forecast = block(residuals, past_inputs, future_inputs, static_inputs)
            residuals = residuals - backcast
            forecast = forecast + block_forecast
        return forecast

    def _embed(self, codes: Tensor, names: list[str]) -> list[Tensor]:
        return [_look_up(self.stock.embeddings[name], codes[..., column]) for column, name in enumerate(names)]


def _look_up(embedding: nn.Embedding, codes: Tensor) -> Tensor:
    """Embed the codes. For a few labels that is a product of matrices, whose backward pass is much faster."""
    vectors: Tensor
    if embedding.num_embeddings > _MAX_CODES_FOR_PRODUCT:
        vectors = embedding(codes.long())
    else:
        one_hot = torch.eye(embedding.num_embeddings, device=codes.device)
        one_hot[0, 0] = 0  # so that the vector of an unseen label stays zero
        vectors = nn.functional.embedding(codes.long(), one_hot) @ embedding.weight
    return vectors
