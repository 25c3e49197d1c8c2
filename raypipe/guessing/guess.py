"""Puts all the guesses together into a commented job file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from raypipe.errors import InputError, suggest
from raypipe.guessing.counts import guess_count_settings
from raypipe.guessing.cross_section import complete_ids
from raypipe.guessing.file_groups import FileGroups, group_files, largest_file
from raypipe.guessing.frequency import choose_window, guess_time_settings
from raypipe.guessing.future import find_future_rows
from raypipe.guessing.job_yaml import Settings, format_job
from raypipe.guessing.joins import guess_join
from raypipe.guessing.roles import RoleGuesses, guess_roles
from raypipe.guessing.sample import Sample, read_sample
from raypipe.guessing.structure import Structure, find_time_like_ids, guess_structure
from raypipe.guessing.time_parts import find_clock_parts, find_parts_from_year, with_joined_time
from raypipe.job import Job
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES, DataSettings
from raypipe.job.file import apply_override
from raypipe.job.kinds import settings_class
from raypipe.job.section import Affects
from raypipe.job.values import as_list
from raypipe.sources.column_names import fold_name
from raypipe.sources.file_search import find_files
from raypipe.sources.listing import DataFile
from raypipe.sources.text.labels import trim_labels
from raypipe.storage.location import Location, without_secrets

_LIMITS_FOR_SMALL_DATA = {"max_steps": 2000}
_LIMITS_FOR_LARGE_DATA = {"max_steps": 6000, "max_time": "30m"}  # too large for the sample to hold all its rows
_MAX_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Guess:
    """Holds a guessed job, before it is written."""

    guessed: Settings
    given: Settings  # by the user, which replaces any guess
    notes: list[str]
    rows_seen: str

    def text(self, verdict: str = "") -> str:
        """Write the job file. `verdict` becomes a comment at its top."""
        return format_job(self.guessed, self.given, self.notes, self.rows_seen, verdict)

    def with_own_validation_periods(self) -> "Guess":
        """Hold out each series' own last steps, for series that do not end together."""
        return replace(self, guessed=self.guessed | {"validation": {"align": "series"}})

    def with_shorter_window(self) -> "Guess | None":
        """Halve the history, and the horizon once it is the longer. Return None if both are as short as can be."""
        window = self.guessed["window"]
        history, horizon = window["max_encoder_length"], window["max_prediction_length"]
        if history == horizon == 1:
            return None
        history, horizon = (history // 2, horizon) if history > horizon else (history, horizon // 2)
        shorter = {"max_encoder_length": history, "max_prediction_length": horizon}
        return replace(self, guessed=self.guessed | {"window": shorter})


def guess_job(paths: list[str], overrides: Sequence[str]) -> Guess:
    """Guess a job for the data at `paths`. `overrides`, such as data.time=day, replace guesses."""
    given = _parse_overrides(overrides)
    given_data = given["data"]
    targets = list(map(str, as_list(given_data.get("target"))))
    data = _make_reading_settings(paths, given_data)
    given_side_files = [file for path in data.static_path for file in find_files([path], setting="data.static_path")]
    storage = Location.of(str(given.get("storage", "runs")))
    given_files = [file for path in data.side_paths for file in find_files([path], setting="the other tables' paths")]
    files = find_files(paths, [storage, *(file.location for file in given_files)])

    inspect = partial(_inspect_files, data=data, given_data=given_data, targets=targets)
    groups = group_files(files, data, targets, inspect)
    sample, structure = inspect(groups.main_files)
    if structure.layout == "long" and not sample.is_whole and "group_ids" not in given_data:
        structure = replace(structure, ids=complete_ids(groups.main_files, sample, structure, data))
    guessed, notes = _guess_settings(sample, structure, data, groups, targets, given)
    if "join" not in given_data:
        groups = _add_joins(guessed["data"], notes, groups, sample, structure, data, targets)
    groups = replace(groups, left_out=groups.left_out + groups.with_times)
    notes += [f"Left out, as it does not go with the rest: {table.path!r}." for table in groups.left_out]
    guessed["train"] = _guess_limits(sample, given.get("train"))
    guessed["data"]["path"] = _unwrap_single(_choose_data_paths(paths, groups))

    side_tables = [list(table.files) for table in groups.side_tables]
    side_paths = [table.path for table in groups.side_tables]
    guessed["data"]["static_path"] = _unwrap_single(side_paths)
    if given_side_files:
        side_tables.append(given_side_files)
        given_data["static_path"] = [*side_paths, *map(without_secrets, data.static_path)]
    _add_side_table_roles(guessed["data"], side_tables, sample, data, given_data)

    given_model = given.get("model")
    if isinstance(given_model, dict) and "kind" in given_model and not _takes_inputs(given_model["kind"]):
        for key in ("calendar", "join", "static_path", *CATEGORICAL_ROLES, *REAL_ROLES):
            guessed["data"].pop(key, None)
        guessed["data"]["path"] = _unwrap_single(
            _choose_data_paths(paths, groups, lists_main_data=len(files) > len(groups.main_files))
        )

    extent = "all" if sample.is_whole else "a sample of"
    return Guess(guessed, given, notes, f"{extent} {len(sample.frame):,} rows")


def _takes_inputs(kind: str) -> bool:
    try:
        return settings_class(kind).takes_inputs
    except ValueError:  # the job's own check explains a wrong kind
        return True


def _parse_overrides(overrides: Sequence[str]) -> Settings:
    """Turn the overrides into settings. Names become text, even those that YAML reads as numbers."""
    given: Settings = {"data": {}}
    for override in overrides:
        apply_override(given, override)
    given_data = given["data"]
    if not isinstance(given_data, dict):
        raise InputError("data has keys of its own. Write data.KEY=VALUE.")
    for key in ("group_ids", "static_path"):
        if key in given_data:
            given_data[key] = list(map(str, as_list(given_data[key])))
    if given_data.get("time") is not None:
        given_data["time"] = _unwrap_single(list(map(str, as_list(given_data["time"]))))
    return given


def _make_reading_settings(paths: list[str], given_data: Settings) -> DataSettings:
    """Validate the given settings that say how to read the files. The layout, time and window are placeholders."""
    keys = (*DataSettings.keys_marked(Affects.READING), "frequency", "opening_times", "closed_on", "fiscal_year")
    reading = {key: given_data[key] for key in keys if key in given_data and key != "static_keys"} | {"time": "time"}
    reading["join"] = [
        entry.get("path") if isinstance(entry, dict) else entry for entry in as_list(reading.get("join"))
    ]
    window = {"max_encoder_length": 1, "max_prediction_length": 1}
    return Job(data={"path": paths, "layout": "wide", **reading}, window=window).data


def _inspect_files(
    files: list[DataFile], data: DataSettings, given_data: Settings, targets: list[str]
) -> tuple[Sample, Structure]:
    """Sample the files, check that they have the columns that the user named, and guess their structure."""
    given_names = [*targets, *given_data.get("group_ids", [])]
    if given_data.get("layout") != "rows":  # in that layout, the time is not a column of the files
        given_names += as_list(given_data.get("time"))
    sample = read_sample(files, data, given_names, targets)
    for name in given_names:
        is_pattern = "*" in name or "?" in name
        if name not in sample.frame and not is_pattern:
            advice = suggest(name, sample.frame.columns, "usable columns")
            raise InputError(f"{files[0].location.shown()} has no usable column {name!r}. {advice}")
    parts = as_list(given_data["time"]) if "time" in given_data else find_parts_from_year(sample)
    if len(parts) < 2:
        structure = guess_structure(sample, given_data, targets)
        is_open = structure.time in sample.frame and "time" not in given_data and given_data.get("layout") != "table"
        parts = (
            find_clock_parts(sample, str(structure.time), [*targets, *given_data.get("group_ids", [])])
            if is_open
            else []
        )
        if not parts:
            return sample, structure
    sample, time = with_joined_time(sample, parts)
    return sample, replace(guess_structure(sample, given_data | {"time": time}, targets), time_parts=parts)


def _guess_settings(
    sample: Sample, structure: Structure, data: DataSettings, groups: FileGroups, targets: list[str], given: Settings
) -> tuple[Settings, list[str]]:
    """Return the guessed sections of the job for the main data, and notes on what the user should check."""
    roles = guess_roles(sample, structure, targets)
    time = structure.time_parts or structure.time
    guessed_data = {"layout": structure.layout, "time": time, "group_ids": structure.ids, **roles.settings}
    guessed: Settings = {"data": guessed_data}
    notes = _write_notes(sample, structure, roles)
    if structure.layout == "table":
        return guessed, notes
    targets = targets or as_list(guessed_data.get("target"))
    times = guess_time_settings(sample, structure, data, largest_file(groups.main_files).location.shown())
    counts = guess_count_settings(sample, structure, targets, times.spans is not None and structure.layout == "long")
    guessed_data |= times.settings | counts.settings
    notes += times.notes + counts.notes
    if _has_ids_to_trim(sample, structure):
        guessed_data["trim_ids"] = True
        notes.append("Some ids differ only in white space, and are taken as one. If they are not, remove trim_ids.")

    lengths = times.spans if times.spans is not None and "gaps" in counts.settings else times.row_counts
    future = None if times.rows is None else find_future_rows(times.rows, sample.frame[targets[0]])
    given_window = given.get("window") if isinstance(given.get("window"), dict) else {}
    horizon = dict(given_window or {}).get("max_prediction_length", future and future.horizon)
    if isinstance(horizon, int) and horizon > 0:
        guessed["window"] = choose_window(lengths - (future.horizon if future else 0), horizon, is_given=True)
    else:
        guessed["window"] = choose_window(lengths, times.preferred_horizon)
    if "max_encoder_length" in (given_window or {}):
        guessed["window"].pop("min_encoder_length", None)
    if future:
        known = future.move_known_inputs(sample.frame, guessed_data)
        inputs = f", and show that these inputs are known in advance: {_format_names(known)}" if known else ""
        notes.append(f"The rows after the last targets give a horizon of {future.horizon:,}{inputs}.")
    elif any(role.startswith("time_varying") for role in roles.settings):
        notes.append(
            "No column of the data is taken to be known in the future. Move those that are, such as planned prices, "
            "to time_varying_known_reals or time_varying_known_categoricals."
        )
    return guessed, notes


def _has_ids_to_trim(sample: Sample, structure: Structure) -> bool:
    for name in set(structure.ids).intersection(sample.frame) - set(sample.numeric_columns()):
        values = pa.array(sample.frame[name].dropna().astype(str).unique(), pa.string())
        if len(trim_labels(values).unique()) < len(values):
            return True
    return False


def _add_joins(
    guessed_data: Settings,
    notes: list[str],
    groups: FileGroups,
    sample: Sample,
    structure: Structure,
    data: DataSettings,
    targets: list[str],
) -> FileGroups:
    """Add an entry of `data.join` for each table that can be joined. Return the groups without those tables."""
    unjoined = []
    for table in groups.with_times:
        target = (targets or [guessed_data["target"]])[0]
        table_sample = read_sample(table.files, _for_other_tables(data), list(sample.frame))
        join = guess_join(table_sample, sample, structure, target, data)
        taken = {name for role in (*CATEGORICAL_ROLES, *REAL_ROLES) for name in guessed_data.get(role, [])}
        roles = (
            {role: [name for name in names if name not in taken] for role, names in join.roles.items()} if join else {}
        )
        if join is None or not any(roles.values()):
            unjoined.append(table)
            continue
        guessed_data.setdefault("join", []).append({"path": table.path, **join.entry})
        for role, names in roles.items():
            guessed_data[role] = [*guessed_data.get(role, []), *names]
        if any(role.startswith("time_varying_known") for role in roles):
            notes.append(
                f"{table.path!r} has rows after the last target, so its inputs are taken to be known in advance."
            )
    return replace(groups, with_times=unjoined)


def _for_other_tables(data: DataSettings) -> DataSettings:
    return data.model_copy(update={"delimiter": None, "header_line": None, "sheet": None})  # these are the main files'


def _guess_limits(sample: Sample, given_train: object) -> Settings:
    """Choose how long to train. A limit of the user's own is not cut short by a guessed one."""
    if isinstance(given_train, dict) and given_train.keys() & {"max_steps", "max_epochs", "max_time"}:
        return {}
    return dict(_LIMITS_FOR_SMALL_DATA if sample.is_whole else _LIMITS_FOR_LARGE_DATA)


def _write_notes(sample: Sample, structure: Structure, roles: RoleGuesses) -> list[str]:
    notes = [f"Left out, as {reason}: {_format_names(names)}." for reason, names in roles.left_out.items()]
    for name, cell in sample.dirty_cells.items():
        if name not in structure.ids:
            notes.append(f"{name!r} has numbers, but also {cell!r}. Correct that, or list it in missing_values.")
    time_like_ids = find_time_like_ids(structure)
    if time_like_ids:
        notes.append(
            f"Check: {_format_names(time_like_ids)} may be part of the time, which data.time can list. As an id, "
            "each of its values makes a series of its own."
        )
    if structure.has_duplicates:
        notes.append("Some series have several rows for one time. Add to group_ids, or set duplicates to sum or mean.")
    return notes


def _choose_data_paths(paths: list[str], groups: FileGroups, lists_main_data: bool = False) -> list[str]:
    """Keep the user's paths, unless they include files that are left out. In that case, list the main files."""
    if groups.left_out or lists_main_data:
        return [table.path for table in groups.main]
    return list(map(without_secrets, paths))


def _add_side_table_roles(
    guessed_data: Settings,
    side_tables: list[list[DataFile]],
    main_sample: Sample,
    data: DataSettings,
    given_data: Settings,
) -> None:
    """Give a static role to each column of the side tables that is new, is not a key, and is not constant."""
    side_keys = dict(given_data.get("static_keys") or {}).values()
    taken = {fold_name(str(name)) for name in [*main_sample.frame, *side_keys]}
    for files in side_tables:
        sample = read_sample(files, _for_other_tables(data))
        numeric_columns = sample.numeric_columns()
        for name in sample.frame:
            if fold_name(name) not in taken and sample.frame[name].nunique() > 1:
                role = "static_reals" if name in numeric_columns else "static_categoricals"
                guessed_data.setdefault(role, []).append(name)
                taken.add(fold_name(name))


def _unwrap_single(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def _format_names(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
    hidden_count = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {hidden_count:,} more" if hidden_count > 0 else shown
