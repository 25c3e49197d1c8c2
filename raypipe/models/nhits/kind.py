"""The `ModelKind` of `model.kind: nhits`."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.models.mean.base_kind import MeanAndQuantileKind
from raypipe.models.nhits.settings import Settings
from raypipe.models.saved import SavedModel
from raypipe.models.stock.base_kind import StockKind

if TYPE_CHECKING:
    from raypipe.models.stock.description import Description
    from raypipe.models.tensors import Model


class Kind(MeanAndQuantileKind[Settings], StockKind[Settings]):
    """pytorch-forecasting's N-HiTS."""

    settings_class = Settings

    @override
    def description(self, encoders: Encoders) -> "Description":
        description = replace(super().description(encoders), has_fixed_history=True)
        variables = description.variables
        has_statics = bool(variables.inputs.static_categoricals or variables.static_reals)
        has_varying = bool(variables.inputs.varying_categoricals or variables.inputs.varying_reals)
        # The stock model fails on static inputs alone. The relative time is one that its data set makes itself.
        return replace(description, add_relative_time_idx=has_statics and not has_varying)

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.nhits.network import Network

        return Network(self.description(encoders), self.settings)

    @override
    def to_stock_model(self, saved: SavedModel) -> Any:
        from raypipe.models.nhits.network import to_stock_model

        return to_stock_model(self.description(saved.encoders), self.settings, saved)

    @override
    def parent_weights(self, parent: SavedModel) -> Arrays:
        """A block's layers are numbered, and those for dropout exist only if its rate is above 0."""
        assert isinstance(parent.job.model, Settings)
        before, now = (3 if settings.dropout else 2 for settings in (parent.job.model, self.settings))

        def renumber(match: re.Match[str]) -> str:
            hidden_layer, position = divmod(int(match[0]), before)
            return str(hidden_layer * now + position)

        return {re.sub(r"(?<=\.layers\.layers\.)\d+", renumber, name): each for name, each in parent.weights.items()}
