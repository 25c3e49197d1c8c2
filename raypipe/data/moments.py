"""Counts, means and variances by group, and their merging."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared deviations from the mean

    @classmethod
    def by_group(cls, values: np.ndarray, groups: np.ndarray, group_count: int) -> "Moments":
        present = ~np.isnan(values)
        values, groups = values[present], groups[present]
        count = np.bincount(groups, minlength=group_count)
        # Measured from one of its own values, a constant group has a variance of exactly 0.
        shift = np.full(group_count, -np.inf)
        np.maximum.at(shift, groups, values)
        shift[count == 0] = 0
        values = values - shift[groups]
        mean = np.bincount(groups, values, group_count) / np.maximum(count, 1)
        return cls(count, mean + shift, np.bincount(groups, (values - mean[groups]) ** 2, group_count))

    def merged(self) -> "Moments":
        """All groups as one."""
        total = self.count.sum(keepdims=True)
        if not total:
            return Moments(total, np.zeros(1), np.zeros(1))
        count, mean = self.count[self.count > 0], self.mean[self.count > 0]
        overall = mean[0] + (count * (mean - mean[0])).sum() / total
        squares = self.squares[self.count > 0].sum() + (count * (mean - overall) ** 2).sum(keepdims=True)
        return Moments(total, overall, squares)

    def mean_and_deviation(self) -> tuple[float, float]:
        """Over all groups. The deviation of a constant or empty column is 1, so that it can divide."""
        whole = self.merged()
        return float(whole.mean[0]), float(np.sqrt(whole.squares[0] / max(whole.count[0], 1))) or 1.0

    @classmethod
    def joined(cls, parts: list["Moments"]) -> "Moments":
        return cls(
            np.concatenate([part.count for part in parts]),
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.squares for part in parts]),
        )
