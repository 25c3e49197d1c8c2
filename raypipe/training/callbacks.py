"""Making the callbacks that `train.callbacks` names, and refusing those that cannot work under raypipe."""

from typing import Any

from raypipe.errors import InputError
from raypipe.job import Job, code
from raypipe.job.component import Component
from raypipe.models.kind import kind_of

_SETTING = "train.callbacks"
_OWN_AVERAGE = "Its weights would not reach raypipe's checkpoints. Use train.average_weights."
_OWN_SEARCH = "It runs a training loop of its own. Use `raypipe tune`."
_FIXED_PARAMETERS = "The parameters that are trained must stay the same across restarts. Use train.init_from."
_REASONS_TO_REFUSE = {  # by the name of a base class
    "Checkpoint": "raypipe saves its own checkpoints. Use train.checkpoint_every and validation.keep.",
    "ProgressBar": "raypipe shows the progress itself. Remove it.",
    "GradientAccumulationScheduler": "Each step has one global batch. Use train.accumulate_grad_batches.",
    "StochasticWeightAveraging": _OWN_AVERAGE,
    "WeightAveraging": _OWN_AVERAGE,
    "BatchSizeFinder": _OWN_SEARCH,
    "LearningRateFinder": _OWN_SEARCH,
    "BaseFinetuning": _FIXED_PARAMETERS,
    "ModelPruning": _FIXED_PARAMETERS,
}


def make_callbacks(job: Job) -> list[Any]:
    """Make the job's callbacks. Raises InputError if one cannot be made, or would not work."""
    if job.train.callbacks and kind_of(job).framework != "torch":
        raise InputError(f"{_SETTING} does not apply to xgboost. Remove it; validation.patience stops early.")
    return [_make_callback(component) for component in job.train.callbacks]


def _make_callback(component: Component) -> Any:
    found = component.load_class(_SETTING, "lightning.pytorch.callbacks", "Callback")
    for base_name, reason in _REASONS_TO_REFUSE.items():
        if code.descends_from(found, base_name):
            raise InputError(f"{_SETTING}: {component.class_path} cannot work here. {reason}")
    component.require_fitting_arguments(found, _SETTING)
    try:
        return found(**component.init_args)
    except Exception as error:
        raise InputError(f"{_SETTING}: cannot make a {component.class_path}: {error}. Check its init_args.") from error
