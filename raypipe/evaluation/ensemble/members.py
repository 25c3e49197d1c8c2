"""Refuses runs that cannot be the members of one ensemble."""

import re

from raypipe.errors import InputError
from raypipe.evaluation.comparison.settings import comparable_settings
from raypipe.evaluation.request import request_backtests
from raypipe.job import Job
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES, DataSettings
from raypipe.job.inputs import Inputs
from raypipe.models.ensemble.job import OWN_KEYS
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.storage.run_folder import RunFolder

MAX_MEMBERS = 8  # with more, the weights that are tried would be too coarse
# The keys under `data` in which members may differ. Of `path`, `frequency` and `end`, the effect must be the same.
_FREE_KEYS = (*OWN_KEYS, "weight", "join", "static_path", "static_keys", "path", "frequency", "end")


def require_fit_together(members: dict[str, SavedModel]) -> None:
    """Refuse members, by name, that do not forecast the same series from the same data, or have no validation."""
    if len(members) > MAX_MEMBERS:
        raise InputError(f"An ensemble takes up to {MAX_MEMBERS} runs. Choose the best ones with `raypipe compare`.")
    for name, member in members.items():
        _require_supported(name, member)
    jobs = {name: member.job for name, member in members.items()}
    settings = {name: comparable_settings(job) for name, job in jobs.items()}
    data_keys = [f"data.{key}" for key in DataSettings.model_fields if key not in _FREE_KEYS]
    for key in (*data_keys, "window.max_prediction_length", "validation.align"):
        _require_same(key, {name: each[key] for name, each in settings.items()})
    for key in ("holidays", "static_keys"):
        _require_same(f"data.{key}", {name: value for name, job in jobs.items() if (value := getattr(job.data, key))})
    _require_same_roles(jobs)
    _require_nested_joins(jobs)
    _require_same_rows(members)


def require_same_files(runs: dict[str, RunFolder], members: dict[str, SavedModel]) -> None:
    """Refuse members whose `data.path` names other files. A folder with a side table may stand for one file in it."""
    # Runs and searches each keep their own copy of a data frame, which is named by the hash of its content.
    paths: dict[str, object] = {
        name: re.sub(r".*/frames/([0-9a-f]{20})$", r"the frame \1", ", ".join(member.job.data.paths))
        for name, member in members.items()
    }
    if len(set(paths.values())) == 1:
        return
    sources = [request_backtests(run, None, as_in_training=True).source for run in runs.values()]
    if len({frozenset(str(part.location) for part in source.parts) for source in sources}) > 1:
        _require_same("data.path", paths)


def _require_supported(name: str, member: SavedModel) -> None:
    job = member.job
    if job.model.kind == ENSEMBLE:
        raise InputError(f"{name} is itself an ensemble. Give the runs of its members instead.")
    if job.data.layout == "table":
        raise InputError(
            f"{name} is a run on a table, and ensembles are only for series, not for a table's regression or "
            "classification. Choose among such runs with `raypipe compare`."
        )
    if len(kind_of(job).output().targets) > 1:
        raise InputError(f"{name} has several targets, and an ensemble has one. Train runs for each target.")
    if job.validation.length == 0:
        raise InputError(
            f"{name} has validation.length: 0, so it has trained on the period that the weights are fitted on. Train "
            "it with a validation period, and with train.refit to use all the data."
        )
    if member.card.last_observed_step is None or "last_observed" not in member.series.column_names:
        raise InputError(f"{name} is from a release that did not record its validation period. Train a new run.")


def _require_same(what: str, values_by_run: dict[str, object]) -> None:
    pairs = list(values_by_run.items())
    for name, value in pairs[1:]:
        first_name, first = pairs[0]
        if value != first:
            raise InputError(
                f"The runs do not fit together: {what} is {first} in {first_name}, and {value} in {name}. "
                "Leave one of them out, or train it again so that they agree."
            )


def _require_same_roles(jobs: dict[str, Job]) -> None:
    """A column is read once for all members. They may only differ in whether they know it in advance."""
    roles_by_column: dict[str, dict[str, object]] = {}
    for name, job in jobs.items():
        roles = dict.fromkeys(Inputs.of(job.data).calendar, "a calendar feature")
        for role in CATEGORICAL_ROLES + REAL_ROLES:
            roles |= dict.fromkeys(getattr(job.data, role), role.replace("_unknown", "").replace("_known", ""))
        for column, role in roles.items():
            roles_by_column.setdefault(column, {})[name] = role
    for column, role_by_run in roles_by_column.items():
        _require_same(f"the role of {column!r}", role_by_run)


def _require_nested_joins(jobs: dict[str, Job]) -> None:
    widest = max(jobs, key=lambda name: len(jobs[name].data.join))
    for name, job in jobs.items():
        for table in job.data.join:
            if table not in jobs[widest].data.join:
                raise InputError(
                    f"The runs do not fit together: {name} has an entry in data.join that {widest} lacks, or has with "
                    "other keys. One member must join all the tables that the others do. Train one that does."
                )


def _require_same_rows(members: dict[str, SavedModel]) -> None:
    """The same settings may still have read other rows, if the files changed between the runs."""
    _require_same("data.frequency", {name: member.card.grid.frequency for name, member in members.items()})
    ends: dict[str, object] = {
        name: member.card.grid.show(member.card.last_observed_step or 0) for name, member in members.items()
    }
    _require_same("the end of the data", ends)
    (first_name, first), *others = members.items()
    columns = [name for name in first.series.column_names if name.startswith("label:")] + ["last_observed"]
    for name, other in others:
        if other.card.grid != first.card.grid or not other.series.select(columns).equals(first.series.select(columns)):
            raise InputError(
                f"The runs do not fit together: {first_name} and {name} were trained on different series or times. "
                "If the files have changed, train the earlier run again."
            )
