"""Chooses the points that the trees learn from, and has the windowing tasks make their rows.

A point is one step of one window's horizon. If there are more than `model.max_rows`, the windows are the first of an
epoch's shuffled order, and each gives a few evenly spaced steps. That follows from the rows, the job and the seed
alone, so it is the same on any cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from typing_extensions import override

from raypipe.dataset.cache import Manifest
from raypipe.dataset.packing import Arrays
from raypipe.dataset.split import Split
from raypipe.hashing import derive_seed, mix
from raypipe.job import Job
from raypipe.models.losses import MAX_ERROR, weight_of_size
from raypipe.models.xgboost.series.cut import HistoryCutter
from raypipe.models.xgboost.series.features import Features
from raypipe.models.xgboost.series.settings import SeriesSettings
from raypipe.windows.cut import Cutter
from raypipe.windows.schedule import ScheduleTask, StepSchedule

QUANTILE_SHARE = 0.125  # of `model.max_rows`, since the quantiles grow several trees in each round

_MIN_STEPS_PER_WINDOW = 2
_WINDOWS_PER_BATCH = 2048
_VALIDATION_SHARE = 0.25  # of `model.max_rows`


@dataclass(frozen=True)
class SplitSample:
    """Says how many of a split's windows are used, and how many steps of each."""

    windows: int
    steps: int

    @classmethod
    def of(cls, windows: int, horizon: int, max_rows: int) -> "SplitSample":
        """Prefer more windows to more steps of each, since the steps of one window are much alike."""
        steps = min(max(max_rows // max(windows, 1), _MIN_STEPS_PER_WINDOW), horizon)
        return cls(min(windows, max(max_rows // steps, 1)), steps)

    @property
    def rows(self) -> int:
        """Count the rows."""
        return self.windows * self.steps


def sample_of(job: Job, split: Split, windows: int) -> SplitSample:
    """Size the sample of a split that has this many windows."""
    share = 1 if split == "training" else _VALIDATION_SHARE
    return SplitSample.of(windows, job.window.max_prediction_length, int(share * SeriesSettings.of(job).max_rows))


@dataclass(frozen=True)
class PointCutter(Cutter):
    """Cuts windows, and makes the rows of their sampled steps.

    A batch has `features` [window, step, feature], and `target` and `weight` [window, step] as the trees take them.
    `given_weight` is the part of the weight that `data.weight` gave. `draw` [window] is a random number from 0 up to 1,
    by which to take a smaller sample.
    """

    histories: HistoryCutter
    features: Features
    samples: dict[Split, SplitSample]

    @property
    @override
    def window_bytes(self) -> int:
        steps = max(sample.steps for sample in self.samples.values())
        return self.histories.window_bytes + steps * np.float32().nbytes * self._feature_count

    @cached_property
    def _feature_count(self) -> int:
        return len(self.features.describe())

    @override
    def from_block(self, block: Arrays, block_number: int, split: Split, numbers: np.ndarray) -> Arrays:
        return self.histories.from_block(block, block_number, split, numbers)

    @override
    def finish(self, batch: Arrays, training: bool) -> Arrays:
        job, horizon = self.features.job, self.histories.horizon
        count = self.samples["training" if training else "validation"].steps
        series_bits = mix(batch["series"].astype(np.uint64) ^ np.uint64(derive_seed("points", job.train.seed)))
        bits = mix(series_bits ^ batch["origin"].astype(np.uint64))
        first_steps = (bits % np.uint64(horizon)).astype(np.int64)
        steps = (first_steps[:, None] + np.arange(count) * horizon // count) % horizon
        rows = self.features.rows(batch, steps)
        target, weight = (np.take_along_axis(batch[name], steps, axis=1) for name in ("target", "weight"))
        limit = self._largest_error(rows.unit)
        lowest = 0 if SeriesSettings.of(job).has_log_link(self.features.profile) else -limit
        return {
            "features": rows.features,
            "target": np.nan_to_num((target - rows.baseline) / rows.unit).clip(lowest, limit).astype(np.float32),
            "weight": (weight * self._weight_of(rows.unit)).astype(np.float32),
            "given_weight": weight,
            "draw": mix(bits) / 2.0**64,
            "series": batch["series"],
        }

    def _largest_error(self, unit: np.ndarray) -> np.ndarray:
        profile = self.features.profile
        return np.maximum(MAX_ERROR, max(MAX_ERROR * profile.typical_target[1], profile.recurring_jump) / unit)

    def _weight_of(self, unit: np.ndarray) -> np.ndarray:
        typical_scale = self.features.profile.typical_target[1]
        return weight_of_size(unit / typical_scale, SeriesSettings.of(self.features.job).loss_scale)


@dataclass(frozen=True)
class Sample:
    """Holds one rank's schedule for cutting the sample. Its steps are batches of windows, and not boosting rounds."""

    schedule: StepSchedule
    sizes: dict[Split, SplitSample]

    @classmethod
    def of(cls, features: Features, manifest: Manifest, rank: int, ranks: int, task_bytes: int) -> "Sample":
        """Plan the rank's share of the training and validation samples."""
        job = features.job
        splits: tuple[Split, ...] = ("training", "validation")
        sizes = {split: sample_of(job, split, int(manifest.window_counts(split).sum())) for split in splits}
        cutter = PointCutter(HistoryCutter.of(job, manifest.profile), features, sizes)
        batch_size = min(_WINDOWS_PER_BATCH, sizes["training"].windows)
        whole = StepSchedule.of(job, manifest, cutter, batch_size, rank, ranks, task_bytes)
        is_whole_epoch = sizes["training"].windows == whole.plan.windows_per_epoch
        batches = whole.plan.steps_per_epoch if is_whole_epoch else sizes["training"].windows // batch_size
        # The blocks are in the order of the series' hashes, so the first ones are a random sample of the series.
        counts = np.diff(np.minimum(np.cumsum(whole.validation_counts), sizes["validation"].windows), prepend=0)
        return cls(replace(whole, last_step=batches, validate_every=None, validation_counts=counts), sizes)

    @property
    def training_rows(self) -> int:
        """Count the training rows of all ranks."""
        return self.schedule.plan.windows_before(self.schedule.last_step) * self.sizes["training"].steps

    def share_for_quantiles(self, split: Split, max_rows: int) -> float:
        """Return the share of the split's sample that the booster of the quantiles sees."""
        return min(QUANTILE_SHARE * max_rows / max(self.sizes[split].rows, 1), 1)

    def tasks(self) -> Iterator[ScheduleTask]:
        """Yield the tasks for the rank's training windows, and then for its validation windows."""
        return self.schedule.tasks(steps_done=0)
