"""Converts forecasts to the data frames of pandas and polars."""

from typing import TYPE_CHECKING

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.sources.times.periods import as_numbers, period_frequency, period_starts

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_MIN_ROWS_FOR_THREADS = 100_000  # waking them would cost a small forecast more than the conversion does


def to_pandas(forecasts: pa.Table) -> "pd.DataFrame":
    """Convert the forecasts. Periods are periods, whether or not pandas has registered their type with Arrow."""
    import pandas as pd

    frame = forecasts.to_pandas(use_threads=len(forecasts) >= _MIN_ROWS_FOR_THREADS)
    for field in forecasts.schema:
        frequency = period_frequency(field)
        if frequency and pa.types.is_integer(field.type):
            frame[field.name] = pd.PeriodIndex.from_ordinals(frame[field.name], freq=frequency)
    return frame


def to_polars(forecasts: pa.Table) -> "pl.DataFrame":
    """Convert the forecasts. polars has no periods, so each becomes its start."""
    try:
        import polars as pl
    except ModuleNotFoundError:
        raise InputError("This needs the package polars. Run `pip install 'raypipe[polars]'`.") from None
    for position, field in enumerate(forecasts.schema):
        frequency = period_frequency(field)
        if frequency:
            starts = period_starts(as_numbers(forecasts[position].combine_chunks()).to_numpy(), frequency)
            forecasts = forecasts.set_column(position, field.name, pa.array(starts, pa.timestamp("us")))
    return pl.DataFrame(forecasts)
