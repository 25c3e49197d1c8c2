"""`Run.forecast` on one series, beside the stock model's `predict`: python benchmarks/forecast_latency.py

The stock model gets the same frame in the same process, and the two take turns. Both are warm.
"""

import logging
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from generate import write_job, write_sales
from pytorch_forecasting import TemporalFusionTransformer

import raypipe

SERIES, DAYS, HISTORY, HORIZON = 2000, 300, 90, 28
ROUNDS, OURS_PER_ROUND = 30, 5
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}


def milliseconds(call) -> float:
    began = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - began)


def main(folder: Path) -> None:
    write_sales(folder / "data", SERIES, DAYS)
    window = {"max_encoder_length": HISTORY, "max_prediction_length": HORIZON}
    job = write_job(folder, data={"domain": "real"}, window=window, train={"max_steps": 20}, scale={"workers": 0})
    run = raypipe.train(job, verbose=False)
    frame = pd.read_parquet(folder / "data/part-00000000.parquet")[DAYS - HISTORY - HORIZON : DAYS]
    stock = TemporalFusionTransformer.load_from_checkpoint(Path(run, "model.ckpt"))
    frame = frame.assign(time_idx=frame.day.astype(int), sales=frame.sales.astype(float))  # as the stock model needs
    calls = {
        "Run.forecast": lambda: run.forecast(frame, DAYS - HORIZON, verbose=False),
        "stock predict": lambda: stock.predict(frame, mode="quantiles", trainer_kwargs=QUIET),
    }
    ours, theirs = (call() for call in calls.values())
    print(f"The medians differ by at most {np.abs(ours.p50 - theirs[0, :, 3].numpy()).max():.2g}")
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        times["Run.forecast"] += [milliseconds(calls["Run.forecast"]) for _ in range(OURS_PER_ROUND)]
        times["stock predict"].append(milliseconds(calls["stock predict"]))
    for name, found in times.items():
        print(f"{name}: median {median(found):.1f} ms, 90% within {np.quantile(found, 0.9):.1f} ms")
    print(f"{median(times['stock predict']) / median(times['Run.forecast']):.1f} times as fast")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
