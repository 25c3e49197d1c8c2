"""The wide layout, in which a column is a series, turned into the long one as it is read."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raypipe.data.columns import matching, needed_columns, unfit
from raypipe.data.convert import Converter
from raypipe.data.formats import Contents
from raypipe.data.parts import Part
from raypipe.errors import InputError, suggest
from raypipe.job_data import SERIES_ID, DataSettings


def series_bands(contents: Contents, data: DataSettings, origin: str) -> list[dict[str, str]]:
    """A file need not have all series."""
    schema, counts, bands = contents.schema, Counter(contents.schema.names), defaultdict(dict)  # type: ignore[var-annotated]
    for column in matching(schema, data.targets, set(needed_columns(data)), origin, "target"):
        if counts[column] > 1:
            raise InputError(f"{origin} has two columns called {column!r}. Rename one.")
        if counts[column] and unfit(kind := schema.field(column).type, "target"):
            as_time = ", or name it in data.time" if data.time is None else ""
            raise InputError(
                f"The column {column!r} in {origin} is {kind}, and in layout: wide it would be a series. "
                f"List the series' columns in data.target{as_time}."
            )
        if counts[column]:
            bands[contents.bands.get(column, column)][column] = column
    return list(bands.values())


def long_schema(schema: pa.Schema, data: DataSettings) -> pa.Schema:
    made = {SERIES_ID: pa.string(), data.target_column: pa.float64()}
    made |= {} if data.time else {data.time_column: pa.int64()}
    return pa.schema([*(each for each in schema if each.name not in made), *made.items()])


def with_ids(parts: list[Part], data: DataSettings, columns_there: list[str]) -> list[Part]:
    """Without a time column to join them, columns of one name in several files get the file's name too."""
    counts = Counter(column for part in parts for column in part.series)
    for column in data.targets:
        if not counts[column] and not set("*?") & set(column):
            advice = suggest(column, columns_there, "columns of the first file")
            raise InputError(f"No file has the column {column!r}, which data.target names. {advice}")
    if not counts:
        raise InputError("The files have no column that could be a series. Check data.target and data.layout.")
    base = len(os.path.commonpath([str(part.location.parent).replace("://", "/") for part in parts]).rstrip("/")) + 1

    def named(part: Part) -> Part:
        file = str(part.location).replace("://", "/")[base:]
        bands = [{each: f"{file}:{each}" if counts[each] > 1 else each for each in band} for band in part.bands]
        return part if data.time else replace(part, bands=bands)

    return [named(part) for part in parts if part.bands]


def as_trained(part: Part, trained_ids: set[str], weight: str | None) -> Part:
    """For a forecast, which may get only some of the files. It needs no weight, which is still no series."""
    folders = str(part.location).split("/")
    files = ["/".join(folders[first:]) for first in range(len(folders))]

    def trained_id(column: str, own: str) -> str:
        return next((name for file in files if (name := f"{file}:{column}") in trained_ids), own)

    bands = [
        {column: trained_id(column, own) for column, own in band.items() if column != weight} for band in part.bands
    ]
    return replace(part, bands=list(filter(None, bands)))


def melted(batches: Iterable[pa.RecordBatch], part: Part, data: DataSettings) -> Iterator[pa.RecordBatch]:
    """Empty cells are dropped, unless their rows may hold the known inputs of a horizon."""
    series, shared = part.series, needed_columns(data)
    ids, filled = pa.array(series.values(), pa.string()), np.zeros(len(series), np.int64)
    for batch in batches:
        converter = Converter(batch, part.location.shown())
        values = np.stack([converter.numbers(column) for column in series])
        kept = ~np.isnan(values) | bool(data.time and data.known_columns)
        column, row = np.nonzero(kept)
        columns = {name: batch.column(name).take(row) for name in shared}
        columns[SERIES_ID] = pa.DictionaryArray.from_arrays(column.astype(np.int32), ids)
        columns[data.target_column] = values[kept]
        if not data.time:
            counts = kept.sum(axis=1)
            columns[data.time_column] = np.arange(len(row)) + (filled - (np.cumsum(counts) - counts))[column]
            filled += counts
        yield pa.record_batch(columns)
