"""Handles series that are too long for one task, by storing their rows apart and laying them out a tile at a time.

A tile is a range of `TILE_STEPS` time steps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.gather import Buckets, rows_per_task
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.moments import Moments
from raypipe.dataset.panel import Panel, build_panel
from raypipe.dataset.panel_layout import PanelLayout, require_dense
from raypipe.dataset.series import AFTER_ALL, BEFORE_ALL, format_series_key, group_rows, keys_of, steps_of
from raypipe.dataset.target.scaling import level_moments, scales_of_stretches, transform_target
from raypipe.executor import Executor
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.storage.batch_files import join_into_tables, read_batch, write_batches
from raypipe.storage.location import Location
from raypipe.timeline.grid import TimeGrid

TILE_STEPS = 1 << 18
# A series is long well before it fills a task, because several that are just below the limit may share a bucket.
_LONG_SERIES_PER_TASK = 4


@dataclass(frozen=True)
class LongSeries:
    """Lets a task go through one long series without holding more than a tile of it."""

    data: DataSettings
    grid: TimeGrid
    keys: pa.Table  # one row
    rows: int
    first: int  # the steps of its first and last observed target
    last: int
    tiles: dict[int, list[tuple[Location, int]]]  # by tile number: the files and record batches that have its rows
    schema: pa.Schema
    joins: Sequence[JoinedTable] = ()

    def count_rows_outside(self) -> int:
        """Count the rows before the series' first observed target and after its last."""
        count = 0
        for tile in self.tiles:
            if self.first // TILE_STEPS < tile < self.last // TILE_STEPS:
                continue
            for table in self._read_tile(tile):
                steps = steps_of(table, self.data, self.grid)
                count += int(((steps < self.first) | (steps > self.last)).sum())
        return count

    def _read_tile(self, tile: int) -> list[pa.Table]:
        return [pa.Table.from_batches([read_batch(file, batch)]) for file, batch in self.tiles.get(tile, [])]

    def panels(self) -> Iterator[Panel]:
        """Lay the series out as one panel for each tile, in order. Only the last is sure to know the statics."""
        inputs = Inputs.of(self.data)
        previous: Panel | None = None
        for tile in range(self.first // TILE_STEPS, self.last // TILE_STEPS + 1):
            panel = self._lay_out_tile(tile, previous)
            if previous is not None:
                # The first step belongs to the previous tile, which has already counted the values that it lacks.
                panel = _without_first_step(panel, inputs)
                counted = {name: int(np.isnan(values[-1])) for name, values in previous.reals.items()}
                panel.unfilled.subtract(counted)
            previous = panel
            yield panel

    def _lay_out_tile(self, tile: int, previous: Panel | None) -> Panel:
        """Lay out one tile, starting with the last step of the previous panel if there is one."""
        tables = self._read_tile(tile)
        if previous is not None:
            tables.append(self._last_step_as_row(previous))
        rows = group_rows(pa.concat_tables(tables), self.data, self.grid)
        stop = min((tile + 1) * TILE_STEPS, self.last + 1)
        return build_panel(rows, self.data, self.grid, np.array([stop]), joins=self.joins)

    def _last_step_as_row(self, panel: Panel) -> pa.Table:
        """Build a canonical row that hands on to the next tile all that gap filling carries forward."""
        targets = zip(self.data.target_columns, panel.by_target(), strict=True)
        columns = {
            **{f"target:{name}": own.target[-1:] for name, own in targets},
            **{f"label:{name}": labels[np.array([-1])].text() for name, labels in panel.labels.items()},
            **{f"real:{name}": reals[-1:] for name, reals in panel.reals.items()},
            **{name: self.keys[name] for name in self.keys.column_names},
            "time": self.grid.times(panel.layout.start + panel.layout.lengths - 1),
            "target": [panel.target[-1].max()],
            "weight": panel.weight[-1:],
            "file": [-1],
        }
        for name in columns:
            if name.startswith("label:"):
                columns[name] = pc.dictionary_encode(columns[name])
        return pa.table({name: columns[name] for name in self.schema.names}, self.schema)

    def scales_before(self, origin: int) -> np.ndarray:
        """Compute the series' scales [1, (centre, scale)] from its observed targets before the step `origin`."""
        parts = [[Moments.of(np.empty(0))] * len(self.data.target_columns)]
        for panel in self.panels():
            if panel.layout.start[0] >= origin:
                break
            parts.append(level_moments(panel, transform_target(panel, self.data), panel.layout.steps < origin))
        return scales_of_stretches(parts, self.data.target_version)

    def rows_around(self, origin: int, history: int, horizon: int) -> pa.Table:
        """Read enough rows to give the same window at this origin as all the series' rows would.

        They begin at least one tile before the window.
        """
        history_start = min(origin, self.last + 1) - history
        first_tile = history_start // TILE_STEPS - 1
        first_step = first_tile * TILE_STEPS
        tables = []
        if self.first < first_step:
            previous = next(panel for panel in self.panels() if panel.layout.start[0] + len(panel.target) == first_step)
            tables.append(self._last_step_as_row(previous))
        later_tiles = sorted(tile for tile in self.tiles if tile >= first_tile)
        has_no_target = self.last < self.first
        for tile in later_tiles or [max(self.tiles)]:
            tables += self._read_tile(tile)
            if tile * TILE_STEPS >= origin + horizon or has_no_target:
                break
        return pa.concat_tables(tables)


def _without_first_step(panel: Panel, inputs: Inputs) -> Panel:
    rest = np.arange(1, len(panel.target))
    return replace(
        panel,
        layout=PanelLayout(panel.layout.start + 1, np.array([0, len(rest)])),
        target=panel.target[1:],
        observed=panel.observed[1:],
        observed_by_target=None if panel.observed_by_target is None else panel.observed_by_target[1:],
        weight=panel.weight[1:],
        reals=panel.reals | {name: panel.reals[name][1:] for name in inputs.varying_reals},
        labels=panel.labels | {name: panel.labels[name][rest] for name in inputs.varying_categoricals},
        unmatched={table: is_unmatched[1:] for table, is_unmatched in panel.unmatched.items()},
    )


def set_long_series_apart(
    buckets: Buckets, data: DataSettings, grid: TimeGrid, executor: Executor, joins: Sequence[JoinedTable] = ()
) -> tuple[Buckets, list[LongSeries]]:
    """Copy the long series into tiles. Return the buckets without them, and the series in the order of their hashes."""
    max_rows = rows_per_task(data) // _LONG_SERIES_PER_TASK
    crowded = buckets.find_crowded(max_rows)
    if not crowded:
        return buckets, []
    work = partial(_tile_bucket, buckets=buckets, data=data, grid=grid, max_rows=max_rows)
    long_series = [
        replace(series, joins=joins)
        for found in executor.map("tile", work, crowded, thread_safe=True)
        for series in found
    ]
    rows_by_hash = {series.keys["hash"][0].as_py(): series.rows for series in long_series}
    return buckets.without(rows_by_hash), long_series


def _tile_bucket(bucket: int, buckets: Buckets, data: DataSettings, grid: TimeGrid, max_rows: int) -> list[LongSeries]:
    rows_by_hash: Counter[int] = Counter()
    for batch in buckets.batches(bucket):
        hashes, counts = batch["hash"].value_counts().flatten()
        rows_by_hash.update(dict(zip(hashes.to_pylist(), counts.to_pylist(), strict=True)))
    long_hashes = sorted(key_hash for key_hash, rows in rows_by_hash.items() if rows > max_rows)
    return [_tile_series(bucket, key_hash, buckets, data, grid) for key_hash in long_hashes]


def _read_series(bucket: int, key_hash: int, buckets: Buckets) -> Iterator[pa.Table]:
    for batch in buckets.batches(bucket):
        yield pa.Table.from_batches([batch.filter(batch["hash"].to_numpy() == np.uint64(key_hash))])


def _tile_series(bucket: int, key_hash: int, buckets: Buckets, data: DataSettings, grid: TimeGrid) -> LongSeries:
    """Copy one series' rows into files that have a record batch for each tile."""
    tiles = defaultdict(list)
    rows = 0
    first, last = AFTER_ALL, BEFORE_ALL
    tables = join_into_tables(_read_series(bucket, key_hash, buckets), rows_per_task(data) // 2)
    for file_number, table in enumerate(tables):
        steps = steps_of(table, data, grid)
        tile_of_batch, batch_of_row = np.unique(steps // TILE_STEPS, return_inverse=True)
        file = buckets.folder / f"tiles-{key_hash:016x}-{file_number}.arrow"
        write_batches(table, batch_of_row, len(tile_of_batch), file)
        for batch, tile in enumerate(tile_of_batch.tolist()):
            tiles[tile].append((file, batch))
        observed_steps = steps[~np.isnan(table["target"].to_numpy())]
        first = int(observed_steps.min(initial=first))
        last = int(observed_steps.max(initial=last))
        rows += len(table)
        keys = keys_of(table, data, np.array([0]))
    require_dense(format_series_key(keys, 0), rows, first, last + 1, grid)
    return LongSeries(data, grid, keys, rows, first, last, dict(tiles), table.schema)
