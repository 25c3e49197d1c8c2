"""How well the order mixes, and how it trains beside a full shuffle: python benchmarks/shuffle.py [mixing|compare]

The mixing is read from the audit of `raypipe train`. The losses come from one plain loop that is given each order
in turn, with the same first weights. It draws docs/images/shuffle.svg.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from generate import write_job, write_sales
from meter import RAYPIPE, measure, summary_of

from raypipe.commands.prepare import check_source
from raypipe.dataset.cache import Cache
from raypipe.dataset.packing import unpack
from raypipe.job import Job
from raypipe.models.kind import kind_of
from raypipe.models.tensors import as_tensors
from raypipe.windows.plan import Windows, locate_in_groups
from raypipe.windows.schedule import ScheduleTask

SERIES, DAYS, BATCH, STEPS = 20_000, 240, 128, 1000
ORDERS = ("raypipe", "full shuffle", "file order")


def mixing(job_file: Path) -> None:
    steps, run = int(0.05 * SERIES * (DAYS - 7 - 34) / BATCH), job_file.parent / "runs/job"
    measure([*RAYPIPE, "train", job_file, f"train.max_steps={steps}", "train.audit=true"])
    summary, audit = summary_of(run), pd.read_parquet(run / "audit")
    series, part = audit["store"] + audit["product"], summary["windows_seen"] / summary["windows_per_epoch"]
    print(
        f"{part:.2%} of an epoch meets {series.nunique() / SERIES:.2%} "
        f"of the series; {series.groupby(audit.step).nunique().mean():.1f} series a batch; "
        f"{summary['spilled_bytes'] / 1e6:.0f} MB spilled",
        flush=True,
    )


def losses(job_file: Path, order: str, seed: int) -> tuple[list[float], float]:
    """Each step's loss, and the validation loss after the last."""
    torch.set_num_threads(1)
    job = Job.load(job_file, [f"train.seed={seed}"])
    prepared = Cache.of(job, check_source(job))
    manifest = prepared.manifest()
    schedule, get_block = (
        kind_of(job).schedule(manifest),
        cache(lambda n: unpack(prepared.block(manifest.blocks[n].name))),
    )
    if order == "raypipe":
        windows = schedule.plan.shares(range(STEPS), 0, 1)
    else:
        chosen = np.random.default_rng(seed).choice(schedule.plan.windows_per_epoch, STEPS * BATCH, replace=False)
        windows = Windows(*locate_in_groups(schedule.plan.counts, chosen))
    arrays = schedule.cutter.cut(windows, "training", get_block)
    if order == "file order":  # the same windows as the full shuffle's, a file at a time
        stores = pd.read_parquet(prepared.series_file.path)["label:store"].str.removeprefix("store-").astype(int)
        by_file = np.argsort(stores.to_numpy()[arrays["series"]], kind="stable")
        arrays = {name: values[by_file] for name, values in arrays.items()}

    torch.manual_seed(seed)
    network = kind_of(job).network(prepared.encoders())
    optimizer = torch.optim.Adam(network.parameters(), job.train.learning_rate, fused=True)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def totals(arrays: dict, first: int, size: int) -> torch.Tensor:
        batch = as_tensors({name: values[first : first + size] for name, values in arrays.items()})
        return network.totals(batch)

    curve = []
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss := torch.div(*totals(arrays, step * BATCH, BATCH))).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), job.train.gradient_clip_val)
        optimizer.step()
        cosine.step()
        curve.append(loss.item())
    network.eval()
    held_out = schedule.cut(ScheduleTask("validation", 0, SERIES), get_block)
    with torch.no_grad():
        return curve, torch.div(*sum(totals(held_out, first, 500) for first in range(0, SERIES, 500))).item()


def compare(job_file: Path, seeds: int = 3) -> None:
    trials = [(order, seed) for order in ORDERS for seed in range(seeds)]
    with ProcessPoolExecutor(2) as pool:
        results = dict(zip(trials, pool.map(partial(losses, job_file), *zip(*trials, strict=True)), strict=True))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for order in ORDERS:
        final = [results[order, seed][1] for seed in range(seeds)]
        print(f"{order:13} validation loss {np.mean(final):.4f}, by seed {np.round(final, 4).tolist()}")
        curve = np.reshape(results[order, 0][0], (-1, 5)).mean(axis=1)
        axes.plot(np.arange(5, STEPS + 1, 5), curve, label=f"{order} (validation {np.mean(final):.2f})", linewidth=1)
    axes.set(xlabel="Step", ylabel="Training loss, mean of 5 steps", ylim=(0, None))
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/shuffle.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_sales((folder := Path(name)) / "data", SERIES, DAYS)
        job_file = write_job(folder, scale={"object_store_memory": "80MB"})
        measure([*RAYPIPE, "prepare", job_file])
        for part in sys.argv[1:] or ("mixing", "compare"):
            {"mixing": mixing, "compare": compare}[part](job_file)
