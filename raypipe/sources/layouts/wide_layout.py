"""Melts the wide layout, in which a column is a series, to the long layout as it is read."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raypipe.errors import InputError, suggest
from raypipe.job.data import SERIES_ID, DataSettings
from raypipe.sources.column_names import fold_name, match_renamed_columns
from raypipe.sources.columns import is_pattern
from raypipe.sources.convert import Converter
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings
from raypipe.storage.location import Location


def assign_series_ids(
    parts: list[Part], data: DataSettings, first_columns: Sequence[str], findings: Findings
) -> list[Part]:
    """Keep the parts that have value columns, and in the wide layout settle the series id of each column."""
    files_per_column = Counter(column for part in parts for column in part.series)
    for column in data.targets:
        if not files_per_column[column] and not is_pattern(column):
            advice = suggest(column, first_columns, "columns of the first file")
            raise InputError(f"No file has the column {column!r}, which data.target names. {advice}")
    if not files_per_column:
        raise InputError("The files have no column that could be a series. Check data.target and data.layout.")

    common_folder = os.path.commonpath([_plain_path(part.location.parent) for part in parts]).rstrip("/")
    parts = [part for part in parts if part.bands]
    if data.layout == "rows":
        return parts
    if data.time:
        return _merge_similar_names(parts, findings)
    return [_prefix_repeated_names(part, files_per_column, common_folder) for part in parts]


def _plain_path(location: Location) -> str:
    return str(location).replace("://", "/")


def _prefix_repeated_names(part: Part, files_per_column: Counter[str], common_folder: str) -> Part:
    """Put the file's name before ids that several files have. Without a time column, they cannot be one series."""
    file = _plain_path(part.location)[len(common_folder) + 1 :]

    def series_id(column: str) -> str:
        return f"{file}:{column}" if files_per_column[column] > 1 else column

    return replace(part, bands=[{column: series_id(column) for column in band} for band in part.bands])


def _merge_similar_names(parts: list[Part], findings: Findings) -> list[Part]:
    """Make one series of names that differ only in case or padding, unless some file has both."""
    names = {name for part in parts for name in part.series}
    key_of_name = {name: fold_name(name) for name in names}
    shortest_name_of_key: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        shortest_name_of_key.setdefault(key_of_name[name], name)
    if len(shortest_name_of_key) == len(names):
        return parts

    keys_repeated_in_a_file = set()
    for part in parts:
        key_counts = Counter(key_of_name[name] for name in part.series)
        keys_repeated_in_a_file |= {key for key, count in key_counts.items() if count > 1}
    ids = {
        name: name if key in keys_repeated_in_a_file else shortest_name_of_key[key] for name, key in key_of_name.items()
    }

    merged = []
    for part in parts:
        for name in part.series:
            if ids[name] != name:
                findings.note("renamed_column", column=ids[name], example=repr(name))
        merged.append(replace(part, bands=[{name: ids[name] for name in band} for band in part.bands]))
    return merged


def note_empty_series(parts: list[Part], found: list[pa.Table], findings: Findings) -> None:
    """Note the columns that gave no series. `found` has the keys of the series that were read."""
    empty = {series_id for part in parts for series_id in part.series.values()}
    for keys in found:
        empty.difference_update(keys[f"label:{SERIES_ID}"].to_pylist())
    findings.note("empty_series", len(empty), example=f"such as {min(empty, default='')!r}")


def with_trained_series_ids(part: Part, trained_ids: set[str], weight: str | None) -> Part:
    """Give a part's columns the series ids that they had in training, for a forecast that may get only some files.

    A forecast reads no weight, but the weight's column is still not a series, and is left out.
    """
    path_segments = str(part.location).split("/")
    path_endings = ["/".join(path_segments[first:]) for first in range(len(path_segments))]  # longest first
    renamed = match_renamed_columns(part.series.values(), trained_ids)

    def trained_id(column: str, own_id: str) -> str:
        for file in path_endings:
            prefixed_id = f"{file}:{column}"
            if prefixed_id in trained_ids:
                return prefixed_id
        return renamed.get(own_id, own_id)

    bands = []
    for band in part.bands:
        ids = {column: trained_id(column, own_id) for column, own_id in band.items() if column != weight}
        if ids:
            bands.append(ids)
    return replace(part, bands=bands)


def melt(
    batches: Iterable[pa.RecordBatch], part: Part, data: DataSettings, findings: Findings
) -> Iterator[pa.RecordBatch]:
    """Turn each cell of the series' columns into a row of the long layout.

    Empty cells are dropped, unless their rows may hold the known inputs of a horizon.
    """
    id_of_column = part.series
    ids = pa.array(id_of_column.values(), pa.string())  # [series]
    keeps_empty_cells = bool(data.time and data.known_columns)
    next_positions = np.zeros(len(ids), np.int64)  # [series]: the number of values in earlier batches
    for batch in batches:
        converter = Converter(batch, part.location.shown(), data.reading_version)
        values = np.stack([converter.numbers(column) for column in id_of_column])  # [series, row]
        is_kept = ~np.isnan(values) | keeps_empty_cells  # [series, row]
        series, rows = np.nonzero(is_kept)  # both [kept cell], sorted by series
        findings.note("empty_cell", is_kept.size - len(rows))
        columns = {name: batch.column(name).take(rows) for name in batch.schema.names if name not in id_of_column}
        columns[SERIES_ID] = pa.DictionaryArray.from_arrays(series.astype(np.int32), ids)
        columns[data.target_column] = values[is_kept]
        if not data.time:
            cell_counts = is_kept.sum(axis=1)  # [series]
            first_cells = np.cumsum(cell_counts) - cell_counts  # [series]
            columns[data.time_column] = np.arange(len(rows)) + (next_positions - first_cells)[series]
            next_positions += cell_counts
        yield pa.record_batch(columns)
