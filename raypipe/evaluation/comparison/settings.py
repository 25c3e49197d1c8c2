"""Finds the settings in which runs differ."""

import re
from typing import Any

import pandas as pd

from raypipe.job import Job
from raypipe.job.stored import stored_settings
from raypipe.models.ensemble.settings import ENSEMBLE


def comparable_settings(job: Job) -> dict[str, Any]:
    """List the settings by keys such as `train.max_steps`, without the name and the storage.

    Each run keeps its own copy of a data frame, so that is given by the hash in its name, and not by its path.
    """
    sections = {name: keys for name, keys in stored_settings(job).items() if isinstance(keys, dict)}
    if job.model.kind == ENSEMBLE:
        del sections["train"]  # it is not trained, so these are only defaults
    settings = {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}
    copy = re.search(rf"/{re.escape(job.name)}/frames/([0-9a-f]+)($|\?)", str(settings["data.path"]))
    return settings | ({"data.path": f"frame {copy[1]}"} if copy else {})


def differing_settings(jobs: dict[str, Job]) -> pd.DataFrame:
    """Tabulate the settings that differ. A key that only some kinds of model have must differ among those."""
    by_run = [comparable_settings(job) for job in jobs.values()]
    rows = {}
    for key in dict.fromkeys(key for settings in by_run for key in settings):
        values = [settings[key] for settings in by_run if key in settings]
        if any(value != values[0] for value in values):
            rows[key] = [settings.get(key) for settings in by_run]
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="setting"), list(jobs), dtype=object)
