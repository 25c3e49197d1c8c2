"""Chooses the parser for the time column, from the job's settings and from samples of the values."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.job.data import DataSettings
from raypipe.sources.text import clean_text, decode_dictionary, is_text, matches_fully
from raypipe.sources.text.dates import DATE_ORDERS, NotADateError, SplitTimes, parse_day_number
from raypipe.sources.text.packed import PACKINGS, find_packing, unpack_times
from raypipe.sources.times import fiscal_labels
from raypipe.sources.times.date_order import DateSample, decide_date_order
from raypipe.sources.times.parser import INTEGER_TEXT, TimeParser, TimeSample, parse_by_pattern, parse_integers
from raypipe.timeline.clock import DAY
from raypipe.timeline.fiscal import WEEKS_OF_PERIODS

_MAX_LABELS = 300 * 53  # more distinct values are not the periods of the years from 1900 to 2200


def may_be_packed(data: DataSettings) -> bool:
    """Tell whether integer times have to be tested for being packed dates.

    They do not if the frequency is a number, which says that they count steps, or if a table needs only their order.
    """
    is_counter = str(data.frequency).isdigit() or (data.layout == "table" and data.frequency is None)
    return data.time_format is None and data.reading_version > 1 and not is_counter


def decide_time_parser(
    data: DataSettings, samples: list[TimeSample], everything: Iterable[TimeSample], trained: str | None = None
) -> TimeParser:
    """Choose the parser for the time column, from the job's settings and from samples of its values.

    `everything` is read only as far as it takes to tell days from months. If it cannot, the format `trained` decides.
    """
    parser = _parser_from_settings(data)
    if parser.has_labels or may_be_packed(data):
        labels = _possible_labels(samples)
        if parser.has_labels or _are_fiscal_labels(labels, data, trained):
            template = fiscal_labels.find_template(labels)
            return TimeParser(data.time_column, time_format="fiscal", label_template=template)
    if "%z" in parser.time_format:
        with suppress(NotADateError):  # this is reported when the value is read
            texts = (_distinct_text(values) for _, values in samples if is_text(values.type))
            parsed = [parse_by_pattern(text, parser.time_format) for text in texts]
            return _learn_offsets(parser, data, [(wall_times % DAY, offsets) for wall_times, offsets in parsed])
    if data.time_format and parser.time_format not in (*DATE_ORDERS, "iso"):
        return parser

    text_samples, integers = _split_text_from_integers(samples)
    if not text_samples and not data.time_format:
        return replace(parser, time_format=_decide_packing(data, integers, trained) or "integer")
    date_samples = [(origin, SplitTimes.of(text)) for origin, text in text_samples]
    if parser.time_format not in DATE_ORDERS:
        order = decide_date_order(data.time_column, date_samples, _as_date_samples(everything), trained)
        parser = replace(parser, time_format=order)
    return _learn_offsets(parser, data, [(times.time_of_day, times.offsets) for _, times in date_samples])


def _parser_from_settings(data: DataSettings) -> TimeParser:
    if data.time_format in ("utc", "local"):
        return TimeParser(data.time_column, data.time_zone, "iso", naive_is_utc=data.time_format == "utc")
    ignores_weeks = data.reading_version < 3
    return TimeParser(data.time_column, data.time_zone, data.time_format or "integer", ignores_weeks=ignores_weeks)


def _possible_labels(samples: list[TimeSample]) -> list[str]:
    """List the samples' distinct values as text, unless they are too many to be labels."""
    texts: set[str] = set()
    for _, values in samples:
        with suppress(pa.ArrowException):  # this is reported when the value is read
            distinct = pc.unique(decode_dictionary(values))
            if len(distinct) > _MAX_LABELS:
                return []
            texts.update(_distinct_text(distinct).to_pylist())
    return sorted(texts)


def _are_fiscal_labels(texts: list[str], data: DataSettings, trained: str | None) -> bool:
    """Tell whether values are years with period numbers, and can be neither months nor ISO weeks."""
    if data.reading_version < 3 or trained is not None or data.layout == "table" or not texts:
        return trained == "fiscal"
    if not all(map(fiscal_labels.parse_label, texts)):
        return False
    has_fiscal_settings = data.frequency in WEEKS_OF_PERIODS or data.fiscal_year or "fiscal_period" in data.calendar
    if has_fiscal_settings or fiscal_labels.are_named_as_fiscal(texts):
        return True
    last_periods = fiscal_labels.last_periods(texts)
    if not all(text.removesuffix(".0").isdecimal() for text in texts):
        return bool(last_periods) and any(parse_day_number(text, "day_first") is None for text in texts)
    integers = np.array([int(float(text)) for text in texts])
    packing = find_packing(integers)
    if packing != "yyyyww":
        return last_periods == {13} or (packing is None and bool(last_periods))
    try:
        unpack_times(integers, packing)
    except NotADateError:  # a 53rd week that the ISO year lacks
        return True
    return last_periods == {13} and data.frequency is None and not data.calendar_features


def _distinct_text(values: pa.Array) -> pa.Array:
    return pc.unique(clean_text(values)).drop_null()


def _split_text_from_integers(samples: list[TimeSample]) -> tuple[list[TimeSample], np.ndarray]:
    """Return the samples in which most distinct values are not integers, and the integers of all samples."""
    text_samples = []
    integers = [np.empty(0, np.int64)]
    for origin, values in samples:
        if is_text(values.type):
            distinct = _distinct_text(values)
            is_integer = matches_fully(distinct, INTEGER_TEXT)
            if 2 * is_integer.true_count < len(distinct):
                text_samples.append((origin, distinct))
            numbers = distinct.filter(is_integer)
        else:
            numbers = pc.unique(decode_dictionary(values)).drop_null()
        with suppress(NotADateError, pa.ArrowException):  # this is reported when the value is read
            integers.append(parse_integers(numbers).drop_null().to_numpy())
    return text_samples, np.concatenate(integers)


def _decide_packing(data: DataSettings, integers: np.ndarray, trained: str | None) -> str | None:
    """Return the packing of integer times, if they have one. That of the training files holds if its length fits."""
    if trained in PACKINGS and (not len(integers) or len(str(integers[0])) == len(trained)):
        return trained
    return find_packing(integers) if may_be_packed(data) else None


def _as_date_samples(samples: Iterable[TimeSample]) -> Iterator[DateSample]:
    for origin, values in samples:
        if is_text(values.type):
            yield origin, SplitTimes.of(_distinct_text(values))


def _learn_offsets(parser: TimeParser, data: DataSettings, samples: list[tuple[np.ndarray, np.ndarray]]) -> TimeParser:
    """Set how the parser treats offsets. Each sample holds times of day, and their offsets."""
    times_with_offset = [times[~np.isnan(offsets)] for times, offsets in samples]
    times_of_day = np.unique(np.concatenate([np.empty(0, np.int64), *times_with_offset]))
    has_nonzero_offset = any(np.nan_to_num(offsets).any() for _, offsets in samples)
    keeps_local_time = len(times_of_day) == 1 and has_nonzero_offset and not data.time_zone
    return replace(
        parser,
        has_offsets=bool(len(times_of_day)),
        time_of_day=int(times_of_day[0]) if keeps_local_time else None,
        needs_zone=bool(data.calendar_features),
    )
