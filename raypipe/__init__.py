"""Train forecasting models on parquet data larger than memory, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raypipe.errors import InputError, RaypipeError

if TYPE_CHECKING:
    from raypipe.api import compare, demo, ensemble, evaluate, export, init, predict, prepare, report, runs, train, tune
    from raypipe.job import Job
    from raypipe.run import Run

__all__ = [
    "InputError",
    "Job",
    "RaypipeError",
    "Run",
    "compare",
    "demo",
    "ensemble",
    "evaluate",
    "export",
    "init",
    "predict",
    "prepare",
    "report",
    "runs",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that `raypipe --help` and Ray's workers import only what they need."""
    if name == "__version__":
        return import_module("importlib.metadata").version("raypipe")
    if name in __all__:
        return getattr(import_module("raypipe.api"), name)
    raise AttributeError(f"module 'raypipe' has no attribute {name!r}")
