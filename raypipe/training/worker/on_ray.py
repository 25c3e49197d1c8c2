"""The worker code's host in a Ray Train worker."""

import itertools
import os
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any

import psutil
from typing_extensions import override

from raypipe.cluster import nodes, ray_torch
from raypipe.cluster.data import windowing
from raypipe.cluster.data.blocks import HeldBlocks
from raypipe.cluster.gauges import Gauges
from raypipe.cluster.mailbox import Mailbox, Superseded
from raypipe.cluster.ray_train import worker_place
from raypipe.errors import InputError, RaypipeError
from raypipe.models.kind import kind_of
from raypipe.process import claim_process
from raypipe.training.events import DriverRequest, Event, Failed, Worker
from raypipe.training.worker.failures import final_failure
from raypipe.training.worker.host import Gather, WorkerConfig, WorkerHost
from raypipe.training.worker.loops import run_worker
from raypipe.windows.schedule import ScheduleTask, StepSchedule
from raypipe.windows.stream import BatchStream

_RANK_ZERO_INTERVAL_S = 0.2
_OTHER_RANKS_INTERVAL_S = 1.0


class RestartRequested(Exception):
    """Makes Ray Train form a new group of workers. If they returned instead, it would take the run for finished."""


def run_on_ray(
    config: WorkerConfig, mailbox: Mailbox[Event, DriverRequest], blocks: HeldBlocks, can_grow: bool
) -> None:
    """The function that each Ray Train worker runs, from the newest checkpoint to the end or the next failure."""
    claim_process()
    with closing(RayHost(config, mailbox, blocks, can_grow)) as host:
        try:
            if kind_of(config.job).framework == "xgboost":
                from raypipe.cluster.ray_xgboost import keep_to_loopback

                keep_to_loopback()
            finished = run_worker(config, host)
        except Exception as error:
            failure = final_failure(error, config.job)
            if failure:
                host.tell_failure(failure)
            raise
    if not finished and not host.is_last_group:
        raise RestartRequested


class RayHost(WorkerHost):
    """Hosts one rank. A thread talks to the driver's mailbox, so that a step never waits for it."""

    _starts_in_this_process = itertools.count()

    def __init__(
        self, config: WorkerConfig, mailbox: Mailbox[Event, DriverRequest], blocks: HeldBlocks, can_grow: bool
    ) -> None:
        self.rank, self.ranks = worker_place()
        self._config, self._blocks, self._can_grow = config, blocks, can_grow
        self._mailbox = copy(mailbox)  # a copy belongs to the group that first posts through it
        self._gauges = Gauges(run=config.job.name, rank=str(self.rank))
        self._is_survivor = next(RayHost._starts_in_this_process) > 0
        self._group: str | None = None
        self._request = DriverRequest()
        self._unsent: list[Event] = []
        self._sending = threading.Lock()
        self._closed = threading.Event()
        self.flush()
        threading.Thread(target=self._keep_in_touch, daemon=True).start()

    @property
    @override
    def task_bytes(self) -> int:
        return windowing.task_bytes()

    @property
    @override
    def is_asked_to_stop(self) -> bool:
        return self._request.stop or self._request.restart_group == self._group

    @property
    def is_last_group(self) -> bool:
        """Whether the driver wants no workers after these. Their start would hold up its own end for seconds."""
        return self._request.stop

    @override
    def form_group(self, gather: Gather) -> tuple[str, list[Worker]]:
        cache = self._config.cache
        if not cache.manifest_file.exists():  # a node that came after the driver's check
            raise InputError(
                f"The node at {nodes.this_node_address()} cannot reach {cache.folder}. "
                "Set storage to a shared file system or a URI such as s3://bucket/runs."
            )
        me = uuid.uuid4().hex, Worker(nodes.this_node_id(), os.getpid())
        everyone = gather(me)
        self._group = group = everyone[0][0]
        return group, [worker for _, worker in everyone]

    @override
    def tell(self, event: Event) -> None:
        if self.rank == 0:
            self._unsent.append(event)

    def tell_failure(self, failure: RaypipeError) -> None:
        """Any rank may be the only one to know."""
        self._unsent.append(Failed(failure))

    @override
    def flush(self) -> None:
        with self._sending:
            events = self._unsent[:]
            del self._unsent[: len(events)]
            self._request = self._mailbox.post(events)

    @override
    def open_stream(self, schedule: StepSchedule, tasks: Iterator[ScheduleTask]) -> BatchStream:
        elsewhere = windowing.has_windowing_node(self.rank, self._can_grow)
        # A new worker imports Lightning while its windowing process starts. A surviving one would only wait.
        return windowing.stream_on_ray(schedule, tasks, self._blocks, elsewhere, cut_first_here=self._is_survivor)

    @contextmanager
    @override
    def prefetch_first_batch(self, stream: BatchStream) -> Iterator[None]:
        with ThreadPoolExecutor(1) as thread:
            first_batch = thread.submit(stream.peek)
            yield
            first_batch.result()

    @override
    def lightning_arguments(self, find_unused_parameters: bool) -> dict[str, Any]:
        return ray_torch.lightning_arguments(find_unused_parameters)

    @override
    def scratch_folder(self) -> Path:
        return nodes.session_folder()

    def close(self) -> None:
        """Send what is left, and end the thread."""
        self._closed.set()
        with suppress(Superseded):
            self.flush()

    def _keep_in_touch(self) -> None:
        with suppress(Superseded):
            while not self._closed.wait(_OTHER_RANKS_INTERVAL_S if self.rank else _RANK_ZERO_INTERVAL_S):
                self._gauges.set(worker_memory_bytes=psutil.Process().memory_info().rss)
                self.flush()
