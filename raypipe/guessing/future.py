"""Learns the horizon and the known inputs from the rows that follow each series' last target."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raypipe.guessing.job_yaml import Settings

_MIN_SHARE_OF_SERIES = 0.5
_MIN_SHARE_FILLED = 0.5  # in the future rows, relative to the others
_MAX_SHARE_OF_A_PLACEHOLDER = 0.5  # in the past rows


@dataclass(frozen=True)
class FutureRows:
    """Describes the rows that wait for a forecast."""

    horizon: int
    is_future: pd.Series  # by the sample's index
    is_past: pd.Series

    def move_known_inputs(self, frame: pd.DataFrame, settings: Settings) -> list[str]:
        """Move each input that the future rows give to its known role in `settings`. Return their names."""
        moved = []
        for kind in ("categoricals", "reals"):
            unknown = settings.get(f"time_varying_unknown_{kind}", [])
            known = [name for name in unknown if self._is_given(frame[name])]
            settings[f"time_varying_known_{kind}"] = known
            settings[f"time_varying_unknown_{kind}"] = [name for name in unknown if name not in known]
            moved += known
        return moved

    def _is_given(self, column: pd.Series) -> bool:
        """One value in all future rows, such as 0 customers, only stands in for the unknown ones if the past varies."""
        future, past = column[self.is_future], column[self.is_past]
        if not future.notna().any() or future.notna().mean() < _MIN_SHARE_FILLED * past.notna().mean():
            return False
        values = future.dropna().unique()
        return len(values) > 1 or (past.dropna() == values[0]).mean() > _MAX_SHARE_OF_A_PLACEHOLDER


def find_future_rows(rows: pd.DataFrame, target: pd.Series) -> FutureRows | None:
    """Find the rows after the last target, if most series have some. `rows` has each row's `series` and `step`."""
    has_target = target[rows.index].notna()
    last_observed = rows["step"].where(has_target).groupby(rows["series"]).transform("max")
    steps_ahead = rows["step"] - last_observed
    horizons = steps_ahead.groupby(rows["series"]).max().dropna()
    if not len(horizons) or (horizons > 0).mean() < _MIN_SHARE_OF_SERIES:
        return None
    # Under a shared calendar, a series whose last sales are missing has more such rows than the others.
    after_all = rows["step"].max() - last_observed.max()
    horizon = int(
        after_all if after_all > 0 and (horizons >= after_all).mean() > 0.9 else np.median(horizons[horizons > 0])
    )
    is_future = (steps_ahead > 0).reindex(target.index, fill_value=False)
    return FutureRows(horizon, is_future, target.notna())
