"""Calling the user's callbacks with the run's real epochs and validations, and keeping their state in checkpoints."""

import hashlib
import io
import json
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.stored import stored_settings
from raypipe.training.callbacks import make_callbacks
from raypipe.training.worker.logged import LoggedValues


def _forwarded(hook: str) -> Callable[..., None]:
    def forward(self: "UserCallbacks", trainer: Any, module: Any, *arguments: Any, **keywords: Any) -> None:
        self.call(hook, *arguments, **keywords)

    return forward


class UserCallbacks(lightning.Callback):
    """Stands for the job's callbacks in the `Trainer`.

    It passes on the hooks that mean the same under raypipe. `StepCallback` calls the others at the right times.
    """

    setup = _forwarded("setup")
    on_fit_start = _forwarded("on_fit_start")
    on_before_backward = _forwarded("on_before_backward")
    on_after_backward = _forwarded("on_after_backward")
    on_train_end = _forwarded("on_train_end")
    on_fit_end = _forwarded("on_fit_end")
    on_exception = _forwarded("on_exception")
    teardown = _forwarded("teardown")

    def __init__(self, job: Job, module: lightning.LightningModule) -> None:
        self._module = module
        self._callbacks: dict[str, Any] = {}  # by a key that changes with the arguments, so that new ones start afresh
        for settings, callback in zip(stored_settings(job)["train"]["callbacks"], make_callbacks(job), strict=True):
            key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
            while key in self._callbacks:
                key += "+"
            self._callbacks[key] = callback
            callback.log, callback.log_dict = module.log, module.log_dict

    @property
    def is_empty(self) -> bool:
        """Whether the job has no callbacks."""
        return not self._callbacks

    def call(self, hook: str, *arguments: Any, **keywords: Any) -> None:
        """Call this hook of each callback, with the trainer and the module before the other arguments."""
        for callback in self._callbacks.values():
            try:
                getattr(callback, hook)(self._module.trainer, self._module, *arguments, **keywords)
            except RuntimeError as error:
                if str(error).startswith("Early stopping conditioned on metric"):
                    raise InputError(f"train.callbacks: {error}") from None
                raise

    def show(self, values: Mapping[str, float | None]) -> None:
        """Put the values in `trainer.callback_metrics`."""
        if self._callbacks:
            known = {name: value for name, value in values.items() if value is not None}
            tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in known.items()}
            self._module.trainer.callback_metrics.update(tensors)

    def states(self) -> Arrays:
        """Return each callback's `state_dict` as bytes."""
        states = {}
        for key, callback in self._callbacks.items():
            state, buffer = callback.state_dict(), io.BytesIO()
            if not state:
                continue
            try:
                torch.save(state, buffer)
                states[key] = np.frombuffer(buffer.getvalue(), np.uint8)
                _load_state(states[key])
            except (pickle.PickleError, TypeError, AttributeError):
                raise InputError(
                    f"A checkpoint cannot hold the state_dict of the callback {type(callback).__name__}. "
                    "Return only tensors, Python's numbers, text, lists and dicts from it."
                ) from None
        return states

    def restore(self, states: Arrays) -> None:
        """Load what `states` returned."""
        for key, callback in self._callbacks.items():
            if key in states:
                callback.load_state_dict(_load_state(states[key]))


def _load_state(content: np.ndarray) -> dict[str, Any]:
    """With `weights_only`, a checkpoint cannot make torch run code."""
    return dict(torch.load(io.BytesIO(content.tobytes()), map_location="cpu", weights_only=True))


class ForwardingLogger(Logger):
    """The `trainer.logger` of callbacks such as LearningRateMonitor. It treats their metrics as `self.log` does."""

    name, version = "raypipe", 0

    def __init__(self, logged: LoggedValues) -> None:
        super().__init__()
        self._logged = logged

    @override
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._logged.log_dict(metrics)

    @override
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing. The trackers get the job's settings."""
