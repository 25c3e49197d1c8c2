"""Cuts the batches of a table, in which a window is one row.

`features` is [row, feature], standardised, and 0 where missing. `target` is [row, target] in the user's units, and
`scaled_target` is the same normalised by `scale` [row, target, (centre, scale)]. A missing target has `weight` 0.
A table with labels also has `codes` [row, categorical], which count from 1, and are 0 for a missing or unseen label.
A class stands in `target` as its code, which counts from 0.
"""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from raypipe.dataset.encoders import Scaler
from raypipe.dataset.packing import Arrays
from raypipe.dataset.split import Split
from raypipe.job import Job
from raypipe.job.labels import categorical_inputs
from raypipe.windows.cut import Cutter

ROW_BITS = 32  # the id `row` has the row's position in its block in these low bits, and the block's number above them

# These estimate the size of a row in a batch.
_FIXED_BYTES_PER_ROW = 16
_BYTES_PER_FEATURE = 4
_BYTES_PER_TARGET = 32


@dataclass(frozen=True)
class RowCutter(Cutter):
    """Takes rows from a table's blocks and scales them, in the form that this module's docstring gives."""

    feature_scales: np.ndarray  # [feature, (mean, deviation)]
    target_scales: np.ndarray  # [target, (centre, scale)]
    fill_value: float | None
    standardise: bool  # if false, features keep their units, and missing ones without a fill value stay NaN
    categoricals: int = 0  # how many of the features, the last, are codes. Only `standardise` moves them to `codes`

    @classmethod
    def of(cls, job: Job, scalers: dict[str, Scaler], standardise: bool = True) -> "RowCutter":
        """Create the cutter for a job. `scalers` has those of the features and then those of the targets."""
        scales = np.array(list(scalers.values()))
        target_count = len(job.data.targets)
        feature_scales = scales[:-target_count]
        target_scales = scales[-target_count:]
        if job.data.normalize == "none":
            target_scales = np.tile([0.0, 1.0], (len(target_scales), 1))
        return cls(feature_scales, target_scales, job.data.fill_value, standardise, len(categorical_inputs(job.data)))

    @property
    @override
    def id_key(self) -> str:
        return "row"

    @property
    @override
    def blocks_are_samples(self) -> bool:
        return True

    @property
    @override
    def window_bytes(self) -> int:
        feature_bytes = _BYTES_PER_FEATURE * len(self.feature_scales)
        target_bytes = _BYTES_PER_TARGET * len(self.target_scales)
        return _FIXED_BYTES_PER_ROW + feature_bytes + target_bytes

    @override
    def from_block(self, block: Arrays, block_number: int, split: Split, numbers: np.ndarray) -> Arrays:
        rows = numbers if split == "training" else numbers + block["training_count"][0]
        batch = {name: block[name].take(rows, axis=0) for name in ("features", "target", "weight")}
        return batch | {"origin": block["time"][rows], "row": (block_number << ROW_BITS) + rows}

    @override
    def finish(self, batch: Arrays, training: bool) -> Arrays:
        numeric_count = len(self.feature_scales) - self.categoricals
        features = batch["features"][:, :numeric_count]  # [row, feature], a view
        observed = ~np.isnan(batch["target"])  # [row, target]
        if self.fill_value is not None:  # blocks are filled already, but not the rows of a forecast
            features[np.isnan(features)] = self.fill_value
        if self.standardise:
            mean, deviation = self.feature_scales[:numeric_count].T.astype(np.float32)
            features -= mean
            features /= np.maximum(deviation, np.finfo(np.float32).tiny)
            features[np.isnan(features)] = 0
        if self.standardise and self.categoricals:
            codes = np.nan_to_num(batch["features"][:, numeric_count:], nan=-1).astype(np.int32) + 1
            batch = batch | {"features": np.ascontiguousarray(features), "codes": codes}
        center, scale = self.target_scales.T
        target = np.where(observed, batch["target"], center)
        return batch | {
            "target": target,
            "scaled_target": ((target - center) / scale).astype(np.float32),
            "weight": batch["weight"][:, None] * observed,
            "scale": np.tile(self.target_scales, (len(target), 1, 1)),
        }
