"""Gathers the few rows of one forecast in memory, in the form that scattering to storage gives larger data."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from typing_extensions import override

from raypipe.dataset.gather import Buckets, rows_per_task
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.joins.scatter import require_distinct_keys
from raypipe.errors import InputError
from raypipe.executor import InProcessExecutor
from raypipe.hashing import hash_keys
from raypipe.sources.canonical_rows import canonical_rows
from raypipe.sources.findings import Findings
from raypipe.sources.inspection import advice_for_table
from raypipe.sources.source import Source, no_rows_pass_error
from raypipe.timeline.summary import TimeSummary


@dataclass(frozen=True)
class _OneBucket(Buckets):
    rows: list[pa.RecordBatch] = field(default_factory=list)

    @override
    def batches(self, bucket: int) -> Iterator[pa.RecordBatch]:
        return iter(self.rows)


def gather_in_memory(source: Source, only_hashes: np.ndarray | None = None) -> Buckets:
    """Read the source into one bucket. With `only_hashes`, the rows of other ids are dropped as they are read."""
    findings = Findings() + source.findings
    batches, times = [], None
    for part, converter in source.reader.batches(source.parts, rows_per_task(source.data), findings):
        rows = canonical_rows(converter, source.data, part.number)
        summary = TimeSummary.of(rows["time"].to_numpy(), ~np.isnan(rows["target"].to_numpy()), source.clock[1])
        times = (times | summary) if times else summary
        if only_hashes is not None:
            rows = rows.filter(np.isin(rows["hash"].to_numpy(), only_hashes))
        batches += rows.to_batches()
    if times is None:
        raise no_rows_pass_error() if source.reader.selection.conditions else InputError("The frame has no values.")
    sizes = np.array([sum(map(len, batches))])
    return _OneBucket(source.parts[0].location, [[]], 1, sizes, times, findings, rows=batches)


def join_in_memory(source: Source, buckets: Buckets) -> list[JoinedTable]:
    """Read, of each joined table, the rows for the series in these buckets."""
    tables = []
    rows = buckets.read([0]) if source.joins else None
    for join in source.joins:
        assert rows is not None
        hashes = np.unique(hash_keys([rows[f"label:{name}"].combine_chunks() for name in join.ids], len(rows)))
        with advice_for_table(join.setting):
            joined = gather_in_memory(join.source, hashes)
        require_distinct_keys(join, joined, InProcessExecutor())
        tables.append(JoinedTable(join, joined, source.data))
    return tables
