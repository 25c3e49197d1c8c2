"""Guesses how the data is arranged: its layout, its time column and its ids."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.guessing.clues import (
    DATE_WORDS,
    ID_WORDS,
    TARGET_WORDS,
    TIME_WORDS,
    find_likeliest_name,
    has_any_word,
    has_dates,
    has_fiscal_labels,
    has_only_integers,
    is_feature_name,
    split_words,
    strip_number,
)
from raypipe.guessing.ids import guess_ids
from raypipe.guessing.labels import holds_text
from raypipe.guessing.sample import Sample
from raypipe.job.data import Layout
from raypipe.sources.layouts.row_layout import header_numbers
from raypipe.sources.text.dates import looks_like_dates

_MIN_STEP_COLUMNS = 8
_MIN_FEATURES_OF_A_TABLE = 20
_MIN_AUTOCORRELATION_OF_A_SERIES = 0.5
_MIN_ROWS_PER_SERIES = 3


@dataclass(frozen=True)
class Structure:
    """Holds the guesses about how the data is arranged. All other guesses build on them."""

    layout: Layout
    time: str | None = None
    ids: list[str] = field(default_factory=list)
    step_columns: list[str] = field(default_factory=list)  # in the rows layout, one for each time step
    has_duplicates: bool = False  # whether a series has several rows for one time
    time_parts: list[str] = field(default_factory=list)  # the files' columns that the sample's time is made of


def guess_structure(sample: Sample, given: dict[str, Any], targets: list[str]) -> Structure:
    """Guess the layout, the time column and the ids. `given` has the settings under `data` that the user has fixed."""
    layout = given.get("layout")
    time = given["time"] if "time" in given else _find_time_column(sample, [*targets, *given.get("group_ids", [])])
    step_columns = _find_step_columns(sample)
    if layout == "rows" or (not layout and step_columns and time not in sample.frame):
        structure = _try_rows_layout(sample, given, step_columns)
        if structure:
            return structure

    value_columns = [name for name in sample.numeric_columns() if name != time]
    target = targets[0] if targets else find_likeliest_name(value_columns, TARGET_WORDS)
    if not layout and time is None and target and holds_text(sample, target):
        layout = "table"  # only a table's target may hold classes
    layout = layout or _guess_layout_before_ids(sample, time, value_columns, has_target=target is not None)
    if layout == "long" and time is None:
        raise InputError("No column looks like the time, which layout: long needs. Add data.time=COLUMN.")
    if layout == "wide":
        return Structure("wide", time, given.get("group_ids", []))
    if layout == "table":
        ids = [name for name in sample.frame if name != time and split_words(name)[-1:] == ["id"]]
        return Structure("table", time, given.get("group_ids", ids))

    ids, repeated_rows = _given_or_guessed_ids(sample, given, [str(time)], [] if target is None else [target])
    if not layout:
        has_one_row_per_time = not ids and not repeated_rows
        if has_one_row_per_time and _may_all_be_series(sample, value_columns):
            return Structure("wide", time)
        if _are_independent_rows(sample, ids, repeated_rows):
            return Structure("table", time)
    return Structure("long", time, ids, has_duplicates=repeated_rows > 0)


def find_time_like_ids(structure: Structure) -> list[str]:
    """List the ids that may really be a part of the time, such as the hour beside a date."""
    if structure.layout != "long":
        return []
    return [name for name in structure.ids if has_any_word(name, (*TIME_WORDS, "minute"))]


def _find_time_column(sample: Sample, excluded: Collection[str]) -> str | None:
    """Prefer a column of dates. Without one, take a column of integers that is named like a time."""
    frame = sample.frame.drop(columns=list(excluded), errors="ignore")
    candidates = [name for name, column in frame.items() if has_dates(column) and column.nunique() > 1]
    candidates = candidates or [name for name, column in frame.items() if has_fiscal_labels(column)]
    if candidates:
        named_like_a_date = find_likeliest_name(candidates, DATE_WORDS)
        if named_like_a_date:
            return named_like_a_date
    else:
        named_like_a_time = [name for name in frame if has_any_word(name, TIME_WORDS)]
        candidates = [
            name for name in named_like_a_time if has_only_integers(frame[name]) and frame[name].nunique() > 1
        ]
    return max(candidates, key=lambda name: frame[name].nunique(), default=None)


def _find_step_columns(sample: Sample) -> list[str]:
    """Find the numeric columns whose names are dates, or count up as d_1 and d_2 do. The last one sets the pattern."""
    numeric_columns = sample.numeric_columns()
    if not numeric_columns:
        return []
    last_column = numeric_columns[-1]
    if looks_like_dates(pa.array([last_column])):
        dated = [name for name in numeric_columns if looks_like_dates(pa.array([name]))]
        if len(dated) >= _MIN_STEP_COLUMNS:
            return dated
    prefix = strip_number(last_column)
    numbered = [name for name in numeric_columns if strip_number(name) == prefix and name != prefix]
    if len(numbered) >= _MIN_STEP_COLUMNS and not is_feature_name(numbered[0]) and header_numbers(numbered):
        return numbered
    return []


def _try_rows_layout(sample: Sample, given: dict[str, Any], step_columns: list[str]) -> Structure | None:
    """Take each row for a series. Return None if no ids tell all rows apart, unless the user chose this layout."""
    step_columns = step_columns or [name for name in sample.numeric_columns() if not has_any_word(name, ID_WORDS)]
    ids, repeated_rows = _given_or_guessed_ids(sample, given, [], step_columns)
    if not given.get("layout") and (not ids or repeated_rows):
        return None
    are_names_dates = bool(step_columns) and looks_like_dates(pa.array(step_columns))
    return Structure("rows", given.get("time", "date" if are_names_dates else None), ids, step_columns)


def _guess_layout_before_ids(
    sample: Sample, time: str | None, value_columns: list[str], has_target: bool
) -> Layout | None:
    """Return the layout if the columns alone show it, or None if it depends on the ids."""
    if sum(map(is_feature_name, value_columns)) >= _MIN_FEATURES_OF_A_TABLE:
        return "table"
    if time is not None:
        return None
    if len(value_columns) == 1:
        return "wide"
    frame = sample.frame
    may_be_series = not has_target and len(value_columns) == len(frame.columns)
    if may_be_series and frame[value_columns[0]].autocorr() > _MIN_AUTOCORRELATION_OF_A_SERIES:
        return "wide"
    return "table"


def _given_or_guessed_ids(
    sample: Sample, given: dict[str, Any], time_columns: list[str], excluded: list[str]
) -> tuple[list[str], int]:
    """Return the ids and the number of rows that they do not tell apart. The user's ids are trusted to leave none."""
    if "group_ids" in given:
        return given["group_ids"], 0
    return guess_ids(sample, time_columns, excluded)


def _may_all_be_series(sample: Sample, value_columns: list[str]) -> bool:
    """Tell whether there are several columns beside the time, all numeric, and none named like a target."""
    are_all_numeric = len(value_columns) == len(sample.frame.columns) - 1
    return are_all_numeric and len(value_columns) > 1 and not find_likeliest_name(value_columns, TARGET_WORDS)


def _are_independent_rows(sample: Sample, ids: list[str], repeated_rows: int) -> bool:
    """Tell whether the rows make no useful series: most repeat an id and a time, or the series are very short."""
    row_count = len(sample.frame)
    series_count = len(sample.frame.groupby(ids, dropna=False).size()) if ids else 1
    are_series_too_short = sample.is_whole and _MIN_ROWS_PER_SERIES * series_count > row_count
    return 2 * repeated_rows > row_count or are_series_too_short
