"""Divides series among tasks, and runs the model in each. `predict`, `evaluate` and calibration share this."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from raypipe.dataset.gather import Buckets, scatter_to_buckets, split_into_pieces
from raypipe.dataset.joins.scatter import scatter_joined_tables
from raypipe.dataset.series import SeriesRows, group_rows
from raypipe.dataset.target.derived_inputs import longest_lag, model_inputs
from raypipe.dataset.tiles import LongSeries, set_long_series_apart
from raypipe.executor import Executor
from raypipe.forecast.ensemble import build_ensemble_windows
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.windows import ForecastWindows, Origin, build_forecast_windows
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.kind import Predictor
from raypipe.models.saved import SavedModel, read_card
from raypipe.sources.calendar_file import read_planned_times

_STEPS_PER_BATCH = 30_000  # the number of windows times their length


@dataclass(frozen=True)
class SeriesTask:
    """Names the series that one task works on: those of a bucket, or a single long series."""

    number: int  # the bucket's; long series are numbered after the buckets
    long_series: LongSeries | None = None


@contextmanager
def gather_series(
    request: ForecastRequest, executor: Executor
) -> Iterator[tuple[ForecastRequest, Buckets, list[SeriesTask]]]:
    """Gather the request's rows by series, into temporary buckets.

    Yields the request with its joined tables and with the calendar that these rows continue, the buckets, and the
    tasks that have rows.
    """
    source, needs_targets = request.source, request.job.window.min_encoder_length > 0
    with (
        scatter_joined_tables(source, request.out, executor) as joins,
        scatter_to_buckets(source, request.out, executor, needs_targets=needs_targets) as buckets,
    ):
        last_trained = read_card(request.model).last_observed_step or 0
        grid = request.grid.continued(buckets.times.distinct, last_trained, read_planned_times(source))
        request = replace(request, grid=grid, joins=joins)
        buckets, long_series = set_long_series_apart(buckets, request.data, grid, executor, joins)
        tasks = [SeriesTask(number) for number in np.flatnonzero(buckets.sizes).tolist()]
        tasks += [SeriesTask(number, series) for number, series in enumerate(long_series, start=buckets.count)]
        yield request, buckets, tasks


@dataclass(frozen=True)
class SeriesForecaster:
    """Runs the model on the series of one task. It loads the rows and the model once, for any number of origins."""

    task: SeriesTask
    request: ForecastRequest
    buckets: Buckets

    @cached_property
    def saved(self) -> SavedModel:
        """The model, with only the part of its table of series that this task needs."""
        long_series = self.task.long_series
        table = long_series.keys if long_series else self._bucket_rows
        hashes = table["hash"].to_numpy()
        return SavedModel.load(self.request.model, (int(hashes.min()), int(hashes.max())))

    @property
    def batch_size(self) -> int:
        """The number of windows that the model gets at once. Longer windows make smaller batches."""
        window = self.request.job.window
        return max(1, _STEPS_PER_BATCH // (window.max_encoder_length + window.max_prediction_length))

    def windows(self, origin: Origin) -> Iterator[tuple[SeriesRows, ForecastWindows]]:
        """Build each series' window at the origin. Yields a piece of the series at a time, with that piece's rows."""
        if self.task.long_series:
            return self._windows_of_long_series(self.task.long_series, origin)
        return self._windows_in_pieces(self._bucket_rows, origin)

    def predict(self, windows: ForecastWindows) -> np.ndarray:
        """Run the model on the ready series. Returns [ready series, horizon, value], sorted and clipped."""
        ready, batch_size = windows.ready, self.batch_size
        predictions = []
        for start in range(0, len(ready), batch_size):
            batch = windows.cut(ready[start : start + batch_size])
            predictions.append(self._predictor(batch))
        forecasts = self.request.domain.clipped(self.request.output.uncrossed(np.concatenate(predictions)))
        steps = windows.origins[ready, None] + np.arange(forecasts.shape[1])
        forecasts[steps < windows.first_steps[ready, None]] = 0  # a new product sells nothing before its launch
        return forecasts

    @cached_property
    def _bucket_rows(self) -> pa.Table:
        return self.buckets.read([self.task.number])

    @cached_property
    def _predictor(self) -> Predictor:
        return self.request.device.predictor(self.saved)

    def _windows_of_long_series(
        self, series: LongSeries, origin: Origin
    ) -> Iterator[tuple[SeriesRows, ForecastWindows]]:
        """Read only the rows around the origin, since the whole series may not fit in memory."""
        has_targets = series.first <= series.last
        last_observed = series.last
        if origin.as_trained:
            last_observed = min(last_observed, int(self.saved.ends_of(series.keys)[0]))
        if has_targets and last_observed < series.first:  # the series is new since training
            return
        step = int(origin.steps_for(np.array([last_observed]))[0])
        scaled_hashes = self.saved.series.drop_null()["hash"].to_numpy()
        has_trained_scale = series.keys["hash"].to_numpy()[0] in scaled_hashes
        scales = None if has_trained_scale else series.scales_before(step)
        window = self.request.job.window
        lag = longest_lag(model_inputs(self.request.job, self.saved.encoders.profile))
        table = series.rows_around(step, window.max_encoder_length + lag, window.max_prediction_length)
        yield from self._windows_in_pieces(table, Origin(step) if has_targets else origin, scales)

    def _windows_in_pieces(
        self, table: pa.Table, origin: Origin, scales: np.ndarray | None = None
    ) -> Iterator[tuple[SeriesRows, ForecastWindows]]:
        request = self.request
        build_windows = build_ensemble_windows if request.job.model.kind == ENSEMBLE else build_forecast_windows
        for piece in split_into_pieces(table, request.data, request.grid, until=origin.step):
            rows = group_rows(piece, request.data, request.grid)
            yield rows, build_windows(rows, self.saved, request, origin, scales)
