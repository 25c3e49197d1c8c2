"""Builds the models of chronos-forecasting from a config and weights in memory, without any look-up on the Hub."""

import threading

import safetensors.torch
from chronos.chronos2 import Chronos2Model
from chronos.chronos2.config import Chronos2CoreConfig
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from transformers import PreTrainedModel, T5Config
from transformers.initialization import no_init_weights

from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.models.chronos.config import CONFIG_FILE, CONFIG_KEY, WEIGHTS_FILE, WEIGHTS_PREFIX, Config
from raypipe.models.tensors import as_arrays

_BUILDING = threading.Lock()  # `no_init_weights` replaces functions of torch, and must put back the real ones


def empty_model(config: Config, dropout: float) -> PreTrainedModel:
    """Build the library's model, with weights that are not initialised."""
    # A config may name an attention kernel, which transformers would download and run.
    content = {key: value for key, value in config.content.items() if "_implementation" not in key}
    content |= {"dropout_rate": dropout, "chronos_config": dict(content["chronos_config"])}
    model: PreTrainedModel
    with _BUILDING, no_init_weights():
        if config.is_bolt:
            model = ChronosBoltModelForForecasting(T5Config(**content))
        else:
            model = Chronos2Model(Chronos2CoreConfig(**content))
    model.tie_weights()
    return model


def to_state_dict(config: Config, weights_file: bytes, pretrained: str) -> Arrays:
    """Convert a model's files to the state dict of raypipe's network. Raises InputError if they do not fit together."""
    try:
        model = empty_model(config, dropout=0.0)
        missing, unexpected = model.load_state_dict(safetensors.torch.load(weights_file), strict=False)
    except (safetensors.SafetensorError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise _unusable_files_error(pretrained, " ".join(str(error).split())[:200]) from None
    for name in sorted(set(missing) - set(model.all_tied_weights_keys)):
        raise _unusable_files_error(pretrained, f"the weight {name} is missing")
    for name in unexpected:
        raise _unusable_files_error(pretrained, f"the model has no weight {name}")
    return as_arrays(model.state_dict(prefix=WEIGHTS_PREFIX)) | {CONFIG_KEY: config.as_array()}


def _unusable_files_error(pretrained: str, cause: str) -> InputError:
    return InputError(
        f"model.pretrained: cannot load {pretrained} ({cause}). Give a whole {WEIGHTS_FILE}, with the {CONFIG_FILE} "
        "that was saved with it."
    )
