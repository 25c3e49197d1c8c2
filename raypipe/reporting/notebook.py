"""The HTML that Jupyter shows for a run and for a comparison. All text in it is escaped."""

from collections.abc import Sequence
from html import escape

from raypipe.console import escape_controls


def html_paragraph(text: str) -> str:
    """Wrap plain text in a paragraph."""
    return f"<p>{_as_html(text)}</p>"


def html_table(rows: Sequence[Sequence[str]], has_header: bool = True) -> str:
    """Lay out plain text as a table, whose first column has the labels."""
    lines = []
    for number, row in enumerate(rows):
        tags = ["th" if column == 0 or (has_header and number == 0) else "td" for column in range(len(row))]
        lines.append("".join(f"<{tag}>{_as_html(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True)))
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def html_output(parts: Sequence[str]) -> str:
    """Join pieces of HTML. The classes keep MathJax from reading the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _as_html(text: str) -> str:
    return escape(escape_controls(text))
