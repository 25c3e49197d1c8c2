"""Puts all the guesses together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from raypipe.guessing.cross_section import complete_ids
from raypipe.guessing.draft import Guess
from raypipe.guessing.file_groups import FileGroups, Table, group_files, largest_file
from raypipe.guessing.given import Given
from raypipe.guessing.inspection import inspect_data
from raypipe.guessing.job_yaml import Settings, columns_with_role, format_names, unwrap_single
from raypipe.guessing.other_tables import add_joins, add_side_tables
from raypipe.guessing.roles import RoleGuesses, guess_roles
from raypipe.guessing.sample import Sample
from raypipe.guessing.series import add_series_guesses
from raypipe.guessing.structure import Structure, find_time_like_ids
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES
from raypipe.job.model import ModelSettings
from raypipe.sources.file_search import find_files
from raypipe.sources.listing import DataFile
from raypipe.storage.location import Location, without_secrets

_UNKNOWN_ROLES = ("time_varying_unknown_categoricals", "time_varying_unknown_reals")
_LIMITS_FOR_SMALL_DATA = {"max_steps": 2000}
_LIMITS_FOR_LARGE_DATA = {"max_steps": 6000, "max_time": "30m"}  # too large for the sample to hold all its rows


def guess_job(paths: list[str], overrides: Sequence[str]) -> Guess:
    """Guess a job for the data at `paths`. `overrides`, such as data.time=day, replace guesses."""
    given = Given.of(paths, overrides)
    groups = group_files(_find_files(paths, given), given.reading, given.targets, partial(inspect_data, given=given))
    sample, structure = inspect_data(groups.main_files, given)
    if structure.layout == "long" and not sample.is_whole and "group_ids" not in given.data:
        structure = replace(structure, ids=complete_ids(groups.main_files, sample, structure, given.reading))

    roles = guess_roles(sample, structure, given)
    data = {"layout": structure.layout, "time": structure.time_parts or structure.time, "group_ids": structure.ids}
    rows_seen = f"{'all' if sample.is_whole else 'a sample of'} {len(sample.frame):,} rows"
    guess = Guess({"data": data | roles.settings}, given, _write_notes(sample, structure, roles), rows_seen)
    if structure.layout != "table":
        add_series_guesses(guess, sample, structure, largest_file(groups.main_files).named_by.shown())
    model = given.model(structure.layout)
    guess.settings["train"] = _guess_limits(sample, given.section("train"), model)

    left_out = groups.left_out + _add_inputs_from_tables(guess, groups, sample, structure)
    guess.notes.extend(f"Left out, as it does not go with the rest: {table.path!r}." for table in groups.left_out)
    data_paths = [table.path for table in groups.main] if left_out else list(map(without_secrets, paths))
    guess.data["path"] = unwrap_single(data_paths)
    _drop_refused_inputs(guess, model)
    return guess


def _drop_refused_inputs(guess: Guess, model: type[ModelSettings]) -> None:
    if not model.takes_inputs:
        for key in ("calendar", *CATEGORICAL_ROLES, *REAL_ROLES):
            guess.data.pop(key, None)
    elif not model.takes_unknown_inputs:
        given = columns_with_role(guess.given.data)
        unknown = [name for key in _UNKNOWN_ROLES for name in guess.data.pop(key, []) if name not in given]
        if unknown:
            guess.notes.append(f"Left out, as this model takes only inputs known in advance: {format_names(unknown)}.")


def _find_files(paths: list[str], given: Given) -> list[DataFile]:
    """Find the files at the paths, other than those of runs and of the tables that the user has named."""
    storage = Location.of(str(given.settings.get("storage", "runs")))
    named = [file for path in given.reading.side_paths for file in find_files([path], setting="the table's path")]
    return find_files(paths, [storage, *(file.named_by for file in named)], version=given.reading.version)


def _add_inputs_from_tables(guess: Guess, groups: FileGroups, sample: Sample, structure: Structure) -> list[Table]:
    """Add the side tables and the joins. Return the tables that were not added."""
    if not guess.given.model(structure.layout).takes_inputs:
        return groups.side_tables + groups.with_times
    unjoined = groups.with_times
    if "join" not in guess.given.data:
        unjoined = add_joins(guess, groups.with_times, sample, structure)
    add_side_tables(guess, groups.side_tables, sample)
    return unjoined


def _guess_limits(sample: Sample, given_train: Settings, model: type[ModelSettings]) -> Settings:
    """Choose how long to train, unless the user or the kind of model has a limit already."""
    if (given_train | model.train_defaults).keys() & {"max_steps", "max_epochs", "max_time"}:
        return {}
    return dict(_LIMITS_FOR_SMALL_DATA if sample.is_whole else _LIMITS_FOR_LARGE_DATA)


def _write_notes(sample: Sample, structure: Structure, roles: RoleGuesses) -> list[str]:
    notes = [f"Left out, as {reason}: {format_names(names)}." for reason, names in roles.left_out.items()]
    for name, cell in sample.dirty_cells.items():
        if name not in structure.ids:
            notes.append(f"{name!r} has numbers, but also {cell!r}. Correct that, or list it in missing_values.")
    time_like_ids = find_time_like_ids(structure)
    if time_like_ids:
        notes.append(
            f"Check: {format_names(time_like_ids)} may be part of the time, which data.time can list. As an id, "
            "each of its values makes a series of its own."
        )
    if structure.has_duplicates:
        notes.append("Some series have several rows for one time. Add to group_ids, or set duplicates to sum or mean.")
    return notes
