"""Converts between the ways in which a user names a series and its ids, which raypipe carries as text."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from raypipe.errors import InputError

SeriesIds = tuple[str, ...]  # in the order of data.group_ids

MAX_NAMED_SERIES = 24


def parse_series(series: Any, group_ids: list[str]) -> list[SeriesIds]:
    """Read the argument `series` of `Run.plot`. None gives an empty list."""
    if series is None:
        return []
    if not group_ids:
        raise InputError("The run has a single series, without data.group_ids. Leave --series out.")
    is_one = isinstance(series, str | bytes | tuple | Mapping) or not isinstance(series, Iterable)
    named = list(dict.fromkeys(_parse_one(each, group_ids) for each in ([series] if is_one else series)))
    if not 1 <= len(named) <= MAX_NAMED_SERIES:
        raise InputError(
            f"{len(named):,} series are named, and a plot takes from 1 to {MAX_NAMED_SERIES}. "
            "Leave --series out to see the largest."
        )
    return named


def _parse_one(name: Any, group_ids: list[str]) -> SeriesIds:
    if isinstance(name, Mapping):
        values = [name[column] for column in group_ids] if set(name) == set(group_ids) else []
    elif isinstance(name, str) and len(group_ids) > 1:
        values = next(csv.reader([name]), [])
    else:
        values = list(name) if isinstance(name, tuple | list) else [name]
    if len(values) != len(group_ids):
        form = "one value" if len(group_ids) == 1 else "a value for each, with commas between them or as a tuple"
        raise InputError(
            f"{name!r} does not name a series, whose ids are {', '.join(group_ids)}. Give {form}. "
            "For several series, repeat --series, or in Python give a list."
        )
    return tuple(map(_as_text, values))


def _as_text(value: Any) -> str:
    """Spell a value as Arrow spells the ids in the files: 7.0 as 7, and True as true."""
    try:
        return str(pa.array([value], from_pandas=True).cast(pa.string())[0].as_py() or "")
    except pa.ArrowException:
        return str(value)


def format_ids(ids: SeriesIds) -> str:
    """Write a series' ids as `--series` takes them."""
    if len(ids) == 1:
        return ids[0]
    line = io.StringIO()
    csv.writer(line).writerow(ids)
    return line.getvalue().removesuffix("\r\n")


def ids_in(keys: pa.Table | pa.RecordBatch) -> list[SeriesIds]:
    """List the ids in each row of a table of series keys."""
    columns = [keys[name].to_pylist() for name in keys.column_names if name.startswith("label:")]
    return list(zip(*columns, strict=True)) if columns else [()] * len(keys)
