"""`scale.workers: 0`: running the worker code in the calling thread, where a debugger can follow it."""

import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from typing_extensions import override

from raypipe.cluster.gpus.choice import Tell, gpus_in_this_process
from raypipe.cluster.machine import machine_cpus, machine_memory
from raypipe.cluster.sizing import Node, size_private
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.process import handle_signals
from raypipe.training.driver.monitor import Ending, Monitor
from raypipe.training.driver.run import Launcher
from raypipe.training.events import Event, Stepped, Worker
from raypipe.training.worker.failures import known_failure
from raypipe.training.worker.host import Gather, WorkerConfig, WorkerHost
from raypipe.training.worker.loops import run_worker
from raypipe.windows.schedule import TASK_BYTES, ScheduleTask, StepSchedule
from raypipe.windows.stream import BatchStream, stream_in_process

_REFRESH_EVERY_S = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _StopAtOnce(BaseException):
    """Stands for a KeyboardInterrupt on its way through Lightning, which would answer that by exiting the process."""


class InProcessLauncher(Launcher):
    """Runs one worker without Ray. An error in the user's code is raised as it is, with its own traceback."""

    def __init__(self, job: Job, tell: Tell) -> None:
        machine = Node(machine_cpus(), gpus_in_this_process(job, tell))
        self.sizing = size_private(job, machine, machine_memory())

    @override
    def run(self, config: WorkerConfig, monitor: Monitor, data: DataSettings) -> Ending:
        stack = ExitStack()
        host = _InProcessHost(config, monitor, stack)
        try:
            with stack:
                finished = run_worker(config, host)
        except _StopAtOnce:
            return Ending.INTERRUPTED
        except Exception as error:
            if host.must_stop_at_once:
                return Ending.INTERRUPTED
            known = known_failure(error, config.job)
            if known is None or known is error:
                raise
            raise known from error
        finally:
            monitor.console.end_progress()
        return Ending.FINISHED if finished else Ending.INTERRUPTED


class _InProcessHost(WorkerHost):
    """A host whose reports go straight to the monitor."""

    rank, ranks, task_bytes = 0, 1, TASK_BYTES

    def __init__(self, config: WorkerConfig, monitor: Monitor, stack: ExitStack) -> None:
        self._config, self._monitor, self._stack = config, monitor, stack
        self._has_signal = self._has_announced_stop = False
        self.must_stop_at_once = False
        self._refresh_at = 0.0
        stack.enter_context(handle_signals(self._on_signal, *_STOP_SIGNALS))

    @property
    @override
    def is_asked_to_stop(self) -> bool:
        if self._has_signal and not self._has_announced_stop:
            self._has_announced_stop = True
            self._monitor.on_stop_requested()
        return self._has_signal

    @override
    def form_group(self, gather: Gather) -> tuple[str, list[Worker]]:
        return "in-process", [Worker(node="", pid=os.getpid())]

    @override
    def tell(self, event: Event) -> None:
        if self.must_stop_at_once:  # the signal came in a callback from C, which drops exceptions
            raise _StopAtOnce
        if isinstance(event, Stepped) and not self._monitor.has_steps:
            # Lightning has put in a handler by now, which would end a step without its checkpoint.
            self._stack.enter_context(handle_signals(self._on_signal, signal.SIGTERM))
        self._monitor.handle(event)
        if time.monotonic() >= self._refresh_at:
            self.flush()

    @override
    def flush(self) -> None:
        self._refresh_at = time.monotonic() + _REFRESH_EVERY_S
        self._monitor.refresh()

    @override
    def open_stream(self, schedule: StepSchedule, tasks: Iterator[ScheduleTask]) -> BatchStream:
        return stream_in_process(schedule, tasks, self._config.cache, self._config.manifest)

    @override
    def prefetch_first_batch(self, stream: BatchStream) -> AbstractContextManager[None]:
        return nullcontext()

    @override
    def lightning_arguments(self, find_unused_parameters: bool) -> dict[str, Any]:
        from lightning.pytorch.plugins.environments import LightningEnvironment

        return {"devices": 1, "plugins": [LightningEnvironment()]}  # whatever scheduler this process runs under

    @override
    def scratch_folder(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="raypipe-")))

    def _on_signal(self, number: int, *_: Any) -> None:
        """The first asks for a checkpoint, if there are steps to save. A second does not wait for it."""
        self._monitor.stop_signal = number
        if self._has_signal or not self._monitor.has_steps:
            self.must_stop_at_once = True
            raise _StopAtOnce
        self._has_signal = True
