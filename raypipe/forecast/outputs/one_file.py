"""Forecasts as one file, CSV or parquet. The command joins the tasks' files, a piece at a time."""

import re
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from typing_extensions import override

from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.forecast.files import SKIPPED_SERIES_FILE
from raypipe.forecast.outputs.csv_cells import CsvSpelling
from raypipe.forecast.outputs.destination import Destination, WrittenForecasts, id_names, sorting_ids
from raypipe.forecast.outputs.order import sorted_by_series
from raypipe.forecast.publish import WriteParts, staged_forecasts
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.forecast.skipped import skipped_series_csv
from raypipe.storage.location import Location, require_writable
from raypipe.storage.parquet import read_parquet
from raypipe.storage.spreadsheet_csv import read_tables_csv, write_tables_csv

EXCEL_ROWS = 1 << 20  # with the header
_MAX_HEADER_BYTES = 1 << 16
_PREDICTION = re.compile(r"(raypipe_)*prediction(_.*)?")


class _FileDestination(Destination):
    """One file, which replaces the earlier one in one step. The tasks work in a hidden folder beside it."""

    @property
    def _skipped_file(self) -> Location:
        """It begins with an underscore, so that a search for data in that folder passes it over."""
        name = SKIPPED_SERIES_FILE.replace(".", f"-{self.location.name.removesuffix('.csv')}.")
        return self.location.parent / name

    @override
    def require_usable(self) -> None:
        if self.location.info().type == fs.FileType.Directory:
            raise InputError(f"{self.location.shown()} is a folder. Give --out a file, such as forecasts.csv.")

    @override
    @contextmanager
    def receiving(self, request: ForecastRequest) -> Iterator[ForecastRequest]:
        self._require_only_forecasts(request)
        require_writable(self.location.parent, "--out")
        work_folder = self.location.parent / f".raypipe-work-{uuid.uuid4().hex}"
        try:
            yield replace(request, out=work_folder)
        finally:
            work_folder.remove()

    def _require_only_forecasts(self, request: ForecastRequest) -> None:
        """A slip in --out must not cost the user a file, least of all one of their data."""
        if not self.location.info().size:
            return
        names, output = self._existing_columns(), request.output
        targets = {name for name in output.targets if not re.fullmatch(r"prediction|mean|horizon|p[\d_]+", name)}
        is_input = any(part.location == self.location for part in request.source.parts)
        if is_input or targets.intersection(names) or not any(map(_PREDICTION.fullmatch, names)):
            raise InputError(
                f"{self.location.shown()} is not a raypipe forecast, so it is not replaced. "
                "Give --out another name, or remove that file."
            )

    @override
    def publish(
        self, request: ForecastRequest, write_parts: WriteParts, executor: Executor
    ) -> tuple[WrittenForecasts, ForecastSummary]:
        with staged_forecasts(request, write_parts, executor) as (staging, summary):
            parts, ids = [staging / name for name in summary.files], id_names(request)
            if sorting_ids(request):
                pieces = sorted_by_series(parts, ids, request.job.window.max_prediction_length, staging / "sorted")
            else:
                pieces = map(read_parquet, parts)
            read, warnings = self._write(pieces, parts, ids)
        if len(summary.skipped):
            self._skipped_file.write(skipped_series_csv(summary.skipped))
        else:
            self._skipped_file.remove()
        return WrittenForecasts(self.location, self._skipped_file, read, warnings=tuple(warnings)), summary

    @abstractmethod
    def _existing_columns(self) -> list[str]:
        """Name the columns of the file that is there. It has none if it is of another format."""

    @abstractmethod
    def _write(
        self, pieces: Iterator[pa.Table], parts: list[Location], ids: list[str]
    ) -> tuple[Callable[[], pa.Table], list[str]]:
        """Write the pieces, which are the rows of `parts` in order. Returns the file's reader, and any warnings."""


class ParquetFileDestination(_FileDestination):
    """One parquet file."""

    @override
    def _existing_columns(self) -> list[str]:
        try:
            with self.location.open() as file:
                return list(pq.read_schema(file).names)
        except pa.ArrowInvalid:
            return []

    @override
    def _write(
        self, pieces: Iterator[pa.Table], parts: list[Location], ids: list[str]
    ) -> tuple[Callable[[], pa.Table], list[str]]:
        first = next(pieces)
        with self.location.replacing() as file, pq.ParquetWriter(file, first.schema) as writer:
            for piece in chain([first], pieces):
                writer.write_table(piece)
        return partial(read_parquet, self.location), []


class CsvDestination(_FileDestination):
    """One CSV file, for a spreadsheet."""

    @override
    def _existing_columns(self) -> list[str]:
        """A spreadsheet may have saved it again, with another separator."""
        with self.location.open() as file:
            header = file.read(_MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace").partition("\n")[0]
        return [name.strip('"\r') for name in re.split(r"[,;\t]", header)]

    @override
    def _write(
        self, pieces: Iterator[pa.Table], parts: list[Location], ids: list[str]
    ) -> tuple[Callable[[], pa.Table], list[str]]:
        spelling = CsvSpelling.of(map(read_parquet, parts), ids)
        with self.location.replacing() as file:
            rows = write_tables_csv(file, spelling.schema.names, map(spelling.to_cells, pieces), spelling.is_ascii)
        warnings = [
            f"{name} has ids such as {example}, which Excel changes if it opens the file directly. "
            "Import it with Data > From Text/CSV, and make that column text."
            for name, example in spelling.fragile_ids.items()
        ]
        if rows >= EXCEL_ROWS:
            warnings.append(
                f"{self.location.shown()} has {rows:,} rows, and Excel shows only the first {EXCEL_ROWS - 1:,}. "
                "Forecast totals or a part of the data, or give --out a .parquet file."
            )
        return partial(_read_csv, self.location, spelling), warnings


def _read_csv(location: Location, spelling: CsvSpelling) -> pa.Table:
    with location.open() as file:
        return spelling.from_cells(read_tables_csv(file, spelling.cell_types()))
