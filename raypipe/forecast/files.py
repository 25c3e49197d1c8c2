"""The files in a folder of forecasts: their names and their columns."""

import re

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.data import unclaimed_name
from raypipe.models.kind import kind_of
from raypipe.sources.id_types import restore_type, times_of_steps
from raypipe.storage.location import Location
from raypipe.timeline.grid import TimeGrid

SKIPPED_SERIES_FILE = "_skipped.csv"  # parquet readers ignore names that begin with an underscore
# This one has no underscore, so that a reader of the folder fails rather than take a part of it for the whole.
JOURNAL_FILE = "INCOMPLETE.json"
EARLIER_FOLDER = "_raypipe-earlier"  # a name that no folder of the user's has, since it is removed
_RESULT = re.compile(r"forecast-\d+(-\d+)?\.parquet|_skipped\.csv")
_TEMPORARY = re.compile(rf"_(scratch|staging)-[0-9a-f]{{32}}|{EARLIER_FOLDER}")


def is_result(name: str) -> bool:
    """Whether this is the name of a file that `predict` leaves when it succeeds."""
    return bool(_RESULT.fullmatch(name))


def is_temporary(name: str) -> bool:
    """Whether this is the name of a folder that `predict` works in, and leaves behind only if it is killed."""
    return bool(_TEMPORARY.fullmatch(name))


def forecast_file_name(*numbers: int) -> str:
    """Name a file of forecasts by the number of its task, and by its own number if the task writes several."""
    numbering = "-".join(f"{number:05d}" for number in numbers)
    return f"forecast-{numbering}.parquet"


def build_forecast_rows(
    job: Job, grid: TimeGrid, id_types: pa.Schema, keys: pa.Table, origins: np.ndarray, predictions: np.ndarray
) -> pa.Table:
    """Turn `predictions` [series, horizon, value] into the user's table, which has a row for each series and step.

    `id_types` has the columns that name a series, and the time.
    """
    series_count, horizon, _ = predictions.shape
    series, steps_ahead = np.divmod(np.arange(series_count * horizon), horizon)  # both are [row]
    columns = {}
    time_column = job.data.time_column
    for name in (name for name in id_types.names if name != time_column):
        columns[name] = restore_type(keys[f"label:{name}"].take(series), id_types.field(name))
    columns[time_column] = times_of_steps(grid, origins[series] + steps_ahead, id_types.field(time_column))
    forecast_columns = {"horizon": steps_ahead + 1} | kind_of(job).output().columns(predictions)
    for name, values in forecast_columns.items():
        columns[unclaimed_name(name, id_types.names)] = values
    return pa.table(columns)


def require_only_forecasts(out: Location) -> None:
    """Refuse a folder that holds anything but earlier forecasts, since other files would mix with the new ones."""
    if out.info().is_file:
        raise InputError(f"{out.shown()} is a file. Give --out a folder, or a name that ends in .csv or .parquet.")
    for file in out.children():
        is_ours = is_result(file.name) or is_temporary(file.name) or file.name == JOURNAL_FILE
        if not is_ours and not file.name.startswith("."):
            raise InputError(
                f"{out.shown()} holds {file.name}, which is not a raypipe forecast. Give --out a new or empty folder."
            )
