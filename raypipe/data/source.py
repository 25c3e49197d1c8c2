"""What the file footers tell: whether the job's columns are there, their types and the row counts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.data.files import DataFile, find_files
from raypipe.data.filters import Condition, Selection
from raypipe.data.partitions import Partition, find_partitions
from raypipe.errors import InputError, suggest
from raypipe.job import CATEGORICAL_ROLES, REAL_ROLES, DataSettings, ValueRange
from raypipe.job_values import FilterValue
from raypipe.outages import is_outage, patiently
from raypipe.storage import Location

NUMERIC_ROLES = ("target", "weight", *REAL_ROLES)


@dataclass(frozen=True)
class Part:
    """What is to be read of one file."""

    location: Location
    partition: Partition  # the columns that only its folders' names hold
    row_groups: dict[int, int]  # number: rows


@dataclass(frozen=True)
class Source:
    files: list[DataFile]  # all that data.path names
    parts: list[Part]
    id_types: pa.Schema  # the group ids and the time, as outputs give them back
    selection: Selection

    @property
    def rows(self) -> int:
        """Before any filter is applied to single rows."""
        return sum(sum(part.row_groups.values()) for part in self.parts)


def column_roles(data: DataSettings) -> list[tuple[str, str]]:
    """(column, job key) for each use of a column."""
    single = [(getattr(data, role), role) for role in ("time", "target", "weight") if getattr(data, role)]
    listed = ("group_ids", *CATEGORICAL_ROLES, *REAL_ROLES)
    return single + [(column, role) for role in listed for column in getattr(data, role)]


def needed_columns(data: DataSettings) -> list[str]:
    return list(dict.fromkeys([*(column for column, _ in column_roles(data)), *data.filters]))


def nothing_passes() -> InputError:
    return InputError("No row passes data.start, data.end and data.filters. Check their values, or remove them.")


def inspect_source(data: DataSettings, selection: Selection, ignored: Sequence[Location] = ()) -> Source:
    files = find_files(data.paths, ignored)
    locations, conditions = [file.location for file in files], selection.conditions
    numeric = [column for column, role in column_roles(data) if role in NUMERIC_ROLES or column == data.time]
    numeric += [
        column
        for column, wanted in data.filters.items()
        if _has_numbers(wanted) and column not in dict(column_roles(data))
    ]
    partitions = find_partitions(locations, needed_columns(data), numeric)
    with ThreadPoolExecutor(1 if locations[0].is_local else 16) as pool:
        footers = pool.map(partial(_read_footer, data=data, conditions=conditions), locations, partitions)
        filled = [footer for footer in footers if footer]
    if not filled and conditions:
        raise nothing_passes()
    if not filled:
        raise InputError(f"The files at {files[0].location.parent.shown()} have no rows. Check data.path.")
    first_file, first_types = filled[0]
    for file, types in filled:
        first, other = first_types.field(data.time).type, types.field(data.time).type
        if clock_of(first) != clock_of(other):
            raise InputError(
                f"The time column {data.time!r} is {first} in {first_file.location.shown()} but {other} in "
                f"{file.location.shown()}. Write it with one type and time zone in all files."
            )
    id_types = [(name, _common_type([types.field(name).type for _, types in filled])) for name in first_types.names]
    return Source(files, [part for part, _ in filled], pa.schema(id_types), selection)


def _has_numbers(wanted: ValueRange | list[FilterValue | None]) -> bool:
    values = [wanted.min, wanted.max] if isinstance(wanted, ValueRange) else wanted
    return any(isinstance(each, int | float) for each in values)


def clock_of(time_type: pa.DataType) -> tuple[bool, str | None]:
    """Whether times of this type are plain integers, and their time zone."""
    return pa.types.is_integer(time_type), getattr(time_type, "tz", None)


def unreadable(location: Location, error: Exception) -> Exception:
    if is_outage(error):
        return error
    return InputError(
        f"Cannot read {location.shown()} as parquet: {str(error).rstrip('. ')}. "
        "Write the file again, or leave it out of data.path."
    )


def _read_footer(
    location: Location, partition: Partition, data: DataSettings, conditions: Sequence[Condition]
) -> tuple[Part, pa.Schema] | None:
    """None if the file has no row to read. One that its folders' names rule out is not even opened."""
    for condition in conditions:
        if (
            condition.column in partition
            and not condition.passing(pa.repeat(partition[condition.column], 1))[0].as_py()
        ):
            return None

    def footer() -> tuple[pq.FileMetaData, pa.Schema]:
        with location.open() as file:
            return (parquet := pq.ParquetFile(file)).metadata, parquet.schema_arrow

    try:
        metadata, schema = patiently(footer)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(location, error) from None
    if not metadata.num_rows:
        return None
    partition = {column: value for column, value in partition.items() if column not in schema.names}
    schema = pa.schema([*schema, *((column, value.type) for column, value in partition.items())])
    filtered = [(column, "filters") for column in data.filters]
    id_types = check_schema(schema, data, location.shown(), filtered)
    groups = {number: metadata.row_group(number) for number in range(metadata.num_row_groups)}
    for condition in conditions:
        if condition.column not in partition:
            column = [metadata.schema.column(each).path for each in range(metadata.num_columns)].index(condition.column)
            kind = schema.field(condition.column).type
            groups = {
                n: group for n, group in groups.items() if condition.may_pass(group.column(column).statistics, kind)
            }
    rows = {number: group.num_rows for number, group in groups.items() if group.num_rows}
    return (Part(location, partition, rows), id_types) if rows else None


def check_schema(
    schema: pa.Schema, data: DataSettings, origin: str, other_roles: Sequence[tuple[str, str]] = ()
) -> pa.Schema:
    """Refuse columns that are missing or unfit for their role. Returns the types of the ids and the time."""
    for column, role in [*column_roles(data), *other_roles]:
        if column not in schema.names:
            advice = suggest(column, schema.names, "columns there")
            raise InputError(f"{origin} has no column {column!r}, which data.{role} names. {advice}")
        if schema.names.count(column) > 1:
            raise InputError(f"{origin} has two columns called {column!r}. Rename one.")
        if advice := _unfit(schema.field(column).type, role):
            raise InputError(
                f"The column {column!r} in {origin} is {schema.field(column).type}, but data.{role} {advice}"
            )
    if data.calendar and pa.types.is_integer(schema.field(data.time).type):
        raise InputError(
            f"data.calendar needs dates, but the time column {data.time!r} holds integers. "
            "Remove data.calendar, or use a date column."
        )
    return pa.schema([(name, schema.field(name).type) for name in [*data.group_ids, data.time]])


def _unfit(kind: pa.DataType, role: str) -> str:
    types = pa.types
    if role == "time":
        fits = types.is_integer(kind) or types.is_date(kind) or types.is_timestamp(kind)
        return "" if fits else "needs dates, timestamps or integers. Convert the column."
    if types.is_dictionary(kind):
        kind = kind.value_type
    if role not in NUMERIC_ROLES:
        return "needs one value a row. Leave the column out." if types.is_nested(kind) else ""
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null)
    if any(is_numeric(kind) for is_numeric in numeric):
        return ""
    other = f", or list it in data.{role.replace('reals', 'categoricals')}" if role in REAL_ROLES else ""
    return f"needs numbers. Convert the column{other}."


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    """A type that holds the values of all the files."""
    values = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types}
    try:
        schemas = [pa.schema([("id", kind)]) for kind in values]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        common = pa.timestamp("us") if all(map(pa.types.is_temporal, values)) else pa.string()
    # Files with different categories may together outgrow the narrow index of each.
    return pa.dictionary(pa.int32(), common) if all(map(pa.types.is_dictionary, types)) else common


def restore_type(column: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """An id column, which raypipe carries as text, in the type it had in the files."""
    if pa.types.is_dictionary(kind):
        return column.cast(kind.value_type).dictionary_encode()
    return column.cast(kind)
