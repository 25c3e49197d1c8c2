"""A run's model in MLflow's pyfunc format. Logged models name this module as their loader, so it must keep its name."""

import pkgutil
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypipe.job import Job
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1  # the model's data is a run folder, with job.yaml and model/
_KINDS_WITH_AN_EXTRA = ("chronos", "xgboost")  # the extra has the name of the kind


def save_pyfunc(run: RunFolder, job: Job, scratch: Path) -> Path:
    """Write the model that the run forecasts with to a new folder in `scratch`, and return that."""
    import mlflow.pyfunc

    copy = RunFolder(Location.of(scratch / "run"))
    copy.job.write(run.job.read())
    for file in run.final_model().children():
        (copy.model / file.name).write(file.read())
    extra = f"[{job.model.kind}]" if job.model.kind in _KINDS_WITH_AN_EXTRA else ""
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        loader_module=__name__,
        data_path=copy.root.path,
        pip_requirements=[f"raypipe{extra}=={version('raypipe')}", f"mlflow-skinny=={mlflow.__version__}"],
        metadata={"raypipe_format_version": FORMAT_VERSION},
    )
    return scratch / "model"


class Forecaster:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, folder: str) -> None:
        self.run = pkgutil.resolve_name("raypipe:Run")(folder)  # by name, since `Run` is in a higher layer

    def predict(self, model_input: "pd.DataFrame", params: dict[str, Any] | None = None) -> "pd.DataFrame":
        """See `Run.forecast`."""
        return self.run.forecast(model_input)


def _load_pyfunc(data_path: str) -> Forecaster:
    """MLflow calls this by its name."""
    return Forecaster(data_path)
