"""Transforms the target and computes its centre and scale.

As in pytorch-forecasting, those are a mean and a standard deviation. `data.target_version: 1` also adds that library's
small constant to each deviation. Later versions add nothing, so that the target's unit does not matter, and give a
constant history the scale of `scale_of_constant`.

With several targets, the scales of series are [series, (centre, scale), target]. They are NaN for a target that a
series has no value of, whose windows are then scaled by their own history.
"""

import numpy as np
import pyarrow as pa

from raypipe.dataset.moments import Moments
from raypipe.dataset.panel import Panel
from raypipe.dataset.series import BEFORE_ALL, format_series_key
from raypipe.dataset.target.axis import join_targets, split_targets
from raypipe.errors import InputError
from raypipe.job.data import DataSettings

_SERIES_SCALE_EPSILON = float(np.finfo(np.float16).eps)
_WINDOW_SCALE_EPSILON = float(np.finfo(np.float32).eps)
_ROUNDING_ERROR = 1e-14  # relative to the centre
_SOFTPLUS_LINEAR_ABOVE = 20


def transform_target(panel: Panel, data: DataSettings) -> np.ndarray:
    """Apply `data.transformation` to the panel's target. Other code calls the result the `level`."""
    target = panel.target
    if data.transformation == "none":
        return target
    is_out_of_range = target < 0 if data.transformation == "softplus" else target <= -1
    if is_out_of_range.any():
        position, number = divmod(int(np.argmax(is_out_of_range)), len(data.target_columns))
        raise InputError(
            f"The target {data.target_columns[number]!r} is {target[is_out_of_range][0]:g} in the series "
            f"{format_series_key(panel.keys, panel.layout.series[position])}, which data.transformation: "
            f"{data.transformation} cannot represent. Set it to none, or clip the target at 0."
        )
    if data.transformation == "log1p":
        return np.log1p(target)
    # This inverts softplus. The result for 0 depends on the precision, and pytorch-forecasting normalises windows
    # in float32.
    epsilon = np.finfo(np.float32 if data.normalize == "window" else np.float64).eps
    return np.where(target > _SOFTPLUS_LINEAR_ABOVE, target, target + np.log(-np.expm1(-(target + epsilon))))


def series_scales(panel: Panel, level: np.ndarray, stop: np.ndarray, version: int) -> np.ndarray:
    """Compute [series, (centre, scale)] from the observed values before each series' position `stop`."""
    return _scales_of_targets(level_moments(panel, level, panel.layout.before(stop)), version)


def level_moments(panel: Panel, level: np.ndarray, is_included: np.ndarray) -> list[Moments]:
    """Summarise each target's observed levels at the included positions, with a group for each series."""
    panels, moments = panel.by_target(), []
    for own, own_level in zip(panels, split_targets(level, len(panels)), strict=True):
        is_used = own.observed & is_included
        moments.append(Moments.by_group(own_level[is_used], panel.layout.series[is_used], len(panel.keys)))
    return moments


def scales_of_stretches(stretches: list[list[Moments]], version: int) -> np.ndarray:
    """Compute [1, (centre, scale)] from the `level_moments` of each stretch of one series."""
    by_target = zip(*stretches, strict=True)
    return _scales_of_targets([Moments.concatenate(list(parts)).merge_groups() for parts in by_target], version)


def _scales_of_targets(by_target: list[Moments], version: int) -> np.ndarray:
    if len(by_target) == 1:
        return scales_from_moments(by_target[0], version)
    return join_targets(
        [np.where(moments.count[:, None] > 0, scales_from_moments(moments, version), np.nan) for moments in by_target]
    )


def scales_from_moments(moments: Moments, version: int) -> np.ndarray:
    """Compute [series, (centre, scale)] from moments that have one group for each series."""
    deviation = np.sqrt(moments.squares / np.maximum(moments.count - 1, 1))
    return _as_scales(moments.mean, deviation, _SERIES_SCALE_EPSILON, version)


def window_scales(values: np.ndarray, is_used: np.ndarray, version: int) -> np.ndarray:
    """Compute [window, (centre, scale)] from the values that are used. Both arrays are [window, time]."""
    count = is_used.sum(axis=1)
    center = values.sum(axis=1, where=is_used) / np.maximum(count, 1)
    squares = ((values - center[:, None]) ** 2).sum(axis=1, where=is_used)
    return _as_scales(center, np.sqrt(squares / np.maximum(count - 1, 1)), _WINDOW_SCALE_EPSILON, version)


def _as_scales(center: np.ndarray, deviation: np.ndarray, epsilon: float, version: int) -> np.ndarray:
    if version == 1:
        return np.stack([center, deviation + epsilon], axis=1)
    return np.stack([center, np.where(deviation > _ROUNDING_ERROR * np.abs(center), deviation, 0)], axis=1)


def scale_of_constant(center: np.ndarray, typical_scale: float | np.ndarray) -> np.ndarray:
    """Choose a scale for a history that has none: the typical one, or its own value if that is smaller and not 0."""
    return np.where(center == 0, typical_scale, np.minimum(np.abs(center), typical_scale))


def with_scales(series: pa.Table, scales: np.ndarray) -> pa.Table:
    """Add the columns `center` and `scale` to a table of series. They are null for a series that has no scale at all.

    Several targets have those of the second as `center:1` and `scale:1`, and so on.
    """
    scales = np.atleast_3d(scales)  # [series, (centre, scale), target]
    is_missing = np.isnan(scales).all(axis=(1, 2))
    for number, own in enumerate(scales.T):
        for name, values in zip(_scale_columns(number), own, strict=True):
            series = series.append_column(name, pa.array(values, mask=is_missing))
    return series


def scales_in(series: pa.Table) -> np.ndarray:
    """Read back the scales that `with_scales` added."""
    count = 1 + sum(name.startswith("center:") for name in series.column_names)
    return join_targets([np.stack([series[name] for name in _scale_columns(n)], axis=1) for n in range(count)])


def _scale_columns(target: int) -> tuple[str, str]:
    return (f"center:{target}", f"scale:{target}") if target else ("center", "scale")


def look_up_trained_scales(keys: pa.Table, trained: pa.Table, own_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Look up the scales [series, (centre, scale)] and the last trained step that training recorded for each series.

    A series that training fitted no scale for keeps its `own_scales`, and its last trained step is `BEFORE_ALL`.
    `trained` is the run's series table. Both tables are sorted by hash.
    """
    trained_hashes = trained["hash"].to_numpy()
    wanted_hashes = keys["hash"].to_numpy()
    first = np.searchsorted(trained_hashes, wanted_hashes[0])
    stop = np.searchsorted(trained_hashes, wanted_hashes[-1], side="right")
    numbered = keys.append_column("number", pa.array(np.arange(len(keys))))
    found = numbered.join(trained[first:stop].drop_null(), keys.column_names, join_type="inner", use_threads=False)
    numbers = found["number"].to_numpy()
    scales = own_scales.copy()
    scales[numbers] = scales_in(found)
    last_trained = np.full(len(keys), BEFORE_ALL)
    last_trained[numbers] = found["last_trained"].to_numpy()
    return scales, last_trained
