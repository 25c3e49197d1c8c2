"""Where the stages of a command run: in this process, or as Ray Data tasks (`cluster/data/executor.py`)."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from typing_extensions import override

from raypipe.storage.outages import retry_outages

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    """An ordered parallel map. Code that takes one gives the same result with or without a cluster."""

    def map(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item], thread_safe: bool = False
    ) -> Iterator[Result]:
        """Apply `work` to each item, and give the results in the order of the items.

        `work` must be picklable and safe to repeat. `stage` names it in the progress display and in Ray's dashboard.
        Only `thread_safe` work may run on several threads of one process. Most models are not: they may seed torch.
        """
        ...


@dataclass(frozen=True)
class InProcessExecutor(Executor):
    """Runs the items in the calling process, for work that is too small to repay the start of a cluster."""

    threads: int = 1

    @override
    def map(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item], thread_safe: bool = False
    ) -> Iterator[Result]:
        tasks = [partial(retry_outages, partial(work, item)) for item in items]
        if thread_safe and min(self.threads, len(tasks)) > 1:
            return _run_on_threads(tasks, self.threads)
        return (task() for task in tasks)


def _run_on_threads(tasks: Sequence[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """Unlike the pool's own `map`, this runs only a few tasks ahead, so that results do not pile up in memory."""
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # this waits, so no task writes to a folder that the caller then removes
