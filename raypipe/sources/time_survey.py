"""Samples enough of the files' times to know their format, and the one type in which outputs give them back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.columns import assign_use
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings
from raypipe.sources.formats import CsvHints
from raypipe.sources.id_types import common_type, time_field_with
from raypipe.sources.text import is_text, values_type
from raypipe.sources.tidy import stored_batches
from raypipe.sources.times.choice import decide_time_parser, may_be_packed
from raypipe.sources.times.fiscal_labels import format_labels
from raypipe.sources.times.parser import TimeParser, TimeSample, is_date_or_timestamp
from raypipe.sources.times.parts import join_time_parts
from raypipe.timeline.clock import DAY

TimedPart = tuple[Part, pa.DataType]  # a part, and the stored type of its time column

_FILES_SAMPLED = 8
_ROWS_PER_SAMPLE = 1 << 16


def find_time_parser(
    data: DataSettings,
    hints: CsvHints,
    timed_parts: Sequence[TimedPart],
    from_names: list[TimeSample],
    trained: str | None,
) -> TimeParser:
    """Choose the parser for the time column by sampling the files.

    `from_names` holds the times in the names of folders or columns.
    """
    period = _common_period(data, timed_parts)
    if period:
        return TimeParser(data.time_column, data.time_zone, "period", period=period)
    parts = [part for part, stored in timed_parts if _needs_sampling(part, stored, data)]
    samples = from_names + _sample_times(parts, data, hints)
    parser = decide_time_parser(data, samples, _read_times(parts, data, hints), trained)
    if parser.has_labels and any(is_date_or_timestamp(stored) for _, stored in timed_parts):
        raise InputError(f"data.time_format is fiscal, but the column {data.time_column!r} has dates. Remove it.")
    return replace(parser, naive_is_utc=True) if _has_int96_in_utc(data, hints, timed_parts) else parser


def _common_period(data: DataSettings, timed_parts: Sequence[TimedPart]) -> str | None:
    """Return the frequency of the files that store pandas periods. All files with numbers must store the same."""
    if data.reading_version < 3 or data.time_format == "integer" or str(data.frequency).isdigit():
        return None
    with_numbers = [part for part, stored in timed_parts if pa.types.is_integer(values_type(stored))]
    file_of_period = {part.column_formats.time_period: part.location.shown() for part in with_numbers}
    if len(file_of_period) > 1:
        first, second, *_ = (
            f"{f'periods of {period}' if period else 'integers'} in {file}" for period, file in file_of_period.items()
        )
        raise InputError(f"The time column {data.time_column!r} has {first}, but {second}. Write it in one way.")
    return next(iter(file_of_period), None)


def _has_int96_in_utc(data: DataSettings, hints: CsvHints, timed_parts: Sequence[TimedPart]) -> bool:
    """Tell whether the times without a zone are Spark's, which are in UTC. Times that are all midnight are dates."""
    int96_parts = [part for part, _ in timed_parts if part.column_formats.has_int96_times]
    if not int96_parts or not data.time_zone or data.time_format or data.reading_version < 3:
        return False
    samples = [times.cast(pa.int64()).drop_null() for _, times in _sample_times(int96_parts, data, hints)]
    if not any((times.to_numpy() % DAY).any() for times in samples):
        return False
    for part, stored in timed_parts:
        if not part.column_formats.has_int96_times and not getattr(values_type(stored), "tz", None):
            raise InputError(
                f"The time column {data.time_column!r} is INT96 in {int96_parts[0].location.shown()}, which Spark "
                f"writes in UTC, and has no zone in {part.location.shown()}. Set data.time_format to utc or to local "
                "if that holds for all files, or write them in one way."
            )
    return True


def are_times_naive(parser: TimeParser, timed_parts: Sequence[TimedPart]) -> bool:
    """Tell whether nothing says which zone the stored times are in, so that they are taken as local."""
    is_int96 = parser.zone is None and any(part.column_formats.has_int96_times for part, _ in timed_parts)
    has_zone = any(getattr(values_type(stored), "tz", None) for _, stored in timed_parts)
    return not (has_zone or is_int96 or parser.naive_is_utc or parser.has_offsets)


def _needs_sampling(part: Part, stored: pa.DataType, data: DataSettings) -> bool:
    """Tell whether a part's times may be text or packed dates. A Zarr chunk of numbers is not decoded to find out."""
    if data.time_column in part.partition or is_date_or_timestamp(stored):
        return False
    return is_text(stored) or ((may_be_packed(data) or data.time_format == "fiscal") and part.format != "zarr")


def _sample_times(parts: list[Part], data: DataSettings, hints: CsvHints) -> list[TimeSample]:
    """Read the first batch of the first and of the last row group, in a few evenly spread parts."""
    if not parts:
        return []
    samples: list[TimeSample] = []
    for index in np.unique(np.linspace(0, len(parts) - 1, _FILES_SAMPLED).astype(int)):
        part = parts[index]
        groups = list(part.row_groups)
        first_and_last = [groups[0], groups[-1]] if len(groups) > 1 else groups
        for group in first_and_last:
            one_group = replace(part, row_groups={group: part.row_groups[group]})
            samples += islice(_read_times([one_group], data, hints), 1)
    return samples


def _read_times(parts: list[Part], data: DataSettings, hints: CsvHints) -> Iterator[TimeSample]:
    uses = assign_use(data.time_parts or [data.time_column], "time")
    for part in parts:
        origin = part.location.shown()
        for batch in stored_batches(part, uses, hints, _ROWS_PER_SAMPLE, Findings()):
            if data.time_parts:
                yield (
                    origin,
                    join_time_parts({name: batch[name] for name in data.time_parts}, origin, data.time_zone).dictionary,
                )
            else:
                yield origin, batch.column(0)


def clock_of(kind: pa.DataType) -> tuple[bool, str | None]:
    """Return whether times of this type are plain integers, and their time zone."""
    return pa.types.is_integer(kind), getattr(kind, "tz", None)


def common_time_type(parser: TimeParser, timed_parts: Iterable[TimedPart]) -> pa.DataType:
    """Choose one type for the parsed times of all files. Refuse a mix of integers and dates, or of time zones."""
    part_of_stored_type = {stored: part for part, stored in timed_parts if stored != pa.null()}
    file_of_type = {parser.parsed_type(stored): part.location.shown() for stored, part in part_of_stored_type.items()}
    type_of_clock = {clock_of(dtype): dtype for dtype in file_of_type}
    if len(type_of_clock) > 1:
        first, second, *_ = type_of_clock.values()
        if any(is_integer for is_integer, _ in type_of_clock):
            fix = "Set data.time_format to the integers' form, such as yyyymmdd, or write it with one type in all files"
        else:
            fix = "Set data.time_zone to the one that all are to be in"
        raise InputError(
            f"The time column {parser.column!r} is {first} in {file_of_type[first]} "
            f"but {second} in {file_of_type[second]}. {fix}."
        )
    return common_type(list(file_of_type) or [parser.parsed_type(pa.null())])


def time_field(parser: TimeParser, timed_parts: Sequence[TimedPart], common: pa.DataType) -> pa.Field:
    """Return the field in which outputs give back the time: in the files' own form if they share one."""
    stored_types = {values_type(stored) for _, stored in timed_parts}
    if any(map(is_date_or_timestamp, stored_types)):
        return pa.field(parser.column, common)
    if parser.period:
        return time_field_with("period", parser.period, parser.column, common)
    if not parser.packing and not parser.has_labels:
        return pa.field(parser.column, common)
    integer_types = list(stored_types) if all(map(pa.types.is_integer, stored_types)) else [pa.int64()]
    if parser.packing:
        return time_field_with("packing", parser.packing, parser.column, common_type(integer_types))
    is_number = format_labels(pa.array([202401]), parser.label_template)[0].as_py().isdecimal()
    dtype = common_type(integer_types) if is_number else pa.string()
    return time_field_with("label", parser.label_template, parser.column, dtype)
