"""Checks of whether a job may resume the run that has its name."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from raypipe.dataset.cache import Manifest
from raypipe.dataset.inheritance import parent_model
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.file import parse_yaml
from raypipe.job.job import replace_data_settings
from raypipe.job.section import Affects, Section, Tag
from raypipe.job.stored import job_from_stored
from raypipe.models.saved import read_card
from raypipe.sources.lakehouse.tables import find_only_table
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder


def _read_earlier_settings(job: Job) -> dict[str, Any] | None:
    """Read the settings of the job's run if it has begun, or else those of the run of `train.init_from`.

    The run of `train.init_from` does not decide how the data is read, so the job keeps its own `reading_version`,
    and its own version of a table.
    """
    folder = RunFolder.of(job)
    with suppress(OSError):  # the error is reported later, when the storage is used
        folder.job.require_answer()
        if folder.checkpoints.children() or folder.model.children():
            return dict(parse_yaml(folder.job.read(), folder.job.shown()))
        parent_folder = parent_model(job)
        if parent_folder:
            settings = read_card(parent_folder).job
            data_settings = settings["data"] | {"reading_version": job.data.reading_version, "version": None}
            return settings | {"data": data_settings}
    return None


def apply_stored_defaults(job: Job, stored: dict[str, Any] | None = None) -> Job:
    """Give a job the defaults that its run began with, even if raypipe's defaults have changed since.

    One of them is the version of its table, which was the latest then. A search keeps its defaults in the same way,
    and passes its settings as `stored`.
    """
    stored = stored or _read_earlier_settings(job)
    if stored is None:
        return replace_data_settings(job)
    data = {"reading_version": stored["data"].get("reading_version", 1)}
    stored_version = stored["data"].get("version")
    if job.data.version is None and stored_version is not None and find_only_table(job.data.paths):
        data["version"] = stored_version
    if "target_version" not in job.data.model_fields_set:
        data["target_version"] = stored["data"].get("target_version", 1)
    if data.get("target_version", job.data.target_version) == 1 and not isinstance(job.data.season, int):
        data["season"] = stored["data"].get("season", "auto")  # it has no effect, but names the run's cache
    if "normalize" not in job.data.model_fields_set:
        data["normalize"] = stored["data"]["normalize"]
    if stored["model"]["kind"] == job.model.kind:
        unset_keys = [
            key for key in job.model.keys_marked(Tag.DEFAULT_CHANGED) if key not in job.model.model_fields_set
        ]
        model = job.model.model_copy(update={key: stored["model"][key] for key in unset_keys})
        job = job.model_copy(update={"model": model})
    return replace_data_settings(job, **data)


def describe_data(manifest: Manifest) -> str:
    """Describe the prepared data in one line, for the error that says that the data has changed."""
    return f"{manifest.report.size}, fingerprint {manifest.fingerprint}"


def _flatten_settings(job: Job) -> dict[str, Any]:
    """Return the job's settings by dotted keys, such as `train.batch_size`."""
    flat: dict[str, Any] = {}
    for section, values in job.model_dump(mode="json").items():
        if isinstance(values, dict):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            flat[section] = values
    return flat


def _mismatch_error(run: Location, what: str, changes: list[str], advice: str = "") -> InputError:
    return InputError(
        f"The run in {run.shown()} was trained with {what}:\n"
        + "".join(f"  {change}\n" for change in changes)
        + f"Go back to what it had to resume it, or start a new run with name=ANOTHER.{advice}"
    )


def require_same_settings(stored: dict[str, Any], job: Job, run: Location, also: Collection[str] = ()) -> None:
    """Refuse to resume a run with settings that differ from the `stored` ones in a way that matters.

    The keys in `also` must match too, although a run may usually change them.
    """
    before = _flatten_settings(job_from_stored(stored))  # keys that the stored job lacks take their defaults
    now = _flatten_settings(job)
    keys = ["model.kind"] if before["model.kind"] != now["model.kind"] else now | before
    free_keys = _keys_free_on_resume(job)
    changes = []
    for key in keys:
        must_match = key in also or key not in free_keys
        if must_match and now.get(key) != before.get(key):
            changes.append(f"{key}: was {before.get(key)!r}, is now {now.get(key)!r}")
    if changes:
        raise _mismatch_error(run, "other settings", changes)


def require_same_data(fingerprint: str, description: str, manifest: Manifest, run: Location) -> None:
    """Refuse to resume a run on other data. `fingerprint` and `description` are those that the run stored."""
    if fingerprint != manifest.fingerprint:
        changes = [f"was: {description}", f"is now: {describe_data(manifest)}"]
        advice = f" To carry its model on to the new data, also give train.init_from={run.shown()}."
        raise _mismatch_error(run, "other data", changes, advice)


def _keys_free_on_resume(job: Job) -> set[str]:
    """Return the keys that may change when a run resumes.

    They include the keys for how files are read, since the data's fingerprint shows whether the rows have changed.
    """
    free = set(job.keys_marked(Affects.NOTHING))
    for name, section in job:
        if isinstance(section, Section):
            free |= {f"{name}.{key}" for key in section.keys_marked(Affects.NOTHING, Affects.READING)}
    return free
