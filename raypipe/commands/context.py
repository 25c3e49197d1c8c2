"""What a command works with: its console and log, an executor for its stages, and a cluster once it needs one."""

import os
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from raypipe.cluster.machine import machine_cpus, machine_memory
from raypipe.cluster.sizing import estimate_training_bytes
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.console import Console
from raypipe.dataset import budget
from raypipe.dataset.gather import rows_per_task
from raypipe.executor import Executor, InProcessExecutor, Item, Result
from raypipe.job import Job
from raypipe.job.values import parse_duration
from raypipe.process import raise_on_sigterm
from raypipe.sources.columns import column_roles
from raypipe.sources.source import Source
from raypipe.storage.location import Location
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.run_folder import LOG
from raypipe.storage.spool import Spool, open_spool

if TYPE_CHECKING:
    from raypipe.cluster.connect import Cluster
    from raypipe.cluster.node_checks import Need

# Up to these numbers of values (rows times columns), one process is done before Ray would have made up for its start.
# benchmarks/in_process.py measures them.
MAX_VALUES_ON_THREADS = 200_000_000
_MAX_VALUES_TO_PREPARE_FOR_RAY = 50_000_000  # for training on a cluster, which has to start anyway
MAX_VALUES_TO_FORECAST_HERE = 10_000_000  # one task at a time

_MAX_THREADS = 8  # more would mostly wait for the GIL
_QUIET_STAGE_S = 5.0


@dataclass(frozen=True)
class Workload:
    """What a command reads and writes. It decides whether to use a cluster, and what to check of one."""

    job: Job
    source: Source
    folder: Location  # that tasks write to
    folder_setting: str  # the key or flag that names it, for messages
    max_values_in_process: int = MAX_VALUES_ON_THREADS
    trains_on_ray: bool = False
    model: Location | None = None  # the folder of the trained model that its tasks run

    @property
    def is_small(self) -> bool:
        """Whether the stages are done sooner without starting a cluster."""
        sources = [self.source, *(join.source for join in self.source.joins)]
        limit = _MAX_VALUES_TO_PREPARE_FOR_RAY if self.trains_on_ray else self.max_values_in_process
        return sum(source.rows * len(column_roles(source.data)) for source in sources) <= limit


def is_cluster_given(address: str | None) -> bool:
    """Whether the user named a cluster, runs on one, or has initialised Ray. Asking does not import Ray."""
    ray = sys.modules.get("ray")
    return bool(address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()))


class CommandContext:
    """The resources of one command. It is also the command's `Executor`, which shows the progress of each stage."""

    def __init__(
        self, workload: Workload, address: str | None, console: Console, spool: Spool, stack: ExitStack
    ) -> None:
        self.workload, self.job, self.console, self.spool = workload, workload.job, console, spool
        self.stages_run_here = workload.is_small and not is_cluster_given(address)
        self._address, self._stack = address, stack

    @cached_property
    def cluster(self) -> "Cluster":
        """The cluster, which is joined or started on first use and left when the command ends."""
        from raypipe.cluster.connect import connect
        from raypipe.training.worker.preload import preload_for_training

        job = self.job
        if not (self.workload.trains_on_ray or self.workload.model):  # then the cluster only prepares data
            job = job.model_copy(update={"scale": job.scale.model_copy(update={"use_gpu": False})})
        log, preload = self.spool.local / LOG, preload_for_training(job) if self.workload.trains_on_ray else None
        cluster = self._stack.enter_context(connect(job, self._address, log, self.console.info, preload))
        if cluster.private_sizing is None:
            self._check_joined(cluster)
        elif self.workload.trains_on_ray:
            needed = estimate_training_bytes(self.job, self.workload.source.data, 0, cluster.private_sizing)
            fix = "Lower train.batch_size, scale.workers or model.hidden_size, or raise train.accumulate_grad_batches."
            budget.require_memory("Training", needed, cluster.memory_for_a_task, fix)
        return cluster

    @cached_property
    def threads(self) -> int:
        """How many tasks run at once in this process. Together they may take half of the memory."""
        data = self.workload.source.data
        tasks_that_fit = machine_memory() // (2 * budget.task_bytes(data, rows_per_task(data)))
        return max(1, min(machine_cpus(), tasks_that_fit, _MAX_THREADS))

    def map(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item], thread_safe: bool = False
    ) -> Iterator[Result]:
        """See `Executor.map`."""
        cluster = None if self.stages_run_here or not items else self.cluster
        # A stage whose results were not all taken must end before its cluster does.
        return self._stack.enter_context(closing(self._run_stage(stage, work, items, thread_safe, cluster)))

    def _run_stage(
        self,
        stage: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        thread_safe: bool,
        cluster: "Cluster | None",
    ) -> Generator[Result]:
        with self._executor_on(cluster) if cluster else nullcontext(InProcessExecutor(self.threads)) as executor:
            began, is_shown = time.monotonic(), False
            for done, result in enumerate(executor.map(stage, work, items, thread_safe), start=1):
                is_shown = is_shown or (done < len(items) and time.monotonic() - began > _QUIET_STAGE_S)
                if is_shown:
                    self.console.progress(done, len(items), f"{stage}: {done:,}/{len(items):,} parts")
                yield result
        self.console.end_progress()

    @contextmanager
    def _executor_on(self, cluster: "Cluster") -> Iterator[Executor]:
        from raypipe.cluster import node_checks
        from raypipe.cluster.data.executor import RayDataExecutor

        if cluster.is_private:
            yield RayDataExecutor()
            return
        cluster.wait_for_cpus()
        watch = cluster.watch_for_cpus(parse_duration(self.job.scale.max_wait))
        with self._needs_of_a_node() as needs:
            yield RayDataExecutor(partial(node_checks.require_of_this_node, needs), watch)

    @contextmanager
    def _needs_of_a_node(self) -> Iterator[list["Need"]]:
        from raypipe.cluster.node_checks import Need, marked

        workload = self.workload
        sources = [workload.source, *(join.source for join in workload.source.joins)]
        files = [source.parts[0].location for source in sources]
        needs = [Need(file, str(file), "Put the data on a shared file system or object storage.") for file in files]
        if workload.model:
            needs.append(
                Need(workload.model, str(workload.model), "Put the run on a shared file system or object storage.")
            )
        with marked(workload.folder, workload.folder_setting) as shared_folder:
            yield [shared_folder, *needs]

    def _check_joined(self, cluster: "Cluster") -> None:
        from raypipe.cluster import node_checks

        folder, setting = self.workload.folder, self.workload.folder_setting
        if self.workload.trains_on_ray:
            cluster.sizing(self.job)  # raises if the workers can never fit
        cluster.lacks_cpus()  # raises if no task could ever run
        with self._needs_of_a_node() as needs:
            node_checks.require_of_all_nodes(needs)
        if "/runtime_resources/working_dir_files/" in folder.path:
            self.console.warn(
                f"{folder} lies in the copy that --working-dir made, which Ray may delete after the job. "
                f"To keep the results, set {setting} to an absolute path or a URI."
            )


@contextmanager
def open_context(
    workload: Workload, address: str | None, console: Console, log_folder: Location
) -> Iterator[CommandContext]:
    """Run a command in this block. A full disk or a storage outage in it becomes an error with advice."""
    refuse_ray_client(address)
    with ExitStack() as stack:
        stack.enter_context(raise_on_sigterm())
        spool = stack.enter_context(open_spool(log_folder))
        if (
            workload.job.scale.workers != 0
        ):  # or a debugger's prompt, and what the user's module prints, would be hidden
            stack.enter_context(console.capture_output(spool.local / LOG))
        stack.enter_context(explain_storage_failures())
        yield CommandContext(workload, address, console, spool, stack)
