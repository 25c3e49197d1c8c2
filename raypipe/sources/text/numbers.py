"""Parses numbers as people write them: with either decimal mark, grouped digits, a currency or a percent sign."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.job.data import DecimalMark
from raypipe.sources.text import clean_text, decode_dictionary, first_example_where, matches_fully

_DECIMAL_MARKS: tuple[DecimalMark, DecimalMark] = (".", ",")
_SPACES_AND_APOSTROPHES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_CURRENCY = r"[\s\pZ]*\p{Sc}[\s\pZ]*"
_CODE = r"0\d+|\d{16,}"  # digits that a float would not keep: leading zeros, or too many
_DIGIT_BY_WORD = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Regular expressions and their replacements, which are applied in this order.
_REPLACEMENTS = (
    ("\N{MINUS SIGN}", "-"),
    ("∞", "inf"),
    (rf"^([-+(]?){_CURRENCY}|({_CURRENCY}|[\s\pZ]*%)(\)?)$", r"\1\3"),  # drops a currency or a percent sign
    (r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2"),  # accountants write -5 as (5) or 5-
)


class NotANumberError(ValueError):
    """Reports a value that is not a number. The message is that value."""


class AmbiguousDecimalError(ValueError):
    """Reports a value such as 1.234, which is a different number with each decimal mark. The message is that value."""


def parse_numbers(column: pa.Array, mark: DecimalMark | None) -> pa.Array:
    """Parse a text column to float64. If `mark` is None, the values themselves must show the decimal mark."""
    column = decode_dictionary(column).cast(pa.string())
    # The fastest way is tried first.
    with suppress(pa.ArrowInvalid):
        return _cast_plain_numbers(column, mark)
    text = clean_text(column)
    with suppress(pa.ArrowInvalid):
        return _cast_plain_numbers(text, mark)
    encoded = text.dictionary_encode()
    return _parse_formatted_numbers(encoded.dictionary, mark).take(encoded.indices)


def find_decimal_marks(column: pa.Array) -> set[DecimalMark]:
    """Find the decimal marks that a column uses. A mark counts if some value is a number only with that mark."""
    text = clean_text(column)
    if not pc.any(pc.match_substring_regex(text, "[.,]")).as_py():
        return set()
    normalized = _normalize(pc.unique(text))
    fits_point = _is_number(normalized, ".")
    fits_comma = _is_number(normalized, ",")
    marks: set[DecimalMark] = set()
    if pc.any(pc.and_not(fits_point, fits_comma)).as_py():
        marks.add(".")
    if pc.any(pc.and_not(fits_comma, fits_point)).as_py():
        marks.add(",")
    return marks


def looks_like_numbers(column: pa.Array) -> bool:
    """Tell whether a text column holds quantities. Codes such as 007, and words such as yes, do not count."""
    text = pc.unique(clean_text(column)).drop_null()
    is_code = matches_fully(text, _CODE)
    is_word = pc.is_in(pc.utf8_lower(text), pa.array(_DIGIT_BY_WORD.keys()))
    if pc.any(pc.or_(is_code, is_word)).as_py():
        return False
    normalized = _normalize(text)
    # For a column without values, `pc.all` gives None, and the column counts as numbers.
    return any(pc.all(_is_number(normalized, mark)).as_py() is not False for mark in _DECIMAL_MARKS)


def is_number(text: pa.Array) -> pa.Array:
    """Tell for each value of trimmed text whether it is a number, with either decimal mark."""
    normalized = _normalize(text)
    return pc.or_(*(_is_number(normalized, mark) for mark in _DECIMAL_MARKS))


def _cast_plain_numbers(text: pa.Array, mark: DecimalMark | None) -> pa.Array:
    """Let Arrow parse the numbers. Raise `ArrowInvalid` if it cannot, or if a point may be grouping digits."""
    if mark != "." and pc.any(pc.match_substring(text, ".")).as_py():
        raise pa.ArrowInvalid
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    return text.cast(pa.float64())


def _parse_formatted_numbers(text: pa.Array, mark: DecimalMark | None) -> pa.Array:
    normalized = _normalize(text)
    known_marks = {mark} if mark else find_decimal_marks(text)
    mark = max(known_marks, default=".")  # the point wins if there are both
    _refuse_where(text, pc.invert(_is_number(normalized, mark)), NotANumberError)
    if not known_marks:
        _refuse_where(text, pc.match_substring_regex(normalized, "[.,]"), AmbiguousDecimalError)
    ungrouped = pc.replace_substring_regex(normalized, _group_separator(mark), "")
    plain = pc.replace_substring(ungrouped, ",", ".")
    # A percentage gets the exponent e-2, so that it is rounded once. A division by 100 would round it again.
    is_percent = pc.match_substring_regex(text, r"%\)?$")
    has_letters = pc.match_substring_regex(normalized, "[a-z]")
    _refuse_where(text, pc.and_(is_percent, has_letters), NotANumberError)
    exponents = pc.if_else(is_percent, "e-2", "")
    return pc.binary_join_element_wise(plain, exponents, "").cast(pa.float64())


def _refuse_where(text: pa.Array, is_wrong: pa.Array, error: type[ValueError]) -> None:
    example = first_example_where(text, is_wrong)
    if example is not None:
        raise error(example)


def _normalize(text: pa.Array) -> pa.Array:
    """Reduce each value to a sign and its digits, without what is written around them. Marks between digits stay."""
    text = pc.utf8_lower(text)
    for word, digit in _DIGIT_BY_WORD.items():
        text = pc.if_else(pc.equal(text, word), digit, text)
    for pattern, replacement in _REPLACEMENTS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _is_number(normalized: pa.Array, mark: DecimalMark) -> pa.Array:
    """Tell for each value whether it is a number with this decimal mark."""
    separator = _group_separator(mark)
    western_groups = rf"[1-9]\d{{0,2}}({separator}\d{{3}})+"  # 1,234,567
    indian_groups = rf"[1-9]\d?({separator}\d\d)+{separator}\d{{3}}"  # 12,34,567
    integer = rf"\d+|{western_groups}|{indian_groups}"
    decimal = rf"({integer})([{mark}]\d*)?|[{mark}]\d+"
    return matches_fully(normalized, rf"[-+]?(({decimal})(e[-+]?\d+)?|inf|infinity)")


def _group_separator(mark: DecimalMark) -> str:
    """Return a regular expression for the characters that may group digits beside this decimal mark."""
    other_mark = "," if mark == "." else "."
    return f"[{other_mark}{_SPACES_AND_APOSTROPHES}]"
