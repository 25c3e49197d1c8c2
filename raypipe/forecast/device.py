"""Where a task runs the model: in its own process, or in the actors that hold the model on a cluster's GPUs."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from raypipe.cluster.gpus.probe import is_busy
from raypipe.errors import RaypipeError
from raypipe.models.kind import Predictor, kind_of
from raypipe.models.saved import SavedModel
from raypipe.process import keep_freed_memory, pause_gc
from raypipe.storage.location import Location

if TYPE_CHECKING:
    from raypipe.cluster.gpus.model_actors import ModelActors

NO_SERIES = (0, 0)  # a range of hashes, for loading a model without its table of series


@dataclass(frozen=True)
class Device:
    """Gives each task the function that forecasts its batches."""

    may_use_own_gpu: bool = True  # never on a cluster, where a task may see GPUs that it has not reserved
    actors: "ModelActors | None" = None
    is_thread_safe: bool = False  # whether several tasks may run the model in one process

    def predictor(self, saved: SavedModel) -> Predictor:
        """Return the function that forecasts a batch with this model."""
        load_here = partial(_load_predictor, saved, self.may_use_own_gpu)
        return self.actors.predictor(load_here) if self.actors else load_here()


def load_on_gpu(model: Location) -> Predictor:
    """Load the model in this folder for an actor that has a GPU."""
    return _load_predictor(SavedModel.load(model, NO_SERIES), may_use_gpu=True)


def _load_predictor(saved: SavedModel, may_use_gpu: bool) -> Predictor:
    job = saved.job
    if not may_use_gpu:
        job = job.model_copy(update={"scale": job.scale.model_copy(update={"use_gpu": False})})
    keep_freed_memory()
    try:
        with nullcontext() if "torch" in sys.modules else pause_gc():  # the first predictor may import torch
            return kind_of(job).predictor(saved)
    except RuntimeError as error:
        if not (may_use_gpu and is_busy(error)):
            raise
        raise RaypipeError(
            "The GPU has no room for the model, or another program has it to itself. Wait for that program, or "
            'forecast on the CPU: set CUDA_VISIBLE_DEVICES="" before raypipe, or the node\'s Ray, starts.'
        ) from None
