"""The layout of a run's folder."""

import os
from dataclasses import dataclass
from typing import Protocol

from raypipe.errors import InputError
from raypipe.storage.location import Location

IMPORTANCES = "feature_importances.csv"
LOG = "ray.log"
LOGGERS = "loggers"
METRICS = "metrics.csv"
REFIT = "refit"
TENSORBOARD = "tensorboard"


class _RunSettings(Protocol):
    """The settings of a job that say where its run is."""

    storage: str
    name: str


@dataclass(frozen=True)
class RunFolder:
    """Gives the location of each file and folder of a run."""

    root: Location

    @classmethod
    def of(cls, job: _RunSettings) -> "RunFolder":
        """Return the folder of the job's run, which is `<storage>/<name>`. It need not exist."""
        return cls(Location.of(job.storage) / job.name)

    @property
    def job(self) -> Location:
        """The file with the settings that the run was trained with."""
        return self.root / "job.yaml"

    @property
    def summary(self) -> Location:
        """The file with the run's status and main figures."""
        return self.root / "summary.json"

    @property
    def model(self) -> Location:
        """The folder of the trained model."""
        return self.root / "model"

    @property
    def refit(self) -> "RunFolder":
        """The run that `train.refit` makes within this one."""
        return RunFolder(self.root / REFIT)

    def final_model(self) -> Location:
        """Find the model to forecast with and to export, which is the refitted one if there is one."""
        return self.refit.model if has_model(self.refit.model) else self.model

    @property
    def parent_model(self) -> Location:
        """The run's own copy of the model that `train.init_from` named."""
        return self.root / "initial-model"

    @property
    def calibration(self) -> Location:
        """The file with the corrections that calibrate the model's intervals."""
        return self.root / "calibration.json"

    @property
    def dependence(self) -> Location:
        """The file with the correlations of errors from which totals get their quantiles."""
        return self.root / "dependence.json"

    @property
    def evaluation(self) -> Location:
        """The file with the scores from `raypipe evaluate`."""
        return self.root / "evaluation.json"

    @property
    def report(self) -> Location:
        """The web page that describes the run."""
        return self.root / "report.html"

    @property
    def tracking(self) -> Location:
        """The file that says which MLflow run continues this one."""
        return self.root / "tracking.json"

    @property
    def checkpoints(self) -> Location:
        """The folder of the checkpoints that training can resume from."""
        return self.root / "checkpoints"

    @property
    def audit(self) -> Location:
        """The folder that records which windows were trained on."""
        return self.root / "audit"

    @property
    def pending_audit(self) -> Location:
        """The folder of audit files whose steps are not in a checkpoint yet."""
        return self.checkpoints / "audit"


def has_model(folder: Location) -> bool:
    """Check whether the folder holds a saved model."""
    return (folder / "model.json").exists()


def open_run(path: str | os.PathLike[str]) -> RunFolder:
    """Return the folder of an existing run. Raises InputError if there is no run at the path or URI."""
    run = RunFolder(Location.of(path))
    try:
        run.job.require_answer()
    except OSError as error:
        raise InputError(f"Cannot open the run in {run.root}: {error}. Check the path.") from None
    if not run.job.exists() and not has_model(run.model):
        raise InputError(
            f"There is no run in {run.root}. Give the folder that `raypipe train` made, "
            "which is <storage>/<name>, such as runs/demo."
        )
    return run
