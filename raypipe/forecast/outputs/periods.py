"""pandas' Period columns, for the formats that have no such type."""

import numpy as np
import pyarrow as pa

from raypipe.sources.times.periods import as_numbers, period_starts, to_periods


def starts_of(periods: pa.ChunkedArray, frequency: str) -> pa.Array:
    """Convert periods to the times at which they begin."""
    numbers = as_numbers(periods.combine_chunks())
    starts = period_starts(numbers.fill_null(0).to_numpy(), frequency)
    return pa.array(starts, pa.timestamp("us"), mask=np.asarray(numbers.is_null()))


def periods_of(starts: pa.ChunkedArray, frequency: str) -> pa.Array:
    """Undo `starts_of`."""
    wall_times = starts.cast(pa.timestamp("us")).cast(pa.int64()).fill_null(0).to_numpy()
    return to_periods(wall_times, np.asarray(starts.is_null()), frequency)
