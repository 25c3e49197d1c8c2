"""Finds where gaps split a series, and how far one that stops goes on with zeros."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from raypipe.dataset.panel import Panel
from raypipe.job import Job

_NO_LIMIT = 1 << 62


class ObservedSpans(NamedTuple):
    """Lists the spans of a panel that windows may lie in. No window may reach out of its span."""

    series: np.ndarray  # [span], like the two below
    start: np.ndarray  # the position of the first step
    stop: np.ndarray  # the position after the last step

    @classmethod
    def observed_in(cls, panel: Panel) -> "ObservedSpans":
        """Find the spans in which every step has an observed target."""
        layout = panel.layout
        has_steps = layout.lengths > 0
        starts = layout.offsets[:-1][has_steps]
        stops = layout.offsets[1:][has_steps]
        if not panel.observed.all():
            # A span begins after a gap or with its series, and ends before a gap or with its series.
            may_begin = ~np.roll(panel.observed, 1)
            may_begin[starts] = True
            may_end = ~np.roll(panel.observed, -1)
            may_end[stops - 1] = True
            starts = np.flatnonzero(panel.observed & may_begin)
            stops = np.flatnonzero(panel.observed & may_end) + 1
        return cls(layout.series[starts], starts, stops)

    @property
    def _gap_lengths(self) -> np.ndarray:
        """Return the length of the gap after each span but the last. Between two series it is above any limit."""
        return np.where(np.diff(self.series), _NO_LIMIT + 1, self.start[1:] - self.stop[:-1])

    def bridged(self, max_gap: int) -> "ObservedSpans":
        """Join the spans of a series that are at most `max_gap` steps apart, so that windows may cross such gaps."""
        if not len(self.start):
            return self
        is_split = self._gap_lengths > min(max_gap, _NO_LIMIT)
        is_first = np.append(True, is_split)
        is_last = np.append(is_split, True)
        return ObservedSpans(self.series[is_first], self.start[is_first], self.stop[is_last])

    def count_distances(self) -> Counter[int]:
        """Count how often each distance lies between an observed step and the next one of its series."""
        gap_lengths = self._gap_lengths
        lengths, counts = np.unique(gap_lengths[gap_lengths <= _NO_LIMIT], return_counts=True)
        across_gaps = Counter(dict(zip((lengths + 1).tolist(), counts.tolist(), strict=True)))
        within_spans = Counter({1: int((self.stop - self.start - 1).sum())})
        return across_gaps + within_spans


def longest_gap(job: Job) -> int:
    """Return the number of steps in the longest gap that a window may cross."""
    data = job.data
    if data.gaps == "split":
        return 0
    if data.max_gap is not None:
        return data.max_gap
    if data.gaps == "mask" and data.reading_version > 1:
        return job.window.max_encoder_length
    return _NO_LIMIT


def stop_in_training(first: np.ndarray, last: np.ndarray, job: Job, last_of_all: int) -> np.ndarray:
    """Find the step after the last that each series is trained on. `first` and `last` are those of its targets.

    Under `gaps: zero`, a series goes on with zeros to the end of the data. But it does so for no longer than it had
    run, or than one window if that is longer, so that products which are long gone do not fill the data set.
    """
    if not job.data.continues_with_zeros or job.validation.align == "series":
        return last + 1
    has_targets = first <= last
    lengths = np.where(has_targets, last, 0) - np.where(has_targets, first, 0) + 1
    max_zeros = np.maximum(lengths, job.window.max_encoder_length + job.window.max_prediction_length)
    return np.where(has_targets, np.minimum(last + max_zeros, last_of_all), last) + 1
