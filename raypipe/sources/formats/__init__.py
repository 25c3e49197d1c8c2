"""The file formats that raypipe reads. Each is a module with the functions of `Format`."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Literal, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.errors import InputError
from raypipe.job.data import DataSettings, DecimalMark
from raypipe.sources.findings import Findings
from raypipe.sources.formats.file_types import ARROW, EXCEL, PARQUET, FileType, explain_content
from raypipe.storage.location import Location
from raypipe.storage.outages import is_outage

FormatName = Literal["parquet", "csv", "zarr", "arrow", "excel", "memory"]

TEXT_FORMATS: frozenset[FormatName] = frozenset({"csv", "excel"})  # their readers give every cell as text
TYPE_OF_FORMAT: dict[FormatName, FileType] = {"parquet": PARQUET, "arrow": ARROW, "excel": EXCEL}

_OPTIONAL_PACKAGES = {"zarr": "zarr", "excel": "openpyxl"}  # by format, which is also the name of the extra
_MAX_ERROR_CHARACTERS = 500


class FileFormatError(ValueError):
    """Says what is wrong with a file, and how to fix it. `explain_read_errors` adds the file's name."""


@dataclass(frozen=True)
class CsvHints:
    """Tells the readers of CSV and Excel what the job knows about a file. They detect what is left as None."""

    names: Collection[str] = ()  # the column names that the header is expected to have
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    is_ragged: bool = False  # whether a row may have fewer cells than the header
    other_encoding: str = "cp1252"  # used if `encoding` is None and the file is not UTF-8
    sheet: str | None = None

    @classmethod
    def of(cls, data: DataSettings, names: Collection[str]) -> "CsvHints":
        """Take the hints from a job's settings, for a file that is expected to have the columns `names`."""
        is_ragged = data.layout == "rows"
        return cls(names, data.encoding, data.delimiter, data.header_line, is_ragged, sheet=data.sheet)


@dataclass(frozen=True)
class FileContents:
    """Describes a file's columns and rows, so that tasks can be planned before the file is read."""

    schema: pa.Schema
    row_groups: dict[int, int]  # the rows in each group, by a number that the format chooses
    is_counted: bool = True  # False if the numbers of rows are estimates
    bands: dict[str, int] = field(default_factory=dict)  # columns with the same number are decoded together
    lengths: dict[str, int] = field(default_factory=dict)  # the rows of each column, if the format lets them differ
    statistics: Callable[[int, str], pq.Statistics | None] = lambda group, column: None
    sample: pa.RecordBatch | None = None  # the first rows, if they had to be read anyway
    likely_decimal: DecimalMark | None = None
    int96_columns: frozenset[str] = frozenset()  # Spark's timestamps, which are in UTC but have no zone in the schema


@dataclass(frozen=True)
class ReadRequest:
    """Tells a format which row groups and columns of a file to read, and how."""

    row_groups: dict[int, int]  # some of `Contents.row_groups`
    columns: list[str]
    batch_rows: int
    hints: CsvHints = field(default_factory=CsvHints)
    labels: Collection[str] = ()  # the columns of ids and categories, which may be read as dictionaries
    findings: Findings = field(default_factory=Findings)  # the format adds to these while it reads


class Format(Protocol):
    """Lists the functions that the module of each file format must have."""

    def describe(self, location: Location, hints: CsvHints) -> FileContents:
        """Find a file's columns and row groups without reading all of it."""

    def batches(self, location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
        """Read the requested row groups and columns of a file, one batch at a time."""


def import_format(name: FormatName) -> Format:
    """Import the module that reads this format. The import is late because some need an optional package."""
    try:
        return import_module(f"raypipe.sources.formats.{name}")
    except ModuleNotFoundError as error:
        if error.name != _OPTIONAL_PACKAGES.get(name):
            raise
        raise InputError(
            f"Reading {name.title()} needs the package {error.name}. Run `pip install 'raypipe[{name}]'`."
        ) from None


@contextmanager
def explain_read_errors(location: Location, name: FormatName) -> Iterator[None]:
    """Turn a failure to read a file in this block into an `InputError` that names the file. Outages pass through."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, RuntimeError) as error:
        raise _explain_error(location, name, error) from None


def _explain_error(location: Location, name: FormatName, error: Exception) -> Exception:
    if is_outage(error):
        return error
    with suppress(pa.ArrowException, OSError), location.open() as file:
        other_format = explain_content(file, location.name, expected=TYPE_OF_FORMAT.get(name))
        if other_format:
            return InputError(f"Cannot read {location.shown()}: {other_format}.")
    if isinstance(error, FileFormatError):
        return InputError(f"Cannot read {location.shown()}: {error}.")
    cause = str(error)[:_MAX_ERROR_CHARACTERS].rstrip(". ")
    return InputError(
        f"Cannot read {location.shown()} as {name}: {cause}. Write the file again, or leave it out of data.path."
    )
