"""Reads a parquet file as its table means it: with the table's names and types, and without the deleted rows."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.sources.formats import CsvHints, FileContents, ReadRequest, parquet
from raypipe.sources.lakehouse.deletes import Deletes
from raypipe.sources.lakehouse.snapshot import Snapshot
from raypipe.sources.text import decode_dictionary, is_text, values_type
from raypipe.storage.location import Location

if TYPE_CHECKING:
    from pyroaring import BitMap64

Bounds = tuple[Any, Any, int | None]  # no value is below the first or above the second; the third counts the nulls

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class TableFile:
    """Holds what a table's log says about one of its files. It has the two functions of a `Format`."""

    snapshot: Snapshot
    location: Location
    size: int
    partition: Mapping[str, pa.Scalar]  # the columns that have one value in all its rows
    bounds: Mapping[str, Bounds]  # of those columns that the job filters by
    deletes: tuple[Deletes, ...] = ()

    def describe(self, location: Location, hints: CsvHints) -> FileContents:
        """Find the table's columns that the file has, and count the rows that are not deleted."""
        with self._explain_missing(location):
            stored = parquet.describe(location, hints)
        fields, constants = self._match_columns(stored.schema)
        types = {}
        for column in self.snapshot.columns:
            if column.name in constants:
                types[column.name] = column.type
            elif column.name in fields:
                types[column.name] = _type_to_read(fields[column.name].type, column.type)

        def statistics(group: int, name: str) -> pq.Statistics | None:
            is_as_stored = name in fields and fields[name].type == types[name]
            return stored.statistics(group, fields[name].name) if is_as_stored else None

        row_groups = stored.row_groups
        if self.deletes:
            deleted = self._deleted_rows()
            row_groups = {
                group: len(rows) - deleted.range_cardinality(rows.start, rows.stop)
                for group, rows in _rows_of_groups(stored).items()
            }
        return FileContents(pa.schema(types), row_groups, statistics=statistics)

    def batches(self, location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
        """Read the requested row groups and columns, one batch at a time."""
        with self._explain_missing(location):
            stored = parquet.describe(location, reading.hints)
            fields, constants = self._match_columns(stored.schema)
            types = {column.name: column.type for column in self.snapshot.columns}
            stored_names = {name: fields[name].name for name in reading.columns if name not in constants}
            stored_reading = replace(
                reading,
                columns=list(stored_names.values()) or stored.schema.names[:1],  # one is needed to count the rows
                labels={stored_name for name, stored_name in stored_names.items() if name in reading.labels},
            )
            for batch in self._live_batches(location, stored_reading, stored):
                columns = {}
                for name in reading.columns:
                    if name in constants:
                        columns[name] = pa.repeat(constants[name], len(batch))
                    else:
                        columns[name] = _as_table_type(batch.column(stored_names[name]), types[name])
                yield pa.record_batch(columns)

    def _live_batches(self, location: Location, reading: ReadRequest, stored: FileContents) -> Iterator[pa.RecordBatch]:
        """Read the stored columns without the deleted rows. A group at a time, so that each row's number is known."""
        if not self.deletes:
            yield from parquet.batches(location, reading)
            return
        deleted, rows_of_group = self._deleted_rows(), _rows_of_groups(stored)
        for group, count in reading.row_groups.items():
            first_row = rows_of_group[group].start
            for batch in parquet.batches(location, replace(reading, row_groups={group: count})):
                yield batch.filter(_live_mask(deleted, range(first_row, first_row + len(batch))))
                first_row += len(batch)

    def _match_columns(self, stored: pa.Schema) -> tuple[dict[str, pa.Field], dict[str, pa.Scalar]]:
        """Return, by the table's names, the file's fields and the values that hold for all its rows.

        A column that is in neither was added after the file was written.
        """
        by_id = {int(field.metadata[_FIELD_ID]): field for field in stored if _FIELD_ID in (field.metadata or {})}
        by_name = {field.name: field for field in stored}
        by_lower_name = {field.name.lower(): field for field in stored} if self.snapshot.table.format == "Delta" else {}
        fields, constants = {}, dict(self.partition)
        for column in self.snapshot.columns:
            if column.name in constants:
                continue
            if by_id and column.field_id is not None:
                field = by_id.get(column.field_id)
            else:
                matches = (by_name.get(name, by_lower_name.get(name.lower())) for name in column.stored_names)
                field = next((match for match in matches if match is not None), None)
            if field is not None:
                fields[column.name] = field
            elif column.default is not None:
                constants[column.name] = column.default
        return fields, constants

    def _deleted_rows(self) -> "BitMap64":
        return reduce(operator.or_, map(self._read_deletes, self.deletes))

    def _read_deletes(self, deletes: Deletes) -> "BitMap64":
        try:
            with self._explain_missing(deletes.location):
                return deletes.positions()
        except (ValueError, IndexError) as error:
            raise self.snapshot.table.unreadable(f"in {deletes.location.shown()}, {error}") from None

    @contextmanager
    def _explain_missing(self, location: Location) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self.snapshot.missing_file_error(location) from None


def _rows_of_groups(stored: FileContents) -> dict[int, range]:
    """Return the numbers that the rows of each group have in the file."""
    stops = accumulate(stored.row_groups.values())
    return {
        group: range(stop - rows, stop) for (group, rows), stop in zip(stored.row_groups.items(), stops, strict=True)
    }


def _live_mask(deleted: "BitMap64", rows: range) -> np.ndarray:
    """Return for each of these rows whether it is still in the table."""
    from pyroaring import BitMap64

    is_live = np.ones(len(rows), bool)
    is_live[np.asarray((deleted & BitMap64(rows)).to_array(), np.int64) - rows.start] = False
    return is_live


def _type_to_read(stored: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    """Choose the table's type, which may be wider than that of an old file. Text and nested values stay as they are."""
    is_scalar = pa.types.is_primitive(wanted) or pa.types.is_decimal(wanted)
    return wanted if is_scalar and not is_text(stored) and values_type(stored) != wanted else stored


def _as_table_type(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    dtype = _type_to_read(column.type, wanted)
    if dtype == column.type:
        return column
    return decode_dictionary(column).cast(dtype, safe=not pa.types.is_timestamp(dtype))  # nanoseconds are cut off
