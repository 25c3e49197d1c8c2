"""Kernels of the LSTM.

A time step has a row for each tile of 16 windows. `lengths` is [tile, 1, lane], with each window's steps of history.
"""

from raypipe.models.tft.tuned.products import multiply
from raypipe.models.tft.tuned.vectors import (
    Floats,
    Matrix,
    Rows,
    add_to,
    if_below,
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
