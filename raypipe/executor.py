"""Where the stages of a command run: in this process, or as Ray Data tasks (`cluster/data/executor.py`)."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

from typing_extensions import override

from raypipe.storage.outages import retry_outages

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    """An ordered parallel map. Code that takes one gives the same result with or without a cluster."""

    def map(self, stage: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Apply `work` to each item, and give the results in the order of the items.

        `work` must be picklable and safe to repeat. `stage` names it in the progress display and in Ray's dashboard.
        """
        ...


class InProcessExecutor(Executor):
    """Runs one item at a time in the calling process, for work that is too small to repay the start of a cluster."""

    @override
    def map(self, stage: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        for item in items:
            yield retry_outages(partial(work, item))
