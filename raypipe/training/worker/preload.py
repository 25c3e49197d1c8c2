"""The modules that training's processes will import. A private cluster loads them once for all, while it starts."""

from raypipe.cluster.forking.start import Preload
from raypipe.job import Job
from raypipe.models.kind import kind_of

_FOR_ALL = ("raypipe.training.worker.on_ray",)
_FOR_TORCH = ("ray.train.torch", "ray.train.lightning", "raypipe.training.worker.callback")
_FOR_KIND = {
    "tft": ("raypipe.models.tft.stock", "raypipe.models.tft.network", "raypipe.models.tft.tuned.function"),
    "nhits": ("raypipe.models.nhits.network",),
    "tide": ("raypipe.models.tide.network",),
    "deepar": ("raypipe.models.deepar.network",),
}


def preload_for_training(job: Job) -> Preload:
    """List them. The user's own code is not among them, since its import may start what a fork would break."""
    if kind_of(job).framework != "torch":
        return Preload(_FOR_ALL)
    return Preload(_FOR_ALL, _FOR_TORCH + _FOR_KIND.get(job.model.kind, ()))
