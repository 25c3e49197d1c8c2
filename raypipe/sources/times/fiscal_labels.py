"""Reads and writes fiscal labels, such as 202413 or FY24-P03. Inside raypipe, each is an integer such as 202403."""

import re

import numpy as np
import pyarrow as pa

from raypipe.sources.text.dates import NotADateError, parse_year
from raypipe.timeline.fiscal import LABELS_PER_YEAR, WEEKS_PER_YEAR

PLAIN_TEMPLATE = "{year}{period:02d}"

_SPELLINGS = (
    re.compile(r"\D*(?P<year>\d{4})\D*(?P<period>\d{1,3})\D*"),  # 202413, 2024-P13
    re.compile(r"\D*(?P<period>\d\d?)\D+(?P<year>\d{4})\D*"),  # P13 2024
    re.compile(r"FY\D*(?P<year>\d\d)\D+(?P<period>\d\d?)\D*", re.IGNORECASE),  # FY24 P13
    re.compile(r"\D+(?P<period>\d\d?)\W*FY\D*(?P<year>\d\d)\D*", re.IGNORECASE),  # P13 FY24
    re.compile(r"\D*(?P<year>\d{4}|\d\d)[/-](?P<next_year>\d\d)\W*[A-Za-z]+\W*(?P<period>\d\d?)"),  # FY2023/24 P13
)
_NAMES_A_FISCAL_PERIOD = re.compile(r"FY|(?<![a-z])P(er(iod)?)?\W?\d", re.IGNORECASE)
_LIKELY_YEARS = range(1900, 2200)
_PERIODS_BY_LETTER = {"H": 2, "Q": 4, "M": 12, "W": WEEKS_PER_YEAR}
_LAST_PERIODS = ({4}, {12}, {13}, {WEEKS_PER_YEAR, WEEKS_PER_YEAR + 1})


def _match(text: str) -> re.Match[str] | None:
    text = text.removesuffix(".0")
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


def parse_label(text: str) -> int | None:
    """Convert a label to its integer. Return None if the text is no label."""
    match = _match(text)
    if match is None:
        return None
    year, period = parse_year(match["year"]), int(match["period"])
    return year * LABELS_PER_YEAR + period if year in _LIKELY_YEARS and 0 < period <= WEEKS_PER_YEAR + 1 else None


def parse_labels(values: pa.Array) -> pa.Array:
    """Convert distinct labels, as text or as numbers. Raise `NotADateError` for a value that is none."""
    texts = values.cast(pa.string()).to_pylist()
    if pa.types.is_floating(values.type):
        for text in filter(lambda text: "." in text, texts):
            raise NotADateError(text)  # a float cannot tell the period of 2021.10 from that of 2021.1
    labels = [None if text == "nan" else parse_label(text) for text in texts]
    for text, label in zip(texts, labels, strict=True):
        if label is None and text != "nan":
            raise NotADateError(text)
    return pa.array(labels, pa.int64())


def last_periods(texts: list[str]) -> set[int]:
    """Find the periods that the years end with, if the texts are labels whose years all end alike."""
    parsed = [parse_label(text) for text in texts]
    if None in parsed:
        return set()
    labels = np.unique(np.array(parsed, np.int64))
    begins_next_year = labels[1:] == (labels[:-1] // LABELS_PER_YEAR + 1) * LABELS_PER_YEAR + 1
    ends = set((labels[:-1][begins_next_year] % LABELS_PER_YEAR).tolist())
    for usual in _LAST_PERIODS:
        if ends and ends <= usual and (labels % LABELS_PER_YEAR).max() <= max(usual):
            return ends
    return set()


def are_named_as_fiscal(texts: list[str]) -> bool:
    """Tell whether all the texts are labels that say so themselves, with FY or P."""
    return bool(texts) and all(parse_label(text) and _NAMES_A_FISCAL_PERIOD.search(text) for text in texts)


def find_template(texts: list[str]) -> str:
    """Return the format string that spells labels as these are spelled, for `format_labels`."""
    match = min(filter(None, map(_match, texts)), key=lambda match: len(match["period"]), default=None)
    if match is None:
        return PLAIN_TEMPLATE
    fields = {
        match.span("year"): "{year}" if len(match["year"]) == 4 else "{short_year:02d}",
        match.span("period"): f"{{period:0{len(match['period'])}d}}",
    }
    if "next_year" in match.groupdict():
        fields[match.span("next_year")] = "{next_year:02d}"
    template, position = "", 0
    for (start, stop), field in [*sorted(fields.items()), ((match.end(), match.end()), "")]:
        template += match.string[position:start].replace("{", "{{").replace("}", "}}") + field
        position = stop
    return template


def count_periods(template: str) -> int | None:
    """Tell from the letter or word before the period, as in W05, how many periods a year has."""
    word = re.search(r"([A-Za-z]+)\W*\{period", template)
    return _PERIODS_BY_LETTER.get(word[1][0].upper()) if word else None


def format_labels(labels: pa.Array, template: str) -> pa.Array:
    """Spell labels as the files do."""
    encoded = labels.dictionary_encode()
    years, periods = np.divmod(encoded.dictionary.to_numpy(), LABELS_PER_YEAR)
    texts = [
        template.format(year=year, short_year=year % 100, next_year=(year + 1) % 100, period=period)
        for year, period in zip(years.tolist(), periods.tolist(), strict=True)
    ]
    return pa.array(texts, pa.string()).take(encoded.indices)
