"""Explains why a search found no data, from the files that it passed over."""

from collections import deque
from contextlib import suppress

import pyarrow as pa
from pyarrow import fs

from raypipe.sources.formats.detection import DATA_SUFFIXES, explain_other_file
from raypipe.storage.location import Location

_MAX_FILES_OPENED = 20
_MAX_FOLDERS_LISTED = 50


def explain_no_data(
    location: Location, other_files: list[Location], hidden: list[tuple[Location, fs.FileInfo]], setting: str
) -> str:
    """Give the cause and the fix, without a final full stop. `hidden` has the files and folders that were skipped."""
    reasons = []
    hidden_file = _find_data_file(hidden)
    if hidden_file:
        reasons.append(
            f"names that begin with . or _ are passed over, and that hides {hidden_file.shown()}. "
            f"Rename what is hidden, or name it in {setting}"
        )
    other_format = _explain_first_known(other_files)
    if other_format:
        reasons.append(other_format)
    if reasons:
        return ". Also, ".join(reasons)
    reason = (
        "it holds no *.parquet, *.csv, *.feather, *.xlsx or Zarr store" if location.exists() else "nothing is there"
    )
    return f"{reason}. Set {setting} to a file, a folder or a glob. Relative paths start at the working directory"


def _explain_first_known(files: list[Location]) -> str | None:
    """Name the format of the largest of the first files that has a known one. The small ones tend to be notes."""
    for file in sorted(files[:_MAX_FILES_OPENED], key=lambda file: -(file.info().size or 0)):
        with suppress(pa.ArrowException, OSError):
            explanation = explain_other_file(file)
            if explanation:
                return f"{file.name} was passed over, because {explanation}"
    return None


def _find_data_file(entries: list[tuple[Location, fs.FileInfo]]) -> Location | None:
    """Find a data file among these entries, or in the nearest folders below them."""
    waiting = deque(entries)
    folders_listed = 0
    while waiting:
        entry, info = waiting.popleft()
        if entry.name.lower().endswith(DATA_SUFFIXES):
            return entry
        if info.type == fs.FileType.Directory and folders_listed < _MAX_FOLDERS_LISTED:
            folders_listed += 1
            with suppress(OSError):
                waiting.extend(entry.entries())
    return None
