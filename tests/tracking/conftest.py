import os

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before any test imports mlflow


@pytest.fixture(autouse=True)
def no_tracker_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MLFLOW_TRACKING_", "MLFLOW_EXPERIMENT_", "DATABRICKS_")):
            monkeypatch.delenv(name)
