"""Completing a job with what lies in storage: its run's defaults, its tables, and the run it starts from."""

from typing import Any

from raypipe.job import Job
from raypipe.job.job import replace_data_settings
from raypipe.sources.lakehouse.tables import find_only_table, latest_version
from raypipe.sources.side_tables import with_side_columns
from raypipe.training.resume import apply_stored_defaults
from raypipe.training.warm_start import inherit_network


def resolve_job(job: Job, stored: dict[str, Any] | None = None) -> Job:
    """The job as it will run. `stored` are settings whose defaults it keeps, in place of those of its own run."""
    return inherit_network(with_side_columns(_with_table_version(apply_stored_defaults(job, stored))))


def _with_table_version(job: Job) -> Job:
    """Fix the version of a Delta or Iceberg table, so that the run records it and its trials and refit read it too."""
    table = find_only_table(job.data.paths) if job.data.version is None else None
    return replace_data_settings(job, version=latest_version(table)) if table else job
