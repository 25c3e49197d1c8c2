"""Finds the files of a Delta table's log that make up one version, and copies them to a local folder.

deltalake then reads that copy. So the log is opened with the same keys and retries as the data is, on any storage.
"""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from raypipe.sources.lakehouse.snapshot import Table
from raypipe.storage.location import Location

LOG_FOLDER = "_delta_log"

_SIDECAR_FOLDER = "_sidecars"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[-0-9a-f]{36})?\.(?:parquet|json)")
_THREADS = 16


@dataclass(frozen=True)
class DeltaLog:
    """Lists a table's commits and its complete checkpoints, by their versions."""

    table: Table
    commits: dict[int, Location]
    checkpoints: dict[int, list[Location]]

    @classmethod
    def of(cls, table: Table) -> "DeltaLog":
        """List the log as it is now."""
        commits, parts = {}, []
        for file in (table.location / LOG_FOLDER).children():
            commit, checkpoint = _COMMIT.fullmatch(file.name), _CHECKPOINT.fullmatch(file.name)
            if commit:
                commits[int(commit[1])] = file
            elif checkpoint:
                parts.append((int(checkpoint[1]), int(checkpoint[2] or 1), file))
        if not commits:
            raise table.unreadable(f"its {LOG_FOLDER} has no commit")
        found = Counter((version, needed) for version, needed, _ in parts)
        checkpoints: dict[int, list[Location]] = {}
        for version, needed, file in parts:
            if found[version, needed] >= needed:
                checkpoints.setdefault(version, []).append(file)
        return cls(table, commits, checkpoints)

    @property
    def latest(self) -> int:
        """Return the table's current version."""
        return max(self.commits)

    def copy_version(self, version: int, folder: Location) -> None:
        """Make `folder` a table without data files, whose latest version is this one."""
        source, target = self.table.location / LOG_FOLDER, folder / LOG_FOLDER

        def copy(file: Location) -> None:
            (target / file.path.removeprefix(f"{source.path}/")).write(file.read())

        with ThreadPoolExecutor(1 if source.is_local else _THREADS) as pool:
            list(pool.map(copy, self._files_of(version)))

    def _files_of(self, version: int) -> list[Location]:
        """List the last checkpoint up to this version, and the commits from there on."""
        if not 0 <= version <= self.latest:
            raise self.table.gone(version, self.latest, "there is no such version")
        start = max((number for number in self.checkpoints if number <= version), default=-1)
        for number in range(start + 1, version + 1):
            if number not in self.commits:
                cause = f"commit {number} is missing from its log, as it is after delta.logRetentionDuration"
                raise self.table.gone(version, self.latest, cause)
        files = [self.commits[number] for number in range(start, version + 1) if number in self.commits]
        return files + (self.checkpoints[start] + self._sidecars(start) if start >= 0 else [])

    def _sidecars(self, version: int) -> list[Location]:
        """List the files that a checkpoint may point to: all but those that are named after another version."""
        files = (self.table.location / LOG_FOLDER / _SIDECAR_FOLDER).children()
        return [file for file in files if not re.match(rf"(?!{version:020})\d{{20}}\.", file.name)]
