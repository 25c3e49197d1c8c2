"""Lists the columns that a job uses, and checks that a file's types suit them.

A column's *role* is the key under `data` that names it, such as `target` or `static_reals`. The columns that hold the
series of the wide and rows layouts have the role `values`. A column's *use* says how text in it is read.
"""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Literal

import pyarrow as pa

from raypipe.errors import InputError, suggest
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES, SERIES_ID, DataSettings, ValueRange
from raypipe.job.inputs import Inputs
from raypipe.job.labels import class_target
from raypipe.job.values import FilterValue
from raypipe.sources.text import is_text, values_type
from raypipe.sources.times.parser import is_date_or_timestamp

NUMERIC_ROLES = ("target", "weight", "features", *REAL_ROLES)
ColumnUse = Literal["time", "id", "label", "number", "as_stored"]

_Filter = ValueRange | list[FilterValue | None]
_PANDAS_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def column_roles(data: DataSettings) -> list[tuple[str, str]]:
    """List a (column, role) pair for each time that the job names a column.

    For the wide and rows layouts, these are the columns after melting to the long layout.
    """
    if data.layout == "table":
        named = [(data.time_name, "time")]
        named += [(target, "target") for target in data.targets]
    else:
        named = [(data.time_column, "time"), *((target, "target") for target in data.target_columns)]
    named.append((data.weight, "weight"))
    pairs = [(column, role) for column, role in named if column]
    for role in ("group_ids", *CATEGORICAL_ROLES, *REAL_ROLES, "categoricals", "features"):
        pairs += [(column, role) for column in getattr(data, role)]
    return pairs


def made_columns(data: DataSettings) -> list[str]:
    """List the columns that no file stores, because they come from melting, or from joining the parts of a time."""
    made = [SERIES_ID] if data.layout == "wide" else []
    if data.is_melted:
        made.append(data.target_column)
    if data.time_parts or data.layout == "rows" or (data.layout == "wide" and not data.time):
        made.append(data.time_column)
    return made


def stored_roles(data: DataSettings) -> dict[str, str]:
    """Map each column to be read from the files to its first role, leaving out those with the role `values`."""
    roles: dict[str, str] = {}
    for column, role in column_roles(data):
        roles.setdefault(column, role)
    for column in data.time_parts:
        roles.setdefault(column, "time")
    for column in data.filters:
        roles.setdefault(column, "filters")
    made = made_columns(data)
    return {column: role for column, role in roles.items() if column not in made}


def assign_use(names: Iterable[str], use: ColumnUse) -> dict[str, ColumnUse]:
    """Give all of these names the same use."""
    return dict.fromkeys(names, use)


def _filter_values(wanted: _Filter) -> list[FilterValue | None]:
    return [wanted.min, wanted.max] if isinstance(wanted, ValueRange) else wanted


def _use_for_filter(wanted: _Filter) -> ColumnUse:
    """Choose the use of a column that is only filtered by, from the types of the filter's values."""
    types = {type(value) for value in _filter_values(wanted)}
    if float in types or (int in types and isinstance(wanted, ValueRange)):
        return "number"
    return "label" if types & {int, bool} else "as_stored"


def column_uses(data: DataSettings) -> dict[str, ColumnUse]:
    """Decide how text is read in each stored column."""
    use_of_role: dict[str, ColumnUse] = {"time": "time", "group_ids": "id"}
    use_of_role |= assign_use((*CATEGORICAL_ROLES, "categoricals"), "label") | assign_use(NUMERIC_ROLES, "number")
    uses: dict[str, ColumnUse] = {}
    for name, role in stored_roles(data).items():
        uses[name] = _use_for_filter(data.filters[name]) if role == "filters" else use_of_role[role]
        if role == "time" and name in data.time_parts:
            uses[name] = _use_for_filter(data.filters[name]) if name in data.filters else "as_stored"
    for name in label_columns(data):
        if uses.get(name) == "number":
            uses[name] = "label"
    return uses


def date_filter_columns(data: DataSettings) -> list[str]:
    """List the columns whose only role is to be filtered by dates."""
    roles = stored_roles(data)
    return [name for name, wanted in data.filters.items() if roles.get(name) == "filters" and _is_date_filter(wanted)]


def _is_date_filter(wanted: _Filter) -> bool:
    if wanted == [None]:
        return False
    values = [value for value in _filter_values(wanted) if value is not None]
    return all(re.match(r"\d{4}-\d\d-\d\d", str(value)) for value in values)


def numeric_partition_columns(data: DataSettings) -> list[str]:
    """List the columns for which a folder name such as month=01 is read as a number."""
    roles = stored_roles(data)
    numeric_by_role = {name for name, role in column_roles(data) if role in (*NUMERIC_ROLES, "time")}
    numeric_by_role -= set(data.categoricals)
    names = []
    for name, use in column_uses(data).items():
        is_numeric_filter = roles[name] in ("filters", "time") and use != "as_stored"
        if name in numeric_by_role or is_numeric_filter:
            names.append(name)
    return names


def label_columns(data: DataSettings) -> list[str]:
    """List the columns that are carried as text: the group ids, then the categoricals other than the calendar's."""
    inputs = Inputs.of(data)
    categoricals = [name for name in inputs.categoricals if name not in inputs.calendar]
    return list(dict.fromkeys(data.group_ids + categoricals + data.categoricals))


def _natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts x2 before x10."""
    pieces = re.split(r"([0-9]+)", name)  # the digits are at the odd positions
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def free_columns(schema: pa.Schema, taken: Collection[str]) -> list[str]:
    """List the columns that have no role yet, in the file's order. An index that pandas wrote is left out."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])

    def is_index(name: str) -> bool:
        return bool(_PANDAS_INDEX_NAME.fullmatch(name)) or name in index_columns

    return [name for name in dict.fromkeys(schema.names) if name not in taken and not is_index(name)]


def is_pattern(name: str, columns: Collection[str] = ()) -> bool:
    """Tell whether a name in the job is a glob pattern. It is not if one of `columns` has exactly that name."""
    return name not in columns and bool(re.search(r"[*?]", name))


def expand_patterns(wanted: list[str], free: Collection[str]) -> list[str]:
    """Replace each pattern in `wanted` by the free columns that match it. An empty list stands for all of them."""
    ordered = sorted(free, key=_natural_sort_key)  # this order does not depend on how a file was written
    if not wanted:
        return list(dict.fromkeys(ordered))
    free_names = set(free)
    columns = []
    for entry in wanted:
        if is_pattern(entry, free_names):
            columns += [name for name in ordered if fnmatchcase(name, entry)]
        else:
            columns.append(entry)
    return list(dict.fromkeys(columns))


class MissingColumn(InputError):
    """Reports that a file lacks a column which a setting names. Callers can reword it from its fields."""

    def __init__(self, origin: str, column: str, setting: str, advice: str) -> None:
        super().__init__(f"{origin} has no column {column!r}, which {setting} names. {advice}")
        self.origin = origin
        self.column = column
        self.setting = setting
        self.advice = advice

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return MissingColumn, (self.origin, self.column, self.setting, self.advice)


def missing_column_error(origin: str, column: str, role: str, available: Collection[str]) -> MissingColumn:
    """Build the error for a missing column, with a suggestion from the available ones."""
    return MissingColumn(origin, column, f"data.{role}", suggest(column, available, "columns there"))


def advice_for_non_numeric(role: str, data: DataSettings) -> str:
    """Say how to change the job when a column with this role holds something other than numbers."""
    if role == "features":
        return "list it in data.categoricals if it holds labels, or list the features without it"
    if role == "target" and data.layout == "table" and not class_target(data):
        return "list it in data.categoricals too if it holds classes"
    if role == "values":
        advice = "list the columns that hold the series in data.target"
        if data.layout == "wide" and data.time is None:
            advice += ", or name it in data.time"
        return advice
    if role in REAL_ROLES:
        return f"list it in data.{role.replace('reals', 'categoricals')}"
    return "name another column"


def holds_numbers(kind: pa.DataType) -> bool:
    """Tell whether a column of this type can be used as numbers. Booleans can."""
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(values_type(kind)) for check in checks)


def require_suitable_type(column: str, stored: pa.DataType, role: str, data: DataSettings, origin: str) -> None:
    """Refuse a column whose type cannot serve its role. Text may hold anything, so it is checked as it is read."""
    dtype = values_type(stored)
    if is_text(dtype) or dtype == pa.null() or (is_date_or_timestamp(dtype) and column == data.time_name):
        return
    if (
        column in data.time_parts
        and role not in NUMERIC_ROLES
        and (is_date_or_timestamp(dtype) or pa.types.is_time(dtype))
    ):
        return
    if role == "time" and (dtype == pa.bool_() or not holds_numbers(dtype)):
        problem = "data.time needs dates, timestamps or integers. Name another column"
    elif role in (*NUMERIC_ROLES, "values") and not holds_numbers(dtype):
        meaning = "series" if data.layout == "wide" else "time step"
        subject = f"it would be a {meaning}, which" if role == "values" else f"data.{role}"
        problem = f"{subject} needs numbers. Convert the column, or {advice_for_non_numeric(role, data)}"
    elif pa.types.is_nested(dtype):
        problem = f"data.{role} needs one value a row. Leave the column out"
    else:
        return
    raise InputError(f"The column {column!r} in {origin} is {stored}, but {problem}.")
