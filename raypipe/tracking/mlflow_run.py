"""`track.mlflow` as a tracker.

The MLflow run's own tags say which steps and which model it has. So any later command sends just what is missing.
It uses a client of its own, and leaves the active run and the tracking URI of the user's program alone.
"""

import hashlib
import json
import os
import re
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.component import without_credentials
from raypipe.storage.documents import Document
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.tracking.metrics_feed import Row
from raypipe.tracking.pyfunc import save_pyfunc
from raypipe.tracking.tracker import Tracker, public_settings
from raypipe.training.summary import Summary

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_STEP_TAG, _MODEL_TAG, _CHANGED_TAG = "raypipe.step", "raypipe.model", "raypipe.changed."
_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED"}
_SUMMARY_METRICS = {"best_val_loss", "best_step", "training_seconds", "windows_per_second", "data_wait_fraction"}
_METRICS_AT_A_TIME = 900
_MAX_NAME_CHARACTERS, _MAX_VALUE_CHARACTERS = 230, 5000  # within MLflow's limits, also as a tag


class TrackedRuns(Document):
    """The content of tracking.json."""

    format_version: int = 1
    mlflow: dict[str, str] = {}  # the id of the MLflow run, by tracking URI


def tracking_uri(job: Job) -> str:
    """Import MLflow, and return the URI that `track.mlflow` stands for. Raises InputError if either is missing."""
    if find_spec("mlflow") is None:
        raise InputError("track.mlflow needs the package mlflow. Run `pip install 'raypipe[mlflow]'`.")
    import mlflow.pyfunc  # here, since two threads that import the same libraries can fail each other

    if isinstance(job.track.mlflow, str):
        return job.track.mlflow
    if mlflow.is_tracking_uri_set():
        return str(mlflow.get_tracking_uri())
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return "databricks"
    raise InputError(
        "track.mlflow is true, but the environment names no tracking server. "
        "Set MLFLOW_TRACKING_URI, or give the URI as track.mlflow."
    )


class MlflowRun(Tracker):
    """The MLflow run of one of raypipe's runs. `report_scores` are given if the command has made a report."""

    advice = "Once it works, run the same command again to send the rest."

    def __init__(
        self, job: Job, folder: RunFolder, console: Console, report_scores: dict[str, float] | None = None
    ) -> None:
        self._job, self._folder, self._console, self._report_scores = job, folder, console, report_scores
        self._uri = tracking_uri(job)
        self._public_uri = without_credentials(self._uri)
        self._settings = {_valid_name(key): _as_text(value) for key, value in public_settings(job).items()}
        self.name = f"MLflow at {self._public_uri}"
        self._run_id = ""
        self._tags: dict[str, str] = {}
        self._client: MlflowClient

    @override
    def open(self) -> int:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = MlflowClient(self._uri)
        run = self._find_or_create_run()
        self._tags, known = run.data.tags, run.data.params
        params = [Param(key, value) for key, value in self._settings.items() if key not in known]
        tags = [RunTag("raypipe.folder", str(self._folder.root))]
        for key, value in self._settings.items():  # MLflow refuses to change a parameter
            if known.get(key, value) != value or _CHANGED_TAG + key in self._tags:
                tags.append(RunTag(_CHANGED_TAG + key, value))
        self._client.log_batch(run.info.run_id, params=params, tags=tags, synchronous=True)
        self._client.update_run(run.info.run_id, status="RUNNING")
        return int(self._tags.get(_STEP_TAG, 0))

    @override
    def log(self, rows: list[Row]) -> None:
        widest = max(len(row.values) for row in rows)
        batch = rows[: max(_METRICS_AT_A_TIME // widest, 1)]
        self._log_metrics(batch)
        self._client.set_tag(self._run_id, _STEP_TAG, batch[-1].step, synchronous=True)
        del rows[: len(batch)]

    @override
    def close(self, summary: Summary) -> None:
        try:
            if summary.status == "finished":
                figures = summary.model_dump(include=_SUMMARY_METRICS, exclude_none=True)
                self._log_metrics([Row(time.time(), summary.steps, figures)])
                self._log_model()
            if self._report_scores is not None:
                self._log_metrics([Row(time.time(), summary.steps, self._report_scores)])
                self._log_report()
        finally:
            if summary.status != "running":
                self._client.set_terminated(self._run_id, _STATUSES.get(summary.status, "FAILED"))

    def _find_or_create_run(self) -> "Run":
        from mlflow.exceptions import MlflowException

        tracked = TrackedRuns.read_if_usable(self._folder.tracking) or TrackedRuns()
        run_id = self._run_id or tracked.mlflow.get(self._public_uri)
        run = None
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        if run is None or run.info.lifecycle_stage == "deleted":
            run = self._client.create_run(self._experiment_id(), run_name=self._job.name)
            self._console.info(f"{self.name} tracks this as the run {run.info.run_id}.")
        self._run_id = run.info.run_id
        if tracked.mlflow.get(self._public_uri) != run.info.run_id:
            tracked.mlflow[self._public_uri] = run.info.run_id
            tracked.write(self._folder.tracking)
        return run

    def _experiment_id(self) -> str:
        name = self._job.track.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return os.environ["MLFLOW_EXPERIMENT_ID"]
        name = name or ("/Shared/raypipe" if self._uri.startswith("databricks") else "raypipe")
        experiment = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id if experiment else self._client.create_experiment(name))

    def _log_metrics(self, rows: list[Row]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(_valid_name(name), float(value), round(1000 * row.time), row.step)
            for row in rows
            for name, value in row.values.items()
        ]
        self._client.log_batch(self._run_id, metrics=metrics, synchronous=True)

    def _log_model(self) -> None:
        if self._job.train.refit and not has_model(self._folder.refit.model):
            return  # the model that the run will forecast with is still to come
        digest = hashlib.sha256()
        for file in self._folder.final_model().children():
            digest.update(file.read())
        if self._tags.get(_MODEL_TAG) == digest.hexdigest():
            return
        with tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
            self._client.log_artifacts(self._run_id, str(save_pyfunc(self._folder, self._job, Path(scratch))), "model")
        self._client.set_tag(self._run_id, _MODEL_TAG, digest.hexdigest(), synchronous=True)
        self._console.info(f"{self.name} has the model as runs:/{self._run_id}/model.")

    def _log_report(self) -> None:
        with tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
            for file in (self._folder.report, self._folder.evaluation):
                if file.exists():
                    Path(scratch, file.name).write_bytes(file.read())
            self._client.log_artifacts(self._run_id, scratch)


def _valid_name(name: str) -> str:
    """MLflow takes only some characters, and only names that are plain relative paths."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_MAX_NAME_CHARACTERS]).split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)


def _as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_MAX_VALUE_CHARACTERS]
