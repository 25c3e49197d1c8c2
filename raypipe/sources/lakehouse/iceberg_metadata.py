"""Finds and reads an Iceberg table's current metadata without a catalog, and opens its files for pyiceberg."""

import gzip
import re

from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from raypipe.errors import InputError
from raypipe.sources.lakehouse.snapshot import Table, locate
from raypipe.storage.location import Location

_METADATA_FILE = re.compile(r"v?(\d+)(-.*)?(\.gz)?\.metadata\.json(\.gz)?")
_GZIP_MAGIC = b"\x1f\x8b"


class TableFiles(FileIO):
    """Opens the paths in a table's metadata with raypipe's own access to storage, and only for reading."""

    def __init__(self, root: Location, recorded_root: str) -> None:
        super().__init__()
        self._root, self._recorded_prefix = root, recorded_root.rstrip("/") + "/"

    def locate(self, path: str) -> Location:
        """Find a file. One within the table is sought where the table is now, which may be a copy or a mount."""
        if path.startswith(self._recorded_prefix):
            return self._root / path.removeprefix(self._recorded_prefix)
        return locate(path, self._root)

    def new_input(self, location: str) -> InputFile:
        """Give pyiceberg a file to read."""
        file = self.locate(location)
        return PyArrowFile(str(file), file.filesystem_path, file.filesystem)

    def new_output(self, location: str) -> OutputFile:
        """Refuse to write."""
        raise PermissionError(f"raypipe does not write {location}")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """Refuse to delete."""
        raise PermissionError(f"raypipe does not delete {location}")


def open_metadata(table: Table) -> tuple[TableMetadata, TableFiles]:
    """Read the metadata file that the table's path names, or else the current one in its folder."""
    if not table.location.info().is_file:
        metadata = _read_current(table)
        return metadata, TableFiles(table.location, metadata.location)
    metadata, folder = _read(table.location), table.location.parent
    root = folder.parent if folder.name == "metadata" else locate(metadata.location, folder)
    return metadata, TableFiles(root, metadata.location)


def _read_current(table: Table) -> TableMetadata:
    """Read the file with the highest number. Only a catalog could decide between two that may be the current one."""
    numbers, changed = {}, {}
    for file, info in (table.location / "metadata").entries():
        match = _METADATA_FILE.fullmatch(file.name)
        if match:
            numbers[file], changed[file] = int(match[1]), info.mtime_ns or 0
    if not numbers:
        raise table.unreadable("none of its metadata files has a version number")
    current, *others = sorted(numbers, key=numbers.__getitem__, reverse=True)
    metadata = _read(current)
    rivals = [file for file in others if numbers[file] == numbers[current]]  # from a commit that failed
    newest = max(changed, key=changed.__getitem__)
    if newest != current and _read(newest).table_uuid != metadata.table_uuid:  # dropped, and made again in its place
        rivals.append(newest)
    if rivals:
        raise InputError(
            f"Cannot tell whether {current.name} or {rivals[0].name} is the current metadata of {table}. Give the path "
            "of the file that your catalog names as the table's metadata location."
        )
    return metadata


def _read(file: Location) -> TableMetadata:
    content = file.read()
    return TableMetadataUtil.parse_raw((gzip.decompress(content) if content[:2] == _GZIP_MAGIC else content).decode())
