"""The choice of where a command runs a trained model: on the CPU, on this process's GPU, or on a cluster's GPUs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from raypipe.cluster.gpus import probe
from raypipe.cluster.gpus.choice import gpus_in_this_process
from raypipe.commands.context import CommandContext
from raypipe.dataset.gather import rows_per_task
from raypipe.forecast.device import Device, load_on_gpu
from raypipe.forecast.request import ForecastRequest
from raypipe.models.tft.settings import Settings as TFTSettings
from raypipe.process import pause_gc
from raypipe.units import format_count

_CPU = Device(may_use_own_gpu=False)


def can_run_on_threads(request: ForecastRequest) -> bool:
    """Whether several tasks can run the model in one process. The TFT's kernels release the GIL and share no state."""
    is_tuned_tft = request.job.model.kind == "tft" and TFTSettings.of(request.job).forward == "tuned"
    return is_tuned_tft and not (request.may_use_gpu and probe.shows_a_gpu())


@contextmanager
def open_device(request: ForecastRequest, context: CommandContext, on_threads: bool) -> Iterator[Device]:
    """Provide the device for all stages of the command. Where a GPU cannot be used, it is the CPU.

    `on_threads` lets tasks in this process run at once, and needs `can_run_on_threads`.
    """
    tasks_at_once = min(context.threads, _count_tasks(request))
    if on_threads and context.stages_run_here and tasks_at_once > 1:
        with _share_torch_threads(tasks_at_once):
            yield Device(may_use_own_gpu=False, is_thread_safe=True)
    elif not request.may_use_gpu:
        yield _CPU
    elif context.stages_run_here:
        # Without a sign of a GPU, torch is not loaded before the data has been read. The model then asks it.
        yield Device(not probe.shows_a_gpu() or gpus_in_this_process(context.job, context.console.info) > 0)
    else:
        with _on_cluster(request, context) as device:
            yield device


def _count_tasks(request: ForecastRequest) -> int:
    return max(math.ceil(request.source.rows / rows_per_task(request.data)), 1)


@contextmanager
def _share_torch_threads(tasks: int) -> Iterator[None]:
    with pause_gc():
        import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // tasks, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _on_cluster(request: ForecastRequest, context: CommandContext) -> Iterator[Device]:
    from raypipe.cluster.gpus.model_actors import hold_model

    cluster, console = context.cluster, context.console
    cluster.wait_for_cpus()  # the node that comes may have a GPU
    nodes = cluster.nodes_for(context.job)
    if not any(node.gpus for node in nodes.values()):
        yield _CPU
        return
    tasks = _count_tasks(request)  # each feeds one GPU at a time
    with hold_model(partial(load_on_gpu, request.model), nodes, at_most=tasks) as held:
        if not held.actors:
            console.info("Using the CPU, because other jobs have reserved all GPUs.")
            yield _CPU
            return
        console.info(f"The model runs on {format_count(len(held.actors), 'GPU')}.")
        yield Device(may_use_own_gpu=False, actors=held)
        if lost := held.count_lost():
            successor = "the other GPUs" if lost < len(held.actors) else "the CPUs"
            console.warn(f"The model was lost on {format_count(lost, 'GPU')}, so {successor} did the rest.")
