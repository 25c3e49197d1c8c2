"""Decides which rows of a table are held out for validation."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypipe.hashing import mix
from raypipe.job.validation import ValidationSettings
from raypipe.sources.source import Source
from raypipe.timeline.summary import TimeSummary

_SAMPLED_ROWS = 4096


@dataclass(frozen=True)
class TimeSample:
    """Keeps enough of a table's times to choose a cutoff. Only rows that have a target count. Merge samples with `|`.

    The sampled rows are those with the lowest hashes, so the order of the rows does not change the sample.
    """

    max_latest: int
    latest: np.ndarray  # the last `max_latest` distinct times of all rows, the latest first
    hashes: np.ndarray  # [sampled row]
    times: np.ndarray  # [sampled row]

    @classmethod
    def of(cls, rows: pa.Table, max_latest: int) -> "TimeSample":
        """Take the sample of these canonical rows."""
        has_target = ~np.isnan(rows["target"].to_numpy())
        hashes = rows["hash"].to_numpy()[has_target]
        times = rows["time"].to_numpy()[has_target]
        return cls._select(max_latest, latest=times, hashes=hashes, times=times)

    @classmethod
    def _select(cls, max_latest: int, latest: np.ndarray, hashes: np.ndarray, times: np.ndarray) -> "TimeSample":
        sampled = np.argsort(hashes)[:_SAMPLED_ROWS]
        latest_first = np.unique(latest)[::-1]
        return cls(max_latest, latest_first[:max_latest].copy(), hashes[sampled], times[sampled])

    def __or__(self, other: "TimeSample") -> "TimeSample":
        return self._select(
            self.max_latest,
            latest=np.append(self.latest, other.latest),
            hashes=np.append(self.hashes, other.hashes),
            times=np.append(self.times, other.times),
        )

    def start_of_last(self, fraction: float) -> int:
        """Estimate the time at which the last `fraction` of the rows begins.

        It is later than the earliest sampled time if there is any other, so that some rows remain for training.
        """
        ordered = np.sort(self.times)
        held_out_count = max(round(fraction * len(ordered)), 1)
        second_distinct_time = ordered[ordered > ordered[0]].min(initial=ordered[-1])
        return int(max(ordered[-held_out_count], second_distinct_time))


@dataclass(frozen=True)
class Holdout:
    """Selects a table's validation rows: all from `first_time` on, or without that, a random `fraction` of them."""

    first_time: int | None = None
    fraction: float = 0.0

    @classmethod
    def of(cls, validation: ValidationSettings, source: Source, times: TimeSummary, sample: TimeSample) -> "Holdout":
        """Work out what the job's validation settings mean for this table."""
        if validation.start is not None:
            return cls(int(source.parse_time(validation.start, "validation.start")[0]))
        if validation.length and source.data.frequency:
            grid = source.find_grid(times)
            stop_step = grid.steps_from(np.array([times.last_observed + 1]))
            return cls(int(grid.times(stop_step - validation.length)[0]))
        if validation.length:
            return cls(int(sample.latest[-1]))
        if validation.fraction and source.data.time:
            return cls(sample.start_of_last(validation.fraction))
        return cls(fraction=validation.fraction or 0.0)

    def takes(self, rows: pa.Table) -> np.ndarray:
        """Mark the canonical rows that are held out. A random choice depends only on each row's hash."""
        if self.first_time is not None:
            return np.asarray(rows["time"].to_numpy() >= self.first_time)
        return mix(rows["hash"].to_numpy()) < np.uint64(self.fraction * 2**64)
