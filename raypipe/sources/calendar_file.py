"""Reads `data.calendar_path`, the file that lists the future times of `data.frequency: observed`."""

import numpy as np
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.job.values import as_list
from raypipe.sources.columns import MissingColumn
from raypipe.sources.findings import Findings
from raypipe.sources.inspection import inspect_table
from raypipe.sources.source import Source

_ROWS_PER_BATCH = 1 << 16


def read_planned_times(main: Source) -> np.ndarray | None:
    """Return the sorted, distinct times of the job's calendar file, or None if it has none."""
    path = main.data.calendar_path
    if path is None:
        return None
    try:
        source = inspect_table(main, main.formats, path=path, time=main.data.time, null_ids="drop")
    except MissingColumn as error:
        names = " and ".join(map(repr, as_list(main.data.time)))
        raise InputError(
            f"{error.origin}, which data.calendar_path names, needs its times in {names}, as the data has them. "
            "Rename the column."
        ) from None
    times = np.empty(0, np.int64)
    for _, rows in source.reader.batches(source.parts, _ROWS_PER_BATCH, Findings()):
        times = np.union1d(times, pc.unique(rows.times(source.data.time_column)).to_numpy())
    return times
