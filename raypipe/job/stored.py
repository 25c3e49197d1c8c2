"""A job in the form in which runs store it."""

from typing import Any

import yaml

from raypipe.job import Job
from raypipe.job.component import without_credentials
from raypipe.storage.location import Location, portable_path


def stored_settings(job: Job) -> dict[str, Any]:
    """Convert a job to the form that a run stores: defaults filled in, paths absolute, and no credentials in URIs."""
    settings = job.model_dump(mode="json", exclude={"tune"})
    if job.train.init_from:
        settings["train"]["init_from"] = portable_path(job.train.init_from)
    settings["data"] |= job.data.converted_paths(portable_path)
    settings["train"]["callbacks"] = without_credentials(settings["train"]["callbacks"])
    settings["track"] = without_credentials(settings["track"])
    return settings | {"storage": portable_path(job.storage)}


def job_from_stored(settings: dict[str, Any]) -> Job:
    """Rebuild a job from its stored form. One from before a version of the rules was recorded has version 1."""
    data = {"reading_version": 1, "target_version": 1} | settings["data"]
    return Job(**settings | {"data": data})


def write_job(job: Job, file: Location) -> None:
    """Write the job as a job file, in its stored form."""
    file.write(yaml.safe_dump(stored_settings(job), sort_keys=False, allow_unicode=True).encode())
