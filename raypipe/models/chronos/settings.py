"""The settings of `model.kind: chronos`."""

import re
from typing import Any, ClassVar

from pydantic import field_serializer, field_validator
from typing_extensions import override

from raypipe.job.data import DataSettings
from raypipe.job.model import ModelSettings, Quantiles
from raypipe.job.train import TrainSettings
from raypipe.job.values import Dropout, PathText
from raypipe.job.window import WindowSettings
from raypipe.storage.location import Location, portable_path


def is_hub_name(pretrained: str) -> bool:
    """Tell whether `model.pretrained` has the form owner/name. The text alone decides, so all machines agree."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", pretrained, re.ASCII) is not None


class Settings(ModelSettings):
    """Says which pretrained model to use, and which quantiles it forecasts."""

    pretrained: PathText = "amazon/chronos-2"
    """A [Chronos-2 or Chronos-Bolt model](pretrained.md#which-model). Text of the form `owner/name` is a name on the
    Hugging Face Hub. Any other is a folder or URI with `config.json` and `model.safetensors`, such as `./my/model`.
    """
    quantiles: Quantiles = [0.1, 0.25, 0.5, 0.75, 0.9]
    """The quantiles to forecast. They must include 0.5, and lie within the model's own: 0.01 to 0.99 for Chronos-2,
    and 0.1 to 0.9 for Chronos-Bolt.
    """
    dropout: Dropout = 0.1
    """The dropout rate in fine-tuning."""

    train_defaults: ClassVar[dict[str, Any]] = {
        "max_steps": 0,
        "batch_size": 32,
        "learning_rate": 1e-5,
        "gradient_clip_val": 1.0,
        "checkpoint_every": "5m",  # one of Chronos-2 has 2 GB
    }

    @field_validator("pretrained")
    @classmethod
    def _make_folder_absolute(cls, pretrained: str) -> str:
        """A run stores the path, and may be opened from any folder."""
        return pretrained if is_hub_name(pretrained) else Location.of(pretrained).uri

    @field_serializer("pretrained", when_used="json")
    def _store_without_keys(self, pretrained: str) -> str:
        return pretrained if is_hub_name(pretrained) else portable_path(pretrained)

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        if data.target_version == 1:
            raise ValueError("model.kind: chronos needs data.target_version: 2. Remove that key.")
        if window.min_encoder_length == 0:
            raise ValueError("model.kind: chronos forecasts from a history. Raise window.min_encoder_length above 0.")
        if data.lags or isinstance(data.season, int):
            raise ValueError(
                "model.kind: chronos sees only its window. Remove data.lags and data.season, and raise "
                "window.max_encoder_length instead."
            )
        if train.refit and train.is_zero_shot:
            raise ValueError("train.refit trains on, and train.max_steps: 0 does not train. Change one.")
