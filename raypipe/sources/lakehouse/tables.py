"""Recognises a table by its folder, and hands it to the module of its format."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Literal, Protocol

from pyarrow import fs

from raypipe.errors import InputError
from raypipe.sources.lakehouse.delta_log import LOG_FOLDER
from raypipe.sources.lakehouse.snapshot import Table, TableFormat, Version
from raypipe.sources.lakehouse.table_file import TableFile
from raypipe.storage.location import Location
from raypipe.storage.outages import retry_outages

_METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")
_OPTIONAL_PACKAGES = ("deltalake", "pyiceberg", "pyroaring")


class MissingExtraError(InputError):
    """The library for a table's format is not installed, so nothing is known of the table."""


class _TableReader(Protocol):
    """Lists the functions that the module of each table format has."""

    def latest_version(self, table: Table) -> Version: ...

    def list_files(
        self, table: Table, version: Version | None, filtered_columns: Collection[str]
    ) -> list[TableFile]: ...


def find_table(location: Location) -> Table | None:
    """Return the table that a path names: by its folder, or for Iceberg also by a metadata file."""
    with suppress(OSError):  # the search for plain files reports it
        location.require_answer()
        if location.info().is_file:
            return Table("Iceberg", location) if location.name.endswith(_METADATA_SUFFIXES) else None
        table_format = _format_of(location, partial(_has_subfolder, location))
        if table_format and table_format != "Hudi":
            return Table(table_format, location)
    return None


def find_only_table(paths: Sequence[str]) -> Table | None:
    """Return the table among these paths, if there is exactly one. That is the one which `data.version` is about."""
    tables = {find_table(Location.of(path)) for path in paths} - {None}
    return tables.pop() if len(tables) == 1 else None


def latest_version(table: Table) -> Version:
    """Return the value of `data.version` that reads the table as it is now."""
    with _explain_storage_errors(table):
        return retry_outages(lambda: _import_reader(table).latest_version(table))


def list_table_files(table: Table, version: Version | None, filtered_columns: Collection[str]) -> list[TableFile]:
    """List the files of this version, or of the latest. There must be some."""
    with _explain_storage_errors(table):
        files = retry_outages(lambda: _import_reader(table).list_files(table, version, filtered_columns))
    if not files:
        which = "the latest version" if version is None else f"version {version}"
        raise InputError(f"There are no rows in {which} of {table}. Fill it, or give another path or data.version.")
    return files


def refuse_table(folder: Location, has_subfolder: Callable[[str], bool]) -> None:
    """Refuse to search a table's folder for plain files."""
    table_format = _format_of(folder, has_subfolder)
    if table_format == "Hudi":
        raise InputError(
            f"{folder.shown()} is a Hudi table, whose files may hold deleted rows. "
            "Export its current version to plain parquet."
        )
    if table_format:
        raise InputError(
            f"{folder.shown()} is {'a Delta' if table_format == 'Delta' else 'an Iceberg'} table, whose files may hold "
            "deleted rows. Give exactly that folder as the path, and choose rows with data.filters."
        )


def refuse_table_above(location: Location) -> None:
    """Look for a table's root above the location, going up through partition folders and Iceberg's `data`."""
    folder = location.parent
    while "=" in folder.name or folder.name == "data":
        refuse_table(folder, partial(_has_subfolder, folder))
        folder = folder.parent
    refuse_table(folder, partial(_has_subfolder, folder))


def _format_of(folder: Location, has_subfolder: Callable[[str], bool]) -> TableFormat | Literal["Hudi"] | None:
    """Some tables also have the metadata of a further format in this order, which is written later and may lag."""
    if has_subfolder(".hoodie"):
        return "Hudi"
    if has_subfolder(LOG_FOLDER):
        return "Delta"
    files = (folder / "metadata").children() if has_subfolder("metadata") else []
    return "Iceberg" if any(file.name.endswith(_METADATA_SUFFIXES) for file in files) else None


def _has_subfolder(folder: Location, name: str) -> bool:
    try:
        return bool((folder / name).info().type == fs.FileType.Directory)
    except OSError:  # the credentials may give access to nothing but the data
        return False


def _import_reader(table: Table) -> _TableReader:
    extra = table.format.lower()
    try:
        return import_module(f"raypipe.sources.lakehouse.{extra}")
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _OPTIONAL_PACKAGES:
            raise
        raise MissingExtraError(
            f"Reading {table} needs the package {package}. Run `pip install 'raypipe[{extra}]'`."
        ) from None


@contextmanager
def _explain_storage_errors(table: Table) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {table}: {error}. Check that its log is whole, and that you may read it."
        ) from None
