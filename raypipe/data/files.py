"""Finding the files that `data.path` names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pyarrow import fs

from raypipe.data.formats import FormatName
from raypipe.errors import InputError
from raypipe.storage import Location

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
CSV_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
Entry = tuple[Location, fs.FileInfo]


@dataclass(frozen=True)
class DataFile:
    location: Location
    size: int
    changed_ns: int | None
    format: FormatName = "parquet"


def find_files(paths: list[str], ignored: Sequence[Location] = ()) -> list[DataFile]:
    """Each file once, sorted. A search does not enter `ignored`, where raypipe writes parquet of its own."""
    found: dict[str, Entry] = {}
    for path in paths:
        location = Location.of(path)
        try:
            location.require_answer()
            entries = _Search(ignored, for_parquet=True).expand(location) or _Search(ignored).expand(location)
        except OSError as error:
            raise InputError(f"Cannot list {location.shown()}: {error}. Check data.path.") from None
        if not entries:
            reason = "it holds no *.parquet, *.csv or Zarr store" if location.exists() else "nothing is there"
            raise InputError(
                f"No data files at {location}: {reason}. Set data.path to a file, a folder "
                "or a glob. Relative paths start at the working directory."
            )
        for file, info in entries:  # a link must not make a file count twice
            found.setdefault(os.path.realpath(file.path) if file.is_local else file.uri, (file, info))
    files = [_data_file(*entry) for entry in found.values()]
    return sorted(files, key=lambda file: str(file.location))


def _data_file(location: Location, info: fs.FileInfo) -> DataFile:
    if info.is_file:
        is_csv = location.name.lower().endswith(CSV_SUFFIXES)
        return DataFile(location, info.size, _changed_ns(location, info), "csv" if is_csv else "parquet")
    chunks = [each for each in location.entries(recursive=True) if each[1].is_file]
    changed = max(_changed_ns(*each) or 0 for each in chunks)
    return DataFile(location, sum(info.size for _, info in chunks), changed, "zarr")


def _changed_ns(location: Location, info: fs.FileInfo) -> int | None:
    """Copying tools set the modification time back, but cannot do so with the inode's."""
    return max(info.mtime_ns, Path(location.path).stat().st_ctime_ns) if location.is_local else info.mtime_ns


@dataclass(frozen=True)
class _Search:
    """For parquet files, or for CSV files and Zarr stores. Beside parquet, those are taken for something else."""

    ignored: Sequence[Location]
    for_parquet: bool = False

    def expand(self, location: Location) -> list[Entry]:
        info = location.info()
        if info.type == fs.FileType.File:
            return [(location, info)]
        if info.type == fs.FileType.Directory:
            return self._under(location)
        base, patterns = location, list[str]()
        while re.search(r"[*?\[]", base.path) and not base.exists():
            base, patterns = base.parent, [base.name, *patterns]
        return self._glob(base, patterns) if patterns else []

    def _visible(self, folder: Location) -> list[Entry]:
        """Writers mark their side files, such as _SUCCESS and .crc, by the first character."""
        entries = folder.entries()
        if any(entry.name == "_delta_log" for entry, _ in entries):
            raise InputError(
                f"{folder.shown()} is a Delta table, whose files may hold deleted rows. "
                "Export its current version to plain parquet."
            )
        if any(entry.name in _ZARR_MARKS for entry, _ in entries):
            return [] if self.for_parquet else [(folder, folder.info())]
        return [(entry, info) for entry, info in entries if entry.name[0] not in "._" and entry not in self.ignored]

    def _under(self, folder: Location) -> list[Entry]:
        found = []
        for entry, info in self._visible(folder):
            if info.type == fs.FileType.Directory and entry != folder:
                found += self._under(entry)
            elif entry == folder or entry.name.lower().endswith(PARQUET_SUFFIXES if self.for_parquet else CSV_SUFFIXES):
                found.append((entry, info))
        return found

    def _glob(self, folder: Location, patterns: list[str]) -> list[Entry]:
        if not patterns:
            return self._under(folder)
        pattern, *rest = patterns
        found = self._glob(folder, rest) if pattern == "**" else []
        for entry, info in self._visible(folder):
            if entry == folder or not fnmatchcase(entry.name, pattern):
                continue
            if info.type == fs.FileType.Directory:
                found += self._glob(entry, patterns if pattern == "**" else rest)
            elif not rest and pattern != "**":
                found.append((entry, info))
        return found
