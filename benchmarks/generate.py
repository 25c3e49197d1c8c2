"""Made-up daily sales of any size, and the job that the benchmarks train on them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

PRODUCTS = 500
COLUMNS = {
    "time": "day",
    "target": "sales",
    "group_ids": ["store", "product"],
    "static_categoricals": ["store", "product"],
    "time_varying_known_categoricals": ["promotion"],
    "time_varying_known_reals": ["price"],
}


def sales_table(numbers: np.ndarray, series: int, days: int) -> pa.Table:
    """The series with these numbers. Their level rises with the number, from 2 to 400."""
    random, shape = np.random.default_rng(numbers[0]), (len(numbers), days)
    promoted = random.random(shape) < 0.1
    price = random.uniform(2, 20, (len(numbers), 1)) * np.where(promoted, 0.8, 1)
    weekly = np.array([0.85, 0.8, 0.85, 0.95, 1.2, 1.45, 0.9])[np.arange(days) % 7]
    sales = random.poisson(2 * 200 ** (numbers[:, None] / series) * weekly * np.where(promoted, 1.8, 1))
    of_row = np.repeat(np.arange(len(numbers)), days)
    return pa.table(
        {
            "store": pa.array([f"store-{number // PRODUCTS}" for number in numbers]).take(of_row),
            "product": pa.array([f"product-{number % PRODUCTS}" for number in numbers]).take(of_row),
            "day": np.tile(np.arange(days, dtype=np.int32), len(numbers)),
            "promotion": pa.array(["no", "yes"]).take(promoted.ravel().astype(np.int8)),
            "price": price.ravel().astype(np.float32),
            "sales": sales.ravel().astype(np.float32),
        }
    )


def write_sales(folder: Path, series: int, days: int, series_a_file: int = 500) -> None:
    folder.mkdir(parents=True)
    for first in range(0, series, series_a_file):
        numbers = np.arange(first, min(first + series_a_file, series))
        pq.write_table(sales_table(numbers, series, days), folder / f"part-{first:08d}.parquet")


def write_job(folder: Path, **sections: dict) -> Path:
    """A job on `folder`/data, whose run is `folder`/runs/job."""
    settings = {
        "data": {"path": str(folder / "data"), "normalize": "series", **COLUMNS},
        "window": {"max_encoder_length": 28, "max_prediction_length": 7},
        "model": {"hidden_size": 16},
        "train": {"batch_size": 128, "max_steps": 300},
        "scale": {"workers": 2, "use_gpu": False, "object_store_memory": "500MB"},
    }
    settings = {name: settings.get(name, {}) | sections.get(name, {}) for name in settings | sections}
    (folder / "job.yaml").write_text(yaml.safe_dump({"storage": str(folder / "runs"), **settings}))
    return folder / "job.yaml"
