"""Whether a job may continue the run that has its name."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from raypipe.data.cache import Manifest
from raypipe.data.inheritance import parent_model
from raypipe.errors import InputError
from raypipe.job import Job, stored_job, with_data
from raypipe.job_data import READING_KEYS
from raypipe.job_file import parse_yaml
from raypipe.models.saved import read_card
from raypipe.run_folder import RunFolder
from raypipe.storage import Location, portable

# What changes neither the batches nor what a step does with them.
_FREE = (
    "name",
    "storage",
    "scale.",
    "tune.",
    "train.init_from",  # the run has its own copy of that model
    "data.path",
    *(f"data.{key}" for key in READING_KEYS),  # the fingerprint tells whether they change the rows
    "train.max_epochs",
    "train.max_steps",
    "train.checkpoint_every",
    "train.average_weights",
    "train.accumulate_grad_batches",
    "validation.every",
    "validation.patience",
    "validation.keep",
)


def stored_settings(job: Job) -> dict[str, Any]:
    """The job as a run keeps it: defaults filled in, paths absolute, and no keys from a URI."""
    settings = job.model_dump(mode="json", exclude={"tune"})
    settings["train"]["init_from"] = job.train.init_from and portable(job.train.init_from)
    paths = [portable(path) for path in job.data.paths]
    settings["data"]["path"] = paths[0] if isinstance(job.data.path, str) else paths
    settings["data"]["static_path"] = list(map(portable, job.data.static_path))
    return settings | {"storage": portable(job.storage)}


def with_its_runs_defaults(job: Job) -> Job:
    """A run keeps the defaults that it began with, and one that starts from another has that one's normalisation."""
    folder, kept = RunFolder.of(job), {}
    with suppress(OSError):  # which using the storage reports
        folder.job.require_answer()
        if folder.checkpoints.children() or folder.model.children():
            stored = parse_yaml(folder.job.read(), folder.job.shown())["data"]
            kept = {"reading_version": stored.get("reading_version", 1), "normalize": stored["normalize"]}
        elif parent := parent_model(job):
            kept = {"normalize": read_card(parent).job["data"]["normalize"]}
    if "normalize" in job.data.model_fields_set:
        kept.pop("normalize", None)
    return with_data(job, **kept)


def describe_data(manifest: Manifest) -> str:
    return f"{manifest.report.size}, fingerprint {manifest.fingerprint}"


def _flattened(job: Job) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for section, values in job.model_dump(mode="json").items():
        flat |= (
            {f"{section}.{key}": value for key, value in values.items()}
            if isinstance(values, dict)
            else {section: values}
        )
    return flat


def _refusal(run: Location, what: str, changes: list[str]) -> InputError:
    return InputError(
        f"The run in {run.shown()} was trained with {what}:\n"
        + "".join(f"  {change}\n" for change in changes)
        + "Go back to what it had to resume it, or start a new run with name=ANOTHER."
    )


def require_same_settings(stored: dict[str, Any], job: Job, run: Location, also: Collection[str] = ()) -> None:
    """`also` are keys that may otherwise change."""
    before = _flattened(stored_job(stored))  # keys added since then take their defaults
    now = _flattened(job)
    keys = ["model.kind"] if before["model.kind"] != now["model.kind"] else now | before
    free = (*_FREE, *(f"model.{key}" for key in job.model.free_on_resume))
    changes = [
        f"{key}: was {before.get(key)!r}, is now {now.get(key)!r}"
        for key in keys
        if now.get(key) != before.get(key) and (key in also or not key.startswith(free))
    ]
    if changes:
        raise _refusal(run, "other settings", changes)


def require_same_data(fingerprint: str, description: str, manifest: Manifest, run: Location) -> None:
    if fingerprint != manifest.fingerprint:
        raise _refusal(run, "other data", [f"was: {description}", f"is now: {describe_data(manifest)}"])
