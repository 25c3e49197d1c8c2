"""The `ModelKind` of `model.kind: xgboost` on series."""

from typing_extensions import override

from raypipe.dataset.encoders import Scaler
from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job.data import DataSettings
from raypipe.models.kind import Predictor
from raypipe.models.losses import require_non_negative_targets
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.models.xgboost.base_kind import BYTES_PER_ROW, TreeKind, require_xgboost
from raypipe.models.xgboost.series.cut import HistoryCutter
from raypipe.models.xgboost.series.sample import QUANTILE_SHARE, sample_of
from raypipe.models.xgboost.series.settings import SeriesSettings
from raypipe.storage.run_folder import IMPORTANCES
from raypipe.windows.cut import Cutter


class SeriesKind(TreeKind[SeriesSettings]):
    """Trees on the features of windows: one booster for the mean, and one for the quantiles."""

    settings_class = SeriesSettings
    export_names = ("model.ubj", "quantiles.ubj", IMPORTANCES)

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles, has_mean=True)

    @override
    def require_usable(self) -> None:
        require_xgboost()
        from raypipe.models.xgboost.booster import try_parameters
        from raypipe.models.xgboost.series.boosters import series_parameters

        objective = self.settings.objective.replace("auto", "reg:tweedie")
        for parameters in series_parameters(self.job, objective).values():
            try_parameters(parameters)

    @override
    def require_suitable_target(self, profile: TargetProfile) -> None:
        objective = self.settings.objective
        if objective != "auto" and self.settings.has_log_link(profile):
            require_non_negative_targets(f"model.objective: {objective}", self.job.data, profile)

    @override
    def working_bytes(self, data: DataSettings, windows: int) -> int:
        trees_per_round = 1 + QUANTILE_SHARE * len(self.settings.quantiles)
        return int(BYTES_PER_ROW * sample_of(self.job, "training", windows).rows * trees_per_round)

    @override
    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        return HistoryCutter.of(self.job, profile)

    @override
    def predictor(self, saved: SavedModel) -> Predictor:
        require_xgboost()
        from raypipe.models.xgboost.series.boosters import make_predictor

        return make_predictor(saved)

    @override
    def explain(self, saved: SavedModel, batch: Arrays) -> dict[str, dict[str, float]]:
        from raypipe.models.xgboost.series.boosters import importances_of_mean

        gains = importances_of_mean(saved).set_index("feature")["total_gain"]
        if not gains.sum():
            return {}
        return {"tree_features": (gains * len(batch["past_target"]) / gains.sum()).to_dict()}

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        require_xgboost()
        from raypipe.models.xgboost.booster import importances_csv
        from raypipe.models.xgboost.series.boosters import MEAN, QUANTILES, export_booster, importances_of_mean

        boosters = [export_booster(saved, name) for name in (MEAN, QUANTILES)]
        return [*boosters, importances_csv(importances_of_mean(saved))]
