"""The `ModelKind` of `model.kind: package.module:Class`."""

from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import code
from raypipe.models.custom.cut import TransformingCutter
from raypipe.models.custom.settings import Settings
from raypipe.models.kind import ModelKind
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.windows.cut import Cutter

if TYPE_CHECKING:
    from raypipe.models.custom.stock_class import StockClass
    from raypipe.models.tensors import Model


class Kind(ModelKind[Settings]):
    """The user's own LightningModule, which may be a subclass of pytorch-forecasting's `BaseModel`."""

    settings_class = Settings

    def _stock_class(self) -> "StockClass | None":
        from raypipe.models.custom.network import is_stock_class

        if not is_stock_class(self.settings):
            return None
        from raypipe.models.custom.stock_class import StockClass

        return StockClass(self.job, self.settings)

    @property
    @override
    def export_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("model.ckpt",) if self._stock_class() else ()

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.custom.network import Network

        stock_class = self._stock_class()
        if stock_class:
            from raypipe.models.custom.stock_network import StockNetwork

            return StockNetwork(stock_class, encoders)
        return Network(self.job, self.settings, encoders)

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles or ())

    @override
    def require_usable(self) -> None:
        from raypipe.models.custom.network import load_module_class

        if not self._stock_class():
            load_module_class(self.settings)
        if self.settings.transform:
            code.load(self.settings.transform, "model.transform")

    @override
    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        cutter = super().cutter(table_scalers, profile)
        return TransformingCutter(cutter, self.settings) if self.settings.transform else cutter

    @override
    def settings_for_retraining(self, parent: SavedModel) -> Settings:
        """Keep the widths of a stock model's embeddings, which by default would grow with the number of labels."""
        if parent.job.model.kind != self.settings.kind:
            return self.settings
        stock_class, of_parent = self._stock_class(), Kind(parent.job)._stock_class()
        if not (stock_class and of_parent):
            return self.settings
        widths = of_parent.description(parent.encoders).widths_by_column() | stock_class.options.embedding_sizes
        return self.settings.model_copy(update={"embedding_sizes": widths})

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        stock_class = self._stock_class()
        if not stock_class:
            return []
        import torch

        from raypipe.models.stock.building import stock_weights
        from raypipe.models.stock_checkpoint import checkpoint_bytes

        with torch.random.fork_rng(devices=[]):  # building a model draws from the caller's random numbers
            model = stock_class.build(stock_class.description(saved.encoders), saved.series)
        model.load_state_dict(stock_weights(saved))
        return [checkpoint_bytes(model, saved)]
