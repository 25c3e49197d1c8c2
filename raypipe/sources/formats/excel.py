"""Reads one sheet of an Excel workbook. As in a CSV file, every cell becomes text, or null if it is empty.

The sheet is the file's only row group, and has the number of its place in the workbook.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

import pyarrow as pa

from raypipe.sources.findings import Findings
from raypipe.sources.formats import CsvHints, FileContents, FileFormatError, ReadRequest
from raypipe.sources.formats.excel_cells import Cell, Workbook, value_text
from raypipe.sources.formats.excel_table import SheetTable, choose_sheet, refuse_uncalculated
from raypipe.storage.location import Location

_BATCH_CELLS = 50_000  # the first batch is also the sample
_MIN_BATCH_ROWS = 16
_MONTHS = 12
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-./](\d\d?)[-./]\d{2,4}\b")


def describe(location: Location, hints: CsvHints) -> FileContents:
    """Choose the sheet and read its first rows, to find its columns and to estimate its number of rows."""
    workbook = Workbook(location.read())
    sheet_number = choose_sheet(workbook, hints)
    table = SheetTable(workbook, sheet_number, hints)
    names = table.dialect.names
    rows = table.data_rows(Findings())
    first_rows = [row.cells for row in islice(rows, _rows_per_batch(table))]
    if not names or not first_rows:
        return FileContents(pa.schema([]), {})
    sample = pa.record_batch([_to_text(list(cells), is_label=False) for cells in zip(*first_rows, strict=True)], names)
    is_whole_sheet = next(rows, None) is None
    row_count = len(sample) if is_whole_sheet else max(workbook.claimed_rows[sheet_number], len(sample) + 1)
    return FileContents(
        sample.schema, {sheet_number: row_count}, is_whole_sheet, bands=dict.fromkeys(names, 0), sample=sample
    )


def batches(location: Location, reading: ReadRequest) -> Iterator[pa.RecordBatch]:
    """Read the requested columns of a whole sheet, one batch at a time."""
    (sheet_number,) = reading.row_groups
    workbook = Workbook(location.read())
    table = SheetTable(workbook, sheet_number, replace(reading.hints, names=reading.hints.names or reading.columns))
    for number, name in enumerate(workbook.sheet_names):
        if number != sheet_number and next(workbook.rows(number), None):
            reading.findings.note("other_sheet", example=f"{location.name}: {name!r}")
    for title in table.dialect.titles:
        reading.findings.note("title_row", example=f"{location.name}: {title[:60]!r}")
    position_by_name = {name: position for position, name in enumerate(table.dialect.names)}
    rows = table.data_rows(reading.findings)
    while True:
        batch_rows = list(islice(rows, _rows_per_batch(table)))
        if not batch_rows:
            return
        columns = []
        for name in reading.columns:
            cells = [row.cells[position_by_name[name]] for row in batch_rows]
            refuse_uncalculated(cells)
            _refuse_half_converted_dates(name, cells)
            columns.append(_to_text(cells, is_label=name in reading.labels))
        yield pa.record_batch(columns, reading.columns)


def _rows_per_batch(table: SheetTable) -> int:
    return max(_BATCH_CELLS // max(len(table.dialect.names), 1), _MIN_BATCH_ROWS)


def _to_text(cells: list[Cell], is_label: bool) -> pa.Array:
    return pa.array([value_text(cell, is_label) for cell in cells], pa.string())


def _refuse_half_converted_dates(name: str, cells: list[Cell]) -> None:
    """Refuse what Excel makes of dates in another country's order: it swaps 02/01, and leaves 13/01 as text."""
    dates = [cell for cell in cells if isinstance(cell, datetime)]
    if all(date.day == date.month for date in dates) or any(date.day > _MONTHS for date in dates):
        return
    texts = [match for match in (_DAY_AND_MONTH.match(cell) for cell in cells if isinstance(cell, str)) if match]
    if texts and all(max(int(text[1]), int(text[2])) > _MONTHS for text in texts):
        raise FileFormatError(
            f"the column {name!r} has date cells up to the 12th of a month, and text such as {texts[0].string!r} for "
            "later days, so Excel has probably swapped day and month. Use the file that the dates came from, or "
            "correct them"
        )
