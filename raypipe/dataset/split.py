"""Finds the cutoff between training and held-out rows, and the windows on either side of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from raypipe.dataset.gaps import ObservedSpans
from raypipe.dataset.panel import Panel
from raypipe.dataset.panel_layout import concatenate_ranges
from raypipe.dataset.series import AFTER_ALL
from raypipe.job import Job
from raypipe.job.validation import ValidationSettings
from raypipe.sources.source import Source
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.summary import TimeSummary

Split = Literal["training", "validation"]
SPLITS: tuple[Split, Split] = ("training", "validation")


def shared_cutoff(validation: ValidationSettings, source: Source, grid: TimeGrid, times: TimeSummary) -> int | None:
    """Find the first held-out step of all series. Return None if each has its own, or if nothing is held out."""
    if validation.start is not None:
        return int(grid.steps_from(source.parse_time(validation.start, "validation.start"))[0])
    if not validation.length or validation.align == "series":
        return None
    last_observed_step = int(grid.steps_from(np.array([times.last_observed]))[0])
    return last_observed_step + 1 - validation.length


@dataclass(frozen=True)
class Cutoffs:
    """Says where each series' training rows end and its held-out rows begin, as positions in the panel."""

    training_stop: np.ndarray  # [series]: just after the last observed target before the cutoff
    held_out: np.ndarray  # [series]: the first held-out position

    @classmethod
    def of(cls, panel: Panel, validation: ValidationSettings, cutoff: int | None) -> "Cutoffs":
        """Cut all series at the step `cutoff`, or without one, `validation.length` steps before their own ends."""
        layout = panel.layout
        if cutoff is not None:
            steps = np.full(len(layout.start), min(cutoff, AFTER_ALL))
        else:
            steps = layout.start + layout.lengths - (validation.length or 0)
        held_out = layout.position(steps)
        training_stop = layout.offsets[:-1].copy()
        has_training_rows = held_out > training_stop
        last_before_cutoff = held_out[has_training_rows] - 1
        training_stop[has_training_rows] = layout.last_present(panel.observed)[last_before_cutoff] + 1
        return cls(training_stop, held_out)


@dataclass(frozen=True)
class Origins:
    """Lists the windows of one split by their origins, which are the first positions that they forecast.

    Each segment has `count` origins, one stride apart, from the position `first` on.
    """

    first: np.ndarray  # [segment]
    count: np.ndarray  # [segment]


@dataclass(frozen=True)
class Segments:
    """Lists the stretches of a panel that go into blocks. Each holds all the rows that its windows need."""

    series: np.ndarray  # [segment], like the two below
    start: np.ndarray
    stop: np.ndarray
    origins: dict[Split, Origins]


def find_segments(spans: ObservedSpans, cutoffs: Cutoffs, job: Job, max_origins: int) -> Segments:
    """Divide the spans into segments, so that every window is in exactly one.

    A span is cut after every `max_origins` origins. Its segments overlap, because each includes the history and the
    horizon of its windows. Segments without a window are left out.
    """
    window = job.window
    horizon = window.max_prediction_length
    segments_per_span = -(-(spans.stop - spans.start) // max_origins)  # rounded up
    # From here on, all arrays are [segment].
    series = np.repeat(spans.series, segments_per_span)
    span_start = np.repeat(spans.start, segments_per_span)
    span_stop = np.repeat(spans.stop, segments_per_span)
    number_in_span = concatenate_ranges(np.zeros_like(segments_per_span), segments_per_span)
    min_origin = span_start + number_in_span * max_origins
    max_origin = min_origin + max_origins - 1

    def find_origins(split_start: np.ndarray, split_stop: np.ndarray) -> Origins:
        last = split_stop - horizon  # strides count back from here
        first_with_history = np.maximum(split_start, span_start + window.min_encoder_length)
        lowest = np.maximum(first_with_history, min_origin)
        first = lowest + (last - lowest) % window.stride
        highest = np.minimum(last, max_origin)
        return Origins(first, np.maximum((highest - first) // window.stride + 1, 0))

    training = find_origins(span_start, np.minimum(span_stop, cutoffs.training_stop[series]))
    validation = find_origins(cutoffs.held_out[series], span_stop)
    has_windows = training.count + validation.count > 0
    return Segments(
        series=series[has_windows],
        start=np.maximum(span_start, min_origin - window.max_encoder_length)[has_windows],
        stop=np.minimum(span_stop, max_origin + horizon)[has_windows],
        origins={
            "training": Origins(training.first[has_windows], training.count[has_windows]),
            "validation": Origins(validation.first[has_windows], validation.count[has_windows]),
        },
    )
