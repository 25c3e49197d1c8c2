"""Fits and encodes the series that one task can hold whole, many at a time. `long_series` does so for the others."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.dataset import blocks
from raypipe.dataset.encoders import Encoders, summarize_panel
from raypipe.dataset.fitted import FitResult, build_series_table, describe_series
from raypipe.dataset.gaps import ObservedSpans, longest_gap, stop_in_training
from raypipe.dataset.gather import MAX_BUCKETS, Buckets, split_into_pieces
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel, build_panel
from raypipe.dataset.series import group_rows
from raypipe.dataset.split import Cutoffs, Segments, find_segments
from raypipe.dataset.target.scaling import series_scales, transform_target
from raypipe.dataset.target.summary import candidate_season, summarize_targets
from raypipe.job import Job
from raypipe.job.inputs import Inputs
from raypipe.timeline.grid import TimeGrid


@dataclass(frozen=True)
class Piece:
    """Holds some series of a bucket, laid out, split and with their scales: all that fitting and encoding need."""

    rows: int
    continued_series: int  # those that go on with zeros after their last target
    panel: Panel
    cutoffs: Cutoffs
    spans: ObservedSpans
    distances: Counter[int]  # see `ObservedSpans.count_distances`
    segments: Segments
    level: np.ndarray  # [position]
    scales: np.ndarray  # [series, (centre, scale)]
    has_trained_scale: np.ndarray  # [series]


@dataclass(frozen=True)
class PieceReader:
    """Reads buckets in the same way for the tasks of the fit stage and those of the encode stage."""

    job: Job
    buckets: Buckets
    grid: TimeGrid
    cutoff: int | None  # see `split.shared_cutoff`
    joins: Sequence[JoinedTable] = ()

    @property
    def last_observed_step(self) -> int:
        """Return the last step at which any series has a target."""
        return self.grid.step_from(self.buckets.times.last_observed)

    def read(self, bucket_numbers: Iterable[int], hash_ranges: int = MAX_BUCKETS) -> Iterator[Piece]:
        """Yield the series of these buckets a piece at a time. No piece ends inside one of the hash ranges."""
        table = self.buckets.read(bucket_numbers)
        if table is not None:
            until = self.last_observed_step if self.job.data.continues_with_zeros else None
            yield from map(self._build_piece, split_into_pieces(table, self.job.data, self.grid, hash_ranges, until))

    def _build_piece(self, table: pa.Table) -> Piece:
        job = self.job
        rows = group_rows(table, job.data, self.grid)
        last = rows.last_step(rows.observed)
        first = rows.first_step(rows.observed) if job.data.continues_with_zeros else last
        stop = stop_in_training(first, last, job, self.last_observed_step)
        panel = build_panel(rows, job.data, self.grid, stop, joins=self.joins)
        cutoffs = Cutoffs.of(panel, job.validation, self.cutoff)
        observed = ObservedSpans.observed_in(panel)
        spans = observed.bridged(longest_gap(job))
        level = transform_target(panel, job.data)
        # A series too new to train on is scaled by the history of its first window, as an unseen one is.
        first_origin = panel.layout.offsets[:-1] + max(job.window.min_encoder_length, 1)
        return Piece(
            rows=len(table),
            continued_series=int((stop > last + 1).sum()),
            panel=panel,
            cutoffs=cutoffs,
            spans=spans,
            distances=observed.count_distances(),
            segments=find_segments(spans, cutoffs, job, blocks.max_segment_origins(job)),
            level=level,
            scales=series_scales(
                panel, level, np.maximum(cutoffs.training_stop, first_origin), job.data.target_version
            ),
            has_trained_scale=cutoffs.training_stop >= first_origin,
        )


def fit_bucket(bucket: int, reader: PieceReader) -> list[FitResult]:
    """Summarise the series of one bucket for the fit stage, with a result for each piece."""
    # Unlike a loop variable, `map` does not keep one piece in memory while the next is built.
    return list(map(partial(_fit_piece, job=reader.job, grid=reader.grid), reader.read([bucket])))


def _fit_piece(piece: Piece, job: Job, grid: TimeGrid) -> FitResult:
    panel = piece.panel
    layout = panel.layout
    trained_scales = piece.scales.copy()
    trained_scales[~piece.has_trained_scale] = np.nan
    in_training = layout.before(piece.cutoffs.training_stop)
    is_training = panel.observed & in_training
    last_trained = layout.start + piece.cutoffs.training_stop - layout.offsets[:-1] - 1
    last_observed = layout.start + layout.lengths - 1
    report = describe_series(
        keys=panel.keys,
        rows=piece.rows,
        time_steps=len(is_training),
        spans=piece.spans,
        cutoffs=piece.cutoffs,
        segments=piece.segments,
        repairs=panel.repairs,
        unfilled=panel.unfilled,
    )
    report.findings.include(panel.count_unmatched(grid) + panel.count_missing_targets())
    report.findings.note("continued_with_zeros", piece.continued_series)
    return FitResult(
        summaries=[summarize_panel(panel, Inputs.of(job.data), is_training, trained_scales)],
        series=build_series_table(panel.keys, trained_scales, last_trained, last_observed),
        report=report,
        distances=piece.distances,
        targets=summarize_targets(
            panel, piece.level, in_training, candidate_season(job, grid), job.window.max_encoder_length
        ),
        static_labels={name: panel.labels[name] for name in Inputs.of(job.data).static_categoricals},
    )


def encode_piece(
    piece: Piece, first_series: int, job: Job, encoders: Encoders, hash_ranges: int
) -> Iterator[tuple[str, Arrays]]:
    """Yield the blocks of a piece with their names. Its series are numbered from `first_series` on."""
    encoded = blocks.encode_panel(piece.panel, job, encoders, piece.level, piece.scales, first_series)
    hashes = piece.panel.keys["hash"].to_numpy()
    return blocks.split_into_blocks(encoded, piece.segments, hashes, hash_ranges, blocks.rows_per_block(job.data))
