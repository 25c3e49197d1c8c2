"""Gathering windows from blocks. A batch is a dict of arrays whose first axis is the window.

`past_*` are [window, max_encoder_length, ..], start at the oldest step and end in zeros after
`past_length`. `future_*` are [window, horizon, ..] and hold the known inputs only. `past_target` is
normalised by `scale` (centre, scale); `target` is in the user's units, with its `weight` in the loss.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raypipe.data.inputs import Inputs
from raypipe.data.packing import Arrays
from raypipe.data.scaling import window_scales
from raypipe.data.split import Split
from raypipe.job import Job, Normalization
from raypipe.windows.plan import Windows, locate


@dataclass(frozen=True)
class Cutter:
    history: int
    horizon: int
    stride: int
    normalize: Normalization
    known_categoricals: int
    known_reals: int
    window_bytes: int

    @classmethod
    def of(cls, job: Job) -> "Cutter":
        inputs, window = Inputs.of(job.data), job.window
        step_bytes = 12 + 4 * len(inputs.varying_categoricals + inputs.varying_reals)
        static_bytes = 40 + 4 * len(inputs.static_categoricals + inputs.static_reals)
        return cls(
            history=window.max_encoder_length,
            horizon=window.max_prediction_length,
            stride=window.stride,
            normalize=job.data.normalize,
            known_categoricals=len(inputs.known_categoricals),
            known_reals=len(inputs.known_reals),
            window_bytes=static_bytes + step_bytes * (window.max_encoder_length + window.max_prediction_length),
        )

    def cut(self, windows: Windows, split: Split, get_block: Callable[[int], Arrays]) -> Arrays:
        """The windows in the order given. One block is held at a time."""
        batch: Arrays = {}
        for block_number in np.unique(windows.block):
            here = np.flatnonzero(windows.block == block_number)
            block = get_block(int(block_number))
            segments, nth = locate(block[f"{split}_count"], windows.number[here])
            origins = block[f"{split}_first"][segments] + nth * self.stride
            for name, values in self.cut_at(block, segments, origins).items():
                if name not in batch:
                    batch[name] = np.empty((len(windows.block), *values.shape[1:]), values.dtype)
                batch[name][here] = values
        return batch

    def cut_at(
        self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray | None = None
    ) -> Arrays:
        """The windows whose origins are these rows. History goes back to `earliest` or the segment's start."""
        offsets = block["offset"][segments]
        lengths = np.minimum(origins - (offsets if earliest is None else earliest), self.history)
        in_history = np.arange(self.history) < lengths[:, None]
        past = np.minimum((origins - lengths)[:, None] + np.arange(self.history), origins[:, None] - 1)
        future = origins[:, None] + np.arange(self.horizon)

        level = block["level"][past]
        if self.normalize == "window":
            scale = window_scales(level, in_history)
        elif self.normalize == "series":
            scale = block["scale"][segments]
        else:
            scale = np.tile([0.0, 1.0], (len(origins), 1))
        batch = {
            "past_target": ((level - scale[:, :1]) / scale[:, 1:]).astype(np.float32),
            "past_cat": block["cat"].take(past, axis=0),
            "past_real": block["real"].take(past, axis=0),
        }
        if not in_history.all():
            for values in batch.values():
                values[~in_history] = 0
        return batch | {
            "past_length": lengths,
            "future_cat": block["cat"].take(future, axis=0)[..., : self.known_categoricals],
            "future_real": block["real"].take(future, axis=0)[..., : self.known_reals],
            "static_cat": block["static_cat"][segments],
            "static_real": block["static_real"][segments],
            "scale": scale,
            "target": block["target"][future],
            "weight": block["weight"][future],
            "series": block["series"][segments],
            "origin": block["first_step"][segments] + origins - offsets,
        }
