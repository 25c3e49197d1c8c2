"""What a model's config.json says that it can do, and whether that is enough for a job."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.models.chronos.settings import Settings

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
# A network's state dict has the bytes of config.json under this key, and the library's weights under this prefix.
CONFIG_KEY, WEIGHTS_PREFIX = "config", "model."

_CHRONOS_2, _BOLT = "Chronos2Model", "ChronosBoltModelForForecasting"


@dataclass(frozen=True)
class Config:
    """Describes a Chronos-2 or a Chronos-Bolt model."""

    content: dict[str, Any]  # of config.json
    is_bolt: bool
    max_history: int
    max_horizon: int  # of one pass through the network
    quantiles: list[float]

    @classmethod
    def parse(cls, text: bytes, pretrained: str) -> "Config":
        """Read a config.json. Raises InputError if it is not that of a supported model."""
        advice = "Give a Chronos-2 or Chronos-Bolt model, such as amazon/chronos-2."
        try:
            content = json.loads(text)
            architecture = content["architectures"][0]
            if architecture not in (_CHRONOS_2, _BOLT):
                raise InputError(
                    f"model.pretrained: {pretrained} is a {architecture}, which is not supported. {advice}"
                )
            own = content["chronos_config"]
            is_bolt = architecture == _BOLT
            horizon = (
                own["prediction_length"] if is_bolt else own.get("max_output_patches", 1) * own["output_patch_size"]
            )
            return cls(content, is_bolt, int(own["context_length"]), int(horizon), list(map(float, own["quantiles"])))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"model.pretrained: the {CONFIG_FILE} of {pretrained} is no Chronos's. {advice}") from None

    @classmethod
    def of(cls, weights: Arrays) -> "Config":
        """Read the config that is stored with a network's weights."""
        return cls.parse(weights[CONFIG_KEY].tobytes(), "the run's model")

    def as_array(self) -> np.ndarray:
        """Encode the config, to store it with the weights."""
        return np.frombuffer(json.dumps(self.content, indent=2).encode(), np.uint8)

    def require_suitable(self, job: Job, settings: Settings) -> None:
        """Refuse a job that asks for more than this model can do."""
        name, window, inputs = "Chronos-Bolt" if self.is_bolt else "Chronos-2", job.window, Inputs.of(job.data)
        covariates = inputs.varying_reals + inputs.varying_categoricals
        if self.is_bolt and covariates:
            raise InputError(
                f"Chronos-Bolt sees only the target. Remove the input {covariates[0]!r}, or use "
                "model.pretrained: amazon/chronos-2."
            )
        if window.max_encoder_length > self.max_history:
            raise InputError(f"This {name} sees at most {self.max_history:,} steps. Lower window.max_encoder_length.")
        if window.max_prediction_length > self.max_horizon:
            if not self.is_bolt:
                raise InputError(
                    f"This {name} forecasts at most {self.max_horizon:,} steps. Lower window.max_prediction_length."
                )
            if not job.train.is_zero_shot:
                raise InputError(
                    f"This {name} can be fine-tuned on at most {self.max_horizon:,} steps. Lower "
                    "window.max_prediction_length, set train.max_steps: 0, or use model.pretrained: amazon/chronos-2."
                )
        lowest, highest = min(self.quantiles), max(self.quantiles)
        if settings.quantiles[0] < lowest or settings.quantiles[-1] > highest:
            raise InputError(
                f"This {name} has the quantiles from {lowest} to {highest}. Keep model.quantiles to those."
            )
