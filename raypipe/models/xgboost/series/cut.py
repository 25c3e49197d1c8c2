"""Cuts the windows that the trees' features are made from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.derived_inputs import model_inputs
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.windows import new_series
from raypipe.windows.cut import WindowCutter, copy_stretches

_BYTES_PER_TARGET = 8
_BYTES_PER_INPUT = 4
_UNDO_TRANSFORMATION: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": np.asarray,
    "log1p": np.expm1,
    "softplus": lambda level: np.logaddexp(0, level),
}


@dataclass(frozen=True)
class HistoryCutter(WindowCutter):
    """Cuts windows whose history ends at the last position, with the target in the user's units.

    `past_target` [window, history] is NaN before a short history and in a gap, and `past_real` before a short history.
    `last_cat` has the categoricals of the step before the origin. The other arrays are as `Model` lists them, except
    that the lags of the target are in the user's units too.
    """

    job: Job
    inputs: Inputs

    @classmethod
    def of(cls, job: Job, profile: TargetProfile | None) -> "HistoryCutter":
        """Create the cutter for the job's window lengths and inputs."""
        window = job.window
        lengths = (window.max_encoder_length, window.max_prediction_length, window.stride)
        return cls(*lengths, job, model_inputs(job, profile))

    @property
    @override
    def window_bytes(self) -> int:
        columns = len(self.inputs.varying_categoricals + self.inputs.varying_reals)
        return (self.history + self.horizon) * (_BYTES_PER_TARGET + _BYTES_PER_INPUT * columns)

    @override
    def _cut_for_training(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, ids: Arrays) -> Arrays:
        if self.job.window.min_encoder_length > 0:
            return super()._cut_for_training(block, segments, origins, ids)
        is_shortened, lengths = new_series.choose_lengths(ids, self.history)
        earliest = np.maximum(block["offset"][segments], np.where(is_shortened, origins - lengths, 0))
        batch = self.cut_at(block, segments, origins, earliest)
        new_series.hide_ids(batch["static_cat"], ids, is_shortened, self.inputs, self.job.data.group_ids)
        return batch

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        rows = origins[:, None] + np.arange(-self.history, 0)  # [window, history]
        in_history = rows >= earliest[:, None]

        def past(name: str) -> np.ndarray:
            return block[name].take(rows, axis=0, mode="clip")

        def future(name: str) -> np.ndarray:
            return copy_stretches(block[name], origins, self.horizon)

        past_real = past("real")
        past_real[~in_history] = np.nan
        future_real = future("real")[..., : len(self.inputs.known_reals)]
        for reals in (past_real, future_real):
            self._restore_target_lags(reals, series_center=block["scale"][segments, :1])
        return {
            "past_target": np.where(in_history & (past("observed") > 0), past("target"), np.nan),
            "past_real": past_real,
            "last_cat": block["cat"].take(rows[:, -1], axis=0, mode="clip") * in_history[:, -1:],
            "future_cat": future("cat")[..., : len(self.inputs.known_categoricals)],
            "future_real": future_real,
            "static_cat": block["static_cat"][segments],
            "static_real": block["static_real"][segments],
            "target": future("target"),
            "weight": future("weight"),
        }

    def _restore_target_lags(self, reals: np.ndarray, series_center: np.ndarray) -> None:
        """Do so in place, in `reals` [window, step, column]."""
        data = self.job.data
        for column, name in enumerate(self.inputs.varying_reals[: reals.shape[2]]):
            if self.inputs.source_of(name) == data.target_column:
                reals[..., column] = _UNDO_TRANSFORMATION[data.transformation](reals[..., column] + series_center)
