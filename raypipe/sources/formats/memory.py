"""Reads a table in memory as if it were a file, so that a data frame goes through the same code as files do."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
from typing_extensions import override

from raypipe.sources.formats import CsvHints, FileContents, ReadRequest
from raypipe.storage.location import Location

FRAME_NAME = "the frame"  # stands where a message would name a file


@dataclass(frozen=True)
class TableLocation(Location):
    """Takes the place of a file's location, and holds its rows."""

    table: pa.Table = field(default=None, compare=False)

    @override
    def shown(self) -> str:
        return FRAME_NAME


def describe(location: Location, hints: CsvHints) -> FileContents:
    """Describe the table as one row group."""
    assert isinstance(location, TableLocation)
    return FileContents(location.table.schema, {0: len(location.table)})


def batches(location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
    """Give the requested columns a batch at a time."""
    assert isinstance(location, TableLocation)
    yield from location.table.select(reading.columns).to_batches(reading.batch_rows)
