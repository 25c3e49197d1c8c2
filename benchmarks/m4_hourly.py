"""The patch model on M4's hourly series: python benchmarks/m4_hourly.py FOLDER [key.path=value ...]

FOLDER has Hourly-train.csv and Hourly-test.csv, from github.com/Mcompetitions/M4-methods.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import yaml

import raypipe

SEASON, HORIZON = 24, 48
SETTINGS = {
    "window": {"max_encoder_length": 14 * SEASON, "max_prediction_length": HORIZON},
    "model": {"kind": "patch", "patch_length": SEASON},
    "validation": {"length": 0},
    "train": {"max_steps": 3000, "schedule": "cosine", "warmup_steps": 100, "learning_rate": 0.002},
}


def mase(forecast: pd.DataFrame, history: pd.DataFrame, test: pd.DataFrame) -> float:
    errors = (forecast.reset_index(drop=True) - test.reset_index(drop=True)).abs().mean(skipna=False)
    return (errors / history.diff(SEASON).abs().mean()).mean(skipna=False)


if __name__ == "__main__":
    history, test = (pd.read_csv(Path(sys.argv[1], f"Hourly-{each}.csv"), index_col=0).T for each in ("train", "test"))
    naive = history.apply(lambda column: pd.Series(column.dropna().tolist()[-SEASON:] * (HORIZON // SEASON)))
    with tempfile.TemporaryDirectory() as folder:
        history.to_parquet(data := f"{folder}/wide.parquet", index=False)
        settings = SETTINGS | {"storage": folder, "data": {"path": data, "layout": "wide"}}
        Path(folder, "m4.yaml").write_text(yaml.safe_dump(settings))
        began = time.monotonic()
        run = raypipe.train(raypipe.Job.load(f"{folder}/m4.yaml", sys.argv[2:]))
        forecast = run.predict().to_pandas().pivot(index="horizon", columns="series", values="prediction")
    print(f"MASE {mase(forecast, history, test):.3f} in {time.monotonic() - began:.0f} s")
    print(f"Seasonal naive {mase(naive, history, test):.3f}")
