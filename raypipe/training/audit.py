"""The audit records which windows were trained on. Its files are pending until a checkpoint includes their steps."""

import math
import re
from functools import cached_property

import numpy as np
import pyarrow as pa

from raypipe.dataset.cache import Cache, Manifest
from raypipe.dataset.packing import Arrays, from_bytes, unpack
from raypipe.job.data import DataSettings, unclaimed_name
from raypipe.sources.id_types import restore_type, times_of_steps
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet, write_parquet
from raypipe.storage.run_folder import RunFolder
from raypipe.windows.cut_table import ROW_BITS

_MAX_BUFFERED_WINDOWS = 1_000_000


class Audit:
    """Collects the windows that one rank trains on, and writes them as parquet."""

    def __init__(
        self,
        folder: RunFolder,
        rank: int,
        data: DataSettings,
        id_key: str,
        cache: Cache,
        manifest: Manifest,
        id_types: pa.Schema,
    ) -> None:
        self.folder = folder.pending_audit
        self.rank = rank
        self.data = data
        self.id_key = id_key  # names the array of a batch that has each window's series number or row number
        self.cache = cache
        self.manifest = manifest
        self.id_types = id_types
        self._ids_as_text = {"series": self._series_ids, "row": self._row_ids}[id_key]
        self._buffer: list[np.ndarray] = []  # [(epoch, step, series or row, origin), window]
        self._buffered_windows = 0

    @cached_property
    def _series_table(self) -> pa.Table:
        return read_parquet(self.cache.series_file)

    def _series_ids(self, numbers: np.ndarray) -> pa.Table:
        ids = self.data.group_ids
        labels = self._series_table.select([f"label:{name}" for name in ids])
        return labels.rename_columns(ids).take(numbers)

    def _row_ids(self, numbers: np.ndarray) -> pa.Table:
        """Look up the ids of a table's rows. They are stored in the blocks, since each row may have its own."""
        order = np.argsort(numbers)
        block_of_row, index_in_block = np.divmod(numbers[order], 1 << ROW_BITS)
        ids_by_block = []
        for block_number in np.unique(block_of_row):
            block = unpack(self.cache.block(self.manifest.blocks[block_number].name))
            block_ids = from_bytes(block["ids"].tobytes())
            ids_by_block.append(block_ids.take(index_in_block[block_of_row == block_number]))
        return pa.concat_tables(ids_by_block).take(np.argsort(order))

    def add(self, epoch: int, step: int, batch: Arrays) -> None:
        """Record the windows of one step's batch. Padding, which has a negative number, is left out."""
        numbers = batch[self.id_key]  # [window]
        columns = np.stack(np.broadcast_arrays(epoch, step, numbers, batch["origin"]))  # [4, window]
        self._buffer.append(columns[:, numbers >= 0])
        self._buffered_windows += columns.shape[1]
        if self._buffered_windows >= _MAX_BUFFERED_WINDOWS:
            self.flush()

    def flush(self) -> None:
        """Write the windows that were recorded since the last flush to a new pending file."""
        if not self._buffer:
            return
        epochs, steps, numbers, origins = np.concatenate(self._buffer, axis=1)  # each is [window]
        self._buffer = []
        self._buffered_windows = 0
        if len(steps) == 0:
            return
        ids = self.data.group_ids
        training_columns = {"epoch": epochs, "step": steps, "rank": np.full(len(steps), self.rank)}
        columns = {unclaimed_name(name, ids): values for name, values in training_columns.items()}
        if ids:
            labels = self._ids_as_text(numbers)
            columns |= {name: restore_type(labels[name], self.id_types.field(name)) for name in ids}
        if self.data.time_column in self.id_types.names:
            field = self.id_types.field(self.data.time_column)
            columns[unclaimed_name("origin", ids)] = times_of_steps(self.manifest.grid, origins, field)
        file = self.folder / f"steps-{steps[0]:010d}-{steps[-1]:010d}-rank-{self.rank:04d}.parquet"
        write_parquet(pa.table(columns), file, durable=True)


def _last_step(file: Location) -> float:
    """Read the last step of an audit file from its name. Any other file gives NaN, which fails every comparison."""
    match = re.match(r"steps-\d+-(\d+)-", file.name)
    return int(match[1]) if match else math.nan


def publish_audit(folder: RunFolder, saved_step: int) -> None:
    """Move into the audit the pending files whose steps are in the checkpoint of `saved_step`.

    No file has steps from both before and after a checkpoint.
    """
    for file in folder.pending_audit.children():
        if _last_step(file) <= saved_step:
            folder.audit.make_folder()
            file.move_to(folder.audit / file.name)


def rewind_audit(folder: RunFolder, saved_step: int) -> None:
    """Make the audit match the checkpoint that training resumes from, by removing the records of later steps."""
    publish_audit(folder, saved_step)
    folder.pending_audit.remove()
    for file in folder.audit.children():
        if _last_step(file) > saved_step:
            file.remove()
