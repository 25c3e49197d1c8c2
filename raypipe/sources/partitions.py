"""Reads Hive partitions: folders called `column=value`, which give all files in them that column."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.sources.column_names import match_renamed_columns
from raypipe.sources.listing import DataFile
from raypipe.storage.location import Location

Partition = dict[str, pa.Scalar]  # one file's value for each partition column

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d*")  # an id such as 007 is text


def _folder_values(file: Location, columns: Collection[str]) -> dict[str, str | None]:
    """Read the text of each column from the folders above a file, matching their names to `columns`."""
    values = {}
    for folder in file.parent.path.split("/"):
        if "=" in folder:
            name, value = folder.split("=", maxsplit=1)
            values[unquote(name)] = None if value == _HIVE_NULL else unquote(value)
    has_other_names = set(values) - set(columns)
    renamed = match_renamed_columns(values, columns) if has_other_names else {}
    return {renamed.get(name, name): value for name, value in values.items()}


def _parse_values(texts: list[str | None], is_numeric: bool, zone: str | None) -> pa.Array:
    """Cast a column's values to the first type that fits all of them, or leave them as text."""
    types = [pa.date32()]
    for unit in ("us", "ns"):
        types += [pa.timestamp(unit), pa.timestamp(unit, zone or "UTC")]
    if all(_PLAIN_INTEGER.fullmatch(text) for text in texts if text is not None):
        types = [pa.int64()]
    if is_numeric:
        types += [pa.int64(), pa.float64(), pa.bool_()]
    column = pa.array(texts, pa.string())
    for dtype in types:
        with suppress(pa.ArrowInvalid):
            return column.cast(dtype)
    return column


def _read_schema(file: Location) -> pa.Schema:
    try:
        with file.open() as opened:
            return pq.read_schema(opened)
    except (pa.ArrowException, OSError):  # this is reported later, if the file is needed
        return pa.schema([])


def _pandas_time_zone(schema: pa.Schema, column: str) -> str | None:
    """Return the zone that pandas noted for a column in the file. The folders give its times in UTC."""
    for description in (schema.pandas_metadata or {}).get("columns", []):
        if description["name"] == column:
            return (description.get("metadata") or {}).get("timezone")
    return None


def partition_names(files: Sequence[DataFile], paths: Sequence[str]) -> list[str]:
    """List the partition columns of the folders that lie below these paths. A table's files have all columns."""
    plain_files = [file.location for file in files if not file.in_table]
    if not plain_files:
        return []
    above = {name for path in paths for name in _folder_values(Location.of(path), ())}
    return [name for name in _folder_values(plain_files[-1], ()) if name not in above]


def find_partitions(files: Sequence[DataFile], columns: Collection[str], numeric: Collection[str]) -> list[Partition]:
    """Read from each file's folders its values of those columns that the files do not store.

    A column gets the first type that fits its values in all folders. For a file of a Delta or Iceberg table, the log
    has the values and their types, and its folders mean nothing.
    """
    texts_by_file = [{} if file.in_table else _folder_values(file.location, columns) for file in files]
    logged = (file.in_table.partition if file.in_table else {} for file in files)
    partitions = [{name: value for name, value in values.items() if name in columns} for values in logged]
    for column in columns:
        file_numbers = [number for number, texts in enumerate(texts_by_file) if column in texts]
        if not file_numbers:
            continue
        schema = _read_schema(files[file_numbers[0]].location)
        if column in schema.names:
            continue
        column_texts = [texts_by_file[number][column] for number in file_numbers]
        values = _parse_values(column_texts, column in numeric, _pandas_time_zone(schema, column))
        for number, value in zip(file_numbers, values, strict=True):
            partitions[number][column] = value
    return partitions
