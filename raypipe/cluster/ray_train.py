"""Ray Train's TorchTrainer, run in the background and adjusted where its defaults do not serve."""

import os
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch import config as torch_config
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer

from raypipe.cluster.elastic import Controller, FreeRoomPolicy, ReportAndRetry
from raypipe.cluster.sizing import Sizing
from raypipe.storage import Location

_CONTROLLER_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S": "60",  # a frozen worker; Ray's default is 10 minutes
    # Only placement is timed, not the workers' start, and only room that is already free is asked for.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "10",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # raypipe's driver watches for drains itself
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",
}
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
        node: Any = ray._private.worker._global_node
        path = Path(node.get_session_dir_path()) / f"ranks-{uuid.uuid4().hex}"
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


class _NoDatasets(WorkerGroupCallback):
    """Ranks run streams of their own, so the actor that would hand out shards is not started."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class BackgroundTrainer(TorchTrainer):
    """Leaves the main thread, and so the signals, to the caller."""

    def __init__(
        self,
        loop: Callable[[], None],
        report_loss: Callable[[str], None],
        sizing: Sizing,
        folder: Location,
        private: bool,
    ) -> None:
        super().__init__(
            loop,
            torch_config=_Config(backend="nccl" if sizing.use_gpu else "gloo", timeout_s=_COLLECTIVE_TIMEOUT_S),
            scaling_config=ScalingConfig(
                num_workers=sizing.most if sizing.fewest == sizing.most else (sizing.fewest, sizing.most),
                use_gpu=sizing.use_gpu,
                resources_per_worker={"CPU": sizing.cpus} | ({"GPU": 1} if sizing.use_gpu else {}),
            ),
            run_config=RunConfig(
                name=folder.name,
                storage_path=folder.parent.filesystem_path,
                storage_filesystem=folder.filesystem,
            ),
        )
        self._private = private
        self._policies = {
            "scaling_policy": FreeRoomPolicy(self.scaling_config, sizing),
            "failure_policy": ReportAndRetry(self.run_config.failure_config, report_loss),
        }
        self._controller: Any = None
        self._thread = threading.Thread(target=self._fit_and_note, daemon=True)
        self.error: BaseException | None = None

    def start(self) -> None:
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        if self._controller is None:
            return
        if self.running and not self._private:  # frees the placement group, which would outlive the controller
            with suppress(ray.exceptions.RayError):
                ray.get(self._controller.abort.remote(), timeout=60)
        ray.kill(self._controller)
        self._thread.join(5)

    def _fit_and_note(self) -> None:
        try:
            self.fit()
        except Exception as error:
            self.error = error

    def _create_default_callbacks(self) -> list[Any]:
        # `stop` does the cleaner's work. Without Ray's API server, the cleaner would block it.
        needless = (DatasetsCallback, PlacementGroupCleanerCallback)
        kept = [each for each in super()._create_default_callbacks() if not isinstance(each, needless)]
        return [*kept, _NoDatasets()]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        """As Ray's own, but it keeps the controller's handle for `stop` and sets its policies."""
        users = {name: value for name, value in os.environ.items() if name.startswith("RAY_TRAIN_")}
        self._controller = ray.remote(
            num_cpus=0,
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            runtime_env={"env_vars": _CONTROLLER_DEFAULTS | users},
        )(Controller).remote(**arguments | self._policies)
        ray.get(self._controller.run.remote())
        return ray.get(self._controller.get_result.remote())
