"""Finding the files that `data.path` names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pyarrow import fs

from raypipe.errors import InputError
from raypipe.storage import Location

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
Entry = tuple[Location, fs.FileInfo]


@dataclass(frozen=True)
class DataFile:
    location: Location
    size: int
    changed_ns: int | None


def find_files(paths: list[str], ignored: Sequence[Location] = ()) -> list[DataFile]:
    """Each file once, sorted. A search does not enter `ignored`, where raypipe writes parquet of its own."""
    found: dict[str, Entry] = {}
    for path in paths:
        location = Location.of(path)
        try:
            location.require_answer()
            entries = _expand(location, ignored)
        except OSError as error:
            raise InputError(f"Cannot list {location.shown()}: {error}. Check data.path.") from None
        if not entries:
            reason = "it holds no *.parquet file" if location.exists() else "nothing is there"
            raise InputError(
                f"No data files at {location}: {reason}. Set data.path to a parquet file, a folder "
                "or a glob. Relative paths start at the working directory."
            )
        for file, info in entries:  # a link must not make a file count twice
            found.setdefault(os.path.realpath(file.path) if file.is_local else file.uri, (file, info))
    files = [DataFile(location, info.size, _changed_ns(location, info)) for location, info in found.values()]
    return sorted(files, key=lambda file: str(file.location))


def _changed_ns(location: Location, info: fs.FileInfo) -> int | None:
    """Copying tools set the modification time back, but cannot do so with the inode's."""
    return max(info.mtime_ns, Path(location.path).stat().st_ctime_ns) if location.is_local else info.mtime_ns


def _expand(location: Location, ignored: Sequence[Location]) -> list[Entry]:
    info = location.info()
    if info.type == fs.FileType.File:
        return [(location, info)]
    if info.type == fs.FileType.Directory:
        return _parquet_under(location, ignored)
    base, patterns = location, list[str]()
    while re.search(r"[*?\[]", base.path) and not base.exists():
        base, patterns = base.parent, [base.name, *patterns]
    return _glob(base, patterns, ignored) if patterns else []


def _visible(folder: Location, ignored: Sequence[Location]) -> list[Entry]:
    """Writers mark their side files, such as _SUCCESS and .crc, by the first character."""
    entries = folder.entries()
    if any(entry.name == "_delta_log" for entry, _ in entries):
        raise InputError(
            f"{folder.shown()} is a Delta table, whose files may hold deleted rows. "
            "Export its current version to plain parquet."
        )
    return [(entry, info) for entry, info in entries if entry.name[0] not in "._" and entry not in ignored]


def _parquet_under(folder: Location, ignored: Sequence[Location]) -> list[Entry]:
    found = []
    for entry, info in _visible(folder, ignored):
        if info.type == fs.FileType.Directory:
            found += _parquet_under(entry, ignored)
        elif entry.name.lower().endswith(PARQUET_SUFFIXES):
            found.append((entry, info))
    return found


def _glob(folder: Location, patterns: list[str], ignored: Sequence[Location]) -> list[Entry]:
    if not patterns:
        return _parquet_under(folder, ignored)
    pattern, *rest = patterns
    found = _glob(folder, rest, ignored) if pattern == "**" else []
    for entry, info in _visible(folder, ignored):
        if not fnmatchcase(entry.name, pattern):
            continue
        if info.type == fs.FileType.Directory:
            found += _glob(entry, patterns if pattern == "**" else rest, ignored)
        elif not rest and pattern != "**":
            found.append((entry, info))
    return found
