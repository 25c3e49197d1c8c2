"""Kernels that end in a layer norm.

Forward, each leaves the standardised values in `standard`, with the inverse deviation as one more channel.
Backward, each adds the gradients of the norm's weight and bias to rows 0 and 1 of `sums`, lane by lane.
"""

from raypipe.models.tft.tuned.vectors import (
    Codes,
    Floats,
    Rows,
    add_to,
    helper,
    kernel,
    load,
    sigmoid,
    spread,
    sqrt,
    store,
)

_EPSILON = 1e-5


@helper
def _normalise(standard: Rows, r: int, weight: Floats, bias: Floats, y: Rows) -> None:
    width, mean, variance = len(weight), spread(0), spread(0)
    for c in range(width):
        mean += load(standard, r, c)
    mean *= 1 / width
    for c in range(width):
        variance += (load(standard, r, c) - mean) * (load(standard, r, c) - mean)
    inverse = 1 / sqrt(variance * (1 / width) + _EPSILON)
    store(standard, r, width, inverse)
    for c in range(width):
        value = (load(standard, r, c) - mean) * inverse
        store(standard, r, c, value)
        store(y, r, c, value * weight[c] + bias[c])


@helper
def _normalise_backward(standard: Rows, r: int, weight: Floats, dy: Rows, sums: Rows) -> None:
    """`dy` becomes the gradient before the norm."""
    width, mean, slope = len(weight), spread(0), spread(0)
    for c in range(width):
        gradient, value = load(dy, r, c), load(standard, r, c)
        add_to(sums, 0, c, gradient * value)
        add_to(sums, 1, c, gradient)
        mean += gradient * weight[c]
        slope += gradient * weight[c] * value
    mean, slope, inverse = mean * (1 / width), slope * (1 / width), load(standard, r, width)
    for c in range(width):
        store(dy, r, c, (load(dy, r, c) * weight[c] - mean - load(standard, r, c) * slope) * inverse)


@kernel
def gate_add_norm(x: Rows, skip: Rows, weight: Floats, bias: Floats, standard: Rows, y: Rows) -> None:
    """The second half of `x` gates the first, and is left as its sigmoid."""
    width = len(weight)
    for r in range(len(x)):
        for c in range(width):
            gate = sigmoid(load(x, r, width + c))
            store(x, r, width + c, gate)
            store(standard, r, c, load(x, r, c) * gate + load(skip, r, c))
        _normalise(standard, r, weight, bias, y)


@kernel
def gate_add_norm_backward(x: Rows, weight: Floats, standard: Rows, dy: Rows, sums: Rows) -> None:
    """`x` becomes its gradient, and `dy` that of the skip."""
    width = len(weight)
    for r in range(len(x)):
        _normalise_backward(standard, r, weight, dy, sums)
        for c in range(width):
            gate = load(x, r, width + c)
            gated = load(dy, r, c) * gate
            store(x, r, width + c, gated * load(x, r, c) * (1 - gate))
            store(x, r, c, gated)


@kernel
def resample_norm(
    x: Rows, between: Codes, share: Floats, factor: Floats, weight: Floats, bias: Floats, standard: Rows, y: Rows
) -> None:
    """Each channel lies a `share` of the way `between` two of `x`, and has a `factor`."""
    for r in range(len(x)):
        for c in range(len(weight)):
            low, high = load(x, r, between[0, c]), load(x, r, between[1, c])
            store(standard, r, c, (low + (high - low) * share[c]) * factor[c])
        _normalise(standard, r, weight, bias, y)


@kernel
def resample_norm_backward(
    x: Rows,
    between: Codes,
    share: Floats,
    factor: Floats,
    weight: Floats,
    standard: Rows,
    dy: Rows,
    sums: Rows,
    dx: Rows,
) -> None:
    """It adds to `dx`, and the factors' gradients to row 2 of `sums`."""
    for r in range(len(x)):
        _normalise_backward(standard, r, weight, dy, sums)
        for c in range(len(weight)):
            low, high = load(x, r, between[0, c]), load(x, r, between[1, c])
            add_to(sums, 2, c, load(dy, r, c) * (low + (high - low) * share[c]))
            gradient = load(dy, r, c) * factor[c]
            add_to(dx, r, between[0, c], gradient - gradient * share[c])
            add_to(dx, r, between[1, c], gradient * share[c])
