"""Writes CSV for people, who may open it in a spreadsheet. All of raypipe's CSV files are made here.

A spreadsheet runs a cell such as `=1+1` as a formula, even if it is quoted. Such text gets an apostrophe before it.
"""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.csv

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


def write_tables_csv(file: IO[bytes], header: Sequence[str], tables: Iterable[pa.Table], is_ascii: bool) -> int:
    """Write a file of any size, a table at a time, and return the number of rows.

    Text is always quoted, which tells 007 from a number and empty text from a missing value. Unless `is_ascii`, the
    file gets a byte order mark.
    """
    file.write((b"" if is_ascii else codecs.BOM_UTF8) + csv_lines([header]).encode())
    rows = 0
    for table in tables:
        pyarrow.csv.write_csv(_map_text(table, _guard), file, pyarrow.csv.WriteOptions(include_header=False))
        rows += len(table)
    return rows


def read_tables_csv(file: pa.NativeFile, schema: pa.Schema) -> pa.Table:
    """Read a file from `write_tables_csv`, with its original text."""
    table = pyarrow.csv.read_csv(
        file,
        pyarrow.csv.ReadOptions(column_names=schema.names, skip_rows_after_names=1),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )
    return _map_text(table, original_text)


def _map_text(table: pa.Table, convert: Callable[[str], object]) -> pa.Table:
    for number, field in enumerate(table.schema):
        if pa.types.is_string(field.type):
            encoded = table.column(number).dictionary_encode().combine_chunks()
            converted = pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string())
            table = table.set_column(number, field, converted.take(encoded.indices))
    return table


def original_text(cell: str) -> str:
    """Return the text that a cell of such a file stands for."""
    unguarded = cell.removeprefix(_GUARD)
    return unguarded if _needs_guard(unguarded) else cell


def _guard(cell: object) -> object:
    return _GUARD + cell if isinstance(cell, str) and _needs_guard(cell) else cell


def _needs_guard(text: str) -> bool:
    return bool(_NEEDS_GUARD.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)
