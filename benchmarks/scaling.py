"""The parts of scaling out that one small machine can show: python -m benchmarks.scaling [step] [streams]

`step` trains the default TFT on windows so short that a step is nearly all fixed cost, on 1 to 8 workers.
`streams` has up to 64 workers sleep through their steps, and measures the processes that feed and watch them.
Both run the real command. Linux only, on an otherwise idle machine.
"""

import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.meter import own_memory, summary_of
from benchmarks.speed.workload import write_workload
from benchmarks.stand_in import STEP_S

# The memory check counts each worker's libraries, which a private cluster's workers share.
UNCHECKED_RAYPIPE = "import raypipe.dataset.budget as b, raypipe.cli as c; b.require_memory = lambda *_: None; c.main()"
ROLES = {
    "ray::_ReusableWorker": "trainers",
    "ray::MapWorker": "windowing",
    "ray::_MailboxActor": "mailbox",
    "ray::Controller": "controller",
    "ray::_StatsActor": "Ray Data's actors",
    "ray::_AutoscalingCoordinator": "Ray Data's actors",
    "ray::ActorLocationTracker": "Ray Data's actors",
}
WINDOWS_PER_RANK = 256


def role_of(process: psutil.Process, driver: psutil.Process) -> str:
    title = " ".join(process.cmdline())
    known = (role for prefix, role in ROLES.items() if title.startswith(prefix))
    return "driver" if process == driver else next(known, "the rest of Ray")


def reading(driver: psutil.Process) -> Counter:
    """Totals so far: the clock, the loopback's traffic, and the core-seconds by role."""
    traffic = psutil.net_io_counters(pernic=True)["lo"]
    totals = Counter(seconds=time.time(), bytes=traffic.bytes_sent, packets=traffic.packets_sent)
    for process in (driver, *driver.children(recursive=True)):
        totals[role_of(process, driver)] += sum(process.cpu_times()[:2])
    return totals


def watch_training(job: Path, workers: int, warm_up: int, seconds: float, *overrides: str) -> tuple[pd.Series, dict]:
    """Train, and return what `reading` adds up to in the seconds after the warm-up steps, and facts of the run."""
    run = job.parent / "runs" / uuid.uuid4().hex
    settings = f"name={run.name}", f"scale.workers={workers}", "scale.cpus_per_worker=1", "train.max_epochs=1000"
    command = [sys.executable, "-c", UNCHECKED_RAYPIPE, "train", job, *settings, "validation.length=0", *overrides]
    began = time.time()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        try:
            while summary_of(run)["steps"] < warm_up:
                if driver.poll() is not None or time.time() - began > 900:
                    raise RuntimeError(f"Training did not get going: {summary_of(run)}")
                time.sleep(1)
            before = reading(driver)
            time.sleep(seconds)
            after = reading(driver)
            memory = sum(own_memory(each.pid) for each in (driver, *driver.children(recursive=True)))
        finally:
            driver.terminate()
    times, summary = pd.read_csv(run / "metrics.csv").time, summary_of(run)
    used = pd.Series(after) - pd.Series(before)
    used["steps"] = times.between(before["seconds"], after["seconds"]).sum()
    facts = {"first step, s": times[0] - began, "memory, GB": memory / 1e9, "starts": len(summary["workers_by_start"])}
    return used, facts | {
        "median step": times[warm_up:].diff().median(),
        "waited for data, %": 100 * summary["data_wait_fraction"],
    }


def step(job: Path) -> None:
    short = "window.max_encoder_length=2", "window.max_prediction_length=1", "model.hidden_size=32"
    columns = {}
    for workers in (1, 2, 4, 8):
        used, _ = watch_training(job, workers, 100, 15, *short, f"train.batch_size={16 * workers}")
        per_rank = used / used.steps / workers
        columns[workers] = {
            "ms a step, by the clock": 1000 * used.seconds / used.steps,
            "core-ms of a rank": 1000 * per_rank.trainers,
            "kB that a rank sends": per_rank.bytes / 1000,
            "packets that a rank sends": per_rank.packets,
        }
    print(pd.DataFrame(columns).round(1).to_string())


def streams(job: Path) -> None:
    stand_in = "{kind: benchmarks.stand_in:SleepingModule}"
    columns = {}
    for workers in (4, 16, 64):
        batch = f"train.batch_size={WINDOWS_PER_RANK * workers}"
        store = "scale.object_store_memory=3GB"
        used, facts = watch_training(job, workers, 4, 40, f"model={stand_in}", batch, store)
        roles = used.drop(["seconds", "bytes", "packets", "steps"])
        columns[workers] = {f"{role}, % of a core": 100 * spent / used.seconds for role, spent in roles.items()}
        columns[workers] |= {"ms a step, beyond the sleep": 1000 * (facts.pop("median step") - STEP_S)} | facts
        print(pd.DataFrame(columns).round(1).to_string(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        workload = write_workload(Path(folder), series=5000, days=400)
        for name in sys.argv[1:] or ("step", "streams"):
            {"step": step, "streams": streams}[name](workload)
