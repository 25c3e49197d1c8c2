"""A published Chronos model on the Stallion data: python benchmarks/accuracy/pretrained.py FILE MODEL [STEPS]

It compares zero-shot forecasts with the library's, fine-tunes, and compares the export's forecasts in the same way.
FILE is stallion.parquet. Chronos-2 gets known, unknown and categorical covariates.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from chronos import BaseChronosPipeline

import raypipe

HISTORY, HORIZON, COMPARED_SERIES = 32, 6, 40
COVARIATES = {
    "time_varying_known_reals": ["discount_in_percent"],
    "time_varying_known_categoricals": ["christmas"],
    "time_varying_unknown_reals": ["avg_max_temp"],
}


def largest_difference(run: raypipe.Run, model: str | Path, frame: pd.DataFrame) -> float:
    """Between the forecasts of raypipe and of the library, as a share of the series' largest forecast."""
    data, times = run.job.data, np.sort(frame.date.unique())
    frame = frame[frame.id.isin(frame.id.unique()[:COMPARED_SERIES]) & (frame.date >= times[-HISTORY - HORIZON])]
    is_past = frame.date < times[-HORIZON]
    known = data.time_varying_known_reals + data.time_varying_known_categoricals
    past = frame.loc[is_past, ["id", "date", "volume", *known, *data.time_varying_unknown_reals]]
    future = {"future_df": frame.loc[~is_past, ["id", "date", *known]]} if known else {}
    levels = run.job.model.quantiles
    theirs = BaseChronosPipeline.from_pretrained(model).predict_df(
        past,
        **future,
        id_column="id",
        timestamp_column="date",
        target="volume",
        prediction_length=HORIZON,
        quantile_levels=levels,
    )
    theirs = np.sort(theirs.sort_values(["id", "date"])[list(map(str, levels))].to_numpy(), axis=1)
    ours = run.forecast(frame, origin=pd.Timestamp(times[-HORIZON])).sort_values(["id", "date"]).filter(regex=r"^p\d")
    ours, theirs = ours.to_numpy().reshape(COMPARED_SERIES, -1), theirs.reshape(COMPARED_SERIES, -1)
    return (abs(ours - theirs).max(axis=1) / abs(theirs).max(axis=1)).max()


if __name__ == "__main__":
    frame, model, steps = pd.read_parquet(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 100
    frame["id"] = frame.agency.astype(str) + "/" + frame.sku.astype(str)
    frame["christmas"] = frame.christmas.astype(str)
    frame = frame.sort_values(["id", "date"])
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(path := f"{folder}/stallion.parquet")
        data = {"path": path, "group_ids": ["id"], "time": "date", "target": "volume", "domain": "real"}
        settings = {
            "storage": folder,
            "data": data | {"end": "2017-06-01"} | ({} if "bolt" in model else COVARIATES),
            "window": {"max_encoder_length": HISTORY, "max_prediction_length": HORIZON},
            "model": {"kind": "chronos", "pretrained": model},
            "scale": {"workers": 0, "cpus_per_worker": 1},
        }
        run = raypipe.train(raypipe.Job(**settings), verbose=False)
        print(f"Zero-shot, the largest difference is {largest_difference(run, model, frame):.1e}", flush=True)
        run = raypipe.train(raypipe.Job(**settings, train={"max_steps": steps}), verbose=False)
        losses = pd.read_csv(Path(run, "metrics.csv")).val_loss.dropna()
        print(f"The validation loss is {losses.iloc[0]:.4f} at first, and {losses.iloc[-1]:.4f} after {steps} steps")
        print(f"Exported, the largest difference is {largest_difference(run, Path(run, 'chronos'), frame):.1e}")
