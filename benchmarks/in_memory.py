"""The two ways without raypipe: python benchmarks/in_memory.py whole|chunks DATA

`whole` builds one TimeSeriesDataSet of all files, and prints the seconds from reading them to having it. `chunks`
builds one for each file in turn, and draws a few batches from it. Neither trains, so both show a lower bound.
"""

import sys
import time
from itertools import islice
from pathlib import Path

import pandas as pd
from generate import COLUMNS
from pytorch_forecasting import TimeSeriesDataSet
from pytorch_forecasting.data import GroupNormalizer


def dataset_of(path: Path) -> TimeSeriesDataSet:
    labels = [*COLUMNS["group_ids"], *COLUMNS["time_varying_known_categoricals"]]
    return TimeSeriesDataSet(
        pd.read_parquet(path, read_dictionary=labels),  # as categories, which is its leanest input
        time_idx=COLUMNS["time"],
        **{role: columns for role, columns in COLUMNS.items() if role != "time"},
        time_varying_unknown_reals=[COLUMNS["target"]],
        max_encoder_length=28,
        max_prediction_length=7,
        target_normalizer=GroupNormalizer(groups=COLUMNS["group_ids"]),
        add_relative_time_idx=True,
        add_target_scales=True,
    )


if __name__ == "__main__":
    way, data, began = sys.argv[1], Path(sys.argv[2]), time.monotonic()
    if way == "whole":
        dataset_of(data)
    else:
        for file in sorted(data.iterdir()):
            list(islice(dataset_of(file).to_dataloader(batch_size=128), 3))
    print(time.monotonic() - began)
