"""Completing a job with what lies in storage: its run's defaults, its tables, and the run it starts from."""

from contextlib import suppress
from typing import Any

from raypipe.dataset.inheritance import parent_model
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.job import replace_data_settings
from raypipe.models.ensemble.settings import ENSEMBLE, HOW_TO_MAKE
from raypipe.models.saved import read_card
from raypipe.sources.lakehouse.tables import find_only_table, latest_version
from raypipe.sources.side_tables import with_side_columns
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.training.resume import apply_stored_defaults
from raypipe.training.warm_start import inherit_network


def resolve_job(job: Job, stored: dict[str, Any] | None = None) -> Job:
    """The job as it will run. `stored` are settings whose defaults it keeps, in place of those of its own run."""
    _refuse_ensemble(job)
    return inherit_network(with_side_columns(_with_table_version(apply_stored_defaults(job, stored))))


def _refuse_ensemble(job: Job) -> None:
    if job.model.kind == ENSEMBLE:
        raise InputError(f"This is the job of an ensemble, which is not trained itself. {HOW_TO_MAKE}")
    run = RunFolder.of(job)
    with suppress(OSError):  # the error is reported later, when the storage is used
        run.job.require_answer()
        if _is_ensemble(run.model):
            raise InputError(f"There is an ensemble in {run.root.shown()}. Start a new run with name=ANOTHER.")
    parent = parent_model(job)
    if parent and _is_ensemble(parent):
        raise InputError("train.init_from names an ensemble. Give the run of one of its members.")


def _is_ensemble(model: Location) -> bool:
    return has_model(model) and read_card(model).job["model"]["kind"] == ENSEMBLE


def _with_table_version(job: Job) -> Job:
    """Fix the version of a Delta or Iceberg table, so that the run records it and its trials and refit read it too."""
    table = find_only_table(job.data.paths) if job.data.version is None else None
    return replace_data_settings(job, version=latest_version(table)) if table else job
