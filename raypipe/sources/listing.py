"""Describes what `data.path` names: the files to read, and a way to tell when they have changed."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from raypipe.sources.formats import FormatName
from raypipe.storage.location import Location


@dataclass(frozen=True)
class DataFile:
    """Identifies a data file or a Zarr store as it was when it was listed."""

    location: Location
    size: int
    changed_ns: int | None
    format: FormatName = "parquet"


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
    """Lists plain files, as a search of folders and globs found them."""

    files: list[DataFile]

    def version(self) -> Sequence[object]:
        """Return each file's path, size and time of change, so that any change to a file shows."""
        return [(str(file.location), file.size, file.changed_ns) for file in self.files]


def stamp_of(listings: Iterable[Listing]) -> str:
    """Hash the versions of these listings, to tell later whether the data has changed."""
    versions = [value for listing in listings for value in listing.version()]
    return hashlib.sha256(json.dumps(versions).encode()).hexdigest()
