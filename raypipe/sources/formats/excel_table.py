"""Finds the table in a workbook: its sheet, its header and its rows."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

from raypipe.sources.column_names import fold_name
from raypipe.sources.findings import Findings
from raypipe.sources.formats import CsvHints, FileFormatError
from raypipe.sources.formats.csv_dialect import Dialect, find_dialect, placeholder_name
from raypipe.sources.formats.excel_cells import Cell, ErrorCell, Row, UncalculatedCell, Workbook, shown_text

_TOP_ROWS = 60  # the header is looked for among these


class SheetTable:
    """Splits a sheet into its titles, its header and the rows below, by the rules for CSV files."""

    def __init__(self, workbook: Workbook, sheet_number: int, hints: CsvHints) -> None:
        self._hints = hints
        self._rows = workbook.rows(sheet_number)
        self._top_rows = _read_top_rows(self._rows, hints)
        self.dialect = self._find_dialect()

    def data_rows(self, findings: Findings) -> Iterator[Row]:
        """Yield the rows below the header once, as wide as it is. Skip blank rows and repeated headers."""
        width = len(self.dialect.names)
        header = ["" if name == placeholder_name(index) else name for index, name in enumerate(self.dialect.names)]
        last_number = self.dialect.lines_before_rows
        for number, cells in chain(self._top_rows, self._rows):
            if number <= last_number:
                continue
            if len(cells) > width and self._hints.header_line == 0:
                raise FileFormatError(f"row {number:,} has more cells than the first rows. Give the sheet a header")
            cells = cells[:width] + [None] * (width - len(cells))
            if all(cell is None or isinstance(cell, ErrorCell) for cell in cells):
                continue
            findings.note("blank_row", number - last_number - 1)
            last_number = number
            if all(_name_of(cell) == name for cell, name in zip(cells, header, strict=True)):
                findings.note("repeated_header")
            else:
                yield Row(number, cells)

    def _find_dialect(self) -> Dialect:
        """Write the top rows as CSV, with a line for each row of the sheet, and find the header in that."""
        width = max((len(row.cells) for row in self._top_rows), default=0)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        last_number = 0
        for number, cells in self._top_rows:
            text.write("\n" * (number - last_number - 1))
            writer.writerow([*map(_name_of, cells), *[""] * (width - len(cells))])
            last_number = number
        try:
            dialect = find_dialect(text.getvalue(), self._hints.names, ",", self._hints.header_line)
        except ValueError as error:
            raise FileFormatError(str(error)) from None
        if dialect is None:
            return Dialect(delimiter=",", names=[], lines_before_rows=0, titles=[])
        for number, cells in self._top_rows:
            if number == dialect.lines_before_rows:
                refuse_uncalculated(cells)
        return dialect


def refuse_uncalculated(cells: list[Cell]) -> None:
    """Refuse a formula without a stored result, which would pass for an empty cell."""
    for cell in cells:
        if isinstance(cell, UncalculatedCell):
            raise FileFormatError(
                f"the cell {cell.coordinate} has a formula whose result is not stored. "
                "Open the workbook in Excel or LibreOffice and save it, which stores the results"
            )


def choose_sheet(workbook: Workbook, hints: CsvHints) -> int:
    """Return the number of the sheet that `data.sheet` names, or else of the only one that may hold the data."""
    if hints.sheet is not None:
        return _find_named_sheet(workbook.sheet_names, hints.sheet)
    visible = [number for number in range(len(workbook.sheet_names)) if workbook.is_visible(number)]
    if len(visible) <= 1:
        return visible[0] if visible else 0
    top_rows = {number: _read_top_rows(workbook.rows(number), hints) for number in visible}
    filled = [number for number in visible if top_rows[number]]
    expected = set(map(fold_name, hints.names))
    matches = {number: _count_names_in_best_row(top_rows[number], expected) for number in filled}
    # A sheet that lacks a few of the columns may well be another part of the data, so it is not passed over.
    most_matches = max(matches.values(), default=0)
    with_names = [number for number in filled if 2 * matches[number] > most_matches]
    with_table = [number for number in filled if _has_table(top_rows[number])]
    candidates = with_names or with_table or filled or visible[:1]
    if len(candidates) > 1:
        names = ", ".join(repr(workbook.sheet_names[number]) for number in candidates)
        raise FileFormatError(
            f"the sheets {names} may each hold the data. Name one in data.sheet, or save each that you need as a file "
            "of its own"
        )
    return candidates[0]


def _find_named_sheet(names: list[str], wanted: str) -> int:
    for spelling in (str, fold_name):
        numbers = [number for number, name in enumerate(names) if spelling(name) == spelling(wanted)]
        if len(numbers) == 1:
            return numbers[0]
    raise FileFormatError(f"it has no sheet {wanted!r}. Set data.sheet to one of {', '.join(map(repr, names))}")


def _read_top_rows(rows: Iterator[Row], hints: CsvHints) -> list[Row]:
    return list(islice(rows, _TOP_ROWS + (hints.header_line or 0)))


def _name_of(cell: Cell) -> str:
    """Read a cell as a column's name, in which a line break counts as a space."""
    return " ".join(shown_text(cell).splitlines())


def _count_names_in_best_row(rows: list[Row], expected: set[str]) -> int:
    return max(len(expected & {fold_name(_name_of(cell)) for cell in row.cells}) for row in rows)


def _has_table(rows: list[Row]) -> bool:
    """Tell a table from a sheet of notes, by its having several rows with several cells."""
    return sum(len(row.cells) - row.cells.count(None) > 1 for row in rows) > 1
