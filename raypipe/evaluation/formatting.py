"""Formats scores as text, in the same way for series and for tables, and for the terminal and the report."""

from raypipe.console import escape_controls

_SMALL_GAIN = 0.05  # as a share of the baseline's error
_COLUMN_WIDTH = 11


def format_number(value: float | None) -> str:
    """Write a number with four significant digits, or in full from a thousand up to a billion. None is a dash."""
    if value is None:
        return "-"
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def describe_win(gain: float) -> str:
    """Choose the verb for a model that saves this share of a baseline's error."""
    return "barely beats" if gain < _SMALL_GAIN else "beats"


def align_columns(rows: list[list[str]]) -> list[str]:
    """Lay out a table as lines of text, with the first column aligned left and the others aligned right."""
    label_width = max(len(row[0]) for row in rows) + 1
    width = max(_COLUMN_WIDTH, *(len(cell) + 1 for row in rows for cell in row[1:]))
    lines = []
    for label, *cells in rows:
        lines.append(label.ljust(label_width) + "".join(cell.rjust(width) for cell in cells))
    return lines


def fit_columns(rows: list[list[str]]) -> list[str]:
    """Lay out a table like `align_columns`, but with each column as wide as its text, which may be the user's."""
    rows = [[escape_controls(cell).replace("\n", " ") for cell in row] for row in rows]
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([label.ljust(label_width), *aligned]).rstrip())
    return lines
