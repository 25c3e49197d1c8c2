"""Awkward arrangements and shapes of 20 million rows: python benchmarks/shapes.py"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from generate import sales_table, write_job
from meter import RAYPIPE_ON_RAY, measure

ROWS, DAYS = 20_000_000, 1000


def write_slices(table: pa.Table, folder: Path, rows: int) -> None:
    folder.mkdir()
    for first in range(0, len(table), rows):
        pq.write_table(table.slice(first, rows), folder / f"{first}.parquet", row_group_size=rows)


def run(name: str, folder: Path, *verbs: str, **sections: dict) -> str:
    """Returns the fingerprint of the prepared data, from which the batches follow."""
    job, figures = write_job(folder, train={"max_steps": 30}, **sections), []
    for verb in verbs:
        result = measure([*RAYPIPE_ON_RAY, verb, *([folder / "runs/job"] if verb == "predict" else [job])])
        figures.append(f"{verb} {result.peak / 1e9:.2f} GB {result.seconds:.0f} s")
    (manifest,) = (json.loads(file.read_text()) for file in folder.glob("runs/_cache/*/manifest.json"))
    print(f"{name:24} {manifest['fingerprint']}  {', '.join(figures)}", flush=True)
    for each in ("data", "runs"):
        shutil.rmtree(folder / each)
    return manifest["fingerprint"]


def arrangements(folder: Path) -> None:
    table, data = sales_table(np.arange(ROWS // DAYS), ROWS // DAYS, DAYS), folder / "data"
    writers = {
        "files of 30 series": lambda: write_slices(table, data, 30 * DAYS),
        "a file a day": lambda: write_slices(table.sort_by("day"), data, ROWS // DAYS),
        "Hive partitions": lambda: pq.write_to_dataset(table, data, ["store", "promotion"], min_rows_per_group=10**5),
        "one file, one row group": lambda: write_slices(table, data, ROWS),
        "20,000 files": lambda: write_slices(table, data, ROWS // 20_000),
    }
    fingerprints = set()
    for name, write in writers.items():
        write()
        fingerprints.add(run(name, folder, "prepare"))
    assert len(fingerprints) == 1, "the arrangement changed the prepared data"


def extremes(folder: Path) -> None:
    no_known_inputs = {"time_varying_known_categoricals": [], "time_varying_unknown_categoricals": ["promotion"]}
    no_known_inputs |= {"time_varying_known_reals": [], "time_varying_unknown_reals": ["price"]}
    window = {"max_encoder_length": 6, "max_prediction_length": 2}
    for name, series in (("one series", 1), ("a million series", 1_000_000)):
        write_slices(sales_table(np.arange(series), series, ROWS // series), folder / "data", 1_000_000)
        sections = {"data": no_known_inputs, "window": window, "validation": {"length": 0}}
        run(name, folder, "prepare", "train", "predict", **sections)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        arrangements(Path(name))
        extremes(Path(name))
