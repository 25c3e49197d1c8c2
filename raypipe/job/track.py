"""The job's `track` section."""

import re
from typing import Any, ClassVar

from pydantic import field_validator

from raypipe.job.component import Components
from raypipe.job.section import Affects, Section
from raypipe.job.values import Text, parse_duration


class TrackSettings(Section):
    """Says which experiment trackers get the run's settings and results."""

    _affects: ClassVar[Affects] = Affects.NOTHING

    mlflow: bool | str = False
    """The URI of the [MLflow](tracking.md#mlflow) tracking server that gets the settings, the metrics, the report and
    the model. `true` takes the environment's URI, as on Databricks.
    """
    experiment: Text | None = None
    """The MLflow experiment of a new run. By default it is the environment's, or else `raypipe`."""
    loggers: Components = []
    """The [Lightning loggers](tracking.md#lightning-loggers) that get the settings and the metrics. Each is the name of
    a class, or `{class_path: …, init_args: {…}}`.
    """
    timeout: Text = "60s"
    """How long a command waits at its end for a tracker that makes no progress. Training itself never waits."""

    @field_validator("mlflow", mode="before")
    @classmethod
    def _check_uri(cls, value: Any) -> Any:
        is_uri = isinstance(value, str) and re.fullmatch(r"databricks|[\w+.-]+://\S+", value)
        if not (is_uri or isinstance(value, bool | None)):
            raise ValueError("expected a URI such as http://localhost:5000, or true for the environment's.")
        return value or False

    @field_validator("timeout")
    @classmethod
    def _check_duration(cls, value: str) -> str:
        parse_duration(value)
        return value
