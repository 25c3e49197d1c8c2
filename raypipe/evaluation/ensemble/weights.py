"""Chooses an ensemble's weights among fixed candidates, whose losses add up over any number of tasks."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from raypipe.dataset.target.profile import TargetDomain
from raypipe.job import Job
from raypipe.job.model import LossScale

_FINEST_DIVISION = 20  # weights are multiples of 1/20, or of a larger share if there would be too many candidates
_MAX_CANDIDATES = 250
_VALUES_AT_ONCE = 500_000
# A candidate counts as good as the best if its loss is higher by at most this share, plus the second over the points.
_TOLERANCE = 0.01
_TOLERANCE_OF_ONE_POINT = 2.0


def candidate_weights(members: int) -> np.ndarray:
    """List the weights to try, as [candidate, member]: each member alone, equal weights, and then an even grid."""
    fitting = (
        each for each in range(1, _FINEST_DIVISION + 1) if math.comb(each + members - 1, each) <= _MAX_CANDIDATES
    )
    division = max(fitting)
    shares = [np.bincount(each, minlength=members) for each in combinations_with_replacement(range(members), division)]
    rows = np.vstack([np.eye(members), np.full(members, 1 / members), np.array(shares) / division])
    return np.array(list(dict.fromkeys(map(tuple, rows))))


def shared_loss_scale(members: list[Job]) -> LossScale:
    """Return the `model.loss_scale` of all members that have the key, or `balanced` if they differ."""
    scales = {
        getattr(job.model, "loss_scale", None) or getattr(job.model, "default_loss_scale", None) for job in members
    }
    named = [scale for scale in scales if scale]
    return named[0] if len(named) == 1 else "balanced"


@dataclass(frozen=True)
class Losses:
    """Holds each candidate's loss on one part of the forecasts. Add those of the tasks to get that of all."""

    points: int
    in_units: np.ndarray  # [candidate]: the sum over the points
    scaled: np.ndarray  # [candidate]: the same, with each series' losses divided by its seasonal naive error

    def __add__(self, other: "Losses") -> "Losses":
        return Losses(self.points + other.points, self.in_units + other.in_units, self.scaled + other.scaled)

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        actual: np.ndarray,
        naive_errors: np.ndarray,
        levels: list[float] | None,
        domain: TargetDomain,
    ) -> "Losses":
        """Score all candidates by the pinball loss at these `levels`, or without any, by the squared error.

        `values` is [member, series, horizon, level]. The other arrays are those of `Outcomes`.
        """
        candidates, is_observed = candidate_weights(len(values)), ~np.isnan(actual)
        # RMSSE would take each series' root, but that favours forecasts below the mean.
        inverse_scales = np.nan_to_num(1 / naive_errors[:, 1 if levels is None else 0])
        factors = np.stack([np.ones(len(actual)), inverse_scales], axis=1)  # [series, (in units, scaled)]
        sums = np.empty((len(candidates), 2))
        step = max(_VALUES_AT_ONCE // values[0].size, 1)
        for start in range(0, len(candidates), step):
            forecasts = np.tensordot(candidates[start : start + step], values, axes=1)
            if levels is None:
                losses = (actual - forecasts[..., 0]) ** 2
            else:
                errors = actual[..., None] - domain.rounded(domain.clipped(forecasts))
                losses = (errors * levels - np.minimum(errors, 0)).mean(axis=-1)
            sums[start : start + step] = losses.sum(axis=-1, where=is_observed) @ factors
        return cls(int(is_observed.sum()), *sums.T)

    def choose(self, candidates: np.ndarray, stand_ins: list[int], loss_scale: LossScale = "balanced") -> int:
        """Pick the candidate in the middle of those that are about as good as the best, and return its number.

        The very best one follows the noise of a short period. So members that score alike get similar weights, and a
        clearly worse one gets little. `loss_scale` chooses the loss in units, the scaled loss, or both equally.
        The members `stand_ins` never get more weight than the best candidate gives them.
        """
        relative = [loss / max(loss.min(), np.finfo(float).eps * loss.max()) for loss in self._telling(loss_scale)]
        loss = np.mean(relative, axis=0) if relative else np.ones(len(candidates))
        is_good = loss <= loss.min() * (1 + _TOLERANCE + _TOLERANCE_OF_ONE_POINT / self.points)
        stand_in_weights = candidates[:, stand_ins].sum(axis=1).round(9)
        good = np.flatnonzero(is_good & (stand_in_weights <= stand_in_weights[np.argmin(loss)]))
        distances = np.linalg.norm(candidates[good] - candidates[good].mean(axis=0), axis=1).round(9)
        return int(good[np.lexsort([loss[good], distances])[0]])

    def _telling(self, loss_scale: LossScale) -> list[np.ndarray]:
        """Constant series have no scaled loss, and may have no loss at all."""
        scaled = self.scaled if self.scaled.any() else self.in_units
        losses = {"units": [self.in_units], "free": [scaled], "balanced": [self.in_units, scaled]}[loss_scale]
        return [loss for loss in losses if loss.any()]
