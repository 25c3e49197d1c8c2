"""Peak memory and time as the data grows: python benchmarks/memory.py [MILLIONS_OF_ROWS ...]

It draws docs/images/memory.svg. 500 million rows need 45 GB in TMPDIR, and the in-memory ways may take 16 GB of memory.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from generate import write_job, write_sales
from meter import RAYPIPE_ON_RAY, Measured, measure, summary_of

DAYS = 2000
IN_MEMORY = {"TimeSeriesDataSet": "whole", "chunk by chunk": "chunks"}
LIMITS = {"most_bytes": 16e9, "most_seconds": 150}
Results = dict[str, dict[int, Measured]]


def measure_size(millions: int, folder: Path, results: Results, smallest_run: Path) -> None:
    def note(name: str, command: list, **limits: float) -> None:
        result = results[name][millions] = measure(command, **limits)
        stopped = f"stopped by the {result.stopped} limit" * bool(result.stopped)
        print(f"{millions:4}M {name:18} {result.peak / 1e9:5.2f} GB {result.seconds:5.0f} s {stopped}", flush=True)

    write_sales(folder / "data", millions * 1_000_000 // DAYS, DAYS)
    job, run = write_job(folder), folder / "runs/job"
    note("raypipe prepare", [*RAYPIPE_ON_RAY, "prepare", job])
    note("raypipe train", [*RAYPIPE_ON_RAY, "train", job])
    print({key: summary_of(run)[key] for key in ("spilled_bytes", "restored_bytes", "windows_per_second")})
    if not smallest_run.exists():
        shutil.copytree(run, smallest_run)
    note("raypipe predict", [*RAYPIPE_ON_RAY, "predict", smallest_run, "--data", folder / "data", "--origin", DAYS - 7])
    note("raypipe evaluate", [*RAYPIPE_ON_RAY, "evaluate", smallest_run, "--data", folder / "data", "--folds", 3])
    for name, way in IN_MEMORY.items():
        if not any(result.stopped for result in results[name].values()):
            note(name, [sys.executable, Path(__file__).with_name("in_memory.py"), way, folder / "data"], **LIMITS)


def draw(results: Results, file: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for name, by_size in results.items():
        peaks = [result.peak / 1e9 for result in by_size.values()]
        axes.plot(list(by_size), peaks, "o--" if name in IN_MEMORY else "o-", label=name)
        if limit := list(by_size.values())[-1].stopped:
            text = {"memory": "stopped at 16 GB", "time": "stopped after 150 s"}[limit]
            axes.annotate(text, (max(by_size), peaks[-1]), xytext=(7, -8), textcoords="offset points")
    sizes = list(results["raypipe train"])
    axes.set(xscale="log", xlabel="Million rows", ylabel="Peak memory (GB)", ylim=(0, None))
    axes.set_xticks(sizes, map(str, sizes))
    axes.legend(frameon=False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    results: Results = defaultdict(dict)
    with tempfile.TemporaryDirectory() as kept:
        for millions in map(int, sys.argv[1:] or (10, 100, 500)):
            with tempfile.TemporaryDirectory() as folder:
                measure_size(millions, Path(folder), results, Path(kept, "run"))
    draw(results, Path(__file__).parents[1] / "docs/images/memory.svg")
