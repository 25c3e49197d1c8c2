"""Turns files of series into cached blocks in three stages: read into buckets, fit the encoders, and encode."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from raypipe.dataset import blocks, budget
from raypipe.dataset.cache import BLOCK_DIGEST_LENGTH, FINGERPRINT_LENGTH, BlockEntry, Cache, Manifest
from raypipe.dataset.checks.calendar import calendar_warnings, require_plausible_frequency, require_right_zone
from raypipe.dataset.checks.ids import IdValues, id_values, white_space_warnings
from raypipe.dataset.checks.joins import join_warnings
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.encoders import Encoders, EncoderSummary, fit_encoders, report_unseen_labels
from raypipe.dataset.fitted import FitResult
from raypipe.dataset.gaps import stop_in_training
from raypipe.dataset.gather import rows_per_task, scatter_to_buckets
from raypipe.dataset.inheritance import extend_encoders, inherited_encoders
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.joins.scatter import read_id_values, scatter_joined_tables
from raypipe.dataset.long_series import Outline, encode_long_series, fit_long_series
from raypipe.dataset.packing import Arrays, pack, to_bytes
from raypipe.dataset.series import Labels
from raypipe.dataset.short_series import PieceReader, encode_piece, fit_bucket
from raypipe.dataset.split import SPLITS, shared_cutoff
from raypipe.dataset.target.summary import TargetSummary, fit_profile
from raypipe.dataset.tiles import LongSeries, set_long_series_apart
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.hashing import range_count
from raypipe.job import Job
from raypipe.sources.layouts import wide_layout
from raypipe.sources.side_tables import LoadedSideTable
from raypipe.sources.source import Source
from raypipe.timeline.grid import TimeGrid


class TooShortError(InputError):
    """No series has enough steps for a training window, or none for a validation window."""


def build_series_cache(
    job: Job,
    source: Source,
    cache: Cache,
    executor: Executor,
    on_counted: Callable[[DataReport], None],
) -> Manifest:
    """Fill the cache with the source's series. `on_counted` gets the report before the encode stage begins."""
    with (
        scatter_joined_tables(source, cache.folder, executor) as joins,
        scatter_to_buckets(source, cache.folder, executor) as buckets,
    ):
        require_right_zone(source, buckets.times)
        grid = source.find_grid(buckets.times)
        buckets, long_series = set_long_series_apart(buckets, job.data, grid, executor, joins)
        reader = PieceReader(job, buckets, grid, shared_cutoff(job.validation, source, grid, buckets.times), joins)
        fit = _FitStage(reader, long_series, executor)
        series = pa.concat_tables(fit.series_tables)
        if job.data.frequency is None and job.data.reading_version > 1 and job.data.time:
            require_plausible_frequency(fit.distances, grid, job.data.time_column)
        fit.report.calendar = grid.describe() or ""
        fit.report.warnings = calendar_warnings(source, grid, buckets.times)
        _require_windows(fit.report, job, grid.show_time(buckets.times.last_observed))
        id_warnings = white_space_warnings(id_values(series), _ids_of_other_tables(fit.report, source, joins, executor))
        _require_some_match(fit.report, source, id_warnings)
        fit.report.warnings += id_warnings
        fit.report.warnings += [warning for table in joins for warning in join_warnings(table, grid, buckets.times)]
        if job.data.layout == "wide" and not source.reader.selection.conditions:
            wide_layout.note_empty_series(source.parts, fit.series_tables, fit.report.findings)
        on_counted(fit.report)
        budget.require_disk(cache.folder.parent, budget.block_bytes(job.data, fit.report.time_steps))
        entries = _run_encode_stage(fit, reader, cache, executor)

    encoders_json = fit.encoders.to_json()
    manifest = Manifest(
        fingerprint=_fingerprint(encoders_json, grid, series, entries),
        grid=grid,
        last_observed_step=reader.last_observed_step,
        has_future_rows=buckets.times.last > buckets.times.last_observed,
        report=fit.report,
        blocks=entries,
        profile=fit.encoders.profile,
    )
    cache.finish(manifest, encoders_json, series)
    return manifest


def _fingerprint(encoders_json: bytes, grid: TimeGrid, series: pa.Table, entries: list[BlockEntry]) -> str:
    digest = hashlib.sha256(encoders_json + grid.model_dump_json().encode())
    digest.update(series["hash"].to_numpy().tobytes())
    digest.update("".join(entry.digest for entry in entries).encode())
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def require_enough_rows(job: Job, source: Source) -> None:
    """Refuse files with fewer rows than one window. Filled gaps could make more, but none worth training on."""
    if source.is_counted and source.rows < job.window.shortest:
        raise _too_short_error(job, f"the files have only {source.rows:,} rows")


def _require_windows(report: DataReport, job: Job, last_target: str) -> None:
    if not report.training_windows:
        finding = f"the longest series has {report.longest_training_run:,} before the cutoff"
        if report.splits_at_gaps:
            finding += " and between the gaps that split it (see data.max_gap)"
        raise _too_short_error(job, finding, report.warnings)
    if not report.validation_windows and job.validation.length != 0:
        raise TooShortError(
            f"No series has a validation window, which needs {job.window.max_prediction_length} held-out time "
            f"steps after {job.window.min_encoder_length} of history. Hold out more with validation.length or "
            "validation.start, set validation.align: series, or turn validation off with validation.length: 0. "
            f"The last target is at {last_target}; if that is a stray time, set data.end."
        )


def _too_short_error(job: Job, finding: str, warnings: Iterable[str] = ()) -> InputError:
    window = job.window
    return TooShortError(
        f"All series are too short to train on: a window needs {window.shortest} time steps "
        f"(window.min_encoder_length {window.min_encoder_length} + window.max_prediction_length "
        f"{window.max_prediction_length}), and {finding}. Lower those, hold out less with validation.length "
        "or validation.start, or check data.group_ids." + "".join(f"\n{warning}" for warning in warnings)
    )


def _ids_of_other_tables(
    report: DataReport, source: Source, joins: list[JoinedTable], executor: Executor
) -> list[IdValues]:
    """List the ids of the side tables that some row has found no match in."""
    unmatched = {*report.findings.columns("not_in_side_table"), *report.findings.columns("not_in_joined_table")}
    static = [LoadedSideTable(table).id_values() for table in source.reader.side_tables if table.name in unmatched]
    return [*static, *(read_id_values(table, executor) for table in joins if table.source.name in unmatched)]


def _require_some_match(report: DataReport, source: Source, warnings: list[str]) -> None:
    rows_in_series = report.rows - report.rows_outside_series - report.duplicate_rows
    for join in source.joins:
        unmatched = report.findings.root.get("not_in_joined_table", {}).get(join.name)
        if unmatched and unmatched.count >= rows_in_series:
            as_of = f", or set {join.setting}.match=as_of if its rows hold until the next"
            raise InputError(
                f"The joined table {join.name} matches no row of the data, {unmatched.example}. Write the ids and "
                f"times alike in both{as_of if join.settings.match == 'exact' else ''}."
                + "".join(f"\n{warning}" for warning in warnings)
            )


class _FitStage:
    """Runs the fit stage when it is created, and holds the merged results.

    Series are numbered bucket by bucket, and the long ones after them.
    """

    def __init__(self, reader: PieceReader, long_series: list[LongSeries], executor: Executor) -> None:
        self.series_tables: list[pa.Table] = []
        self.report = DataReport(
            findings=sum((table.buckets.findings for table in reader.joins), reader.buckets.findings)
        )
        self.distances = Counter[int]()
        self.first_series: list[int] = []  # the number of each bucket's first series
        self.outlines: list[tuple[Outline, int]] = []  # each with the number of its series
        self.steps_in_buckets = 0  # the time steps of all but the long series
        self._untrained_labels: list[dict[str, pa.Array]] = []
        self._targets: list[list[TargetSummary]] = []
        self._takes_new_series = reader.job.window.min_encoder_length == 0
        self._static_labels = defaultdict[str, list[Labels]](list)  # by column, in the order of `_targets`
        inherited = inherited_encoders(reader.job)
        fitted = fit_encoders(self._run_tasks(reader, long_series, executor))
        if reader.job.data.target_version > 1 and self.report.training_windows:
            static_codes = {
                name: np.concatenate([fitted.codes(name, labels) for labels in parts])
                for name, parts in self._static_labels.items()
            }
            fitted = fitted.with_profile(fit_profile(self._targets, reader.job, reader.grid, static_codes))
        self.encoders = extend_encoders(inherited, fitted)
        self.report.findings.include(report_unseen_labels(self._untrained_labels, self.encoders))

    def _run_tasks(
        self, reader: PieceReader, long_series: list[LongSeries], executor: Executor
    ) -> Iterator[EncoderSummary]:
        """Yield the summaries as they come, so that each one's vocabularies can be merged and dropped."""
        for results in executor.map(
            "fit", partial(fit_bucket, reader=reader), range(reader.buckets.count), thread_safe=True
        ):
            self.first_series.append(self.report.series)
            for result in results:
                self._record(result)
                yield from result.summaries
        self.steps_in_buckets = self.report.time_steps
        fit_long = partial(fit_long_series, job=reader.job, cutoff=reader.cutoff)
        continued = [_continue_with_zeros(series, reader) for series in long_series]
        continued_count = sum(new.last > old.last for new, old in zip(continued, long_series, strict=True))
        self.report.findings.note("continued_with_zeros", continued_count)
        for result, outline in executor.map("fit", fit_long, continued, thread_safe=True):
            if outline is not None:
                self.outlines.append((outline, self.report.series))
            self._record(result)
            yield from result.summaries

    def _record(self, result: FitResult) -> None:
        self.series_tables.append(result.series)
        self.report += result.report
        self.distances += result.distances
        self._targets += [result.targets] if result.targets else []
        if self._takes_new_series:
            for name, labels in result.static_labels.items():
                self._static_labels[name].append(labels)
        self._untrained_labels += [summary.untrained_labels for summary in result.summaries]


def _continue_with_zeros(series: LongSeries, reader: PieceReader) -> LongSeries:
    stop = stop_in_training(np.array([series.first]), np.array([series.last]), reader.job, reader.last_observed_step)
    return replace(series, last=int(stop[0]) - 1)


def _run_encode_stage(fit: _FitStage, reader: PieceReader, cache: Cache, executor: Executor) -> list[BlockEntry]:
    job = reader.job
    buckets = reader.buckets
    # A hash range should fill one block. Where rows repeat, more ranges may be needed to keep each within a task.
    ranges_for_blocks = range_count(fit.steps_in_buckets, blocks.rows_per_block(job.data))
    ranges_for_tasks = range_count(int(buckets.sizes.sum()), rows_per_task(job.data))
    hash_ranges = max(ranges_for_blocks, ranges_for_tasks)
    buckets_per_task = max(1, buckets.count // hash_ranges)
    tasks = [
        (range(first, first + buckets_per_task), fit.first_series[first])
        for first in range(0, buckets.count, buckets_per_task)
    ]
    write_short = partial(_write_buckets, reader=reader, encoders=fit.encoders, hash_ranges=hash_ranges, cache=cache)
    write_long = partial(_write_long_series, job=job, encoders=fit.encoders, cache=cache)
    results = chain(
        executor.map("encode", write_short, tasks, thread_safe=True),
        executor.map("encode", write_long, fit.outlines, thread_safe=True),
    )
    return [entry for entries in results for entry in entries]


def _write_buckets(
    task: tuple[range, int], reader: PieceReader, encoders: Encoders, hash_ranges: int, cache: Cache
) -> list[BlockEntry]:
    bucket_numbers, first_series = task
    entries = []
    for piece in reader.read(bucket_numbers, hash_ranges):
        entries += _write_blocks(encode_piece(piece, first_series, reader.job, encoders, hash_ranges), cache)
        first_series += len(piece.panel.keys)
    return entries


def _write_long_series(task: tuple[Outline, int], job: Job, encoders: Encoders, cache: Cache) -> list[BlockEntry]:
    outline, series_number = task
    return _write_blocks(encode_long_series(outline, series_number, job, encoders), cache)


def _write_blocks(named_blocks: Iterable[tuple[str, Arrays]], cache: Cache) -> list[BlockEntry]:
    entries = []
    for name, block in named_blocks:
        content = to_bytes(pack(block))
        cache.block_file(name).write(content)
        windows = {split: int(block[f"{split}_count"].sum()) for split in SPLITS}
        entries.append(BlockEntry(name=name, size=content.size, digest=_block_digest(block), **windows))
    return entries


def _block_digest(block: Arrays) -> str:
    """Hash the block's arrays and not its file, whose bytes may change with the pyarrow release."""
    digest = hashlib.sha256()
    for array in block.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:BLOCK_DIGEST_LENGTH]
