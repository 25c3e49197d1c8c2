"""Forecasts as a folder of parquet files, which the tasks write themselves."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

import pyarrow as pa
from typing_extensions import override

from raypipe.executor import Executor
from raypipe.forecast.files import SKIPPED_SERIES_FILE, require_only_forecasts
from raypipe.forecast.outputs.destination import Destination, WrittenForecasts, sorting_ids
from raypipe.forecast.outputs.order import sorted_by_ids
from raypipe.forecast.publish import WriteParts, publish_forecasts
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet


class FolderDestination(Destination):
    """A parquet data set, which replaces the earlier one."""

    @override
    def require_usable(self) -> None:
        require_only_forecasts(self.location)

    @override
    def receiving(self, request: ForecastRequest) -> AbstractContextManager[ForecastRequest]:
        return nullcontext(request)

    @override
    def publish(
        self, request: ForecastRequest, write_parts: WriteParts, executor: Executor
    ) -> tuple[WrittenForecasts, ForecastSummary]:
        summary = publish_forecasts(request, write_parts, executor)
        folder = self.location
        read = partial(_read_folder, folder, sorting_ids(request))
        return WrittenForecasts(folder, folder / SKIPPED_SERIES_FILE, read), summary


def _read_folder(folder: Location, ids: list[str]) -> pa.Table:
    parts = [read_parquet(file) for file in folder.children() if file.name.endswith(".parquet")]
    return sorted_by_ids(pa.concat_tables(parts), ids)
