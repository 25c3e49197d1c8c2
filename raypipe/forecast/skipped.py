"""Tells the user which series got no forecast, as a table and in words."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from raypipe.dataset.series import format_series_key
from raypipe.job.data import unclaimed_name
from raypipe.storage.spreadsheet_csv import csv_file

_MAX_NAMED_SERIES = 5  # for each reason


def skipped_series_table(skipped: pa.Table) -> pa.Table:
    """Turn `ForecastSummary.skipped` into the user's table: the id columns by their own names, and no hash."""
    label_columns = skipped.column_names[1:-2]  # these lie between `hash`, and `reason` and `supply`
    ids = [name.removeprefix("label:") for name in label_columns]
    names = [*ids, unclaimed_name("reason", ids), unclaimed_name("supply", ids)]
    return skipped.drop_columns("hash").rename_columns(names)


def skipped_series_csv(skipped: pa.Table) -> bytes:
    """Make the content of `_skipped.csv` from `ForecastSummary.skipped`."""
    table = skipped_series_table(skipped)
    columns = [column.to_pylist() for column in table.columns]
    return csv_file(table.column_names, zip(*columns, strict=True))


def describe_skipped(skipped: pa.Table) -> Iterator[str]:
    """Explain the skipped series in two lines for each reason: which series have it, and what the first one needs."""
    reasons = skipped["reason"].to_numpy()
    for reason, count in Counter(reasons).most_common():
        rows = np.flatnonzero(reasons == reason)[:_MAX_NAMED_SERIES]
        names = [format_series_key(skipped, row) for row in rows]
        if count > _MAX_NAMED_SERIES:
            names.append("...")
        yield f"  {count:,} with {reason}: {', '.join(names)}"
        subject = "The first" if count > 1 else "It"
        yield f"    {subject} needs {skipped['supply'][rows[0]]}."
