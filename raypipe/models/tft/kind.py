"""The `ModelKind` of `model.kind: tft`."""

from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.models.kind import FLOAT32_BYTES, Predictor
from raypipe.models.mean.base_kind import MeanAndQuantileKind
from raypipe.models.saved import SavedModel
from raypipe.models.tft.settings import Settings

if TYPE_CHECKING:
    from raypipe.models.tensors import Model

# A training step holds about this many vectors of the hidden size for each time step of a window.
_VECTORS_PER_STEP = 30
_VECTORS_PER_VARIABLE = 8


class Kind(MeanAndQuantileKind[Settings]):
    """pytorch-forecasting's Temporal Fusion Transformer."""

    settings_class = Settings
    weights_fit_any_window = True
    export_names = ("model.ckpt",)

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.tft.network import Network

        return Network(self.job, encoders)

    @override
    def working_bytes(self, data: DataSettings, windows: int) -> int:
        statics = data.static_categoricals + data.static_reals
        varying_inputs = len(data.inputs + data.calendar_features) - len(statics) + sum(map(len, data.lags.values()))
        steps = self.job.window.max_encoder_length + self.job.window.max_prediction_length
        variables = varying_inputs + len(data.target_columns) + 1  # the last is the relative time
        vectors_per_step = _VECTORS_PER_STEP + _VECTORS_PER_VARIABLE * variables
        attention_weights = self.settings.attention_head_size * self.job.window.max_prediction_length
        values_per_step = self.settings.hidden_size * vectors_per_step + attention_weights
        return FLOAT32_BYTES * self.job.train.windows_at_once * steps * values_per_step

    @override
    def predictor(self, saved: SavedModel) -> Predictor:
        import torch

        from raypipe.models.tensors import make_predictor
        from raypipe.models.tft.network import Network
        from raypipe.models.tft.saved_layers import SavedTFT

        if self.settings.forward == "stock" or (self.job.scale.use_gpu and torch.cuda.is_available()):
            return super().predictor(saved)
        return make_predictor(Network(self.job, saved.encoders, SavedTFT(saved)).eval(), use_gpu=False)

    @override
    def explain(self, saved: SavedModel, batch: Arrays) -> dict[str, dict[str, float]]:
        from raypipe.models.tft.explain import explain

        return explain(saved, batch)

    @override
    def settings_for_retraining(self, parent: SavedModel) -> Settings:
        """Keep the widths of the parent's embeddings, which by default would grow with the number of labels."""
        if not isinstance(parent.job.model, Settings):
            return self.settings
        before, now = parent.job.data, self.job.data
        if (before.has_several_targets or now.has_several_targets) and before.target != now.target:
            raise InputError(
                f"The run of train.init_from has data.target: {before.target}, not {now.target}. "
                "Use the same targets, in the same order."
            )
        from raypipe.models.tft.variables import Variables

        variables = Variables.of(parent.job, parent.encoders)
        widths = {}
        for column in variables.inputs.categoricals:
            name = variables.stock_names[column]
            embedding = parent.weights[f"tft.input_embeddings.embeddings.{name}.weight"]  # [code, width]
            widths[column] = embedding.shape[1]
        return self.settings.model_copy(update={"embedding_sizes": widths | self.settings.embedding_sizes})

    @override
    def parent_weights(self, parent: SavedModel) -> Arrays:
        """With another horizon, the earlier seasons are other lags, and a variable's weights carry its name."""
        from raypipe.models.tft.variables import Variables

        before, now = (Variables.of(job, parent.encoders).known_reals for job in (parent.job, self.job))
        new_names = dict(zip(before, now, strict=False))
        return {
            ".".join(new_names.get(part, part) for part in name.split(".")): values
            for name, values in parent.weights.items()
        }

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        from raypipe.models.stock_checkpoint import checkpoint_bytes
        from raypipe.models.tft.export import to_stock_model

        return [checkpoint_bytes(to_stock_model(saved), saved)]
