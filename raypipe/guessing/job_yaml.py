"""Writes guessed and given settings as YAML, with a comment beside each guess."""

import textwrap
from typing import Any

import yaml

from raypipe.console import escape_controls
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES, DataSettings
from raypipe.job.values import as_list

Settings = dict[str, Any]  # a job or one of its sections, before validation

_LINE_WIDTH = 110
_YAML_WIDTH = _LINE_WIDTH - 20
_MAX_NAMES_SHOWN = 12
_INDENT = "  "
_ROLES = ("weight", *CATEGORICAL_ROLES, *REAL_ROLES, "features", "categoricals")
_REMARK_BY_LAYOUT = {
    "long": "a row for each series and time",
    "wide": "each column is a series",
    "rows": "each row is a series",
    "table": "each row is a sample",
}
_REMARK_BY_KEY = {
    "target": "check this first",
    "categoricals": "add any numbers that are codes. A target here holds classes",
    "domain": "no forecast is negative, and the quantiles are whole numbers",
    "max_prediction_length": "the steps to forecast",
    "max_encoder_length": "the steps of history",
    "max_steps": "enough for a first look",
    "max_time": "if the steps take longer",
}


def format_job(guessed: Settings, given: Settings, notes: list[str], rows_seen: str, verdict: str) -> str:
    """Write the text of the job file. A setting that the user gave replaces the guess.

    `notes` become comments at the end of the `data` section. `rows_seen` says what the guesses were made from, and
    `verdict` how they fared in a trial.
    """
    columns_with_given_role = columns_with_role(given["data"])
    lines = [
        f"# From {rows_seen}. Check each guess, and then run: raypipe train THIS_FILE",
        *_format_comment(verdict, ""),
    ]
    for section in guessed | given:
        given_values = given.get(section, {})
        if not isinstance(given_values, dict):  # a setting at the top level, such as storage
            lines += _format_setting(section, given_values, comment="", indent="")
            continue
        guessed_values = _prune_guesses(guessed.get(section, {}), columns_with_given_role)
        lines += _format_section(section, guessed_values, given_values)
        if section == "data":
            lines += [line for note in notes for line in _format_comment(note, _INDENT)]
    return "\n".join(lines) + "\n"


def columns_with_role(data: Settings) -> set[str]:
    """Collect the columns that these keys under `data` name as inputs or as the weight."""
    return {str(name) for role in _ROLES for name in as_list(data.get(role))}


def _format_comment(text: str, indent: str) -> list[str]:
    """Write a comment that nothing in the user's text can end."""
    start = f"{indent}# "
    return textwrap.wrap(
        escape_controls(text),
        _LINE_WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _prune_guesses(guessed: Settings, columns_with_given_role: set[str]) -> Settings:
    """Drop the guessed role of each column that the user gave a role, and drop the settings that are empty."""
    kept = {}
    for key, value in guessed.items():
        if key in _ROLES and key != "categoricals" and isinstance(value, list):  # a given feature may hold labels
            value = [name for name in value if name not in columns_with_given_role]
        if value not in (None, []):
            kept[key] = value
    return kept


def _format_section(section: str, guessed: Settings, given: Settings) -> list[str]:
    """Write one section. The keys of `DataSettings` come first, in the order of its fields."""
    values = guessed | given
    positions = {key: position for position, key in enumerate(DataSettings.model_fields)}
    lines = [f"{section}:"]
    for key in sorted(values, key=lambda key: positions.get(key, len(positions))):
        is_guess = key not in given and key != "path"
        comment = _describe_guess(key, values[key]) if is_guess else ""
        lines += _format_setting(key, values[key], comment, _INDENT)
    return lines


def _describe_guess(key: str, value: Any) -> str:
    remark = _REMARK_BY_LAYOUT.get(str(value)) if key == "layout" else _REMARK_BY_KEY.get(key)
    return f"guessed: {remark}" if remark else "guessed"


def _format_setting(key: str, value: Any, comment: str, indent: str) -> list[str]:
    """Write one setting. Its comment goes beside it if both fit on one line, and otherwise above it."""
    flow_style = None if isinstance(value, list) else False  # None writes a list as [a, b]
    text = yaml.safe_dump(
        {key: value}, default_flow_style=flow_style, allow_unicode=True, sort_keys=False, width=_YAML_WIDTH
    )
    lines = textwrap.indent(text.removesuffix("\n"), indent).split("\n")
    if not comment:
        return lines
    if len(lines) == 1 and len(lines[0]) + len(comment) < _LINE_WIDTH:
        return [f"{lines[0]}  # {comment}"]
    return [f"{indent}# {comment}:", *lines]


def unwrap_single(values: list[str]) -> str | list[str]:
    """Write a list of one value as that value."""
    return values[0] if len(values) == 1 else values


def format_names(names: list[str]) -> str:
    """List the first few of some columns for a note."""
    shown = ", ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
    hidden_count = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {hidden_count:,} more" if hidden_count > 0 else shown
