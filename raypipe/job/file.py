"""Reading job files and overrides, and explaining what is wrong with them."""

import math
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from raypipe import limits
from raypipe.errors import InputError, redact_secrets, suggest
from raypipe.job.join import JoinSettings
from raypipe.job.values import as_list

# These overrides are taken as they are typed, since YAML gives their characters a meaning of its own.
_VERBATIM_OVERRIDE = r"data\.(join\.\d+\.)?((decimal|delimiter)=[,|:\t]|time_format=%.*)"
_TOO_LARGE_ADVICE = "Give a job file, and shorten long lists with folders and patterns."
_MAX_SHOWN_CHARACTERS = 60  # of a wrong value in a message
_MAX_LISTED_KEYS = 6
_NEAREST_KEYS = 3


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key. The standard one silently keeps the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(content: bytes | str, origin: str) -> Any:
    """Parse YAML, or raise an InputError that says where the mistake is. `origin` names the text in messages."""
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces." if "'\\t'" in str(error.problem) else "Correct the YAML there."
        raise InputError(f"{origin}{line}: {error.problem}. {hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text. Give a YAML job file, saved as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # such as a 13th month
        raise InputError(f"{origin} is not valid YAML: {error}.") from None


def _parse_within_limits(content: bytes | str, origin: str) -> Any:
    """Parse YAML from the user, after checking that it is not too large."""
    if len(content) > limits.JOB_FILE_BYTES:
        raise InputError(f"{origin} is over the limit of {limits.JOB_FILE_BYTES:,} bytes. {_TOO_LARGE_ADVICE}")
    with suppress(yaml.YAMLError):  # parse_yaml explains these
        _check_nesting_and_count(content, origin)
    return parse_yaml(content, origin)


def _check_nesting_and_count(content: bytes | str, origin: str) -> None:
    """Refuse too many levels or values. It counts the parser's events, which takes neither recursion nor memory."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []  # the anchor of each, and the number of values before it
    size_by_anchor: dict[str | None, float] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            size_by_anchor[event.anchor] = math.inf  # an alias before its end would make it contain itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            size_by_anchor[anchor] = values - values_before
        size = size_by_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > limits.JOB_NESTING or size == math.inf:
            raise InputError(f"{origin} is nested deeper than the limit of {limits.JOB_NESTING} levels. Flatten it.")
        values += int(size)
        if values > limits.JOB_VALUES:
            raise InputError(f"{origin} has more than the limit of {limits.JOB_VALUES:,} values. {_TOO_LARGE_ADVICE}")


def read_settings(path: str | os.PathLike[str], overrides: Sequence[str]) -> dict[str, Any]:
    """Read a job file into a dict, and apply the overrides. The keys and values are not checked yet."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(limits.JOB_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}. Check the path.") from None
    settings = _parse_within_limits(content, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a job file: it needs keys such as data and window.")
    settings = {"name": Path(path).stem} | {str(key): value for key, value in settings.items()}
    for override in overrides:
        apply_override(settings, override)
    return settings


def apply_override(settings: dict[str, Any], override: str) -> None:
    """Change the settings in place, as an override such as `train.max_epochs=5` says."""
    key, equals, value = override.partition("=")
    *sections, last = key.strip().split(".")
    if not equals or not last or "/" in key or len(sections) > limits.JOB_NESTING:
        raise InputError(f"The override {override!r} is not key.path=value, such as train.max_epochs=5.")
    if sections[:2] == ["data", "join"] and len(sections) == 3:
        settings, sections = _joined_table(settings, sections[2], override), []
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise InputError(f"The override {override!r} looks inside {section!r}, which has no keys.")
    is_verbatim = re.fullmatch(_VERBATIM_OVERRIDE, override)
    parsed = value if is_verbatim else _parse_within_limits(value, f"The override {key}")
    if key == "name" and not isinstance(parsed, str):
        parsed = value  # a run called 007 or 2024-05-01 keeps its name as it was typed
    settings[last] = parsed


def _joined_table(settings: dict[str, Any], number: str, override: str) -> dict[str, Any]:
    """Find the entry of `data.join` that an override such as `data.join.0.path=new.csv` changes."""
    data = settings.get("data")
    entries = as_list(data.get("join")) if isinstance(data, dict) else []
    if not isinstance(data, dict) or not number.isdecimal() or int(number) >= len(entries):
        raise InputError(
            f"The override {override!r} names no entry of data.join, which has {len(entries)}. They count from 0."
        )
    data["join"] = [entry if isinstance(entry, dict) else {"path": entry} for entry in entries]
    entry: dict[str, Any] = data["join"][int(number)]
    return entry


def _section_classes(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    sections = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            sections[name] = field.annotation
    return sections


def _advise_on_unknown_key(key: tuple[str, ...], job: type[BaseModel], sections: dict[str, type[BaseModel]]) -> str:
    for name, section in sections.items():
        if key[-1] in section.model_fields:
            return f"Did you mean '{name}.{key[-1]}'?"
    parent = sections[key[0]] if len(key) > 1 else job
    return _nearest_keys(key[-1], list(parent.model_fields))


def _nearest_keys(wrong: str, keys: list[str]) -> str:
    """Name the key that was probably meant. Failing that, list a short section, or the nearest keys of a long one."""
    if len(keys) <= _MAX_LISTED_KEYS or get_close_matches(wrong.lower(), keys, n=1):
        return suggest(wrong, keys, "keys there")
    words = set(wrong.lower().split("_"))

    def likeness(key: str) -> tuple[int, float]:
        return len(words & set(key.split("_"))), SequenceMatcher(None, wrong.lower(), key).ratio()

    nearest = sorted(keys, key=likeness, reverse=True)[:_NEAREST_KEYS]
    return f"The nearest keys there are: {', '.join(nearest)}. raypipe's docs/job-file.md lists them all."


def explain_validation_error(
    error: ValidationError, job: type[BaseModel], chosen: dict[str, type[BaseModel]]
) -> InputError:
    """Turn pydantic's errors into one InputError, with a line for each wrong key.

    A value that fits no branch of a union has an error for each branch, and they are joined in its line.
    `chosen` has the classes of those sections whose keys depend on a setting.
    """
    sections = _section_classes(job) | chosen
    complaints: dict[str, list[str]] = {}
    wrong_values: dict[str, str] = {}
    unknown_keys_first = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    for problem in unknown_keys_first:
        location = tuple(map(str, problem["loc"]))
        is_in_section = bool(location) and location[0] in sections
        key = location[:2] if is_in_section else location[:1]
        is_in_join = key == ("data", "join") and len(location) > 3
        key = location[:4] if is_in_join else key
        name = ".".join(key)
        if problem["type"] == "extra_forbidden" and is_in_join:
            text = f"unknown key. {_nearest_keys(key[-1], list(JoinSettings.model_fields))}"
        elif problem["type"] == "extra_forbidden":
            text = f"unknown key. {_advise_on_unknown_key(key, job, sections)}"
        elif problem["type"] == "missing" and key == location:
            text = "this key is required. Add it."
        elif problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
        else:
            expected = "keys and values" if problem["type"] == "model_type" else problem["msg"]
            text = expected.removeprefix("Input should be ")
            wrong_values.setdefault(name, redact_secrets(repr(problem["input"]))[:_MAX_SHOWN_CHARACTERS])
        texts = complaints.setdefault(name, [])
        if text not in texts:
            texts.append(text)
    lines = [_format_complaint(name, texts, wrong_values.get(name)) for name, texts in complaints.items()]
    return InputError("The job is wrong:\n" + "\n".join(f"  {line}" for line in lines))


def _format_complaint(key: str, texts: list[str], wrong_value: str | None) -> str:
    text = " or ".join(texts)
    if wrong_value is not None:
        text = f"got {wrong_value}; expected {text}."
    return f"{key}: {text}" if key else text
