"""`raypipe prepare` against building a TimeSeriesDataSet, at 15 million rows: python benchmarks/prepare_speed.py

raypipe's time is the whole command's. The data set's is without its imports.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generate import write_job, write_sales
from meter import RAYPIPE

SERIES, DAYS = 15_000, 1000


def prepare_seconds(folder: Path) -> float:
    shutil.rmtree(folder / "runs", ignore_errors=True)
    began = time.monotonic()
    subprocess.run([*RAYPIPE, "prepare", write_job(folder)], check=True, capture_output=True)
    return time.monotonic() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_sales((folder := Path(name)) / "data", SERIES, DAYS)
        ours = [prepare_seconds(folder) for _ in range(3)]
        command = [sys.executable, Path(__file__).with_name("in_memory.py"), "whole", folder / "data"]
        stock = float(subprocess.check_output(command, text=True))
    print(f"raypipe prepare: {', '.join(f'{each:.1f}' for each in ours)} s; TimeSeriesDataSet: {stock:.1f} s")
    print(f"{stock / statistics.median(ours):.1f} times the rows per second")
