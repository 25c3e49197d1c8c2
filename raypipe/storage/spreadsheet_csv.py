"""Writes CSV for people, who may open it in a spreadsheet. All of raypipe's CSV files are made here.

A spreadsheet runs a cell such as `=1+1` as a formula, even if it is quoted. Such text gets an apostrophe before it.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain

_GUARD = "'"
_FORMULA_SIGNS = (
    "=+@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}\N{FULLWIDTH COMMERCIAL AT}\N{FULLWIDTH HYPHEN-MINUS}-"
)
# Text that already looks guarded is guarded again, so that `original_text` can tell the two apart.
_NEEDS_GUARD = re.compile(rf"{_GUARD}*\s*[\t\r{_FORMULA_SIGNS}]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_OTHER_SEPARATORS = re.compile(r"[;\t\r]")  # a spreadsheet may start a new cell at these, unless they are quoted


def csv_file(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Make a whole file in UTF-8. Unless it is all ASCII it gets a byte order mark, which Excel needs to see UTF-8."""
    text = csv_lines(chain([header], rows))
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Make the lines for these rows, such as to append them to a file. None becomes an empty cell."""
    text = io.StringIO()
    plain_writer = csv.writer(text, lineterminator="\n")
    quoting_writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        needs_quotes = any(isinstance(cell, str) and _OTHER_SEPARATORS.search(cell) for cell in row)
        writer = quoting_writer if needs_quotes else plain_writer
        writer.writerow(map(_guard, row))
    return text.getvalue()


def original_text(cell: str) -> str:
    """Return the text that a cell of such a file stands for."""
    unguarded = cell.removeprefix(_GUARD)
    return unguarded if _needs_guard(unguarded) else cell


def _guard(cell: object) -> object:
    return _GUARD + cell if isinstance(cell, str) and _needs_guard(cell) else cell


def _needs_guard(text: str) -> bool:
    return bool(_NEEDS_GUARD.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)
