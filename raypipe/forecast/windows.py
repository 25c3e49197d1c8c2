"""Builds the one window that each series is forecast from, or finds the reason why it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from raypipe.dataset.blocks import encode_panel
from raypipe.dataset.encoders import labels_not_in
from raypipe.dataset.gaps import ObservedSpans, longest_gap
from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel, build_panel
from raypipe.dataset.series import BEFORE_ALL, Labels, SeriesRows, format_series_key
from raypipe.dataset.target.scaling import look_up_trained_scales, series_scales, transform_target
from raypipe.errors import InputError
from raypipe.forecast.known_inputs import KnownInputs, gives_input
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.what_if import apply_changes
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.sources.findings import Findings
from raypipe.sources.source import Source
from raypipe.timeline.grid import TimeGrid
from raypipe.windows.cut import Cutter

# The reasons for skipping a series, as the user reads them.
NO_HISTORY = "no observed target before the origin"
SHORT_HISTORY = "less history than window.min_encoder_length"
ENDED = "its targets end too long before the origin"
NO_KNOWN_INPUTS = "no rows with the known inputs for the whole horizon"
NO_FUTURE_TIMES = "no times for the whole horizon"
_NOT_SKIPPED = ""


@dataclass(frozen=True)
class Origin:
    """Says at which time step forecasts begin.

    With a `step`, all series begin there. Without one, each series begins at the step after its last observed target,
    or `steps_back` steps before that.
    """

    step: int | None = None
    steps_back: int = 0
    as_trained: bool = False  # ignore the targets that a series has gained since training
    after_data: int | None = None  # the step after the last target of any series, where one without targets begins

    def steps_for(self, last_observed: np.ndarray) -> np.ndarray:
        """Compute each series' origin from the step of its last observed target. Both are [series]."""
        if self.step is None:
            return last_observed + 1 - self.steps_back
        return np.full(len(last_observed), self.step)


@dataclass(frozen=True)
class ForecastWindows:
    """Holds some series, encoded for the model, and the place of each one's window. The arrays are [series]."""

    keys: pa.Table
    statics: dict[str, Labels]
    skip_reasons: np.ndarray  # why the series gets no forecast, or "" if it gets one
    needed_data: np.ndarray  # what the user must supply for it to get one, in words
    findings: Findings
    unseen_labels: dict[str, pa.Array]  # the labels that training did not see, by column
    origins: np.ndarray  # as time steps
    first_steps: np.ndarray  # of its rows; only for a new series can that lie after the origin
    last_trained: np.ndarray  # the last time step that the model was trained on
    cutter: Cutter
    block: Arrays
    origin_rows: np.ndarray  # the origin's row in the block
    earliest_rows: np.ndarray  # the first row in the block that the window may use

    @property
    def is_skipped(self) -> np.ndarray:
        """A mask of the series that get no forecast."""
        return np.asarray(self.skip_reasons != _NOT_SKIPPED)

    @property
    def ready(self) -> np.ndarray:
        """The positions of the series that get a forecast."""
        return np.flatnonzero(self.skip_reasons == _NOT_SKIPPED)

    def group_keys(self, columns: Sequence[str]) -> list[tuple[str | None, ...]]:
        """List each ready series' labels in these ids or statics."""
        labels = [self.statics[name].text() if name in self.statics else self.keys[f"label:{name}"] for name in columns]
        ready = self.ready
        return list(zip(*(each.take(ready).to_pylist() for each in labels), strict=True)) or [()] * len(ready)

    def cut(self, series: np.ndarray) -> Arrays:
        """Cut the windows of the series at these positions, as a batch for the model."""
        batch = self.cutter.cut_at(self.block, series, self.origin_rows[series], self.earliest_rows[series])
        return self.cutter.finish(batch | {"series": series, "origin": self.origins[series]}, training=False)


def build_forecast_windows(
    rows: SeriesRows,
    saved: SavedModel,
    request: ForecastRequest,
    origin: Origin,
    own_scales: np.ndarray | None = None,
) -> ForecastWindows:
    """Prepare the rows as in training, and place each series' window at the origin. Later targets are hidden.

    A series that training did not scale is scaled by its own history. If the rows are only a part of that history,
    pass the scales of the whole as `own_scales`.
    """
    job, grid, source, data = saved.job, request.grid, request.source, request.data
    horizon, min_history = job.window.max_prediction_length, job.window.min_encoder_length
    for column in set(data.static_categoricals) - set(job.data.static_categoricals):  # those of --total-by
        _require_one_group(rows, column, source)
    if origin.as_trained:
        rows = rows.without_targets_from(saved.ends_of(rows.keys) + 1)
    origins = origin.steps_for(rows.last_step(rows.observed))
    if min_history == 0 and origin.step is None and origin.after_data is not None:
        origins = np.where(origins > BEFORE_ALL + 1, origins, _origins_of_new_series(rows, request, origin.after_data))
    rows = rows.without_targets_from(origins)

    known = KnownInputs.of(rows, request, origins)
    skip_reasons = _find_skip_reasons(rows, job, grid, origins, known.last_steps)
    stops = np.where(skip_reasons == _NOT_SKIPPED, origins, BEFORE_ALL)
    panel = build_panel(rows, data, grid, stops, horizon, may_be_new=min_history == 0, joins=request.joins)
    panel = apply_changes(panel, request.what_if, horizon)

    origin_rows = panel.layout.offsets[1:] - horizon
    rows_after_gap = _rows_after_last_long_gap(panel, job)
    earliest_rows = rows_after_gap
    if data.gaps == "mask" and job.data.max_gap is None:  # a history that reaches into the gap beats no forecast
        earliest_rows = np.clip(origin_rows - min_history, panel.layout.offsets[:-1], rows_after_gap)
    history_lengths = origin_rows - earliest_rows
    skip_reasons[(skip_reasons == _NOT_SKIPPED) & (history_lengths < min_history)] = SHORT_HISTORY
    is_ready = skip_reasons == _NOT_SKIPPED

    target = transform_target(panel, data)
    if own_scales is None:
        own_scales = series_scales(panel, target, origin_rows, job.data.target_version)
    scales, last_trained = look_up_trained_scales(panel.keys, saved.series, own_scales)
    block = encode_panel(panel, job, saved.encoders, target, scales)

    findings = Findings.counting("missing_value", panel.unfilled) + panel.count_unmatched(grid)
    findings.note("history_in_gap", int((is_ready & (earliest_rows < rows_after_gap)).sum()))
    findings.note("no_history", int((is_ready & (history_lengths == 0)).sum()))
    if data.has_several_targets:
        history_starts = np.maximum(earliest_rows, origin_rows - job.window.max_encoder_length)
        findings += panel.count_missing_targets()
        findings += _count_targets_without_history(panel, data, history_starts, is_ready & (history_lengths > 0))
    if data.gaps == "zero":
        has_stopped = (history_lengths > 0) & (rows.last_step(rows.observed) < origins - 1)
        findings.note("continued_with_zeros", int((is_ready & has_stopped).sum()))
    for column, is_given in known.is_given.items():
        findings.note("horizon_hole", int((~is_given[is_ready]).sum()), column)
    return ForecastWindows(
        keys=rows.keys,
        statics={name: panel.labels[name] for name in data.static_categoricals},
        skip_reasons=skip_reasons,
        needed_data=_describe_needed_data(skip_reasons, origins, history_lengths, known.last_steps, job, grid),
        findings=findings,
        unseen_labels=_find_unseen_labels(panel, saved),
        origins=origins,
        first_steps=rows.first_step(np.ones(len(rows.step), bool)),
        last_trained=last_trained,
        cutter=kind_of(job).cutter({}, saved.encoders.profile),
        block=block,
        origin_rows=origin_rows,
        earliest_rows=earliest_rows,
    )


def _count_targets_without_history(
    panel: Panel, data: DataSettings, history_starts: np.ndarray, is_counted: np.ndarray
) -> Findings:
    """Count, for each target, the series that have no value of it in their window. Both arrays are [series]."""
    in_window = ~panel.layout.before(history_starts)
    counts = {}
    for target, own in zip(data.targets, panel.by_target(), strict=True):
        values = np.bincount(panel.layout.series[own.observed & in_window], minlength=len(is_counted))
        counts[target] = int((is_counted & (values == 0)).sum())
    return Findings.counting("target_without_history", counts)


def _require_one_group(rows: SeriesRows, column: str, source: Source) -> None:
    """Refuse a column that is empty beside some targets of a series and not beside others, as a promotion's is."""
    is_given = rows.observed & gives_input(rows, column, source)
    is_empty = rows.labels[column].codes < 0
    mixed = np.intersect1d(rows.series[is_given & is_empty], rows.series[is_given & ~is_empty])
    if len(mixed):
        raise InputError(
            f"--total-by cannot be {column!r}, which is empty in only some rows of the series "
            f"{format_series_key(rows.keys, mixed[0])}. Choose an id or a static column, or fill it in."
        )


def _origins_of_new_series(rows: SeriesRows, request: ForecastRequest, after_data: int) -> np.ndarray:
    """A series without targets begins where the others do, unless its rows begin later or end too early for that."""
    all_rows = np.ones(len(rows.step), bool)
    origins = np.full(len(rows.keys), after_data)
    if set(request.data.known_columns).difference(*(table.source.columns for table in request.joins)):
        origins = np.minimum(origins, rows.last_step(all_rows) + 1 - request.job.window.max_prediction_length)
    return np.maximum(origins, rows.first_step(all_rows))


def _find_skip_reasons(
    rows: SeriesRows, job: Job, grid: TimeGrid, origins: np.ndarray, last_known: dict[str, np.ndarray]
) -> np.ndarray:
    """Find the reasons that show before the series are laid out. Where several apply, the last one here is given."""
    last_observed = rows.last_step(rows.observed)
    reasons = np.full(len(origins), _NOT_SKIPPED, dtype=object)
    # A hole within the horizon is filled as in training, but no value is carried past the end of its column.
    horizon_ends = origins + job.window.max_prediction_length - 1
    for last_steps in last_known.values():
        reasons[last_steps < horizon_ends] = NO_KNOWN_INPUTS
    if grid.last_step is not None:
        reasons[horizon_ends > grid.last_step] = NO_FUTURE_TIMES
    has_history = last_observed > BEFORE_ALL
    if job.data.gaps != "zero":
        max_steps_since_target = min(job.window.max_encoder_length, longest_gap(job) + 1)
        reasons[has_history & (last_observed < origins - max_steps_since_target)] = ENDED
    has_begun = rows.first_step(np.ones(len(rows.step), bool)) <= horizon_ends
    reasons[~has_history & ~(has_begun & (job.window.min_encoder_length == 0))] = NO_HISTORY
    return reasons


def _rows_after_last_long_gap(panel: Panel, job: Job) -> np.ndarray:
    """Find each series' first row after the last gap that a window may not cross, or else its very first row."""
    starts = panel.layout.offsets[:-1].copy()
    spans = ObservedSpans.observed_in(panel).bridged(longest_gap(job))
    np.maximum.at(starts, spans.series, spans.start)
    return starts


def _find_unseen_labels(panel: Panel, saved: SavedModel) -> dict[str, pa.Array]:
    vocabularies = saved.encoders.vocabularies
    return {column: labels_not_in(panel.labels[column].distinct(), known) for column, known in vocabularies.items()}


def _describe_needed_data(
    skip_reasons: np.ndarray,
    origins: np.ndarray,
    history_lengths: np.ndarray,
    last_known: dict[str, np.ndarray],
    job: Job,
    grid: TimeGrid,
) -> np.ndarray:
    """For each skipped series, say which columns and times would give it a forecast. The others get ""."""
    horizon, min_history = job.window.max_prediction_length, job.window.min_encoder_length
    target = " or ".join(job.data.target_columns)
    format_step = cache(grid.show)
    needed = np.full(len(skip_reasons), "", dtype=object)
    for series in np.flatnonzero(skip_reasons != _NOT_SKIPPED):
        origin = int(origins[series])
        if skip_reasons[series] == NO_KNOWN_INPUTS:
            last = origin + horizon - 1
            early_ends = {column: ends[series] for column, ends in last_known.items() if ends[series] < last}
            first = max(min(early_ends.values()) + 1, origin)
            needed[series] = f"{', '.join(early_ends)} from {format_step(first)} to {format_step(last)}"
        elif skip_reasons[series] == NO_FUTURE_TIMES and grid.last_step is not None:
            needed[series] = f"{origin + horizon - 1 - grid.last_step:,} more times after {format_step(grid.last_step)}"
        elif skip_reasons[series] == NO_HISTORY and min_history == 0:
            needed[series] = "a row before the end of the horizon"
        elif origin <= BEFORE_ALL + 1:  # the origin was to follow the last target, and there is none
            needed[series] = f"{target} for at least {min_history:,} steps"
        else:
            last = origin - 1
            if skip_reasons[series] == SHORT_HISTORY:
                last -= int(history_lengths[series])
            needed[series] = f"{target} from {format_step(origin - max(min_history, 1))} to {format_step(last)}"
    return needed
