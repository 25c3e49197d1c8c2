"""Sees whether the time is in several columns, such as year, month and day, and puts it together in the sample."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.guessing.clues import has_dates, split_words
from raypipe.guessing.ids import guess_ids
from raypipe.guessing.sample import Sample
from raypipe.job.data import unclaimed_name
from raypipe.sources.text.dates import looks_like_dates
from raypipe.sources.times.fiscal_labels import parse_label
from raypipe.sources.times.parts import join_time_parts, unit_of

# The finest time comes first.
_WHOLE_TIMES = (
    ("year", "month", "day", "hour", "minute"),
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "period"),
    ("year", "month"),
    ("year", "quarter"),
)
_NAMES_OF_A_WEEKDAY = (["day", "name"], ["week", "day"])


def with_joined_time(sample: Sample, parts: list[str], zone: str | None = None) -> tuple[Sample, str]:
    """Replace the parts by one column of text. Also return its name."""
    frame = sample.frame
    columns = {name: pa.chunked_array(pa.array(frame[name], from_pandas=True)).combine_chunks() for name in parts}
    joined = join_time_parts(columns, "the data", zone).dictionary_decode().to_pandas()
    name = unclaimed_name("time", list(frame))
    return replace(sample, frame=frame.drop(columns=parts).assign(**{name: joined.set_axis(frame.index)})), name


def find_parts_from_year(sample: Sample) -> list[str]:
    """Find a year and the smaller parts that make a time with it, if no column has dates of its own."""
    frame = sample.frame
    if any(has_dates(column) and column.nunique() > 1 for _, column in frame.items()):
        return []
    column_of_unit: dict[str | None, str] = {}
    for name in sorted(frame, key=len):
        if split_words(name) not in _NAMES_OF_A_WEEKDAY:
            column_of_unit.setdefault(unit_of(name), name)
    for units in _WHOLE_TIMES:
        parts = [column_of_unit[unit] for unit in units if unit in column_of_unit]
        if len(parts) == len(units) and _make_times(sample, parts):
            return parts
    return []


def find_clock_parts(sample: Sample, time: str, excluded: list[str]) -> list[str]:
    """Find an hour, and perhaps a minute, among the columns that tell the rows of one date apart."""
    if "hour" not in map(unit_of, sample.frame.columns.drop(time)) or not has_dates(sample.frame[time]):
        return []
    column_of_unit = {unit_of(name): name for name in guess_ids(sample, [time], excluded)[0]}
    if "hour" not in column_of_unit:
        return []
    parts = [time, *(column_of_unit[unit] for unit in ("hour", "minute") if unit in column_of_unit)]
    return parts if _make_times(sample, parts) else []


def _make_times(sample: Sample, parts: list[str]) -> bool:
    with suppress(InputError, pa.ArrowException):
        joined, name = with_joined_time(sample, parts)
        texts = joined.frame[name].dropna().drop_duplicates().sample(frac=1, random_state=0).tolist()
        return looks_like_dates(pa.array(texts, pa.string())) or (len(parts) == 2 and all(map(parse_label, texts)))
    return False
