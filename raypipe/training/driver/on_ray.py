"""Running the workers under Ray Train."""

import uuid
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.cluster.connect import Cluster
from raypipe.cluster.data.blocks import HeldBlocks
from raypipe.cluster.mailbox import Mailbox
from raypipe.cluster.ray_private import store_traffic
from raypipe.cluster.sizing import estimate_training_bytes
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.values import parse_duration
from raypipe.models.kind import kind_of
from raypipe.storage.run_folder import LOG
from raypipe.training.driver.monitor import Ending, Monitor
from raypipe.training.driver.recorders.prometheus import PrometheusGauges
from raypipe.training.driver.resize import ResizePolicy
from raypipe.training.driver.run import Launcher
from raypipe.training.events import DriverRequest, Event, report_lost_workers
from raypipe.training.worker.host import WorkerConfig
from raypipe.units import format_bytes

if TYPE_CHECKING:
    from raypipe.cluster.ray_train import BackgroundTrainer


class RayLauncher(Launcher):
    """Runs the workers on a cluster. `blocks` are those that a search already holds in the object store."""

    def __init__(self, job: Job, cluster: Cluster, blocks: HeldBlocks | None) -> None:
        self.sizing = cluster.sizing(job)
        self._cluster, self._blocks = cluster, blocks

    @override
    def run(self, config: WorkerConfig, monitor: Monitor, data: DataSettings) -> Ending:
        job, cluster, records = config.job, self._cluster, monitor.records
        records.recorders.append(PrometheusGauges(job.name))
        with closing(Mailbox[Event, DriverRequest](DriverRequest())) as mailbox:
            traffic_before = store_traffic()
            memory = estimate_training_bytes(job, data, records.summary.windows_per_epoch, self.sizing)
            monitor.console.info(f"Training takes about {format_bytes(memory)} of memory, besides the object store.")
            if kind_of(job).framework == "torch":
                monitor.console.info(cluster.room_for_blocks.describe(config.manifest.size))
            blocks = self._blocks or cluster.hold_blocks(job, config.cache, config.manifest)
            ending = self._supervise(config, mailbox, blocks, monitor)
            traffic = store_traffic() if ending is Ending.FINISHED else None
        if traffic_before and traffic:
            records.summary.spilled_bytes += max(traffic.spilled - traffic_before.spilled, 0)
            records.summary.restored_bytes += max(traffic.restored - traffic_before.restored, 0)
        return ending

    def _supervise(
        self, config: WorkerConfig, mailbox: Mailbox[Event, DriverRequest], blocks: HeldBlocks, monitor: Monitor
    ) -> Ending:
        # Ray Train takes seconds to import, during which the mailbox's process starts.
        from raypipe.training.driver.supervisor import Supervisor
        from raypipe.training.worker.on_ray import run_on_ray

        job, cluster = config.job, self._cluster
        scratch = (
            config.folder.root / f"_{config.folder.root.name}-{uuid.uuid4().hex[:8]}"
        )  # it also names the run in Ray
        loop = partial(run_on_ray, config, mailbox, blocks, cluster.can_grow)
        resize = ResizePolicy(self.sizing, cluster.can_grow, parse_duration(job.scale.max_wait))
        try:
            trainer = _trainer_class(job)(
                loop, partial(report_lost_workers, mailbox.supersede), self.sizing, scratch, cluster.is_private
            )
            return Supervisor(trainer, mailbox, resize, monitor).run()
        except RaypipeError as error:
            error.args = (f"{error}\nRay's output is in {(config.folder.root / LOG).shown()}.",)
            raise error from None
        finally:
            scratch.remove()


def _trainer_class(job: Job) -> "type[BackgroundTrainer]":
    if kind_of(job).framework == "xgboost":
        from raypipe.cluster.ray_xgboost import XGBoostGroupTrainer

        return XGBoostGroupTrainer
    from raypipe.cluster.ray_torch import TorchGroupTrainer

    return TorchGroupTrainer
