"""Writes the tables of job-file.md from the classes of the settings: python docs/job_file_tables.py

Each table follows an HTML comment that names its section, such as `<!-- train -->` or `<!-- model tft -->`.
A key's meaning is the docstring below its field. The lines of a docstring are joined, except that each item of a
list (a line that starts with "- ") gets a line of its own in the table.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from raypipe.job import Job
from raypipe.job.join import JoinSettings
from raypipe.job.kinds import settings_class

PAGE = Path(__file__).with_name("job-file.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"
COMMENT_AND_TABLE = r"<!-- (?P<name>[a-z ]+) -->\n(\|.*\n)*"


def field_docstrings(section: type[BaseModel]) -> dict[str, str]:
    """Find the docstring below each field. Python does not keep these, so they are read from the source."""
    class_definition = ast.parse(inspect.getsource(section)).body[0]
    docstrings = {}
    for statement, following in pairwise(class_definition.body):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            docstrings[statement.target.id] = inspect.cleandoc(following.value.value)
    return docstrings


def format_value(value: Any) -> str:
    """Write a value as it would stand in a job file."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"`{text}`"


def choices_of(annotation: Any) -> list[Any]:
    """List the values that a key may take, or that its list may hold. The list is empty if they are not fixed."""
    if get_origin(annotation) is list:
        return choices_of(get_args(annotation)[0])
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


def format_default(key: str, field: FieldInfo) -> str:
    """Write the cell of a key's default. It is empty if the key is unset by default."""
    if field.is_required():
        return "required"
    if field.default in (None, [], {}) or key == "window.min_encoder_length":  # whose default only stands for "unset"
        return ""
    return format_value(field.default)


def format_meaning(docstring: str, field: FieldInfo) -> str:
    """Write a docstring as one cell. The key's choices are added, unless the docstring names them all."""
    lines = [" ".join(item.split()) for item in docstring.split("\n- ")]
    choices = [format_value(choice) for choice in choices_of(field.annotation)]
    if not all(choice in docstring for choice in choices):
        lines[0] += f" Choose from {', '.join(choices)}."
    return "<br>• ".join(lines)


def format_table(name: str) -> str:
    """Write the table for the name in a comment: `job`, `join`, a section, or `model` and a kind."""
    section_name, _, kind = name.partition(" ")
    if section_name == "job":
        section = Job
        prefix = ""
        keys = ["name", "storage"]
    elif section_name == "join":
        section = JoinSettings
        prefix = ""
        keys = list(section.model_fields)
    else:
        section = settings_class(kind) if kind else Job.model_fields[section_name].annotation
        prefix = f"{section_name}."
        keys = [key for key in section.model_fields if key != "kind"]

    docstrings = {}
    for base in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        docstrings |= field_docstrings(base)
    rows = []
    for key in keys:
        field = section.model_fields[key]
        default = format_default(prefix + key, field)
        rows.append(f"| `{prefix}{key}` | {default} | {format_meaning(docstrings[key], field)} |\n")
    for key, value in getattr(section, "train_defaults", {}).items():
        meaning = "This kind has its own default for this [training key](#training)."
        rows.append(f"| `train.{key}` | {format_value(value)} | {meaning} |\n")
    return HEADER + "".join(rows)


def generated(page: str) -> str:
    """Return the text of the page with all of its tables written anew."""
    return re.sub(COMMENT_AND_TABLE, lambda match: f"<!-- {match['name']} -->\n{format_table(match['name'])}", page)


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text()))
