"""The one window that each series is forecast from, or the reason why it has none."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypipe.data.blocks import encode_panel
from raypipe.data.inputs import Inputs
from raypipe.data.packing import Arrays
from raypipe.data.panel import Panel, lay_out, unbroken_runs
from raypipe.data.scaling import as_trained, series_scales, transformed_target
from raypipe.data.series import BEFORE_ALL, SeriesRows, group_rows
from raypipe.job import Job
from raypipe.job_data import DataSettings
from raypipe.models.saved import SavedModel
from raypipe.windows.cut import Cutter

NO_HISTORY = "no observed target before the origin"
SHORT_HISTORY = "less history than window.min_encoder_length"
ENDED = "its targets end too long before the origin"
NO_KNOWN_INPUTS = "no rows with the known inputs for the whole horizon"


@dataclass(frozen=True)
class ForecastWindows:
    keys: pa.Table
    reasons: np.ndarray  # for each series, why it has no forecast, or ""
    origins: np.ndarray  # time steps
    last_trained: np.ndarray
    cutter: Cutter
    block: Arrays
    origin_rows: np.ndarray
    earliest_rows: np.ndarray

    @property
    def ready(self) -> np.ndarray:
        return np.flatnonzero(self.reasons == "")

    def cut(self, series: np.ndarray) -> Arrays:
        batch = self.cutter.cut_at(self.block, series, self.origin_rows[series], self.earliest_rows[series])
        return self.cutter.finish(batch | {"series": series, "origin": self.origins[series]}, training=False)


def forecast_windows(
    table: pa.Table, saved: SavedModel, data: DataSettings, origin: int | None, own_scales: np.ndarray | None = None
) -> ForecastWindows:
    """Without an `origin`, each series is forecast from the step after its last observed target.

    `own_scales` are for a table that does not have its series' whole history.
    """
    job, grid = saved.job, saved.card.grid
    horizon = job.window.max_prediction_length
    rows = group_rows(table, data, grid)
    origins = rows.last_step(rows.observed) + 1 if origin is None else np.full(len(rows.keys), origin)
    rows = rows.without_targets_from(origins)
    reasons = _obstacles(rows, job, origins)
    panel = lay_out(rows, data, grid, np.where(reasons == "", origins, BEFORE_ALL), horizon)
    origin_rows = panel.layout.offsets[1:] - horizon
    earliest_rows = _history_starts(panel, data)
    reasons[(reasons == "") & (origin_rows - earliest_rows < job.window.min_encoder_length)] = SHORT_HISTORY

    level = transformed_target(panel, data)
    own_scales = series_scales(panel, level, origin_rows) if own_scales is None else own_scales
    scales, last_trained = as_trained(panel.keys, saved.series, own_scales)
    block = encode_panel(panel, Inputs.of(job.data), saved.encoders, level, scales)
    cutter = job.model.cutter(job, {})
    return ForecastWindows(rows.keys, reasons, origins, last_trained, cutter, block, origin_rows, earliest_rows)


def _obstacles(rows: SeriesRows, job: Job, origins: np.ndarray) -> np.ndarray:
    data, last_observed = job.data, rows.last_step(rows.observed)
    reasons = np.full(len(origins), "", dtype=object)
    # A hole within the horizon is filled as in training, but nothing is carried past a column's end.
    for column in data.known_columns:
        supplied = ~np.isnan(rows.reals[column]) if column in rows.reals else np.ones(len(rows.step), bool)
        reasons[rows.last_step(supplied) < origins + job.window.max_prediction_length - 1] = NO_KNOWN_INPUTS
    if data.gaps != "zero":
        reach = job.window.max_encoder_length if data.gaps == "mask" else 1
        reasons[last_observed < origins - reach] = ENDED
    reasons[last_observed == BEFORE_ALL] = NO_HISTORY
    return reasons


def _history_starts(panel: Panel, data: DataSettings) -> np.ndarray:
    starts = panel.layout.offsets[:-1].copy()
    runs = unbroken_runs(panel, data.gaps == "split")
    np.maximum.at(starts, runs.series, runs.start)
    return starts
