"""Turns the files of a table into cached blocks.

Rows go to blocks by a hash of their values, so each block is a random sample, however the files divide the rows.
A block has its training rows first, and `training_count` says how many they are. Its other arrays are `features`
[row, feature], unscaled and NaN where missing, `target` [row, target], `weight` [row], `time` [row], and `ids`, which
is the bytes of the group ids as an Arrow file. Labels and classes are stored as the codes of `table_labels`.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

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
from raypipe.dataset.table_labels.codes import LabelCoder
from raypipe.dataset.table_labels.vocabularies import fit_vocabularies
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.hashing import hash_range, range_count
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.labels import categorical_inputs
from raypipe.sources.canonical_rows import lists_to_matrix
from raypipe.sources.findings import Findings
from raypipe.sources.source import Source
from raypipe.storage.batch_files import join_into_tables
from raypipe.timeline.regular import RegularGrid

_IDENTITY_SCALER = (0.0, 1.0)
CLASS_SHARES = (
    "class_shares"  # the column of a classifier's `Cache.series_file` that has each class's share of the weight
)


@dataclass(frozen=True)
class _WrittenBlock:
    entry: BlockEntry
    report: DataReport
    moments: Moments  # of each feature and then each target, over the training rows
    class_weights: np.ndarray  # [class], of the training rows; empty unless the target holds classes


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


def _write_block(name: str, rows: pa.Table, coder: LabelCoder, holdout: Holdout, cache: Cache) -> _WrittenBlock:
    data, findings = coder.data, Findings()
    rows_read = len(rows)
    rows = rows.filter(~np.isnan(rows["target"].to_numpy()))
    rows_without_target = rows_read - len(rows)
    rows = coder.encode(rows, findings)
    has_target = ~np.isnan(rows["target"].to_numpy())  # a class that no training row has is none
    is_held_out = holdout.takes(rows)
    training = np.flatnonzero(has_target & ~is_held_out)
    validation = np.flatnonzero(has_target & is_held_out)
    rows = rows.take(np.concatenate([training, validation]))
    features = lists_to_matrix(rows["features"])
    targets = lists_to_matrix(rows["targets"])
    is_missing = np.isnan(features)
    is_missing[:, len(data.features) :] = False  # labels are counted by the coder, and never filled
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
            rows_without_target=rows_without_target,
            findings=findings,
        ),
        Moments.concatenate([Moments.by_column(matrix[: len(training)]) for matrix in (features, targets)]),
        coder.class_weights(rows.slice(0, len(training))),
    )


def _write_buckets(
    bucket_numbers: range, buckets: Buckets, hash_ranges: int, coder: LabelCoder, holdout: Holdout, cache: Cache
) -> list[_WrittenBlock]:
    data = coder.data
    rows, copies = _read_counted_rows(buckets, bucket_numbers, rows_per_task(data))
    named_blocks = _split_rows_into_blocks(rows, copies, hash_ranges, 2 * _rows_per_block(data))
    return [_write_block(name, block, coder, holdout, cache) for name, block in named_blocks]


def _plan_tasks(buckets: Buckets, hash_ranges: int) -> list[range]:
    """Give each task the buckets of one hash range, or one bucket if that has several ranges."""
    sizes = buckets.sizes
    buckets_per_task = max(1, buckets.count // hash_ranges)
    tasks = []
    for first in range(0, buckets.count, buckets_per_task):
        stop = first + buckets_per_task
        if sizes[first:stop].any():
            tasks.append(range(first, stop))
    return tasks


def _rows_per_block(data: DataSettings) -> int:
    return max(1, blocks.BLOCK_BYTES // budget.block_bytes(data, 1))


def _require_rows(report: DataReport, moments: Moments, job: Job) -> None:
    fix = "Change validation.start, validation.length or validation.fraction"
    if not report.training_windows:
        raise InputError(f"All {report.rows - report.rows_without_target:,} rows with a target are held out. {fix}.")
    if not report.validation_windows and report.findings.columns("row_of_unseen_class"):
        raise InputError(f"No held-out row has a class that a training row has. Check data.target. {fix}.")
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
    inputs = data.features + categorical_inputs(data)
    columns = inputs + data.targets
    inherited = inherited_encoders(job)
    entries = []
    report = DataReport(features=len(inputs))
    moments = Moments.by_column(np.empty((0, len(columns))))
    with scatter_to_buckets(source, cache.folder, executor, last_times=job.validation.length or 1) as buckets:
        budget.require_disk(cache.folder.parent, budget.block_bytes(data, int(buckets.sizes.sum())))
        assert buckets.sample
        holdout = Holdout.of(job.validation, source, buckets.times, buckets.sample)
        hash_ranges = range_count(int(buckets.sizes.sum()), _rows_per_block(data))
        tasks = _plan_tasks(buckets, hash_ranges)
        coder = LabelCoder(data, fit_vocabularies(data, buckets, tasks, holdout, inherited, executor))
        class_weights = np.zeros(coder.class_count)
        work = partial(
            _write_buckets, buckets=buckets, hash_ranges=hash_ranges, coder=coder, holdout=holdout, cache=cache
        )
        for written in chain.from_iterable(executor.map("encode", work, tasks, thread_safe=True)):
            entries.append(written.entry)
            report += written.report
            moments += written.moments
            class_weights += written.class_weights
    _require_rows(report, moments, job)
    report.findings += buckets.findings
    on_counted(report)

    scalers = dict(zip(columns, moments.group_scalers(), strict=True))
    scalers |= dict.fromkeys(data.categoricals, _IDENTITY_SCALER)  # codes are not scaled
    fitted = Encoders(coder.vocabularies, scalers, target_scalers=(_IDENTITY_SCALER, _IDENTITY_SCALER))
    encoders = extend_encoders(inherited, fitted)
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
    facts = {"hash": np.zeros(1, np.uint64), "last_trained": [last_trained]}
    if coder.class_count:
        facts[CLASS_SHARES] = [class_weights / (class_weights.sum() or 1)]
    cache.finish(manifest, encoders_json, pa.table(facts))
    return manifest
