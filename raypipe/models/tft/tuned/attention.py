"""Kernels of one head of attention. The queries belong to the last steps of the keys and values.

The kernels go through the tiles, and the private functions work on one of them, in which a row is a time step.
`lengths` is [tile, 1, lane], with each window's steps of history. Blocks of sums stay in registers, as in `products`.
"""

from raypipe.models.tft.tuned.vectors import (
    Rows,
    add_to,
    broadcast,
    exp,
    if_below,
    inlined,
    kernel,
    load,
    store,
    zero_sums,
)

_BLOCK = 4


@inlined
def _dot_with_each_step(x: Rows, row: int, by_step: Rows, steps: int, y: Rows) -> None:
    """Write the dot product of one row of `x` with each of the first steps of `by_step` to `y[row]`, [step, lane]."""
    for first in range(0, steps, _BLOCK):
        sums = zero_sums()
        for channel in range(x.shape[1]):
            factor = load(x, row, channel)
            for j in range(_BLOCK):
                add_to(sums, 0, j, factor * load(by_step, min(first + j, steps - 1), channel))
        for j in range(_BLOCK):
            store(y, row, min(first + j, steps - 1), load(sums, 0, j))


@inlined
def _add_weighted_rows(weights: Rows, x: Rows, start: int, stop: int, is_transposed: bool, row: int, y: Rows) -> None:
    """Add the rows `start` to `stop` of `x` to `y[row]`, each times its weight in that row, or column, of `weights`."""
    last_channel = x.shape[1] - 1
    for first in range(0, last_channel + 1, _BLOCK):
        sums = zero_sums()
        for other in range(start, stop):
            weight = load(weights, other, row) if is_transposed else load(weights, row, other)
            for j in range(_BLOCK):
                add_to(sums, 0, j, weight * load(x, other, min(first + j, last_channel)))
        for j in range(_BLOCK):
            if first + j <= last_channel:
                add_to(y, row, first + j, load(sums, 0, j))


@inlined
def _steps_seen(query: Rows, key: Rows, causal: bool, row: int) -> int:
    return len(key) - len(query) + row if causal else len(key)


@inlined
def _attend_in_tile(query: Rows, key: Rows, value: Rows, length: Rows, causal: bool, weights: Rows, y: Rows) -> None:
    """Add the scaled dot-product attention to `y`, and write its `weights`, [query, step, lane].

    Padding gets no attention. With `causal`, a query sees only the steps before its own.
    """
    history, scale = len(key) - len(query), broadcast(query.shape[1] ** -0.5)
    for row in range(len(query)):
        steps = _steps_seen(query, key, causal, row)
        _dot_with_each_step(query, row, key, steps, weights)
        largest, summed = broadcast(-3e38), broadcast(0)
        for step in range(steps):
            # Padding in the history gets about the lowest float32. The horizon has none, so its steps count as -1.
            score = if_below(step if step < history else -1, load(length, 0, 0), load(weights, row, step), -3e38)
            store(weights, row, step, score)
            largest = if_below(largest, score, score, largest)
        for step in range(steps):
            weight = exp((load(weights, row, step) - largest) * scale)
            store(weights, row, step, weight)
            summed += weight
        inverse = 1 / summed
        for step in range(steps):
            weight = load(weights, row, step)
            store(weights, row, step, if_below(weight, 1e-25, 0, weight * inverse))
        _add_weighted_rows(weights, value, 0, steps, False, row, y)


@inlined
def _attend_in_tile_backward(
    query: Rows,
    key: Rows,
    value: Rows,
    causal: bool,
    weights: Rows,
    dy: Rows,
    dscores: Rows,
    dquery: Rows,
    dkey: Rows,
    dvalue: Rows,
) -> None:
    """Go through the queries, and then through the steps, so that each gradient is summed in registers."""
    history, scale = len(key) - len(query), broadcast(query.shape[1] ** -0.5)
    for row in range(len(query)):
        steps, mean = _steps_seen(query, key, causal, row), broadcast(0)
        _dot_with_each_step(dy, row, value, steps, dscores)
        for step in range(steps):
            mean += load(weights, row, step) * load(dscores, row, step)
        for step in range(steps):
            store(dscores, row, step, load(weights, row, step) * (load(dscores, row, step) - mean) * scale)
        _add_weighted_rows(dscores, key, 0, steps, False, row, dquery)
    for step in range(len(key)):
        first_query = max(step - history + 1, 0) if causal else 0  # that sees this step
        _add_weighted_rows(weights, dy, first_query, len(query), True, step, dvalue)
        _add_weighted_rows(dscores, query, first_query, len(query), True, step, dkey)


@kernel
def attend(query: Rows, key: Rows, value: Rows, lengths: Rows, causal: bool, weights: Rows, y: Rows) -> None:
    """Add the attention to `y`. `weights` has a row for each row of `query`, or only room for one tile's at a time."""
    tiles = len(lengths)
    for tile in range(tiles):
        own = slice(tile, None, tiles)
        own_weights = weights[own] if len(weights) == len(query) else weights
        _attend_in_tile(query[own], key[own], value[own], lengths[own], causal, own_weights, y[own])


@kernel
def attend_backward(
    query: Rows,
    key: Rows,
    value: Rows,
    tiles: int,
    causal: bool,
    weights: Rows,
    dy: Rows,
    dscores: Rows,
    dquery: Rows,
    dkey: Rows,
    dvalue: Rows,
) -> None:
    """Add the gradients to `dquery`, `dkey` and `dvalue`. `dscores` is room to work in, for one tile's weights."""
    for tile in range(tiles):
        own = slice(tile, None, tiles)
        _attend_in_tile_backward(
            query[own],
            key[own],
            value[own],
            causal,
            weights[own],
            dy[own],
            dscores,
            dquery[own],
            dkey[own],
            dvalue[own],
        )
