"""One rank's Ray Data stream: its agenda goes through the windowing `map_batches`, and batches come out."""

import time
from collections.abc import Generator, Iterator
from dataclasses import asdict
from itertools import islice

import pyarrow as pa
import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raypipe.cluster.stages import one_block_each
from raypipe.data.packing import Arrays, pack, unpack
from raypipe.windows.agenda import TASK_BYTES, Agenda, Task
from raypipe.windows.hold import HeldBlocks

_TASKS_A_DATASET = 512  # Ray Data lists a data set's inputs up front, so a long run is a chain of them
_PREFETCH_BYTES = 3 * TASK_BYTES


class CutWindows:
    def __init__(self, agenda: Agenda, blocks: HeldBlocks) -> None:
        self.agenda, self.blocks = agenda, blocks

    def __call__(self, task: pa.Table) -> pa.Table:
        return pack(self.agenda.cut(Task(**task.to_pylist()[0]), self.blocks))


def _cut_tasks(agenda: Agenda, tasks: list[Task], blocks: HeldBlocks, cpus: int) -> Iterator[pa.Table]:
    name = f"windows-rank{agenda.rank}"
    dataset = one_block_each(name, [asdict(task) for task in tasks], prefetch_bytes=_PREFETCH_BYTES)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    # An actor, because Ray ends idle task workers while trainers hold all CPUs, and each new one imports anew.
    windows = dataset.map_batches(
        CutWindows,
        fn_constructor_args=(agenda, blocks),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=1, max_tasks_in_flight_per_actor=2),
        num_cpus=cpus,
        scheduling_strategy="SPREAD" if cpus else here,
    )
    return iter(windows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))


class Feed:
    """Batches in the agenda's order. With `cpus` 0, windowing reserves nothing and so cannot be starved."""

    def __init__(self, agenda: Agenda, tasks: Iterator[Task], blocks: HeldBlocks, cpus: int = 0) -> None:
        self.agenda = agenda
        self.waited_s = 0.0
        self._batches = self._stream(tasks, blocks, cpus)

    def _stream(self, tasks: Iterator[Task], blocks: HeldBlocks, cpus: int) -> Generator[Arrays]:
        while some := list(islice(tasks, _TASKS_A_DATASET)):
            for task, table in zip(some, _cut_tasks(self.agenda, some, blocks, cpus), strict=True):
                yield from self.agenda.batches(task, unpack(table))

    def next_batch(self) -> Arrays:
        asked = time.perf_counter()
        batch = next(self._batches)
        self.waited_s += time.perf_counter() - asked
        return batch

    def validation_batches(self) -> Iterator[Arrays]:
        for task in self.agenda.validation_tasks():
            for _ in self.agenda.batch_sizes(task):
                yield self.next_batch()

    def close(self) -> None:
        self._batches.close()
