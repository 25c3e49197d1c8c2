"""Peak memory of `prepare` by where the rows come from: python benchmarks/sources.py [MILLIONS_OF_ROWS ...]

The same rows are read as plain parquet, as a Delta table and as a `ray.data.Dataset`. It needs the extra `delta`.
A Dataset comes with the program's own Ray, whose workers are not forked. So plain parquet is also read on such a Ray.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import write_deltalake
from generate import write_job, write_sales
from meter import RAYPIPE_ON_RAY, measure

DAYS = 2000
SOURCES = ("parquet", "delta", "own-ray", "dataset")

# The program starts Ray itself, as one that has a Dataset does, with the object store that the job asks for.
ON_ITS_OWN_RAY = """
import sys
import ray
import raypipe

job = raypipe.Job.load(sys.argv[1])
files, job.data.path = job.data.path, None
ray.init(address="local", object_store_memory=500_000_000, include_dashboard=False)
raypipe.prepare(job, data=ray.data.read_parquet(files) if sys.argv[2] == "dataset" else files)
"""


def write_delta(files: Path, table: Path) -> None:
    """One commit for each file, so that the table has as many files as the plain data."""
    for file in sorted(files.iterdir()):
        write_deltalake(table, pq.read_table(file), mode="append")


def command_for(source: str, folder: Path) -> list:
    if source == "delta":
        write_delta(folder / "data", folder / "table")
        return [*RAYPIPE_ON_RAY, "prepare", write_job(folder, data={"path": str(folder / "table")})]
    if source in ("own-ray", "dataset"):
        return [sys.executable, "-c", ON_ITS_OWN_RAY, write_job(folder), source]
    return [*RAYPIPE_ON_RAY, "prepare", write_job(folder)]


def measure_size(millions: float, others: list[str], folder: Path) -> None:
    write_sales(folder / "data", max(round(millions * 1_000_000 / DAYS), 1), DAYS)
    peaks = {}
    for source in ("parquet", *others):
        result = measure(command_for(source, folder))
        peaks[source] = result.peak
        stopped = f", stopped by the {result.stopped} limit" * bool(result.stopped)
        print(
            f"{millions:5g}M {source:8} {result.peak / 1e9:5.2f} GB {result.seconds:5.0f} s "
            f"{result.peak / peaks['parquet']:5.2f} of parquet's memory{stopped}",
            flush=True,
        )
        for made in ("runs", "table"):
            shutil.rmtree(folder / made, ignore_errors=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[10, 100])
    parser.add_argument("--only", choices=SOURCES[1:], help="Compare only this source with parquet.")
    arguments = parser.parse_args()
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as folder:
            measure_size(millions, [arguments.only] if arguments.only else list(SOURCES[1:]), Path(folder))
