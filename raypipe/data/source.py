"""What the files tell without being read: whether the job's columns are there, their types and the row counts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from raypipe.data import wide
from raypipe.data.columns import (
    NUMERIC_ROLES,
    check_schema,
    clock_of,
    column_roles,
    common_type,
    label_columns,
    matching,
    needed_columns,
    unfit,
)
from raypipe.data.files import DataFile, find_files
from raypipe.data.filters import Condition, Selection
from raypipe.data.formats import Contents, format_called, unreadable
from raypipe.data.partitions import Partition, find_partitions
from raypipe.data.parts import Part
from raypipe.errors import InputError
from raypipe.job_data import DataSettings, ValueRange
from raypipe.job_values import FilterValue
from raypipe.outages import patiently
from raypipe.storage import Location


@dataclass(frozen=True)
class Source:
    data: DataSettings  # with a table's features listed by name
    files: list[DataFile]  # all that data.path names
    parts: list[Part]
    id_types: pa.Schema  # the group ids and the time, as outputs give them back
    selection: Selection
    is_counted: bool = True

    @property
    def rows(self) -> int:
        """Before any filter is applied to single rows, and with the empty cells of wide files."""
        return sum(part.rows for part in self.parts)

    @property
    def clock(self) -> tuple[bool, str | None]:
        return clock_of(self.id_types, self.data)

    @property
    def may_shrink(self) -> bool:
        return bool(self.selection.conditions) or self.data.layout == "wide"

    def describe_rows(self) -> str:
        return f"{'about ' if not self.is_counted else 'up to ' * self.may_shrink}{self.rows:,} rows"


@dataclass(frozen=True)
class _Found:
    part: Part
    id_types: pa.Schema
    features: list[str]
    is_counted: bool
    some_columns: list[str]


def nothing_passes() -> InputError:
    return InputError("No row passes data.start, data.end and data.filters. Check their values, or remove them.")


def inspect_source(data: DataSettings, selection: Selection, ignored: Sequence[Location] = ()) -> Source:
    files = find_files(data.paths, ignored)
    locations, conditions, roles = [file.location for file in files], selection.conditions, column_roles(data)
    numeric = [column for column, role in roles if role in NUMERIC_ROLES or role == "time"]
    numeric += [column for column, wanted in data.filters.items() if _has_numbers(wanted) and column not in dict(roles)]
    partitions = find_partitions(locations, needed_columns(data), numeric)
    with ThreadPoolExecutor(1 if locations[0].is_local else 16) as pool:
        filled = list(filter(None, pool.map(partial(_inspect, data=data, conditions=conditions), files, partitions)))
    if not filled and conditions:
        raise nothing_passes()
    if not filled:
        raise InputError(f"The files at {files[0].location.parent.shown()} have no rows. Check data.path.")
    first, parts = filled[0], [each.part for each in filled]
    for other in filled:
        _require_alike(first, other, data)
    id_types = [
        (name, common_type([each.id_types.field(name).type for each in filled])) for name in first.id_types.names
    ]
    return Source(
        data.model_copy(update={"features": first.features}),
        files,
        wide.with_ids(parts, data, first.some_columns) if data.layout == "wide" else parts,
        pa.schema(id_types),
        selection,
        all(each.is_counted for each in filled),
    )


def _require_alike(first: _Found, other: _Found, data: DataSettings) -> None:
    here, there = first.part.location, other.part.location
    if clock_of(first.id_types, data) != clock_of(other.id_types, data):
        raise InputError(
            f"The time column {data.time!r} is {first.id_types.field(data.time).type} in {here.shown()} but "
            f"{other.id_types.field(data.time).type} in {there.shown()}. "
            "Write it with one type and time zone in all files."
        )
    if first.features != other.features:
        raise InputError(
            f"The feature {min(set(first.features) ^ set(other.features))!r} is in only one of {here.shown()} and "
            f"{there.shown()}. Add it to the other, or list data.features without it."
        )


def _has_numbers(wanted: ValueRange | list[FilterValue | None]) -> bool:
    values = [wanted.min, wanted.max] if isinstance(wanted, ValueRange) else wanted
    return any(isinstance(each, int | float) for each in values)


def _inspect(
    file: DataFile, partition: Partition, data: DataSettings, conditions: Sequence[Condition]
) -> _Found | None:
    """None if the file has no row to read. One that its folders' names rule out is not even opened."""
    in_folders = [each for each in conditions if each.column in partition]
    if not all(each.passing(pa.repeat(partition[each.column], 1))[0].as_py() for each in in_folders):
        return None
    reader, origin = format_called(file.format), file.location.shown()
    labels = [name for name in label_columns(data) if name in needed_columns(data) and name != data.time]
    try:
        contents = patiently(lambda: reader.describe(file.location, labels))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise unreadable(file.location, file.format, error) from None
    if not any(contents.row_groups.values()):
        return None
    stored = set(contents.schema.names)
    partition = {column: value for column, value in partition.items() if column not in stored}
    schema = pa.schema([*contents.schema, *((column, value.type) for column, value in partition.items())])
    bands = []
    if data.layout == "table":
        taken = {column for column, role in column_roles(data) if role != "features"}
        taken |= {name for name in data.filters if name in stored and unfit(schema.field(name).type, "features")}
        data = data.model_copy(update={"features": matching(contents.schema, data.features, taken, origin, "features")})
    elif data.layout == "wide":
        bands, schema = wide.series_bands(contents, data, origin), wide.long_schema(schema, data)
    id_types = check_schema(schema, data, origin, [(column, "filters") for column in data.filters])
    part = Part(file.location, file.format, partition, _groups_to_read(contents, conditions, data), bands)
    if shared := needed_columns(data):
        _require_one_length(contents, [*shared, *part.series], origin)
    return (
        _Found(part, id_types, data.features, contents.is_counted, contents.schema.names[:30])
        if part.row_groups
        else None
    )


def _groups_to_read(contents: Contents, conditions: Sequence[Condition], data: DataSettings) -> dict[int, int]:
    schema, groups = contents.schema, {number: rows for number, rows in contents.row_groups.items() if rows}
    for each in conditions if data.time or data.layout != "wide" else ():  # positions count the rows left out too
        if each.column in schema.names and each.column in needed_columns(data):
            kind = schema.field(each.column).type
            groups = {n: rows for n, rows in groups.items() if each.may_pass(contents.statistics(n, each.column), kind)}
    return groups


def _require_one_length(contents: Contents, columns: list[str], origin: str) -> None:
    if len(by_length := {contents.lengths[name]: name for name in columns if name in contents.lengths}) > 1:
        (rows, column), (other_rows, other), *_ = by_length.items()
        raise InputError(
            f"In {origin}, {column!r} has {rows:,} values and {other!r} has {other_rows:,}, so they do not make rows. "
            "Name the columns to use in data.features or data.target."
        )
