"""Guesses the id columns, which tell one series from another."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from raypipe.errors import InputError
from raypipe.guessing.clues import ID_WORDS, TIME_WORDS, has_any_word, has_dates, has_only_integers, split_words
from raypipe.guessing.sample import Sample
from raypipe.guessing.sample_times import parse_sample_times
from raypipe.job.data import DataSettings
from raypipe.job.opening_times import WEEKDAYS

_MAX_CANDIDATES = 40
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TEXT_SCORE = 2
_ID_NAME_SCORE = 1
# A quantity can tell a few repeated rows apart by chance. It is no id if this share stays distinct without it.
_MIN_SHARE_DISTINCT_WITHOUT_QUANTITY = 0.95
_CYCLE_WORDS = (*TIME_WORDS, "weekday", "dow", "wday", "quarter", "season", "shift")
_EVEN_TOLERANCE = 0.12  # months have 28 to 31 days
_MIN_ROWS_PER_SERIES = 3
_MIN_SHARE_EVEN = 0.8


def guess_ids(sample: Sample, time_columns: list[str], excluded: Collection[str]) -> tuple[list[str], int]:
    """Find few columns that tell the rows apart, together with the time column if there is one.

    It starts with all candidates, and drops each that is not needed, the least likely first. It returns the ids, and
    the number of rows that still repeat an earlier row's ids and time.
    """
    frame = sample.frame
    scores = _score_candidates(sample, {*time_columns, *excluded})
    ids = sorted(scores, key=lambda name: -scores[name])[:_MAX_CANDIDATES]
    # For each column, [row]: its distinct values, numbered from 0.
    codes = {name: pd.factorize(frame[name], use_na_sentinel=False)[0] for name in [*ids, *time_columns]}
    if time_columns:
        # A column with a new value in most rows numbers the rows, and not the series.
        ids = [name for name in ids if 2 * codes[name].max() < len(frame)]

    def count_distinct_rows(names: list[str]) -> int:
        hashes = np.zeros(len(frame), np.uint64)  # [row]
        for name in [*names, *time_columns]:
            hashes = (hashes + codes[name].astype(np.uint64)) * _HASH_MULTIPLIER
        return len(pd.unique(hashes))

    distinct_rows = count_distinct_rows(ids)
    for name in ids[::-1]:
        is_constant = not codes[name].any()
        if is_constant and not sample.is_whole and has_any_word(name, ID_WORDS):
            continue  # it may vary outside the sample: a part of the data may have only one store
        other_ids = [other for other in ids if other != name]
        distinct_without = count_distinct_rows(other_ids)
        min_share = 1 if scores[name] else _MIN_SHARE_DISTINCT_WITHOUT_QUANTITY
        if distinct_without >= distinct_rows * min_share and not _parts_series(frame, name, other_ids, time_columns):
            ids = other_ids
            distinct_rows = distinct_without
    return [name for name in frame if name in ids], len(frame) - distinct_rows


def _parts_series(frame: pd.DataFrame, name: str, other_ids: list[str], time_columns: list[str]) -> bool:
    """Tell whether a column is an id although no two of its values share a time.

    So it is with a store that opened after another closed, and with stores that report on different weekdays.
    """
    column = frame[name]
    series_with = len(frame[[*other_ids, name]].drop_duplicates())
    series_without = len(frame[other_ids].drop_duplicates()) if other_ids else 1
    if not time_columns or series_with == series_without or _MIN_ROWS_PER_SERIES * series_with > len(frame):
        return False
    words = set(split_words(name))
    if words and words <= set(ID_WORDS) and words != {"code"}:  # such as store_id, but not campaign_id
        return True
    is_named_like_an_id = has_any_word(name, ID_WORDS)
    may_be_an_id = is_named_like_an_id or not (pd.api.types.is_numeric_dtype(column) or _names_days(column))
    if not may_be_an_id or has_any_word(name, _CYCLE_WORDS):
        return False

    # The values must take turns, each at even intervals.
    times = _as_numbers(frame[time_columns[0]]).dropna().sort_values()
    keys = [frame[other][times.index] for other in other_ids] or [np.zeros(len(times))]
    together = times.groupby(keys, dropna=False).diff().dropna()
    apart = times.groupby([*keys, column[times.index]], dropna=False).diff().dropna()
    if not len(apart) or apart.median() <= 1.5 * together.median():
        return False
    return _is_even(apart) and (is_named_like_an_id or not _is_even(together))


def _names_days(column: pd.Series) -> bool:
    return bool(column.dropna().astype(str).str[:3].str.title().isin(WEEKDAYS).all())


def _as_numbers(times: pd.Series) -> pd.Series:
    """Convert times to numbers whose differences can be compared. Those that cannot be read are missing."""
    if pd.api.types.is_numeric_dtype(times) and not has_dates(times):
        return times
    data = DataSettings(path=".", layout="wide", time=str(times.name))
    try:
        return parse_sample_times(times, data, "").times
    except InputError:  # this is reported when the calendar is guessed
        return pd.Series(dtype=float)


def _is_even(distances: pd.Series) -> bool:
    usual = distances.median()
    return bool(((distances - usual).abs() <= _EVEN_TOLERANCE * usual).mean() >= _MIN_SHARE_EVEN)


def _score_candidates(sample: Sample, excluded: Collection[str]) -> dict[str, int]:
    """Score each column that may be an id. A higher score is likelier, and a column of fractions is no candidate."""
    numeric_columns = set(sample.numeric_columns())
    scores = {}
    for name, column in sample.frame.items():
        is_numeric = name in numeric_columns
        if name in excluded or (is_numeric and not has_only_integers(column)):
            continue
        scores[name] = 0
        if not is_numeric and not has_dates(column):
            scores[name] += _TEXT_SCORE
        if has_any_word(name, ID_WORDS):
            scores[name] += _ID_NAME_SCORE
    return scores
