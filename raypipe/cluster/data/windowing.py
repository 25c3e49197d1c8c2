"""One rank's Ray Data stream: its schedule goes through the windowing `map_batches`, and batches come out."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError

from raypipe.cluster.data.blocks import HeldBlocks
from raypipe.cluster.data.executor import one_block_each
from raypipe.cluster.nodes import this_node_id, unreserved_actor_on
from raypipe.cluster.ray_private import rest_while_ahead_callback
from raypipe.dataset.packing import pack
from raypipe.process import claim_process, keep_freed_memory
from raypipe.windows.schedule import TASK_BYTES, ScheduleTask, StepSchedule
from raypipe.windows.stream import BatchStream

WINDOWING_RESOURCE = "windowing"
_TASKS_PER_DATASET = 512  # Ray Data lists a data set's inputs up front, so a long run is a chain of them
_TASKS_AHEAD = 3
_STALLED_STREAM_S = 300
_LARGEST_TASK_BYTES = 32_000_000
_MAX_BLOCKS_PINNED = 32
_TASKS_PER_STORE = 24  # for each CPU, which leaves most of the store to the blocks

CutTasks = Generator[tuple[ScheduleTask, pa.Table]]


def task_bytes() -> int:
    """As large as the object stores have room for: Ray Data's cost for a task is that of cutting some megabytes."""
    resources = ray.cluster_resources()
    room = resources.get("object_store_memory", 0) // max(resources.get("CPU", 0), 1) // _TASKS_PER_STORE
    return int(min(max(room, TASK_BYTES), _LARGEST_TASK_BYTES))


def has_windowing_node(rank: int, can_grow: bool) -> bool:
    """Whether a node set aside for windowing has a place for this rank, or the autoscaler can add another."""
    places = ray.cluster_resources().get(WINDOWING_RESOURCE, 0)
    return bool(rank < places or (places and can_grow))


class CutWindows:
    """The windowing function of `map_batches`: from a task's description to its windows."""

    def __init__(self, schedule: StepSchedule, blocks: HeldBlocks) -> None:
        claim_process()
        keep_freed_memory()
        has_room = schedule.task_bytes == _LARGEST_TASK_BYTES and schedule.blocks_in_use <= _MAX_BLOCKS_PINNED
        self.schedule, self.get_block = schedule, blocks.reader(schedule.blocks_in_use, pin=has_room)

    def __call__(self, task: pa.Table) -> pa.Table:
        """Cut the windows of one task."""
        return pack(self.schedule.cut(ScheduleTask(**task.to_pylist()[0]), self.get_block))


def stream_on_ray(
    schedule: StepSchedule,
    tasks: Iterator[ScheduleTask],
    blocks: HeldBlocks,
    elsewhere: bool = False,
    cut_first_here: bool = False,
) -> BatchStream:
    """The rank's batches. They are cut on this node, or `elsewhere` on a node that is set aside for windowing.

    With `cut_first_here`, this process cuts the first task, and can train on it while the windowing process starts.
    """
    first = next(tasks, None) if cut_first_here else None
    rest = _cut_all(schedule, tasks, blocks, elsewhere)
    return BatchStream(schedule, _cut_here_before(rest, first, schedule, blocks) if first else rest)


def _cut_here_before(rest: CutTasks, first: ScheduleTask, schedule: StepSchedule, blocks: HeldBlocks) -> CutTasks:
    with closing(rest), ThreadPoolExecutor(1) as thread:
        second = thread.submit(lambda: list(islice(rest, 1)))
        yield first, pack(schedule.cut(first, blocks.reader(schedule.blocks_in_use)))
        yield from second.result()
        del second  # or its windows would stay in the object store
        yield from rest


def _cut_all(schedule: StepSchedule, tasks: Iterator[ScheduleTask], blocks: HeldBlocks, elsewhere: bool) -> CutTasks:
    """Cut the tasks in order, in one data set after another.

    Ray Data ends a data set in which nothing moves. It cannot tell a frozen windowing process from a slow trainer, so
    the rest then goes to a new data set with twice the patience. If the old one gave nothing, it may have waited for a
    windowing node, and the new one runs on this node.
    """
    usual_patience_s = min(ray.data.DataContext.get_current().execution_no_progress_timeout_s, _STALLED_STREAM_S)
    patience_s = usual_patience_s
    waiting = deque(islice(tasks, _TASKS_PER_DATASET))
    while waiting:
        count = len(waiting)
        try:
            with closing(_cut_tasks(schedule, list(waiting), blocks, elsewhere, patience_s)) as results:
                for windows in results:
                    yield waiting.popleft(), windows
        except ExecutionTimeoutError:
            patience_s *= 2
            elsewhere = elsewhere and len(waiting) < count
        else:
            assert not waiting, "Ray Data dropped a task"
            patience_s = usual_patience_s
        waiting.extend(islice(tasks, _TASKS_PER_DATASET - len(waiting)))


def _cut_tasks(
    schedule: StepSchedule, tasks: list[ScheduleTask], blocks: HeldBlocks, elsewhere: bool, patience_s: float
) -> Generator[pa.Table]:
    dataset = one_block_each(f"windows-rank{schedule.rank}", [asdict(task) for task in tasks])
    dataset.context.execution_no_progress_timeout_s = patience_s
    _keep_just_ahead(dataset.context, _TASKS_AHEAD * schedule.task_bytes)
    # Beside its trainer, windowing reserves no CPU, and so cannot be starved.
    place: dict[str, Any] = unreserved_actor_on(this_node_id())
    if elsewhere:
        place = {"num_cpus": 0, "resources": {WINDOWING_RESOURCE: 1}}
    # An actor, because Ray ends idle task workers while trainers hold all CPUs, and each new one imports anew.
    windows = dataset.map_batches(
        CutWindows,
        fn_constructor_args=(schedule, blocks),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=1, max_tasks_in_flight_per_actor=2),
        **place,
    )
    yield from windows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def _keep_just_ahead(context: ray.data.DataContext, prefetch_bytes: int) -> None:
    limits = context.execution_options.resource_limits
    context.execution_options.resource_limits = limits.copy(object_store_memory=prefetch_bytes)
    callback = rest_while_ahead_callback()
    if callback:
        context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, callback]
