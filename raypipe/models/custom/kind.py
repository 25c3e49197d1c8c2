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
from raypipe.windows.cut import Cutter

if TYPE_CHECKING:
    from raypipe.models.tensors import Model


class Kind(ModelKind[Settings]):
    """The user's own LightningModule."""

    settings_class = Settings

    @override
    def network(self, encoders: Encoders) -> "Model":
        from raypipe.models.custom.network import Network

        return Network(self.job, self.settings, encoders)

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles or ())

    @override
    def require_usable(self) -> None:
        from raypipe.models.custom.network import load_module_class

        load_module_class(self.settings)
        if self.settings.transform:
            code.load(self.settings.transform, "model.transform")

    @override
    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        cutter = super().cutter(table_scalers, profile)
        return TransformingCutter(cutter, self.settings) if self.settings.transform else cutter
