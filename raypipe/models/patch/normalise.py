"""Z-normalising patches in one compiled pass, where NumPy would take several."""

from functools import partial

import numpy as np

from raypipe.models.compiled import compiled

_SMALLEST_SCALE = 1e-30  # whose inverse float32 still holds


@partial(compiled, fastmath={"reassoc"})
def _sums(values: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(len(values)):
        total += values[index]
        squares += values[index] * values[index]
    return total, squares


@partial(compiled, nogil=True, error_model="numpy")
def normalise_patches(
    level: np.ndarray, padding: np.ndarray, counted: int, inputs: np.ndarray, targets: np.ndarray, scales: np.ndarray
) -> None:
    """Fills the last three. A patch's statistics are of the first `counted` points, or with 0, of those to its end."""
    windows, patches, length = inputs.shape
    values = np.empty(level.shape[1])
    for window in range(windows):
        # Measured from the first value, padding adds nothing to a sum, and a constant has no variance at all.
        row, first = level[window], level[window, 0]
        for index in range(len(values)):
            values[index] = row[index] - first
        total, squares = _sums(values[:counted])
        for patch in range(patches):
            start, end = patch * length, (patch + 1) * length
            own, following = values[start:end], values[end:]
            if not counted:
                more, more_squares = _sums(own)
                total, squares = total + more, squares + more_squares
            points = max((counted or end) - padding[window], 1)
            mean = total / points
            scale = np.sqrt(max(squares / points - mean * mean, 0.0))
            scale, inverse = (scale, 1 / scale) if scale >= _SMALLEST_SCALE else (0.0, 0.0)
            scales[window, patch, 0], scales[window, patch, 1] = mean + first, scale
            for index in range(length):
                inputs[window, patch, index] = (own[index] - mean) * inverse
            for index in range(min(padding[window] - start, length)):
                inputs[window, patch, index] = 0
            for index in range(targets.shape[2]):
                targets[window, patch, index] = (following[index] - mean) * inverse
