"""Files to cached blocks in three stages: read into buckets, fit the encoders, encode."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.data import blocks
from raypipe.data.cache import BlockEntry, Cache, Manifest, write_parquet
from raypipe.data.encoders import Encoders, EncoderSummary, fit_encoders, summarize
from raypipe.data.frequency import find_grid, parse_frequency
from raypipe.data.gather import Buckets, RunStage, scattered
from raypipe.data.hashing import range_count
from raypipe.data.inputs import Inputs
from raypipe.data.packing import pack, to_bytes
from raypipe.data.panel import Panel, lay_out, unbroken_runs
from raypipe.data.report import DataReport
from raypipe.data.scaling import series_scales, transformed_target
from raypipe.data.series import group_rows, name_series
from raypipe.data.source import Source, clock_of, inspect_source
from raypipe.data.split import SPLITS, Cutoffs, Segments, find_segments, shared_cutoff
from raypipe.data.timegrid import TimeGrid, parse_time
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.storage import Location


def check_source(job: Job) -> Source:
    """All the checks that need only the job and the file footers."""
    source = inspect_source(job.data, ignored=[Location.of(job.storage)])
    integer_time, zone = clock_of(source.id_types.field(job.data.time).type)
    if job.data.frequency is not None:
        parse_frequency(job.data.frequency, integer_time)
    if job.validation.start is not None:
        parse_time(job.validation.start, integer_time, zone, "validation.start")
    # Filled gaps could make a longer series, but not one worth training on.
    if source.rows < job.window.shortest:
        raise _too_short(job, f"the files have only {source.rows:,} rows")
    return source


def _too_short(job: Job, finding: str) -> InputError:
    window = job.window
    return InputError(
        f"All series are too short to train on: a window needs {window.shortest} time steps "
        f"(window.min_encoder_length {window.min_encoder_length} + window.max_prediction_length "
        f"{window.max_prediction_length}), and {finding}. Lower those, hold out less with validation.length "
        "or validation.start, or check data.group_ids."
    )


@dataclass(frozen=True)
class _Cleaned:
    rows: int
    panel: Panel
    cutoffs: Cutoffs
    segments: Segments
    level: np.ndarray
    scales: np.ndarray
    has_trained_scale: np.ndarray


@dataclass(frozen=True)
class _Cleaner:
    job: Job
    buckets: Buckets
    grid: TimeGrid
    cutoff: int | None

    def clean(self, buckets: Iterable[int]) -> _Cleaned | None:
        job, table = self.job, self.buckets.read(buckets)
        if not len(table):
            return None
        rows = group_rows(table, job.data, self.grid)
        panel = lay_out(rows, job.data, self.grid, stop=rows.last_step(rows.observed) + 1)
        cutoffs = Cutoffs.of(panel, job.validation, self.cutoff)
        longest = max(blocks.rows_per_block(Inputs.of(job.data)), 4 * job.window.max_encoder_length)
        level = transformed_target(panel, job.data)
        # A series too new to train on is scaled by the history of its first window, as an unseen one is.
        first_origin = panel.layout.offsets[:-1] + job.window.min_encoder_length
        return _Cleaned(
            rows=len(table),
            panel=panel,
            cutoffs=cutoffs,
            segments=find_segments(panel, cutoffs, job, longest),
            level=level,
            scales=series_scales(panel, level, np.maximum(cutoffs.training_stop, first_origin)),
            has_trained_scale=cutoffs.training_stop >= first_origin,
        )


@dataclass(frozen=True)
class _Fitted:
    summary: EncoderSummary
    series: pa.Table
    report: DataReport


def _fit_bucket(bucket: int, cleaner: _Cleaner) -> _Fitted | None:
    if (cleaned := cleaner.clean([bucket])) is None:
        return None
    panel = cleaned.panel
    scales = np.where(cleaned.has_trained_scale[:, None], cleaned.scales, np.nan)
    training = panel.observed & panel.layout.before(cleaned.cutoffs.training_stop)
    series = panel.keys
    for column, name in enumerate(("center", "scale")):
        series = series.append_column(name, pa.array(scales[:, column], from_pandas=True))
    last_trained = panel.layout.start + cleaned.cutoffs.training_stop - panel.layout.offsets[:-1] - 1
    series = series.append_column("last_trained", pa.array(last_trained))
    summary = summarize(panel, Inputs.of(cleaner.job.data), training, scales)
    return _Fitted(summary, series, _report(cleaned, cleaner.job))


def _report(cleaned: _Cleaned, job: Job) -> DataReport:
    panel, segments = cleaned.panel, cleaned.segments
    starts, stops = unbroken_runs(panel, job.data.gaps == "split")
    training_runs = np.minimum(stops, cleaned.cutoffs.training_stop[panel.layout.series[starts]]) - starts
    found: dict[str, object] = {
        "rows": cleaned.rows,
        "series": len(panel.keys),
        "time_steps": len(panel.target),
        "longest_training_run": int(training_runs.max(initial=0)),
        **panel.repairs,
    }
    for split in SPLITS:
        counts = segments.origins[split].count
        without = np.setdiff1d(np.arange(len(panel.keys)), segments.series[counts > 0])
        found[f"{split}_windows"] = int(counts.sum())
        found[f"series_without_{split}_windows"] = len(without)
        found[f"examples_without_{split}_windows"] = [name_series(panel.keys, each) for each in without[:3]]
    return DataReport.model_validate(found)


def _encode_buckets(
    task: tuple[range, int], cleaner: _Cleaner, encoders: Encoders, hash_ranges: int, cache: Cache
) -> list[BlockEntry]:
    buckets, first_series = task
    if (cleaned := cleaner.clean(buckets)) is None:
        return []
    inputs = Inputs.of(cleaner.job.data)
    encoded = blocks.encode_panel(cleaned.panel, inputs, encoders, cleaned.level, cleaned.scales, first_series)
    hashes = cleaned.panel.keys["hash"].to_numpy()
    entries = []
    for name, block in blocks.split_into_blocks(
        encoded, cleaned.segments, hashes, hash_ranges, blocks.rows_per_block(inputs)
    ):
        content = to_bytes(pack(block))
        cache.block_file(name).write(content)
        digest = hashlib.sha256()
        for array in block.values():  # not the file, whose bytes may change with the pyarrow release
            digest.update(array.tobytes())
        windows = {split: int(block[f"{split}_count"].sum()) for split in SPLITS}
        entries.append(BlockEntry(name=name, size=content.size, digest=digest.hexdigest()[:32], **windows))
    return entries


def _require_windows(report: DataReport, job: Job) -> None:
    if not report.training_windows:
        raise _too_short(job, f"the longest series has {report.longest_training_run:,} before the cutoff")
    if not report.validation_windows and job.validation.length != 0:
        raise InputError(
            f"No series has a validation window, which needs {job.window.max_prediction_length} held-out time "
            f"steps after {job.window.min_encoder_length} of history. Hold out more with validation.length or "
            "validation.start, set validation.align: series, or turn validation off with validation.length: 0."
        )


def build_cache(job: Job, source: Source, cache: Cache, run_stage: RunStage) -> Manifest:
    with scattered(source, job.data, cache.folder, run_stage) as buckets:
        grid = find_grid(buckets.times, job.data.frequency, *clock_of(source.id_types.field(job.data.time).type))
        cleaner = _Cleaner(job, buckets, grid, shared_cutoff(job.validation, grid, buckets.times))
        series_tables, reports, first_series = [], [], [0]

        def summaries() -> Iterator[EncoderSummary]:
            """Each bucket's vocabularies are merged and dropped as they come."""
            for fitted in run_stage("fit", partial(_fit_bucket, cleaner=cleaner), range(buckets.count)):
                first_series.append(first_series[-1] + (fitted.report.series if fitted else 0))
                if fitted:
                    series_tables.append(fitted.series)
                    reports.append(fitted.report)
                    yield fitted.summary

        encoders = fit_encoders(summaries())
        report = sum(reports, DataReport())
        _require_windows(report, job)

        hash_ranges = range_count(report.time_steps, blocks.rows_per_block(Inputs.of(job.data)))
        together = max(1, buckets.count // hash_ranges)
        tasks = [(range(first, first + together), first_series[first]) for first in range(0, buckets.count, together)]
        encode = partial(_encode_buckets, cleaner=cleaner, encoders=encoders, hash_ranges=hash_ranges, cache=cache)
        entries = [entry for result in run_stage("encode", encode, tasks) for entry in result]

    series, encoders_json = pa.concat_tables(series_tables), encoders.to_json()
    fingerprint = hashlib.sha256(encoders_json + grid.model_dump_json().encode())
    fingerprint.update(series["hash"].to_numpy().tobytes())
    fingerprint.update("".join(entry.digest for entry in entries).encode())
    manifest = Manifest(
        fingerprint=fingerprint.hexdigest()[:20],
        grid=grid,
        last_observed_step=int(grid.steps_from(np.array([buckets.times.last_observed]))[0]),
        has_future_rows=buckets.times.last > buckets.times.last_observed,
        report=report,
        blocks=entries,
    )
    cache.encoders_file.write(encoders_json)
    write_parquet(series, cache.series_file)
    cache.manifest_file.write(manifest.model_dump_json().encode())
    return manifest
