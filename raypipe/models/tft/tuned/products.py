"""Kernels of linear layers. `x` is an input, `y` an output, and `dy` the loss's gradient with respect to `y`.

Each kernel keeps a small block of sums in registers while it runs through the values that they add up. A block that
does not fit makes it three times as slow, so its size follows the processor. Where a block reaches past the end of an
axis, it repeats the last index, and those sums are dropped.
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
    GRADIENT_OUTPUTS, GRADIENT_INPUTS, GRADIENT_ROWS = 3, 2, 32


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
def add_weight_gradients(x: Rows, dy: Rows, dweight: Matrix, dbias: Floats) -> None:
    """Add the gradients of a linear layer to `dweight`, [output, input], and to `dbias`, which may be empty.

    The rows are taken `GRADIENT_ROWS` at a time, so that they stay in the CPU's cache.
    """
    last_output, last_input = dweight.shape[0] - 1, dweight.shape[1] - 1
    for start in range(0, len(x), GRADIENT_ROWS):
        rows = range(start, min(start + GRADIENT_ROWS, len(x)))
        for first_output in range(0, last_output + 1, GRADIENT_OUTPUTS):
            for first_input in range(0, last_input + 1, GRADIENT_INPUTS):
                sums = zero_sums()  # [output, input]
                for row in rows:
                    for i in range(GRADIENT_OUTPUTS):
                        gradient = load(dy, row, min(first_output + i, last_output))
                        for j in range(GRADIENT_INPUTS):
                            add_to(sums, i, j, gradient * load(x, row, min(first_input + j, last_input)))
                for i in range(GRADIENT_OUTPUTS):
                    for j in range(GRADIENT_INPUTS):
                        if first_output + i <= last_output and first_input + j <= last_input:
                            dweight[first_output + i, first_input + j] += sum_lanes(load(sums, i, j))
        for output in range(len(dbias)):
            summed = broadcast(0)
            for row in rows:
                summed += load(dy, row, output)
            dbias[output] += sum_lanes(summed)
