"""Default settings on test periods, beside the stock TFT's: python benchmarks/accuracy.py FOLDER [NAME ...]

FOLDER has the data sets of real_jobs.py. A report of the first run goes to the working directory.
"""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from real_jobs import DATA_SETS, real_job

import raypipe
from raypipe.cluster.connect import connected

STEPS, SEEDS, PROCESSES = 600, (1, 2, 3), 2  # the defaults were chosen with seed 0
WAYS = {
    "raypipe": [],
    # TemporalFusionTransformer's own defaults with a GroupNormalizer. The tuned kernels compute the same function.
    "stock": ["data.normalize=series", "train.learning_rate=0.001", "train.average_weights=false"],
}


def scores(job: raypipe.Job, name: str, way: str) -> dict:
    run = raypipe.train(job)
    evaluation = run.evaluate(folds=DATA_SETS[name][2], calibrate=way == "raypipe")
    assert not any(fold["series_in_training"] or fold["series_in_selection"] for fold in evaluation["folds"])
    if (name, way, job.train.seed) == ("stallion", "raypipe", SEEDS[0]):
        shutil.copy(run.report(), "stallion.html")
    overall = evaluation["overall"]
    found = {each: overall[each]["mae"] for each in ("model", "last_value", "seasonal_naive")}
    row = {"data": name, "way": way, "seed": job.train.seed, **found, "covered": overall["coverage"]["p10-p90"]}
    print(row, flush=True)
    return row


def on_one_cluster(folder: Path, trials: list[tuple[str, str, int]]) -> list[dict]:
    with tempfile.TemporaryDirectory() as storage:
        shared = [f"train.max_steps={STEPS}", "scale={workers: 1, cpus_per_worker: 1, use_gpu: false}"]
        jobs = [
            real_job(
                folder, name, Path(storage), *shared, *WAYS[way], f"train.seed={seed}", f"name={name}-{way}-{seed}"
            )
            for name, way, seed in trials
        ]
        with connected(jobs[0]):
            return [scores(job, name, way) for job, (name, way, _) in zip(jobs, trials, strict=True)]


if __name__ == "__main__":
    trials = [(name, way, seed) for seed in SEEDS for name in sys.argv[2:] or DATA_SETS for way in WAYS]
    with ProcessPoolExecutor(PROCESSES) as pool:
        shares = pool.map(partial(on_one_cluster, Path(sys.argv[1])), [trials[n::PROCESSES] for n in range(PROCESSES)])
        results = pd.DataFrame([row for share in shares for row in share]).sort_values(["data", "way", "seed"])
    print(results.groupby(["data", "way"]).mean().drop(columns="seed"))
