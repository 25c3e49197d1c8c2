"""Forecast error on the Stallion data, through the command line: python benchmarks/stallion.py JOB.yaml"""

import subprocess
import sys
import tempfile

import pandas as pd

import raypipe

ORIGIN = "2017-07-01"


def mean_absolute_error(job_file: str, seed: int, storage: str) -> float:
    command = [sys.executable, "-m", "raypipe"]
    run = f"{storage}/seed-{seed}"
    subprocess.run(
        [*command, "train", job_file, f"storage={storage}", f"name=seed-{seed}", f"train.seed={seed}"], check=True
    )
    subprocess.run([*command, "predict", run, "--origin", ORIGIN, "--out", f"{run}/forecasts"], check=True)
    data = raypipe.Job.load(job_file).data
    keys = [*data.group_ids, data.time]
    actual = pd.read_parquet(data.path, columns=[*keys, data.target])
    actual = actual[actual[data.time] >= ORIGIN]
    joined = actual.merge(pd.read_parquet(f"{run}/forecasts"), on=keys, how="left", validate="one_to_one")
    return float((joined[data.target] - joined["prediction"]).abs().mean(skipna=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        errors = [mean_absolute_error(sys.argv[1], seed, folder) for seed in range(3)]
    print("MAE by seed:", ", ".join(f"{error:.1f}" for error in errors), f"mean {sum(errors) / 3:.1f}")
