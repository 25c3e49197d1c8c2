"""Finds the files that `data.path` names."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

from raypipe.errors import InputError
from raypipe.sources.commits.databricks import Reason, Snapshot, is_from_databricks, take_snapshot
from raypipe.sources.findings import Findings
from raypipe.sources.formats.detection import (
    COMPRESSED_CSV_SUFFIXES,
    CSV_SUFFIXES,
    detect_format,
    is_office_lock,
    starts_like_parquet,
)
from raypipe.sources.formats.file_types import ARROW, EXCEL, PARQUET
from raypipe.sources.formats.no_data import explain_no_data
from raypipe.sources.lakehouse.snapshot import Version
from raypipe.sources.lakehouse.tables import find_table, list_table_files, refuse_table, refuse_table_above
from raypipe.sources.listing import DataFile
from raypipe.storage.location import Location

_ZARR_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")

_Entry = tuple[Location, fs.FileInfo]


class _Candidate(NamedTuple):
    """A file or Zarr store that a search found, and that may hold data."""

    location: Location
    info: fs.FileInfo
    is_named: bool  # the path itself or its last pattern names it, so it is data whatever its suffix
    left_out: Reason | None  # why it is no part of the data, by the commit markers beside it


def find_files(
    paths: list[str],
    ignored: Sequence[Location] = (),
    findings: Findings | None = None,
    setting: str = "data.path",
    version: Version | None = None,
    filtered_columns: Collection[str] = (),
) -> list[DataFile]:
    """Find the data files at these files, folders, globs or tables, and return each of them once, sorted.

    The search does not enter `ignored`, where raypipe writes parquet of its own. A Delta or Iceberg table gives the
    files of `version`, or of its latest, with the bounds that its log has for the `filtered_columns`.
    """
    table_at = {path: find_table(Location.of(path)) for path in paths}
    files = _find_plain_files([path for path in paths if not table_at[path]], ignored, findings, setting)
    tables = {table for table in table_at.values() if table}
    if version is not None and len(tables) != 1:
        raise InputError(
            f"data.version is for one Delta or Iceberg table, but {setting} names {len(tables) or 'none'}. Remove it."
        )
    for table in tables:
        for file in list_table_files(table, version, filtered_columns):
            files.append(DataFile(file.location, file.size, changed_ns=None, in_table=file))
    return sorted(files, key=lambda file: str(file.location))


def _find_plain_files(
    paths: list[str], ignored: Sequence[Location], findings: Findings | None, setting: str
) -> list[DataFile]:
    search = _Search(ignored)
    by_real_path: dict[str, _Candidate] = {}
    for path in paths:
        data_files, other_files = _search_path(Location.of(path), search, setting)
        if findings is not None:
            for other in other_files:
                findings.note("other_file", example=other.name)
        for file in data_files:  # a link must not make a file count twice
            real_path = os.path.realpath(file.location.path) if file.location.is_local else file.location.uri
            by_real_path.setdefault(real_path, file)
    if findings is not None:
        for name in search.missing_files():
            findings.note("missing_file", example=name)
    files = []
    for file in by_real_path.values():
        if not file.left_out:
            files.append(_describe_file(file.location, file.info))
        elif findings is not None:
            findings.note(file.left_out, example=file.location.name)
    return files


def _search_path(location: Location, search: "_Search", setting: str) -> tuple[list[_Candidate], list[Location]]:
    """Return the data files at one path, of which some must be committed, and what else was passed over there.

    Partitions whose key begins with `_` are entered only if there is no data of the main formats without them.
    """
    search = replace(search, hidden={})
    try:
        location.require_answer()
        candidates = search.expand(location)
        data_files, other_files = _split_data_from_others(candidates, _MAIN_FORMATS)
        if not data_files and search.hidden_partitions():
            search = replace(search, hidden={}, enters_hidden_partitions=True)
            candidates = search.expand(location)
            data_files, other_files = _split_data_from_others(candidates, _MAIN_FORMATS)
        if not data_files:
            data_files, other_files = _split_data_from_others(candidates, _FURTHER_FORMATS)
        if not data_files and not any(file.left_out for file in candidates):
            reason = explain_no_data(location, other_files, list(search.hidden.items()), setting)
            raise InputError(f"No data files at {location}: {reason}.")
    except OSError as error:
        raise InputError(f"Cannot list {location.shown()}: {error}. Check {setting}.") from None
    if all(file.left_out for file in data_files):
        raise InputError(
            f"No committed data files at {location}: by Databricks' markers, each file there is from a write that is "
            f"unfinished or was overwritten. Wait for the write to finish, or change {setting}."
        )
    return data_files, other_files + search.hidden_partitions()


def _describe_file(location: Location, info: fs.FileInfo) -> DataFile:
    if info.is_file:
        file_format = detect_format(location)
        return DataFile(location, info.size, _changed_ns(location, info), file_format)
    chunks = [(chunk, chunk_info) for chunk, chunk_info in location.entries(recursive=True) if chunk_info.is_file]
    changed_ns = max(_changed_ns(chunk, chunk_info) or 0 for chunk, chunk_info in chunks)
    size = sum(chunk_info.size for _, chunk_info in chunks)
    return DataFile(location, size, changed_ns, "zarr")


def _changed_ns(location: Location, info: fs.FileInfo) -> int | None:
    """Return when a file last changed. Copying tools set the modification time back, but not the inode's time."""
    return max(info.mtime_ns, Path(location.path).stat().st_ctime_ns) if location.is_local else info.mtime_ns


def _has_suffix(suffixes: tuple[str, ...], file: _Candidate) -> bool:
    return file.info.is_file and file.location.name.lower().endswith(suffixes)


def _is_zarr_or_csv(file: _Candidate) -> bool:
    return not file.info.is_file or _has_suffix(CSV_SUFFIXES, file)


def _has_parquet_content(file: _Candidate) -> bool:
    return starts_like_parquet(file.location)


# The first of these tests that some file passes decides which files are the data. So a copy in another format, or a
# workbook of notes, adds no rows.
_MAIN_FORMATS = (partial(_has_suffix, PARQUET.suffixes), _is_zarr_or_csv, _has_parquet_content)
_FURTHER_FORMATS = tuple(
    partial(_has_suffix, suffixes) for suffixes in (ARROW.suffixes, COMPRESSED_CSV_SUFFIXES, EXCEL.suffixes)
)


def _split_data_from_others(
    candidates: list[_Candidate], tests: Sequence[Callable[[_Candidate], bool]]
) -> tuple[list[_Candidate], list[Location]]:
    """Return the files that are data by the first test that finds any, and the rest."""
    # A write that is overwritten, or unfinished beside a committed one, may have another format than the data.
    has_commit = any(is_from_databricks(file.location.name) and not file.left_out for file in candidates)
    reasons = ("overwritten_file", "uncommitted_file") if has_commit else ("overwritten_file",)
    left_out = [file for file in candidates if file.left_out in reasons]
    current = [file for file in candidates if file.left_out not in reasons]
    for is_data in tests:
        data_files = []
        other_files = []
        for file in current:
            if file.is_named or is_data(file):
                data_files.append(file)
            else:
                other_files.append(file.location)
        if data_files:
            return data_files + left_out, other_files
    return [], [file.location for file in current]


def _is_partition(entry: Location, info: fs.FileInfo) -> bool:
    """Tell whether this is a folder such as `_id=1`. Spark, too, reads those although it hides `_temporary`."""
    return info.type == fs.FileType.Directory and "=" in entry.name and not entry.name.startswith(".")


@dataclass(frozen=True)
class _Search:
    """Walks folders and globs, without entering the ignored locations."""

    ignored: Sequence[Location]
    enters_hidden_partitions: bool = False
    hidden: dict[Location, fs.FileInfo] = field(default_factory=dict)  # what was passed over for its first character
    _snapshots: dict[Location, Snapshot] = field(default_factory=dict)  # so that all paths see one state of a folder

    def expand(self, location: Location) -> list[_Candidate]:
        """List the files that a file's path, a folder or a glob stands for."""
        info = location.info()
        if info.type in (fs.FileType.File, fs.FileType.Directory):
            refuse_table_above(location)
            return [self._named_file(location, info)] if info.is_file else self._walk(location)
        base = location
        patterns: list[str] = []  # one for each level below the base
        while re.search(r"[*?\[]", base.path) and not base.exists():
            patterns.insert(0, base.name)
            base = base.parent
        if not patterns:
            return []
        refuse_table_above(base)
        return self._glob(base, patterns)

    def hidden_partitions(self) -> list[Location]:
        """List the partitions that were passed over because their key begins with `_`."""
        return [entry for entry, info in self.hidden.items() if _is_partition(entry, info)]

    def missing_files(self) -> list[str]:
        """Name the committed files that the folders searched so far lack."""
        return [name for snapshot in self._snapshots.values() for name in snapshot.missing]

    def _snapshot(self, folder: Location) -> Snapshot:
        if folder not in self._snapshots:
            self._snapshots[folder] = take_snapshot(folder)
        return self._snapshots[folder]

    def _named_file(self, file: Location, info: fs.FileInfo) -> _Candidate:
        """Describe a file that a path names. Its folder may be huge, so it is listed only for one of Spark's files."""
        if file.name.startswith("part-"):
            with suppress(OSError):  # the credentials may give access to nothing but the file
                return _Candidate(file, info, True, self._snapshot(file.parent).left_out.get(file.name))
        return _Candidate(file, info, is_named=True, left_out=None)

    def _visible_entries(self, folder: Location, pattern: str = "*") -> list[_Entry]:
        """List a folder without the side files, such as _SUCCESS and .crc, that writers mark by the first character.

        Only names that match the pattern are listed. A Zarr store is listed as one entry: itself.
        """
        entries = self._snapshot(folder).entries
        subfolders = {entry.name for entry, info in entries if not info.is_file}
        refuse_table(folder, lambda name: name in subfolders)
        if any(entry.name in _ZARR_METADATA_FILES for entry, _ in entries):
            return [(folder, folder.info())]
        visible = []
        for entry, info in entries:
            if entry in self.ignored or is_office_lock(entry.name) or not fnmatchcase(entry.name, pattern):
                continue
            if entry.name[0] not in "._" or (self.enters_hidden_partitions and _is_partition(entry, info)):
                visible.append((entry, info))
            else:
                self.hidden[entry] = info
        return visible

    def _walk(self, folder: Location) -> list[_Candidate]:
        found = []
        for entry, info in self._visible_entries(folder):
            if info.type == fs.FileType.Directory and entry != folder:
                found += self._walk(entry)
            else:
                found.append(_Candidate(entry, info, False, self._snapshot(folder).left_out.get(entry.name)))
        return found

    def _glob(self, folder: Location, patterns: list[str]) -> list[_Candidate]:
        if not patterns:
            return self._walk(folder)
        pattern, *rest = patterns
        is_recursive = pattern == "**"
        found = self._glob(folder, rest) if is_recursive else []
        for entry, info in self._visible_entries(folder, pattern):
            if entry == folder:
                continue
            if info.type == fs.FileType.Directory:
                found += self._glob(entry, patterns if is_recursive else rest)
            elif not rest and not is_recursive:
                found.append(_Candidate(entry, info, True, self._snapshot(folder).left_out.get(entry.name)))
        return found
