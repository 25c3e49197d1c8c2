"""The `ModelKind` of `model.kind: tide`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.models.mean.base_kind import MeanAndQuantileKind
from raypipe.models.saved import SavedModel
from raypipe.models.stock.base_kind import StockKind
from raypipe.models.tide.settings import Settings

if TYPE_CHECKING:
    from raypipe.models.stock.description import Description
    from raypipe.models.tensors import Model


class Kind(MeanAndQuantileKind[Settings], StockKind[Settings]):
    """pytorch-forecasting's TiDE."""

    settings_class = Settings

    @override
    def description(self, encoders: Encoders) -> "Description":
        return replace(super().description(encoders), has_fixed_history=True)

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.tide.network import Network

        return Network(self.description(encoders), self.settings)

    @override
    def to_stock_model(self, saved: SavedModel) -> Any:
        from raypipe.models.tide.network import to_stock_model

        return to_stock_model(self.description(saved.encoders), self.settings, saved)
