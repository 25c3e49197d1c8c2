"""Kernels of allocation, embeddings and elementwise operations.

`x` is an input and `y` an output, which the caller allocates. `dx` is the gradient of the loss with respect to `x`.
"""

import numpy as np

from raypipe.models.tft.tuned.vectors import (
    LANES,
    Indices,
    Matrix,
    Rows,
    add_to,
    broadcast,
    exp,
    if_below,
    kernel,
    load,
    store,
    uniform,
)


@kernel
def new_rows(rows: int, channels: int) -> Rows:
    """Allocate a [row, channel, lane] array that is aligned to cache lines, and not initialised.

    The rows lie an odd number of vectors apart, so that one channel's rows do not evict each other from the cache.
    """
    size = rows * (channels | 1) * LANES
    memory = np.empty(size + LANES, np.float32)
    start = -np.int64(memory.ctypes.data // memory.itemsize) % LANES
    return memory[start : start + size].reshape(rows, channels | 1, LANES)[:, :channels]


@kernel
def zero_rows(rows: int, channels: int) -> Rows:
    """Allocate an array as `new_rows` does, and fill it with zeros."""
    zeros = new_rows(rows, channels)
    for row in range(rows):
        for channel in range(channels):
            store(zeros, row, channel, broadcast(0))
    return zeros


@kernel
def add_scaled(x: Rows, factor: float, accumulate: bool, y: Rows) -> None:
    """Write factor · x to `y`, or with `accumulate`, add it to `y`.

    If `y` has fewer rows, the rows of `x` wrap around and add up. That is the gradient of repeating `y`.
    """
    for row in range(len(x)):
        y_row = row % len(y)
        for channel in range(x.shape[1]):
            value = load(x, row, channel) * factor
            store(y, y_row, channel, value + load(y, y_row, channel) if accumulate or row > y_row else value)


@kernel
def elu(x: Rows) -> None:
    """Apply the ELU activation in place."""
    for row in range(len(x)):
        for channel in range(x.shape[1]):
            value = load(x, row, channel)
            store(x, row, channel, if_below(value, 0, exp(value) - 1, value))


@kernel
def elu_backward(y: Rows, dy: Rows) -> None:
    """Turn `dy` into the gradient before the ELU, in place. `y` is the ELU's output."""
    for row in range(len(y)):
        for channel in range(y.shape[1]):
            value = load(y, row, channel)
            store(dy, row, channel, load(dy, row, channel) * if_below(value, 0, value + 1, 1))


@kernel
def dropout(x: Rows, rate: float, seed: int, y: Rows) -> None:
    """Zero a random share `rate` of the values, and scale up the others.

    With the same seed, this kernel is its own backward pass.
    """
    keep_factor = np.float32(1 / (1 - rate))
    for row in range(len(x)):
        for channel in range(x.shape[1]):
            store(
                y,
                row,
                channel,
                load(x, row, channel) * if_below(uniform(seed, row * x.shape[1] + channel), rate, 0, keep_factor),
            )


@kernel
def embed(codes: Indices, table: Matrix, y: Rows) -> None:
    """Look up `codes`, [row, lane], in an embedding `table`, [code, channel]."""
    for row in range(len(codes)):
        for lane in range(LANES):
            for channel in range(table.shape[1]):
                y[row, channel, lane] = table[codes[row, lane], channel]


@kernel
def embed_backward(codes: Indices, dy: Rows, dtable: Matrix) -> None:
    """Add an embedding's gradient to `dtable`. Code 0 is the padding, which learns nothing."""
    for row in range(len(codes)):
        for lane in range(LANES):
            code = codes[row, lane]
            if code != 0:
                for channel in range(dtable.shape[1]):
                    dtable[code, channel] += dy[row, channel, lane]


@kernel
def softmax(x: Rows) -> None:
    """Apply a softmax over the channels, in place."""
    for row in range(len(x)):
        largest, summed = load(x, row, 0), broadcast(0)
        for channel in range(x.shape[1]):
            largest = if_below(largest, load(x, row, channel), load(x, row, channel), largest)
        for channel in range(x.shape[1]):
            value = exp(load(x, row, channel) - largest)
            store(x, row, channel, value)
            summed += value
        for channel in range(x.shape[1]):
            store(x, row, channel, load(x, row, channel) / summed)


@kernel
def softmax_backward(y: Rows, dy: Rows) -> None:
    """Turn `dy` into the gradient before the softmax, in place. `y` is the softmax's output."""
    for row in range(len(y)):
        mean = broadcast(0)
        for channel in range(y.shape[1]):
            mean += load(y, row, channel) * load(dy, row, channel)
        for channel in range(y.shape[1]):
            store(dy, row, channel, load(y, row, channel) * (load(dy, row, channel) - mean))


@kernel
def add_weighted(x: Rows, weights: Rows, variable: int, y: Rows) -> None:
    """Add one variable's values `x`, times its weight, to the sum `y`. Variable 0 starts the sum.

    `weights` has a channel for each variable.
    """
    for row in range(len(x)):
        for channel in range(x.shape[1]):
            value = load(x, row, channel) * load(weights, row, variable)
            if variable:
                add_to(y, row, channel, value)
            else:
                store(y, row, channel, value)


@kernel
def add_weighted_backward(x: Rows, weights: Rows, variable: int, dy: Rows, dweights: Rows) -> None:
    """Overwrite `x` with its gradient, and write the gradient of the variable's weight to `dweights`."""
    for row in range(len(x)):
        summed = broadcast(0)
        for channel in range(x.shape[1]):
            summed += load(x, row, channel) * load(dy, row, channel)
            store(x, row, channel, load(dy, row, channel) * load(weights, row, variable))
        store(dweights, row, variable, summed)
