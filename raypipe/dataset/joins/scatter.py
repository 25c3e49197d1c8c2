"""Scatters the tables of `data.join` into buckets as the data is, and refuses a table that has a key twice."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.gather import Buckets, rows_per_task, scatter_to_buckets
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.series import format_series_key, keys_of
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.hashing import mix
from raypipe.sources.inspection import advice_for_table
from raypipe.sources.source import JoinedSource, Source
from raypipe.storage.location import Location
from raypipe.timeline.regular import RegularGrid


@contextmanager
def scatter_joined_tables(source: Source, folder: Location, executor: Executor) -> Iterator[list[JoinedTable]]:
    """Make the source's joined tables ready for lookups, in scratch folders that last until the `with` block ends."""
    with ExitStack() as stack:
        tables = []
        for join in source.joins:
            with advice_for_table(join.setting):
                buckets = stack.enter_context(scatter_to_buckets(join.source, folder, executor, needs_targets=False))
            require_distinct_keys(join, buckets, executor)
            tables.append(JoinedTable(join, buckets, source.data))
        yield tables


def read_id_values(table: JoinedTable, executor: Executor) -> dict[str, pa.ChunkedArray]:
    """Collect the values that a table has in each id that it is joined on, under the job's name for that id."""
    names = table.source.source.data.group_ids
    buckets = np.flatnonzero(table.buckets.sizes).tolist() if names else []
    found = list(
        executor.map("list ids", partial(_distinct_ids, buckets=table.buckets, names=names), buckets, thread_safe=True)
    )
    return {name: pa.chunked_array([ids[number] for ids in found]) for number, name in enumerate(table.source.ids)}


def _distinct_ids(bucket: int, buckets: Buckets, names: list[str]) -> list[pa.Array]:
    values = [pa.array([], pa.large_string()) for _ in names]
    for batch in buckets.batches(bucket):
        for number, name in enumerate(names):
            values[number] = pc.unique(pa.concat_arrays([values[number], batch[f"label:{name}"].dictionary]))
    return values


def require_distinct_keys(join: JoinedSource, buckets: Buckets, executor: Executor) -> None:
    """Refuse a table that has a key twice. A bucket that is too large for one task is checked in several shares."""
    share_counts = -(-buckets.sizes // rows_per_task(join.source.data))  # rounded up
    tasks = [(bucket, share, count) for bucket, count in enumerate(share_counts.tolist()) for share in range(count)]
    for row in executor.map("check keys", partial(_find_repeated_key, buckets=buckets), tasks, thread_safe=True):
        if row is None:
            continue
        is_integer, zone = join.source.clock
        any_grid = RegularGrid(unit="integer" if is_integer else "microsecond", anchor=0, zone=zone)
        key = any_grid.show_time(row["time"][0].as_py())
        if join.ids:
            key = f"{format_series_key(keys_of(row, join.source.data, np.array([0])), 0)} at {key}"
        raise InputError(
            f"The joined table {join.name} has several rows for {key}. Keep one, or add the group id that tells them "
            f"apart to {join.setting}.on."
        )


def _find_repeated_key(task: tuple[int, int, int], buckets: Buckets) -> pa.Table | None:
    """Return a row whose ids and time another row of this share of a bucket has too, if there is one."""
    bucket, share, share_count = task
    shares = []
    for batch in buckets.batches(bucket):
        keys = _hash_rows(batch)
        shares.append(keys[keys % np.uint64(share_count) == share])
    keys = np.sort(np.concatenate(shares))
    for suspect in keys[1:][keys[1:] == keys[:-1]]:  # among millions of rows, two hashes may be equal by chance
        rows = pa.Table.from_batches([batch.filter(_hash_rows(batch) == suspect) for batch in buckets.batches(bucket)])
        if len(np.unique(rows["time"])) < len(rows):
            return rows.slice(0, 1)
    return None


def _hash_rows(batch: pa.RecordBatch) -> np.ndarray:
    return np.asarray(batch["hash"].to_numpy() ^ mix(batch["time"].to_numpy().view(np.uint64)))
