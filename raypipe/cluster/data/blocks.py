"""Prepared blocks in Ray's object store, where all processes of a node share one copy.

A block that is not in the store is read from the cache.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

import pyarrow as pa
import ray

from raypipe.cluster.data.executor import one_block_each
from raypipe.cluster.ray_private import call_while_executing, start_data_services
from raypipe.dataset.cache import Cache, Manifest
from raypipe.dataset.packing import Arrays, unpack

_STORE_TIMEOUT_S = 2.0
_NO_WAITING_AFTER_MISS_S = 30.0
_MAX_BYTES_TO_LOAD_HERE = 50_000_000  # this process loads that much before Ray Data would have started a worker


@dataclass
class HeldBlocks:
    """Keeps a data set's blocks in the object store for as long as it lives, and gives access to them."""

    cache: Cache
    names: list[str]
    references: list[ray.ObjectRef]  # to the first blocks, as many as there is room for
    _missed_blocks: set[int] = field(default_factory=set, init=False)
    _no_waiting_until: float = field(default=0.0, init=False)

    def reader(self, kept: int, pin: bool = False) -> Callable[[int], Arrays]:
        """Make a function that returns a block by its number.

        The function remembers the last `kept` blocks that it read from the cache. With `pin`, it also remembers blocks
        from the object store, which cannot spill them in the meantime.
        """

        @lru_cache(kept)
        def from_cache(number: int) -> Arrays:
            return unpack(self.cache.block(self.names[number]))

        @lru_cache(kept if pin else 0)
        def get_block(number: int) -> Arrays:
            return self._from_store(number) or from_cache(number)

        return get_block

    def _from_store(self, number: int) -> Arrays | None:
        """Get a block from the object store, or return None if it is not there soon.

        Ray may take minutes to rebuild a block whose node is lost, so the wait for it is short.
        """
        if number >= len(self.references):
            return None
        reference = self.references[number]
        may_wait = number not in self._missed_blocks and time.monotonic() >= self._no_waiting_until
        try:
            ready, _ = ray.wait([reference], timeout=_STORE_TIMEOUT_S if may_wait else 0)
            if ready:
                return unpack(ray.get(reference, timeout=_STORE_TIMEOUT_S))
        except ray.exceptions.RayError:
            pass
        self._missed_blocks.add(number)
        if may_wait:  # all blocks of a node are lost together, so do not wait for each of them in turn
            self._no_waiting_until = time.monotonic() + _NO_WAITING_AFTER_MISS_S
        return None


def hold_blocks(
    cache: Cache, manifest: Manifest, room: int, one_machine: bool = False, watch: Callable[[], None] | None = None
) -> HeldBlocks:
    """Load as many blocks as fit in `room` bytes. They stay in the store, or spilled, while the result lives.

    A thread keeps calling `watch` while tasks load them, and an error from it ends the loading.
    """

    def load_block(task: pa.Table) -> pa.Table:
        return cache.block(task["name"][0].as_py())

    start_data_services()
    names = [block.name for block in manifest.blocks]
    cumulative_sizes = accumulate(block.size for block in manifest.blocks)
    held_count = sum(size <= room for size in cumulative_sizes)
    held_names = names[:held_count]
    if not held_names or (one_machine and manifest.size <= _MAX_BYTES_TO_LOAD_HERE):
        return HeldBlocks(cache, names, [ray.put(cache.block(name)) for name in held_names])
    has_free_cpu = ray.available_resources().get("CPU", 0) >= 1
    cpus = 1 if has_free_cpu else 0  # the tasks must not wait for a CPU
    tasks = one_block_each("hold", [{"name": name} for name in held_names])
    with ExitStack() as stack:
        if watch:
            call_while_executing(stack, tasks.context, watch)
        loaded = tasks.map_batches(load_block, batch_size=None, batch_format="pyarrow", num_cpus=cpus).materialize()
    references = [reference for bundle in loaded.iter_internal_ref_bundles() for reference in bundle.block_refs]
    if len(references) != held_count:
        raise RuntimeError(f"Ray Data loaded {held_count} blocks into {len(references)} objects.")
    return HeldBlocks(cache, names, references)
