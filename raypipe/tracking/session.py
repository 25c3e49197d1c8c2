"""What the commands call: checking the job's trackers, and feeding them for the length of a command."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import yaml

from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.file import parse_yaml
from raypipe.job.stored import stored_settings
from raypipe.job.values import parse_duration
from raypipe.process import set_environment
from raypipe.storage.run_folder import LOGGERS, METRICS, RunFolder
from raypipe.storage.spool import Spool
from raypipe.tracking.lightning_logger import LightningLogger, load_logger
from raypipe.tracking.mlflow_run import MlflowRun, tracking_uri
from raypipe.tracking.sender import Sender
from raypipe.tracking.tracker import Tracker
from raypipe.training.summary import Summary

_TIMEOUT_AFTER_INTERRUPT_S = 5.0

# MLflow would otherwise report its use to its makers, and run uv on the working directory to describe a model.
_MLFLOW_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_UV_AUTO_DETECT": "false"}
# Its own retries would hide an outage for minutes.
_MLFLOW_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


def require_trackers(job: Job) -> None:
    """Raise InputError for a missing package or a wrong logger. It contacts no tracker."""
    with _mlflow_environment(job):
        if job.track.mlflow:
            tracking_uri(job)
        for component in job.track.loggers:
            load_logger(component, Path())


@contextmanager
def track_training(job: Job, spool: Spool, console: Console, step: int | None) -> Iterator[None]:
    """Feed the trackers while the block trains on from `step`. That is None if the run has nothing left to do."""
    folder, metrics_file = RunFolder.of(job), spool.local / METRICS
    if step == 0:  # an earlier attempt saved nothing, and may have had any settings
        folder.tracking.remove()
        metrics_file.unlink(missing_ok=True)
    if step is None and job.track.mlflow:
        _store_track_section(job, folder)
    with _mlflow_environment(job):
        trackers: list[Tracker] = [MlflowRun(job, folder, console)] if job.track.mlflow else []
        if step is not None:
            trackers += [LightningLogger(each, job, spool.local / LOGGERS, step) for each in job.track.loggers]
        with _feed(trackers, job, folder, metrics_file, console):
            yield


def update_mlflow(job: Job, folder: RunFolder, console: Console, report_scores: dict[str, float] | None = None) -> None:
    """Send MLflow what it lacks of a run that is not training, and with `report_scores` the report. It only warns."""
    if not job.track.mlflow:
        return
    with _mlflow_environment(job), tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        try:
            tracker = MlflowRun(job, folder, console, report_scores)
        except InputError as error:
            console.warn(f"Nothing was sent to MLflow. {error}")
            return
        metrics_file = Path(scratch, METRICS)
        with suppress(FileNotFoundError):
            metrics_file.write_bytes((folder.root / METRICS).read())
        with _feed([tracker], job, folder, metrics_file, console):
            pass


@contextmanager
def _feed(trackers: list[Tracker], job: Job, folder: RunFolder, metrics_file: Path, console: Console) -> Iterator[None]:
    senders = [Sender(tracker, metrics_file, console) for tracker in trackers]
    timeout_s = parse_duration(job.track.timeout)
    try:
        yield
    except KeyboardInterrupt:
        timeout_s = min(timeout_s, _TIMEOUT_AFTER_INTERRUPT_S)
        raise
    finally:
        try:
            for sender in senders:
                sender.finish(Summary.read_or_new(folder.summary))
            for sender in senders:
                sender.wait(timeout_s)
        finally:
            for sender in senders:
                sender.abandon()


def _mlflow_environment(job: Job) -> AbstractContextManager[None]:
    """Set MLflow's variables for a block. They also apply to a logger that uses MLflow."""
    if not (job.track.mlflow or job.track.loggers):
        return nullcontext()
    defaults = {name: os.environ.get(name, value) for name, value in _MLFLOW_DEFAULTS.items()}
    return set_environment(defaults | _MLFLOW_SETTINGS)


def _store_track_section(job: Job, folder: RunFolder) -> None:
    """Note a tracker that was added to a finished run, so that `report` finds it."""
    stored, track = parse_yaml(folder.job.read(), folder.job.shown()), stored_settings(job)["track"]
    if stored.get("track") != track:
        folder.job.write(yaml.safe_dump(stored | {"track": track}, sort_keys=False, allow_unicode=True).encode())
