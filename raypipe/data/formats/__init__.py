"""File formats, a module each, with the functions of `Format`."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Literal, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.errors import InputError
from raypipe.outages import is_outage
from raypipe.storage import Location

FormatName = Literal["parquet", "csv", "zarr"]


@dataclass(frozen=True)
class Contents:
    schema: pa.Schema
    row_groups: dict[int, int]  # by any number that the format knows them by: rows
    is_counted: bool = True  # as opposed to estimated
    bands: dict[str, int] = field(default_factory=dict)  # columns with the same number are decoded together
    lengths: dict[str, int] = field(default_factory=dict)  # where columns can differ in it
    statistics: Callable[[int, str], pq.Statistics | None] = lambda group, column: None


@dataclass(frozen=True)
class Reading:
    row_groups: dict[int, int]
    columns: list[str]
    labels: Collection[str]
    numbers: Collection[str]
    batch_rows: int


class Format(Protocol):
    def describe(self, location: Location, labels: Collection[str]) -> Contents: ...

    def batches(self, location: Location, reading: Reading) -> Iterator[pa.RecordBatch]: ...


def format_called(name: FormatName) -> Format:
    try:
        return import_module(f"raypipe.data.formats.{name}")
    except ModuleNotFoundError as error:
        if error.name != "zarr":
            raise
        raise InputError("Reading Zarr needs the package zarr. Run `pip install 'raypipe[zarr]'`.") from None


def unreadable(location: Location, name: FormatName, error: Exception) -> Exception:
    if is_outage(error):
        return error
    return InputError(
        f"Cannot read {location.shown()} as {name}: {str(error)[:500].rstrip('. ')}. "
        "Write the file again, or leave it out of data.path."
    )
