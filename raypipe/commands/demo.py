"""`raypipe demo`: data, training and forecasts on one cluster."""

import shlex
from importlib.resources import files
from pathlib import Path

import yaml

from raypipe.commands.demo_data import write_retail_data
from raypipe.commands.predict import forecast_and_report
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.commands.resolve import resolve_job
from raypipe.commands.train import open_training_context, train_in
from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.forecast.outputs.folder import FolderDestination
from raypipe.forecast.request import PredictOptions, request_series_forecasts
from raypipe.job import Job
from raypipe.storage.location import Location, require_writable
from raypipe.storage.parquet import read_parquet
from raypipe.storage.run_folder import RunFolder

DEMO_FOLDER = "raypipe-demo"
_MARK = "# Written by `raypipe demo`.\n"


def write_demo(folder: Path, console: Console) -> Path:
    """Write the data and the job, unless they are there, and return the job file."""
    job_file = folder / "job.yaml"
    require_writable(Location.of(folder), "the folder")
    is_ours = job_file.read_text().startswith(_MARK) if job_file.exists() else not any(folder.iterdir())
    if not is_ours:
        raise InputError(f"{folder} holds files that are not the demo's. Give a new or empty folder.")
    if not job_file.exists():
        settings = yaml.safe_load(files("raypipe.commands").joinpath("demo.yaml").read_text())
        settings["storage"], settings["data"]["path"] = str(folder / "runs"), str(folder / "data")
        job_file.write_text(_MARK + yaml.safe_dump(settings, sort_keys=False, default_flow_style=None))
    if not (folder / "data").exists():
        write_retail_data(folder / "_data")
        (folder / "_data").rename(folder / "data")
    console.info(f"Made-up retail sales are in {folder / 'data'}, and the job is {job_file}.")
    return job_file


def demo(folder: Path, address: str | None, console: Console) -> RunFolder:
    """Write the data and the job, train, and show the first forecasts."""
    refuse_ray_client(address)
    job_file = write_demo(folder, console)
    job = resolve_job(Job.load(job_file))
    run, out = RunFolder.of(job), Location.of(folder / "forecasts")
    destination = FolderDestination(out)
    destination.require_usable()
    with open_training_context(job, address, console) as context:
        train_in(context)
        forecast_and_report(request_series_forecasts(run.model, out, PredictOptions()), destination, context)
    first_part = next(file for file in out.children() if file.name.endswith(".parquet"))
    first_rows = read_parquet(first_part).to_pandas().head(7)
    console.result(f"\n{first_rows.to_string(index=False, float_format='%.1f')}\n")
    console.info(
        f"Next: copy {shlex.quote(str(job_file))}, name your own files and columns in it, and `raypipe train` it."
    )
    return run
