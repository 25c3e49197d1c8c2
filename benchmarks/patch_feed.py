"""Windows of 1,024 points through Ray Data, and from a plain loop: python benchmarks/patch_feed.py"""

import statistics
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from examples import ROOT, make_data

import raypipe
from raypipe.cluster.connect import connect
from raypipe.cluster.data.blocks import hold_blocks
from raypipe.cluster.data.windowing import stream_on_ray, task_bytes
from raypipe.commands.prepare import check_source
from raypipe.dataset.cache import Cache
from raypipe.models.kind import kind_of
from raypipe.models.tensors import as_tensors
from raypipe.windows.stream import BatchStream

PATCHES, PATCH, HORIZON, BATCH = 31, 32, 32, 64
SECONDS = 4


def plain_window(points: np.ndarray, whole: bool) -> tuple[torch.Tensor, torch.Tensor]:
    def normalised(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return (values - seen.mean()) / deviation if (deviation := seen.std()) else np.zeros_like(values)

    points, patches, targets = normalised(points, points) if whole else points, [], []
    for end in range(PATCH, PATCHES * PATCH + 1, PATCH):
        both = (
            points[end - PATCH : end + HORIZON]
            if whole
            else normalised(points[end - PATCH : end + HORIZON], points[:end])
        )
        patches.append(both[:PATCH])
        targets.append(both[PATCH:])
    return torch.tensor(np.array(patches), dtype=torch.float32), torch.tensor(np.array(targets), dtype=torch.float32)


def pace(next_batch) -> float:
    began, batches = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        next_batch()
        batches += 1
    return batches * BATCH / (time.perf_counter() - began)


def feed_paces(feeds: list[BatchStream]) -> list[float]:
    """After a first stretch, in which the streams start."""
    turns = cycle(feeds)
    for feed in feeds:
        feed.peek()
    paces = [pace(lambda: as_tensors(next(turns).next_batch())) for _ in range(4)]
    for feed in feeds:
        feed.close()
    return paces[1:]


def compare(job: raypipe.Job, series: list[np.ndarray]) -> None:
    random, whole, width = np.random.default_rng(0), job.model.statistics == "window", PATCHES * PATCH + HORIZON

    def plain_batch() -> list[torch.Tensor]:
        chosen = (series[number] for number in random.integers(len(series), size=BATCH))
        windows = [
            plain_window(each[(at := random.integers(len(each) - width)) : at + width], whole) for each in chosen
        ]
        return [torch.stack(each) for each in zip(*windows, strict=True)]

    cache = Cache.of(job, check_source(job))
    schedule = kind_of(job).schedule(cache.manifest(), task_bytes=task_bytes())
    blocks = hold_blocks(cache, cache.manifest(), 10**9)
    plain = [pace(plain_batch) for _ in range(3)]
    print(f"statistics: {job.model.statistics}: the loop gives {np.round(plain)} windows/s")
    for streams in (1, 2):
        ours = feed_paces(
            [stream_on_ray(schedule, schedule.tasks(100_000 * number), blocks) for number in range(streams)]
        )
        print(f"  {streams} streams: {np.round(ours)}, {statistics.median(ours) / statistics.median(plain):.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_data.write_sensors(data := Path(name, "data"), files=20, columns=20, longest=20_000)
        overrides = [f"storage={name}", f"data.path={data}", "train.max_steps=1000000", "validation.length=0"]
        jobs = [
            raypipe.Job.load(ROOT / "jobs/patch.yaml", [*overrides, f"model.statistics={each}"])
            for each in ("past", "window")
        ]
        columns = [
            each.dropna().to_numpy(float) for file in data.iterdir() for _, each in pd.read_parquet(file).items()
        ]
        with connect(jobs[0]):
            raypipe.prepare(jobs[0])
            for job in jobs:
                compare(job, columns)
