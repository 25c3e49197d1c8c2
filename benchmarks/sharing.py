"""Creep, the cost of a worker, and the cost of spilling: python benchmarks/sharing.py [creep|workers|spilling ...]"""

import sys
import tempfile
import uuid
from pathlib import Path

import pandas as pd
from generate import write_job, write_sales
from meter import RAYPIPE, measure, memory_sizes, summary_of


def train(job: Path, *overrides: str) -> tuple[Path, pd.DataFrame]:
    """The run, and readings of the memory of everything and of rank 0 between its first and last step.

    A forked worker's PSS also moves when the processes that share its pages do. Its anonymous memory does not.
    """
    run, readings = job.parent / "runs" / uuid.uuid4().hex, []

    def watch(memory: int) -> None:
        summary = summary_of(run)
        if summary["steps"] and summary["workers"] and (worker := memory_sizes(summary["workers"][0]["pid"])):
            readings.append((summary["steps"], memory, worker["Pss"] - worker["Pss_Shmem"], worker["Anonymous"]))

    measure([*RAYPIPE, "train", job, f"name={run.name}", *overrides], watch=watch)
    table = pd.DataFrame(readings, columns=["step", "total PSS", "worker PSS", "worker anonymous"])
    return run, table[table.step < summary_of(run)["steps"]]


def creep(folder: Path) -> None:
    write_sales(folder / "data", 200, 250)
    run, readings = train(write_job(folder, train={"batch_size": 32, "max_steps": 5500}, scale={"workers": 1}))
    early, late = (readings[readings.step.between(*steps)].median() for steps in ((400, 700), (5200, 5500)))
    epochs = summary_of(run)["windows_seen"] / summary_of(run)["windows_per_epoch"]
    for name in readings.columns.drop("step"):
        print(f"{name}: {early[name] / 1e6:.0f} MB, then {late[name] / early[name] - 1:+.1%} over {epochs:.1f} epochs")


def workers(folder: Path) -> None:
    """Three ranks on two cores leave no spare CPU."""
    for millions in (1, 30):
        write_sales((sized := folder / str(millions)) / "data", millions * 500, 2000)
        job = write_job(sized, train={"max_steps": 600}, validation={"length": 0})
        measure([*RAYPIPE, "prepare", job])  # whose processes would linger
        totals = {}
        for count in (1, 3):
            run, readings = train(job, f"scale.workers={count}")
            totals[count], summary = readings.query("step > 20")["total PSS"].median(), summary_of(run)
            waiting = summary["data_wait_fraction"]
            print(f"{millions}M rows, {count} workers: {totals[count] / 1e9:.2f} GB, waiting {waiting:.1%}", flush=True)
        print(f"{millions}M rows: a worker adds {(totals[3] - totals[1]) / 2e6:.0f} MB")


def spilling(folder: Path) -> None:
    """A whole epoch each. The stride keeps it short, and leaves few windows to pay for each block restored."""
    write_sales(folder / "data", 10_000, 2000)
    job = write_job(folder, window={"stride": 128}, train={"max_steps": None, "max_epochs": 1})
    measure([*RAYPIPE, "prepare", job])
    paces = {}
    for store in ("2GB", "150MB"):
        summary = summary_of(train(job, f"scale.object_store_memory={store}")[0])
        paces[store] = summary["windows_per_second"]
        keys = ("windows_seen", "windows_per_second", "data_wait_fraction", "spilled_bytes", "restored_bytes")
        print(store, {key: summary[key] for key in keys}, flush=True)
    print(f"Spilling: {paces['150MB'] / paces['2GB']:.2f} of the resident pace")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (creep, workers, spilling)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
