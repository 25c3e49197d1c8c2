"""Adds up arrays of series by group. Memory follows the groups, and not the series."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.packing import Arrays

GroupKey = tuple[str | None, ...]  # a label for each column, or None where it is missing


@dataclass
class GroupSums:
    """Holds sums of named arrays for each group. Each task fills one, and the driver merges them."""

    sums: dict[GroupKey, Arrays] = field(default_factory=dict)

    @classmethod
    def of(cls, keys: list[GroupKey], arrays: Arrays) -> "GroupSums":
        """Add up the series that have the same key. Each array has an entry for each of the keys."""
        group_of_series, groups = pd.factorize(pd.Series(keys))
        order = np.argsort(group_of_series, kind="stable")
        starts = np.searchsorted(group_of_series[order], np.arange(len(groups)))
        sums = {name: np.add.reduceat(values[order], starts) for name, values in arrays.items()}
        return cls({key: {name: values[number] for name, values in sums.items()} for number, key in enumerate(groups)})

    def merge(self, other: "GroupSums") -> None:
        """Add other sums to these."""
        for key, arrays in other.sums.items():
            earlier = self.sums.get(key)
            self.sums[key] = {name: earlier[name] + values for name, values in arrays.items()} if earlier else arrays

    def stacked(self, columns: tuple[str, ...], grouping: tuple[str, ...]) -> tuple[pa.Table, Arrays]:
        """Return the groups' labels as text, in order, and the arrays with the group as their first axis.

        `grouping` is either the `columns` that the sums were made by, or empty for one group of all, without labels.
        """
        sums = self
        if grouping != columns:
            sums = GroupSums()
            for arrays in self.sums.values():
                sums.merge(GroupSums({(None,) * len(columns): arrays}))
        keys = sorted(sums.sums, key=lambda key: [(label is None, label or "") for label in key])
        labels = {name: pa.array([key[n] for key in keys], pa.large_string()) for n, name in enumerate(columns)}
        names = sums.sums[keys[0]]
        return pa.table(labels), {name: np.stack([sums.sums[key][name] for key in keys]) for name in names}
