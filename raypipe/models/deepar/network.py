"""The stock DeepAR, fed from raypipe's batches."""

from typing import Any

import torch
from pytorch_forecasting import DeepAR, NegativeBinomialDistributionLoss, NormalDistributionLoss
from torch import Tensor
from typing_extensions import override

from raypipe.models.deepar.distributions import Distribution, NegativeBinomial, Normal, path_levels
from raypipe.models.deepar.settings import Settings
from raypipe.models.saved import SavedModel
from raypipe.models.stock.adapter import Adapter
from raypipe.models.stock.building import build, stock_weights
from raypipe.models.stock.description import Description
from raypipe.models.tensors import Batch, Model, in_users_units, quantile_loss, weighted_totals

_STOCK_KEYS = {"cell_type", "hidden_size", "rnn_layers", "dropout"}
_PATHS_AT_ONCE = 4096  # over all windows; this bounds the memory of a forecast


def _build(description: Description, settings: Settings, saved: SavedModel | None = None) -> Any:
    loss_class = NormalDistributionLoss if settings.loss == "normal" else NegativeBinomialDistributionLoss
    return build(
        DeepAR,
        description,
        saved,
        target=description.variables.target,
        loss=loss_class(quantiles=settings.quantiles),
        **settings.model_dump(include=_STOCK_KEYS),
    )


def to_stock_model(description: Description, settings: Settings, saved: SavedModel) -> Any:
    """Build the stock model with the trained weights."""
    model = _build(description, settings, saved)
    model.load_state_dict(stock_weights(saved))
    return model


class Network(Model):
    """Holds the stock model. It learns to forecast one step from the true ones before, and forecasts by drawing paths.

    Validation scores such forecasts by the quantile loss, so that only training sees targets of the horizon.
    """

    quantiles: Tensor  # [quantile]: the levels

    def __init__(self, description: Description, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.transformation = description.job.data.transformation
        self.typical_scale = description.encoders.typical_scale
        self.distribution: Distribution = Normal() if settings.loss == "normal" else NegativeBinomial()
        self.adapter = Adapter(description)
        self.stock = _build(description, settings)
        self.target_column = self.stock.hparams.x_reals.index(description.variables.target)
        self.register_buffer("quantiles", torch.tensor(settings.quantiles, dtype=torch.float64), persistent=False)

    @override
    def totals(self, batch: Batch) -> Tensor:
        if not self.training:
            quantiles = self._forecast(batch, self.settings.n_validation_samples)[..., :-1]
            size = batch["target_scale"][:, 1:] / self.typical_scale  # each series counts alike, as in training
            return weighted_totals(quantile_loss(quantiles, batch["target"], self.quantiles) / size, batch["weight"])
        batch = self.adapter.prepare(batch)
        outputs, _ = self.stock.decode_all(*self._encode(batch, teacher_forcing=True))
        losses = self.distribution.loss(outputs, batch["scaled_target"], batch["target"], batch["scale"][:, 1:])
        return weighted_totals(losses, batch["weight"])

    @override
    def predict(self, batch: Batch) -> Tensor:
        return self._forecast(batch, self.settings.n_samples)

    def _encode(self, batch: Batch, teacher_forcing: bool = False) -> tuple[Tensor, Any]:
        """Return the decoder's inputs [window, horizon, input], and the state of the network after the history."""
        inputs = self.adapter(batch, teacher_forcing)
        if self.adapter.history_varies:
            state = self.stock.encode(inputs)
        else:  # the same without packed sequences, which are slow on a CPU
            _, state = self.stock.rnn(self.stock.construct_input_vector(inputs["encoder_cat"], inputs["encoder_cont"]))
        last_target = batch["past_target"].gather(1, batch["past_length"][:, None].long() - 1)
        return self.stock.construct_input_vector(inputs["decoder_cat"], inputs["decoder_cont"], last_target), state

    def _forecast(self, batch: Batch, paths: int) -> Tensor:
        """Forecast [window, horizon, value] in the user's units: the quantiles, and then the mean."""
        batch = self.adapter.prepare(batch)
        windows, horizon, _ = batch["future_real"].shape
        levels = path_levels(paths, horizon).to(self.quantiles.device)
        size = max(_PATHS_AT_ONCE // paths, 1)
        forecasts = []
        for start in range(0, windows, size):
            piece = {key: values[start : start + size] for key, values in batch.items()}
            drawn = in_users_units(self._draw_paths(piece, levels), piece, self.transformation)
            quantiles = drawn.quantile(self.quantiles, dim=-1).permute(1, 2, 0)
            forecasts.append(torch.cat([quantiles, drawn.mean(dim=-1, keepdim=True)], dim=-1))
        return torch.cat(forecasts)

    def _draw_paths(self, batch: Batch, levels: Tensor) -> Tensor:
        """Draw the normalised target, [window, horizon, path]. Each value is the next step's input."""
        paths, horizon = levels.shape
        inputs, state = self._encode(batch)
        state = self.stock.rnn.repeat_interleave(state, paths)
        drawn: list[Tensor] = []  # [window, path] for each step
        for step in range(horizon):
            step_inputs = inputs[:, step : step + 1].repeat_interleave(paths, dim=0)
            if drawn:
                step_inputs[:, 0, self.target_column] = drawn[-1].flatten()
            outputs, state = self.stock.decode_all(step_inputs, state)
            drawn.append(self.distribution.draw(outputs.view(-1, paths, 2), levels[:, step], batch["scale"][:, 1:]))
        return torch.stack(drawn, dim=1)
