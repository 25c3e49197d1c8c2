"""What every form of output has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import pyarrow as pa

from raypipe.executor import Executor
from raypipe.forecast.publish import WriteParts
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.storage.location import Location


@dataclass(frozen=True)
class WrittenForecasts:
    """Says where the forecasts of one command are. Pass it to `read_forecasts`."""

    location: Location
    skipped_file: Location  # it exists only if a series was skipped
    read: Callable[[], pa.Table] = field(repr=False)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def uri(self) -> str:
        """The path or URI of the folder, file or table."""
        return self.location.uri


def read_forecasts(written: WrittenForecasts) -> pa.Table:
    """Load one command's forecasts. The columns, their types and the user's text are the same for every format.

    A Delta table gives the rows as that command left them. A folder or a file is read as it is now.
    """
    return written.read()


class Destination(ABC):
    """The place and the form in which the user wants the forecasts."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @abstractmethod
    def require_usable(self) -> None:
        """Refuse a place that holds something else, or a form whose library is missing. It changes nothing."""

    @abstractmethod
    def receiving(self, request: ForecastRequest) -> AbstractContextManager[ForecastRequest]:
        """Give the request an `out` in which its tasks can work, for the length of the block."""

    @abstractmethod
    def publish(
        self, request: ForecastRequest, write_parts: WriteParts, executor: Executor
    ) -> tuple[WrittenForecasts, ForecastSummary]:
        """Have `write_parts` make the forecasts, and deliver them. A failure leaves the earlier ones whole."""


def id_names(request: ForecastRequest) -> list[str]:
    """Name the columns that tell the request's series, totals or rows apart, other than the time."""
    if request.totals.has_groups:
        return list(request.totals.by)
    return [name for name in request.source.id_types.names if name != time_name(request)]


def sorting_ids(request: ForecastRequest) -> list[str]:
    """Name the columns by which the forecasts are sorted. A table's rows keep the order of its files."""
    return [] if request.job.data.layout == "table" else id_names(request)


def time_name(request: ForecastRequest) -> str | None:
    """Name the time column of the request's forecasts. A table may have none."""
    data = request.job.data
    return data.time_name if data.layout == "table" else data.time_column
