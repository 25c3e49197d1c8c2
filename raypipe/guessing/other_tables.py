"""Adds the tables that lie beside the data to a guess: static side tables, and tables to join."""

from dataclasses import replace

from raypipe.guessing.draft import Guess
from raypipe.guessing.file_groups import Table
from raypipe.guessing.job_yaml import unwrap_single
from raypipe.guessing.joins import MainData, guess_join
from raypipe.guessing.sample import Sample, read_sample
from raypipe.guessing.structure import Structure
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES, DataSettings
from raypipe.sources.column_names import fold_name
from raypipe.sources.file_search import find_files
from raypipe.storage.location import without_secrets


def add_joins(guess: Guess, tables: list[Table], sample: Sample, structure: Structure) -> list[Table]:
    """Add an entry of `data.join` for each of these tables that can be joined. Return the others."""
    data, reading, unjoined = guess.data, guess.given.reading, []
    for table in tables:
        target = (guess.given.targets or [data["target"]])[0]
        main = MainData(sample, structure, target, guess.settings["window"]["max_prediction_length"], reading)
        taken = {name for role in (*CATEGORICAL_ROLES, *REAL_ROLES) for name in data.get(role, [])}
        table_sample = read_sample(table.files, _for_other_tables(reading), list(sample.frame))
        table_sample = replace(
            table_sample, frame=table_sample.frame.drop(columns=list(taken - set(structure.ids)), errors="ignore")
        )
        join = guess_join(table_sample, table.path.rpartition("/")[2], main)
        if isinstance(join, str):
            guess.notes.append(f"Not joined, as {join}: {table.path!r}.")
            unjoined.append(table)
            continue
        data.setdefault("join", []).append({"path": table.path, **join.entry})
        for role, names in join.roles.items():
            data[role] = [*data.get(role, []), *names]
        if any(role.startswith("time_varying_known") for role in join.roles):
            guess.notes.append(f"{table.path!r} has rows after the last target, so its inputs are taken to be known.")
    return unjoined


def add_side_tables(guess: Guess, tables: list[Table], main_sample: Sample) -> None:
    """Put these tables into `data.static_path`, before those that the user gave, and give their columns roles."""
    given, paths = guess.given, [table.path for table in tables]
    guess.data["static_path"] = unwrap_single(paths)
    files_by_table = [list(table.files) for table in tables]
    if given.reading.static_path:
        files_by_table += [find_files([path], setting="data.static_path") for path in given.reading.static_path]
        given.data["static_path"] = [*paths, *map(without_secrets, given.reading.static_path)]

    side_keys = dict(given.data.get("static_keys") or {}).values()
    taken = {fold_name(str(name)) for name in [*main_sample.frame, *side_keys]}
    for files in files_by_table:
        sample = read_sample(files, _for_other_tables(given.reading))
        numeric_columns = sample.numeric_columns()
        for name in sample.frame:
            if fold_name(name) not in taken and sample.frame[name].nunique() > 1:
                role = "static_reals" if name in numeric_columns else "static_categoricals"
                guess.data.setdefault(role, []).append(name)
                taken.add(fold_name(name))


def _for_other_tables(data: DataSettings) -> DataSettings:
    return data.model_copy(update={"delimiter": None, "header_line": None, "sheet": None})  # these are the main files'
