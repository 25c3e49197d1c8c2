"""Describes what `data.path` names: the files to read, and a way to tell when they have changed."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from raypipe.sources.formats import FormatName
from raypipe.sources.lakehouse.snapshot import Snapshot
from raypipe.sources.lakehouse.table_file import TableFile
from raypipe.storage.location import Location


@dataclass(frozen=True)
class DataFile:
    """Identifies a data file or a Zarr store as it was when it was listed."""

    location: Location
    size: int
    changed_ns: int | None
    format: FormatName = "parquet"
    in_table: TableFile | None = field(default=None, compare=False)  # what a Delta or Iceberg table's log says of it

    @property
    def named_by(self) -> Location:
        """Locate what the user knows the file as: its table, if it is part of one."""
        return self.in_table.snapshot.table.location if self.in_table else self.location


class Listing(Protocol):
    """Describes the data at a path at one moment. `open_listings` chooses the class that suits the path."""

    @property
    def files(self) -> list[DataFile]:
        """List the files that hold the rows, in a fixed order."""
        ...

    def version(self) -> Sequence[object]:
        """Return JSON values that change whenever the rows may have changed. The cache is keyed by them."""
        ...


@dataclass(frozen=True)
class FileListing:
    """Lists the files that a search of folders, globs and tables found."""

    files: list[DataFile]

    def version(self) -> Sequence[object]:
        """Return each file's path, size and time of change, and each table's version, so that any change shows."""
        files = [(str(file.location), file.size, file.changed_ns) for file in self.files]
        return [*files, *((snapshot.table_id, snapshot.version) for snapshot in snapshots_of(self.files))]


def snapshots_of(files: Iterable[DataFile]) -> list[Snapshot]:
    """List the snapshots that these files are part of, each once."""
    snapshots = (file.in_table.snapshot for file in files if file.in_table)
    return list({(snapshot.table, snapshot.version): snapshot for snapshot in snapshots}.values())


def stamp_of(listings: Iterable[Listing]) -> str:
    """Hash the versions of these listings, to tell later whether the data has changed."""
    versions = [value for listing in listings for value in listing.version()]
    return hashlib.sha256(json.dumps(versions).encode()).hexdigest()
