"""Writes python.md from the docstrings of the public interface: python docs/python_reference.py"""

import inspect
import re
from pathlib import Path
from typing import Any

import raypipe
from raypipe import plugin
from raypipe.reporting.comparison import Comparison
from raypipe.run import Forecasts

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """# Python reference

The functions and classes are imported from `raypipe`, except `Forecasts` and `Comparison`, which are results.
Each function does what the [command](runs.md) of its name does.
[python_reference.py](python_reference.py) writes this page from the docstrings.
"""
PLUGIN_INTRODUCTION = """## Adding a kind: `raypipe.plugin`

You need these only to [add a kind of model](../CONTRIBUTING.md#add-a-kind-of-model).
`Quantiles` is the type for a setting that lists quantile levels.
`Encoders` holds the vocabularies and scalers of the training data, and is meant to be passed on to `Sizes.of`.
"""
FUNCTIONS = [
    "init",
    "prepare",
    "train",
    "tune",
    "ensemble",
    "predict",
    "evaluate",
    "compare",
    "report",
    "runs",
    "export",
    "demo",
]
NOT_PUBLIC = ["ModelKind.schedule", "ModelKind.load_network", "ModelSettings.as_given", "Model.tune_for_cpu"]
CLASSES = [raypipe.Job, raypipe.Run, Forecasts, Comparison, raypipe.RaypipeError, raypipe.InputError]


def call_form(name: str, function: Any) -> str:
    """The name with its parameters and their defaults."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def as_markdown(docstring: str) -> str:
    """Turn the sections of a Google-style docstring into lists."""

    def section(found: re.Match[str]) -> str:
        entries = re.sub(r"\n {8}", " ", found[2])
        entries = re.sub(r"^ {4}([\w*]+): ", r"- `\1`: ", entries, flags=re.MULTILINE)
        return f"{found[1].replace('Args', 'Arguments')}:\n\n{entries}"

    return re.sub(r"^(Args|Attributes|Raises):\n((?: {4}.*\n?)+)", section, docstring, flags=re.MULTILINE)


def entry(level: int, heading: str, described: Any) -> str:
    """A heading, with the object's docstring under it."""
    return f"{'#' * level} `{heading}`\n\n{as_markdown(inspect.getdoc(described))}\n"


def class_entries(kind: type, level: int = 2) -> list[str]:
    """The class, and its own public methods and properties."""
    entries = [entry(level, call_form("Run", kind) if kind is raypipe.Run else kind.__name__, kind)]
    for name, member in vars(kind).items():
        if name.startswith(("_", "model_")) or f"{kind.__name__}.{name}" in NOT_PUBLIC:
            continue
        if isinstance(member, property):
            entries.append(entry(level + 1, f"{kind.__name__}.{name}", member))
        elif inspect.isroutine(member):
            method = getattr(kind, name)
            entries.append(entry(level + 1, call_form(f"{kind.__name__}.{name}", method), method))
    return entries


def plugin_entries() -> list[str]:
    """The classes and functions from which another package makes a kind."""
    classes = [plugin.ModelKind, plugin.ModelSettings, plugin.Model, plugin.QuantileModel, plugin.Output, plugin.Sizes]
    functions = [plugin.weighted_totals, plugin.in_users_units]
    entries = [each for kind in classes for each in class_entries(kind, level=3)]
    return entries + [entry(3, call_form(function.__name__, function), function) for function in functions]


def generated() -> str:
    """The whole page."""
    functions = [entry(3, call_form(name, getattr(raypipe, name)), getattr(raypipe, name)) for name in FUNCTIONS]
    classes = [each for kind in CLASSES for each in class_entries(kind)]
    return "\n".join([INTRODUCTION, "## Functions\n", *functions, *classes, PLUGIN_INTRODUCTION, *plugin_entries()])


if __name__ == "__main__":
    PAGE.write_text(generated())
