"""The base class of the `ModelKind` of N-HiTS, TiDE and DeepAR."""

from typing import TYPE_CHECKING, Any, TypeVar

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.models.kind import ModelKind
from raypipe.models.saved import SavedModel
from raypipe.models.stock.settings import StockSettings

if TYPE_CHECKING:
    from raypipe.models.stock.description import Description

Settings = TypeVar("Settings", bound=StockSettings)


class StockKind(ModelKind[Settings]):
    """A kind whose network holds one of pytorch-forecasting's models. A subclass implements `to_stock_model`."""

    export_names = ("model.ckpt",)

    def description(self, encoders: Encoders) -> "Description":
        """Say which inputs the model has, and in which form."""
        from raypipe.models.stock.description import Description

        return Description(
            self.job,
            encoders,
            self.settings.embedding_sizes,
            self.settings.add_target_scales,
            takes_missing_flag=self.settings.takes_unknown_inputs,
        )

    def to_stock_model(self, saved: SavedModel) -> Any:
        """Build the stock model with the trained weights, and with the encoders that its own `predict` needs."""
        raise NotImplementedError

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        import torch

        from raypipe.models.stock_checkpoint import checkpoint_bytes

        with torch.random.fork_rng(devices=[]):  # building a model draws from the caller's random numbers
            return [checkpoint_bytes(self.to_stock_model(saved), saved)]

    @override
    def settings_for_retraining(self, parent: SavedModel) -> Settings:
        """Keep the widths of the parent's embeddings, which by default would grow with the number of labels."""
        if parent.job.model.kind != self.settings.kind:
            return self.settings
        widths = type(self)(parent.job).description(parent.encoders).widths_by_column()
        return self.settings.model_copy(update={"embedding_sizes": widths | self.settings.embedding_sizes})
