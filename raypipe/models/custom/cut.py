"""The user's transform, which runs in the windowing process on many windows at once."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.dataset.split import Split
from raypipe.errors import InputError
from raypipe.job import code
from raypipe.models.custom.settings import Settings
from raypipe.windows.cut import Cutter

_ID_KEYS = ("series", "origin", "row")  # they identify the windows, so a transform cannot change them
_NUMERIC_DTYPE_KINDS = "biuf"


@dataclass(frozen=True)
class TransformingCutter(Cutter):
    """Cuts batches with another cutter, and adds the arrays that the function in `model.transform` makes of them."""

    inner: Cutter
    settings: Settings

    @property
    @override
    def id_key(self) -> str:
        return self.inner.id_key

    @property
    @override
    def blocks_are_samples(self) -> bool:
        return self.inner.blocks_are_samples

    @property
    @override
    def window_bytes(self) -> int:
        return 2 * self.inner.window_bytes  # leaves as much room again for the transform's arrays

    @override
    def from_block(self, block: Arrays, block_number: int, split: Split, numbers: np.ndarray) -> Arrays:
        return self.inner.from_block(block, block_number, split, numbers)

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        return self.inner.cut_at(block, segments, origins, earliest)

    @override
    def finish(self, batch: Arrays, training: bool) -> Arrays:
        batch = self.inner.finish(batch, training)
        name = str(self.settings.transform)
        transform = code.load(name, "model.transform")
        returned = transform(dict(batch))
        _check_returned_arrays(name, returned, windows=len(batch["weight"]))
        new_arrays = {
            key: np.require(values, requirements=["C_CONTIGUOUS", "WRITEABLE"])
            for key, values in returned.items()
            if key not in _ID_KEYS
        }
        return batch | new_arrays


def _check_returned_arrays(name: str, returned: object, windows: int) -> None:
    """Raise InputError unless the transform returned a dict of numeric arrays whose first axis is the window."""
    if not isinstance(returned, dict):
        raise InputError(f"{name} returned a {type(returned).__name__}. Return a dict of the arrays that it makes.")
    for key, values in returned.items():
        is_numeric_array = isinstance(values, np.ndarray) and values.dtype.kind in _NUMERIC_DTYPE_KINDS
        if not is_numeric_array or values.shape[:1] != (windows,):
            raise InputError(
                f"{name} got {windows:,} windows, and returned {key!r} with the shape {np.shape(values)}. "
                "Return NumPy arrays of numbers whose first axis is the window. To drop a window, zero its weight."
            )
