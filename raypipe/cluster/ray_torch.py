"""Ray Train's torch backend, with ranks that meet on the interface that Ray itself uses.

TorchTrainer is this trainer with a TorchConfig, which would make the driver and the controller load torch in turn.
"""

import gc
import os
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train._internal.utils import get_address_and_port
from ray.train.backend import Backend, BackendConfig
from typing_extensions import override

from raypipe.cluster.network import interface_with
from raypipe.cluster.nodes import is_loopback_cluster, session_folder, this_node_address
from raypipe.cluster.ray_train import BackgroundTrainer
from raypipe.cluster.sizing import Sizing
from raypipe.cluster.worker_group import WarmGroup, WatchfulGroup
from raypipe.process import claim_process, pause_gc

_GLOO_NETWORK_THREAD = "gloo_tcp_loop"
_JOIN_TIMEOUT_S = 60
_COLLECTIVE_TIMEOUT_S = 3600  # a rank may be slow for this long; dead ones are found in other ways


def _get_ready() -> None:
    """Load torch in a new worker, or clear away a surviving worker's last group and model."""
    claim_process()
    with pause_gc():
        import torch.distributed as dist
        from ray.train.torch import config

    if dist.is_initialized():
        dist.destroy_process_group()
        gc.unfreeze()
        gc.collect()
    config._set_torch_distributed_env_vars()
    _choose_interface()


def _choose_interface() -> None:
    """Use the interface that has the node's Ray address, unless the user has named one for a real network.

    gloo would take the address of the host's name, which Debian and Ubuntu set to 127.0.1.1.
    """
    interface = interface_with(this_node_address())
    if interface is None:
        return
    for variable, value in {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}.items():
        if variable not in os.environ or is_loopback_cluster():
            os.environ[variable] = value


def _meeting_point() -> str:
    """Where the ranks find each other. On a loopback cluster it is a file: a TCP store listens on every interface."""
    if is_loopback_cluster():
        return (session_folder() / f"ranks-{uuid.uuid4().hex}").as_uri()
    host, port = get_address_and_port()
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _join(meeting_point: str, backend: str, rank: int, ranks: int) -> None:
    from ray.train.torch import config

    config._setup_torch_process_group(backend, rank, ranks, meeting_point, _COLLECTIVE_TIMEOUT_S)
    keep_gloo_from_preempting()


def keep_gloo_from_preempting() -> None:
    """Stop gloo's network thread from taking the core of another thread when it wakes. Only Linux has the setting.

    It would spin on a lock that this other thread holds, until the scheduler's next tick. With a rank on every core,
    that adds milliseconds to each collective.
    """
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has ended, or a sandbox refuses
            if (thread / "comm").read_text().strip() == _GLOO_NETWORK_THREAD:
                os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))


def _on_own_device() -> AbstractContextManager[None]:
    from ray.train.torch.config import TorchConfigContextManager

    return TorchConfigContextManager()


class _Backend(Backend):
    """It has no shutdown: the workers are killed, and closing their group first could wait 30 s for a lost peer."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """Form the process group, or raise the first error that a rank meets in doing so."""
        worker_group.execute(_get_ready)
        meeting_point, ranks = worker_group.execute_single(0, _meeting_point), len(worker_group)
        joining = [
            worker_group.execute_single_async(rank, _join, meeting_point, backend_config.backend, rank, ranks)
            for rank in range(ranks)
        ]
        while joining:
            joined, joining = ray.wait(joining, timeout=_JOIN_TIMEOUT_S)
            if not joined:
                raise TimeoutError(
                    f"The workers could not connect to each other, through {meeting_point}, in {_JOIN_TIMEOUT_S} s. "
                    "Let the nodes reach each other on all TCP ports."
                )
            ray.get(joined)


@dataclass
class _Config(BackendConfig):
    backend: str

    @property
    def backend_cls(self) -> type:
        return _Backend

    @property
    def train_func_context(self) -> Any:
        return _on_own_device


class TorchGroupTrainer(BackgroundTrainer):
    """Runs a function on workers that have joined a torch process group."""

    def _backend_arguments(self, sizing: Sizing) -> dict[str, Any]:
        return {"backend_config": _Config("nccl" if sizing.use_gpu else "gloo")}

    @override
    def _group_class(self, sizing: Sizing) -> type[WatchfulGroup]:
        # NCCL ends a process that loses a peer, and a process cannot change its GPUs.
        return WatchfulGroup if sizing.use_gpu else WarmGroup


def lightning_arguments(find_unused_parameters: bool) -> dict[str, Any]:
    """The arguments that make a Lightning `Trainer` run as one rank of Ray Train's group."""
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    return {
        "devices": "auto",
        "strategy": RayDDPStrategy(find_unused_parameters=find_unused_parameters, broadcast_buffers=False),
        "plugins": [RayLightningEnvironment()],
    }
