"""Turns the backtests of series into those of their totals and cumulative sums.

A series adds to a total only at the steps where it has an outcome, so that forecast and outcome cover the same series.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from raypipe.dataset.packing import Arrays
from raypipe.evaluation.backtest import BacktestResult, Outcomes
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.totals.combine import terms_of
from raypipe.forecast.totals.groups import GroupSums
from raypipe.forecast.totals.summer import Summer
from raypipe.forecast.windows import Origin
from raypipe.hashing import hash_keys

AnyOutcomes = TypeVar("AnyOutcomes", bound=Outcomes)
_BASELINE = "baseline."  # begins the name of a baseline's array among the sums


def add_by_group(result: BacktestResult, request: ForecastRequest) -> GroupSums:
    """Add up all that `outcomes_of_groups` needs."""
    observed = ~np.isnan(result.actual)  # [series, horizon]
    arrays = {_BASELINE + name: values * observed for name, values in result.baselines.items()} | {
        "terms": terms_of(result.predictions, request.output.levels) * observed[..., None],
        "actual": np.nan_to_num(result.actual),
        "observed": observed.astype(np.int64),
        "history": np.nan_to_num(result.history),
        "observed_history": (~np.isnan(result.history)).astype(np.int64),
    }
    return GroupSums.of(result.windows.group_keys(request.totals.by), arrays)


def actual_totals(arrays: Arrays) -> np.ndarray:
    """Return the outcomes [group, horizon] from the stacked sums. They are NaN where no series has one."""
    return np.where(arrays["observed"] > 0, arrays["actual"], np.nan)


def outcomes_of_groups(
    sums: GroupSums, origin: Origin, request: ForecastRequest, season: int, by: str | None
) -> Outcomes:
    """Forecast the totals. The scales of MASE and RMSSE come from the history that the model sees."""
    assert request.summer is not None and origin.step is not None
    grouping = request.totals.by
    labels, arrays = sums.stacked(grouping, grouping)
    groups, horizon = arrays["actual"].shape
    texts = [column.combine_chunks().fill_null("") for column in labels.columns]
    ids = {f"label:{name}": labels[name] for name in labels.column_names}
    history = np.where(arrays["observed_history"] > 0, arrays["history"], np.nan)
    differences = np.abs(history[:, season:] - history[:, :-season])
    counts = np.maximum((~np.isnan(differences)).sum(axis=1), 1)
    naive_errors = np.stack([np.nansum(differences**power, axis=1) / counts for power in (1, 2)], axis=1)
    return Outcomes(
        keys=pa.table({"hash": hash_keys(texts, groups), **ids}),
        origins=np.full(groups, origin.step),
        predictions=request.summer.over_series(arrays["terms"], grouping),
        actual=actual_totals(arrays),
        history=history,
        baselines={name.removeprefix(_BASELINE): arrays[name] for name in arrays if name.startswith(_BASELINE)},
        naive_errors=np.where(naive_errors > 0, naive_errors, np.nan),
        by_labels=None if by is None else labels[by].combine_chunks().take(np.arange(groups).repeat(horizon)),
    )


def cumulated(outcomes: AnyOutcomes, summer: Summer, grouping: tuple[str, ...] | None) -> AnyOutcomes:
    """Sum from the origin on. A sum has no outcome from its first missing one on, and no history to be scaled by."""
    return replace(
        outcomes,
        predictions=summer.over_time(outcomes.predictions, grouping),
        actual=outcomes.actual.cumsum(axis=1),
        baselines={name: values.cumsum(axis=1) for name, values in outcomes.baselines.items()},
        naive_errors=np.full_like(outcomes.naive_errors, np.nan),
    )
