"""Windows as z-normalised patches, each with the points that follow it as its target.

`patches` is [window, patch, point] and `patch_targets` [window, patch, horizon]. Both are normalised by the patch's
`patch_scale` (centre, scale), and are zeros where the scale is. A short history is padded with zeros at its start.
`weight` is [window, history + horizon]. `target` and `scale` are those of the last patch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from raypipe.data.packing import Arrays
from raypipe.windows.cut import WindowCutter

_SMALLEST_SCALE = 1e-30  # whose inverse float32 still holds


@dataclass(frozen=True)
class PatchCutter(WindowCutter):
    patch_length: int
    whole_window: bool  # train on the statistics of all of a window, its future included

    @property
    def window_bytes(self) -> int:
        return 8 * self.history + (self.history // self.patch_length + 3) * (4 * self.horizon + 16)

    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        lengths, width = np.minimum(origins - earliest, self.history), self.history + self.horizon
        starts = origins - self.history
        if (lengths == self.history).all():
            level, weight = (sliding_window_view(block[name], width)[starts] for name in ("level", "weight"))
        else:
            rows, first = starts[:, None] + np.arange(width), (origins - lengths)[:, None]
            level = block["level"][np.maximum(rows, first)]
            weight = block["weight"][np.maximum(rows, first)] * (rows >= first)
        target = block["target"][origins[:, None] + np.arange(self.horizon)]
        return {"level": level, "weight": weight, "target": target, "past_length": lengths}

    def finish(self, batch: Arrays, training: bool) -> Arrays:
        level, length = batch.pop("level"), self.patch_length
        count, patches = len(level), self.history // length
        # Measured from the first value, padding adds nothing to a sum, and a constant has no variance at all.
        first = level[:, :1].copy()
        level -= first
        past, padding = level[:, : self.history].reshape(count, patches, length), self.history - batch["past_length"]
        sums, squares = np.einsum("wpi->wp", past).cumsum(axis=1), np.einsum("wpi,wpi->wp", past, past).cumsum(axis=1)
        points = np.maximum(length * np.arange(1, patches + 1) - padding[:, None], 1)
        if self.whole_window:
            future = level[:, self.history :] if training else level[:, :0]  # a forecast has none
            sums[:] = sums[:, -1:] + future.sum(axis=1, keepdims=True)
            squares[:] = squares[:, -1:] + (future**2).sum(axis=1, keepdims=True)
            points[:] = points[:, -1:] + future.shape[1]
        mean = sums / points
        scale = np.sqrt(np.maximum(squares / points - mean**2, 0))
        scale[scale < _SMALLEST_SCALE] = 0
        inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0).astype(np.float32)[..., None]

        def normalised(values: np.ndarray) -> np.ndarray:
            result = values.astype(np.float32)
            result -= mean.astype(np.float32)[..., None]
            result *= inverse
            return result

        inputs = normalised(past)
        if padding.any():
            inputs.reshape(count, -1)[np.arange(self.history) < padding[:, None]] = 0
        targets = normalised(sliding_window_view(level, self.horizon, axis=1)[:, length::length])
        patch_scale = np.stack([mean + first, scale], axis=-1)
        scales = {"patch_scale": patch_scale, "scale": patch_scale[:, -1].copy()}
        return batch | scales | {"patches": inputs, "patch_targets": targets}
