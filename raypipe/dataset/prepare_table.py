"""Turns the files of a table into cached blocks.

Rows go to blocks by a hash of their values, so each block is a random sample, however the files divide the rows.
A block has its training rows first, and `training_count` says how many they are. Its other arrays are `features`
[row, feature], unscaled and NaN where missing, `target` [row, target], `weight` [row], `time` [row], and `ids`, which
is the bytes of the group ids as an Arrow file.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.dataset import blocks, budget
from raypipe.dataset.cache import BLOCK_DIGEST_LENGTH, FINGERPRINT_LENGTH, BlockEntry, Cache, Manifest
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.encoders import Encoders
from raypipe.dataset.gather import Buckets, rows_per_task, scatter_to_buckets
from raypipe.dataset.holdout import Holdout
from raypipe.dataset.inheritance import extend_encoders, inherited_encoders
from raypipe.dataset.moments import Moments
from raypipe.dataset.packing import pack, to_bytes
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.hashing import hash_range, range_count
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.sources.canonical_rows import lists_to_matrix
from raypipe.sources.source import Source
from raypipe.storage.batch_files import join_into_tables
from raypipe.timeline.regular import RegularGrid

_IDENTITY_SCALER = (0.0, 1.0)


@dataclass(frozen=True)
class _WrittenBlock:
    entry: BlockEntry
    report: DataReport
    moments: Moments  # of each feature and then each target, over the training rows


def _read_counted_rows(buckets: Buckets, bucket_numbers: range, max_rows: int) -> tuple[pa.Table, np.ndarray]:
    """Read the rows of these buckets, and return them with the number of copies that each stands for.

    Equal rows share a bucket however many they are. When a bucket is crowded, they are counted instead of kept.
    """
    batches = (pa.Table.from_batches([batch]) for bucket in bucket_numbers for batch in buckets.batches(bucket))
    tables: list[pa.Table] = []
    copies = np.empty(0, np.int64)  # [row]
    for table in join_into_tables(batches, max_rows):
        tables.append(table)
        copies = np.append(copies, np.ones(len(table), np.int64))
        if len(copies) > 2 * max_rows:
            rows = pa.concat_tables(tables)
            _, first_rows, distinct_of_row = np.unique(rows["hash"].to_numpy(), return_index=True, return_inverse=True)
            tables = [rows.take(first_rows)]
            copies = np.bincount(distinct_of_row, copies).astype(np.int64)
    return pa.concat_tables(tables).combine_chunks(), copies


def _split_rows_into_blocks(
    rows: pa.Table, copies: np.ndarray, hash_ranges: int, max_rows: int
) -> Iterator[tuple[str, pa.Table]]:
    """Yield each block's name and rows, sorted by hash and with each row repeated as often as `copies` says."""
    order = np.argsort(rows["hash"].to_numpy())
    range_of_row = hash_range(rows["hash"].to_numpy()[order], hash_ranges)
    for number in np.unique(range_of_row):
        members = order[range_of_row == number]
        ends = np.cumsum(copies[members])
        total = ends[-1]
        for part, start in enumerate(range(0, total, max_rows)):
            stop = min(start + max_rows, total)
            member_of_copy = np.searchsorted(ends, np.arange(start, stop), side="right")
            yield f"{number:06d}-{part:04d}", rows.take(members[member_of_copy])


def _write_block(name: str, rows: pa.Table, data: DataSettings, holdout: Holdout, cache: Cache) -> _WrittenBlock:
    rows_read = len(rows)
    has_target = ~np.isnan(rows["target"].to_numpy())
    is_held_out = holdout.takes(rows)
    training = np.flatnonzero(has_target & ~is_held_out)
    validation = np.flatnonzero(has_target & is_held_out)
    rows = rows.take(np.concatenate([training, validation]))
    features = lists_to_matrix(rows["features"])
    targets = lists_to_matrix(rows["targets"])
    is_missing = np.isnan(features)
    if data.fill_value is not None:
        features = np.where(is_missing, np.float32(data.fill_value), features)
    ids = pa.table({name: rows[f"label:{name}"].cast(pa.large_string()) for name in data.group_ids})
    arrays = {
        "features": features,
        "target": targets,
        "weight": rows["weight"].to_numpy().astype(np.float32),
        "time": rows["time"].to_numpy(),
        "training_count": np.array([len(training)]),
        "ids": np.frombuffer(to_bytes(ids, compression="zstd"), np.uint8),
    }
    content = to_bytes(pack(arrays))
    cache.block_file(name).write(content)
    hashed = rows["hash"].to_numpy().tobytes() + str(len(training)).encode()
    digest = hashlib.sha256(hashed).hexdigest()[:BLOCK_DIGEST_LENGTH]
    return _WrittenBlock(
        BlockEntry(name=name, size=content.size, digest=digest, training=len(training), validation=len(validation)),
        DataReport(
            rows=rows_read,
            training_windows=len(training),
            validation_windows=len(validation),
            missing_values=int(is_missing.sum()),
            rows_without_target=rows_read - len(rows),
        ),
        Moments.concatenate([Moments.by_column(matrix[: len(training)]) for matrix in (features, targets)]),
    )


def _write_buckets(
    bucket_numbers: range, buckets: Buckets, hash_ranges: int, data: DataSettings, holdout: Holdout, cache: Cache
) -> list[_WrittenBlock]:
    rows, copies = _read_counted_rows(buckets, bucket_numbers, rows_per_task(data))
    named_blocks = _split_rows_into_blocks(rows, copies, hash_ranges, 2 * _rows_per_block(data))
    return [_write_block(name, block, data, holdout, cache) for name, block in named_blocks]


def _run_encode_stage(
    buckets: Buckets, data: DataSettings, holdout: Holdout, cache: Cache, executor: Executor
) -> Iterator[_WrittenBlock]:
    sizes = buckets.sizes
    hash_ranges = range_count(int(sizes.sum()), _rows_per_block(data))
    buckets_per_task = max(1, buckets.count // hash_ranges)
    tasks = []
    for first in range(0, buckets.count, buckets_per_task):
        stop = first + buckets_per_task
        if sizes[first:stop].any():
            tasks.append(range(first, stop))
    work = partial(_write_buckets, buckets=buckets, hash_ranges=hash_ranges, data=data, holdout=holdout, cache=cache)
    for written_blocks in executor.map("encode", work, tasks):
        yield from written_blocks


def _rows_per_block(data: DataSettings) -> int:
    return max(1, blocks.BLOCK_BYTES // budget.block_bytes(data, 1))


def _require_rows(report: DataReport, moments: Moments, job: Job) -> None:
    fix = "Change validation.start, validation.length or validation.fraction"
    if not report.training_windows:
        raise InputError(f"All {report.validation_windows:,} rows with a target are held out. {fix}.")
    if not report.validation_windows and job.validation.length != 0:
        raise InputError(f"No row with a target is held out. {fix}, or turn validation off with validation.length: 0.")
    target_counts = moments.count[-len(job.data.targets) :]
    for target, count in zip(job.data.targets, target_counts, strict=True):
        if not count:
            raise InputError(f"The target {target!r} is empty in every training row. Remove it from data.target.")


def build_table_cache(
    job: Job, source: Source, cache: Cache, executor: Executor, on_counted: Callable[[DataReport], None]
) -> Manifest:
    """Fill the cache with the source's table. `on_counted` gets the report once all blocks are written."""
    data = source.data
    columns = data.features + data.targets
    entries = []
    report = DataReport(features=len(data.features))
    moments = Moments.by_column(np.empty((0, len(columns))))
    with scatter_to_buckets(source, cache.folder, executor, last_times=job.validation.length or 1) as buckets:
        budget.require_disk(cache.folder.parent, budget.block_bytes(data, int(buckets.sizes.sum())))
        assert buckets.sample
        holdout = Holdout.of(job.validation, source, buckets.times, buckets.sample)
        for written in _run_encode_stage(buckets, data, holdout, cache, executor):
            entries.append(written.entry)
            report += written.report
            moments += written.moments
    _require_rows(report, moments, job)
    report.findings = buckets.findings
    on_counted(report)

    scalers = dict(zip(columns, moments.group_scalers(), strict=True))
    fitted = Encoders(vocabularies={}, scalers=scalers, target_scalers=(_IDENTITY_SCALER, _IDENTITY_SCALER))
    encoders = extend_encoders(inherited_encoders(job), fitted)
    encoders_json = encoders.to_json()
    block_digests = "".join(entry.digest for entry in entries).encode()
    integer_time, zone = source.clock
    manifest = Manifest(
        fingerprint=hashlib.sha256(encoders_json + block_digests).hexdigest()[:FINGERPRINT_LENGTH],
        grid=RegularGrid(unit="integer" if integer_time else "microsecond", size=1, anchor=0, zone=zone),
        last_observed_step=buckets.times.last_observed,
        has_future_rows=False,
        report=report,
        blocks=entries,
        table_scalers=encoders.scalers,
    )
    last_trained = buckets.times.last_observed if holdout.first_time is None else holdout.first_time - 1
    cache.finish(manifest, encoders_json, pa.table({"hash": np.zeros(1, np.uint64), "last_trained": [last_trained]}))
    return manifest
