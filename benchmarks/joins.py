"""What `data.join` costs.

python benchmarks/joins.py memory                      peak memory of `prepare` with 10 and 100 million joined rows
python benchmarks/joins.py m5 FOLDER OTHER_CHECKOUT    `prepare` on M5 beside an earlier checkout, and with its calendar
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from beside_release import HERE, compare, run
from generate import PRODUCTS, write_job, write_sales
from m5 import JOB
from meter import RAYPIPE_ON_RAY, measure

SERIES, DAYS, SERIES_PER_FILE = 10_000, 1000, 100


def write_prices(folder: Path, series: int) -> None:
    """A daily list price. Beyond the series that have sales, it is that of stores which the job leaves out."""
    folder.mkdir()
    of_row = np.repeat(np.arange(SERIES_PER_FILE), DAYS)
    for first in range(0, series, SERIES_PER_FILE):
        numbers = range(first, first + SERIES_PER_FILE)
        columns = {
            "store": pa.array([f"store-{number // PRODUCTS}" for number in numbers]).take(of_row),
            "product": pa.array([f"product-{number % PRODUCTS}" for number in numbers]).take(of_row),
            "day": np.tile(np.arange(DAYS, dtype=np.int32), SERIES_PER_FILE),
            "list_price": np.random.default_rng(first).uniform(2, 20, len(of_row)).astype(np.float32),
        }
        pq.write_table(pa.table(columns), folder / f"part-{first:08d}.parquet")


def memory(folder: Path) -> None:
    write_sales(folder / "data", SERIES, DAYS)
    peaks = []
    for series in (SERIES, 10 * SERIES):
        write_prices(folder / "prices", series)
        data = {"join": [str(folder / "prices")], "time_varying_known_reals": ["price", "list_price"]}
        measured = measure([*RAYPIPE_ON_RAY, "prepare", write_job(folder, data=data)])
        peaks.append(measured.peak)
        print(f"{series * DAYS:,} joined rows: {measured.peak / 1e9:.2f} GB, {measured.seconds:.0f} s", flush=True)
        shutil.rmtree(folder / "prices")
        shutil.rmtree(folder / "runs")
    print(f"The ratio of the peaks is {peaks[1] / peaks[0]:.2f}")


def m5(folder: Path, data: Path, other: Path) -> None:
    job = folder / "m5.yaml"
    sections = {"data": JOB["data"] | {"path": str(data / "sales")}, "window": JOB["window"]}
    job.write_text(yaml.safe_dump(sections | {"storage": str(folder / "runs")}))

    def prepare(checkout: Path, *overrides: str) -> float:
        shutil.rmtree(folder / "runs", ignore_errors=True)
        return run(checkout, "prepare", job, *overrides)

    compare("prepare, in seconds", other, prepare)
    join = [f"data.join={data / 'calendar.parquet'}", "data.time_varying_known_categoricals=[event_type_1]"]
    print(f"With the events from calendar.parquet: {prepare(HERE, *join):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"memory": memory, "m5": m5}[sys.argv[1]](Path(temporary), *(Path(path).absolute() for path in sys.argv[2:]))
