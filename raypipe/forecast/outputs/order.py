"""Puts the tasks' forecasts in the order of their ids. Memory follows the series, and not the rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text import values_type
from raypipe.storage.batch_files import read_batch, write_batches
from raypipe.storage.frames import TYPE_FOR_VIEW
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet

ROWS_PER_PIECE = 1 << 19


def sort_order(keys: pa.Table) -> np.ndarray:
    """The rows' numbers in the order of all columns. Categories sort by their values, and missing values come last."""
    types = [TYPE_FOR_VIEW.get(dtype, dtype) for dtype in map(values_type, keys.schema.types)]
    columns = [column.cast(dtype) for column, dtype in zip(keys.columns, types, strict=True)]
    plain = pa.table(columns, names=[str(number) for number in range(len(columns))])
    return np.asarray(pc.sort_indices(plain, [(name, "ascending") for name in plain.column_names]), np.int64)


def sorted_by_ids(rows: pa.Table, ids: list[str]) -> pa.Table:
    """Sort rows that are in memory. Those of a series keep their order."""
    return rows.take(sort_order(rows.select(ids))) if ids else rows


def sorted_by_series(parts: list[Location], ids: list[str], horizon: int, scratch: Location) -> Iterator[pa.Table]:
    """Yield the rows of these files in pieces, by ids and then by step.

    In a file, the `horizon` rows of a series follow each other. Each file is dealt out to the pieces in `scratch`.
    """
    keys = [table.select(ids).take(np.arange(0, len(table), horizon)) for table in map(read_parquet, parts)]
    ranks = np.argsort(sort_order(pa.concat_tables(keys)))  # [series]
    ranks_by_part = np.split(ranks, np.cumsum([len(table) for table in keys])[:-1])
    series_per_piece = max(ROWS_PER_PIECE // horizon, 1)
    piece_count = -(-len(ranks) // series_per_piece)
    dealt_files = [scratch / str(number) for number in range(len(parts))]
    for part, part_ranks, dealt in zip(parts, ranks_by_part, dealt_files, strict=True):
        table, row_ranks = read_parquet(part), part_ranks.repeat(horizon)
        write_batches(table.add_column(0, "", [row_ranks]), row_ranks // series_per_piece, piece_count, dealt)
    for number in range(piece_count):
        piece = pa.Table.from_batches([read_batch(file, number) for file in dealt_files])
        yield piece.remove_column(0).take(np.argsort(piece.column(0).to_numpy(), kind="stable"))
