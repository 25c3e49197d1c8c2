"""Checks the data that `evaluate` and calibration read, and adds the column of `--by` to what is read."""

from collections.abc import Sequence

from raypipe.errors import InputError
from raypipe.forecast.request import ForecastRequest, load_usable_model, open_source, reading_settings
from raypipe.forecast.totals.options import Totals
from raypipe.job.data import SERIES_ID, DataSettings
from raypipe.job.inputs import Inputs
from raypipe.models.saved import SavedModel
from raypipe.sources.columns import label_columns, made_columns, stored_roles
from raypipe.sources.filters import Selection
from raypipe.storage.run_folder import RunFolder


def request_backtests(
    run: RunFolder,
    paths: list[str] | None,
    overrides: Sequence[str] = (),
    by: str | None = None,
    as_in_training: bool = False,
    totals: Totals | None = None,
) -> ForecastRequest:
    """Check the data of a backtest of series. With `as_in_training`, the data stops at `data.end`."""
    saved = load_usable_model(run.model)
    data = reading_settings(saved, run.model, paths, overrides)
    if as_in_training and data.version is None:
        data = data.model_copy(update={"version": saved.job.data.version})
    selection = Selection.for_training(data) if as_in_training else Selection.for_forecasts(data, None)
    totals = totals or Totals()
    totals.require_possible(saved.job)
    data = totals.with_group_columns(data)
    if by is not None:
        if totals.has_groups and by not in totals.by:
            raise InputError(f"A total has no single value of {by!r}. Give --by one of the columns of --total-by.")
        data = _with_by_column(data, by, saved)
    return _build_request(run, saved, data, selection, by, totals)


def request_table_scores(
    run: RunFolder, paths: list[str] | None, overrides: Sequence[str] = (), by: str | None = None
) -> ForecastRequest:
    """Check the rows on which a table's model is scored. They include the rows after `data.end`."""
    saved = load_usable_model(run.model)
    data = reading_settings(saved, run.model, paths, overrides)
    data = data.model_copy(update={"features": saved.features, "weight": saved.job.data.weight})
    selection = Selection.for_training(data.model_copy(update={"end": None}))
    if by is not None and by not in stored_roles(data):
        data = _with_column_in_role(data, "group_ids", by)
    return _build_request(run, saved, data, selection, by, Totals())


def _build_request(
    run: RunFolder, saved: SavedModel, data: DataSettings, selection: Selection, by: str | None, totals: Totals
) -> ForecastRequest:
    flags = dict.fromkeys(totals.by, "--total-by") | ({by: "--by"} if by else {})
    source = open_source(saved, data, selection, run.root, flags)
    return ForecastRequest(run.model, saved.job, saved.card.grid, source, None, run.root, saved.domain, totals)


def _with_by_column(data: DataSettings, column: str, saved: SavedModel) -> DataSettings:
    """Make sure that the column of `--by` is read as labels, and refuse one that cannot be."""
    if column in (data.time_column, *data.group_ids):
        return data
    if column in made_columns(data):
        raise InputError(f"--by cannot be {column!r}. Choose an id, the time or a category.")
    if data.layout == "wide" and column in saved.series[f"label:{SERIES_ID}"].to_pylist():
        raise InputError(f"{column!r} is one of the series. To score each, use --by {SERIES_ID}.")
    if column in (*label_columns(data), *Inputs.of(data).calendar):
        return data
    role = "static_categoricals" if data.layout == "rows" else "time_varying_unknown_categoricals"
    return _with_column_in_role(data, role, column)


def _with_column_in_role(data: DataSettings, role: str, column: str) -> DataSettings:
    return data.model_copy(update={role: [*getattr(data, role), column]})
