"""The data and the TFT that raypipe and its peers are all given."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

HISTORY, HORIZON, BATCH = 90, 28, 128
LEARNING_RATE, CLIP, DROPOUT, HEADS = 0.003, 0.1, 0.1, 4
WARM_UP, STRETCHES = 5, 5
IDS = ["store", "product"]
ROLES = {
    "static_categoricals": IDS,
    "static_reals": ["shelf"],
    "time_varying_known_categoricals": ["promotion", "weekday"],
    "time_varying_known_reals": ["price", "season"],
    "time_varying_unknown_reals": ["sales", "visits"],
}
LABELS = IDS + ROLES["time_varying_known_categoricals"]


def _table(numbers: np.ndarray, days: int) -> pa.Table:
    random, shape, day = np.random.default_rng(numbers[0]), (len(numbers), days), np.arange(days)
    promoted, season = random.random(shape) < 0.1, np.broadcast_to(np.sin(day / 58), shape)
    level, weekly = random.uniform(5, 50, (len(numbers), 1)), np.array([0.85, 0.8, 0.85, 0.95, 1.2, 1.45, 0.9])
    expected = level * weekly[day % 7] * (1 + 0.2 * season) * np.where(promoted, 1.8, 1)
    reals = {
        "shelf": random.uniform(1, 5, level.shape),
        "price": random.uniform(2, 20, level.shape) * np.where(promoted, 0.8, 1),
        "season": season,
        "sales": random.poisson(expected),
        "visits": random.poisson(5 * expected),
    }
    codes = {
        "store": numbers[:, None] // 100,
        "product": numbers[:, None] % 100,
        "promotion": promoted,
        "weekday": day % 7,
    }
    columns = {name: np.broadcast_to(values, shape).ravel().astype(np.float32) for name, values in reals.items()}
    for name, values in codes.items():
        columns[name] = pa.array(np.broadcast_to(values, shape).ravel().astype(int)).cast(pa.string())
    return pa.table(columns | {"day": np.tile(day, len(numbers))})


def write_workload(folder: Path, series: int, days: int) -> Path:
    """Returns a job on `folder`/data, whose runs go to `folder`/runs."""
    (folder / "data").mkdir(parents=True)
    for first in range(0, series, 5000):
        pq.write_table(_table(np.arange(first, min(first + 5000, series)), days), folder / f"data/{first}.parquet")
    job = {
        "storage": str(folder / "runs"),
        "data": {
            "path": str(folder / "data"),
            "time": "day",
            "target": "sales",
            "group_ids": IDS,
            "normalize": "series",
            **ROLES,
        },
        "window": {"max_encoder_length": HISTORY, "max_prediction_length": HORIZON},
        "model": {"hidden_size": 16, "dropout": DROPOUT, "attention_head_size": HEADS},
        "train": {"batch_size": BATCH, "learning_rate": LEARNING_RATE, "gradient_clip_val": CLIP, "schedule": "cosine"},
        "validation": {"keep": "last"},
        "scale": {"use_gpu": False},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


def paces(step_ends: list[float]) -> list[float]:
    """Windows per second by the clock, in equal stretches of the steps after the warm-up."""
    ends = np.array(step_ends[WARM_UP - 1 :])
    steps = (len(ends) - 1) // STRETCHES
    return (steps * BATCH / np.diff(ends[::steps])[:STRETCHES]).tolist()
