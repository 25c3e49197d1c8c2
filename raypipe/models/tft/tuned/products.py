"""Kernels of linear layers. `x` is an input, `y` an output, and `dy` the loss's gradient with respect to `y`.

Each kernel keeps a small block of sums in registers while it runs through the values that they add up. A block that
does not fit makes it three times as slow, so its size follows the processor. Where a block reaches past the end of an
axis, it repeats an index, and those sums are dropped.
"""

from llvmlite.binding import get_host_cpu_features

from raypipe.models.tft.tuned.vectors import (
    Floats,
    Matrix,
    Rows,
    add_to,
    broadcast,
    kernel,
    load,
    store,
    sum_lanes,
    zero_sums,
)

if get_host_cpu_features().get("avx512f"):  # its registers hold 32 vectors
    PRODUCT_ROWS, PRODUCT_OUTPUTS = 4, 4
    GRADIENT_OUTPUTS, GRADIENT_INPUTS, GRADIENT_ROWS = 4, 4, 128
else:  # those of AVX2 and of ARM's Neon hold 8
    PRODUCT_ROWS, PRODUCT_OUTPUTS = 1, 4
    GRADIENT_OUTPUTS, GRADIENT_INPUTS, GRADIENT_ROWS = 3, 2, 64


@kernel
def multiply(x: Rows, weight: Matrix, bias: Floats, base: Rows, y: Rows) -> None:
    """Compute a linear layer: y = weight · x + bias + base, where `weight` is [output, input].

    `bias` and `base` may be empty. `base` repeats if it has fewer rows than `x`, and it may be `y` itself.
    """
    last_row, last_output = len(x) - 1, len(weight) - 1
    for first_row in range(0, len(x), PRODUCT_ROWS):
        for first_output in range(0, len(weight), PRODUCT_OUTPUTS):
            sums = zero_sums()  # [row, output]
            for channel in range(x.shape[1]):
                for j in range(PRODUCT_OUTPUTS):
                    factor = load(weight, min(first_output + j, last_output), channel)
                    for i in range(PRODUCT_ROWS):
                        add_to(sums, i, j, load(x, min(first_row + i, last_row), channel) * factor)
            for i in range(PRODUCT_ROWS):
                row = first_row + i
                base_row = row % len(base) if 0 < len(base) <= row else row
                for j in range(PRODUCT_OUTPUTS):
                    output, value = first_output + j, load(sums, i, j)
                    if row <= last_row and output <= last_output:
                        if len(bias):
                            value += bias[output]
                        if len(base):
                            value += load(base, base_row, output)
                        store(y, row, output, value)


@kernel
def add_weight_gradients(x: Rows, dy: Rows, dweight: Matrix, dbias: Floats, packed: Rows) -> None:
    """Add the gradients of a linear layer to `dweight`, [output, input], and to `dbias`, which may be empty.

    The rows are taken `GRADIENT_ROWS` at a time, so that they stay in the CPU's cache. They are first copied to
    `packed`, [channel, row, lane], where the sums read them in order. Its channels are the inputs, and then one block
    of outputs.
    """
    outputs, inputs = dweight.shape
    for start in range(0, len(x), GRADIENT_ROWS):
        rows = range(min(GRADIENT_ROWS, len(x) - start))
        for row in rows:
            for channel in range(inputs):
                store(packed, channel, row, load(x, start + row, channel))
        for first_output in range(0, outputs, GRADIENT_OUTPUTS):
            for i in range(min(GRADIENT_OUTPUTS, outputs - first_output)):
                summed = broadcast(0)
                for row in rows:
                    gradient = load(dy, start + row, first_output + i)
                    store(packed, inputs + i, row, gradient)
                    summed += gradient
                if len(dbias):
                    dbias[first_output + i] += sum_lanes(summed)
            for first_input in range(0, inputs, GRADIENT_INPUTS):
                sums = zero_sums()  # [output, input]
                for row in rows:
                    for i in range(GRADIENT_OUTPUTS):
                        gradient = load(packed, inputs + min(i, outputs - 1), row)
                        for j in range(GRADIENT_INPUTS):
                            add_to(sums, i, j, gradient * load(packed, min(first_input + j, inputs - 1), row))
                for i in range(GRADIENT_OUTPUTS):
                    for j in range(GRADIENT_INPUTS):
                        if first_output + i < outputs and first_input + j < inputs:
                            dweight[first_output + i, first_input + j] += sum_lanes(load(sums, i, j))
