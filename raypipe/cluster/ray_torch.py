"""Ray Train's TorchTrainer, with ranks that meet on loopback where the cluster is."""

import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch import config as torch_config
from ray.train.v2.torch.torch_trainer import TorchTrainer

from raypipe.cluster.internals import session_folder
from raypipe.cluster.ray_train import BackgroundTrainer
from raypipe.cluster.sizing import Sizing

_COLLECTIVE_TIMEOUT_S = 600


def _join_through_file(path: str, backend: str, rank: int, ranks: int, timeout_s: int) -> None:
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    torch_config._set_torch_distributed_env_vars()
    torch_config._setup_torch_process_group(backend, rank, ranks, Path(path).as_uri(), timeout_s)


class _Backend(torch_config._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """On a loopback cluster, ranks meet through a file: torch's TCP store listens on every interface."""
        if ray.util.get_node_ip_address() not in ("127.0.0.1", "::1"):
            super().on_start(worker_group, backend_config)
            return
        path = session_folder() / f"ranks-{uuid.uuid4().hex}"
        ranks = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _join_through_file, str(path), backend_config.backend, rank, ranks, backend_config.timeout_s
                )
                for rank in range(ranks)
            ]
        )

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        """The workers are killed next. Closing their process group first could wait 30 s for a lost peer."""


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class Trainer(BackgroundTrainer, TorchTrainer):
    def _backend_arguments(self, sizing: Sizing) -> dict[str, Any]:
        return {"torch_config": _Config(backend="nccl" if sizing.use_gpu else "gloo", timeout_s=_COLLECTIVE_TIMEOUT_S)}
