"""What raypipe needs from Ray and Ray has no public interface for."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import grpc
import psutil
import ray
from ray._common.network_utils import build_address
from ray._common.utils import get_system_memory
from ray._private import internal_api, ray_constants
from ray._private.accelerators import get_accelerator_manager_for_resource
from ray._private.grpc_utils import init_grpc_channel
from ray._private.node import Node as RayNode
from ray._private.utils import get_num_cpus
from ray._raylet import GcsClient
from ray.core.generated import autoscaler_pb2

from raypipe.cluster.sizing import Node, Sizing

_HANDSHAKE_S = 2.0


def this_machine() -> tuple[Node, int]:
    """Its processors and bytes of memory, within a container's limits."""
    cpus = get_num_cpus(override_docker_cpu_warning=True)
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    manager = get_accelerator_manager_for_resource("GPU")
    gpus = manager.get_current_node_num_accelerators() if manager else 0
    if manager and (visible := manager.get_current_process_visible_accelerator_ids()) is not None:
        gpus = min(gpus, len(visible))
    return Node(max(1, int(cpus)), gpus), get_system_memory()


def on_loopback() -> AbstractContextManager[object]:
    """Keeps Ray from turning 127.0.0.1 into the machine's outer address. It read its environment on import."""
    return mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def head_on_loopback() -> Iterator[None]:
    """Within this, `ray.init` starts a cluster that contacts nothing outside the machine.

    Ray's API server asks the cloud metadata addresses where it runs, even with the dashboard and usage
    statistics off, so it is not started.
    """
    with mock.patch.object(RayNode, "start_api_server"), on_loopback():
        yield


def draining_node_ids() -> set[str]:
    return set(ray._private.state.state.get_draining_nodes() or {})


def _node(resources: dict[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def usable_nodes() -> dict[str, Node]:
    """The nodes that are alive and not being drained, by id."""
    draining = draining_node_ids()
    return {
        node["NodeID"]: _node(node["Resources"])
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] not in draining
    }


def node_memory(kind: str) -> list[int]:
    """The bytes of `memory` or `object_store_memory` of each node with CPUs."""
    return [
        int(node["Resources"].get(kind, 0)) for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
    ]


def free_room() -> dict[str, Node]:
    """What is not in use on each usable node."""
    free = ray._private.state.available_resources_per_node()
    return {node_id: _node(free.get(node_id, {})) for node_id in usable_nodes()}


def silent_nodes(node_ids: Collection[str]) -> set[str]:
    """Those that do not answer now. Ray goes on offering a lost node's room for up to a minute."""
    addresses = {node["NodeID"]: (node["NodeManagerAddress"], node["NodeManagerPort"]) for node in ray.nodes()}
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    channels = {each: init_grpc_channel(build_address(*addresses[each]), options) for each in node_ids}
    handshakes = {each: grpc.channel_ready_future(channel) for each, channel in channels.items()}
    deadline, silent = time.monotonic() + _HANDSHAKE_S, set()
    for node_id, handshake in handshakes.items():
        try:
            handshake.result(max(deadline - time.monotonic(), 0))
        except grpc.FutureTimeoutError:
            handshake.cancel()
            silent.add(node_id)
    return silent


def room_for_workers(sizing: Sizing) -> tuple[dict[str, Node], set[str]]:
    """The free room on nodes that answer, and the nodes that seem to have room but do not answer."""
    free = {node_id: node for node_id, node in free_room().items() if sizing.workers_on(node)}
    silent = silent_nodes(free) if free else set()
    return {node_id: node for node_id, node in free.items() if node_id not in silent}, silent


def job_holds_placement_group() -> bool:
    """As it does from when Ray Train has found room for the workers, some seconds before they report."""
    job = ray.get_runtime_context().get_job_id()
    groups = ray.util.placement_group_table()
    return any(group["state"] == "CREATED" and group_id.endswith(job) for group_id, group in groups.items())


def drain(address: str, node_id: str, notice_s: int) -> None:
    """Give a local node notice, and wait until no placement group is left on it or the notice has run out."""
    deadline = time.time() + notice_s
    with mock.patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="error"), on_loopback():
        reason = autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION
        GcsClient(address=address).drain_node(node_id, reason, b"raypipe cluster remove", int(deadline * 1000))
        state = internal_api.get_state_from_address(address)
        while time.time() < deadline:
            time.sleep(0.5)
            if not any("_group_" in name for name in state.total_resources_per_node().get(node_id, {})):
                return


class StoreTraffic(NamedTuple):
    spilled: int
    restored: int


def spill_folders() -> list[str]:
    """This node's, if it can be found. Only its raylet is told, as the folder to fall back on."""
    node: Any = ray._private.worker._global_node
    for process in psutil.process_iter(["cmdline"]):
        if f"--store_socket_name={node.plasma_store_socket_name}" in (words := process.info["cmdline"] or []):
            return [word.partition("=")[2] for word in words if word.startswith("--fallback_directory=")]
    return []


def store_traffic() -> StoreTraffic | None:
    """The bytes of the whole cluster since it started, or None if a node does not answer."""
    try:
        reply = internal_api.get_memory_info_reply(ray._private.state.state, timeout_seconds=3)
        return StoreTraffic(reply.store_stats.spilled_bytes_total, reply.store_stats.restored_bytes_total)
    except Exception:  # gRPC and Ray raise many kinds, and a statistic must not fail a run
        return None


def session_folder() -> Path:
    """On this node."""
    node: Any = ray._private.worker._global_node
    return Path(node.get_session_dir_path())
