"""Lays series end to end on the time grid, merges their duplicate rows and fills their gaps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from raypipe.dataset.calendar import calendar_labels
from raypipe.dataset.joins.lookup import JoinedTable, JoinedValues
from raypipe.dataset.panel_layout import PanelLayout
from raypipe.dataset.series import Labels, SeriesRows, format_series_key
from raypipe.errors import RowError
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.sources.findings import Findings
from raypipe.timeline.grid import TimeGrid


@dataclass(frozen=True)
class Panel:
    """Holds several series with a value at every time step, so that a window is a slice of each array.

    The arrays have an entry for each position of `layout`, except that static inputs have one for each series.
    With several targets, `target` is [position, target], and `observed` marks the positions that have any of them.
    """

    keys: pa.Table  # see `SeriesRows.keys`
    layout: PanelLayout
    target: np.ndarray
    observed: np.ndarray  # false where the target is only carried forward
    weight: np.ndarray  # 0 where the target is not observed
    reals: dict[str, np.ndarray]  # NaN until the series has had a value
    labels: dict[str, Labels]
    repairs: Counter[str]  # counts for the fields of `DataReport` that have these names
    unfilled: Counter[str]  # how many values each real input lacked
    unmatched: dict[str, np.ndarray] = field(default_factory=dict)  # by joined table: the rows that it has nothing for
    observed_by_target: np.ndarray | None = None  # [position, target], if there are several
    missing_targets: Counter[str] = field(default_factory=Counter)  # how many steps lack each, and have another

    def by_target(self) -> list["Panel"]:
        """Return a panel for each target, which has that one alone. A target is 0 until it has had a value."""
        if self.observed_by_target is None:
            return [self]
        return [
            replace(self, target=target, observed=observed, weight=self.weight * observed, observed_by_target=None)
            for target, observed in zip(self.target.T, self.observed_by_target.T, strict=True)
        ]

    def count_missing_targets(self) -> Findings:
        """Count, for each of several targets, the steps that lack it and have another."""
        return Findings.counting("missing_target", self.missing_targets)

    def count_unmatched(self, grid: TimeGrid) -> Findings:
        """Count the rows that each joined table has no row for, with the earliest as an example."""
        findings = Findings()
        for table, is_unmatched in self.unmatched.items():
            positions = np.flatnonzero(is_unmatched)
            if len(positions):
                example = positions[np.argmin(self.layout.steps[positions])]
                series = format_series_key(self.keys, self.layout.series[example])
                shown = f"such as {grid.show(self.layout.steps[example])} of {series}"
                findings.note("not_in_joined_table", len(positions), table, shown)
        return findings


class _RowPlacer:
    """Moves the values of rows to their positions in the panel. Rows that have no position are left out."""

    def __init__(self, rows: SeriesRows, layout: PanelLayout) -> None:
        step_in_series = rows.step - layout.start[rows.series]
        is_inside = (step_in_series >= 0) & (step_in_series < layout.lengths[rows.series])
        self._kept = slice(None) if is_inside.all() else np.flatnonzero(is_inside)
        self._positions = (layout.offsets[rows.series] + step_in_series)[self._kept]  # [kept row]
        self.row_counts = np.bincount(self._positions, minlength=layout.offsets[-1])  # [position]
        self.duplicate_rows = len(self._positions) - int(np.count_nonzero(self.row_counts))
        self.rows_outside = len(rows.step) - len(self._positions)

    def place_numbers(self, values: np.ndarray, sum_duplicates: bool = False) -> np.ndarray:
        """Return each position's value, or NaN if it has none. Duplicates are averaged unless they are summed."""
        values = values[self._kept]
        size = len(self.row_counts)
        placed = np.full(size, np.nan)
        if not self.duplicate_rows:
            placed[self._positions] = values
            return placed
        # Add the values in order of size, so that the rounding does not depend on the order of the rows.
        present_count = np.count_nonzero(~np.isnan(values))
        order = np.argsort(values)[:present_count]  # NaN sorts last
        counts = np.bincount(self._positions[order], minlength=size)
        totals = np.bincount(self._positions[order], values[order], minlength=size)
        return np.divide(totals, 1 if sum_duplicates else counts, out=placed, where=counts > 0)

    def place_labels(self, labels: Labels) -> Labels:
        """Return each position's label. Among duplicates, the one that sorts last is taken."""
        codes = np.full(len(self.row_counts), -1, np.int32)
        np.maximum.at(codes, self._positions, labels.codes[self._kept])
        return Labels(codes, labels.values)


def build_panel(
    rows: SeriesRows,
    data: DataSettings,
    grid: TimeGrid,
    stop: np.ndarray,
    horizon: int = 0,
    may_be_new: bool = False,
    joins: Sequence[JoinedTable] = (),
) -> Panel:
    """Build the panel of these rows, treating duplicates and gaps as `data` says.

    Each series reaches from its first observed target up to its step `stop`, and then has `horizon` steps to forecast.
    With `may_be_new`, a series without any target has those steps too. The `joins` give their inputs at all steps,
    where the rows have no value of their own.
    """
    inputs = Inputs.of(data)
    layout = PanelLayout.of(rows, grid, stop, horizon, may_be_new)
    placer = _RowPlacer(rows, layout)
    if placer.duplicate_rows and data.duplicates == "error":
        raise _duplicate_error(rows, layout, grid, position=int(np.argmax(placer.row_counts > 1)))

    targets = np.stack([placer.place_numbers(own, data.duplicates == "sum") for own in np.atleast_2d(rows.target.T)])
    is_missing = np.isnan(targets) & layout.before(layout.offsets[1:] - horizon)  # both are [target, position]
    if data.gaps == "error" and is_missing.any():
        number, position = np.argwhere(is_missing)[0]
        raise _gap_error(rows, layout, grid, data.target_columns[number], position)
    if data.gaps == "zero":
        targets[is_missing] = 0
    missing_steps = int(is_missing.all(axis=0).sum())
    has_value = ~np.isnan(targets)
    observed = has_value.any(axis=0)
    filled = [_fill_forward(own, layout) for own in targets]
    target = np.stack(filled, axis=1) if data.has_several_targets else filled[0]
    weight = 1.0 if rows.weight is None else _fill_forward(placer.place_numbers(rows.weight), layout)

    joined = [table.look_up(rows.keys, layout, grid) for table in joins]
    reals = {name: _static_values(rows, name, rows.reals[name]) for name in inputs.static_reals}
    unfilled = Counter({name: int(np.isnan(values).sum()) for name, values in reals.items()})
    for name in inputs.varying_reals:
        if name == data.time_column:
            values = grid.times(layout.steps).astype(float)
        else:
            values = placer.place_numbers(rows.reals[name])
        for table_values in (table.reals[name] for table in joined if name in table.reals):
            values = np.where(np.isnan(values), table_values, values)
        unfilled[name] = int((np.isnan(values) & observed & (placer.row_counts > 0)).sum())
        reals[name] = _fill_forward(values, layout)

    labels = _lay_out_labels(rows, data, grid, layout, placer, joined)
    repairs = Counter(
        duplicate_rows=placer.duplicate_rows, missing_steps=missing_steps, rows_outside_series=placer.rows_outside
    )
    return Panel(
        keys=rows.keys,
        layout=layout,
        target=np.nan_to_num(target) if may_be_new or data.has_several_targets else target,
        observed=observed,
        weight=np.where(observed, weight, 0),
        reals=reals,
        labels=labels,
        repairs=repairs,
        unfilled=unfilled,
        unmatched={
            table.source.name: (placer.row_counts > 0) & ~values.is_matched
            for table, values in zip(joins, joined, strict=True)
        },
        observed_by_target=has_value.T if data.has_several_targets else None,
        missing_targets=Counter(
            {name: int(own.sum()) - missing_steps for name, own in zip(data.target_columns, is_missing, strict=True)}
        ),
    )


def _fill_forward(values: np.ndarray, layout: PanelLayout) -> np.ndarray:
    is_missing = np.isnan(values)
    return values[layout.last_present(~is_missing)] if is_missing.any() else values


def _lay_out_labels(
    rows: SeriesRows,
    data: DataSettings,
    grid: TimeGrid,
    layout: PanelLayout,
    placer: _RowPlacer,
    joined: list[JoinedValues],
) -> dict[str, Labels]:
    # An empty label in a row means "none", as in a holiday column, so only absent rows are filled.
    last_with_row = layout.last_present(placer.row_counts > 0)
    inputs = Inputs.of(data)
    labels = {name: _static_labels(rows, name) for name in inputs.static_categoricals}
    statics = {name: _static_labels(rows, name) for name in data.group_ids if name == data.holidays} | labels
    for name in inputs.varying_categoricals:
        if name in inputs.calendar:
            labels[name] = calendar_labels(inputs.calendar[name], data, grid, layout, statics)
            continue
        from_tables = [table.labels[name] for table in joined if name in table.labels]
        own = placer.place_labels(rows.labels[name])
        labels[name] = reduce(Labels.filled_from, from_tables, own) if from_tables else own[last_with_row]
    return labels


def _duplicate_error(rows: SeriesRows, layout: PanelLayout, grid: TimeGrid, position: int) -> RowError:
    series = layout.series[position]
    step = layout.steps[position]
    place = f"{format_series_key(rows.keys, series)} at {grid.show(step)}"
    if grid.comes_twice(step):
        message = (
            f"The series {place} has several rows, in the hour that the clocks repeat. Write the times with their "
            "offsets or in UTC, or set data.duplicates to mean, which leaves the second hour a gap."
        )
    else:
        message = (
            f"There are several rows for the series {place}. Add the column that tells them apart to data.group_ids, "
            "or set data.duplicates to sum or mean."
        )
    return RowError(message, rows.files_of(series, step))


def _gap_error(rows: SeriesRows, layout: PanelLayout, grid: TimeGrid, target: str, position: int) -> RowError:
    series = layout.series[position]
    step = layout.steps[position]
    return RowError(
        f"The series {format_series_key(rows.keys, series)} at {grid.show(step)} has no {target!r}. "
        "Supply it, or set data.gaps to mask, zero or split.",
        rows.files_of(series, step, step - 1),  # the gap itself may have no row
    )


def _static_values(rows: SeriesRows, name: str, values: np.ndarray, vocabulary: pa.Array | None = None) -> np.ndarray:
    """Find the one value that each series has in a static column, apart from missing ones, and refuse a second.

    If the values are the codes of labels, `vocabulary` gives their text for the message.
    """
    series = rows.series
    is_missing = np.isnan(values)
    if is_missing.any():
        series = series[~is_missing]
        values = values[~is_missing]
    static = np.full(len(rows.keys), np.nan)
    static[series] = values
    conflicts = np.flatnonzero(static[series] != values)
    if conflicts.size:
        faulty_series = series[conflicts[0]]
        pair = [float(values[conflicts[0]]), float(static[faulty_series])]
        if vocabulary is not None:
            pair = [vocabulary[int(code)].as_py() for code in pair]
        first, second = pair
        raise RowError(
            f"The static column {name!r} is both {first!r} and {second!r} in the series "
            f"{format_series_key(rows.keys, faulty_series)}. List it as time-varying, or add it to data.group_ids.",
            rows.files_of(faulty_series),
        )
    return static


def _static_labels(rows: SeriesRows, name: str) -> Labels:
    labels = rows.labels[name]
    if f"label:{name}" in rows.keys.column_names:  # a group id cannot change
        return Labels.of(rows.keys[f"label:{name}"].combine_chunks())
    codes = _static_values(rows, name, np.where(labels.codes < 0, np.nan, labels.codes), labels.values)
    return Labels(np.nan_to_num(codes, nan=-1).astype(np.int32), labels.values)
