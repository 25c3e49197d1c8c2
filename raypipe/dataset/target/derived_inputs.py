"""The inputs that raypipe derives from other columns: lags, earlier seasons, and a flag for missing targets.

They are columns of a block's `cat` and `real`, so a window costs the same however long a lag is. A lag of the target
is stored as its distance from the series' centre, or NaN if there is none, and the cutter normalises it.
"""

from dataclasses import replace

import numpy as np

from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.axis import split_block
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import Job
from raypipe.job.data import lag_name, unclaimed_name
from raypipe.job.inputs import Inputs, Lag


def seasonal_lags(job: Job, profile: TargetProfile | None) -> list[int]:
    """List one target's lags to the same point of the latest seasons that are over before any horizon begins."""
    if profile is None or profile.season is None:
        return []
    first = -(-job.window.max_prediction_length // profile.season)  # rounded up
    return [profile.season * number for number in range(first, first + profile.season_count)]


def seasonal_inputs(job: Job, profile: TargetProfile | None) -> list[Lag]:
    """List the `seasonal_lags` of each target in turn."""
    profiles = _profiles_by_name(job, profile)
    return [Lag(target, steps) for target, own in profiles.items() for steps in seasonal_lags(job, own)]


def _profiles_by_name(job: Job, profile: TargetProfile | None) -> dict[str, TargetProfile]:
    return dict(zip(job.data.target_columns, profile.by_target(), strict=True)) if profile else {}


def model_inputs(job: Job, profile: TargetProfile | None) -> Inputs:
    """List all the inputs that a batch has. In each role, the derived ones come last."""
    data, read = job.data, Inputs.of(job.data)
    wanted = [Lag(column, steps) for column, lags in data.lags.items() for steps in lags]
    wanted += seasonal_inputs(job, profile)
    lags = {data.our_name(lag_name(*lag)): lag for lag in wanted}

    roles = ("known_categoricals", "known_reals", "unknown_categoricals", "unknown_reals")
    names = {role: list(getattr(read, role)) for role in roles}
    for name, lag in lags.items():
        is_known = lag.column in data.known_columns or lag.steps >= job.window.max_prediction_length
        kind = "categoricals" if lag.column in read.categoricals else "reals"
        names[f"known_{kind}" if is_known else f"unknown_{kind}"].append(name)

    flags: dict[str, str] = {}
    for target, own in _profiles_by_name(job, profile).items():
        if job.model.takes_derived_inputs and (own.has_gaps or job.window.min_encoder_length == 0):
            taken = {*data.inputs, *data.group_ids, data.weight, *data.target_columns, *flags.values()}
            flags[target] = unclaimed_name(f"{target}_missing", taken)
    names["unknown_reals"] += flags.values()
    return replace(read, **names, lags=lags, missing_flags=flags)  # type: ignore[arg-type]


def longest_lag(inputs: Inputs) -> int:
    """Return how many steps before a window its inputs reach back."""
    return max((lag.steps for lag in inputs.lags.values()), default=0)


def lag_origins(scales: np.ndarray) -> np.ndarray:
    """Return what a target's stored lags are measured from: each series' centre, or 0 if it has none."""
    return np.nan_to_num(scales[:, 0])


def with_derived_inputs(encoded: Arrays, job: Job, inputs: Inputs) -> Arrays:
    """Add the derived columns to an encoded panel, whose `cat` and `real` have only those of `Inputs.of`.

    Where a lag reaches before the start of its series, it has what stands for a missing value.
    """
    if not inputs.lags and not inputs.missing_flags:
        return encoded
    read = Inputs.of(job.data)
    lengths = np.diff(encoded["offset"], append=len(encoded["level"]))  # [series]
    step_in_series = np.arange(lengths.sum()) - np.repeat(encoded["offset"], lengths)
    targets = job.data.target_columns

    columns = dict(zip(read.varying_categoricals, encoded["cat"].T, strict=True))
    columns |= dict(zip(read.varying_reals, encoded["real"].T, strict=True))
    for target, own in zip(targets, split_block(encoded, len(targets)), strict=True):
        from_center = own["level"] - np.repeat(lag_origins(own["scale"]), lengths)
        columns[target] = np.where(own["observed"], from_center, np.nan)
        if target in inputs.missing_flags:
            columns[inputs.missing_flags[target]] = 1 - own["observed"]
    for name, lag in inputs.lags.items():
        missing = np.nan if lag.column in targets else 0
        columns[name] = np.where(step_in_series >= lag.steps, np.roll(columns[lag.column], lag.steps), missing)

    def side_by_side(names: list[str], dtype: np.dtype) -> np.ndarray:
        joined = np.empty((len(step_in_series), len(names)), dtype)
        for number, name in enumerate(names):
            joined[:, number] = columns[name]
        return joined

    return encoded | {
        "cat": side_by_side(inputs.varying_categoricals, encoded["cat"].dtype),
        "real": side_by_side(inputs.varying_reals, encoded["real"].dtype),
    }
