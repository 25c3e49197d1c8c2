"""Scratch files of rows, from which any one record batch can be read by itself."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from raypipe.storage import Location


def write_batches(rows: pa.Table, batch_of_row: np.ndarray, batches: int, file: Location) -> None:
    narrow = batch_of_row.astype(np.min_scalar_type(batches))  # which sorts in linear time
    (ordered,) = rows.take(np.argsort(narrow, kind="stable")).combine_chunks().to_batches()
    sizes, sink = np.bincount(batch_of_row, minlength=batches), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(sink, rows.schema, options=options) as writer:
        for end, size in zip(np.cumsum(sizes), sizes, strict=True):
            writer.write_batch(ordered.slice(end - size, size))
    file.write(sink.getvalue())


def read_batch(file: Location, number: int) -> pa.RecordBatch:
    with file.open() as opened:
        return pa.ipc.open_file(opened, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(number)


def in_tables(pieces: Iterable[pa.Table], most_rows: int) -> Iterator[pa.Table]:
    """The pieces, joined as far as they stay within `most_rows`. No table is empty."""
    held: list[pa.Table] = []
    rows = 0
    for piece in filter(len, pieces):
        if rows and rows + len(piece) > most_rows:
            yield pa.concat_tables(held)
            held, rows = [], 0
        held.append(piece)
        rows += len(piece)
    if rows:
        yield pa.concat_tables(held)
