"""Each kind of model beside two peers: python -m benchmarks.kinds.compare FOLDER RESULTS [key.path=value ...]

FOLDER has the data sets of contests.py. RESULTS keeps each run and its forecasts, and what it has is not run again.
Each trial gets one core. Linux only.
"""

import argparse
import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import pandas as pd

from benchmarks.kinds.contests import CONTESTS, Contest, load_contest
from benchmarks.kinds.trial import Trial
from benchmarks.meter import measure

KINDS = ("tft", "xgboost", "nhits", "tide", "deepar", "patch", "chronos")
METHODS = (*KINDS, "autoets", "lightgbm", "ensemble")
_ON_ONE_CORE = "scale={workers: 0, cpus_per_worker: 1, use_gpu: false}"


def run_on_a_core(free_cores: SimpleQueue, trial: Trial) -> None:
    trial.folder.mkdir(exist_ok=True)
    (file := trial.folder / "trial.pickle").write_bytes(pickle.dumps(trial))
    core = free_cores.get()
    try:
        command = ["taskset", "--cpu-list", core, sys.executable, "-m", "benchmarks.kinds.trial", file]
        measured = measure(command, most_seconds=7200)
    finally:
        free_cores.put(core)
    assert not measured.stopped, f"{trial.method} on {trial.contest} ran out of {measured.stopped}."
    cost = {"training s": float(measured.last_line), "all s": measured.seconds, "peak GB": measured.peak / 1e9}
    (trial.folder / "cost.json").write_text(json.dumps(cost))


def scores(contest: Contest, folder: Path) -> pd.DataFrame:
    """Score each finished trial, on the points that all of them forecast, and on the sample that AutoETS may have."""
    keys, finished = [*contest.ids, contest.time], [each for each in METHODS if (folder / each / "cost.json").exists()]

    def by_point(frame: pd.DataFrame) -> pd.DataFrame:
        types = dict.fromkeys(contest.ids, str) | {contest.time: contest.times.dtype}
        return frame.astype(types).set_index(keys)

    outcomes = by_point(contest.test_rows).rename(columns={contest.target: "actual"})
    forecasts = {each: by_point(pd.read_parquet(folder / each / "forecasts.parquet")) for each in finished}
    whole = [each for each in finished if each != "autoets" or not contest.ets_sample]
    for method in whole:
        outcomes = outcomes[outcomes.index.isin(forecasts[method].index)]
    table = {}
    for method, frame in forecasts.items():
        scored = outcomes.assign(prediction=frame.prediction, mean=frame.get("mean", frame.prediction))
        parts = {"error": scored} if method in whole else {}
        if contest.ets_sample:
            parts["error on the sample"] = scored.query(contest.ets_sample)
        table[method] = json.loads((folder / method / "cost.json").read_text()) | {"points": len(scored)}
        for name, part in parts.items():
            assert part[["prediction", "mean"]].notna().all(axis=None), f"{method} has empty forecasts."
            table[method][name] = contest.error(part.reset_index())
    return pd.DataFrame(table).T


def compare(name: str, asked: argparse.Namespace) -> pd.DataFrame:
    (folder := asked.results.resolve() / name).mkdir(parents=True, exist_ok=True)
    data = asked.folder.resolve()
    contest = load_contest(name, data, folder, asked.periods_back)
    origins, free_cores = [str(origin) for origin in contest.origins], SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free_cores.put(core)

    def trial_of(method: str) -> Trial:
        trial = Trial(data, name, asked.periods_back, method, folder / method, origins)
        if method == "ensemble":
            runs = [folder / kind / kind for kind in KINDS if (folder / kind / "cost.json").exists()]
            return replace(trial, members=tuple(runs))
        places = [f"storage={trial.folder}", f"name={method}", _ON_ONE_CORE]
        return replace(trial, job=contest.job(method, places + asked.overrides)) if method in KINDS else trial

    wanted = [each for each in asked.methods if not (folder / each / "cost.json").exists()]
    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(partial(run_on_a_core, free_cores), [trial_of(each) for each in wanted if each != "ensemble"]))
    if "ensemble" in wanted:
        run_on_a_core(free_cores, trial_of("ensemble"))
    return scores(contest, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--data", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--periods-back", type=int, default=0, help="1 scores the period before the test period")
    asked = parser.parse_intermixed_args()
    for name in asked.data:
        print(name, compare(name, asked).round(4).to_string(), sep="\n", flush=True)
