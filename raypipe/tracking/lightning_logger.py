"""An entry of `track.loggers` as a tracker."""

import inspect
from pathlib import Path
from typing import Any

from typing_extensions import override

from raypipe.job import Job
from raypipe.job.component import Component
from raypipe.tracking.metrics_feed import Row
from raypipe.tracking.tracker import Tracker, public_settings
from raypipe.training.summary import Summary

_SETTING = "track.loggers"


def load_logger(component: Component, folder: Path) -> tuple[type, dict[str, Any]]:
    """Return the logger's class and its arguments, or raise InputError. `save_dir` is `folder` by default."""
    found = component.load_class(_SETTING, "lightning.pytorch.loggers", "Logger")
    defaults = {"save_dir": str(folder)} if "save_dir" in inspect.signature(found).parameters else {}
    component.require_fitting_arguments(found, _SETTING, defaults)
    return found, defaults | component.init_args


class LightningLogger(Tracker):
    """Calls a logger as a `Trainer` would, with the steps after `step`. One logger lasts through worker restarts."""

    advice = "metrics.csv has every step."

    def __init__(self, component: Component, job: Job, folder: Path, step: int) -> None:
        self.name = f"The logger {component.class_path}"
        self._class, self._arguments = load_logger(component, folder)
        self._settings, self._step = public_settings(job), step
        self._logger: Any = None

    @override
    def open(self) -> int:
        if self._logger is None:
            self._logger = self._class(**self._arguments)
        self._logger.log_hyperparams(self._settings)
        return self._step

    @override
    def log(self, rows: list[Row]) -> None:
        self._logger.log_metrics(dict(rows[0].values), step=rows[0].step)
        del rows[0]
        if not rows:
            self._logger.save()

    @override
    def close(self, summary: Summary) -> None:
        self._logger.finalize("success" if summary.status == "finished" else "failed")
