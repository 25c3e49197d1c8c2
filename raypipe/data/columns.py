"""The columns that a job uses, and whether a file's types suit them."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from raypipe.data.inputs import Inputs
from raypipe.errors import InputError, suggest
from raypipe.job_data import CATEGORICAL_ROLES, REAL_ROLES, SERIES_ID, DataSettings

NUMERIC_ROLES = ("target", "weight", "features", *REAL_ROLES)
_AN_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # as pandas writes one


def column_roles(data: DataSettings) -> list[tuple[str, str]]:
    """(column, job key) for each use of a column. For the wide layout, as its rows are once they are long."""
    if data.layout == "table":
        single = [(data.time, "time"), *((name, "target") for name in data.targets)]
    else:
        single = [(data.time_column, "time"), (data.target_column, "target")]
    listed = ("group_ids", *CATEGORICAL_ROLES, *REAL_ROLES, "features")
    named = [(column, role) for column, role in [*single, (data.weight, "weight")] if column]
    return named + [(column, role) for role in listed for column in getattr(data, role)]


def needed_columns(data: DataSettings) -> list[str]:
    """Of the files. For the wide layout, without the series' own."""
    columns = dict.fromkeys([*(column for column, _ in column_roles(data)), *data.filters])
    made = (SERIES_ID, data.target_column, None if data.time else data.time_column) if data.layout == "wide" else ()
    return [column for column in columns if column not in made]


def label_columns(data: DataSettings) -> list[str]:
    inputs = Inputs.of(data)
    categoricals = [name for name in inputs.categoricals if name not in inputs.calendar]
    return list(dict.fromkeys(data.group_ids + categoricals))


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", name))], name


def matching(schema: pa.Schema, wanted: list[str], taken: set[str], origin: str, key: str) -> list[str]:
    """Columns by name or by pattern; with none wanted, all. A pattern passes over those that have another role."""
    names, index = set(schema.names), (schema.pandas_metadata or {}).get("index_columns", [])
    free = [name for name in names - taken if not _AN_INDEX.fullmatch(name) and name not in index]
    free.sort(key=_in_natural_order)  # which does not depend on how a file was written
    found: dict[str, None] = {}
    for each in wanted or ["*"]:
        is_pattern = each not in names and re.search(r"[*?]", each)
        matches = [name for name in free if fnmatchcase(name, each)] if is_pattern else [each]
        if not matches and key == "features":
            advice = suggest(each, schema.names, "columns there")
            raise InputError(f"No free column of {origin} matches {each!r}, for data.{key}. {advice}")
        found |= dict.fromkeys(matches)
    return list(found)


def check_schema(
    schema: pa.Schema, data: DataSettings, origin: str, other_roles: Sequence[tuple[str, str]] = ()
) -> pa.Schema:
    """Refuse columns that are missing or unfit for their role. Returns the types of the ids and the time."""
    counts, roles = Counter(schema.names), column_roles(data)
    for column, role in [*roles, *other_roles]:
        if not counts[column]:
            advice = suggest(column, schema.names, "columns there")
            raise InputError(f"{origin} has no column {column!r}, which data.{role} names. {advice}")
        if counts[column] > 1:
            raise InputError(f"{origin} has two columns called {column!r}. Rename one.")
        if advice := unfit(schema.field(column).type, role):
            raise InputError(
                f"The column {column!r} in {origin} is {schema.field(column).type}, but data.{role} {advice}"
            )
    if data.calendar and pa.types.is_integer(schema.field(data.time).type):
        raise InputError(
            f"data.calendar needs dates, but the time column {data.time!r} holds integers. "
            "Remove data.calendar, or use a date column."
        )
    ids = [*data.group_ids, *(column for column, role in roles if role == "time")]
    return pa.schema([(name, schema.field(name).type) for name in ids])


def unfit(kind: pa.DataType, role: str) -> str:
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
    if role == "features":
        other = ", list the features without it, or make it one of data.group_ids"
    return f"needs numbers. Convert the column{other}."


def clock_of(id_types: pa.Schema, data: DataSettings) -> tuple[bool, str | None]:
    """Whether the times are plain integers, and their time zone."""
    kind = id_types.field(data.time).type if data.time else pa.int64()
    return pa.types.is_integer(kind), getattr(kind, "tz", None)


def common_type(types: list[pa.DataType]) -> pa.DataType:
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
