"""Kernels of linear layers, embeddings and what works on single values. `dx` is the loss's gradient at `x`."""

import numpy as np

from raypipe.models.tft.tuned.vectors import (
    LANES,
    Codes,
    Floats,
    Matrix,
    Rows,
    Vector,
    add_to,
    exp,
    helper,
    if_below,
    kernel,
    load,
    spread,
    store,
    total,
    uniform,
)

Four = tuple[Vector, Vector, Vector, Vector]
_ROWS_IN_CACHE = 128


@helper
def _four_from(first: int, stop: int) -> tuple[int, int, int, int]:
    """Past the end, the last is repeated, so that no size needs a loop of its own."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@helper
def _plus_product(sums: Four, values: Four, factor: Vector) -> Four:
    a, b, c, d = values
    return sums[0] + a * factor, sums[1] + b * factor, sums[2] + c * factor, sums[3] + d * factor


@kernel
def multiply(x: Rows, weight: Matrix, bias: Floats, base: Rows, y: Rows) -> None:
    """y = weight · x + bias + base. The last two may be empty. `base` repeats if it is short, and may be `y`."""
    rows, outputs, zero, period = len(x), len(weight), spread(0), max(len(base), 1)
    for first_row in range(0, rows, 4):
        r = _four_from(first_row, rows)
        b = r if period == rows else (r[0] % period, r[1] % period, r[2] % period, r[3] % period)
        for first_output in range(0, outputs, 4):
            o = _four_from(first_output, outputs)
            y0 = y1 = y2 = y3 = (zero, zero, zero, zero)
            for i in range(x.shape[1]):
                inputs = load(x, r[0], i), load(x, r[1], i), load(x, r[2], i), load(x, r[3], i)
                y0 = _plus_product(y0, inputs, load(weight, o[0], i))
                y1 = _plus_product(y1, inputs, load(weight, o[1], i))
                y2 = _plus_product(y2, inputs, load(weight, o[2], i))
                y3 = _plus_product(y3, inputs, load(weight, o[3], i))
            for c in range(first_output, o[3] + 1):
                shift = spread(bias[c]) if len(bias) else zero
                v0, v1, v2, v3 = y0[0] + shift, y0[1] + shift, y0[2] + shift, y0[3] + shift
                if len(base):
                    v0, v1 = v0 + load(base, b[0], c), v1 + load(base, b[1], c)
                    v2, v3 = v2 + load(base, b[2], c), v3 + load(base, b[3], c)
                store(y, r[0], c, v0)
                store(y, r[1], c, v1)
                store(y, r[2], c, v2)
                store(y, r[3], c, v3)
                y0, y1, y2 = y1, y2, y3


@kernel
def add_weight_gradients(x: Rows, dy: Rows, dweight: Matrix, dbias: Floats) -> None:
    (outputs, width), zero = dweight.shape, spread(0)
    for start in range(0, len(x), _ROWS_IN_CACHE):
        stop = min(start + _ROWS_IN_CACHE, len(x))
        for first_output in range(0, outputs, 4):
            o = _four_from(first_output, outputs)
            for first_input in range(0, width, 4):
                i = _four_from(first_input, width)
                w0 = w1 = w2 = w3 = (zero, zero, zero, zero)
                for r in range(start, stop):
                    inputs = load(x, r, i[0]), load(x, r, i[1]), load(x, r, i[2]), load(x, r, i[3])
                    w0 = _plus_product(w0, inputs, load(dy, r, o[0]))
                    w1 = _plus_product(w1, inputs, load(dy, r, o[1]))
                    w2 = _plus_product(w2, inputs, load(dy, r, o[2]))
                    w3 = _plus_product(w3, inputs, load(dy, r, o[3]))
                for output in range(first_output, o[3] + 1):
                    sums = total(w0[0]), total(w0[1]), total(w0[2]), total(w0[3])
                    for column in range(first_input, i[3] + 1):
                        dweight[output, column] += sums[column - first_input]
                    w0, w1, w2 = w1, w2, w3
            for output in range(first_output, min(first_output + 4, len(dbias))):
                summed = zero
                for r in range(start, stop):
                    summed += load(dy, r, output)
                dbias[output] += total(summed)


@kernel
def add_scaled(x: Rows, factor: float, onto: bool, y: Rows) -> None:
    """y = factor · x, or that added `onto` y. A `y` with fewer rows gathers them in turn."""
    for r in range(len(x)):
        there = r % len(y)
        for c in range(x.shape[1]):
            value = load(x, r, c) * factor
            store(y, there, c, value + load(y, there, c) if onto or r > there else value)


@kernel
def elu(x: Rows) -> None:
    for r in range(len(x)):
        for c in range(x.shape[1]):
            value = load(x, r, c)
            store(x, r, c, if_below(value, 0, exp(value) - 1, value))


@kernel
def elu_backward(y: Rows, dy: Rows) -> None:
    for r in range(len(y)):
        for c in range(y.shape[1]):
            value = load(y, r, c)
            store(dy, r, c, load(dy, r, c) * if_below(value, 0, value + 1, 1))


@kernel
def dropout(x: Rows, rate: float, seed: int, y: Rows) -> None:
    """With the same seed, it is its own backward pass."""
    kept = np.float32(1 / (1 - rate))
    for r in range(len(x)):
        for c in range(x.shape[1]):
            store(y, r, c, load(x, r, c) * if_below(uniform(seed, r * x.shape[1] + c), rate, 0, kept))


@kernel
def embed(codes: Codes, table: Matrix, y: Rows) -> None:
    for r in range(len(codes)):
        for lane in range(LANES):
            for c in range(table.shape[1]):
                y[r, c, lane] = table[codes[r, lane], c]


@kernel
def embed_backward(codes: Codes, dy: Rows, dtable: Matrix) -> None:
    """Code 0 is the padding, which learns nothing."""
    for r in range(len(codes)):
        for lane in range(LANES):
            code = codes[r, lane]
            if code != 0:
                for c in range(dtable.shape[1]):
                    dtable[code, c] += dy[r, c, lane]


@kernel
def softmax(x: Rows) -> None:
    for r in range(len(x)):
        largest, summed = load(x, r, 0), spread(0)
        for c in range(x.shape[1]):
            largest = if_below(largest, load(x, r, c), load(x, r, c), largest)
        for c in range(x.shape[1]):
            value = exp(load(x, r, c) - largest)
            store(x, r, c, value)
            summed += value
        for c in range(x.shape[1]):
            store(x, r, c, load(x, r, c) / summed)


@kernel
def softmax_backward(y: Rows, dy: Rows) -> None:
    for r in range(len(y)):
        mean = spread(0)
        for c in range(y.shape[1]):
            mean += load(y, r, c) * load(dy, r, c)
        for c in range(y.shape[1]):
            store(dy, r, c, load(y, r, c) * (load(dy, r, c) - mean))


@kernel
def add_weighted(x: Rows, weights: Rows, channel: int, y: Rows) -> None:
    """The first channel starts the sum."""
    for r in range(len(x)):
        for c in range(x.shape[1]):
            value = load(x, r, c) * load(weights, r, channel)
            if channel:
                add_to(y, r, c, value)
            else:
                store(y, r, c, value)


@kernel
def add_weighted_backward(x: Rows, weights: Rows, channel: int, dy: Rows, dweights: Rows) -> None:
    """`x` becomes its gradient."""
    for r in range(len(x)):
        summed = spread(0)
        for c in range(x.shape[1]):
            summed += load(x, r, c) * load(dy, r, c)
            store(x, r, c, load(dy, r, c) * load(weights, r, channel))
        store(dweights, r, channel, summed)
