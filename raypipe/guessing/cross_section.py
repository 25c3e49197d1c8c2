"""Checks the guessed ids against the rows that all of large data has for a few times.

The two ends of the data may show different items of different stores, so that the item alone seems to be the id.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.guessing.clues import ID_WORDS, has_any_word, has_only_integers
from raypipe.guessing.sample import Sample
from raypipe.guessing.structure import Structure
from raypipe.job.data import DataSettings
from raypipe.sources.columns import assign_use
from raypipe.sources.file_survey import OpenedFile
from raypipe.sources.findings import Findings
from raypipe.sources.formats import TEXT_FORMATS, CsvHints
from raypipe.sources.listing import DataFile
from raypipe.sources.partitions import find_partitions
from raypipe.sources.text import decode_dictionary
from raypipe.sources.tidy import stored_batches

_MAX_FILES = 64
_MAX_ROWS_SCANNED = 30_000_000
_MAX_ROWS_OF_TEXT_SCANNED = 3_000_000
_MAX_ROWS_KEPT = 500_000
_MAX_CANDIDATES = 12
_ROWS_PER_BATCH = 1 << 16
_TIMES_KEPT = 3


def complete_ids(files: list[DataFile], sample: Sample, structure: Structure, data: DataSettings) -> list[str]:
    """Add to the ids each column that is constant within the sample's series, but tells other series apart."""
    frame, ids = sample.frame, list(structure.ids)
    others = [name for name in frame if name not in (structure.time, *ids)]
    others = [name for name in others if name not in sample.numeric_columns() or has_only_integers(frame[name])]
    value_counts = frame.groupby(ids, dropna=False)[others].nunique().max() if ids else frame[others].nunique()
    candidates = sorted(
        (name for name in others if value_counts[name] == 1), key=lambda name: not has_any_word(name, ID_WORDS)
    )
    candidates = candidates[:_MAX_CANDIDATES]
    time_columns = structure.time_parts or [str(structure.time)]
    if not candidates:
        return ids
    rows = pd.concat(_read_cross_section(files, data, time_columns, ids + candidates))

    def count_distinct(names: list[str]) -> int:
        return len(rows[[*time_columns, *names]].drop_duplicates())

    while candidates:
        best = max(candidates, key=lambda name: count_distinct([*ids, name]))
        if count_distinct([*ids, best]) == count_distinct(ids):
            break
        ids.append(best)
        candidates.remove(best)
    return [name for name in frame if name in ids]


def _read_cross_section(
    files: list[DataFile], data: DataSettings, time_columns: list[str], labels: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield, as text, the rows that have one of the times that the first batch ends with."""
    names = [*time_columns, *labels]
    yield pd.DataFrame(columns=names, dtype=str)
    wanted: dict[str, pa.Array] = {}
    kept = 0
    for batch in _scan(files, data, time_columns, labels):
        times = {name: decode_dictionary(batch[name]) for name in time_columns}
        wanted = wanted or {name: column[-_TIMES_KEPT:] for name, column in times.items()}
        if any(column.type != wanted[name].type for name, column in times.items()):
            continue
        rows = batch.filter(reduce(pc.and_, (pc.is_in(column, wanted[name]) for name, column in times.items())))
        yield pd.DataFrame({name: rows[name].to_pandas().astype(str) for name in names})
        kept += len(rows)
        if kept > _MAX_ROWS_KEPT:
            return


def _scan(
    files: list[DataFile], data: DataSettings, time_columns: list[str], labels: list[str]
) -> Iterator[pa.RecordBatch]:
    """Read these columns of some evenly spread files, each from its start and as far as its share of the limit."""
    files = [files[index] for index in np.unique(np.linspace(0, len(files) - 1, _MAX_FILES).astype(int))]
    uses = assign_use(time_columns, "as_stored") | assign_use(labels, "label")
    hints = CsvHints.of(data, list(uses))
    for file, partition in zip(files, find_partitions(files, uses, ()), strict=True):
        opened = OpenedFile.of(file, hints, uses)
        if opened is None or not {*opened.schema.names, *partition}.issuperset(uses):
            continue
        part = opened.survey(data, uses, dict.fromkeys(uses, "filters"), partition).part
        rows_left = (_MAX_ROWS_OF_TEXT_SCANNED if file.format in TEXT_FORMATS else _MAX_ROWS_SCANNED) // len(files)
        for batch in stored_batches(part, uses, hints, _ROWS_PER_BATCH, Findings()):
            yield batch
            rows_left -= len(batch)
            if rows_left <= 0:
                break
