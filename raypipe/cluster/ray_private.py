"""What raypipe needs from Ray's core, and Ray has no public call for. docs/architecture.md lists each with its reason.

Each function imports its own private part, so a change in Ray breaks only the commands that need that part.
Those marked `@_optional` serve a figure or a convenience, and training goes on without them.
"""

import logging
import queue
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import psutil
import ray

from raypipe.process import set_environment

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_HANDSHAKE_S = 2.0
_CHANGED_INTERFACE = (ImportError, AttributeError, TypeError)


def _optional(function: Callable[Arguments, Value]) -> Callable[Arguments, Value | None]:
    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value | None:
        try:
            return function(*arguments, **options)
        except _CHANGED_INTERFACE:
            logging.getLogger(__name__).debug("This Ray lacks what %s needs.", function.__name__, exc_info=True)
            return None

    return call


@contextmanager
def replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute of one of Ray's objects for the length of the block. It must exist."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def on_loopback() -> AbstractContextManager[None]:
    """Keep Ray from turning 127.0.0.1 into the machine's outer address.

    An environment variable does the same, but Ray has read that on import.
    """
    from ray._private import ray_constants

    return replace_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False)


def without_api_server() -> AbstractContextManager[None]:
    """Keep `ray.init` from starting Ray's API server.

    That server asks the cloud metadata addresses where it runs, even with the dashboard and usage statistics off.
    """
    from ray._private.node import Node

    return replace_attribute(Node, "start_api_server", lambda *_, **__: None)


@_optional
def leave_out_autoscaler(stack: ExitStack) -> None:
    """Until the stack closes, keep `ray.init` from starting the autoscaler's monitor. It could add no node."""
    from ray._private.node import Node

    stack.enter_context(replace_attribute(Node, "start_monitor", lambda *_, **__: None))


@_optional
def start_workers_with(stack: ExitStack, script: str) -> None:
    """Until the stack closes, give new nodes this script in place of Ray's `setup_worker.py`."""
    from ray._private import ray_constants

    stack.enter_context(replace_attribute(ray_constants, "SETUP_WORKER_FILENAME", script))  # joined to Ray's folder


def free_resources() -> dict[str, dict[str, float]]:
    """The resources that are not in use, by node id. The public call gives only the cluster's total."""
    from ray._private.state import available_resources_per_node

    return dict(available_resources_per_node())


def drain(address: str, node_id: str, notice_s: int) -> None:
    """Give a local node notice, and wait until no placement group is left on it or the notice has run out."""
    from ray._private.internal_api import get_state_from_address
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

    deadline = time.time() + notice_s
    with set_environment({"RAY_BACKEND_LOG_LEVEL": "error"}), on_loopback():
        reason = b"raypipe cluster remove"
        GcsClient(address=address).drain_node(node_id, DRAIN_NODE_REASON_PREEMPTION, reason, int(deadline * 1000))
        state = get_state_from_address(address)
        while time.time() < deadline:
            time.sleep(0.5)
            if not any("_group_" in name for name in state.total_resources_per_node().get(node_id, {})):
                return


@_optional
def visible_gpus() -> int:
    """The GPUs that Ray would find on this machine. Asking torch takes seconds."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    if manager is None:
        return 0
    present, visible = (
        manager.get_current_node_num_accelerators(),
        manager.get_current_process_visible_accelerator_ids(),
    )
    return present if visible is None else min(present, len(visible))


@_optional
def put_note(key: str, text: str) -> None:
    """Leave a short text for all processes of the cluster. Without this, each finds out for itself."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(key, text, namespace="raypipe")


@_optional
def get_note(key: str) -> str | None:
    """The text from `put_note`, if there is one."""
    from ray.experimental.internal_kv import _internal_kv_get

    text = _internal_kv_get(key, namespace="raypipe")
    return None if text is None else text.decode()


@_optional
def call_while_executing(stack: ExitStack, context: Any, function: Callable[[], None]) -> None:
    """Until the stack closes, have the scheduling loop of the data set with this context call `function` at each turn.

    An error from `function` ends the execution, and is raised to the data set's reader.
    """
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    key = uuid.uuid4().hex  # the context is pickled for the tasks, so the class cannot refer to the function itself

    class CallEachTurn(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            _call_registered(key)

    _registered[key] = function
    stack.callback(_registered.pop, key)
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, CallEachTurn]


_registered: dict[str, Callable[[], None]] = {}


def _call_registered(key: str) -> None:
    _registered.get(key, lambda: None)()


@_optional
def draining_node_ids() -> set[str]:
    """The nodes that have been given notice. Without this, a drained node counts as a lost one."""
    from ray._private.state import state

    return set(state.get_draining_nodes() or {})


@_optional
def silent_nodes(node_ids: Collection[str]) -> set[str]:
    """Those of the nodes that do not answer now. Ray goes on offering a lost node's room for up to a minute."""
    import grpc
    from ray._private.grpc_utils import init_grpc_channel  # which knows the cluster's TLS settings

    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    channels = {}
    for node in ray.nodes():
        if node["NodeID"] in node_ids:
            host, port = node["NodeManagerAddress"], node["NodeManagerPort"]
            channels[node["NodeID"]] = init_grpc_channel(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}", options
            )
    outcomes: queue.SimpleQueue[tuple[str, bool]] = queue.SimpleQueue()

    def note(node_id: str, state: grpc.ChannelConnectivity) -> None:
        if state in (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE):
            outcomes.put((node_id, state is grpc.ChannelConnectivity.READY))

    listeners = {node_id: partial(note, node_id) for node_id in channels}
    for node_id, channel in channels.items():
        channel.subscribe(listeners[node_id], try_to_connect=True)
    deadline = time.monotonic() + _HANDSHAKE_S
    has_answered: dict[str, bool] = {}
    with suppress(queue.Empty):
        while len(has_answered) < len(channels):
            node_id, is_ready = outcomes.get(timeout=max(deadline - time.monotonic(), 0))
            has_answered[node_id] = is_ready
    for node_id, channel in channels.items():
        channel.unsubscribe(listeners[node_id])
    return {node_id for node_id in channels if not has_answered.get(node_id)}


@_optional
def spill_folders() -> list[str]:
    """Where this node spills. Only its raylet is told, as the folder to fall back on."""
    from ray._private import worker

    node: Any = worker._global_node
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if f"--store_socket_name={node.plasma_store_socket_name}" in words:
            return [word.partition("=")[2] for word in words if word.startswith("--fallback_directory=")]
    return []


class StoreTraffic(NamedTuple):
    """The bytes that the object stores have written to disk, and read back."""

    spilled: int
    restored: int


def store_traffic() -> StoreTraffic | None:
    """The traffic of the whole cluster since it started, or None if it cannot be had."""
    try:
        from ray._private.internal_api import get_memory_info_reply
        from ray._private.state import state

        stats = get_memory_info_reply(state, timeout_seconds=3).store_stats
        return StoreTraffic(stats.spilled_bytes_total, stats.restored_bytes_total)
    except Exception:  # a node that does not answer raises many kinds, and a statistic must not fail a run
        return None


@_optional
def divert_worker_output(stack: ExitStack, write: Callable[[dict[str, Any]], None]) -> None:
    """Until the stack closes, give `write` what Ray would print here: workers' output and raylets' warnings."""
    from ray._private import worker
    from ray._private.ray_logging import global_worker_stdstream_dispatcher

    stack.enter_context(replace_attribute(global_worker_stdstream_dispatcher, "emit", write))
    stack.enter_context(replace_attribute(worker, "print_to_stdstream", lambda batch, **_: write(batch)))


@_optional
def start_data_services() -> None:
    """Start the actors that all of Ray Data's streams call, on this node, unless the cluster has them.

    The first stream would start them on its worker's node, and every stream would stall when that node is lost.
    """
    from ray.data._internal.execution.node_trackers.actor_location import get_or_create_actor_location_tracker
    from ray.data._internal.stats import get_or_create_stats_actor

    get_or_create_actor_location_tracker()
    get_or_create_stats_actor()


@_optional
def rest_while_ahead_callback() -> type:
    """A Ray Data callback that slows its scheduling loop while output is waiting.

    Behind a slower consumer that loop spins, and takes half of the process's time.
    """
    from raypipe.cluster.scheduler_rest import RestWhileAhead

    return RestWhileAhead
