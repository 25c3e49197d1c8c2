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
        """`groups` never falls."""
        if (missing := np.isnan(values)).any():
            values, groups = values[~missing], groups[~missing]
        edges = np.searchsorted(groups, np.arange(group_count + 1))
        count, mean, squares = np.diff(edges), np.zeros(group_count), np.zeros(group_count)
        starts, sizes = edges[:-1][count > 0], count[count > 0]
        # Measured from one of its own values, a constant group has a variance of exactly 0.
        deviations = values - np.repeat(values[starts], sizes)
        offsets = np.add.reduceat(deviations, starts) / sizes
        deviations -= np.repeat(offsets, sizes)
        mean[count > 0], squares[count > 0] = values[starts] + offsets, np.add.reduceat(deviations**2, starts)
        return cls(count, mean, squares)

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        return cls.by_group(values, np.zeros(len(values), np.int64), 1)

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
