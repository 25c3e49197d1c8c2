"""What the worker code is given: the run's facts, and the place where it runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from raypipe.cluster.sizing import Sizing
from raypipe.dataset.cache import Cache, Manifest
from raypipe.job import Job
from raypipe.storage.run_folder import RunFolder
from raypipe.training.checkpoints import CheckpointState
from raypipe.training.events import Event, Worker
from raypipe.windows.schedule import ScheduleTask, StepSchedule
from raypipe.windows.stream import BatchStream

Broadcast = Callable[[Any, int], Any]  # gives all ranks the value of the rank with this number
Gather = Callable[[Any], list[Any]]  # gives all ranks the value of each


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a run needs to know."""

    job: Job
    folder: RunFolder
    cache: Cache
    manifest: Manifest
    id_types: pa.Schema  # of the ids and the time, for the audit
    sizing: Sizing
    fresh_state: CheckpointState  # for a run without a checkpoint


class WorkerHost(Protocol):
    """All that differs between a Ray Train worker and training in the calling process."""

    rank: int
    ranks: int

    @property
    def task_bytes(self) -> int:
        """How many bytes of windows to cut at a time."""

    @property
    def is_asked_to_stop(self) -> bool:
        """Whether the driver wants a checkpoint and an end after this step."""

    def form_group(self, gather: Gather) -> tuple[str, list[Worker]]:
        """Meet the other ranks. Returns a name for this start of the workers, and who they are."""

    def tell(self, event: Event) -> None:
        """Report to the driver. All ranks call it alike, and rank 0's report counts."""

    def flush(self) -> None:
        """Return once the driver has all that was told."""

    def open_stream(self, schedule: StepSchedule, tasks: Iterator[ScheduleTask]) -> BatchStream:
        """Start cutting the windows of these tasks."""

    def prefetch_first_batch(self, stream: BatchStream) -> AbstractContextManager[None]:
        """Let the stream start up while the block runs, if that can be done elsewhere."""

    def lightning_arguments(self, find_unused_parameters: bool) -> dict[str, Any]:
        """The devices, strategy and plugins of the Lightning `Trainer`."""

    def scratch_folder(self) -> Path:
        """A local folder for large temporary files."""
