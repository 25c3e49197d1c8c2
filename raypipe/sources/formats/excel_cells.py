"""Reads the cells of a workbook's sheets through openpyxl, and writes them as text for the parsers of CSV."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from raypipe.sources.formats import FileFormatError

# What openpyxl lets through from a damaged archive or its XML.
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, TypeError, AttributeError)
_PADDED_INTEGER_FORMAT = re.compile(r"00+")
_MAX_DRIFT = timedelta(milliseconds=10)  # times that are filled down a column drift, as their rounding errors add up
_FLOAT64_INTEGER_LIMIT = 2**53


@dataclass(frozen=True)
class ErrorCell:
    """Stands for a cell that shows an error, such as #N/A."""

    code: str


@dataclass(frozen=True)
class UncalculatedCell:
    """Stands for a formula whose result is not stored, as in a workbook that a script wrote."""

    coordinate: str


Cell = str | float | datetime | ErrorCell | UncalculatedCell | None  # a float is never a whole number that it can hold


class Row(NamedTuple):
    """A row that has some content. Its cells end with the last that has."""

    number: int  # from 1, as Excel shows it
    cells: list[Cell]


class Workbook:
    """Streams the rows of a workbook's sheets. It holds the compressed file and its distinct texts in memory."""

    def __init__(self, content: bytes) -> None:
        warnings.filterwarnings("ignore", module="openpyxl")  # they are about what it would lose in saving the file
        self._content = content
        self._sheets = self._load(data_only=True)
        if not self._sheets:
            raise FileFormatError("it has no sheet of cells, or is in Strict Open XML. Save it as an ordinary .xlsx")
        self.sheet_names: list[str] = [sheet.title for sheet in self._sheets]
        self.claimed_rows: list[int] = [sheet.max_row or 0 for sheet in self._sheets]  # some programs write it wrong

    def is_visible(self, sheet_number: int) -> bool:
        """Tell whether Excel shows a sheet's tab."""
        return bool(self._sheets[sheet_number].sheet_state == "visible")

    def rows(self, sheet_number: int) -> Iterator[Row]:
        """Yield the rows of a sheet that are not blank."""
        formula_rows = enumerate(self._formula_rows(sheet_number), start=1)
        for number, stored in enumerate(_stored_rows(self._sheets[sheet_number]), start=1):
            cells = [_cell_value(cell) for cell in stored]
            # openpyxl gives either results or formulas. Only a cell that is stored without a value needs both.
            if any(map(_is_stored_without_value, stored)):
                formulas = next(row for row_number, row in formula_rows if row_number == number)
                for position, formula in enumerate(formulas):
                    if formula.data_type == "f" and _is_stored_without_value(stored[position]):
                        cells[position] = UncalculatedCell(formula.coordinate)
            while cells and cells[-1] is None:
                cells.pop()
            if cells:
                yield Row(number, cells)

    def _formula_rows(self, sheet_number: int) -> Iterator[tuple[Any, ...]]:
        yield from _stored_rows(self._formula_sheets[sheet_number])

    @cached_property
    def _formula_sheets(self) -> list[Any]:
        return self._load(data_only=False)

    def _load(self, data_only: bool) -> list[Any]:
        with _explain_damage():
            file = io.BytesIO(self._content)
            return list(openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False).worksheets)


@contextmanager
def _explain_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        raise FileFormatError(f"the workbook is damaged ({error}). Open it in Excel and save it again") from None


def _stored_rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # or else openpyxl stops at the size that the sheet claims
    with _explain_damage():
        yield from sheet.iter_rows()


def _is_stored_without_value(cell: Any) -> bool:
    return cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"


def _cell_value(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return None
    if cell.data_type == "e":
        return ErrorCell(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime):
        second = (value + _MAX_DRIFT).replace(microsecond=0) if value.year < datetime.max.year else value
        return second if abs(value - second) < _MAX_DRIFT else value
    if isinstance(value, float) and not (value.is_integer() and abs(value) < _FLOAT64_INTEGER_LIMIT):
        return value
    if isinstance(value, int | float):
        is_padded = _PADDED_INTEGER_FORMAT.fullmatch(cell.number_format)  # the format 000 shows 7 as 007
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return str(value).strip() or None


def shown_text(cell: Cell) -> str:
    """Write a cell as people would, with dates in ISO 8601. An uncalculated formula shows nothing."""
    if cell is None or isinstance(cell, UncalculatedCell):
        return ""
    if isinstance(cell, ErrorCell):
        return cell.code
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return str(cell)


def value_text(cell: Cell, is_label: bool) -> str | None:
    """Write a cell below the header for the text parsers. An error is a missing value.

    A number is written without a decimal mark, 1.234 as 1234e-3. So the mark of the numbers that are stored as text is
    found from those alone, and cannot change the real ones.
    """
    if isinstance(cell, ErrorCell):
        return None
    if isinstance(cell, float) and not is_label:
        is_negative, digits, exponent = Decimal(repr(cell)).as_tuple()
        return f"{'-' * is_negative}{''.join(map(str, digits))}e{exponent}"
    return shown_text(cell) or None
