"""Proposes an entry of `data.join` for a table that lies beside the data and has times."""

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
from raypipe.timeline.clock import DAY

_MAX_CATEGORIES = 1000
_CALENDAR_WORDS = (*TIME_WORDS, "weekday", "wday", "dow", "quarter", "yr", "wk", "wm", "d", "of", "id", "name")
_EVENT_WORDS = (
    *("promo", "promos", "promotion", "promotions", "onpromotion", "discount", "discounts", "markdown", "markdowns"),
    *("event", "events", "holiday", "holidays", "campaign", "campaigns"),
)
_PRICE_WORDS = ("price", "prices", "cost", "costs", "rate", "rates")
_END_WORDS = ("end", "to", "until")
_MIN_SHARE_OF_HORIZON = 0.97  # months differ in length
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


@dataclass(frozen=True)
class MainData:
    """Holds what a table is compared with."""

    sample: Sample
    structure: Structure
    target: str
    horizon: int
    reading: DataSettings


def guess_join(table: Sample, name: str, main: MainData) -> JoinGuess | str:
    """Guess how to join the table that has this file name, or return why it is left out."""
    structure = main.structure
    time = find_time_key(table, main.sample, structure)
    ids = [key for key in structure.ids if key in table.frame]
    taken = {fold_name(key) for key in [*main.sample.frame, *structure.time_parts, str(time)]}
    columns = [key for key, column in table.frame.items() if fold_name(key) not in taken and _is_input(key, column)]
    if time is None or not columns:
        return "it has no further input"
    if table.frame.duplicated([*ids, time]).any():
        return "it has several rows for one key"
    if any(key != time and has_any_word(key, _END_WORDS) and has_dates(table.frame[key]) for key in table.frame):
        return "its rows are ranges of dates, and a join needs a row for each day or for each change"
    try:
        times = parse_sample_times(table.frame[time], main.reading.model_copy(update={"time_format": None}), "").times
        main_times = parse_sample_times(main.sample.frame[structure.time], main.reading, "").times
    except InputError:
        return "its times cannot be read"

    step = _usual_distance(main_times, main.sample.frame, structure.ids)
    is_sparse = _usual_distance(times, table.frame, ids) > _MIN_DISTANCE_OF_CHANGES * step
    is_by_day = step < DAY and not (times % DAY).any() and _usual_distance(times, table.frame, ids) <= DAY
    numeric = [key for key in columns if key in table.numeric_columns()]
    has_prices = any(has_any_word(word, _PRICE_WORDS) for word in numeric)
    has_events = not numeric or (not has_prices and any(has_any_word(word, _EVENT_WORDS) for word in (name, *numeric)))
    keys = {key: key for key in ids} | {structure.time: time}
    entry: Settings = {"on": list(keys) if time == structure.time else keys}
    if has_events:
        entry |= {"fill_value": 0} if numeric else {}
    elif not is_by_day and (is_sparse or not times.isin(main_times).any()):
        entry["match"] = "as_of"

    # A table of events or changes shows by any later row that it holds plans. Any other must cover the horizon.
    steps_ahead = (times.max() - main_times[main.sample.frame[main.target].notna()].max()) / step
    has_plans = has_events or (is_sparse and has_prices)
    is_known = steps_ahead > (
        0 if has_plans else _MIN_SHARE_OF_HORIZON * main.horizon - (DAY / step if is_by_day else 0)
    )
    if is_sparse and not (has_plans or is_known or is_by_day):
        return "each of its rows may sum up steps that lie after the row's time"
    prefix = "time_varying_known" if is_known else "time_varying_unknown"
    labels = [key for key in columns if key not in numeric]
    return JoinGuess(entry, {f"{prefix}_reals": numeric, f"{prefix}_categoricals": labels})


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
