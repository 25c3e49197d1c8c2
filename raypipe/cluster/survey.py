"""Asking a joined cluster's nodes what only they know."""

import uuid

import psutil
import ray

from raypipe.cluster import internals
from raypipe.errors import InputError
from raypipe.storage import Location

_TIMEOUT_S = 30


def _is_there(location: Location) -> bool:
    try:
        return location.exists()
    except (OSError, InputError):
        return False


def require_reachable(location: Location, what: str, fix: str) -> None:
    """Refuse a file that some node with CPUs does not see. One that does not answer is about to be lost anyway."""
    here = ray.get_runtime_context().get_node_id()
    others = [node_id for node_id, node in internals.usable_nodes().items() if node.cpus and node_id != here]
    look = ray.remote(num_cpus=0, max_retries=0)(_is_there)
    answers = {look.options(label_selector={"ray.io/node-id": each}).remote(location): each for each in others}
    ready, late = ray.wait(list(answers), num_returns=len(answers), timeout=_TIMEOUT_S) if answers else ([], [])
    for answer in late:
        ray.cancel(answer)
    for answer in ready:
        try:
            seen = ray.get(answer)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"A node cannot run raypipe: {error.cause}. Install the same raypipe on every node."
            ) from None
        except ray.exceptions.RayError:
            continue
        if not seen:
            host = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == answers[answer])
            raise InputError(f"The node {answers[answer][:8]} at {host} cannot reach {what}. {fix}")


def require_shared(folder: Location, setting: str) -> None:
    probe = folder / f".probe-{uuid.uuid4().hex}"
    probe.write(b"")
    try:
        require_reachable(
            probe, str(folder), f"Set {setting} to a shared file system or a URI such as s3://bucket/runs."
        )
    finally:
        probe.remove()


def _head_runs_an_autoscaler(port: str) -> bool:
    """`ray start` gives its monitor a configuration to scale by. KubeRay's autoscaler replaces the monitor."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_monitor = any("autoscaler" in word and word.endswith("monitor.py") for word in words)
        if is_monitor and any(word.startswith("--gcs-address=") and word.endswith(f":{port}") for word in words):
            return any(word.startswith("--autoscaling-config") for word in words)
    return True


def autoscales() -> bool:
    port = str(ray.get_runtime_context().gcs_address).rpartition(":")[2]
    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(_head_runs_an_autoscaler)
    return bool(ray.get(on_head.remote(port)))
