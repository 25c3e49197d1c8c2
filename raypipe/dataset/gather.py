"""Brings each series' rows together through storage: tasks scatter the rows into buckets, and others read a bucket.

A bucket is a range of key hashes. A slot is one of the `MAX_BUCKETS` finest ranges, so a bucket is made of whole slots.
Each scatter task writes files that have one record batch for each bucket. Where there are so many buckets that those
batches would be tiny, rows go into groups of buckets first, and each group is scattered again.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.holdout import TimeSample
from raypipe.errors import InputError, RowError
from raypipe.executor import Executor
from raypipe.hashing import hash_range, range_count
from raypipe.job.data import DataSettings
from raypipe.sources.canonical_rows import canonical_rows
from raypipe.sources.columns import column_roles
from raypipe.sources.file_parts import Part, divide_among_tasks
from raypipe.sources.findings import Findings
from raypipe.sources.reader import Reader
from raypipe.sources.side_tables import require_some_match
from raypipe.sources.source import Source, no_rows_pass_error
from raypipe.storage.batch_files import join_into_tables, read_batch, write_batches
from raypipe.storage.location import Location
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.summary import TimeSummary

VALUES_PER_TASK = 10_000_000
MAX_BUCKETS = 1 << 16
MAX_BATCHES_PER_FILE = 512
_MAX_FILES_NAMED = 2
_MAX_TASK_OVERLOAD = 1.5  # a task may hold this many times `rows_per_task` before its rows are cut into pieces
_READS_PER_TASK = 8
_MIN_ROWS_PER_READ = 1024


@dataclass(frozen=True)
class Buckets:
    """Lets any task read the scattered rows bucket by bucket, and says what was found while scattering them."""

    folder: Location
    files: list[list[str]]  # the file names for each group of buckets
    count: int
    slot_sizes: np.ndarray  # [slot]: the number of rows
    times: TimeSummary
    findings: Findings
    sample: TimeSample | None = None  # only a table has one
    excluded_hashes: tuple[int, ...] = ()

    @property
    def sizes(self) -> np.ndarray:
        """Return the number of rows in each bucket."""
        return self.slot_sizes.reshape(self.count, -1).sum(axis=1)

    def find_crowded(self, max_rows: int) -> list[int]:
        """Find the buckets that may hold a series of more than `max_rows` rows, because one of their slots does."""
        largest_slot = self.slot_sizes.reshape(self.count, -1).max(axis=1)  # [bucket]
        return np.flatnonzero(largest_slot > max_rows).tolist()

    def without(self, rows_by_hash: dict[int, int]) -> "Buckets":
        """Return the same buckets with some series hidden. Give each one's number of rows by its hash."""
        slot_sizes = self.slot_sizes.copy()
        for key_hash, rows in rows_by_hash.items():
            slot_sizes[hash_range(np.array([key_hash], np.uint64), MAX_BUCKETS)] -= rows
        return replace(self, slot_sizes=slot_sizes, excluded_hashes=tuple(rows_by_hash))

    def batches(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Read one bucket a record batch at a time, so that it need not fit into memory."""
        buckets_per_group = self.count // len(self.files)
        group, batch_number = divmod(bucket, buckets_per_group)
        excluded = np.array(self.excluded_hashes, np.uint64)
        excluded = excluded[hash_range(excluded, self.count) == bucket]
        for name in self.files[group]:
            batch = read_batch(self.folder / name, batch_number)
            if len(excluded):
                batch = batch.filter(~np.isin(batch["hash"].to_numpy(), excluded))
            yield batch

    def read(self, buckets: Iterable[int]) -> pa.Table | None:
        """Read all rows of these buckets into one table. Return None if they have no rows."""
        sizes = self.sizes
        batches: list[pa.RecordBatch] = []
        for bucket in buckets:
            if sizes[bucket]:
                batches.extend(self.batches(bucket))
        return pa.Table.from_batches(batches).combine_chunks() if batches else None


@dataclass(frozen=True)
class _ScatteredFile:
    name: str
    slot_sizes: np.ndarray
    times: TimeSummary
    sample: TimeSample | None


def rows_per_task(data: DataSettings) -> int:
    """Return how many rows a task should hold in memory. The more columns the data has, the fewer they are."""
    return max(1, VALUES_PER_TASK // len(column_roles(data)))


def split_into_pieces(
    rows: pa.Table, data: DataSettings, grid: TimeGrid, hash_ranges: int = MAX_BUCKETS, until: int | None = None
) -> Iterator[pa.Table]:
    """Yield a bucket's rows in pieces that a task can still hold once their gaps are filled.

    Rows are only cut between hash ranges, so each series stays whole. Under `gaps: zero`, series may be filled up to
    the step `until`.
    """
    task_rows = rows_per_task(data)
    times = rows["time"].to_numpy()
    first_step, last_step = grid.steps_from(np.array([times.min(), times.max()]))
    earliest_end = until if until is not None and data.gaps == "zero" else first_step
    max_steps = len(pc.unique(rows["hash"])) * (max(last_step, earliest_end) - first_step + 1.0)
    if max_steps <= _MAX_TASK_OVERLOAD * task_rows:
        yield rows
        return
    series = rows.group_by("hash", use_threads=False).aggregate([("time", "min"), ("time", "max")]).sort_by("hash")
    last_steps = np.maximum(grid.steps_from(series["time_max"].to_numpy()), earliest_end)
    lengths = last_steps - grid.steps_from(series["time_min"].to_numpy()) + 1.0
    steps_before = np.cumsum(lengths) - lengths  # [series]
    used_ranges, first_series = np.unique(hash_range(series["hash"].to_numpy(), hash_ranges), return_index=True)
    piece_of_range = steps_before[first_series] // task_rows
    piece_of_row = piece_of_range[np.searchsorted(used_ranges, hash_range(rows["hash"].to_numpy(), hash_ranges))]
    for piece in np.unique(piece_of_range):
        yield rows.filter(piece_of_row == piece)


@contextmanager
def scatter_to_buckets(
    source: Source, folder: Location, executor: Executor, last_times: int = 0, needs_targets: bool = True
) -> Iterator[Buckets]:
    """Read the source's rows into buckets, which last in a scratch folder under `folder` until the `with` block ends.

    With `last_times`, the buckets come with a `TimeSample` that keeps so many of the last distinct times.
    A `RowError` in the block becomes an `InputError` that names the files of the faulty rows.
    """
    scratch = folder / f"_scratch-{uuid.uuid4().hex}"
    try:
        buckets, batch_sizes = _scatter_source(source, scratch / "read", executor, last_times)
        if needs_targets and not buckets.times.has_targets:
            raise InputError(f"The target {source.data.shown_target} is empty in every row. Check data.target.")
        if buckets.count > MAX_BATCHES_PER_FILE:
            buckets = _regroup(buckets, batch_sizes, rows_per_task(source.data), scratch / "regrouped", executor)
        yield buckets
    except RowError as error:
        raise InputError(_message_with_files(error, source)) from None
    finally:
        scratch.remove()


def _message_with_files(error: RowError, source: Source) -> str:
    names = [part.location.shown() for part in source.parts if part.number in error.files]
    if not names:
        return str(error)
    listed = " and ".join(names[:_MAX_FILES_NAMED])
    if len(names) > _MAX_FILES_NAMED:
        listed += f" and {len(names) - _MAX_FILES_NAMED:,} more files"
    return f"{error} See {listed}."


def _scatter_source(
    source: Source, folder: Location, executor: Executor, last_times: int
) -> tuple[Buckets, dict[str, np.ndarray]]:
    """Run the first round of scattering. Also return the rows in each record batch, by the name of its file."""
    data = source.data
    _, zone = source.clock
    task_rows = rows_per_task(data)
    bucket_count = min(range_count(source.rows, task_rows), MAX_BUCKETS)
    batches_per_file = min(bucket_count, MAX_BATCHES_PER_FILE)
    work = partial(
        _scatter_parts, reader=source.reader, zone=zone, bucket_count=bucket_count, last_times=last_times, folder=folder
    )
    tasks = list(enumerate(divide_among_tasks(source.parts, task_rows, data)))

    batch_sizes = {}
    slot_sizes = np.zeros(MAX_BUCKETS, np.int64)
    times = None
    sample = None
    findings = Findings() + source.findings
    for files, task_findings in executor.map("read", work, tasks, thread_safe=True):
        findings.include(task_findings)
        for file in files:
            batch_sizes[file.name] = file.slot_sizes.reshape(batches_per_file, -1).sum(axis=1)
            times = (times | file.times) if times else file.times
            slot_sizes += file.slot_sizes
            sample = (sample | file.sample) if sample and file.sample else file.sample

    if times is None and source.reader.selection.conditions:
        raise no_rows_pass_error()
    if times is None:
        raise InputError("The files hold no values. Check data.path and data.target.")
    require_some_match(source.reader.side_tables, findings, int(slot_sizes.sum()))
    return Buckets(folder, [list(batch_sizes)], bucket_count, slot_sizes, times, findings, sample), batch_sizes


def _scatter_parts(
    task: tuple[int, list[Part]], reader: Reader, zone: str | None, bucket_count: int, last_times: int, folder: Location
) -> tuple[list[_ScatteredFile], Findings]:
    """Scatter one task's parts into one file, or into several if a single row group is more than a task should hold."""
    task_number, parts = task
    batches_per_file = min(bucket_count, MAX_BATCHES_PER_FILE)
    slots_per_batch = MAX_BUCKETS // batches_per_file
    task_rows = rows_per_task(reader.data)
    rows_per_read = max(task_rows // _READS_PER_TASK, min(task_rows, _MIN_ROWS_PER_READ))
    findings = Findings()
    tables = (
        canonical_rows(rows, reader.data, part.number) for part, rows in reader.batches(parts, rows_per_read, findings)
    )
    files = []
    for file_number, rows in enumerate(join_into_tables(tables, task_rows)):
        name = f"{task_number}-{file_number}.arrow"
        slot_of_row = hash_range(rows["hash"].to_numpy(), MAX_BUCKETS)
        write_batches(rows, slot_of_row // slots_per_batch, batches_per_file, folder / name)
        times = TimeSummary.of(rows["time"].to_numpy(), ~np.isnan(rows["target"].to_numpy()), zone)
        sample = TimeSample.of(rows, last_times) if last_times else None
        slot_sizes = np.bincount(slot_of_row, minlength=MAX_BUCKETS).astype(np.int32)
        files.append(_ScatteredFile(name, slot_sizes, times, sample))
    return files, findings


def _regroup(
    coarse: Buckets, batch_sizes: dict[str, np.ndarray], task_rows: int, folder: Location, executor: Executor
) -> Buckets:
    """Run the second round of scattering, for files in which each record batch holds a whole group of buckets."""
    sizes = np.array(list(batch_sizes.values()))  # [file, group]
    file_count, group_count = sizes.shape
    task_of_batch = (np.cumsum(sizes, axis=0) - sizes) // task_rows  # [file, group]
    tasks = []
    for group in range(group_count):
        _, first_files = np.unique(task_of_batch[:, group], return_index=True)
        for start, stop in pairwise([*first_files.tolist(), file_count]):
            if sizes[start:stop, group].any():
                tasks.append((group, slice(start, stop)))
    files: list[list[str]] = [[] for _ in range(group_count)]
    work = partial(_scatter_group, coarse=coarse, buckets_per_group=coarse.count // group_count, folder=folder)
    for (group, _), name in zip(tasks, executor.map("regroup", work, tasks, thread_safe=True), strict=True):
        files[group].append(name)
    coarse.folder.remove()
    return replace(coarse, folder=folder, files=files)


def _scatter_group(task: tuple[int, slice], coarse: Buckets, buckets_per_group: int, folder: Location) -> str:
    """Scatter the rows that some files have of one group into that group's buckets. Return the new file's name."""
    group, files = task
    rows = pa.Table.from_batches([read_batch(coarse.folder / name, group) for name in coarse.files[0][files]])
    name = f"{group}-{files.start}.arrow"
    batch_of_row = hash_range(rows["hash"].to_numpy(), coarse.count) % buckets_per_group
    write_batches(rows, batch_of_row, buckets_per_group, folder / name)
    return name
