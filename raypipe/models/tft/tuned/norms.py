"""Kernels that end in a layer norm.

Each forward kernel keeps the standardised values for the backward pass in `standardised`, [row, width + 1, lane].
Its last channel is the inverse of the deviation.
Each backward kernel gathers the gradients of the norm's weight and bias in rows 0 and 1 of `sums`, lane by lane, and
at its end adds them to `dweight` and `dbias`.
"""

import numpy as np

from raypipe.models.tft.tuned.vectors import (
    LANES,
    Floats,
    Indices,
    Rows,
    add_to,
    broadcast,
    inlined,
    kernel,
    load,
    sigmoid,
    sqrt,
    store,
    sum_lanes,
)

_EPSILON = 1e-5


@inlined
def _normalise(standardised: Rows, row: int, weight: Floats, bias: Floats, y: Rows) -> None:
    """Standardise one row of `standardised` in place, and write the layer norm's output to `y`."""
    width, mean, variance = len(weight), broadcast(0), broadcast(0)
    for channel in range(width):
        mean += load(standardised, row, channel)
    mean *= 1 / width
    for channel in range(width):
        variance += (load(standardised, row, channel) - mean) * (load(standardised, row, channel) - mean)
    inverse_deviation = 1 / sqrt(variance * (1 / width) + _EPSILON)
    store(standardised, row, width, inverse_deviation)
    for channel in range(width):
        value = (load(standardised, row, channel) - mean) * inverse_deviation
        store(standardised, row, channel, value)
        store(y, row, channel, value * weight[channel] + bias[channel])


@inlined
def _normalise_backward(standardised: Rows, row: int, weight: Floats, dy: Rows, sums: Rows) -> None:
    """Turn one row of `dy` into the gradient before the norm, in place."""
    width, mean, slope = len(weight), broadcast(0), broadcast(0)
    for channel in range(width):
        gradient, value = load(dy, row, channel), load(standardised, row, channel)
        add_to(sums, 0, channel, gradient * value)
        add_to(sums, 1, channel, gradient)
        mean += gradient * weight[channel]
        slope += gradient * weight[channel] * value
    mean, slope, inverse_deviation = mean * (1 / width), slope * (1 / width), load(standardised, row, width)
    for channel in range(width):
        store(
            dy,
            row,
            channel,
            (load(dy, row, channel) * weight[channel] - mean - load(standardised, row, channel) * slope)
            * inverse_deviation,
        )


@inlined
def _add_norm_gradients(sums: Rows, dweight: Floats, dbias: Floats) -> None:
    for channel in range(len(dweight)):
        dweight[channel] += sum_lanes(load(sums, 0, channel))
        dbias[channel] += sum_lanes(load(sums, 1, channel))


@kernel
def gate_add_norm(x: Rows, skip: Rows, weight: Floats, bias: Floats, standardised: Rows, y: Rows) -> None:
    """Apply a gated linear unit to `x`, add `skip`, and normalise the sum.

    `x` is [row, 2 · width, lane]. Its second half gates the first, and is overwritten with its sigmoid.
    """
    width = len(weight)
    for row in range(len(x)):
        for channel in range(width):
            gate = sigmoid(load(x, row, width + channel))
            store(x, row, width + channel, gate)
            store(standardised, row, channel, load(x, row, channel) * gate + load(skip, row, channel))
        _normalise(standardised, row, weight, bias, y)


@kernel
def gate_add_norm_backward(
    x: Rows, weight: Floats, standardised: Rows, dy: Rows, dweight: Floats, dbias: Floats
) -> None:
    """Overwrite `x` with its gradient, and `dy` with the gradient of `skip`."""
    width = len(weight)
    sums = np.zeros((2, width, LANES), np.float32)
    for row in range(len(x)):
        _normalise_backward(standardised, row, weight, dy, sums)
        for channel in range(width):
            gate = load(x, row, width + channel)
            gated = load(dy, row, channel) * gate
            store(x, row, width + channel, gated * load(x, row, channel) * (1 - gate))
            store(x, row, channel, gated)
    _add_norm_gradients(sums, dweight, dbias)


@kernel
def resample_norm(
    x: Rows,
    neighbours: Indices,
    fraction: Floats,
    factor: Floats,
    weight: Floats,
    bias: Floats,
    standardised: Rows,
    y: Rows,
) -> None:
    """Resample the channels of `x` to the norm's width by linear interpolation, scale them, and normalise them.

    `neighbours` is [(low, high), channel]. An output channel lies a `fraction` of the way between these two channels
    of `x`, and is multiplied by its `factor`.
    """
    for row in range(len(x)):
        for channel in range(len(weight)):
            low, high = load(x, row, neighbours[0, channel]), load(x, row, neighbours[1, channel])
            store(standardised, row, channel, (low + (high - low) * fraction[channel]) * factor[channel])
        _normalise(standardised, row, weight, bias, y)


@kernel
def resample_norm_backward(
    x: Rows,
    neighbours: Indices,
    fraction: Floats,
    factor: Floats,
    weight: Floats,
    standardised: Rows,
    dy: Rows,
    dx: Rows,
    dmask: Floats,
    dweight: Floats,
    dbias: Floats,
) -> None:
    """Add the gradient of `x` to `dx`. The factors are 2 · sigmoid(mask), and their gradient goes on to `dmask`."""
    sums = np.zeros((3, len(weight), LANES), np.float32)  # row 2 is for the factors
    for row in range(len(x)):
        _normalise_backward(standardised, row, weight, dy, sums)
        for channel in range(len(weight)):
            low, high = load(x, row, neighbours[0, channel]), load(x, row, neighbours[1, channel])
            add_to(sums, 2, channel, load(dy, row, channel) * (low + (high - low) * fraction[channel]))
            gradient = load(dy, row, channel) * factor[channel]
            add_to(dx, row, neighbours[0, channel], gradient - gradient * fraction[channel])
            add_to(dx, row, neighbours[1, channel], gradient * fraction[channel])
    _add_norm_gradients(sums, dweight, dbias)
    for channel in range(len(weight)):
        dmask[channel] += sum_lanes(load(sums, 2, channel)) * factor[channel] * (1 - factor[channel] / 2)
