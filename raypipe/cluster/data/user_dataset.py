"""Runs a user's `ray.data.Dataset`, and hands each block to a writer in the task that made it."""

import itertools
from collections.abc import Callable

import pyarrow as pa
from ray.data import Dataset
from ray.data._internal.execution.interfaces import TaskContext

BlockWriter = Callable[[pa.Table, int, int], None]  # takes a block, the number of its task, and its number in that task

_MAX_BLOCK_BYTES = 32_000_000


def write_blocks(dataset: Dataset, write: BlockWriter) -> int:
    """Run the data set once, and count the blocks that have rows. Their numbers follow the order of the rows.

    Ray fuses the writer with the step before it, so the blocks do not fill the object store, as they would on their way
    to this process. A `Datasink` would keep all blocks of a task until it ends.
    """

    def write_block(block: pa.Table) -> dict[str, list[bool]]:
        task = TaskContext.get_current()
        assert task is not None
        if len(block):
            write(block, task.task_idx, next(task.kwargs.setdefault("raypipe_block_numbers", itertools.count())))
        return {"is_written": [len(block) > 0]}

    context = dataset.context
    own_settings = context.execution_options.preserve_order, context.target_max_block_size
    # Without this, a task of `read_parquet` also reads all its files at once, which takes gigabytes.
    context.execution_options.preserve_order = True
    if context.target_max_block_size is not None:  # None says that blocks must stay whole
        context.target_max_block_size = min(context.target_max_block_size, _MAX_BLOCK_BYTES)
    try:
        outcomes = dataset.map_batches(write_block, batch_size=None, batch_format="pyarrow")
        return sum(int(batch["is_written"].sum()) for batch in outcomes.iter_batches(batch_size=None))
    finally:
        context.execution_options.preserve_order, context.target_max_block_size = own_settings
