"""Writes forecasts to a staging folder, so that the earlier ones stay until the new ones are there and counted."""

import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.errors import RaypipeError
from raypipe.executor import Executor
from raypipe.forecast.files import SKIPPED_SERIES_FILE
from raypipe.forecast.replacement import replace_forecasts, undo_interrupted_replacement
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.forecast.skipped import skipped_series_csv
from raypipe.storage.location import Location
from raypipe.storage.outages import is_outage, retry_outages

WriteParts = Callable[[ForecastRequest, Location, Executor], ForecastSummary]
_FOOTERS_AT_ONCE = 16


def publish_forecasts(request: ForecastRequest, write_parts: WriteParts, executor: Executor) -> ForecastSummary:
    """Have `write_parts` make the forecasts, and move its files to the folder `request.out`."""
    undo_interrupted_replacement(request.out)
    with staged_forecasts(request, write_parts, executor) as (staging, summary):
        names = list(summary.files)
        if len(summary.skipped):
            (staging / SKIPPED_SERIES_FILE).write(skipped_series_csv(summary.skipped))
            names.append(SKIPPED_SERIES_FILE)
        replace_forecasts(staging, names, request.out)
    return summary


@contextmanager
def staged_forecasts(
    request: ForecastRequest, write_parts: WriteParts, executor: Executor
) -> Iterator[tuple[Location, ForecastSummary]]:
    """Have `write_parts` fill a staging folder in `request.out`, which lasts for the block, and count what is in it."""
    staging = request.out / f"_staging-{uuid.uuid4().hex}"
    try:
        summary = write_parts(request, staging, executor)
        _require_all_rows(summary, staging, request)
        yield staging, summary
    finally:
        staging.remove()


def _require_all_rows(summary: ForecastSummary, staging: Location, request: ForecastRequest) -> None:
    """Check that the files, as this process finds them, have a row for everything that the tasks have forecast."""
    is_table = request.job.data.layout == "table"
    expected = (summary.groups or summary.forecast) * (1 if is_table else request.job.window.max_prediction_length)
    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        found = sum(pool.map(_count_rows, [staging / name for name in summary.files]))
    if found != expected:
        raise RaypipeError(
            f"The tasks wrote {expected:,} rows of forecasts, but {found:,} have arrived in {request.out.shown()}, so "
            "nothing there was replaced. Give --out a shared file system or a URI, that no other command writes to."
        )


def _count_rows(file: Location) -> int:
    """A file that is missing or damaged has none."""

    def read_footer() -> int:
        with file.open() as opened:
            return int(pq.read_metadata(opened).num_rows)

    try:
        return retry_outages(read_footer)
    except (OSError, pa.ArrowInvalid) as error:
        if is_outage(error):
            raise
        return 0
