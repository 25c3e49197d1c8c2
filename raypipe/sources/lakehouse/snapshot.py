"""Describes a Delta or Iceberg table at one version, in terms that are the same for both."""

import re
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.storage.location import Location, without_secrets

TableFormat = Literal["Delta", "Iceberg"]
Version = int | str  # as `data.version` has it

_SAME_SCHEMES = {"s3a": "s3", "s3n": "s3"}  # Hadoop's names


class VersionGoneError(InputError):
    """The table no longer has all of a version, or never had it."""


@dataclass(frozen=True)
class Column:
    """Says what a column of the table is called, and how to find it in a file that may be older than that name."""

    name: str
    type: pa.DataType
    stored_names: tuple[str, ...]
    field_id: int | None = None  # decides in place of the names, in a file that has such ids
    default: pa.Scalar | None = None  # its value in files from before it was added


@dataclass(frozen=True)
class Table:
    """Names a table by the path that the user gave."""

    format: TableFormat
    location: Location

    def __str__(self) -> str:
        return f"the {self.format} table {self.location.shown()}"

    def unreadable(self, cause: object) -> InputError:
        """Build the error for a log that is damaged, or that the library does not understand."""
        kind = "a Delta" if self.format == "Delta" else "an Iceberg"
        first_line = str(cause).strip().partition("\n")[0].rstrip(". ")
        return InputError(
            f"Cannot read {self.location.shown()} as {kind} table: {first_line}. Check that the table is whole, or "
            "export it to plain parquet."
        )

    def unsupported(self, feature: str, fix: str = "Export it to plain parquet") -> InputError:
        """Build the error for a feature without which the rows would be read wrongly."""
        return InputError(f"Cannot read {self}: it uses {feature}, which raypipe does not support. {fix}.")

    def gone(self, version: Version, latest: Version, cause: str) -> InputError:
        """Build the error for a version that the table no longer has, or never had."""
        if version == latest:
            fix = "Restore the file, or repair the table."
        else:
            fix = (
                f"The latest version is {latest}. To read it, set data.version={latest}. If a run began on other rows, "
                "also give name=ANOTHER, and train.init_from=THAT_RUN to keep what it has learned."
            )
        return VersionGoneError(f"Cannot read version {version} of {self}: {cause}. {fix}")


@dataclass(frozen=True)
class Snapshot:
    """Describes a table at one version, apart from its files."""

    table: Table
    table_id: str  # differs if the table is dropped and made again
    version: Version
    latest: Version
    columns: tuple[Column, ...]

    def __str__(self) -> str:
        return f"version {self.version} of {self.table}"

    def missing_file_error(self, file: Location) -> InputError:
        """Build the error for a file that this version needs, and that is not there."""
        cleanup = "VACUUM" if self.table.format == "Delta" else "expiring snapshots"
        reason = "" if self.version == self.latest else f", as it is after {cleanup}"
        return self.table.gone(self.version, self.latest, f"its file {file.shown()} is missing{reason}")


def locate(path: str, root: Location) -> Location:
    """Locate an absolute path from the log of the table at `root`. In the same bucket, the table's keys open it."""
    scheme, separator, rest = path.partition("://")
    if not separator or scheme == "file":
        return Location.of(re.sub(r"^file:(//(localhost)?)?", "", path))
    location = Location.of(f"{_SAME_SCHEMES.get(scheme, scheme)}://{rest}")
    is_same_bucket = location.root == without_secrets(root.root).partition("?")[0]
    return Location(root.root, location.path) if is_same_bucket else location
