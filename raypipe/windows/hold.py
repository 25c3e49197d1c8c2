"""The blocks in Ray's object store, where a node's processes share one copy, with the cache behind it."""

import time
from dataclasses import dataclass, field

import pyarrow as pa
import ray

from raypipe.cluster.stages import one_block_each, unreserved_if_crowded
from raypipe.data.cache import Cache, Manifest
from raypipe.data.packing import Arrays, unpack

_WAIT_S = 2.0
_AVOID_STORE_S = 30.0


@dataclass
class HeldBlocks:
    cache: Cache
    names: list[str]
    references: list[ray.ObjectRef]
    _missed: set[int] = field(default_factory=set, init=False)
    _impatient_until: float = field(default=0.0, init=False)

    def __call__(self, number: int) -> Arrays:
        """A block whose node is lost is read from the cache, since Ray may take minutes to rebuild it."""
        reference = self.references[number]
        patient = number not in self._missed and time.monotonic() >= self._impatient_until
        try:
            if ray.wait([reference], timeout=_WAIT_S if patient else 0)[0]:
                return unpack(ray.get(reference, timeout=_WAIT_S))
        except ray.exceptions.RayError:
            pass
        self._missed.add(number)
        if patient:  # blocks are lost a node at a time, so do not wait for each of them
            self._impatient_until = time.monotonic() + _AVOID_STORE_S
        return unpack(self.cache.block(self.names[number]))


def hold_blocks(cache: Cache, manifest: Manifest) -> HeldBlocks:
    """Load the blocks. They stay in the store, or spilled to disk, for as long as the result lives."""

    def load_block(task: pa.Table) -> pa.Table:
        return cache.block(task["name"][0].as_py())

    names = [block.name for block in manifest.blocks]
    tasks = one_block_each("hold", [{"name": name} for name in names])
    loaded = tasks.map_batches(
        load_block, batch_size=None, batch_format="pyarrow", num_cpus=unreserved_if_crowded()
    ).materialize()
    references = [reference for bundle in loaded.iter_internal_ref_bundles() for reference in bundle.block_refs]
    if len(references) != len(names):
        raise RuntimeError(f"Ray Data loaded {len(names)} blocks into {len(references)} objects.")
    return HeldBlocks(cache, names, references)
