"""Forecasts from a table in memory, with a model that stays loaded. It uses no cluster, and writes no file."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from typing_extensions import override

from raypipe.dataset.in_memory import gather_in_memory, join_in_memory
from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.forecast.calibration import Calibration
from raypipe.forecast.cautions import forecast_warnings
from raypipe.forecast.device import NO_SERIES, Device
from raypipe.forecast.outputs.destination import sorting_ids
from raypipe.forecast.outputs.order import sorted_by_ids
from raypipe.forecast.request import (
    ForecastRequest,
    load_usable_model,
    open_source,
    parse_origin,
    reading_settings,
    table_input_settings,
)
from raypipe.forecast.series import choose_origin, forecast_task_rows, no_forecast_error
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask
from raypipe.forecast.skipped import describe_skipped
from raypipe.forecast.table import load_row_predictor, predict_rows_in_memory
from raypipe.forecast.what_if import Change
from raypipe.job.data import DataSettings
from raypipe.models.kind import Predictor
from raypipe.models.saved import SavedModel
from raypipe.sources.calendar_file import read_planned_times
from raypipe.sources.columns import stored_roles
from raypipe.sources.filters import Selection
from raypipe.sources.formats.memory import FRAME_NAME, TableLocation
from raypipe.sources.listing import DataFile, FileListing
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder
from raypipe.timeline.clock import TimeValue


@dataclass(frozen=True)
class _LoadedDevice(Device):
    """Gives every call the one predictor. It takes a batch at a time, since a user's module need not be thread-safe."""

    predict: Predictor | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    @override
    def predictor(self, saved: SavedModel) -> Predictor:
        return self._predict_alone

    def _predict_alone(self, batch: Arrays) -> np.ndarray:
        assert self.predict is not None
        with self.lock:
            return self.predict(batch)


@dataclass(frozen=True)
class _LoadedForecaster(SeriesForecaster):
    model: SavedModel

    @cached_property
    def saved(self) -> SavedModel:
        return self.model.for_series(self._bucket_rows["hash"].to_numpy())


class LoadedModel:
    """Holds a trained model for any number of forecasts, from any number of threads."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._saved = load_usable_model(folder)
        self._device = _LoadedDevice(predict=Device().predictor(self._saved))
        self._data = reading_settings(self._saved, folder, None, ())

    def forecast(
        self, table: pa.Table, origin: TimeValue | None, what_if: Sequence[str], calibration: Calibration | None
    ) -> tuple[pa.Table, list[str]]:
        """Return what `predict` would write for a file with these rows, and its warnings."""
        if not len(table):
            raise InputError("The frame has no rows. Give each series' history, or a table's rows.")
        saved, data = self._saved, self._settings_for(table)
        if data.layout == "table" and what_if:
            raise InputError("what_if is for series. For a table, change the frame.")
        if data.layout == "table" and origin is not None and not data.time:
            raise InputError("origin needs a time column, and this table has none. Leave it out.")
        file = DataFile(TableLocation("", f"/{FRAME_NAME}", table=table), size=1, changed_ns=None, format="memory")
        selection = Selection.for_forecasts(data, None if origin is None else str(origin))
        source = open_source(saved, data, selection, self._folder, {}, FileListing([file]))
        request = ForecastRequest(
            self._folder,
            saved.job,
            saved.card.grid,
            source,
            parse_origin(origin, source, saved.card.grid),
            self._folder,
            saved.domain,
            what_if=tuple(Change.parse(text, saved) for text in what_if),
            calibration=calibration,
            device=self._device,
        )
        if data.layout == "table":
            return predict_rows_in_memory(request, saved, load_row_predictor(saved, self._device))
        return self._forecast_series(request)

    def _settings_for(self, table: pa.Table) -> DataSettings:
        """The job's side tables are read only if the frame lacks some column, since a service may not have them."""
        data = self._data
        if data.layout == "table":
            return table_input_settings(self._saved, data)
        if (data.join or data.static_path) and set(stored_roles(data)) <= set(table.column_names):
            return data.model_copy(update={"join": [], "static_path": []})
        return data

    def _forecast_series(self, request: ForecastRequest) -> tuple[pa.Table, list[str]]:
        saved, source = self._saved, request.source
        buckets = gather_in_memory(source)
        if not buckets.times.has_targets and saved.job.window.min_encoder_length > 0:
            raise InputError(
                f"The target {source.data.shown_target} is empty in every row of the frame. Add the history."
            )
        grid = request.grid.continued(
            buckets.times.distinct, saved.card.last_observed_step or 0, read_planned_times(source)
        )
        request = replace(request, grid=grid, joins=join_in_memory(source, buckets))
        origin = choose_origin(request, buckets, saved)
        tables, summary, _ = forecast_task_rows(_LoadedForecaster(SeriesTask(0), request, buckets, saved), origin)
        if not tables:
            raise no_forecast_error(request, summary.skipped, buckets)
        warnings = forecast_warnings(request, buckets, summary, origin, saved.card, lambda: saved.series)
        if len(summary.skipped):
            warnings.append(
                "\n".join([f"{len(summary.skipped):,} series have no forecast:", *describe_skipped(summary.skipped)])
            )
        rows = pa.concat_tables(tables)
        return (sorted_by_ids(rows, sorting_ids(request)) if summary.forecast > 1 else rows), warnings


def load_calibration(run: RunFolder) -> Calibration:
    """Read the run's stored calibration. Fitting one takes the training data and a scratch folder."""
    saved = SavedModel.load(run.model, NO_SERIES)
    saved.job.data.require_one_target("Calibration")
    calibration = Calibration.read_if_usable(run.calibration)
    if calibration is None or calibration.model != saved.identity:
        raise InputError("The run has no calibration for its model. Make one with `raypipe evaluate RUN --calibrate`.")
    return calibration
