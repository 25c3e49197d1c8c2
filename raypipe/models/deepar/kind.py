"""The `ModelKind` of `model.kind: deepar`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.profile import TargetProfile
from raypipe.errors import InputError
from raypipe.models.deepar.settings import Settings
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.models.stock.base_kind import StockKind

if TYPE_CHECKING:
    from raypipe.models.stock.description import Description
    from raypipe.models.tensors import Model


class Kind(StockKind[Settings]):
    """pytorch-forecasting's DeepAR."""

    settings_class = Settings

    @override
    def description(self, encoders: Encoders) -> "Description":
        return replace(super().description(encoders), is_centered=self.settings.loss == "normal")

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.deepar.network import Network

        return Network(self.description(encoders), self.settings)

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles, has_mean=True)

    @override
    def require_suitable_target(self, profile: TargetProfile) -> None:
        if self.settings.loss == "negative_binomial" and (profile.lowest < 0 or profile.count_unit != 1):
            raise InputError(
                f"DeepAR's model.loss: negative_binomial needs counts of 0, 1, 2 and so on, and "
                f"{self.job.data.target_column!r} is no such count. Choose model.loss: normal."
            )

    @override
    def to_stock_model(self, saved: SavedModel) -> Any:
        from raypipe.models.deepar.network import to_stock_model

        return to_stock_model(self.description(saved.encoders), self.settings, saved)
