"""Bringing each series' rows together, through storage: scatter rows into buckets, then read a bucket.

A bucket is a range of key hashes. Each scatter task writes files that have one record batch a bucket.
"""

import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from raypipe.data.frequency import TimeSummary
from raypipe.data.hashing import hash_range, range_count
from raypipe.data.rows import read_rows
from raypipe.data.source import Source, clock_of, column_roles
from raypipe.errors import InputError
from raypipe.job import DataSettings
from raypipe.storage import Location

VALUES_PER_TASK = 10_000_000
MOST_BUCKETS = 1 << 16
_MOST_FILES_PER_TASK = 256

Item = TypeVar("Item")
Result = TypeVar("Result")
Share = list[tuple[Location, list[int]]]  # files and their row groups


class RunStage(Protocol):
    """Applies a function to each item, somewhere, and gives the results in the items' order."""

    def __call__(self, name: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Buckets:
    files: list[Location]
    count: int
    times: TimeSummary

    def read(self, buckets: Iterable[int]) -> pa.Table:
        buckets = list(buckets)
        batches = []
        for location in self.files:
            with location.open() as file:
                reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                batches += [reader.get_batch(bucket) for bucket in buckets]
        return pa.Table.from_batches(batches).combine_chunks()


@contextmanager
def scattered(source: Source, data: DataSettings, folder: Location, run_stage: RunStage) -> Iterator[Buckets]:
    """The source's rows in buckets, which last in a scratch folder under `folder` until the block ends."""
    task_rows = max(1, VALUES_PER_TASK // len(column_roles(data)))
    count = min(range_count(source.rows, task_rows), MOST_BUCKETS)
    zone = clock_of(source.id_types.field(data.time).type)[1]
    scratch = folder / f"_scratch-{uuid.uuid4().hex}"
    work = partial(_scatter, data=data, zone=zone, count=count, task_rows=task_rows, scratch=scratch)
    try:
        results = list(run_stage("read", work, list(enumerate(_shares(source, task_rows)))))
        times = reduce(operator.or_, (summary for result in results for _, summary in result))
        if not times.has_targets:
            raise InputError(f"The target {data.target!r} is empty in every row. Check data.target.")
        yield Buckets([file for result in results for file, _ in result], count, times)
    finally:
        scratch.remove()


def _shares(source: Source, task_rows: int) -> list[Share]:
    shares: list[Share] = [[]]
    rows = 0
    for file, row_groups in zip(source.files, source.row_groups, strict=True):
        for number, group_rows in enumerate(row_groups):
            if not group_rows:
                continue
            if rows and (rows + group_rows > task_rows or len(shares[-1]) > _MOST_FILES_PER_TASK):
                shares.append([])
                rows = 0
            if not shares[-1] or shares[-1][-1][0] != file.location:
                shares[-1].append((file.location, []))
            shares[-1][-1][1].append(number)
            rows += group_rows
    return shares


def _read_share(share: Share, data: DataSettings, task_rows: int) -> Iterator[pa.Table]:
    """One table, or several if a single row group is more than a task should hold."""
    tables, rows = [], 0
    for location, row_groups in share:
        for table in read_rows(location, row_groups, data, batch_rows=task_rows):
            tables.append(table)
            rows += table.num_rows
            if rows >= task_rows:
                yield pa.concat_tables(tables).combine_chunks()
                tables, rows = [], 0
    if rows:
        yield pa.concat_tables(tables).combine_chunks()


def _scatter(
    task: tuple[int, Share], data: DataSettings, zone: str | None, count: int, task_rows: int, scratch: Location
) -> list[tuple[Location, TimeSummary]]:
    number, share = task
    written = []
    for part, rows in enumerate(_read_share(share, data, task_rows)):
        buckets = hash_range(rows["hash"].to_numpy(), count).astype(np.uint16)  # sorts in linear time
        (ordered,) = rows.take(np.argsort(buckets, kind="stable")).to_batches()
        sizes = np.bincount(buckets, minlength=count)
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(sink, rows.schema, options=options) as writer:
            for end, size in zip(np.cumsum(sizes), sizes, strict=True):
                writer.write_batch(ordered.slice(end - size, size))
        location = scratch / f"{number}-{part}.arrow"
        location.write(sink.getvalue())
        observed = ~np.isnan(rows["target"].to_numpy())
        written.append((location, TimeSummary.of(rows["time"].to_numpy(), observed, zone)))
    return written
