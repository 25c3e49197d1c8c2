"""A simulation of the plan for 10 billion windows on 256 ranks: python benchmarks/plan_scale.py"""

import time
import tracemalloc

import numpy as np

from raypipe.windows.plan import Plan

WINDOWS, RANKS, BLOCKS = 10**10, 256, 1 << 17
BLOCK_BYTES = 28 * WINDOWS / BLOCKS  # the benchmarks' columns, at stride 1


def block_counts() -> np.ndarray:
    """Blocks hold whole series of 2,000 windows, so their sizes vary as those of hash ranges do."""
    return 2000 * np.random.default_rng(0).multinomial(WINDOWS // 2000, np.full(BLOCKS, 1 / BLOCKS))


def find_steps(counts: np.ndarray, batch: int) -> tuple[float, int]:
    """The longest time and the most memory to find a rank's share of a step, each time from a new plan."""
    random, longest = np.random.default_rng(1), 0.0
    tracemalloc.start()
    for _ in range(30):
        began, plan = time.perf_counter(), Plan(counts.copy(), batch, seed=0)
        step = int(random.integers(10 * plan.steps_per_epoch))
        plan.shares(range(step, step + 1), int(random.integers(RANKS)), RANKS)
        longest = max(longest, time.perf_counter() - began)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return longest, peak


def bytes_a_window(counts: np.ndarray, batch: int) -> float:
    """A rank fetches a block once a visit."""
    windows = Plan(counts, batch, seed=0).shares(range(1000, 6000), rank=100, ranks=RANKS)
    return len(np.unique(windows.block)) * BLOCK_BYTES / len(windows.block)


if __name__ == "__main__":
    counts = block_counts()
    for batch in (RANKS * 32, RANKS * 256):
        seconds, peak = find_steps(counts, batch)
        fetched = bytes_a_window(counts, batch)
        print(f"batch {batch}: {seconds * 1000:.0f} ms, {peak / 1e6:.0f} MB, {fetched:,.0f} bytes fetched a window")
