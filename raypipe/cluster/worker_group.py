"""Ray Train's group of workers, changed to notice a silent node early and to keep survivors for the next group.

A new worker spends most of its start on importing torch and Lightning. Ray ends every actor of a placement group with
that group, so workers that are to survive run beside it: the placement group only reserves their room.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import ray
from ray.train.v2._internal.execution.context import get_train_context
from ray.train.v2._internal.execution.worker_group import Worker, WorkerGroup
from ray.train.v2._internal.execution.worker_group.worker import RayTrainWorker
from ray.train.v2._internal.util import time_monotonic
from typing_extensions import override

from raypipe.cluster import network, nodes
from raypipe.cluster.forking import launcher

_SUSPECT_NODE_AFTER_S = 10.0  # a shorter break in the network passes without a restart
_LEAVE_GROUP_S = 3.0
_PEER_UNREACHABLE_S = 60
_POLL_S = 0.02


class SilentNode(Exception):
    """A worker's node is frozen, or cut off from the network."""


class WatchfulGroup(WorkerGroup):
    """Counts a worker as lost once neither it nor its node answers. Ray takes a minute to declare a node dead."""

    def dismiss(self) -> None:
        """End the workers after a failure. Ray's own shutdown would first wait for those that are lost."""
        for worker in self.get_workers():
            ray.kill(worker.actor)
        self._forget_workers()

    def _forget_workers(self) -> None:
        self._worker_group_state = replace(self.get_worker_group_state(), workers=[])

    @override
    def _poll_workers_and_collect_errors(self, timeout: float | None) -> list[Any]:
        statuses, workers = super()._poll_workers_and_collect_errors(timeout), self.get_workers()
        overdue = {
            rank: workers[rank].metadata
            for rank, poll in self._world_rank_to_ongoing_poll.items()
            if time_monotonic() - poll.start_time > _SUSPECT_NODE_AFTER_S
        }
        silent = nodes.silent_node_ids({place.node_id for place in overdue.values()})
        for rank, place in overdue.items():
            if place.node_id in silent:
                statuses[rank].error = SilentNode(f"The node {place.node_id[:8]} at {place.node_ip} does not answer.")
        return statuses


class _ReusableWorker(RayTrainWorker):
    _links: set[network.Link]

    def open_links(self) -> set[network.Link]:
        return set(network.open_links())

    def watch_links(self, links: set[network.Link]) -> None:
        """Note the connections to the other ranks."""
        self._links = links
        network.fail_when_unanswered(links, _PEER_UNREACHABLE_S)

    def leave_group(self) -> bool:
        """Make the training function fail wherever it waits for a peer. Returns whether it has ended."""
        network.hang_up(self._links)
        training = get_train_context().execution_context.training_thread_runner
        deadline = time.monotonic() + _LEAVE_GROUP_S
        while training.is_running() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return not training.is_running()


class WarmGroup(WatchfulGroup):
    """Takes over the surviving workers of the group before it. It is for gloo, whose collectives can be broken off."""

    _survivors: ClassVar[list[Worker]] = []  # a controller has a process to itself

    @override
    def dismiss(self) -> None:
        """Keep the workers that leave their training function in good time, and end the others."""
        workers = self.get_workers()
        reachable = nodes.answering_node_ids({worker.metadata.node_id for worker in workers})
        leaving = {w.actor.leave_group.remote(): w for w in workers if w.metadata.node_id in reachable}
        answers, _ = ray.wait(list(leaving), num_returns=len(leaving), timeout=_LEAVE_GROUP_S + 1)
        for answer in answers:
            with suppress(ray.exceptions.RayError):
                if ray.get(answer):
                    self._survivors.append(leaving[answer])
        for worker in workers:
            if worker not in self._survivors:
                ray.kill(worker.actor)
        self._forget_workers()

    @override
    def _start_impl(self, worker_group_state_builder: Any) -> None:
        super()._start_impl(worker_group_state_builder)
        actors = [worker.actor for worker in self.get_workers()]
        links = network.links_between(ray.get([actor.open_links.remote() for actor in actors]))
        ray.get([actor.watch_links.remote(own) for actor, own in zip(actors, links, strict=True)])

    @override
    def _create_workers(
        self, num_workers: int, placement_group: Any, resources_per_worker: dict[str, float], *_: Any, **__: Any
    ) -> list[Worker]:
        node_of_bundle = ray.util.placement_group_table(placement_group)["bundles_to_node_id"]
        threads = int(resources_per_worker["CPU"])
        actors = [self._worker_on(node_of_bundle[bundle], threads) for bundle in range(num_workers)]
        while self._survivors:
            ray.kill(self._survivors.pop().actor)
        places = ray.get([actor.get_metadata.remote() for actor in actors])  # on a failure, the actors go out of scope
        workers = [Worker(actor, place, resources_per_worker) for actor, place in zip(actors, places, strict=True)]
        return self._assign_worker_ranks(workers)

    def _worker_on(self, node_id: str, threads: int) -> Any:
        """A survivor on this node, or else a new actor."""
        for survivor in self._survivors:
            if survivor.metadata.node_id == node_id:
                self._survivors.remove(survivor)
                return survivor.actor
        variables = {"OMP_NUM_THREADS": str(threads), launcher.SERVER_VARIABLE: launcher.TRAINERS}
        environment = self._get_worker_runtime_env({"env_vars": variables})
        return ray.remote(runtime_env=environment, **nodes.unreserved_actor_on(node_id))(_ReusableWorker).remote()
