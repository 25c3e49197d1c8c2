"""Reads a column of the sample as times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.job.data import DataSettings
from raypipe.sources.convert import Converter
from raypipe.sources.time_survey import clock_of
from raypipe.sources.times.choice import decide_time_parser
from raypipe.sources.times.parser import TimeParser, is_date_or_timestamp


@dataclass(frozen=True)
class SampleTimes:
    """Holds a column of the sample as integers or microseconds, and how it was read."""

    times: pd.Series  # without the rows that have none
    parser: TimeParser
    is_integer: bool
    zone: str | None


def parse_sample_times(column: pd.Series, data: DataSettings, origin: str) -> SampleTimes:
    """Read a column as the time, by the job's settings so far. `origin` names the file in errors."""
    column = column.dropna()
    name = str(column.name)
    stored = pa.chunked_array(pa.array(column)).combine_chunks()
    data = data.model_copy(update={"time": name})
    parser = decide_time_parser(data, [] if is_date_or_timestamp(stored.type) else [(origin, stored)], ())
    parsed = parser.read(stored, origin)
    times = Converter(pa.record_batch({name: parsed}), origin, data.reading_version).times(name, exact=False)
    is_given = np.asarray(times.is_valid())
    return SampleTimes(pd.Series(times.drop_null().to_numpy(), column.index[is_given]), parser, *clock_of(parsed.type))
