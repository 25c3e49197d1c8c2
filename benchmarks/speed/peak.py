"""How much of the machine's arithmetic a training speed uses."""

import timeit
from functools import cache, partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from workload import BATCH

SIZE, REPEATS = 2048, 10


@cache
def peak_operations() -> float:
    """The floating-point operations a second of the fastest large matrix product, in torch or NumPy, on all cores."""
    matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    tensor = torch.from_numpy(matrix)
    products = partial(np.matmul, matrix, matrix), partial(torch.matmul, tensor, tensor)
    return 2 * SIZE**3 / min(min(timeit.repeat(each, number=1, repeat=REPEATS)) for each in products)


def operations_per_window(model, data_set) -> float:
    """Count the operations of the matrix products in a stock model's forward and backward pass."""
    inputs, _ = next(iter(data_set.to_dataloader(batch_size=BATCH)))
    # oneDNN's LSTM is a single operation, whose products the counter does not see.
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        model(inputs)["prediction"].sum().backward()
    return counter.get_total_flops() / BATCH


def describe_share(windows_per_second: float, operations: float) -> str:
    bound = peak_operations() / operations
    return (
        f"{windows_per_second / bound:.0%} of the peak of {peak_operations() / 1e9:.0f} GFLOPS, "
        f"which allows {bound:,.0f} windows/s at {operations / 1e6:.1f} MFLOP each"
    )
