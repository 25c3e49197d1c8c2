"""What raypipe needs from Ray and Ray has no public interface for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray
from ray._common.utils import get_system_memory
from ray._private import internal_api, ray_constants
from ray._private.accelerators import get_accelerator_manager_for_resource
from ray._private.node import Node as RayNode
from ray._private.utils import get_num_cpus

from raypipe.cluster.sizing import Node

LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes 127.0.0.1 the node's address
    "RAY_USAGE_STATS_ENABLED": "0",
}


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


@contextmanager
def head_on_loopback() -> Iterator[None]:
    """Within this, `ray.init` starts a cluster that contacts nothing outside the machine.

    Ray's API server asks the cloud metadata addresses where it runs, even with the dashboard and usage
    statistics off, so it is not started. Ray read its constants on import, which may lie in the past.
    """
    with mock.patch.object(RayNode, "start_api_server"), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def draining_node_ids() -> set[str]:
    return set(ray._private.state.state.get_draining_nodes() or {})


def usable_nodes() -> dict[str, Node]:
    """The nodes that are alive and not being drained, by id."""
    draining = draining_node_ids()
    return {
        node["NodeID"]: Node(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] not in draining
    }


def autoscales() -> bool:
    return bool(ray._private.state.state.get_max_resources_from_cluster_config())


def spilled_bytes() -> int | None:
    """What the whole cluster has spilled since it started, or None if a node does not answer."""
    try:
        state = internal_api.get_state_from_address(ray.get_runtime_context().gcs_address)
        return int(internal_api.get_memory_info_reply(state, timeout_seconds=3).store_stats.spilled_bytes_total)
    except Exception:  # gRPC and Ray raise many kinds, and a statistic must not fail a run
        return None
