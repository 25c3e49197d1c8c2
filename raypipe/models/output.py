"""What a model gives for each target and step, and the columns that this becomes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypipe.job.data import DataSettings

MEDIAN = 0.5


def quantile_name(level: float) -> str:
    """The column name of a quantile, such as p10 or p97_5."""
    return "p" + np.format_float_positional(round(level * 100, 10), trim="-").replace(".", "_")


@dataclass(frozen=True)
class Output:
    """Describes the last axis of a model's predictions, which has each target's values in turn.

    Predictions are [window, horizon, value] for series and [row, value] for a table. Other code reads them through
    these methods, and does not index that axis itself.

    A kind returns one from `ModelKind.output`: `Output.of(job.data, quantiles)` if its network forecasts quantiles,
    and `Output.of(job.data)` if it forecasts one value for each target.
    """

    targets: list[str]
    quantiles: list[float]  # ascending, with the median; empty for a point forecast
    has_mean: bool = False  # whether each target's mean follows its quantiles

    @classmethod
    def of(cls, data: DataSettings, quantiles: Sequence[float] = (), has_mean: bool = False) -> "Output":
        """Describe a model that gives these quantiles for each target of the data, or without any, a point forecast.

        The quantiles must be ascending and include 0.5. A setting of the type `Quantiles` makes sure of that.
        """
        return cls(data.target_columns, list(quantiles), has_mean)

    @property
    def levels(self) -> list[float]:
        """The quantile level of each of a target's values. A point forecast counts as the median."""
        return self.quantiles or [MEDIAN]

    @property
    def width(self) -> int:
        """The length of the last axis."""
        return len(self.targets) * self._values_per_target

    @property
    def _values_per_target(self) -> int:
        return len(self.levels) + self.has_mean

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The levels of the central intervals, narrowest first, by names such as p10-p90."""
        return central_intervals(self.levels)

    def quantile(self, predictions: np.ndarray, level: float, target: int = 0) -> np.ndarray:
        """One target's values at this level, without the last axis."""
        return predictions[..., target * self._values_per_target + self.levels.index(level)]

    def point(self, predictions: np.ndarray, target: int = 0) -> np.ndarray:
        """One target's point forecast, without the last axis."""
        return self.quantile(predictions, MEDIAN, target)

    def mean(self, predictions: np.ndarray, target: int = 0) -> np.ndarray:
        """One target's mean, without the last axis. For a model that has none, the point forecast stands in."""
        return self.split(predictions)[target][..., -1] if self.has_mean else self.point(predictions, target)

    def split(self, predictions: np.ndarray) -> list[np.ndarray]:
        """Each target's values, as a model of that target alone would give them."""
        return np.split(predictions, len(self.targets), axis=-1)

    def without_mean(self, predictions: np.ndarray) -> np.ndarray:
        """The values at the `levels`, for each target in turn."""
        if not self.has_mean:
            return predictions
        return np.concatenate([own[..., :-1] for own in self.split(predictions)], axis=-1)

    def with_quantiles(self, predictions: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """The predictions with other values in place of those that `without_mean` gives."""
        if not self.has_mean:
            return quantiles
        parts = []
        for own_quantiles, own in zip(self.split(quantiles), self.split(predictions), strict=True):
            parts += [own_quantiles, own[..., -1:]]
        return np.concatenate(parts, axis=-1)

    def uncrossed(self, predictions: np.ndarray) -> np.ndarray:
        """The predictions with each target's quantiles sorted."""
        quantiles = self.without_mean(predictions)
        by_target = quantiles.reshape(*quantiles.shape[:-1], len(self.targets), len(self.levels))
        return self.with_quantiles(predictions, np.sort(by_target, axis=-1).reshape(quantiles.shape))

    def columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """The forecast's columns by name, with a row for each step. Several targets each add their name."""
        columns = {}
        for number, target in enumerate(self.targets):
            suffix = f"_{target}" if len(self.targets) > 1 else ""
            columns[f"prediction{suffix}"] = self.point(predictions, number).ravel()
            if self.has_mean:
                columns[f"mean{suffix}"] = self.mean(predictions, number).ravel()
            for level in self.quantiles:
                columns[f"{quantile_name(level)}{suffix}"] = self.quantile(predictions, level, number).ravel()
        return columns


def central_intervals(levels: list[float]) -> dict[str, tuple[float, float]]:
    """The pairs of levels that lie equally far from the median, narrowest first, by names such as p10-p90."""
    lower_levels = [level for level in reversed(levels) if level < MEDIAN]
    pairs = [(low, high) for low in lower_levels for high in levels if np.isclose(low + high, 1)]
    return {f"{quantile_name(low)}-{quantile_name(high)}": (low, high) for low, high in pairs}
