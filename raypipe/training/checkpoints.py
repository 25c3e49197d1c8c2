"""Checkpoints. Each is one safetensors file with a checksum, and is written in one step. Nothing is pickled."""

import hashlib
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from raypipe.dataset.packing import Arrays
from raypipe.errors import RaypipeError
from raypipe.job.train import TrainSettings
from raypipe.job.values import parse_duration
from raypipe.storage.documents import Document, Migration, NewerFormatError
from raypipe.storage.location import PARTIAL_PREFIX, Location
from raypipe.training.progress import Progress
from raypipe.windows.plan import PLAN_VERSION

_CHECKPOINTS_TO_KEEP = 3
_ARRAY_GROUPS = ("weights", "best_weights", "optimizer", "mean_weights", "callbacks")


class CheckpointState(Document):
    """The part of a checkpoint that is stored as JSON: the job, the data that it read, and its progress."""

    format_version: int = 2
    plan_version: int = PLAN_VERSION
    job: dict[str, Any]
    data_fingerprint: str
    data_description: str
    progress: Progress
    precision: dict[str, Any] = {}  # the state of the loss scaler, if the precision is 16-mixed

    # Version 2 added `Progress.should_stop` and `Checkpoint.callbacks`, whose defaults fit version 1.
    migrations: ClassVar[Mapping[int, Migration]] = {1: lambda content: content}


@dataclass(frozen=True)
class Checkpoint:
    """Everything that training needs to resume exactly where it stopped."""

    state: CheckpointState
    weights: Arrays
    best_weights: Arrays  # empty before the first validation; a run without validation has its final average here
    optimizer: Arrays  # the keys are "<parameter number>/<name>"
    mean_weights: Arrays = field(default_factory=dict)  # the running average of train.average_weights
    callbacks: Arrays = field(default_factory=dict)  # the state of each of train.callbacks, as bytes

    def resumed_by(self, job: dict[str, Any]) -> "Checkpoint":
        """Adapt the checkpoint to a job, given in its stored form. Other callbacks lift the stop that one asked for."""
        progress = self.state.progress
        if self.state.job.get("train", {}).get("callbacks") != job["train"]["callbacks"]:
            progress = progress.model_copy(update={"should_stop": False})
        return replace(self, state=self.state.model_copy(update={"job": job, "progress": progress}))

    def to_bytes(self) -> bytes:
        """Serialise the checkpoint as the content of a safetensors file."""
        arrays: Arrays = {}
        for group in _ARRAY_GROUPS:
            for name, values in getattr(self, group).items():
                arrays[f"{group}/{name}"] = values
        arrays["state"] = np.frombuffer(self.state.to_json(), np.uint8)
        return safetensors.numpy.save(arrays | {"checksum": _checksum(arrays)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Parse the content of a checkpoint file. Raises ValueError if it is damaged."""
        try:
            arrays = safetensors.numpy.load(content)
        except safetensors.SafetensorError as error:
            raise ValueError(str(error)) from None
        stored_checksum = arrays.pop("checksum", np.empty(0))
        if not np.array_equal(stored_checksum, _checksum(arrays)):
            raise ValueError("its checksum does not match")
        state = CheckpointState.from_json(arrays.pop("state").tobytes(), "The checkpoint")
        if state.plan_version > PLAN_VERSION:
            raise NewerFormatError("The checkpoint's order of windows", state.plan_version, PLAN_VERSION)
        groups: dict[str, Arrays] = {group: {} for group in _ARRAY_GROUPS}
        for key, values in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = values
        return cls(state, **groups)


def _checksum(arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        digest.update(f"{name}{values.dtype}{values.shape}".encode())
        digest.update(values.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def is_checkpoint_due(train: TrainSettings, steps_done: int, saved_at: float) -> bool:
    """Check whether `train.checkpoint_every` asks for a checkpoint. `saved_at` is the last one's monotonic time."""
    every = train.checkpoint_every
    if isinstance(every, int):
        return steps_done % every == 0
    return time.monotonic() - saved_at >= parse_duration(every)


def checkpoint_files(folder: Location) -> list[Location]:
    """List the checkpoint files in the folder, oldest first."""
    return [file for file in folder.children() if re.fullmatch(r"step-\d{10}\.safetensors", file.name)]


def save_checkpoint(checkpoint: Checkpoint, folder: Location) -> None:
    """Write a checkpoint into the folder. Old ones are removed only after the new one is complete."""
    new_file = folder / f"step-{checkpoint.state.progress.step:010d}.safetensors"
    new_file.write(checkpoint.to_bytes(), durable=True)
    abandoned = [file for file in folder.children() if file.name.startswith(PARTIAL_PREFIX)]
    outdated = checkpoint_files(folder)[:-_CHECKPOINTS_TO_KEEP]
    for file in outdated + abandoned:
        file.remove()


def newest_checkpoint(folder: Location, warn: Callable[[str], None]) -> Checkpoint | None:
    """Load the newest undamaged checkpoint, or return None if there is none.

    A damaged file is renamed, so that it never counts among those that are kept in place of a good one.
    """
    for file in reversed(checkpoint_files(folder)):
        try:
            return Checkpoint.from_bytes(file.read())
        except ValueError as error:
            file.move_to(folder / f"{file.name}.damaged")
            warn(f"The checkpoint {file.shown()} is damaged ({error}). Going back to what came before it.")
    return None


def checkpoint_write_error(folder: Location, step: int, error: OSError) -> RaypipeError:
    """Build the error that tells the user what to do when a checkpoint cannot be written."""
    return RaypipeError(
        f"Cannot write the checkpoint of step {step:,} to {folder.shown()}: {error.strerror or error}. "
        "Earlier checkpoints are untouched. Make room there, then run the same command to resume."
    )
