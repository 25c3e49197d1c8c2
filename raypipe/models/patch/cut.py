"""Cutting windows into z-normalised patches. Each patch has the points that follow it as its target.

A batch has these arrays:

    patches              [window, patch, point]            a short history is padded with zeros at its start
    patch_targets        [window, patch, horizon]
    patch_scale          [window, patch, (centre, scale)]  normalises the two above, which are zeros where it is 0
    patch_target_scale   [window, patch, (centre, scale)]  the like in the user's units, before any transformation
    past_length          [window]
    weight               [window, history + horizon]
    whole_target         [window, history + horizon]       in the user's units
    target               [window, horizon]                 of the last patch, in the user's units
    scale, target_scale  [window, (centre, scale)]         of the last patch

A scale is 0 only under `data.target_version: 1`, which has neither `whole_target` nor the scales in the user's units.
"""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.profile import TargetProfile
from raypipe.windows.cut import WindowCutter, copy_stretches
from raypipe.windows.gap_filling import fill_gaps


@dataclass(frozen=True)
class PatchCutter(WindowCutter):
    """Makes the batches of `model.kind: patch`."""

    patch_length: int
    whole_window: bool  # whether to normalise by the statistics of a whole window, in training even of its future
    profile: TargetProfile | None
    is_transformed: bool

    @property
    @override
    def window_bytes(self) -> int:
        patches = self.history // self.patch_length
        bytes_per_patch = 4 * self.horizon + 16  # its float32 targets, and its float64 centre and scale
        # A point of history has a float32 value and weight. The horizon's own arrays take about as much as 3 patches.
        return (16 if self.profile else 8) * self.history + (patches + 3) * bytes_per_patch

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        lengths = np.minimum(origins - earliest, self.history)  # [window]
        width = self.history + self.horizon
        starts = origins - self.history
        names = ["level", "weight", "observed", "target"] if self.profile else ["level", "weight"]
        if (lengths == self.history).all():
            batch = {name: copy_stretches(block[name], starts, width) for name in names}  # [window, history + horizon]
        else:  # pad a short history with its first value, which is not observed and has the weight 0
            rows = starts[:, None] + np.arange(width)
            first_rows = (origins - lengths)[:, None]
            batch = {name: block[name][np.maximum(rows, first_rows)] for name in names}
            for name in {"weight", "observed"}.intersection(names):
                batch[name] *= rows >= first_rows
        if self.profile:
            batch["whole_target"] = batch["target"]
        return batch | {"target": copy_stretches(block["target"], origins, self.horizon), "past_length": lengths}

    @override
    def finish(self, batch: Arrays, training: bool) -> Arrays:
        level, padding = batch.pop("level"), self.history - batch["past_length"]
        if self.profile is None:
            is_real = np.arange(level.shape[1]) >= padding[:, None]
            return batch | self._normalise(level, is_real, padding, 0.0, training)
        observed = batch.pop("observed") > 0
        seen = observed[:, : self.history]
        padding = np.where(seen.any(axis=1), seen.argmax(axis=1), self.history)  # a gap at the start is padding too
        batch["past_length"] = self.history - padding
        fill_gaps(level[:, : self.history], seen)
        batch |= self._normalise(level, observed, padding, self.profile.typical_level[1], training)
        scales = batch["patch_scale"].copy()
        if self.is_transformed:
            typical_scale = self.profile.typical_target[1]
            scales = self._normalise(batch["whole_target"], observed, padding, typical_scale, training)["patch_scale"]
        return batch | {"patch_target_scale": scales, "target_scale": scales[:, -1].copy()}

    def _normalise(
        self, values: np.ndarray, observed: np.ndarray, padding: np.ndarray, typical_scale: float, training: bool
    ) -> Arrays:
        from raypipe.models.patch.normalise import normalise_patches  # late, so that the driver does not load numba

        windows, patches = len(values), self.history // self.patch_length
        inputs = np.empty((windows, patches, self.patch_length), np.float32)
        targets = np.empty((windows, patches, self.horizon), np.float32)
        scales = np.empty((windows, patches, 2))
        statistics_length = self._statistics_length(training)
        normalise_patches(values, observed, padding, statistics_length, typical_scale, inputs, targets, scales)
        return {"patch_scale": scales, "scale": scales[:, -1].copy(), "patches": inputs, "patch_targets": targets}

    def _statistics_length(self, training: bool) -> int:
        """Count the points whose statistics normalise every patch. With 0, each patch uses those up to its end."""
        if not self.whole_window:
            return 0
        return self.history + self.horizon if training else self.history  # a forecast cannot see the future
