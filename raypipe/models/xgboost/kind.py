"""The `ModelKind` of `model.kind: xgboost`."""

from typing_extensions import override

from raypipe.dataset.encoders import Scaler
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job.data import DataSettings
from raypipe.models.kind import ModelKind, Predictor
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.base_kind import BYTES_PER_ROW, TreeKind, require_xgboost
from raypipe.models.xgboost.series.kind import SeriesKind
from raypipe.models.xgboost.settings import Settings
from raypipe.storage.run_folder import IMPORTANCES
from raypipe.windows.cut import Cutter
from raypipe.windows.cut_table import RowCutter


class Kind(TreeKind[Settings]):
    """Trees on a table. `SeriesKind` takes the other layouts."""

    settings_class = Settings
    export_names = ("model.ubj", IMPORTANCES)

    @classmethod
    @override
    def for_layout(cls, layout: str) -> type[ModelKind]:
        return cls if layout == "table" else SeriesKind

    @override
    def require_usable(self) -> None:
        require_xgboost()
        from raypipe.models.xgboost.booster import check_parameters

        check_parameters(self.job)

    @override
    def working_bytes(self, data: DataSettings, windows: int) -> int:
        return BYTES_PER_ROW * windows * len(data.targets)

    @override
    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        return RowCutter.of(self.job, table_scalers, standardise=False)

    @override
    def predictor(self, saved: SavedModel) -> Predictor:
        require_xgboost()
        from raypipe.models.xgboost.booster import make_predictor

        return make_predictor(saved)

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        require_xgboost()
        from raypipe.models.xgboost.booster import export_importances, export_model

        return [export_model(saved), export_importances(saved)]
