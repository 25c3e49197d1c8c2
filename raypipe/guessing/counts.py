"""Sees whether the target is intermittent counts, such as the daily sales of slow movers."""

from dataclasses import dataclass, field

import numpy as np

from raypipe.guessing.job_yaml import Settings
from raypipe.guessing.sample import Sample
from raypipe.guessing.structure import Structure

_MIN_SHARE_OF_ZEROS = 0.25
_MIN_SHARE_OF_ONES = 0.25  # where the zeros have no rows
_MAX_SHARE_OF_RETURNS = 0.01  # negative counts


@dataclass(frozen=True)
class CountGuesses:
    """Holds what `init` writes for intermittent counts. It is empty for any other target."""

    settings: Settings = field(default_factory=dict)  # under `data`
    notes: list[str] = field(default_factory=list)


def guess_count_settings(sample: Sample, structure: Structure, targets: list[str], lacks_rows: bool) -> CountGuesses:
    """Look at the sample's targets. Where `targets` names no column, they are all numbers but the time and the ids."""
    numeric_columns = [name for name in sample.numeric_columns() if name not in (structure.time, *structure.ids)]
    columns = [name for name in numeric_columns if name in targets] or numeric_columns
    values = sample.frame[columns].to_numpy(float, na_value=np.nan).ravel()
    values = values[np.isfinite(values)]
    if not len(values) or (values != values.round()).any() or (values < 0).mean() > _MAX_SHARE_OF_RETURNS:
        return CountGuesses()
    zeros = (values == 0).mean()
    if lacks_rows and not zeros and (values == 1).mean() >= _MIN_SHARE_OF_ONES:
        note = (
            "The target is intermittent counts that are never 0, and many steps have no row, so those are taken as 0. "
            "If their values are unknown, remove gaps."
        )
        return CountGuesses({"domain": "counts", "gaps": "zero"}, [note])
    if zeros < _MIN_SHARE_OF_ZEROS:
        return CountGuesses()
    note = (
        f"The target is intermittent counts, {zeros:.0%} of them 0. The median of a slow mover is 0, so add up and "
        "order by the forecasts' mean and quantiles. Give a stock-out as an empty target, and not as 0."
    )
    return CountGuesses({"domain": "counts"}, [note])
