"""Ray Data as an ordered parallel map, with one task for each item."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from raypipe.cluster import ray_private
from raypipe.errors import RaypipeError
from raypipe.executor import Item, Result
from raypipe.process import claim_process
from raypipe.storage.outages import explain_storage_failures, retry_outages


def one_block_each(name: str, rows: list[dict[str, Any]]) -> ray.data.Dataset:
    """An ordered data set with a block for each row, which shows as `raypipe-<name>` in the dashboard."""
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.set_name(f"raypipe-{name}")
    context = dataset.context  # this data set's own copy
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.target_max_block_size = None  # a packed row must come out as it went in
    context.execution_no_progress_timeout_s = -1  # a task may be slow, and a node may be long in coming
    return dataset


@dataclass(frozen=True)
class RayDataExecutor:
    """The `Executor` that runs on the cluster. Each of its two functions may end a stage with a RaypipeError."""

    check_node: Callable[[], None] | None = None  # each task calls it first, since nodes may join at any time
    watch: Callable[[], None] | None = None  # a thread of this process keeps calling it during a stage

    def map(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item], thread_safe: bool = False
    ) -> Iterator[Result]:
        """See `Executor.map`. A RaypipeError is raised as itself, not inside Ray's traceback."""
        check_node = self.check_node

        def apply(task: pa.Table) -> pa.Table:
            claim_process()
            outcome: Result | RaypipeError
            try:
                with explain_storage_failures():
                    if check_node:
                        check_node()
                    outcome = retry_outages(lambda: work(pickle.loads(task["item"][0].as_py())))
            except RaypipeError as error:
                outcome = error
            return pa.table({"outcome": pa.array([pickle.dumps(outcome)], pa.large_binary())})

        if not items:
            return
        apply.__name__ = apply.__qualname__ = stage
        tasks = one_block_each(stage, [{"item": pickle.dumps(item)} for item in items])
        done = 0
        with ExitStack() as stack:
            if self.watch:
                ray_private.call_while_executing(stack, tasks.context, self.watch)
            results = tasks.map_batches(apply, batch_size=1, batch_format="pyarrow", num_cpus=1)
            for table in results.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0):
                outcome = pickle.loads(table["outcome"][0].as_py())
                if isinstance(outcome, RaypipeError):
                    raise outcome
                done += 1
                yield outcome
        if done != len(items):  # as when a program has told Ray Data to skip failed tasks
            raise RaypipeError(
                f"Ray Data gave {done:,} results for the {len(items):,} tasks of the stage {stage!r}. "
                "Look for the cause in ray.log, and run the same command."
            )
