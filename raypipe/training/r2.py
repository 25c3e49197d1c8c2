"""The weighted R² of a table's targets, from sums that add up across batches and workers."""

import numpy as np

from raypipe.job import Job
from raypipe.job.labels import class_target
from raypipe.models.kind import kind_of

NUM_R2_SUMS = 4  # the length of the first axis of `r2_sums`
_MIN_RELATIVE_VARIATION = 1e-12  # anything less is rounding error


def r2_sums(prediction: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
    """Compute the sums that R² needs from one batch, as [sum, target]. `prediction` is [row, target].

    They are the weighted sums of 1, the target, its square and the squared error. Targets are measured from their
    training mean, so that the variance is not lost by subtracting two large numbers.
    """
    weight = batch["weight"].astype(np.float64)  # [row, target]
    training_mean = batch["scale"][..., 0]
    centered = batch["target"] - training_mean  # [row, target]
    terms = (1, centered, centered**2, (prediction - batch["target"]) ** 2)
    return np.stack([(weight * term).sum(axis=0) for term in terms])


def r2_by_target(sums: np.ndarray, targets: list[str]) -> dict[str, float]:
    """Compute each target's R² from the total of all `r2_sums`. A target that does not vary is left out."""
    weight, total, squares, squared_errors = sums  # each is [target]
    variation = squares - total**2 / np.maximum(weight, np.finfo(float).tiny)
    r2 = {}
    for index, name in enumerate(targets):
        if variation[index] > _MIN_RELATIVE_VARIATION * squares[index]:
            r2[name] = float(1 - squared_errors[index] / variation[index])
    return r2


def r2_targets(job: Job) -> list[str]:
    """List the targets whose R² each validation reports. Only a network for a table's numbers has any."""
    if job.data.layout == "table" and kind_of(job).framework == "torch" and not class_target(job.data):
        return job.data.targets
    return []
