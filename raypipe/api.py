"""The commands as Python functions.

They raise `InputError` if the job or the data is wrong, and report through the logger `raypipe`.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from raypipe.commands import compare as compare_command
from raypipe.commands import demo as demo_command
from raypipe.commands import ensemble as ensemble_command
from raypipe.commands import prepare as prepare_command
from raypipe.commands import train as train_command
from raypipe.commands import tune as tune_command
from raypipe.commands.demo import DEMO_FOLDER
from raypipe.commands.family import EvaluationOptions
from raypipe.commands.frames import Data, PathLike, data_paths, job_on
from raypipe.commands.runs import list_runs, runs_as_frame
from raypipe.console import Console
from raypipe.job import Job
from raypipe.job.file import parse_yaml
from raypipe.reporting.comparison import Comparison
from raypipe.run import Forecasts, Run
from raypipe.storage.frames import is_frame
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder, open_run
from raypipe.timeline.clock import TimeValue

JobLike = Job | PathLike | dict[str, Any]


def _as_job(job: JobLike) -> Job:
    if isinstance(job, Job):
        return job
    if isinstance(job, str) and "\n" in job:  # as `init` returns it
        job = parse_yaml(job, "The job")
    return Job(**job) if isinstance(job, dict) else Job.load(job)


def _open_runs(runs: Sequence[PathLike | Sequence[PathLike]]) -> list[RunFolder]:
    return [open_run(path) for each in runs for path in ([each] if isinstance(each, str | os.PathLike) else each)]


def init(path: Data, overrides: Sequence[str] = ()) -> str:
    """Look at the data, and return the text of a job file for it. Comments in it mark each guess.

    The job is tried on the data. If `prepare` would refuse it, a warning and a comment at its top say why.

    Args:
        path: A file, folder, glob or URI, a list of them, or a data frame. The job for a frame has no `data.path`.
        overrides: Settings that are not to be guessed, such as `["data.target=sales"]`.
    """
    from raypipe.commands.init import init as init_command

    with tempfile.TemporaryDirectory() as folder, data_paths(path, Location.of(folder)) as paths:
        return init_command(paths or [], overrides, Console(), writes_path=not is_frame(path))


def prepare(job: JobLike, address: str | None = None, *, data: Data = None, verbose: bool = True) -> dict[str, Any]:
    """Read, check and cache the data, which `train` otherwise does. Returns the counts of rows, windows and repairs.

    Args:
        job: A `Job`, the path of a job file, or a dict with a job file's keys.
        address: The Ray cluster to use. Without one, small data is prepared in this process.
        data: As for `train`.
        verbose: Whether to log progress and warnings.
    """
    with job_on(_as_job(job), data) as job:
        return prepare_command.prepare(job, address, Console(verbose)).model_dump()


def train(job: JobLike, address: str | None = None, *, data: Data = None, verbose: bool = True) -> Run:
    """Train the job, or resume the run that has its name, and return that `Run`.

    Ctrl-C saves a checkpoint before it interrupts.

    Args:
        job: A `Job`, the path or the text of a job file, or a dict with a job file's keys.
        address: The Ray cluster to use, such as `10.0.0.5:6379`. By default it is `RAY_ADDRESS`, or the Ray that this
            program has initialised, or else a private cluster that lasts for the call.
        data: Takes the place of `data.path`. It may be a pandas or polars frame, an Arrow table or a
            `ray.data.Dataset`, of which the run keeps a copy.
        verbose: Whether to log progress and warnings.
    """
    with job_on(_as_job(job), data) as job:
        return Run(train_command.train(job, address, Console(verbose)).root.uri)


def predict(
    run: PathLike,
    out: PathLike | None = None,
    data: Data = None,
    origin: TimeValue | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
    calibrate: bool = False,
    *,
    total_by: str | Sequence[str] = (),
    total: bool = False,
    cumulative: bool = False,
    what_if: str | Sequence[str] = (),
    format: str | None = None,
    verbose: bool = True,
) -> Forecasts:
    """Forecast with the run in this folder. It is short for `Run(run).predict(...)`, and takes its options."""
    return Run(run).predict(
        out,
        data,
        origin,
        address,
        overrides,
        calibrate,
        total_by=total_by,
        total=total,
        cumulative=cumulative,
        what_if=what_if,
        format=format,
        verbose=verbose,
    )


def evaluate(run: PathLike, data: Data = None, folds: int | None = None, **options: Any) -> dict[str, Any]:
    """Score the run in this folder. It is short for `Run(run).evaluate(...)`, and takes its options."""
    return Run(run).evaluate(data, folds, **options)


def report(run: PathLike, address: str | None = None, *, verbose: bool = True) -> str:
    """Write the report of the run in this folder. It is short for `Run(run).report(...)`."""
    return Run(run).report(address, verbose=verbose)


def compare(
    *runs: PathLike | Sequence[PathLike],
    data: Data = None,
    folds: int | None = None,
    overrides: Sequence[str] = (),
    address: str | None = None,
    verbose: bool = True,
) -> Comparison:
    """Score runs on the same points, beside naive baselines, and return a `Comparison`. It stores nothing.

    Args:
        *runs: At least two runs or their folders, one by one or as a list.
        data: The files or the data frame to score all runs on. By default each run on series reads its training data,
            with any rows after `data.end`, and runs on a table read the first run's.
        folds: How many origins to forecast from. By default, up to 10 that no run has seen.
        overrides: As for `Run.predict`.
        address: As for `Run.predict`.
        verbose: Whether to log progress and warnings.

    Raises:
        InputError: The runs do not forecast the same thing, or share no point.
    """
    folders = compare_command.name_runs(_open_runs(runs))
    with data_paths(data, next(iter(folders.values())).root) as files:
        options = EvaluationOptions(files, folds, overrides=tuple(overrides))
        return compare_command.compare(folders, options, address, Console(verbose))


def ensemble(*runs: PathLike | Sequence[PathLike], name: str, address: str | None = None, verbose: bool = True) -> Run:
    """Combine runs into a new `Run`, which averages their forecasts with weights fitted on the validation period.

    It keeps a copy of each model. Its `ensemble.json` has the weights and the validation scores.

    Args:
        *runs: From 2 to 8 runs or their folders, one by one or as a list. They must forecast the same target and
            horizon from the same series. The first that has intervals decides the quantiles.
        name: The name of the new run, whose folder lies beside the first run's.
        address: As for `Run.predict`.
        verbose: Whether to log progress, the weights and warnings.

    Raises:
        InputError: The runs do not fit together, or there is a run of that name.
    """
    return Run(ensemble_command.ensemble(_open_runs(runs), name, address, Console(verbose)).root.uri)


def runs(storage: PathLike = "runs") -> pd.DataFrame:
    """List the runs under a storage as a data frame, the most recently updated first.

    The columns are `name`, `status`, `steps`, `best_val_loss`, `kind`, `updated`, `problem` and `path`. Unfinished and
    damaged runs are listed too.

    Args:
        storage: The folder or URI that holds the runs.

    Raises:
        InputError: There is no such folder.
    """
    folder = Location.of(storage)
    return runs_as_frame(list_runs(folder), folder)


def tune(job: JobLike, address: str | None = None, *, data: Data = None, verbose: bool = True) -> Job:
    """Search the job's `tune.space`, or resume the search that has its name. Returns the job of the best trial.

    Args:
        job: As for `train`.
        address: As for `train`.
        data: As for `train`.
        verbose: Whether to log progress and warnings.
    """
    with job_on(_as_job(job), data) as job:
        return tune_command.tune(job, address, Console(verbose))


def export(run: PathLike) -> str:
    """Export the model of the run in this folder. It is short for `Run(run).export()`."""
    return Run(run).export()


def demo(folder: PathLike = DEMO_FOLDER, address: str | None = None, *, verbose: bool = True) -> Run:
    """Make up retail sales, train a TFT on them and forecast.

    Args:
        folder: Where to put the data, the job file, the run and the forecasts.
        address: As for `train`.
        verbose: Whether to log progress and the first forecasts.
    """
    return Run(demo_command.demo(Path(folder), address, Console(verbose)).root.uri)
