"""Proposes an entry of `data.join` for a table that lies beside the data and has times."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raypipe.errors import InputError
from raypipe.guessing.clues import DATE_WORDS, TIME_WORDS, find_likeliest_name, has_any_word, has_dates, split_words
from raypipe.guessing.job_yaml import Settings
from raypipe.guessing.sample import Sample
from raypipe.guessing.sample_times import parse_sample_times
from raypipe.guessing.structure import Structure
from raypipe.job.data import DataSettings
from raypipe.sources.column_names import fold_name

_MAX_CATEGORIES = 1000
_CALENDAR_WORDS = (*TIME_WORDS, "weekday", "wday", "dow", "quarter", "yr", "wk", "wm", "d", "of", "id", "name")
_EVENT_WORDS = ("promo", "promotion", "onpromotion", "discount", "markdown", "event", "holiday", "campaign", "flag")
_MIN_DISTANCE_OF_CHANGES = 1.5  # times that of the data's rows


@dataclass(frozen=True)
class JoinGuess:
    """Holds a table's entry without its path, and the roles of its columns."""

    entry: Settings
    roles: dict[str, list[str]]


def find_time_key(table: Sample, main: Sample, structure: Structure) -> str | None:
    """Name the table's column that stands for the data's time."""
    if structure.time in table.frame:
        return structure.time
    if structure.time is None or not has_dates(main.frame[structure.time]):
        return None
    candidates = [name for name, column in table.frame.items() if has_dates(column)]
    return find_likeliest_name(candidates, DATE_WORDS) or next(iter(candidates), None)


def guess_join(table: Sample, main: Sample, structure: Structure, target: str, data: DataSettings) -> JoinGuess | None:
    """Guess how to join a table. Return None if it has no time, has a key twice, or gives nothing new."""
    time = find_time_key(table, main, structure)
    ids = [name for name in structure.ids if name in table.frame]
    if time is None or table.frame.duplicated([*ids, time]).any():
        return None
    taken = {fold_name(name) for name in [*main.frame, *structure.time_parts, time]}
    columns = [name for name, column in table.frame.items() if fold_name(name) not in taken and _is_input(name, column)]
    numeric = [name for name in columns if name in table.numeric_columns()]
    with suppress(InputError):
        table_times = parse_sample_times(table.frame[time], data.model_copy(update={"time_format": None}), "").times
        main_times = parse_sample_times(main.frame[structure.time], data, "").times
        if not columns or table_times.empty:
            return None
        entry: Settings = {
            "on": [*ids, time] if time == structure.time else {key: key for key in ids} | {structure.time: time}
        }
        is_sparse = _usual_distance(table_times, table.frame, ids) > _MIN_DISTANCE_OF_CHANGES * _usual_distance(
            main_times, main.frame, structure.ids
        )
        if numeric and all(has_any_word(name, _EVENT_WORDS) for name in numeric):
            entry["fill_value"] = 0
        elif numeric and is_sparse:
            entry["match"] = "as_of"
        is_known = table_times.max() > main_times[main.frame[target].notna()].max()
        prefix = "time_varying_known" if is_known else "time_varying_unknown"
        labels = [name for name in columns if name not in numeric]
        return JoinGuess(entry, {f"{prefix}_reals": numeric, f"{prefix}_categoricals": labels})
    return None


def _is_input(name: str, column: pd.Series) -> bool:
    """Leave out other times, the parts of a date, which `data.calendar` gives, and free text."""
    words = split_words(name)
    if has_dates(column) or not column.notna().any() or (words and set(words) <= set(_CALENDAR_WORDS) - {"name"}):
        return False
    return pd.api.types.is_numeric_dtype(column) or column.nunique() <= _MAX_CATEGORIES


def _usual_distance(times: pd.Series, frame: pd.DataFrame, ids: list[str]) -> float:
    """Measure the median time between the rows of one key. It is infinite if no key has two."""
    times = times.sort_values()
    keys = [frame[name][times.index] for name in ids] or [np.zeros(len(times))]
    distances = times.groupby(keys, dropna=False).diff().dropna()
    return float(distances.median()) if len(distances) else np.inf
