"""The cluster that a command starts for itself on this machine, and removes afterwards."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import ray

from raypipe.cluster import nodes, ray_private
from raypipe.cluster.forking.start import Preload, forked_workers
from raypipe.cluster.gpus import survey
from raypipe.cluster.gpus.choice import Tell, gpus_for_private_cluster
from raypipe.cluster.machine import LOOPBACK_ENVIRONMENT, machine_cpus, machine_memory, make_ray_temp_dir
from raypipe.cluster.sizing import Node, Sizing, size_private
from raypipe.dataset import budget
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.process import handle_signals, set_environment

_BYTES_PER_TASK = 1_000_000_000
# Only a dashboard would read Ray's metrics and task events, and collecting them takes time from the trainers.
_NO_TELEMETRY = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
_RARE_NODE_REPORTS = {"REPORTER_UPDATE_INTERVAL_MS": "3600000"}


@contextmanager
def private_cluster(job: Job, tell: Tell, preload: Preload) -> Iterator[Sizing]:
    """Run a cluster that suits the job for the length of the block. It contacts nothing outside the machine.

    It has only GPUs that the job can use. `tell` gets the reason if there are others.
    """
    visible_gpus = ray_private.visible_gpus()
    gpus = gpus_for_private_cluster(job, visible_gpus, tell)
    if visible_gpus != 0:  # an import that touched CUDA would spoil it for every fork
        preload = preload._replace(for_trainers=())
    machine, memory = Node(machine_cpus(), gpus), machine_memory()
    sizing = size_private(job, machine, memory)
    # Logical CPUs: one more than the trainers hold, and no more tasks at once than fit in memory.
    cpus = max(sizing.max_workers * sizing.cpus + 1, min(machine.cpus, memory // 2 // _BYTES_PER_TASK))
    store = job.scale.object_store_bytes
    budget.require_memory("The object store", store or 0, memory // 10 * 8, "Lower scale.object_store_memory.")
    spill_folder = _make_spill_folder(job.scale.spill_directory)
    spill_processes = max(1, min(machine.cpus // 4, 4))
    temp_folder = make_ray_temp_dir()
    earlier_children = set(psutil.Process().children())
    daemons: set[psutil.Process] = set()
    with set_environment(LOOPBACK_ENVIRONMENT | _RARE_NODE_REPORTS), ExitStack() as stack:
        try:
            with ray_private.without_api_server(), ray_private.on_loopback(), _defer_ctrl_c():
                stack.enter_context(forked_workers(preload, Path(temp_folder)))
                ray_private.leave_out_autoscaler(stack)
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=store,
                    object_spilling_directory=spill_folder,
                    _system_config={"max_io_workers": spill_processes, **_NO_TELEMETRY},
                    include_dashboard=False,
                    _temp_dir=temp_folder,
                )
            daemons = set(psutil.Process().children()) - earlier_children
            if gpus:
                survey.note_working(nodes.this_node_id(), sizing.framework)
            yield sizing
        finally:
            with handle_signals(lambda *_: None, signal.SIGINT, signal.SIGTERM):
                _shut_down(daemons or set(psutil.Process().children()) - earlier_children)  # or it was still starting
                for folder in filter(None, (temp_folder, spill_folder)):
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _defer_ctrl_c() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that is raised while it forks."""
    pressed = threading.Event()
    try:
        with handle_signals(lambda *_: pressed.set(), signal.SIGINT):
            yield
    finally:
        if pressed.is_set():
            raise KeyboardInterrupt


def _make_spill_folder(directory: str | None) -> str | None:
    if directory is None:
        return None
    try:
        folder = Path(directory).expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix="raypipe-spill-", dir=folder)
    except OSError as error:
        raise InputError(f"Cannot spill to {directory}: {error.strerror}. Change scale.spill_directory.") from None


def _shut_down(daemons: set[psutil.Process]) -> None:
    """Ray's own shutdown leaves workers to notice it in their own time."""
    processes = set(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            processes.update(daemon.children(recursive=True))
    ray.shutdown()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(daemons, timeout=5)
