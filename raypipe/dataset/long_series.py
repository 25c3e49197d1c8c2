"""Fits and encodes a series that comes a tile at a time. It gets the same windows as a short one would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from raypipe.dataset import blocks
from raypipe.dataset.encoders import Encoders, EncoderSummary, summarize_panel
from raypipe.dataset.fitted import FitResult, build_series_table, describe_series
from raypipe.dataset.gaps import ObservedSpans, longest_gap
from raypipe.dataset.moments import Moments
from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel
from raypipe.dataset.series import Labels
from raypipe.dataset.split import Cutoffs, Segments, find_segments
from raypipe.dataset.target.axis import join_targets
from raypipe.dataset.target.derived_inputs import longest_lag, model_inputs, with_derived_inputs
from raypipe.dataset.target.scaling import level_moments, scales_of_stretches, transform_target
from raypipe.dataset.target.summary import TargetSummary, candidate_season, summarize_targets
from raypipe.dataset.tiles import LongSeries
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.sources.findings import Findings


@dataclass(frozen=True)
class Outline:
    """Tells the encode stage what it must know of a whole long series. Positions count from the series' first step."""

    series: LongSeries
    segments: Segments
    scales: np.ndarray  # [1, (centre, scale)]
    static_reals: dict[str, np.ndarray]
    static_labels: dict[str, Labels]


class _TileTotals:
    """Collects what the fit stage needs from the tiles of one series, which are added in order."""

    def __init__(self, job: Job, first_step: int, held_out: int, season: int) -> None:
        self._job = job
        self._season = season
        self._first_step = first_step
        self._held_out = held_out  # the first held-out position
        self._varying_inputs = replace(Inputs.of(job.data), static_categoricals=[], static_reals=[])
        self._span_edges = [np.empty((2, 0), np.int64)]  # each is [(start, stop), span]
        self.summaries: list[EncoderSummary] = []
        self.level_moments: list[list[Moments]] = []  # [tile][target]
        self.targets: list[TargetSummary] = []
        self.repairs = Counter[str]()
        self.unfilled = Counter[str]()
        self.training_stop = 0
        self.training_rows = 0

    def add(self, panel: Panel) -> None:
        positions = panel.layout.steps - self._first_step
        is_training = panel.observed & (positions < self._held_out)
        self.training_stop = int(positions.max(where=is_training, initial=self.training_stop - 1)) + 1
        self.training_rows += int(is_training.sum())
        self.summaries.append(summarize_panel(panel, self._varying_inputs, is_training, _no_scales(self._job)))
        # A series too new to train on is scaled by the history of its first window.
        scaling_stop = max(self._held_out, self._job.window.min_encoder_length, 1)
        level = transform_target(panel, self._job.data)
        self.level_moments.append(level_moments(panel, level, positions < scaling_stop))
        history = self._job.window.max_encoder_length
        targets = summarize_targets(panel, level, positions < self._held_out, self._season, history)
        self.targets = [old + new for old, new in zip(self.targets, targets, strict=True)] if self.targets else targets
        spans = ObservedSpans.observed_in(panel)
        self._span_edges.append(positions[0] + np.stack([spans.start, spans.stop]))
        self.repairs.update(panel.repairs)
        self.unfilled.update(panel.unfilled)

    def observed_spans(self) -> ObservedSpans:
        start, stop = np.concatenate(self._span_edges, axis=1)
        return ObservedSpans(np.zeros_like(start), start, stop)


def fit_long_series(series: LongSeries, job: Job, cutoff: int | None) -> tuple[FitResult, Outline | None]:
    """Summarise one long series for the fit stage, and outline it for the encode stage.

    A series that has no target gets no outline, because there is nothing to encode.
    """
    length = max(series.last + 1 - series.first, 0)
    held_out = length - (job.validation.length or 0) if cutoff is None else cutoff - series.first
    held_out = min(max(held_out, 0), length)
    totals = _TileTotals(job, series.first, held_out, candidate_season(job, series.grid))
    findings = Findings()
    for panel in series.panels():
        totals.add(panel)
        findings.include(panel.count_unmatched(series.grid) + panel.count_missing_targets())

    observed = totals.observed_spans()
    spans = observed.bridged(longest_gap(job))
    cutoffs = Cutoffs(np.array([totals.training_stop]), np.array([held_out]))
    totals.repairs["rows_outside_series"] = series.count_rows_outside()
    segments = find_segments(spans, cutoffs, job, blocks.max_segment_origins(job))
    report = describe_series(
        series.keys, series.rows, length, spans, cutoffs, segments, totals.repairs, totals.unfilled
    )
    report.findings.include(findings)
    if not length:
        table = build_series_table(series.keys, _no_scales(job), np.array([-1]), np.array([-1]))
        return FitResult([], table, report, Counter(), [], {}), None

    scales = scales_of_stretches(totals.level_moments, job.data.target_version)
    trained_scales = scales if totals.training_stop >= max(job.window.min_encoder_length, 1) else _no_scales(job)
    # `panel` is the last tile's, the only one that is sure to know the statics.
    inputs = Inputs.of(job.data)
    static_reals = {name: panel.reals[name] for name in inputs.static_reals}
    static_labels = {name: panel.labels[name] for name in inputs.static_categoricals}
    statics = _summarize_statics(static_reals, static_labels, trained_scales, totals.training_rows)
    last_trained = series.first + totals.training_stop - 1
    table = build_series_table(series.keys, trained_scales, np.array([last_trained]), np.array([series.last]))
    summaries = [statics, *totals.summaries]
    result = FitResult(summaries, table, report, observed.count_distances(), totals.targets, static_labels)
    return result, Outline(series, segments, scales, static_reals, static_labels)


def _no_scales(job: Job) -> np.ndarray:
    """Return [1, (centre, scale)] for a series that has no scale of its own."""
    return join_targets([np.full((1, 2), np.nan)] * len(job.data.target_columns))


def _summarize_statics(
    reals: dict[str, np.ndarray], labels: dict[str, Labels], scales: np.ndarray, training_rows: int
) -> EncoderSummary:
    """Summarise the values that are the same throughout a series, as if each training row had them."""
    if scales.ndim > 2:  # as in `summarize_panel`
        scales = np.full((1, 2), np.nan)

    def constant_moments(value: np.ndarray) -> Moments:
        return Moments(np.where(np.isnan(value), 0, training_rows), np.nan_to_num(value), np.zeros(1))

    distinct = {name: column.distinct() for name, column in labels.items()}
    trained_label_count = 1 if training_rows else 0
    return EncoderSummary(
        labels={name: values[:trained_label_count] for name, values in distinct.items()},
        reals={name: constant_moments(value) for name, value in reals.items()},
        target_scales=(constant_moments(scales[:, 0]), constant_moments(scales[:, 1])),
        untrained_labels=distinct,
    )


def encode_long_series(outline: Outline, number: int, job: Job, encoders: Encoders) -> Iterator[tuple[str, Arrays]]:
    """Yield the blocks of the long series that has this number, with their names.

    Only the rows of one block and one tile are held at a time.
    """
    segments = outline.segments
    tiles = _encode_tiles(outline, number, job, encoders)
    held = next(tiles)
    held_from = 0  # the position of the first row in `held`
    part_of_segment = (segments.start + job.window.max_encoder_length) // blocks.max_segment_origins(job)
    for part in np.unique(part_of_segment):
        members = np.flatnonzero(part_of_segment == part)
        block_start = int(segments.start[members[0]])
        block_stop = segments.stop[members].max()
        while held_from + len(held["target"]) < block_stop:
            tile = next(tiles)
            dropped = min(block_start - held_from, len(held["target"]))
            held |= {name: np.concatenate([held[name][dropped:], tile[name]]) for name in blocks.row_arrays(tile)}
            held_from += dropped
        yield f"long-{number:09d}-{part:06d}", blocks.build_block(held, segments, members, held_from)


def _encode_tiles(outline: Outline, number: int, job: Job, encoders: Encoders) -> Iterator[Arrays]:
    inputs = model_inputs(job, encoders.profile)
    earlier: Arrays = {}  # the rows before the tile that its lags reach
    for panel in outline.series.panels():
        panel = replace(panel, reals=panel.reals | outline.static_reals, labels=panel.labels | outline.static_labels)
        level = transform_target(panel, job.data)
        encoded = blocks.encode_read_inputs(panel, job.data, encoders, level, outline.scales, number)
        encoded |= {name: np.concatenate([values, encoded[name]]) for name, values in earlier.items()}
        if inputs.lags:
            earlier = {name: values[-longest_lag(inputs) :] for name, values in blocks.row_arrays(encoded).items()}
        encoded = with_derived_inputs(encoded, job, inputs)
        yield encoded | {name: values[-len(level) :] for name, values in blocks.row_arrays(encoded).items()}
