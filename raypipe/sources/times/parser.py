"""Parses the time column. Its format is decided once for all files, and then every value must fit that format.

A *wall time* is what a local clock shows, in microseconds since 1970. An *offset* is its distance from UTC, in
microseconds, and NaN where the text gives none. A *packed* time is a date written as one integer, such as 20240131.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.job.reading import with_weekday
from raypipe.sources.text import (
    clean_text,
    decode_dictionary,
    first_example_where,
    is_text,
    matches_fully,
    null_where,
    values_type,
)
from raypipe.sources.text.dates import DATE_ORDERS, DateOrder, NotADateError, SplitTimes
from raypipe.sources.text.packed import PACKINGS, unpack_times
from raypipe.sources.times import fiscal_labels
from raypipe.sources.times.date_order import depends_on_order
from raypipe.sources.times.periods import period_starts, start_of_period
from raypipe.timeline.clock import DAY, to_instants, to_wall_times
from raypipe.timeline.fiscal import LabelForm

TimeSample = tuple[str, pa.Array]  # where some stored times come from, for messages, and those times

_Value = TypeVar("_Value")
INTEGER_TEXT = r"-?\d{1,18}(\.0+)?"
_MICROSECONDS_PER_SECOND = 1e6
_PERIOD_WITHOUT_DAY = r"\d{4}(-\d\d?|-?Q\d)?"


def is_date_or_timestamp(kind: pa.DataType) -> bool:
    """Tell whether a type holds dates or timestamps, which need no parsing."""
    return bool(pa.types.is_date(values_type(kind)) or pa.types.is_timestamp(values_type(kind)))


@dataclass(frozen=True)
class TimeParser:
    """Converts stored times to integers, dates or timestamps, and refuses those that do not fit the format."""

    column: str
    zone: str | None = None  # data.time_zone
    # The format of files whose times are not native: "integer", "iso", "fiscal", "period", one of DATE_ORDERS or
    # PACKINGS, or a pattern.
    time_format: str = "integer"
    naive_is_utc: bool = False
    # Text with an offset becomes UTC. But if all of it has one `time_of_day`, it becomes that local time.
    has_offsets: bool = False
    time_of_day: int | None = None
    needs_zone: bool = False  # any offset but 0 is refused without a zone
    period: str = ""  # pandas' frequency, for the format "period"
    label_template: str = fiscal_labels.PLAIN_TEMPLATE  # how the files spell labels, for the format "fiscal"
    ignores_weeks: bool = False  # in a pattern without a weekday, as data.reading_version 1 and 2 do

    @property
    def has_labels(self) -> bool:
        """Tell whether the times are fiscal labels, which become integers."""
        return self.time_format == "fiscal"

    @property
    def labels(self) -> LabelForm | None:
        """Describe the fiscal labels, if the times are such."""
        return LabelForm(fiscal_labels.count_periods(self.label_template)) if self.has_labels else None

    @property
    def packing(self) -> str | None:
        """Return the form, such as yyyymmdd, in which integers stand for dates, or None if they do not."""
        return self.time_format if self.time_format in PACKINGS else None

    def unpack(self, value: _Value) -> _Value | str | int:
        """Turn a time in the job that is written like the column's into ISO text, or a label into its integer."""
        text = str(value)
        if self.has_labels:
            return fiscal_labels.parse_label(text) or value
        if self.period and re.fullmatch(_PERIOD_WITHOUT_DAY, text):
            with suppress(ValueError):
                return start_of_period(text, self.period)
        if self.packing and text.isdecimal() and len(text) == len(self.packing):
            with suppress(NotADateError):
                moment = unpack_times(np.array([int(text)]), self.packing).astype("M8[us]")[0]
                return str(moment.astype("M8[s]" if "hh" in self.packing else "M8[D]"))
        return value

    def parsed_type(self, stored: pa.DataType) -> pa.DataType:
        """Return the type that `read` gives for a column of this type."""
        if is_date_or_timestamp(stored):
            return pa.timestamp("us", self.zone) if self.zone else values_type(stored)
        if self.has_labels:
            return pa.int64()
        if self.time_format == "integer":
            return values_type(stored) if pa.types.is_integer(values_type(stored)) else pa.int64()
        if self.zone:
            return pa.timestamp("us", self.zone)
        becomes_utc = self.has_offsets and self.time_of_day is None
        return pa.timestamp("us", "UTC" if becomes_utc else None)

    def read(self, column: pa.Array, origin: str) -> pa.Array:
        """Parse a column of stored times. `origin` says where it comes from, for messages."""
        dtype = self.parsed_type(column.type)
        column = decode_dictionary(column)
        if column.type == dtype and (is_date_or_timestamp(dtype) or not self.has_labels):
            return column
        if is_date_or_timestamp(column.type):
            if self.naive_is_utc or getattr(column.type, "tz", None):
                return column.cast(dtype, safe=False)
            column = column.cast(pa.timestamp("us"), safe=False)
        elif is_text(column.type):
            column = clean_text(column)
        encoded = column.dictionary_encode()  # so that each distinct value is parsed once
        try:
            return self._parse(encoded.dictionary, origin).cast(dtype).take(encoded.indices)
        except NotADateError as error:
            self._refuse(str(error), origin)

    def _parse(self, values: pa.Array, origin: str) -> pa.Array:
        if is_date_or_timestamp(values.type) or not len(values):
            wall_times = values.cast(pa.int64()).to_numpy()
            offsets = _no_offsets(values)
        elif self.time_format == "integer":
            return parse_integers(values)
        elif self.has_labels:
            return fiscal_labels.parse_labels(values)
        elif self.period and pa.types.is_integer(values.type):
            wall_times, offsets = period_starts(values.to_numpy(), self.period), _no_offsets(values)
        elif "%" in self.time_format:
            wall_times, offsets = parse_by_pattern(values.cast(pa.string()), self.time_format, self.ignores_weeks)
        else:
            wall_times, offsets = self._parse_dates(values)
        return pa.array(self._apply_zone(wall_times, offsets, values, origin))

    def _parse_dates(self, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the wall times and offsets of packed times, ISO text, or text in one of ORDERS."""
        if self.packing and (not is_text(values.type) or pc.all(matches_fully(values, INTEGER_TEXT)).as_py()):
            integers = parse_integers(values).fill_null(0).to_numpy()
            return unpack_times(integers, self.packing), _no_offsets(values)
        text = values.cast(pa.string())
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy(), _no_offsets(values)
        times = SplitTimes.of(text)
        if self.time_format not in DATE_ORDERS:  # nothing has decided an order, so no date may depend on one
            for date in times.dates.dictionary.to_pylist():
                if depends_on_order(date):
                    raise NotADateError(date)
        order: DateOrder = next((order for order in DATE_ORDERS if order == self.time_format), "day_first")
        return times.wall_times(order), times.offsets

    def _apply_zone(self, wall_times: np.ndarray, offsets: np.ndarray, values: pa.Array, origin: str) -> np.ndarray:
        """Combine wall times with their offsets or the job's zone. `values` are the stored times, for messages."""

        def refuse_any(is_wrong: np.ndarray, problem: str) -> None:
            if is_wrong.any():
                example = f"{values[int(np.argmax(is_wrong))]}"
                raise InputError(f"The time column {self.column!r} in {origin} has {example!r}, {problem}.")

        has_offset = ~np.isnan(offsets)
        utc = wall_times - np.nan_to_num(offsets).astype(np.int64)
        if self.zone:
            if self.naive_is_utc:
                return utc
            utc_by_zone = to_instants(wall_times, self.zone)
            is_skipped = ~has_offset & (to_wall_times(utc_by_zone, self.zone) != wall_times) & (wall_times % DAY != 0)
            refuse_any(is_skipped, f"which the clocks in {self.zone} skip. Correct data.time_zone, or remove it")
            return np.where(has_offset, utc, utc_by_zone)

        set_zone = "Set data.time_zone to the place's, such as Europe/Berlin, or to UTC"
        refuse_any(has_offset != self.has_offsets, f"and only some of its times have an offset. {set_zone}")
        if self.time_of_day is not None:
            refuse_any(wall_times % DAY != self.time_of_day, f"and its days have several times. {set_zone}")
            return wall_times
        if self.needs_zone:
            refuse_any(utc != wall_times, f"and data.calendar and data.holidays need the local time. {set_zone}")
        return utc

    def _refuse(self, value: str, origin: str) -> NoReturn:
        if self.time_format == "integer":
            problem = "no whole number, as the others are"
            fix = "set data.time_format to its pattern, such as '%d.%m.%Y %H:%M'"
        elif self.has_labels:
            problem = "no year with a period from 1 to 53"
            fix = "set data.time_format to integer for a counter, with data.frequency: observed if it skips numbers"
        elif fiscal_labels.parse_label(value) and "dd" not in self.time_format and "%d" not in self.time_format:
            problem = f"no date of the form {self.packing}" if self.packing else "no date"
            fix = "set data.time_format=fiscal if the values are the periods or weeks of a fiscal year"
        elif self.packing:
            problem = f"no date of the form {self.packing}"
            others = [packing for packing in PACKINGS if packing != self.packing]
            fix = f"set data.time_format to integer for a counter, or to one of {', '.join(others)}"
        else:
            problem = "no date" if self.time_format == "iso" else f"no date when read as {self.time_format}"
            others = [order for order in DATE_ORDERS if order != self.time_format]
            fix = f"set data.time_format to {', '.join(others)} or a pattern such as '%d.%m.%Y %H:%M'"
        raise InputError(
            f"The time column {self.column!r} in {origin} has {value!r}, which is {problem}. Correct it, or {fix}."
        ) from None


def _no_offsets(values: pa.Array) -> np.ndarray:
    return np.full(len(values), np.nan)


def parse_integers(column: pa.Array) -> pa.Array:
    """Convert text or numbers to int64, and raise `NotADateError` for a value that is not a whole number."""
    if is_text(column.type):
        with suppress(pa.ArrowInvalid):
            if not pc.any(pc.match_substring(column, "x", ignore_case=True)).as_py():  # Arrow would accept 0x10
                return column.cast(pa.int64())
        wrong = first_example_where(column, pc.invert(matches_fully(column, INTEGER_TEXT)))
        if wrong is not None:
            raise NotADateError(wrong)
        return pc.replace_substring_regex(column, r"\.0+$", "").cast(pa.int64())
    if not pa.types.is_integer(column.type):
        column = column.cast(pa.float64(), safe=False)
        column = null_where(column, pc.is_nan(column))
    integers = column.cast(pa.int64(), safe=False)
    wrong = first_example_where(column, pc.not_equal(integers.cast(column.type, safe=False), column))
    if wrong is not None:
        raise NotADateError(wrong)
    return integers


def parse_by_pattern(text: pa.Array, pattern: str, ignores_weeks: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the wall times and offsets, using Python's strptime. Arrow's would accept the 31st of February."""
    wall_times = []
    offsets = []
    whole_pattern, ending = (pattern, "") if ignores_weeks else with_weekday(pattern)
    for value in text.to_pylist():
        try:
            moment = datetime.strptime(value + ending, whole_pattern)
        except ValueError:
            raise NotADateError(value) from None
        if ending and "%V" not in pattern and moment.year > datetime.strptime(value, pattern).year:
            raise NotADateError(value)  # strptime carries a week that its year lacks into the next one
        offset = moment.utcoffset()
        wall_times.append(moment.replace(tzinfo=None))
        offsets.append(np.nan if offset is None else offset.total_seconds() * _MICROSECONDS_PER_SECOND)
    return np.array(wall_times, "M8[us]").view(np.int64), np.array(offsets)
