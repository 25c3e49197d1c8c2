"""Forecasts from an origin in the past, and sets the outcomes and naive baselines beside the forecasts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel, build_panel
from raypipe.dataset.series import BEFORE_ALL, SeriesRows, format_series_key
from raypipe.errors import RaypipeError
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.series_task import SeriesForecaster
from raypipe.forecast.windows import ForecastWindows, Origin

_LEFT_OUT = "left out"  # a reason for skipping a series, which the user is never shown
_SEASONS_IN_MEAN = 4


@dataclass(frozen=True)
class Outcomes:
    """Holds all that is needed to score some forecasts from one origin. A "series" may also be a total."""

    keys: pa.Table  # a row for each series
    origins: np.ndarray  # [series]
    predictions: np.ndarray  # [series, horizon, value]
    actual: np.ndarray  # [series, horizon]; NaN where nothing was observed
    history: np.ndarray  # [series, step], for the steps that the model may see; NaN where nothing was observed
    baselines: Arrays  # each is [series, horizon]; see `_baselines`
    naive_errors: np.ndarray  # [series, (absolute, squared)]: the scales of MASE and RMSSE
    by_labels: pa.Array | None  # [series * horizon]: the labels in the column of `--by`


@dataclass(frozen=True)
class BacktestResult(Outcomes):
    """Holds the outcomes of the series that got a forecast, which are `windows.ready`."""

    windows: ForecastWindows
    has_full_season: np.ndarray  # [series]; with less history than a season, the seasonal naive is the last value


@dataclass(frozen=True)
class BacktestPiece:
    """Tells how the backtest went for one piece of a task's series."""

    skipped_series: int  # how many could not be forecast
    results: list[BacktestResult]  # one for each target, or none if no series got a forecast

    @property
    def result(self) -> BacktestResult | None:
        """The result of a model of one target, or None if no series got a forecast."""
        if not self.results:
            return None
        (only,) = self.results
        return only


def not_finite_error(where: str) -> RaypipeError:
    """Build the error for a forecast that is NaN or infinite. `where` names its series or row."""
    return RaypipeError(
        f"The model's forecast {where} is not finite, so it cannot be scored. Check the model for a division by 0, "
        "or train it with a lower train.learning_rate."
    )


def run_backtest(
    forecaster: SeriesForecaster, origin: Origin, season: int = 1, by: str | None = None, only_unseen: bool = False
) -> Iterator[BacktestPiece]:
    """Backtest a task's series from one origin, a piece at a time.

    With `only_unseen`, a series is left out if training or validation had its data up to the origin. Such a series
    does not count as skipped.
    """
    for rows, windows in forecaster.windows(origin):
        horizon = forecaster.request.job.window.max_prediction_length
        has_no_outcome = rows.first_step(rows.observed) >= windows.origins + horizon  # only a new series can be ready
        is_left_out = has_no_outcome & ~windows.is_skipped
        if only_unseen:
            is_left_out |= windows.origins <= forecaster.saved.ends_of(windows.keys)
        is_skipped = windows.is_skipped & ~is_left_out
        windows = replace(windows, skip_reasons=np.where(is_left_out, _LEFT_OUT, windows.skip_reasons))
        results = []
        if len(windows.ready):
            request = forecaster.request
            truths = _lay_out_truth(rows, windows, request, origin).by_target()
            predictions = request.output.split(request.calibrate(_predict_finite(forecaster, windows)))
            for own_predictions, truth in zip(predictions, truths, strict=True):
                results.append(_build_result(request, windows, own_predictions, truth, season, by))
        yield BacktestPiece(int(is_skipped.sum()), results)


def _lay_out_truth(rows: SeriesRows, windows: ForecastWindows, request: ForecastRequest, origin: Origin) -> Panel:
    """Lay out what really happened to each ready series, up to the end of its horizon.

    Under `gaps: zero`, a series that has stopped goes on with zeros, as it does for a forecast.
    """
    stop_steps = windows.origins + request.job.window.max_prediction_length
    if request.data.gaps != "zero" or origin.step is None:
        stop_steps = np.minimum(stop_steps, rows.last_step(rows.observed) + 1)
    return build_panel(
        rows, request.data, request.grid, np.where(windows.is_skipped, BEFORE_ALL, stop_steps), joins=request.joins
    )


def _build_result(
    request: ForecastRequest,
    windows: ForecastWindows,
    predictions: np.ndarray,
    truth: Panel,
    season: int,
    by: str | None,
) -> BacktestResult:
    """Set the ready series' outcomes and baselines, from `truth`, beside their predictions of that target."""
    ready = windows.ready
    horizon, history_length = request.job.window.max_prediction_length, request.job.window.max_encoder_length
    origins = windows.origins[ready]
    # These three are [series, 1]. Like all rows here, they are positions in `truth`.
    first_rows = truth.layout.offsets[ready, None]
    last_rows = truth.layout.offsets[ready + 1, None] - 1
    origin_rows = first_rows + (origins - truth.layout.start[ready])[:, None]

    window_rows = origin_rows + np.arange(-history_length, horizon)  # [series, history and horizon]
    clipped_rows = window_rows.clip(first_rows, last_rows)
    is_observed = (window_rows == clipped_rows) & truth.observed[clipped_rows]
    targets = np.where(is_observed, truth.target[clipped_rows], np.nan)

    return BacktestResult(
        keys=windows.keys.take(ready),
        origins=origins,
        predictions=predictions,
        actual=targets[:, -horizon:],
        history=targets[:, :-horizon],
        baselines=_baselines(truth, origin_rows, first_rows, last_rows, season, horizon),
        naive_errors=_seasonal_naive_errors(truth, windows.origins, season)[ready],
        by_labels=None if by is None else _labels_at(truth, by, clipped_rows[:, -horizon:].ravel(), request),
        windows=windows,
        has_full_season=(origin_rows - season >= first_rows)[:, 0],
    )


def _baselines(
    truth: Panel, origin_rows: np.ndarray, first_rows: np.ndarray, last_rows: np.ndarray, season: int, horizon: int
) -> Arrays:
    """Repeat the last value, repeat the last season, and average the last seasons. Without history, each gives 0."""

    def values_at(rows: np.ndarray) -> np.ndarray:
        return np.where(rows >= first_rows, truth.target[rows.clip(first_rows, last_rows)], 0)

    last_season_rows = origin_rows - season + np.arange(horizon) % season  # [series, horizon]
    seasonal_naive = values_at(np.where(origin_rows - season >= first_rows, last_season_rows, origin_rows - 1))
    rows = last_season_rows - season * np.arange(_SEASONS_IN_MEAN)[:, None, None]  # [season, series, horizon]
    is_observed = (first_rows <= rows) & (rows <= last_rows) & truth.observed[rows.clip(first_rows, last_rows)]
    counts = is_observed.sum(axis=0)
    means = values_at(rows).sum(axis=0, where=is_observed) / np.maximum(counts, 1)
    return {
        "last_value": values_at(origin_rows - 1).repeat(horizon, axis=1),
        "seasonal_naive": seasonal_naive,
        "seasonal_mean": np.where(counts > 0, means, seasonal_naive),
    }


def _predict_finite(forecaster: SeriesForecaster, windows: ForecastWindows) -> np.ndarray:
    predictions = forecaster.predict(windows)
    is_finite = np.isfinite(predictions).all(axis=(1, 2))  # [ready series]
    if not is_finite.all():
        series = windows.ready[~is_finite][0]
        origin = forecaster.request.grid.show(windows.origins[series])
        raise not_finite_error(f"for the series {format_series_key(windows.keys, series)} from {origin}")
    return predictions


def _seasonal_naive_errors(truth: Panel, origins: np.ndarray, season: int) -> np.ndarray:
    """Measure each series' mean absolute and mean squared error of the seasonal naive, over all its history.

    They are NaN for a series that has no such error, or only errors of 0.
    """
    layout, series_count = truth.layout, len(origins)
    is_past = truth.observed & layout.before(layout.position(origins))
    is_in_first_season = layout.before(layout.offsets[:-1] + season)
    rows = np.flatnonzero(is_past & ~is_in_first_season)
    rows = rows[truth.observed[rows - season]]
    errors = np.abs(truth.target[rows] - truth.target[rows - season])
    totals = np.stack([np.bincount(layout.series[rows], errors**power, series_count) for power in (1, 2)], axis=1)
    counts = np.bincount(layout.series[rows], minlength=series_count)[:, None]
    return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=totals > 0)


def _labels_at(truth: Panel, column: str, rows: np.ndarray, request: ForecastRequest) -> pa.Array:
    """Look up the column's labels at these rows, as text. The column may be the time, an id or a category."""
    data = request.data
    if column == data.time_column:
        steps = pa.array(truth.layout.steps[rows]).dictionary_encode()
        distinct_times = pa.array(map(request.grid.show, steps.dictionary.to_pylist()))
        return distinct_times.take(steps.indices)
    series = truth.layout.series[rows]
    if column in data.group_ids:
        return truth.keys[f"label:{column}"].combine_chunks().take(series)
    positions = series if column in data.static_categoricals else rows
    return truth.labels[column][positions].text()
