"""Writes the settings that a message recommends, so that they can be added to a command as they stand."""

import shlex
from collections.abc import Mapping

DataAdvice = Mapping[str, str | list[str] | None]  # keys under `data`, and their values


def format_advice(settings: DataAdvice) -> str:
    """Write the settings as overrides, such as `data.frequency=observed`."""
    overrides = []
    for key, value in settings.items():
        if isinstance(value, list):
            value = value[0] if len(value) == 1 else f"[{', '.join(value)}]"
        overrides.append(f"data.{key}={shlex.quote(value or 'null')}")
    return " ".join(overrides)
