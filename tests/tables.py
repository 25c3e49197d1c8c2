"""Made-up tables, and jobs on them."""

import numpy as np
import pandas as pd

from raypipe import Job
from tests.helpers import write_files

FEATURES = ["f1", "f2", "f10"]


def market_frame(days=10, rows=30, seed=0):
    random, count = np.random.default_rng(seed), days * rows
    frame = pd.DataFrame(random.normal([0, 5, -100], [1, 2, 30], (count, 3)).astype(np.float32), columns=FEATURES)
    return frame.assign(
        day=np.repeat(np.arange(days, dtype=np.int16), rows),
        id=np.arange(count),
        w=random.uniform(0.5, 2, count).astype(np.float32),
        y=3 * frame.f1.to_numpy(float) + random.normal(10, 1, count),
        z=np.abs(frame.f2.to_numpy(float)) + random.normal(0, 1, count),
    )


def table_settings(folder, path, **sections):
    data = {"path": path, "layout": "table", "time": "day", "group_ids": "id", "features": "f*", "target": "y"}
    settings = {"name": "test", "storage": folder / "runs", "train": {"batch_size": 32}} | sections
    return settings | {"data": data | {"weight": "w"} | sections.get("data", {})}


def table_job(frame, folder, files=3, shuffle=0, **sections):
    return Job(**table_settings(folder, write_files(frame, folder / "data", files, shuffle), **sections))
