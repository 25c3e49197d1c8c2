"""Gives a type to the ids and categories in a CSV file.

A label becomes a number only if that loses nothing, so 007 and 1.10 stay text.
"""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text import decode_dictionary, is_missing_marker, is_text, matches_fully, null_where

_INTEGER = r"(0|-?[1-9]\d{0,19})([.,]0)?"  # in a column with an empty cell, pandas writes 1 as 1.0
WHITE_SPACE = r"[\s\pZ\x{200B}\x{FEFF}]+"  # with no-break and zero-width spaces
_ZERO_FRACTION = r"[.,]0$"
# The types are tried in this order.
_PATTERN_BY_TYPE = {
    pa.int64(): _INTEGER,
    pa.uint64(): _INTEGER,
    pa.float64(): r"-?(0|[1-9]\d{0,6})(\.0|\.\d{0,6}[1-9])?",
    pa.bool_(): "(?i:true|false)",
}


def infer_label_type(sample: pa.Array, is_id: bool) -> pa.DataType:
    """Choose the type of a label column from a sample of its text. A sample without values gives the null type."""
    text = _mask_missing(pc.unique(sample), is_id).drop_null()
    if not len(text):
        return pa.null()
    for kind in _PATTERN_BY_TYPE:
        if _try_cast(text, kind) is not None:
            return kind
    return pa.string()


def parse_labels(column: pa.Array, kind: pa.DataType, is_id: bool) -> pa.Array:
    """Convert text to `kind`, the type that `infer_label_type` chose from the column's first values.

    If some values do not fit it, integers become floats where they can. Otherwise all values stay text, and those that
    fit are written as that type would write them: 1.0 as 1, and TRUE as true.
    """
    if kind not in _PATTERN_BY_TYPE:
        return column
    encoded = column.dictionary_encode()
    text = _mask_missing(encoded.dictionary, is_id)  # [distinct value]
    labels = _try_cast(text, kind)
    if labels is None and kind == pa.int64():
        labels = _try_cast(text, pa.float64())
    if labels is None:
        normalized = pc.replace_substring_regex(pc.utf8_lower(text), _ZERO_FRACTION, "")
        labels = pc.if_else(matches_fully(text, _PATTERN_BY_TYPE[kind]), normalized, text)
    return labels.take(encoded.indices)


def trim_labels(column: pa.Array) -> pa.Array:
    """Remove the white space around text, and make any inside it one plain space. Other columns stay as they are."""
    if not is_text(column.type):
        return column
    encoded = decode_dictionary(column).dictionary_encode()
    spaced = pc.replace_substring_regex(encoded.dictionary.cast(pa.string()), WHITE_SPACE, " ")
    return pc.utf8_trim(spaced, " ").take(encoded.indices)


def _try_cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast the text to `kind`, or return None if some value does not fit."""
    all_match = pc.all(matches_fully(text, _PATTERN_BY_TYPE[kind])).as_py()  # None if there are only nulls
    if all_match is not False:
        with suppress(pa.ArrowInvalid):
            return pc.replace_substring_regex(text, _ZERO_FRACTION, "").cast(kind)
    return None


def _mask_missing(text: pa.Array, is_id: bool) -> pa.Array:
    """Make markers such as NA null. Among numbers, NA is a missing category, but as an id it may be a country."""
    return text if is_id else null_where(text, is_missing_marker(text))
