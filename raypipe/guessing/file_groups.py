"""Sorts a folder's files into the main data, its side tables, tables to join, and those that go with none."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from raypipe.guessing.clues import TARGET_WORDS, has_any_word
from raypipe.guessing.joins import find_time_key
from raypipe.guessing.sample import Sample, read_sample
from raypipe.guessing.structure import Structure
from raypipe.job.data import DataSettings
from raypipe.sources.file_survey import OpenedFile
from raypipe.sources.formats import CsvHints
from raypipe.sources.listing import DataFile

_MAX_TABLES_TO_SORT = 12  # more are taken to be the parts of one data set
_CLEAR_TARGET_WORDS = set(TARGET_WORDS) - {"value", "count", "label"}


@dataclass(frozen=True)
class Table:
    """Some files that belong together: one file, a folder, or files whose names differ only in their numbers."""

    path: str  # that names them all
    files: tuple[DataFile, ...]

    @property
    def size(self) -> int:
        """Add up the bytes of the files."""
        return sum(file.size for file in self.files)


@dataclass(frozen=True)
class FileGroups:
    """Says how the job is to use each table."""

    main: list[Table] = field(default_factory=list)
    side_tables: list[Table] = field(default_factory=list)
    with_times: list[Table] = field(default_factory=list)  # may be joined
    left_out: list[Table] = field(default_factory=list)

    @property
    def main_files(self) -> list[DataFile]:
        """List the files of the main data."""
        return _files_of(self.main)


Inspect = Callable[[list[DataFile]], tuple[Sample, Structure]]  # samples files, and guesses from them


def largest_file(files: list[DataFile]) -> DataFile:
    """Pick the file that stands for some data, which is the one with the most bytes."""
    return max(files, key=lambda file: file.size)


def group_files(files: list[DataFile], data: DataSettings, targets: list[str], inspect: Inspect) -> FileGroups:
    """Decide what each table is for, by comparing it with the largest one that has a target."""
    tables = _find_tables(files)
    if len(tables) <= 1 or len(tables) > _MAX_TABLES_TO_SORT:
        return FileGroups(main=tables)
    # The data of a competition comes with a template for submissions.
    templates = [table for table in tables if "submission" in table.path.rpartition("/")[2].lower()]
    if 0 < len(templates) < len(tables):
        groups = group_files(_files_of([table for table in tables if table not in templates]), data, targets, inspect)
        return replace(groups, left_out=groups.left_out + templates)

    main_names, differing_names = _compare_columns(tables, data, targets)
    if not differing_names:
        return FileGroups(main=tables)
    main_sample, structure = inspect(_files_of([table for table in tables if table not in differing_names]))
    groups = FileGroups()
    for table in tables:
        if table not in differing_names:
            groups.main.append(table)
            continue
        sample, names = read_sample(table.files, data, main_names), differing_names[table]
        has_time = structure.layout == "long" and find_time_key(sample, main_sample, structure) is not None
        has_only_keys_in_common = names & set(main_names) <= {structure.time, *structure.ids}
        if has_time and has_only_keys_in_common and _adds_inputs(sample, main_sample):
            groups.with_times.append(table)
        elif _is_more_main_data(sample, names, main_sample, set(main_names), structure):
            groups.main.append(table)
        elif _is_side_table(sample, structure):
            groups.side_tables.append(table)
        else:
            (groups.with_times if has_time else groups.left_out).append(table)
        if table in groups.with_times and structure.time not in sample.frame and _is_side_table(sample, structure):
            groups.side_tables.append(groups.with_times.pop())  # its dates are those on which the stores opened
    return groups


def _files_of(tables: list[Table]) -> list[DataFile]:
    return sorted((file for table in tables for file in table.files), key=lambda file: str(file.location))


def _find_tables(files: list[DataFile]) -> list[Table]:
    """Take each subfolder for a table, and each other file. Among many files, numbered ones go together."""
    by_named_table = defaultdict(list)  # Delta and Iceberg
    for file in files:
        if file.in_table:
            by_named_table[file.named_by.shown()].append(file)
    named_tables = [Table(path, tuple(members)) for path, members in by_named_table.items()]
    return named_tables + _find_plain_tables([file for file in files if not file.in_table])


def _find_plain_tables(files: list[DataFile]) -> list[Table]:
    paths = {file: file.location.shown() for file in files}
    folders_by_level = zip(*(path.split("/")[:-1] for path in paths.values()), strict=False)
    root = "".join(f"{folders[0]}/" for folders in takewhile(lambda folders: len(set(folders)) == 1, folders_by_level))
    files_of_path = defaultdict(list)
    for file, path in paths.items():
        first, slash, _ = path.removeprefix(root).partition("/")
        if slash and "=" in first:  # a partition
            first = first.partition("=")[0] + "=*"
        elif not slash and len(files) > _MAX_TABLES_TO_SORT:
            first = re.sub(r"\d[\d\W_]*\d|\d", "*", first)
        files_of_path[root + first].append(file)
    return [
        Table(paths[members[0]] if len(members) == 1 and "=" not in paths[members[0]] else path, tuple(members))
        for path, members in files_of_path.items()
    ]


def _compare_columns(
    tables: list[Table], data: DataSettings, targets: list[str]
) -> tuple[list[str], dict[Table, set[str]]]:
    """Return the main table's column names, and the names in each table that has rows and different columns."""
    hints = CsvHints.of(data, ())

    def names_in(table: Table, known: list[str]) -> list[str]:
        opened = OpenedFile.of(largest_file(list(table.files)), hints, known)
        return opened.schema.names if opened else []

    def rank(table: Table) -> tuple[bool, bool, int]:
        names = names_in(table, targets)
        has_target = (
            set(targets) <= set(names) if targets else any(has_any_word(name, _CLEAR_TARGET_WORDS) for name in names)
        )
        is_large = _MAX_TABLES_TO_SORT * table.size > largest_size
        return has_target and bool(targets), has_target and is_large, table.size

    largest_size = max(table.size for table in tables)
    main_names = names_in(max(tables, key=rank), targets)
    names_by_table = {table: set(names_in(table, main_names)) for table in tables}
    return main_names, {table: names for table, names in names_by_table.items() if names and names != set(main_names)}


def _adds_inputs(sample: Sample, main_sample: Sample) -> bool:
    """A file of future rows may have a number for each row, which is no input."""
    return any(name not in main_sample.frame and name.lower() not in ("id", "row_id") for name in sample.frame)


def _is_more_main_data(
    sample: Sample, names: set[str], main_sample: Sample, main_names: set[str], structure: Structure
) -> bool:
    """Tell whether a file belongs to the main data, although its columns differ."""
    ids = structure.ids
    if structure.layout == "rows" and set(ids) <= names and sample.numeric_columns():
        # It must add other steps or other series, and not repeat the same cells.
        return names.isdisjoint(structure.step_columns) or main_sample.frame[ids].merge(sample.frame[ids]).empty
    if structure.layout == "table" or structure.time is None:
        has_most_main_columns = 2 * len(names & main_names) > len(main_names)
        return structure.layout == "wide" or has_most_main_columns
    key_columns = {structure.time, *structure.time_parts, *ids} & main_names
    return key_columns <= names


def _is_side_table(sample: Sample, structure: Structure) -> bool:
    """Tell whether a file has no time, and one row for each value of the ids that it has."""
    if structure.layout != "long" or structure.time in sample.frame:
        return False
    keys = [name for name in structure.ids if name in sample.frame]
    return bool(keys) and not sample.frame.duplicated(keys).any()
