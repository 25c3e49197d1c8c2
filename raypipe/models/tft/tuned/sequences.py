"""Kernels that run along time: the LSTM and attention.

A time step has a row for each tile of 16 windows. `lengths` has one too, with the windows' steps of history.
"""

from raypipe.models.tft.tuned.dense import multiply
from raypipe.models.tft.tuned.vectors import (
    Floats,
    Matrix,
    Rows,
    add_to,
    exp,
    helper,
    if_below,
    kernel,
    load,
    sigmoid,
    spread,
    store,
    tanh,
)


@kernel
def lstm(gates: Rows, weight: Matrix, bias: Floats, lengths: Rows, hidden: Rows, cell: Rows) -> None:
    """`gates` come with the inputs' part, and are left activated. The states begin with the initial one.

    Past its length, a window keeps its state.
    """
    tiles, width = len(lengths), hidden.shape[1]
    for step in range(len(gates) // tiles):
        now = slice(step * tiles, (step + 1) * tiles)
        multiply(hidden[now], weight, bias, gates[now], gates[now])
        for r in range(now.start, now.stop):
            length = load(lengths, r - now.start, 0)
            for c in range(width):
                admit = if_below(step, length, sigmoid(load(gates, r, c)), 0)
                store(gates, r, c, admit)
                keep = if_below(step, length, sigmoid(load(gates, r, width + c)), 1)
                store(gates, r, width + c, keep)
                news = tanh(load(gates, r, 2 * width + c))
                store(gates, r, 2 * width + c, news)
                store(cell, r + tiles, c, keep * load(cell, r, c) + admit * news)
            for c in range(width):
                show = sigmoid(load(gates, r, 3 * width + c))
                store(gates, r, 3 * width + c, show)
                shown = show * tanh(load(cell, r + tiles, c))
                store(hidden, r + tiles, c, if_below(step, length, shown, load(hidden, r, c)))


@kernel
def lstm_backward(
    gates: Rows, transposed: Matrix, no_bias: Floats, lengths: Rows, cell: Rows, dhidden: Rows, dcell: Rows
) -> None:
    """`gates` become their gradients. `dcell` goes from the last state's to the initial one's."""
    tiles, width = len(lengths), cell.shape[1]
    for step in range(len(gates) // tiles - 1, -1, -1):
        now = slice(step * tiles, (step + 1) * tiles)
        for r in range(now.start, now.stop):
            tile = r - now.start
            live = if_below(step, load(lengths, tile, 0), 1, 0)
            for c in range(width):
                admit, keep = load(gates, r, c), load(gates, r, width + c)
                news, show = load(gates, r, 2 * width + c), load(gates, r, 3 * width + c)
                squashed, dshown = tanh(load(cell, r + tiles, c)), load(dhidden, r + tiles, c) * live
                add_to(dhidden, r, c, load(dhidden, r + tiles, c) - dshown)
                dstate = load(dcell, tile, c) + dshown * show * (1 - squashed * squashed)
                store(dcell, tile, c, dstate * keep)
                store(gates, r, c, dstate * news * admit * (1 - admit))
                store(gates, r, width + c, dstate * load(cell, r, c) * keep * (1 - keep))
                store(gates, r, 2 * width + c, dstate * admit * (1 - news * news))
                store(gates, r, 3 * width + c, dshown * squashed * show * (1 - show))
        multiply(gates[now], transposed, no_bias, dhidden[now], dhidden[now])


@helper
def _weigh_steps(query: Rows, key: Rows, lengths: Rows, r: int, causal: bool, weights: Rows) -> int:
    """The attention of query `r`, as channels of the first row of `weights`. Returns the steps that it sees."""
    tiles, width = len(lengths), query.shape[1]
    tile, history = r % tiles, (len(key) - len(query)) // tiles
    steps = history + (r if causal else len(query)) // tiles
    largest, summed, scale = spread(-3e38), spread(0), spread(width**-0.5)
    for step in range(steps):
        score = spread(0)
        for c in range(width):
            score += load(query, r, c) * load(key, step * tiles + tile, c)
        score = if_below(step if step < history else -1, load(lengths, tile, 0), score * scale, -3e38)
        store(weights, 0, step, score)
        largest = if_below(largest, score, score, largest)
    for step in range(steps):
        weight = exp(load(weights, 0, step) - largest)
        store(weights, 0, step, weight)
        summed += weight
    inverse = 1 / summed
    for step in range(steps):
        store(weights, 0, step, if_below(load(weights, 0, step), 1e-25, 0, load(weights, 0, step) * inverse))
    return steps


@kernel
def attend(query: Rows, key: Rows, value: Rows, lengths: Rows, causal: bool, scratch: Rows, y: Rows) -> None:
    """One head. The queries are the last steps."""
    tiles = len(lengths)
    for tile in range(tiles):
        for r in range(tile, len(query), tiles):
            steps = _weigh_steps(query, key, lengths, r, causal, scratch)
            for c in range(query.shape[1]):
                store(y, r, c, spread(0))
            for step in range(steps):
                weight = load(scratch, 0, step)
                for c in range(query.shape[1]):
                    add_to(y, r, c, weight * load(value, step * tiles + tile, c))


@kernel
def attend_backward(
    query: Rows,
    key: Rows,
    value: Rows,
    lengths: Rows,
    causal: bool,
    scratch: Rows,
    y: Rows,
    dy: Rows,
    dquery: Rows,
    dkey: Rows,
    dvalue: Rows,
) -> None:
    """It adds to the three gradients. The attention is computed again, which is cheaper than keeping it."""
    tiles, width = len(lengths), query.shape[1]
    scale = spread(width**-0.5)
    for tile in range(tiles):
        for r in range(tile, len(query), tiles):
            mean = spread(0)
            for c in range(width):
                mean += load(dy, r, c) * load(y, r, c)
            for step in range(_weigh_steps(query, key, lengths, r, causal, scratch)):
                there, weight, dweight = step * tiles + tile, load(scratch, 0, step), spread(0)
                for c in range(width):
                    dweight += load(dy, r, c) * load(value, there, c)
                    add_to(dvalue, there, c, weight * load(dy, r, c))
                dscore = weight * (dweight - mean) * scale
                for c in range(width):
                    add_to(dquery, r, c, dscore * load(key, there, c))
                    add_to(dkey, there, c, dscore * load(query, r, c))
