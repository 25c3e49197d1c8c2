"""What the ranks of a torch group do together. A single rank needs no process group."""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Collectives:
    """The collective operations of a group of this many ranks."""

    ranks: int

    def broadcast(self, value: Any, root: int) -> Any:
        """The value of the rank `root`."""
        values = [value]
        if self.ranks > 1:
            dist.broadcast_object_list(values, root)
        return values[0]

    def sum(self, values: Tensor) -> list[float]:
        """Each element's sum over the ranks. It overwrites the tensor."""
        if self.ranks > 1:
            dist.all_reduce(values)
        return values.tolist()

    def gather(self, value: Any) -> list[Any]:
        """The value of each rank."""
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        """Wait for all ranks."""
        if self.ranks > 1:
            dist.barrier()
