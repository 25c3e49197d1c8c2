"""Conformal calibration: each quantile's distance from the median is stretched until held-out outcomes fit."""

import numpy as np
from pydantic import BaseModel

from raypipe.job_data import Transformation

CALIBRATION_VERSION = 1
_EDGES = np.append(0, np.geomspace(1e-3, 1e3, 4001))  # counts by these merge in any order
_LEAST_TARGET = {"softplus": 0.0, "log1p": -1.0, "none": -np.inf}


def _mirrors(levels: list[float]) -> list[int]:
    """For each quantile, the one as far on the other side of the median, or else itself."""
    rounded = [round(each, 9) for each in levels]
    return [rounded.index(other) if (other := round(1 - each, 9)) in rounded else n for n, each in enumerate(levels)]


def needed_stretches(quantiles: np.ndarray, actual: np.ndarray, levels: list[float]) -> np.ndarray:
    """[quantile, stretch]: how many outcomes first lie in that quantile's central interval at that stretch."""
    observed = ~np.isnan(actual)
    distances = quantiles[observed] - quantiles[observed][:, [levels.index(0.5)]]
    errors = (actual - quantiles[..., levels.index(0.5)])[observed][:, None]
    reach = np.abs(np.where(errors * distances > 0, distances, distances[:, _mirrors(levels)]))
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.nan_to_num(np.abs(errors) / reach, nan=0).clip(max=_EDGES[-1])
    return np.stack([np.bincount(np.searchsorted(_EDGES, each), minlength=len(_EDGES)) for each in needed.T])


class Calibration(BaseModel):
    format_version: int = CALIBRATION_VERSION
    model: str  # names the weights that it is for
    outcomes: int
    stretches: list[float]  # of each quantile

    @classmethod
    def of(cls, counts: np.ndarray, levels: list[float], model: str) -> "Calibration":
        outcomes = int(counts[0].sum())
        ranks = [min(np.ceil((outcomes + 1) * abs(2 * level - 1)), outcomes) for level in levels]
        stretches = [_EDGES[np.searchsorted(np.cumsum(each), rank)] for each, rank in zip(counts, ranks, strict=True)]
        return cls(model=model, outcomes=outcomes, stretches=stretches)

    def applied(self, quantiles: np.ndarray, levels: list[float], transformation: Transformation) -> np.ndarray:
        median = quantiles[..., [levels.index(0.5)]]
        stretched = median + np.array(self.stretches) * (quantiles - median)
        return np.sort(stretched.clip(min=_LEAST_TARGET[transformation]), axis=-1)
