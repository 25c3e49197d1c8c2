"""The `ModelKind` of `model.kind: mlp`."""

from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.job.data import DataSettings
from raypipe.job.labels import categorical_inputs, class_target
from raypipe.models.kind import FLOAT32_BYTES, ModelKind
from raypipe.models.mlp.settings import Settings

if TYPE_CHECKING:
    from raypipe.models.tensors import Model

# A training step holds about this many values for each row.
_VALUES_PER_FEATURE = 4
_VALUES_PER_HIDDEN_UNIT = 4


class Kind(ModelKind[Settings]):
    """A feed-forward network for tables."""

    settings_class = Settings

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.mlp.network import Network

        data = self.job.data
        label_counts = [len(encoders.vocabularies[name]) for name in categorical_inputs(data)]
        features = len(encoders.scalers) - len(label_counts) - len(data.targets)  # each of them has a scaler
        outputs = len(encoders.vocabularies[data.target_column] if class_target(data) else data.targets)
        return Network(self.settings, features, outputs, label_counts)

    @override
    def working_bytes(self, data: DataSettings, windows: int) -> int:
        hidden_units = self.settings.layers * self.settings.hidden_size
        inputs = len(data.features) + self.settings.embedding_size * len(categorical_inputs(data))
        values_per_row = _VALUES_PER_FEATURE * inputs + _VALUES_PER_HIDDEN_UNIT * hidden_units
        return FLOAT32_BYTES * self.job.train.windows_at_once * values_per_row
