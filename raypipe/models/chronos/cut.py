"""Cuts windows as the library takes them: not normalised, and with NaN for whatever is missing.

A batch has these arrays. A short history is padded at its start.

    past_level       [window, history]          the target, after `data.transformation`
    past_real        [window, history, column]  standardised; the known columns come first
    past_cat         [window, history, column]  as numbers, see `encode_by_target`; the known columns come first
    future_real      [window, horizon, column]  the known columns only
    future_cat       [window, horizon, column]  the known columns only
    future_level     [window, horizon]          for the loss only, like the next two
    scale            [window, (centre, scale)]  of the history
    weight           [window, horizon]
    target           [window, horizon]          in the user's units
"""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.scaling import scale_of_constant, window_scales
from raypipe.job.inputs import Inputs
from raypipe.windows.cut import WindowCutter, copy_stretches

_BYTES_PER_STEP = 12  # the level and the weight
_BYTES_PER_INPUT = 4
_TARGET_VERSION = 2


def encode_by_target(codes: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Replace each label by the target's mean on the steps of the window's history that have this label.

    That is how the library shows a categorical to Chronos-2. The mean of the whole history counts as one more step.
    `codes` and the result are [window, history + horizon]. `history` is [window, history], and may have NaN.
    """
    windows, steps = history.shape
    is_observed = ~np.isnan(history)
    overall_mean = np.nansum(history, axis=1) / np.maximum(is_observed.sum(axis=1), 1)  # [window]
    window_and_code = np.arange(windows)[:, None] * (int(codes.max()) + 1) + codes
    distinct, groups = np.unique(window_and_code, return_inverse=True)
    groups = groups.reshape(codes.shape)
    observed_groups = groups[:, :steps][is_observed]
    sums = np.bincount(observed_groups, history[is_observed], len(distinct))
    counts = np.bincount(observed_groups, minlength=len(distinct))
    return np.asarray((overall_mean[:, None] + sums[groups]) / (1 + counts[groups]))


@dataclass(frozen=True)
class ChronosCutter(WindowCutter):
    """Makes the batches of `model.kind: chronos`."""

    inputs: Inputs
    typical_scale: float  # of the level

    @property
    @override
    def window_bytes(self) -> int:
        columns = len(self.inputs.varying_reals + self.inputs.varying_categoricals)
        return (_BYTES_PER_STEP + _BYTES_PER_INPUT * columns) * (self.history + self.horizon)

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        rows = origins[:, None] + np.arange(-self.history, 0)  # [window, history]
        is_padding = rows < earliest[:, None]
        rows = np.maximum(rows, earliest[:, None])

        def past(name: str) -> np.ndarray:
            return block[name].take(rows, axis=0, mode="clip")

        def future(name: str) -> np.ndarray:
            return copy_stretches(block[name], origins, self.horizon)

        is_observed = (past("observed") > 0) & ~is_padding
        level = np.where(is_observed, past("level"), np.nan)
        codes = np.concatenate([past("cat"), future("cat")], axis=1)  # [window, history + horizon, column]
        categoricals = np.empty(codes.shape, np.float32)
        for column in range(codes.shape[2]):
            categoricals[..., column] = encode_by_target(codes[..., column], level)
        scale = window_scales(level, is_observed, _TARGET_VERSION)
        scale[:, 1] = np.where(scale[:, 1] > 0, scale[:, 1], scale_of_constant(scale[:, 0], self.typical_scale))
        return {
            "past_level": level.astype(np.float32),
            "past_real": np.where(is_padding[..., None], np.nan, past("real")),
            "past_cat": np.where(is_padding[..., None], np.nan, categoricals[:, : self.history]),
            "future_real": future("real")[..., : len(self.inputs.known_reals)],
            "future_cat": categoricals[:, self.history :, : len(self.inputs.known_categoricals)],
            "future_level": future("level"),
            "scale": scale,
            "weight": future("weight"),
            "target": future("target"),
        }
