"""The `ModelKind` of `model.kind: chronos`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import safetensors.numpy
from typing_extensions import override

from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.profile import TargetProfile
from raypipe.errors import InputError
from raypipe.job.inputs import Inputs
from raypipe.models.chronos.config import CONFIG_FILE, CONFIG_KEY, WEIGHTS_FILE, WEIGHTS_PREFIX, Config
from raypipe.models.chronos.cut import ChronosCutter
from raypipe.models.chronos.fetch import read_model_file
from raypipe.models.chronos.settings import Settings
from raypipe.models.output import Output
from raypipe.models.pretrained import PretrainedKind
from raypipe.models.saved import SavedModel
from raypipe.storage.location import without_secrets
from raypipe.windows.cut import Cutter

if TYPE_CHECKING:
    from raypipe.models.tensors import Model

_TIED_WEIGHT = ".embed_tokens.weight"  # Chronos-Bolt's other names for `shared.weight`, which its files leave out


class Kind(PretrainedKind[Settings]):
    """Chronos-2 or Chronos-Bolt, as published or fine-tuned."""

    settings_class = Settings
    weights_fit_any_window = True
    export_names = (f"chronos/{WEIGHTS_FILE}", f"chronos/{CONFIG_FILE}")

    @override
    def require_usable(self) -> None:
        if not find_spec("chronos"):
            raise InputError(
                "model.kind: chronos needs the package chronos-forecasting. Run `pip install 'raypipe[chronos]'`."
            )

    @override
    def fetch_weights(self) -> Arrays:
        pretrained, shown = self.settings.pretrained, without_secrets(self.settings.pretrained)
        config = Config.parse(read_model_file(pretrained, CONFIG_FILE), shown)
        config.require_suitable(self.job, self.settings)  # before the large download
        weights_file = read_model_file(pretrained, WEIGHTS_FILE)
        from raypipe.models.chronos.library import to_state_dict

        return to_state_dict(config, weights_file, shown)

    @override
    def require_suitable_weights(self, weights: Arrays) -> None:
        Config.of(weights).require_suitable(self.job, self.settings)

    @override
    def unused_columns(self) -> list[str]:
        return self.job.data.static_categoricals + self.job.data.static_reals

    @override
    def network_with(self, weights: Arrays, encoders: Encoders) -> "Model":
        self.require_usable()
        from raypipe.models.chronos.network import build_network

        return build_network(self.job, self.settings, weights, encoders)

    @override
    def output(self) -> Output:
        return Output.of(self.job.data, self.settings.quantiles)

    @override
    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        assert profile is not None  # the settings refuse data.target_version: 1
        window = self.job.window
        return ChronosCutter(
            history=window.max_encoder_length,
            horizon=window.max_prediction_length,
            stride=window.stride,
            inputs=Inputs.of(self.job.data),
            typical_scale=profile.typical_level[1],
        )

    @override
    def exports(self, saved: SavedModel) -> list[bytes]:
        weights = {
            name.removeprefix(WEIGHTS_PREFIX): values
            for name, values in saved.weights.items()
            if name != CONFIG_KEY and not name.endswith(_TIED_WEIGHT)
        }
        return [safetensors.numpy.save(weights, metadata={"format": "pt"}), saved.weights[CONFIG_KEY].tobytes()]
