"""A small autograd for the kernels. Each layer calls its forward kernel, and records its backward step on a tape.

`x` is a layer's input and `y` its output. `dy` is the gradient of the loss with respect to `y`.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from raypipe.hashing import derive_seed
from raypipe.models.flat import ParameterViews
from raypipe.models.tft.tuned import attention, dense, lstm, norms, products
from raypipe.models.tft.tuned.dense import new_rows, zero_rows
from raypipe.models.tft.tuned.vectors import LANES, Floats, Indices, Rows

# Kernels take an empty array for an argument that is left out.
_NO_FLOATS = np.empty(0, np.float32)
_NO_ROWS = np.empty((0, 0, LANES), np.float32)


@cache
def _plan_interpolation(inputs: int, outputs: int) -> tuple[Indices, Floats]:
    """Find the two input channels that each output channel lies between, and how far it is from the lower one."""
    positions = np.linspace(0, inputs - 1, outputs)
    low = positions.astype(np.int64)
    high = np.minimum(low + 1, inputs - 1)
    return np.stack([low, high]), (positions - low).astype(np.float32)


class Value:
    """A layer's input or output, [row, channel, lane], with the gradient that has reached it so far.

    To save memory, a backward step may overwrite data or a gradient that no other step still needs.
    """

    __slots__ = ("data", "gradient", "is_constant")

    def __init__(self, data: Rows, is_constant: bool = False) -> None:
        self.data = data
        self.is_constant = is_constant  # then nothing needs its gradient
        self.gradient: Any = None

    def add_gradient(self, gradient: Rows) -> None:
        """Add to the gradient. The value may keep the array and change it, so the caller must be done with it."""
        if self.gradient is None:
            self.gradient = gradient
        else:
            dense.add_scaled(gradient, 1, True, self.gradient)

    def add_gradient_copy(self, gradient: Rows, factor: float = 1) -> None:
        """Add `factor` times an array to the gradient, and leave that array as it is."""
        has_gradient = self.gradient is not None
        if not has_gradient:
            self.gradient = new_rows(*self.data.shape[:2])
        dense.add_scaled(gradient, factor, has_gradient, self.gradient)

    def gradient_buffer(self) -> Rows:
        """Return the gradient for a kernel to add to. It starts as zeros."""
        if self.gradient is None:
            self.gradient = zero_rows(*self.data.shape[:2])
        return self.gradient


class Tape:
    """Runs layers, and records what their backward pass has to do.

    Layers take the stock model's parameters only to look up their arrays in `weights` and `gradients`.
    Without `gradients` nothing is recorded, and without a `seed` there is no dropout.
    """

    def __init__(self, weights: ParameterViews, gradients: ParameterViews | None, seed: int | None) -> None:
        self.weights = weights
        self.gradients = gradients or {}
        self._seed = seed
        self._scratch = cache(new_rows)  # room that a kernel needs only while it runs
        self._steps: list[tuple[Value, Callable[[Rows], None]]] = []

    def backward(self) -> None:
        """Run the recorded steps in reverse, which adds to `gradients`. Give the output its gradient first."""
        while self._steps:
            value, step = self._steps.pop()
            if value.gradient is not None:
                step(value.gradient)

    def _record(self, result: Rows | Value, step: Callable[[Rows], None]) -> Value:
        """Return a layer's result as a `Value`, and note the backward step that will get its gradient."""
        value = result if isinstance(result, Value) else Value(result)
        if self.gradients:
            self._steps.append((value, step))
        return value

    def linear(self, x: Value, weight: Tensor, bias: Tensor | None, base: Value | None = None) -> Value:
        """Apply a linear layer. `base` has one time step, which is added to every step of the result."""
        matrix = self.weights[id(weight)]  # [output, input]
        y = new_rows(len(x.data), len(matrix))
        products.multiply(x.data, matrix, self.weights.get(id(bias), _NO_FLOATS), base.data if base else _NO_ROWS, y)

        def backward(dy: Rows) -> None:
            self._add_weight_gradients(x.data, dy, weight, bias)
            if base:
                base.add_gradient_copy(dy)
            if x.is_constant:
                return
            earlier_gradient = x.gradient
            if earlier_gradient is None:
                earlier_gradient = _NO_ROWS
                x.gradient = new_rows(*x.data.shape[:2])
            products.multiply(dy, matrix.T, _NO_FLOATS, earlier_gradient, x.gradient)

        return self._record(y, backward)

    def _add_weight_gradients(self, x: Rows, dy: Rows, weight: Tensor, bias: Tensor | None) -> None:
        packed = self._scratch(x.shape[1] + products.GRADIENT_OUTPUTS, products.GRADIENT_ROWS)
        dweight, dbias = self.gradients[id(weight)], self.gradients.get(id(bias), _NO_FLOATS)
        products.add_weight_gradients(x, dy, dweight, dbias, packed)

    def embed(self, codes: Indices, table: Tensor) -> Value:
        """Look up a categorical's codes, [row, lane], in its embedding."""
        matrix = self.weights[id(table)]  # [code, channel]
        if not 0 <= codes.min() <= codes.max() < len(matrix):  # kernels check no index
            raise IndexError(f"A category's code lies outside its embedding of {len(matrix)} rows.")
        y = new_rows(len(codes), matrix.shape[1])
        dense.embed(codes, matrix, y)
        return self._record(y, lambda dy: dense.embed_backward(codes, dy, self.gradients[id(table)]))

    def elu_in_place(self, x: Value) -> Value:
        """Apply the ELU activation, and overwrite `x` with the result."""
        dense.elu(x.data)
        return self._record(x, lambda dy: dense.elu_backward(x.data, dy))

    def dropout(self, x: Value, rate: float, in_place: bool = False) -> Value:
        """Apply dropout if the tape has a seed. Each call gets a new seed, which follows from the one before."""
        if self._seed is None or not rate:
            return x
        seed = derive_seed("layer", self._seed) % 2**63  # kernels take an int64
        self._seed = seed
        y = x if in_place else Value(new_rows(*x.data.shape[:2]))
        dense.dropout(x.data, rate, seed, y.data)

        def backward(dy: Rows) -> None:
            dense.dropout(dy, rate, seed, dy)
            if not in_place:
                x.add_gradient(dy)

        return self._record(y, backward)

    def _gradients_of(self, *parameters: Tensor) -> list[Floats]:
        return [self.gradients[id(parameter)] for parameter in parameters]

    def gate_add_norm(self, x: Value, skip: Value, norm: Any) -> Value:
        """Gate the first half of `x` by its second half, add `skip`, and apply a layer norm. This overwrites `x`."""
        rows, width, _ = skip.data.shape
        weight = self.weights[id(norm.weight)]
        standardised = new_rows(rows, width + 1)
        y = new_rows(rows, width)
        norms.gate_add_norm(x.data, skip.data, weight, self.weights[id(norm.bias)], standardised, y)

        def backward(dy: Rows) -> None:
            norms.gate_add_norm_backward(x.data, weight, standardised, dy, *self._gradients_of(norm.weight, norm.bias))
            x.add_gradient(x.data)  # the kernel left the gradient there
            skip.add_gradient(dy)

        return self._record(y, backward)

    def resample_norm(self, x: Value, mask: Tensor, norm: Any) -> Value:
        """Interpolate the channels to the width of a layer norm, multiply them by 2 · sigmoid(mask), and normalise."""
        weight = self.weights[id(norm.weight)]
        factor = 1 + np.tanh(self.weights[id(mask)] / 2)  # equals 2 · sigmoid(mask)
        rows, input_width, _ = x.data.shape
        width = len(weight)
        neighbours, fraction = _plan_interpolation(input_width, width)
        arguments = x.data, neighbours, fraction, factor, weight
        standardised = new_rows(rows, width + 1)
        y = new_rows(rows, width)
        norms.resample_norm(*arguments, self.weights[id(norm.bias)], standardised, y)

        def backward(dy: Rows) -> None:
            gradients = x.gradient_buffer(), *self._gradients_of(mask, norm.weight, norm.bias)
            norms.resample_norm_backward(*arguments, standardised, dy, *gradients)

        return self._record(y, backward)

    def softmax_weighted_sum(self, scores: Value, variables: Iterable[Value]) -> Value:
        """Add the variables up, weighted by the softmax of `scores`, which has a channel for each.

        This overwrites both. Each variable is added as soon as the iterable has made it.
        """
        weights = scores.data
        dense.softmax(weights)
        self._record(scores, lambda dy: dense.softmax_backward(weights, dy))
        y = None
        for number, x in enumerate(variables):
            if y is None:
                y = Value(new_rows(*x.data.shape[:2]))
            dense.add_weighted(x.data, weights, number, y.data)

            def backward(dy: Rows, x: Value = x, number: int = number) -> None:
                dense.add_weighted_backward(x.data, weights, number, dy, scores.gradient_buffer())
                x.add_gradient(x.data)  # the kernel left the gradient there

            self._record(y, backward)
        assert y is not None
        return y

    def mean(self, values: list[Value]) -> Value:
        """Average values of the same shape, element by element."""
        y = new_rows(*values[0].data.shape[:2])
        for number, x in enumerate(values):
            dense.add_scaled(x.data, 1 / len(values), number > 0, y)

        def backward(dy: Rows) -> None:
            for x in values:
                x.add_gradient_copy(dy, 1 / len(values))

        return self._record(y, backward)

    def join(self, values: list[Value], axis: int) -> Value:
        """Concatenate values along time (axis 0) or along the channels (axis 1)."""
        places = []  # the index of each value in the result
        length = 0
        for x in values:
            span = slice(length, length + x.data.shape[axis])
            places.append((span,) if axis == 0 else (slice(None), span))
            length = span.stop
        shape = list(values[0].data.shape[:2])
        shape[axis] = length
        y = new_rows(*shape)
        for x, place in zip(values, places, strict=True):
            dense.add_scaled(x.data, 1, False, y[place])

        def backward(dy: Rows) -> None:
            for x, place in zip(values, places, strict=True):
                x.add_gradient(dy[place])

        return self._record(y, backward)

    def slice_rows(self, x: Value, rows: slice) -> Value:
        """Take some rows of a value, as a view."""
        return self._record(x.data[rows], lambda dy: dense.add_scaled(dy, 1, True, x.gradient_buffer()[rows]))

    def lstm(
        self, gates: Value, weight: Tensor, bias: Tensor, state: tuple[Value, Value], lengths: Rows
    ) -> tuple[Value, tuple[Value, Value]]:
        """Run one LSTM layer from `state`. Return the outputs of all steps, and the last hidden and cell state.

        `gates` holds the inputs' part of the four gates, and is overwritten.
        """
        matrix = self.weights[id(weight)]  # [4 · width, width]
        first_hidden, first_cell = state
        tiles, width, _ = first_hidden.data.shape
        hidden = new_rows(tiles + len(gates.data), width)  # the initial state, and then that after each step
        cell = new_rows(tiles + len(gates.data), width)
        hidden[:tiles] = first_hidden.data
        cell[:tiles] = first_cell.data
        lstm.lstm(gates.data, matrix, self.weights[id(bias)], lengths, hidden, cell)
        last_cell = Value(cell[-tiles:])

        def backward(dhidden: Rows) -> None:
            dcell = last_cell.gradient_buffer()
            lstm.lstm_backward(gates.data, matrix.T, _NO_FLOATS, lengths, cell, dhidden, dcell)
            dgates = gates.data  # the kernel left the gradient there
            self._add_weight_gradients(hidden[:-tiles], dgates, weight, bias)
            gates.add_gradient(dgates)
            first_hidden.add_gradient(dhidden[:tiles])
            first_cell.add_gradient(dcell)

        all_hidden = self._record(hidden, backward)
        outputs = self.slice_rows(all_hidden, slice(tiles, None))
        last_hidden = self.slice_rows(all_hidden, slice(-tiles, None))
        return outputs, (last_hidden, last_cell)

    def attend(self, query: Value, key: Value, value: Value, lengths: Rows, causal: bool) -> Value:
        """Compute one head of attention. The queries belong to the last steps of the keys and values."""
        tiles = len(lengths)
        queries, steps = len(query.data) // tiles, len(key.data) // tiles
        y = zero_rows(*query.data.shape[:2])
        weights = new_rows(queries * tiles, steps) if self.gradients else self._scratch(queries, steps)
        attention.attend(query.data, key.data, value.data, lengths, causal, weights, y)

        def backward(dy: Rows) -> None:
            gradients = query.gradient_buffer(), key.gradient_buffer(), value.gradient_buffer()
            attention.attend_backward(
                query.data, key.data, value.data, tiles, causal, weights, dy, self._scratch(queries, steps), *gradients
            )

        return self._record(y, backward)
