"""Works out what the user must know before relying on the forecasts of series."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from raypipe.dataset.checks.calendar import calendar_warnings
from raypipe.dataset.checks.ids import id_values, white_space_warnings
from raypipe.dataset.gather import Buckets
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.forecast.windows import Origin
from raypipe.models.ensemble.settings import Settings as EnsembleSettings
from raypipe.models.saved import ModelCard
from raypipe.timeline.fiscal import WEEKS_PER_YEAR, FiscalLabelGrid
from raypipe.units import format_count


def forecast_warnings(
    request: ForecastRequest,
    buckets: Buckets,
    summary: ForecastSummary,
    origins: Origin,
    card: ModelCard,
    load_trained_series: Callable[[], pa.Table],
) -> list[str]:
    """List the warnings. The model's table of series is loaded only if some series is new."""
    origin = origins.after_data if origins.step is None else origins.step  # at which the latest forecasts begin
    assert origin is not None
    horizon = origin + np.arange(request.job.window.max_prediction_length)
    warnings = calendar_warnings(request.source, request.grid, buckets.times, horizon)
    warnings += _about_the_past(request, summary, origin)
    warnings += _about_the_shared_origin(request, buckets, origin, card.last_observed_step or 0)
    warnings += _about_a_53rd_week(request, horizon)
    warnings += _about_tables_that_end(request, int(horizon[-1]))
    warnings += _about_members_without_an_input(request)
    if summary.new_series:
        trained = load_trained_series()
        warnings += white_space_warnings(id_values(pa.concat_tables(summary.new_series)), [id_values(trained)])
    return warnings


def _about_the_past(request: ForecastRequest, summary: ForecastSummary, origin: int) -> list[str]:
    if not summary.in_the_past or not request.data.time:
        return []
    grid = request.grid
    earliest, name = summary.earliest
    ended = "a series that has ended is then skipped"
    if request.data.gaps == "zero":
        ended = "the steps after a series' last row are then zeros"
    return [
        f"The forecasts of {summary.in_the_past:,} of the {summary.forecast:,} series begin in the past, because their "
        f"targets stop before {grid.show(origin - 1)}. That of {name} begins at {grid.show(earliest)}, "
        f"{format_count(origin - earliest, 'step')} early. To begin all together, give --origin {grid.show(origin)}; "
        f"{ended}."
    ]


def _about_the_shared_origin(request: ForecastRequest, buckets: Buckets, origin: int, last_trained: int) -> list[str]:
    """Under `gaps: zero` the last row decides where all forecasts begin, although it may be early, or mistyped."""
    if request.origin is not None or not request.data.continues_with_zeros or not buckets.times.has_targets:
        return []
    grid, times = request.grid, buckets.times.distinct
    if origin <= last_trained:
        return [
            f"The forecasts begin at {grid.show(origin)}, after the last target in these files, but training had "
            f"targets up to {grid.show(last_trained)}. If all since were 0, give "
            f"--origin {grid.show(last_trained + 1)}."
        ]
    earlier = np.empty(0) if times is None else times[times < buckets.times.last_observed]
    is_new = origin > last_trained + 1
    if is_new and len(earlier) and origin - grid.step_from(earlier[-1]) > request.job.window.max_encoder_length:
        return [
            f"The forecasts begin at {grid.show(origin)}, but no series has a row between "
            f"{grid.show_time(earlier[-1])} and {grid.show(origin - 1)}. If that last time is a mistake, give --origin."
        ]
    return []


def _about_members_without_an_input(request: ForecastRequest) -> list[str]:
    if not isinstance(request.job.model, EnsembleSettings):
        return []
    warnings = []
    for column in dict.fromkeys(change.column for change in request.what_if):
        if names := [job.name for job in request.job.model.members if column not in job.data.known_columns]:
            warnings.append(
                f"Not all members know {column} in advance, so --what-if leaves the forecasts of {', '.join(names)} as "
                "they are. Their weight in the ensemble weakens the effect. To see all of it, ask another member."
            )
    return warnings


def _about_a_53rd_week(request: ForecastRequest, horizon: np.ndarray) -> list[str]:
    grid = request.grid
    if not isinstance(grid, FiscalLabelGrid) or grid.periods != WEEKS_PER_YEAR or grid.fiscal_year:
        return []
    is_after_year = (grid.fiscal_periods(horizon) == 1) & (grid.fiscal_periods(horizon - 1) == WEEKS_PER_YEAR)
    if not is_after_year.any():
        return []
    return [
        f"The forecasts take {grid.show(horizon[is_after_year][0] - 1)} for the last week of its year. If that has 53 "
        "weeks, add a row for the 53rd with an empty target, or train with data.fiscal_year."
    ]


def _about_tables_that_end(request: ForecastRequest, last_step: int) -> list[str]:
    """A table of events has no row where nothing happens, so one that is out of date looks like a quiet horizon."""
    grid, warnings = request.grid, []
    for table in request.joins:
        settings, last_time = table.source.settings, table.buckets.times.last
        may_be_empty = request.data.time_varying_known_categoricals
        if settings.fill_value is not None:
            may_be_empty = request.data.known_columns
        columns = [name for name in table.source.columns if name in may_be_empty]
        if columns and settings.match == "exact" and not table.reaches(last_step, grid):
            warnings.append(
                f"The joined table {table.source.name} ends at {grid.show_time(last_time)}, and the forecasts at "
                f"{grid.show(last_step)}. They take it that there is no {' or '.join(columns)} in between."
            )
    return warnings
