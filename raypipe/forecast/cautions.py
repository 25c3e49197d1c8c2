"""Works out what the user must know before relying on the forecasts of series."""

import numpy as np
import pyarrow as pa

from raypipe.dataset.checks.calendar import calendar_warnings
from raypipe.dataset.checks.ids import id_values, white_space_warnings
from raypipe.dataset.gather import Buckets
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.models.saved import SavedModel
from raypipe.units import format_count


def forecast_warnings(request: ForecastRequest, buckets: Buckets, summary: ForecastSummary, origin: int) -> list[str]:
    """List the warnings. `origin` is the step at which the latest forecasts begin."""
    horizon = origin + np.arange(request.job.window.max_prediction_length)
    warnings = calendar_warnings(request.source, request.grid, buckets.times, horizon)
    warnings += _about_the_past(request, summary, origin)
    warnings += _about_tables_that_end(request, int(horizon[-1]))
    if summary.new_series:
        trained = SavedModel.load(request.model).series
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
