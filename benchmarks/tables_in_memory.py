"""The usual ways to train on the market data: python benchmarks/tables_in_memory.py mlp|xgboost DATA DAYS STEPS

The last 20 of the DAYS are held out, and the score is printed last. The network trains on every fifth file.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

HELD_OUT_DAYS, BATCH = 20, 4096
TARGETS = ["responder_0", "responder_1"]


def read(files: list[Path]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features, and the other columns."""
    frame = pd.read_parquet(files)
    features = [name for name in frame if name.startswith("feature_")]
    return frame[features].replace([np.inf, -np.inf], np.nan), frame[["weight", *TARGETS]].copy()


def mlp(training: list[Path], validation: list[Path], steps: int) -> str:
    import torch
    from sklearn.metrics import r2_score

    from raypipe.models.mlp.network import Network
    from raypipe.models.mlp.settings import Settings

    torch.manual_seed(0)
    (x, rest), (held_x, held_rest) = read(training[::5]), read(validation)
    x, y = x.fillna(0), rest[TARGETS]
    inputs, held_inputs = (torch.tensor(((each - x.mean()) / x.std()).to_numpy()) for each in (x, held_x.fillna(0)))
    targets, weights = torch.tensor(((y - y.mean()) / y.std()).to_numpy()), torch.tensor(rest[["weight"]].to_numpy())
    network = Network(Settings(kind="mlp"), x.shape[1], len(TARGETS)).layers
    optimizer = torch.optim.Adam(network.parameters(), 0.003, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    order = torch.cat([torch.randperm(len(x)) for _ in range(steps * BATCH // len(x) + 1)])
    for rows in order.split(BATCH)[:steps]:
        optimizer.zero_grad()
        ((weights[rows] * (network(inputs[rows]) - targets[rows]) ** 2).mean() / weights[rows].mean()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    predicted = network(held_inputs).detach().numpy() * y.std().to_numpy() + y.mean().to_numpy()
    scores = r2_score(held_rest[TARGETS], predicted, sample_weight=held_rest.weight, multioutput="raw_values")
    return f"R² {scores.round(4)} from {len(x):,} rows"


def boosted(training: list[Path], validation: list[Path], steps: int) -> str:
    """As frugal as it can be in memory: the rows once, in one array, and a quantile matrix."""
    import pyarrow.parquet as pq
    import xgboost

    def matrix(files: list[Path], like: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
        ends = np.cumsum([pq.read_metadata(file).num_rows for file in files])
        x, rests = np.empty((ends[-1], read(files[:1])[0].shape[1]), np.float32), []
        for file, end in zip(files, ends, strict=True):
            features, rest = read([file])
            x[end - len(features) : end] = features
            rests.append(rest)
        rest = pd.concat(rests)
        return xgboost.QuantileDMatrix(x, rest.responder_0, weight=rest.weight, ref=like)

    rows = matrix(training)
    booster = xgboost.train({"max_depth": 5, "subsample": 0.8, "eta": 0.3}, rows, steps)
    return f"RMSE {float(booster.eval(matrix(validation, rows)).rpartition(':')[2]):.4f}"


if __name__ == "__main__":
    way, data, days, steps = sys.argv[1:]
    files = [Path(data, f"partition_id={number}/part-0.parquet") for number in range(int(days) // 10)]
    split = len(files) - HELD_OUT_DAYS // 10
    print({"mlp": mlp, "xgboost": boosted}[way](files[:split], files[split:], int(steps)))
