"""`predict` for series. The rows are gathered into buckets of whole series as for training, one for each task."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.dataset.encoders import report_unseen_labels
from raypipe.dataset.gather import Buckets
from raypipe.dataset.series import BEFORE_ALL, format_series_key
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.forecast.cautions import forecast_warnings
from raypipe.forecast.device import NO_SERIES
from raypipe.forecast.files import build_forecast_rows, forecast_file_name
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.forecast.series_task import SeriesForecaster, SeriesTask, gather_series
from raypipe.forecast.skipped import describe_skipped
from raypipe.forecast.total_rows import arrays_to_add, build_total_rows
from raypipe.forecast.totals.groups import GroupSums
from raypipe.forecast.windows import NO_FUTURE_TIMES, NO_KNOWN_INPUTS, ForecastWindows, Origin
from raypipe.models.saved import SavedModel
from raypipe.sources.id_types import with_text_ids
from raypipe.storage.location import Location
from raypipe.storage.parquet import write_parquet


def forecast_series(request: ForecastRequest, staging: Location, executor: Executor) -> ForecastSummary:
    """Write the forecasts of the series, or of their totals, to the staging folder. It is an error if there is none."""
    saved = SavedModel.load(request.model, hashes=NO_SERIES)
    summaries, sums = [], GroupSums()
    with gather_series(request, executor) as (request, buckets, tasks):
        origin = choose_origin(request, buckets, saved)
        work = partial(_forecast_task, request=request, buckets=buckets, origin=origin, staging=staging)
        for task_summary, task_sums in executor.map("forecast", work, tasks, request.device.is_thread_safe):
            summaries.append(task_summary)
            sums.merge(task_sums)
    summary = ForecastSummary.combine(summaries)
    if not summary.forecast:
        raise no_forecast_error(request, summary.skipped, buckets)
    if request.totals.has_groups:
        assert origin.step is not None
        rows = build_total_rows(sums, origin.step, request, _output_types(request, buckets))
        write_parquet(rows, staging / forecast_file_name(0))
        groups = len(rows) // request.job.window.max_prediction_length
        summary = replace(summary, files=[forecast_file_name(0)], groups=groups)
    unseen_findings = report_unseen_labels(summary.unseen, saved.encoders)
    findings = sum((table.buckets.findings for table in request.joins), buckets.findings + summary.findings)
    warnings = forecast_warnings(
        request, buckets, summary, origin, saved.card, lambda: SavedModel.load(request.model).series
    )
    return replace(summary, findings=findings + unseen_findings, unseen=[], new_series=[], warnings=warnings)


def choose_origin(request: ForecastRequest, buckets: Buckets, saved: SavedModel) -> Origin:
    """Without `--origin`, each series begins after its own last target.

    But those of a total must begin together, and so do those that go on with zeros.
    """
    if request.origin is not None:
        return Origin(request.origin)
    last_observed = request.last_observed_step(buckets) if buckets.times.has_targets else saved.card.last_observed_step
    assert last_observed is not None  # a model that takes files without targets has recorded it
    begin_together = request.totals.has_groups or request.data.continues_with_zeros
    return Origin(last_observed + 1) if begin_together else Origin(after_data=last_observed + 1)


def _output_types(request: ForecastRequest, buckets: Buckets) -> pa.Schema:
    """The columns that come before the forecasts: the ids, or those of `--total-by`, and then the time."""
    source = request.source
    types = source.id_types
    if request.totals.has_groups:
        by_name = source.label_types | dict(zip(types.names, types.types, strict=True))
        fields = [pa.field(column, by_name.get(column, pa.string())) for column in request.totals.by]
        types = pa.schema([*fields, types.field(request.data.time_column)])
    return with_text_ids(types, buckets.findings)


def _forecast_task(
    task: SeriesTask, request: ForecastRequest, buckets: Buckets, origin: Origin, staging: Location
) -> tuple[ForecastSummary, GroupSums]:
    """Forecast the series of one task. Write them to one file, or add them up if totals are wanted."""
    tables, summary, sums = forecast_task_rows(SeriesForecaster(task, request, buckets), origin)
    if not tables:
        return summary, sums
    name = forecast_file_name(task.number)  # it depends only on the task, so a retried task replaces its own file
    write_parquet(pa.concat_tables(tables), staging / name)
    return replace(summary, files=[name]), sums


def forecast_task_rows(
    forecaster: SeriesForecaster, origin: Origin
) -> tuple[list[pa.Table], ForecastSummary, GroupSums]:
    """Forecast the series of one task, as rows for the user, or as sums if totals are wanted."""
    request = forecaster.request
    id_types = _output_types(request, forecaster.buckets)
    tables, summaries, sums = [], [], GroupSums()
    for _, windows in forecaster.windows(origin):
        summaries.append(_summarise(windows, origin, forecaster.saved))
        ready = windows.ready
        if not len(ready):
            continue
        predictions = request.calibrate(forecaster.predict(windows))
        if request.totals.has_groups:
            sums.merge(
                GroupSums.of(windows.group_keys(request.totals.by), arrays_to_add(predictions, request.output.levels))
            )
            continue
        if request.summer:
            predictions = request.summer.over_time(predictions, grouping=None)
        keys, origins = windows.keys.take(ready), windows.origins[ready]
        tables.append(
            build_forecast_rows(request.job, request.grid, id_types, keys, origins, request.round(predictions))
        )
    return tables, ForecastSummary.combine(summaries), sums


def _summarise(windows: ForecastWindows, origin: Origin, saved: SavedModel) -> ForecastSummary:
    ready = windows.ready
    series = windows.keys.append_column("reason", pa.array(windows.skip_reasons, pa.string()))
    series = series.append_column("supply", pa.array(windows.needed_data, pa.string()))
    is_new = saved.ends_of(windows.keys) == BEFORE_ALL
    summary = ForecastSummary(
        forecast=len(ready),
        inside_training=int((windows.origins[ready] <= windows.last_trained[ready]).sum()),
        skipped=series.filter(windows.is_skipped),
        findings=windows.findings,
        unseen=[windows.unseen_labels],
        new_series=[windows.keys.filter(is_new)] if is_new.any() else [],
    )
    early = ready[:0] if origin.after_data is None else ready[windows.origins[ready] < origin.after_data]
    if not len(early):
        return summary
    earliest = early[np.argmin(windows.origins[early])]
    name = format_series_key(windows.keys, earliest)
    return replace(summary, in_the_past=len(early), earliest=(int(windows.origins[earliest]), name))


def no_forecast_error(request: ForecastRequest, skipped: pa.Table, buckets: Buckets) -> InputError:
    """Explain why all series were skipped, and what would give them a forecast."""
    lines = ["No series can be forecast:", *describe_skipped(skipped)]
    reasons, horizon = set(skipped["reason"].to_pylist()), request.job.window.max_prediction_length
    latest_origin = request.grid.show(request.grid.step_from(buckets.times.last) + 1 - horizon)
    targets = " and ".join(map(repr, request.data.target_columns))
    if NO_FUTURE_TIMES in reasons:
        lines.append(
            f"With data.frequency: observed, the times of the {horizon} steps to forecast must be given. Add rows with "
            f"those times and an empty {targets}, add data.calendar_path=FILE to the command with "
            f"a file that lists them, or forecast from within the data with --origin {latest_origin} or earlier."
        )
    elif NO_KNOWN_INPUTS in reasons:
        to_tables = ", or rows to their table in data.join" if request.joins else ""
        lines.append(
            f"The model needs {', '.join(request.data.known_columns)} for the {horizon} steps it forecasts. Add "
            f"rows with these columns and an empty {targets}{to_tables}, or forecast from "
            f"within the data with --origin {latest_origin} or earlier."
        )
    else:
        lines.append("Give longer histories with --data, or choose another --origin.")
    return InputError("\n".join(lines))
