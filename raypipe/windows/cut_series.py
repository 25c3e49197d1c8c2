"""Cuts windows of series with all their past, future and static inputs. `models.tensors.Model` lists the arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from typing_extensions import override

from raypipe import limits
from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.axis import join_targets, split_block
from raypipe.dataset.target.derived_inputs import lag_origins, model_inputs
from raypipe.dataset.target.profile import Measure, TargetProfile
from raypipe.dataset.target.scaling import scale_of_constant, window_scales
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.windows import new_series
from raypipe.windows.cut import WindowCutter, copy_stretches
from raypipe.windows.gap_filling import fill_gaps

# These estimate the size of a window.
_FIXED_BYTES_PER_WINDOW = 40
_BYTES_PER_TARGET = 12
_BYTES_PER_INPUT = 4


def _normalise(level: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Normalise `level` [window, time] by `scale` [window, (centre, scale)] to float32. This overwrites `level`."""
    level -= scale[:, :1]
    level /= scale[:, 1:]
    return level.clip(-limits.MAX_STANDARDISED_VALUE, limits.MAX_STANDARDISED_VALUE, out=level).astype(np.float32)


@dataclass(frozen=True)
class SeriesCutter(WindowCutter):
    """Cuts the batches of the TFT, of the user's own modules and, by default, of plug-ins."""

    data: DataSettings
    inputs: Inputs
    profile: TargetProfile | None
    takes_new_series: bool

    @classmethod
    def of(cls, job: Job, profile: TargetProfile | None) -> "SeriesCutter":
        """Create the cutter for the job's window lengths and inputs."""
        window = job.window
        lengths = (window.max_encoder_length, window.max_prediction_length, window.stride)
        return cls(*lengths, job.data, model_inputs(job, profile), profile, window.min_encoder_length == 0)

    @property
    @override
    def window_bytes(self) -> int:
        inputs = self.inputs
        step_bytes = _BYTES_PER_TARGET * len(self.data.target_columns)
        step_bytes += _BYTES_PER_INPUT * len(inputs.varying_categoricals + inputs.varying_reals)
        static_bytes = _BYTES_PER_INPUT * len(inputs.static_categoricals + inputs.static_reals)
        return _FIXED_BYTES_PER_WINDOW + static_bytes + step_bytes * (self.history + self.horizon)

    @override
    def _cut_for_training(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, ids: Arrays) -> Arrays:
        if not self.takes_new_series:
            return super()._cut_for_training(block, segments, origins, ids)
        is_shortened, lengths = new_series.choose_lengths(ids, self.history)
        earliest = np.maximum(block["offset"][segments], origins - lengths)
        static_cat = block["static_cat"][segments]
        new_series.hide_ids(static_cat, ids, is_shortened, self.inputs, self.data.group_ids)
        batch = self._cut(block, segments, origins, earliest, static_cat)
        new_series.blank_early_lags(batch, is_shortened, origins - earliest, self.inputs)
        return batch

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        return self._cut(block, segments, origins, earliest, block["static_cat"][segments])

    def _cut(
        self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray, static_cat: np.ndarray
    ) -> Arrays:
        lengths = np.minimum(origins - earliest, self.history)  # [window]
        in_history = np.arange(self.history) < lengths[:, None]  # [window, history]
        past_cat, past_real = (copy_stretches(block[name], origins - lengths, self.history) for name in ("cat", "real"))
        future_cat, future_real = (copy_stretches(block[name], origins, self.horizon) for name in ("cat", "real"))
        future_real = future_real[..., : len(self.inputs.known_reals)]

        by_target = []
        cutters = self._cutters_by_target
        for (target, cutter), own in zip(cutters.items(), split_block(block, len(cutters)), strict=True):
            by_target.append(cutter._cut_target(own, segments, origins, lengths, in_history, static_cat))
            series_center = lag_origins(own["scale"][segments])[:, None]
            for reals in (past_real, future_real):
                self._normalise_target_lags(reals, target, series_center, by_target[-1]["scale"])
        batch = {name: join_targets([arrays[name] for arrays in by_target]) for name in by_target[0]}
        if not in_history.all():
            for values in (batch["past_target"], past_cat, past_real):
                values[~in_history] = 0
        if self.inputs.missing_flags:  # they are the last columns
            past_real[lengths == 0, 0, -len(self.inputs.missing_flags) :] = 1
        return (
            batch
            | {
                "past_cat": past_cat,
                "past_real": past_real,
                "past_length": np.maximum(lengths, 1),  # no history is given as one step that was not observed
                "future_cat": future_cat[..., : len(self.inputs.known_categoricals)],
                "future_real": future_real,
                "static_cat": static_cat,
                "static_real": block["static_real"][segments],
            }
        )

    @cached_property
    def _cutters_by_target(self) -> dict[str, "SeriesCutter"]:
        """A copy of this cutter for each target, with that target's profile."""
        profiles = self.profile.by_target() if self.profile else [None]
        return {name: replace(self, profile=own) for name, own in zip(self.data.target_columns, profiles, strict=True)}

    def _cut_target(
        self,
        block: Arrays,
        segments: np.ndarray,
        origins: np.ndarray,
        lengths: np.ndarray,
        in_history: np.ndarray,
        static_cat: np.ndarray,
    ) -> Arrays:
        """Cut the arrays that describe the target, from a block that has only one."""

        def past(name: str) -> np.ndarray:
            return copy_stretches(block[name], origins - lengths, self.history)

        def future(name: str) -> np.ndarray:
            return copy_stretches(block[name], origins, self.horizon)

        level, series_scale = past("level"), block["scale"][segments]
        observed = in_history & (past("observed") > 0) if self.profile else in_history
        scale = self._scale(level, observed, series_scale, static_cat, is_whole=lengths == self.history)
        if (in_history & ~observed).any():
            fill_gaps(level, observed)
        batch = {"past_target": _normalise(level, scale) * observed.any(axis=1, keepdims=True)}
        if self.profile:
            batch["past_observed"] = observed.astype(np.float32)
            batch["target_scale"] = scale.copy()
            if self.data.transformation != "none" or self.data.normalize == "none":
                own_scale = window_scales(past("target"), observed, self.data.target_version)
                has_center = np.asarray(observed.any(axis=1))
                batch["target_scale"] = self._made_usable(own_scale, has_center, static_cat, "target")
        return batch | {
            "scale": scale,
            "target": future("target"),
            "scaled_target": _normalise(future("level"), scale),
            "weight": future("weight"),
        }

    def _scale(
        self,
        level: np.ndarray,
        observed: np.ndarray,
        series_scale: np.ndarray,
        static_cat: np.ndarray,
        is_whole: np.ndarray,
    ) -> np.ndarray:
        """Choose each window's (centre, scale). `is_whole` marks the windows that have the longest history."""
        normalize = self.data.normalize
        if normalize == "none":
            return np.tile([0.0, 1.0], (len(level), 1))
        # A short history may be all that is known of a series, so it must not be told about the rest.
        uses_series = (is_whole | (not self.takes_new_series)) & (normalize == "series")  # [window]
        uses_series &= ~np.isnan(series_scale[:, 0])
        scale = series_scale
        if not uses_series.all():
            scale = np.where(uses_series[:, None], scale, window_scales(level, observed, self.data.target_version))
        if self.profile is None:
            return scale
        has_center = uses_series | observed.any(axis=1)
        return self._made_usable(scale, has_center, static_cat, "level")

    def _made_usable(
        self, scale: np.ndarray, has_center: np.ndarray, static_cat: np.ndarray, of: Measure
    ) -> np.ndarray:
        """Complete [window, (centre, scale)]: a constant history gets a scale, and an empty one the expected pair."""
        assert self.profile is not None
        lacking = np.flatnonzero(~has_center | (scale[:, 1] <= 0))
        if not len(lacking):
            return scale
        codes = dict(zip(self.inputs.static_categoricals, static_cat[lacking].T, strict=True))
        expected = self.profile.expected_scales(of, codes, len(lacking))
        center = scale[lacking, 0]
        of_constant = np.stack([center, scale_of_constant(center, expected[:, 1])], axis=1)
        scale = scale.copy()
        scale[lacking] = np.where(has_center[lacking, None], of_constant, expected)
        return scale

    def _normalise_target_lags(
        self, reals: np.ndarray, target: str, series_center: np.ndarray, scale: np.ndarray
    ) -> None:
        """Do so in place, in `reals` [window, step, column]. A missing value becomes 0, which is the centre."""
        for column, name in enumerate(self.inputs.varying_reals[: reals.shape[2]]):
            if self.inputs.source_of(name) == target:
                reals[..., column] = np.nan_to_num(_normalise(reals[..., column] + series_center, scale))
