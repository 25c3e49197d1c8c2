"""Shuffled rows from a Zarr store, through raypipe and through a DataLoader: python benchmarks/zarr_feed.py"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import zarr
from examples import ROOT, make_data

import raypipe
from raypipe.cluster.connect import connect
from raypipe.cluster.data.blocks import hold_blocks
from raypipe.cluster.data.windowing import stream_on_ray, task_bytes
from raypipe.commands.prepare import check_source
from raypipe.dataset.cache import Cache
from raypipe.models.kind import kind_of
from raypipe.models.tensors import as_tensors

BATCH, SECONDS = 1024, 10


class Records(torch.utils.data.Dataset):
    def __init__(self, store: Path) -> None:
        self.array = zarr.open_array(store, mode="r")

    def __len__(self) -> int:
        return self.array.shape[0]

    def __getitem__(self, row: int) -> np.ndarray:
        return np.array(self.array[row].tolist(), np.float32)


class BatchedRecords(Records):
    """It decodes a chunk once for each batch, not for each row."""

    def __getitems__(self, rows: list[int]) -> list[np.ndarray]:
        return list(np.array(self.array.oindex[rows].tolist(), np.float32))


def loader_pace(records: Records, workers: int) -> float:
    context = "spawn" if workers else None  # zarr's thread does not outlive a fork
    batches = iter(
        torch.utils.data.DataLoader(records, BATCH, True, num_workers=workers, multiprocessing_context=context)
    )
    for _ in range(workers):
        next(batches)
    began, rows = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        rows += sum(len(next(batches)) for _ in range(max(workers, 1)))
    return rows / (time.perf_counter() - began)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_data.write_market_zarr(store := Path(name, "data"), days=100, rows=20_000)
        overrides = [f"storage={name}", f"data.path={store}", "validation.length=0", "train.max_epochs=1"]
        job, began = raypipe.Job.load(ROOT / "jobs/zarr.yaml", overrides), time.perf_counter()
        with connect(job):
            rows, cache = raypipe.prepare(job)["rows"], Cache.of(job, check_source(job))
            schedule = kind_of(job).schedule(cache.manifest(), task_bytes=task_bytes())
            blocks = hold_blocks(cache, cache.manifest(), 10**10)
            with closing(stream_on_ray(schedule, schedule.tasks(0), blocks)) as feed:
                first, streaming = feed.next_batch(), time.perf_counter()
                fed = sum(len(as_tensors(feed.next_batch())["row"]) for _ in range(schedule.last_step - 1))
                ended = time.perf_counter()
        print(f"raypipe: {fed / (ended - streaming):,.0f} rows/s; {rows / (ended - began):,.0f} from the start")
        for records in (Records(store), BatchedRecords(store)):
            for workers in (0, 2):
                print(
                    f"{type(records).__name__}, {workers} workers: {loader_pace(records, workers):,.0f} rows/s",
                    flush=True,
                )
