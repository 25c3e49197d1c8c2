"""Joining the cluster that a command is given, or starting a private one for the length of the command."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import ray

from raypipe.cluster import node_checks, nodes, ray_private
from raypipe.cluster.data.blocks import HeldBlocks, hold_blocks
from raypipe.cluster.forking.start import Preload
from raypipe.cluster.gpus import probe
from raypipe.cluster.gpus.choice import Tell, leave_out, wants_gpus
from raypipe.cluster.gpus.survey import GpuSurvey
from raypipe.cluster.local_state import LocalCluster
from raypipe.cluster.machine import machine_memory
from raypipe.cluster.private_cluster import private_cluster
from raypipe.cluster.ray_output import divert_ray_output
from raypipe.cluster.sizing import BlockRoom, Node, Sizing, size_joined
from raypipe.console import logger
from raypipe.dataset.cache import Cache, Manifest
from raypipe.errors import InputError, RaypipeError
from raypipe.job import Job
from raypipe.job.values import parse_duration
from raypipe.models.kind import kind_of
from raypipe.process import raise_on_sigterm

_BLOCKS_SHARE_OF_STORE = 0.7  # Ray spills from 0.8 on, and windows need room too
_POLL_S = 0.1
_LOOK_EVERY_S = 1.0
_WAITING = "Waiting for a node with a CPU."
_SURVEY_TIMEOUT_S = probe.PROBE_TIMEOUT_S + 60


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster that this process is connected to."""

    private_sizing: Sizing | None  # the workers that a private cluster was made for; None for one that was joined
    tell: Tell  # gets what the user should know about the nodes
    _told: set[str] = field(default_factory=set, init=False)

    @property
    def is_private(self) -> bool:
        """Whether the command started it, and will remove it."""
        return self.private_sizing is not None

    @cached_property
    def can_grow(self) -> bool:
        """Whether an autoscaler may add nodes."""
        return not self.is_private and node_checks.has_autoscaler()

    @property
    def memory_for_a_task(self) -> int:
        """The bytes of memory of the largest node."""
        return machine_memory() if self.is_private else max(nodes.node_memory("memory"), default=0)

    def lacks_cpus(self) -> bool:
        """Whether a task would have to wait for the autoscaler. Raises InputError if it would wait forever."""
        lacking = not _has_cpus()
        if lacking and not self.can_grow:
            raise InputError("The cluster has no node with a CPU, and does not autoscale. Add a node.")
        return lacking

    def wait_for_cpus(self) -> None:
        """If no node has a CPU, ask the autoscaler for one and wait for it. Raises InputError if there is none."""
        if not self.lacks_cpus():
            return
        demand = ray.remote(num_cpus=1)(lambda: None).remote()  # an autoscaler adds nodes for the tasks that wait
        try:
            self.tell(_WAITING)
            while not _has_cpus():
                time.sleep(_POLL_S)
        finally:
            ray.cancel(demand)

    def watch_for_cpus(self, max_wait_s: float) -> Callable[[], None]:
        """Make a function to keep calling during a stage, which notices that the last node with a CPU is gone.

        It says so, and raises RaypipeError after `max_wait_s` unless an autoscaler may add one.
        """
        lacking_since: float | None = None
        look_at = 0.0

        def watch() -> None:
            nonlocal lacking_since, look_at
            if time.monotonic() < look_at:
                return
            look_at = time.monotonic() + _LOOK_EVERY_S
            if _has_cpus():
                lacking_since = None
            elif lacking_since is None:
                lacking_since = time.monotonic()
                self.tell(_WAITING)
            elif time.monotonic() - lacking_since > max_wait_s and not self.can_grow:
                raise RaypipeError(
                    "For longer than scale.max_wait the cluster, which does not autoscale, has had no node with a CPU. "
                    "Add a node, then run the same command."
                )

        return watch

    def nodes_for(self, job: Job) -> dict[str, Node]:
        """The usable nodes by id, each with only the GPUs that this job can use. It tells why any are left out.

        Raises InputError if the job needs a GPU, and the cluster has only such as do not work.
        """
        usable = nodes.usable_nodes()
        if not (any(node.gpus for node in usable.values()) and wants_gpus(job)):
            return {node_id: replace(node, gpus=0) for node_id, node in usable.items()}
        survey = _complete_survey(kind_of(job).framework)
        has_others = any(node.gpus for node in survey.nodes.values())
        for gpus, problem in survey.findings():
            leave_out(gpus, problem, job, self._tell_once, has_others)
        return survey.nodes

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self.tell(text)

    def sizing(self, job: Job) -> Sizing:
        """The workers that this job gets here. Raises InputError if too few can ever fit."""
        return self.private_sizing or size_joined(job, list(self.nodes_for(job).values()), self.can_grow)

    def room_for_workers(self, sizing: Sizing) -> int:
        """How many such workers fit, whatever is running now."""
        return sizing.max_workers if self.is_private else sizing.capacity(nodes.usable_for(sizing).values())

    @cached_property
    def room_for_blocks(self) -> BlockRoom:
        """How much prepared data the object stores and their spill disks may take."""
        store = int(_BLOCKS_SHARE_OF_STORE * sum(nodes.node_memory("object_store_memory")))
        return BlockRoom(store, node_checks.measure_spill_room())

    def hold_blocks(self, job: Job, cache: Cache, manifest: Manifest) -> HeldBlocks:
        """Load the job's blocks into the object store. xgboost needs none there: it copies them to pages of its own."""
        room = self.room_for_blocks.total if kind_of(job).framework == "torch" else 0
        watch = self.watch_for_cpus(parse_duration(job.scale.max_wait))
        return hold_blocks(cache, manifest, room, self.is_private, watch)


def _has_cpus() -> bool:
    return any(node.cpus for node in nodes.usable_nodes().values())


def _complete_survey(framework: str) -> GpuSurvey:
    deadline = time.monotonic() + _SURVEY_TIMEOUT_S
    while True:
        survey = GpuSurvey(nodes.usable_nodes(), framework)
        if survey.is_complete or time.monotonic() > deadline:
            return survey
        time.sleep(_POLL_S)


@contextmanager
def connect(
    job: Job,
    address: str | None = None,
    log: Path | None = None,
    tell: Tell = logger.info,
    preload: Preload | None = None,
) -> Iterator[Cluster]:
    """Use the Ray that is initialised, join the cluster at the address, or start a private one that suits the job.

    What Ray would print meanwhile goes to `log`, and what the user should know about the nodes to `tell`.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        if log:
            stack.enter_context(divert_ray_output(log))
        # Ray replaces this handler as it starts; the outer one puts the caller's back.
        stack.enter_context(raise_on_sigterm())
        sizing = None
        if not ray.is_initialized():
            if address and address != "local":
                stack.enter_context(_join(address))
            else:
                sizing = stack.enter_context(private_cluster(job, tell, preload or Preload()))
        stack.enter_context(raise_on_sigterm())
        yield Cluster(sizing, tell)


@contextmanager
def _join(address: str) -> Iterator[None]:
    if "://" in address:
        raise RaypipeError(
            f"raypipe runs on the cluster, not through {address}. Use `ray job submit -- raypipe ...`, "
            "or on one of its nodes give the head's address, such as 127.0.0.1:6379."
        )
    local = LocalCluster.load()
    is_local = local is not None and address.replace("localhost", "127.0.0.1") == local.address
    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():  # Ray would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with ray_private.on_loopback() if is_local else nullcontext():
            ray.init(address=address)
    except (OSError, OverflowError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise RaypipeError(
            f"Cannot join the Ray cluster at {address}: {error}\n"
            "Check the address, or give none (and unset RAY_ADDRESS) to run on this machine."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()
