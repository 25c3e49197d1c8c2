"""Looks up a joined table's values at each time step of some series.

The table's rows stream past, and each is kept only while it is the best match of a step. So memory follows the series
that are looked up, and not the table.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.gather import Buckets
from raypipe.dataset.panel_layout import PanelLayout
from raypipe.dataset.series import AFTER_ALL, BEFORE_ALL, Labels
from raypipe.hashing import hash_keys, hash_range
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.sources.source import JoinedSource
from raypipe.timeline.clock import DAY, HOUR, to_instants, to_wall_times
from raypipe.timeline.frequency import parse_frequency
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.snapping import snap_to_steps


@dataclass(frozen=True)
class JoinedValues:
    """Holds what one table gives for each position of a panel."""

    is_matched: np.ndarray
    reals: dict[str, np.ndarray]  # NaN where there is no value
    labels: dict[str, Labels]


@dataclass(frozen=True)
class JoinedTable:
    """Lets any task look values up in a table whose rows have been scattered by the hashes of their ids."""

    source: JoinedSource
    buckets: Buckets
    data: DataSettings  # of the data that it is joined to

    def look_up(self, keys: pa.Table, layout: PanelLayout, grid: TimeGrid) -> JoinedValues:
        """Find the table's values for the series with these keys, at each position of their layout.

        A day's row may sum up all its hours. So steps within a day get their unknown inputs from the day before.
        """
        unknown = set(Inputs.of(self.data).unknown).intersection(self.source.columns)
        if not unknown or not self.spreads_over_days(grid):
            return self._look_up(keys, layout, grid, days_later=0)
        own_day, day_before = (self._look_up(keys, layout, grid, days_later) for days_later in (0, 1))
        return JoinedValues(
            own_day.is_matched,
            {name: (day_before if name in unknown else own_day).reals[name] for name in own_day.reals},
            {name: (day_before if name in unknown else own_day).labels[name] for name in own_day.labels},
        )

    def spreads_over_days(self, grid: TimeGrid) -> bool:
        """Tell whether each of the table's rows is for several steps of one day."""
        return self._matches_by_day(grid) and grid.usual_length < DAY - HOUR

    def _look_up(self, keys: pa.Table, layout: PanelLayout, grid: TimeGrid, days_later: int) -> JoinedValues:
        ids = [keys[f"label:{name}"].combine_chunks() for name in self.source.ids]
        hashes, key_of_series = np.unique(hash_keys(ids, len(keys)), return_inverse=True)
        cells = _lay_out_keys(layout, key_of_series, len(hashes))
        best = _BestRows(cells, self.source.source.data)
        is_by_day = self._matches_by_day(grid)
        carries_forward = is_by_day or self.source.settings.match == "as_of"
        for rows, key_of_row in self._read_rows(hashes[cells.lengths > 0], hashes):
            times = rows["time"].to_numpy()
            if days_later:
                times = to_instants(to_wall_times(times, grid.zone) + days_later * DAY, grid.zone)
            steps, ranks = self._place(times, cells, grid, carries_forward)
            steps_in_key = steps - cells.start[key_of_row]
            if carries_forward:
                steps_in_key = np.maximum(steps_in_key, 0)
            inside = np.flatnonzero((steps_in_key >= 0) & (steps_in_key < cells.lengths[key_of_row]))
            best.offer(rows, inside, (cells.offsets[key_of_row] + steps_in_key)[inside], ranks[inside])

        key_of_position = key_of_series[layout.series]
        cell_of_position = cells.offsets[key_of_position] + layout.steps - cells.start[key_of_position]
        if carries_forward:
            cell_of_position = cells.last_present(best.ranks > BEFORE_ALL)[cell_of_position]
        is_matched = best.ranks[cell_of_position] > BEFORE_ALL
        if is_by_day:
            row_times = np.where(is_matched, best.ranks[cell_of_position], 0)
            is_matched &= _local_days(row_times, grid.zone) == _days_of_steps(layout.steps, grid)
        return best.values_at(cell_of_position, is_matched, self.source.settings.fill_value)

    def is_for_a_step(self, times: np.ndarray, grid: TimeGrid) -> np.ndarray:
        """Mark the times of the table that match a step exactly."""
        step_times = grid.times(grid.steps_from(times))
        if self._matches_by_day(grid):
            return np.asarray(_local_days(step_times, grid.zone) == _local_days(times, grid.zone))
        return np.asarray(step_times == times)

    def reaches(self, step: int, grid: TimeGrid) -> bool:
        """Tell whether the table has a row for this step or a later one."""
        times = np.array([self.buckets.times.last, *grid.times(np.array([step]))])
        last_row, needed = _local_days(times, grid.zone) if self._matches_by_day(grid) else times
        return bool(last_row >= needed)

    def _matches_by_day(self, grid: TimeGrid) -> bool:
        """A table of dates gives its row to each step of that day, unless snapping moves dates to other days."""
        wall_times = self.buckets.times.wall_times
        has_dates = not grid.has_integer_times and wall_times.first % DAY == 0 and wall_times.step % DAY == 0
        if not has_dates or self.source.settings.match != "exact":
            return False
        if self.data.snap_times == "none":
            return True
        step = parse_frequency(str(self.data.frequency), integer_time=False)
        return step.has_partial_days or step.unit == "business_hour"

    def _read_rows(self, wanted: np.ndarray, hashes: np.ndarray) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield the rows whose ids have one of `hashes`, and the index of each one's hash."""
        sizes = self.buckets.sizes
        for bucket in np.unique(hash_range(wanted, self.buckets.count)).tolist():
            for batch in self.buckets.batches(bucket) if sizes[bucket] else ():
                key_of_row = pc.index_in(batch["hash"], pa.array(hashes))
                if key_of_row.null_count < len(batch):
                    yield batch.filter(key_of_row.is_valid()), key_of_row.drop_null().to_numpy()

    def _place(
        self, times: np.ndarray, cells: PanelLayout, grid: TimeGrid, carries_forward: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the step that each row is for, and its rank. Of the rows for one step, the highest rank counts.

        A row's rank is its time, except that a row at the step itself beats those that are snapped to it.
        """
        encoded = pa.array(times).dictionary_encode()
        distinct, indices = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
        has_cells = cells.lengths > 0
        edges = grid.times(np.array([cells.start[has_cells].min() - 1, (cells.start + cells.lengths)[has_cells].max()]))
        moved = distinct.clip(*edges)  # a calendar need not reach as far as the table does
        if carries_forward:
            return grid.steps_from(moved)[indices], times
        if self.data.snap_times != "none":
            moved = snap_to_steps(moved, self.data, grid.has_integer_times, grid.zone)
        steps = grid.steps_from(moved)
        steps = np.where(grid.times(steps) == moved, steps, BEFORE_ALL)
        ranks = np.where(moved == distinct, AFTER_ALL, distinct)
        return steps[indices], ranks[indices]


def _lay_out_keys(layout: PanelLayout, key_of_series: np.ndarray, key_count: int) -> PanelLayout:
    """Give each of the table's keys a cell for every step that any of its series has."""
    has_steps = layout.lengths > 0
    starts, stops = np.full(key_count, AFTER_ALL), np.full(key_count, BEFORE_ALL)
    np.minimum.at(starts, key_of_series[has_steps], layout.start[has_steps])
    np.maximum.at(stops, key_of_series[has_steps], (layout.start + layout.lengths)[has_steps])
    is_used = starts < stops
    starts, stops = starts * is_used, stops * is_used
    return PanelLayout(starts, np.concatenate([[0], np.cumsum(stops - starts)]))


def _local_days(times: np.ndarray, zone: str | None) -> np.ndarray:
    return to_wall_times(times, zone) // DAY


def _days_of_steps(steps: np.ndarray, grid: TimeGrid) -> np.ndarray:
    encoded = pa.array(steps).dictionary_encode()
    return np.asarray((grid.wall_times(encoded.dictionary.to_numpy()) // DAY)[encoded.indices.to_numpy()])


class _BestRows:
    """Keeps, for each cell, the values of the row with the highest rank that it has been offered."""

    def __init__(self, cells: PanelLayout, table: DataSettings) -> None:
        count = int(cells.offsets[-1])
        self.ranks = np.full(count, BEFORE_ALL)
        self._reals = {name: np.full(count, np.nan) for name in table.time_varying_unknown_reals}
        self._codes = {name: np.full(count, -1, np.int32) for name in table.time_varying_unknown_categoricals}
        self._vocabularies = {name: pa.array([], pa.large_string()) for name in self._codes}

    def offer(self, batch: pa.RecordBatch, rows: np.ndarray, cells: np.ndarray, ranks: np.ndarray) -> None:
        """Offer some rows of a batch, each to its cell."""
        np.maximum.at(self.ranks, cells, ranks)
        is_best = self.ranks[cells] == ranks
        rows, cells = rows[is_best], cells[is_best]
        for name, values in self._reals.items():
            values[cells] = batch[f"real:{name}"].to_numpy()[rows]
        for name, codes in self._codes.items():
            column = batch[f"label:{name}"]
            vocabulary = pc.unique(pa.concat_arrays([self._vocabularies[name], column.dictionary]))
            self._vocabularies[name] = vocabulary  # earlier labels keep their places
            codes[cells] = pc.index_in(column.dictionary, vocabulary).take(column.indices.take(rows)).fill_null(-1)

    def values_at(self, cells: np.ndarray, is_matched: np.ndarray, fill_value: float | None) -> JoinedValues:
        """Return the values of these cells, for those that count as matched."""
        unmatched = np.nan if fill_value is None else fill_value
        reals = {name: np.where(is_matched, values[cells], unmatched) for name, values in self._reals.items()}
        labels = {}
        for name, codes in self._codes.items():
            vocabulary = Labels.of(self._vocabularies[name])
            sorted_codes = np.append(vocabulary.codes, np.int32(-1))
            labels[name] = Labels(sorted_codes[np.where(is_matched, codes[cells], -1)], vocabulary.values)
        return JoinedValues(is_matched, reals, labels)
