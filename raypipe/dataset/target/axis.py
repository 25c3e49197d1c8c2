"""The axis for several targets. With those, each array that describes the target has one more axis, which is its last.

With one target there is no such axis. So code that is written for one target runs on each part of `split_targets`.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from raypipe.dataset.packing import Arrays

_ARRAYS_OF_BLOCK = ("target", "level", "weight", "observed", "scale")
_ARRAYS_OF_BATCH = ("past_target", "past_observed", "scale", "target_scale", "target", "scaled_target", "weight")

Array = TypeVar("Array")


def split_targets(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Return a view of each target's values."""
    return [values] if count == 1 else [values[..., number] for number in range(count)]


def join_targets(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Put each target's values into one array. This undoes `split_targets`."""
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=-1)


def split_block(block: Arrays, count: int) -> list[Arrays]:
    """Return a view of the block for each target, which has that one alone."""
    return [block] if count == 1 else _split_arrays(block, _ARRAYS_OF_BLOCK, count)


def split_batch(batch: dict[str, Array], count: int) -> list[dict[str, Array]]:
    """Return a view of the batch for each target, which has that one alone. It may hold arrays or tensors."""
    return [batch] if count == 1 else _split_arrays(batch, _ARRAYS_OF_BATCH, count)


def _split_arrays(arrays: dict[str, Any], names: Sequence[str], count: int) -> list[dict[str, Any]]:
    return [arrays | {name: arrays[name][..., number] for name in names} for number in range(count)]
