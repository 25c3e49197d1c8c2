"""Reads CSV and TSV files, compressed or not. Every cell becomes trimmed text, or null if it is empty.

A file counts as one row group, so one task reads all of it.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raypipe import limits
from raypipe.sources.findings import Findings
from raypipe.sources.formats import CsvHints, FileContents, FileFormatError, ReadRequest
from raypipe.sources.formats.csv_dialect import Dialect, find_dialect, placeholder_name
from raypipe.sources.formats.csv_text import TextReader
from raypipe.sources.text import null_where
from raypipe.storage.location import Location

_SAMPLE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 22
_BLOCK_BYTES_PER_COLUMN = 4096  # wide files get larger blocks, because each block costs some time for each column
_MIN_SAMPLE_LINES = 8


def describe(location: Location, hints: CsvHints) -> FileContents:
    """Parse the first rows of a file, to find its columns and to estimate its number of rows."""
    with location.open() as file:
        file_bytes = file.size()
        parser = _RowParser(file, location.name, hints, Findings())
        is_whole_file = parser.text.has_ended
        fraction_read = 1 if is_whole_file else file.tell() / file_bytes
    names = parser.dialect.names
    if not names:
        return FileContents(pa.schema([]), {})
    sample = pa.record_batch(parser.parse(parser.first_block, list(range(len(names)))), names)
    row_count = len(sample) if is_whole_file else int(len(sample) / fraction_read) + 1
    return FileContents(
        sample.schema,
        row_groups={0: row_count},
        is_counted=is_whole_file,
        bands=dict.fromkeys(names, 0),
        sample=sample,
        likely_decimal="." if parser.dialect.delimiter == "," else None,
    )


def batches(location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
    """Read the requested columns of a whole file, with one batch for each block of text."""
    with location.open() as file:
        parser = _RowParser(file, location.name, reading.hints, reading.findings)
        for title in parser.dialect.titles:
            reading.findings.note("title_row", example=f"{location.name}: {title[:60]!r}")
        position_by_name = {name: position for position, name in enumerate(parser.dialect.names)}
        positions = [position_by_name[name] for name in reading.columns]
        block_bytes = min(max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(position_by_name)), limits.CSV_LINE_BYTES)
        block = parser.first_block
        while True:
            yield pa.record_batch(parser.parse(block, positions), reading.columns)
            if parser.text.has_ended:
                break
            block = parser.text.read_block(block_bytes)
        if parser.text.encoding == "cp1252" and not reading.hints.encoding:
            reading.findings.note("guessed_encoding", example=location.name)


class _RowParser:
    """Finds a file's dialect from its first block of text, and then splits each block into columns."""

    def __init__(self, file: pa.NativeFile, name: str, hints: CsvHints, findings: Findings) -> None:
        self._hints = hints
        self._findings = findings
        self.text = TextReader(file, name, hints)
        first_text = self.text.read_block(_SAMPLE_BYTES, _MIN_SAMPLE_LINES + (hints.header_line or 0))
        self.dialect = _require_dialect(first_text, hints)
        self._lines_parsed = self.dialect.lines_before_rows
        self.first_block = "".join(islice(io.StringIO(first_text), self.dialect.lines_before_rows, None))

    def parse(self, block: str, positions: list[int]) -> list[pa.Array]:
        """Return the columns at these positions. Pass the blocks in order, so that errors name the right line."""
        line_count = block.count("\n")
        columns = self._parse_with_arrow(block, positions, line_count) or self._parse_row_by_row(block, positions)
        self._lines_parsed += line_count
        return [_trim_cells(column) for column in columns]

    def _parse_with_arrow(self, block: str, positions: list[int], line_count: int) -> list[pa.Array] | None:
        """Parse a block quickly if each of its lines is clearly one row of data. Any other block gives None."""
        delimiter = self.dialect.delimiter
        if f'{delimiter} "' in block or block.count('"') % 2 or not line_count:
            return None
        content = block.encode()
        all_columns = list(map(str, range(len(self.dialect.names))))
        wanted = list(map(str, positions))
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=all_columns),
                pyarrow.csv.ParseOptions(delimiter=delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
            )
            columns = [column.combine_chunks() for column in table.columns]
            if len(table) == line_count and not self._may_have_rows_to_skip(columns, positions):
                return columns
        return None

    def _may_have_rows_to_skip(self, columns: list[pa.Array], positions: list[int]) -> bool:
        """Tell whether some row may be blank or repeat the header, as far as these columns show."""
        is_suspect = pa.repeat(True, len(columns[0]))  # [row]
        for column, position in zip(columns, positions, strict=True):
            blank_or_name = pa.array(["", self.dialect.names[position]])
            is_suspect = pc.and_(is_suspect, pc.is_in(pc.utf8_trim_whitespace(column), blank_or_name))
            if not is_suspect.true_count:
                return False
        return True

    def _parse_row_by_row(self, block: str, positions: list[int]) -> list[pa.Array]:
        rows = [[cells[position] for position in positions] for cells in self._data_rows(block)]
        if not rows:
            return [pa.array([], pa.string()) for _ in positions]
        return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]

    def _data_rows(self, block: str) -> Iterator[list[str]]:
        """Yield the cells of each row, padded to the header's width. Skip blank rows and repeated headers."""
        delimiter = self.dialect.delimiter
        width = len(self.dialect.names)
        header = ["" if name == placeholder_name(index) else name for index, name in enumerate(self.dialect.names)]
        cells_up_to_last_name = max((index + 1 for index, name in enumerate(header) if name), default=0)
        min_cells = 1 if self._hints.is_ragged else cells_up_to_last_name
        reader = csv.reader(io.StringIO(block), delimiter=delimiter, skipinitialspace=True, strict=True)
        line = self._lines_parsed + 1  # where the current row starts in the file
        try:
            for cells in reader:
                if not "".join(cells).strip():
                    self._findings.note("blank_row")
                elif cells[0].strip("\ufeff ") == header[0] and [cell.strip() for cell in cells[1:]] == header[1:]:
                    self._findings.note("repeated_header")
                elif len(cells) < min_cells or "".join(cells[width:]).strip():
                    raise FileFormatError(
                        f"line {line:,} has {len(cells):,} cells where the header has "
                        f"{width:,}: {delimiter.join(cells)[:80]!r}. If the file is whole, correct the line, "
                        "or set data.delimiter or data.header_line"
                    )
                else:
                    cells += [""] * (width - len(cells))
                    yield cells
                line = self._lines_parsed + reader.line_num + 1
        except csv.Error as error:
            raise FileFormatError(f"the row on line {line:,} has a stray quote ({error}). Correct it") from None


def _require_dialect(first_text: str, hints: CsvHints) -> Dialect:
    """Find the dialect, or refuse the file. A file without rows gets a dialect without columns."""
    try:
        dialect = find_dialect(first_text, hints.names, hints.delimiter, hints.header_line)
    except ValueError as error:
        raise FileFormatError(str(error)) from None
    if dialect is None:
        return Dialect(delimiter=",", names=[], lines_before_rows=0, titles=[])
    if len(dialect.names) > limits.FILE_COLUMNS:
        raise FileFormatError(
            f"it has over {limits.FILE_COLUMNS:,} columns, which is the limit. Write it in the long layout"
        )
    return dialect


def _trim_cells(column: pa.Array) -> pa.Array:
    """Remove the spaces around each cell, and make empty cells null."""
    column = pc.utf8_trim_whitespace(column)
    is_empty = pc.equal(column, "")
    return null_where(column, is_empty) if is_empty.true_count else column
