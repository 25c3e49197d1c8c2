"""Intervals for the difference between two methods' errors on the same points, by the grouped jackknife.

The points of one series have related errors, so they are left out together. Such a unit is hashed to one of a fixed
number of groups, and only each group's sums are kept. A method is a run or a baseline.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from raypipe.hashing import hash_range, mix

CONFIDENCE = 0.95
# Each metric's position on the last axis of the losses. Classifiers have only the log loss.
_POSITIONS = {"mae": 0, "rmse": 1, "quantile_loss": 2, "log_loss": 0}

_GROUPS = 1024
_ENOUGH_COARSE_UNITS = 8  # with fewer, the fine units are used
_MIN_UNITS = 3


@dataclass(frozen=True)
class Difference:
    """Says by how much one method's error exceeds another's. The ends are NaN if there are too few units."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class PairedSums:
    """Holds the sums of each method's losses in groups of coarse units, such as series, and again of fine ones."""

    weights: np.ndarray  # [(coarse, fine), group]
    losses: np.ndarray  # [(coarse, fine), group, method, metric]; for RMSE, the squared errors

    @classmethod
    def of(cls, coarse: np.ndarray, fine: np.ndarray, weights: np.ndarray, losses: np.ndarray) -> "PairedSums":
        """Add up some items' weights [item] and weighted losses [item, method, metric], by their units' hashes."""
        sums = cls(np.zeros((2, _GROUPS)), np.zeros((2, _GROUPS, *losses.shape[1:])))
        for level, units in enumerate((coarse, fine)):
            groups = hash_range(mix(units.astype(np.uint64)), _GROUPS)
            np.add.at(sums.weights[level], groups, weights)
            np.add.at(sums.losses[level], groups, losses)
        return sums

    def __add__(self, other: "PairedSums") -> "PairedSums":
        return PairedSums(self.weights + other.weights, self.losses + other.losses)

    @property
    def uses_fine_units(self) -> bool:
        """Whether there are too few coarse units to measure how they vary."""
        return bool(np.count_nonzero(self.weights[0]) < _ENOUGH_COARSE_UNITS)

    def difference(self, method: int, reference: int, metric: str) -> Difference:
        """Compute the method's error minus the reference's, with its interval."""
        level = int(self.uses_fine_units)
        is_used = self.weights[level] > 0
        weights = self.weights[level, is_used]  # [group]
        losses = self.losses[level, is_used][:, [method, reference], _POSITIONS[metric]]  # [group, 2]

        def difference_of(mean_losses: np.ndarray) -> np.ndarray:
            errors = np.sqrt(mean_losses.clip(0)) if metric == "rmse" else mean_losses
            return np.asarray(errors[..., 0] - errors[..., 1])

        value, count = float(difference_of(losses.sum(axis=0) / weights.sum())), len(weights)
        if count < _MIN_UNITS:
            return Difference(value, np.nan, np.nan)
        without_each = difference_of((losses.sum(axis=0) - losses) / (weights.sum() - weights)[:, None])
        standard_error = np.sqrt((count - 1) * without_each.var())
        margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * standard_error)
        return Difference(value, value - margin, value + margin)
