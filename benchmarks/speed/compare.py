"""raypipe beside its peers: python benchmarks/speed/compare.py [PART ...]

The parts are training-16, training-64, training-128, training-default, feed, forecast and start.
Run it on an idle machine. Each side gets all of its cores, split in each way that could suit it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
from workload import BATCH, HISTORY, HORIZON, IDS, STRETCHES, paces, write_workload

from raypipe.cluster.machine import LOOPBACK_ENVIRONMENT

CORES = len(os.sched_getaffinity(0))
SPLITS = [{"ranks": ranks, "threads": CORES // ranks} for ranks in (1, 2, 4) if ranks <= CORES]
WITH_LOADER = {"ranks": 1, "threads": max(CORES - 1, 1), "loaders": 1}
TRIAL_STEPS, SHORT_RUN, LONG_RUN = 25, 100, 1300


def run(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800, env=os.environ | environment)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def peer(name: str, folder: Path, **arguments: object) -> dict:
    output = run(Path(__file__).with_name("peers.py"), name, json.dumps({"data": str(folder / "data")} | arguments))
    return json.loads([line for line in output.splitlines() if line.startswith("{")][-1])


def train(job: Path, *overrides: str) -> Path:
    run("-m", "raypipe", "train", job, f"name={(name := uuid.uuid4().hex)}", *overrides)
    return job.parent / "runs" / name


def shown(name: str, values: list[float], note: str = "", digits: int = 0) -> float:
    middle, low, high = (f"{each(values):,.{digits}f}" for each in (median, min, max))
    print(f"  {name:62} {middle:>8} ({low} to {high}) {note}", flush=True)
    return median(values)


def timed(work: Callable, *arguments: object, **options: object) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def training(folder: Path, hidden: int, continuous: int = 8) -> None:
    """Find each side's fastest way in short trials. Then time a short and a long run of it, from outside."""
    print(f"Training at hidden size {hidden}, in windows/s", flush=True)
    job, sizes = write_workload(folder, series=1000, days=400), {"hidden": hidden, "continuous": continuous}

    def ours(steps: int, ranks: int, threads: int) -> dict:
        model = f"model.hidden_size={hidden}", f"model.hidden_continuous_size={continuous}"
        scale = f"scale.workers={ranks}", f"scale.cpus_per_worker={threads}"
        trained = train(job, *model, "model.loss_scale=units", f"train.max_steps={steps}", *scale)  # the stock loss
        loss = json.loads((trained / "summary.json").read_text())["best_val_loss"]
        return {"paces": paces(pd.read_csv(trained / "metrics.csv").time.tolist()), "loss": loss}

    peers = {"neuralforecast": SPLITS, "pytorch_forecasting": [*SPLITS, WITH_LOADER]}
    our_ways = {f"raypipe {split}": partial(ours, **split) for split in SPLITS}
    their_ways = {
        f"{name} {split}": partial(peer, name, folder, **sizes, **split) for name in peers for split in peers[name]
    }
    sides = {}
    for ways in (our_ways, their_ways):
        trials = {name: shown(name, way(steps=TRIAL_STEPS)["paces"]) for name, way in ways.items()}
        fastest = max(trials, key=trials.get)
        (short_s, _), (long_s, result) = (timed(ways[fastest], steps=steps) for steps in (SHORT_RUN, LONG_RUN))
        note = f"the commands took {short_s:.1f} and {long_s:.1f} s"
        note += f"; validation loss {result['loss']:.3f}" if "loss" in result else ""
        sides[fastest] = {
            "by its own clock": shown(fastest, result["paces"], note),
            "from outside": (LONG_RUN - SHORT_RUN) * BATCH / (long_s - short_s),
            "whole long run": LONG_RUN * BATCH / long_s,
        }
    table = pd.DataFrame(sides)
    print(table.assign(ratio=table.iloc[:, 0] / table.iloc[:, 1]).round(2).to_string())
    pace = table.loc["from outside"].iloc[0]
    print(f"  From outside, raypipe has {peer('share_of_peak', folder, **sizes, pace=pace)['text']}")


def feed(folder: Path) -> None:
    import raypipe
    from raypipe.cluster.connect import connect
    from raypipe.cluster.data.blocks import hold_blocks
    from raypipe.cluster.data.windowing import stream_on_ray, task_bytes
    from raypipe.commands.prepare import check_source
    from raypipe.dataset.cache import Cache
    from raypipe.models.kind import kind_of
    from raypipe.models.tensors import as_tensors

    print("The feed alone, in windows/s", flush=True)
    job, ours = raypipe.Job.load(write_workload(folder, series=1000, days=400), ["train.max_epochs=1000"]), []
    with connect(job):
        raypipe.prepare(job)
        cache = Cache.of(job, check_source(job))
        schedule = kind_of(job).schedule(cache.manifest(), task_bytes=task_bytes())
        blocks = hold_blocks(cache, cache.manifest(), 10**9)
        for streams in (1, 2):
            with ExitStack() as stack:
                starts = [schedule.plan.steps_per_epoch * 100 * number for number in range(streams)]
                feeds = [
                    stack.enter_context(closing(stream_on_ray(schedule, schedule.tasks(at), blocks))) for at in starts
                ]
                stretches = []
                for _ in range(1 + STRETCHES):
                    began = time.perf_counter()
                    batches = (as_tensors(feeds[number % streams].next_batch()) for number in range(200_000 // BATCH))
                    stretches.append(sum(len(each["weight"]) for each in batches) / (time.perf_counter() - began))
            ours.append(shown(f"raypipe, {streams} streams", stretches[1:]))
    stock = [shown(f"TimeSeriesDataSet, {n} loaders", peer("loader", folder, loaders=n)["paces"]) for n in (0, CORES)]
    print(f"  raypipe over the stock loader: {max(ours) / max(stock):.1f}x")


def forecast(folder: Path) -> None:
    print("Forecasting 100,000 series from files to files, in seconds", flush=True)
    job = write_workload(folder, series=100_000, days=HISTORY + HORIZON)
    trained = train(job, "train.max_steps=20", "validation.length=0", "data.domain=real")
    out = folder / "stock.parquet"
    command = "-m", "raypipe", "predict", trained, "--origin", HISTORY, "--out", folder / "out"
    ours = shown("raypipe", [timed(run, *command)[0] for _ in range(3)], digits=1)
    stock = []
    for split in ({"threads": CORES, "loaders": 0}, {"threads": max(CORES - 1, 1), "loaders": 1}):
        arguments = {"checkpoint": str(trained / "model.ckpt"), "out": str(out), **split}
        taken, _ = timed(peer, "predict", folder, **arguments)
        stock.append(shown(f"pytorch_forecasting {split}", [taken], digits=1))
    both = pd.read_parquet(folder / "out").merge(
        pd.read_parquet(out), left_on=[*IDS, "day"], right_on=[*IDS, "time_idx"]
    )
    difference = (both.p50_x - both.p50_y).abs().max()
    print(f"  raypipe is {min(stock) / ours:.1f}x as fast; {len(both):,} medians differ by {difference:.1g} at most")


def start(folder: Path) -> None:
    print("From the command to the end of the first step, on 2 workers, in seconds", flush=True)
    job = write_workload(folder, series=1000, days=400)
    # Without this file in its home, a stock Ray head asks the cloud metadata addresses where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    environment = LOOPBACK_ENVIRONMENT | {"HOME": str(folder), "GLOO_SOCKET_IFNAME": "lo"}

    def first_step(way: str) -> float:
        began = time.time()
        if way == "raypipe":
            return pd.read_csv(train(job, "train.max_steps=2", "scale.workers=2") / "metrics.csv").time[0] - began
        run(Path(__file__).with_name("stock_start.py"), folder, 2, way, **environment)
        return float((folder / "first_step").read_text()) - began

    first_step("raypipe")  # fills the caches
    rounds = pd.DataFrame([{way: first_step(way) for way in ("raypipe", "ray-data", "no-data")} for _ in range(3)])
    ours, *stock = (shown(way, rounds[way].tolist(), digits=1) for way in rounds)
    print(
        f"  raypipe takes {ours / stock[0]:.2f} of the script with Ray Data, and {ours / stock[1]:.2f} of that without"
    )


if __name__ == "__main__":
    parts = {f"training-{hidden}": partial(training, hidden=hidden) for hidden in (16, 64, 128)}
    parts["training-default"] = partial(training, hidden=32, continuous=16)
    parts |= {part.__name__: part for part in (feed, forecast, start)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
