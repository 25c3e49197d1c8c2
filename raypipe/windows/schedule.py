"""Puts one rank's work in the order in which it is done: ranges of training steps, and validations between them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from raypipe.dataset.cache import Manifest
from raypipe.dataset.packing import Arrays
from raypipe.dataset.split import Split
from raypipe.job import Job
from raypipe.windows.cut import Cutter
from raypipe.windows.plan import Plan, Windows, locate_in_groups, rank_slice

TASK_BYTES = 8_000_000
_MAX_BATCHES_PER_TASK = 256
_STAND_IN_ID = -1


@dataclass(frozen=True)
class ScheduleTask:
    """Names the batches that are cut together, by the range from `start` up to `stop`.

    For training, the range counts steps. For validation, it counts windows through all blocks.
    """

    split: Split
    start: int
    stop: int


@dataclass(frozen=True)
class StepSchedule:
    """Says when one rank trains and validates, divides that work into tasks, and cuts the batches of each task."""

    plan: Plan
    cutter: Cutter
    validation_counts: np.ndarray  # [block]: the number of validation windows
    validate_every: int | None
    last_step: int
    rank: int = 0
    ranks: int = 1
    task_bytes: int = TASK_BYTES
    max_seconds: float = math.inf  # of training, which may end it before `last_step`

    @classmethod
    def of(
        cls, job: Job, manifest: Manifest, cutter: Cutter, batch_size: int, rank: int, ranks: int, task_bytes: int
    ) -> "StepSchedule":
        """Create one rank's schedule. `ModelKind.schedule` supplies the cutter and the size of the global batch."""
        plan = Plan(manifest.window_counts("training"), batch_size, job.train.seed, cutter.blocks_are_samples)
        step_limits = []
        if job.train.max_steps is not None:
            step_limits.append(job.train.max_steps)
        if job.train.max_epochs:
            step_limits.append(job.train.max_epochs * plan.steps_per_epoch)
        validation_counts = manifest.window_counts("validation")
        every, max_seconds = job.validation.every, job.train.max_seconds
        return cls(plan, cutter, validation_counts, every, min(step_limits), rank, ranks, task_bytes, max_seconds)

    def next_validation(self, steps_done: int) -> int:
        """Find the next number of steps, above `steps_done`, after which the model is validated or training ends."""
        candidates = [self.last_step]
        if self.validation_counts.any():
            for period in (self.plan.steps_per_epoch, self.validate_every):
                if period:
                    candidates.append((steps_done // period + 1) * period)
        return min(candidates)

    def validates_after(self, steps_done: int) -> bool:
        """Say whether a validation follows once this many steps are done."""
        is_due = steps_done > 0 and self.next_validation(steps_done - 1) == steps_done
        return is_due and bool(self.validation_counts.any())

    @property
    def blocks_in_use(self) -> int:
        """Return how many blocks the rank should keep at hand.

        It needs one for each lane that its slice reaches into, and some for the lanes that move on to another block.
        """
        lanes_per_rank = -(-self.plan.lanes // self.ranks)  # rounded up
        lanes_reached = lanes_per_rank + 1
        return lanes_reached + lanes_reached // 2

    @property
    def _rank_batch_size(self) -> int:
        return -(-self.plan.batch_size // self.ranks)  # rounded up

    @property
    def _batches_per_task(self) -> int:
        batch_bytes = self._rank_batch_size * self.cutter.window_bytes
        return min(max(self.task_bytes // batch_bytes, 1), _MAX_BATCHES_PER_TASK)

    def validation_tasks(self) -> Iterator[ScheduleTask]:
        """Yield the tasks for this rank's share of one validation."""
        own = rank_slice(int(self.validation_counts.sum()), self.rank, self.ranks)
        windows_per_task = self._rank_batch_size * self._batches_per_task
        for start in range(own.start, own.stop, windows_per_task):
            yield ScheduleTask("validation", start, min(start + windows_per_task, own.stop))

    def tasks(self, steps_done: int, validate_first: bool = False) -> Iterator[ScheduleTask]:
        """Yield all the tasks that remain after `steps_done` steps, in order."""
        if validate_first:
            yield from self.validation_tasks()
        while steps_done < self.last_step:
            stop = min(steps_done + self._batches_per_task, self.next_validation(steps_done))
            yield ScheduleTask("training", steps_done, stop)
            steps_done = stop
            if self.validates_after(steps_done):
                yield from self.validation_tasks()

    def batch_sizes(self, task: ScheduleTask) -> list[int]:
        """Count this rank's windows in each batch of the task.

        A training batch can be empty, where the global batch has fewer windows than there are ranks.
        """
        if task.split == "validation":
            starts = range(task.start, task.stop, self._rank_batch_size)
            return [min(self._rank_batch_size, task.stop - start) for start in starts]
        slices = (rank_slice(self.plan.size(step), self.rank, self.ranks) for step in range(task.start, task.stop))
        return [own.stop - own.start for own in slices]

    def cut(self, task: ScheduleTask, get_block: Callable[[int], Arrays]) -> Arrays:
        """Cut all the task's windows. If one of its batches is empty, a stand-in window of weight 0 follows them."""
        if task.split == "validation":
            windows = Windows(*locate_in_groups(self.validation_counts, np.arange(task.start, task.stop)))
            return self.cutter.cut(windows, task.split, get_block)
        windows = self.plan.shares(range(task.start, task.stop), self.rank, self.ranks)
        if all(self.batch_sizes(task)):
            return self.cutter.cut(windows, task.split, get_block)
        spare = self.plan.batch(task.start)
        windows = Windows(np.append(windows.block, spare.block[0]), np.append(windows.number, spare.number[0]))
        arrays = self.cutter.cut(windows, task.split, get_block)
        arrays["weight"][-1] = 0
        arrays[self.cutter.id_key][-1] = _STAND_IN_ID
        return arrays

    def batches(self, task: ScheduleTask, arrays: Arrays) -> Iterator[Arrays]:
        """Divide what `cut` gave into batches, which are views of it.

        An empty batch is replaced by the stand-in window, which has the series or row -1.
        """
        start = 0
        for size in self.batch_sizes(task):
            rows = slice(start, start + size) if size else slice(-1, None)
            yield {name: values[rows] for name, values in arrays.items()}
            start += size
