"""Kernels that run along time: the LSTM and attention.

A time step has a row for each tile of 16 windows. `lengths` is [tile, 1, lane], with each window's steps of history.
"""

from raypipe.models.tft.tuned.products import multiply
from raypipe.models.tft.tuned.vectors import (
    Floats,
    Matrix,
    Rows,
    add_to,
    broadcast,
    exp,
    if_below,
    inlined,
    kernel,
    load,
    sigmoid,
    store,
    tanh,
)


@kernel
def lstm(gates: Rows, weight: Matrix, bias: Floats, lengths: Rows, hidden: Rows, cell: Rows) -> None:
    """Run one LSTM layer over all steps. Past its length, a window keeps its state.

    `gates` is [row, 4 · width, lane], in torch's order: input gate, forget gate, candidate, output gate. It comes with
    the inputs' part of each gate, and is overwritten with the activated gates.
    `hidden` and `cell` have one step more than `gates`. The caller puts the initial state in their first step.
    """
    tiles, width = len(lengths), hidden.shape[1]
    for step in range(len(gates) // tiles):
        step_rows = slice(step * tiles, (step + 1) * tiles)
        multiply(hidden[step_rows], weight, bias, gates[step_rows], gates[step_rows])
        for row in range(step_rows.start, step_rows.stop):
            length = load(lengths, row - step_rows.start, 0)
            for channel in range(width):
                input_gate = if_below(step, length, sigmoid(load(gates, row, channel)), 0)
                store(gates, row, channel, input_gate)
                forget_gate = if_below(step, length, sigmoid(load(gates, row, width + channel)), 1)
                store(gates, row, width + channel, forget_gate)
                candidate = tanh(load(gates, row, 2 * width + channel))
                store(gates, row, 2 * width + channel, candidate)
                store(cell, row + tiles, channel, forget_gate * load(cell, row, channel) + input_gate * candidate)
            for channel in range(width):
                output_gate = sigmoid(load(gates, row, 3 * width + channel))
                store(gates, row, 3 * width + channel, output_gate)
                output = output_gate * tanh(load(cell, row + tiles, channel))
                store(hidden, row + tiles, channel, if_below(step, length, output, load(hidden, row, channel)))


@kernel
def lstm_backward(
    gates: Rows, transposed_weight: Matrix, no_bias: Floats, lengths: Rows, cell: Rows, dhidden: Rows, dcell: Rows
) -> None:
    """Run one LSTM layer backward, and overwrite `gates` with their gradients.

    `dhidden` has the steps of `hidden`, and each step's gradient is added to the step before it.
    `dcell` comes as the gradient of the last cell state, and is overwritten with that of the initial one.
    """
    tiles, width = len(lengths), cell.shape[1]
    for step in range(len(gates) // tiles - 1, -1, -1):
        step_rows = slice(step * tiles, (step + 1) * tiles)
        for row in range(step_rows.start, step_rows.stop):
            tile = row - step_rows.start
            is_running = if_below(step, load(lengths, tile, 0), 1, 0)
            for channel in range(width):
                input_gate, forget_gate = load(gates, row, channel), load(gates, row, width + channel)
                candidate, output_gate = load(gates, row, 2 * width + channel), load(gates, row, 3 * width + channel)
                tanh_cell, doutput = (
                    tanh(load(cell, row + tiles, channel)),
                    load(dhidden, row + tiles, channel) * is_running,
                )
                add_to(dhidden, row, channel, load(dhidden, row + tiles, channel) - doutput)
                dstate = load(dcell, tile, channel) + doutput * output_gate * (1 - tanh_cell * tanh_cell)
                store(dcell, tile, channel, dstate * forget_gate)
                store(gates, row, channel, dstate * candidate * input_gate * (1 - input_gate))
                store(gates, row, width + channel, dstate * load(cell, row, channel) * forget_gate * (1 - forget_gate))
                store(gates, row, 2 * width + channel, dstate * input_gate * (1 - candidate * candidate))
                store(gates, row, 3 * width + channel, doutput * tanh_cell * output_gate * (1 - output_gate))
        multiply(gates[step_rows], transposed_weight, no_bias, dhidden[step_rows], dhidden[step_rows])


@inlined
def _compute_attention_weights(query: Rows, key: Rows, lengths: Rows, row: int, causal: bool, weights: Rows) -> int:
    """Write the attention of one row of queries to `weights`, [1, step, lane]. Return the number of steps it sees."""
    tiles, width = len(lengths), query.shape[1]
    tile, history = row % tiles, (len(key) - len(query)) // tiles
    steps = history + (row if causal else len(query)) // tiles
    largest, summed, scale = broadcast(-3e38), broadcast(0), broadcast(width**-0.5)
    for step in range(steps):
        score = broadcast(0)
        for channel in range(width):
            score += load(query, row, channel) * load(key, step * tiles + tile, channel)
        # Padding in the history gets about the lowest float32. The horizon has no padding, so its steps count as -1.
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
    """Compute one head of scaled dot-product attention. The queries belong to the last steps of the keys.

    Padding gets no attention. With `causal`, a query sees only the steps before its own. `scratch` is [1, step, lane].
    """
    tiles = len(lengths)
    for tile in range(tiles):
        for row in range(tile, len(query), tiles):
            steps = _compute_attention_weights(query, key, lengths, row, causal, scratch)
            for channel in range(query.shape[1]):
                store(y, row, channel, broadcast(0))
            for step in range(steps):
                weight = load(scratch, 0, step)
                for channel in range(query.shape[1]):
                    add_to(y, row, channel, weight * load(value, step * tiles + tile, channel))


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
    """Add the gradients to `dquery`, `dkey` and `dvalue`.

    The attention weights are computed again, which is cheaper than keeping them.
    """
    tiles, width = len(lengths), query.shape[1]
    scale = broadcast(width**-0.5)
    for tile in range(tiles):
        for row in range(tile, len(query), tiles):
            mean = broadcast(0)
            for channel in range(width):
                mean += load(dy, row, channel) * load(y, row, channel)
            for step in range(_compute_attention_weights(query, key, lengths, row, causal, scratch)):
                key_row, weight, dweight = step * tiles + tile, load(scratch, 0, step), broadcast(0)
                for channel in range(width):
                    dweight += load(dy, row, channel) * load(value, key_row, channel)
                    add_to(dvalue, key_row, channel, weight * load(dy, row, channel))
                dscore = weight * (dweight - mean) * scale
                for channel in range(width):
                    add_to(dquery, row, channel, dscore * load(key, key_row, channel))
                    add_to(dkey, key_row, channel, dscore * load(query, row, channel))
