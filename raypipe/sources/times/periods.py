"""Reads and writes pandas' Period columns. A file stores each period as its number, and raypipe uses its start."""

import json

import numpy as np
import pyarrow as pa

_EXTENSION_NAME = "pandas.period"


def period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a Period column, such as M. It is None for any other column.

    Arrow gives such a column an extension type once pandas has registered that, and until then integers with metadata.
    """
    if getattr(field.type, "extension_name", None) == _EXTENSION_NAME:
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == _EXTENSION_NAME.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def as_numbers(column: pa.Array) -> pa.Array:
    """Return a Period column as the integers that it stores, and any other column as it is."""
    return column.storage if getattr(column.type, "extension_name", None) == _EXTENSION_NAME else column


def period_starts(numbers: np.ndarray, frequency: str) -> np.ndarray:
    """Convert the numbers of periods to the wall times at which they begin."""
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(numbers, freq=frequency)
    return np.asarray(periods.start_time.as_unit("us").asi8)


def start_of_period(text: str, frequency: str) -> str:
    """Turn a period as pandas writes it, such as 2024-01 or 2024Q1, into its start. Raises ValueError if it is none."""
    import pandas as pd

    return str(pd.Period(text, frequency).start_time.isoformat())


def to_periods(wall_times: np.ndarray, is_null: np.ndarray, frequency: str) -> pa.Array:
    """Convert wall times to the Period column that they lie in."""
    import pandas as pd

    times = pd.Series(wall_times.astype("M8[us]")).mask(is_null)
    return pa.array(times.dt.to_period(frequency))
