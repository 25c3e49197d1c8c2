"""Lists and clears the caches under one storage."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from raypipe.console import escape_controls
from raypipe.dataset.cache import CACHE_FOLDER, Cache, CacheOrigin
from raypipe.dataset.cache_key import CACHE_KEY_LENGTH
from raypipe.errors import InputError, suggest
from raypipe.sources.data_inspection import open_listings
from raypipe.sources.file_search import find_files
from raypipe.sources.lakehouse.tables import MissingExtraError
from raypipe.sources.listing import snapshots_of, stamp_of
from raypipe.storage.lease import LeaseTaken, hold_lease, is_leased
from raypipe.storage.location import Location
from raypipe.units import format_bytes

_CACHE_KEY = re.compile(f"[0-9a-f]{{{CACHE_KEY_LENGTH}}}")


@dataclass(frozen=True)
class Entry:
    """Describes one cache, so that the user can decide whether to keep it."""

    cache: Cache
    state: (
        str  # current, earlier (a version that its table still has), stale, unfinished, or unknown (cannot be listed)
    )
    size: int
    rows: int | None
    paths: list[str]
    version: int | str | None = None

    @property
    def is_useless(self) -> bool:
        """Tell whether no job can use the cache as it is."""
        return self.state in ("stale", "unfinished")

    def line(self) -> str:
        """Format the entry as one line of the list of caches."""
        rows = "" if self.rows is None else f"{self.rows:,} rows"
        paths = escape_controls(", ".join(self.paths) + ("" if self.version is None else f" (version {self.version})"))
        return f"{self.cache.folder.name}  {self.state:<10}  {format_bytes(self.size):>7}  {rows:>19}  {paths}"


def _state_of_files(origin: CacheOrigin, storage: Location) -> str:
    """Compare the data files with those that the cache was made from, and return the state for its `Entry`."""
    locations = [Location.of(path).with_keys_of(storage) for path in origin.paths]
    side_locations = [Location.of(path).with_keys_of(storage) for path in origin.side_paths]
    try:
        side_files = [file for location in side_locations for file in find_files([location.uri])]
        listings = open_listings(
            [location.uri for location in locations], side_files, [storage], version=origin.version
        )
    except MissingExtraError:
        return "unknown"
    except InputError:
        return "stale" if all(location.is_local for location in locations) else "unknown"
    if stamp_of(listings) != origin.stamp:
        return "stale"
    files = listings[0].files
    if all(snapshot.version == snapshot.latest for snapshot in snapshots_of(files)):
        return "current"
    return "earlier" if all(file.location.exists() for file in files) else "stale"  # a vacuum leaves the log as it is


def _describe_cache(cache: Cache, storage: Location) -> Entry:
    size = sum(info.size or 0 for _, info in cache.folder.entries(recursive=True))
    manifest = cache.manifest()
    origin = CacheOrigin.read_if_usable(cache.origin_file)
    if origin is None:
        return Entry(cache, "unknown" if manifest else "unfinished", size, None, [])
    if manifest is None:
        return Entry(cache, "unfinished", size, None, origin.paths)
    return Entry(cache, _state_of_files(origin, storage), size, manifest.report.rows, origin.paths, origin.version)


def cache_entries(storage: str) -> list[Entry]:
    """Describe each cache under this storage, except those that are empty."""
    root = Location.of(storage)
    try:
        root.require_answer()
        if not root.info().is_file and not root.children():
            raise FileNotFoundError("nothing is there")
        folders = [child for child in (root / CACHE_FOLDER).children() if _CACHE_KEY.fullmatch(child.name)]
    except OSError as error:
        raise InputError(f"Cannot list {root.shown()}: {error}. Give the `storage` of your jobs.") from None
    entries = [_describe_cache(Cache(folder), root) for folder in folders]
    return [entry for entry in entries if entry.size]


def _training_runs_by_key(storage: Location) -> dict[str, str]:
    """Find the runs that are training, and return their names by the key of the cache that they use."""
    runs = {}
    for run, info in storage.entries():
        if not info.is_file and (run / "summary.json").exists() and is_leased(run):
            summary = json.loads((run / "summary.json").read())
            runs[summary.get("cache")] = run.name
    return runs


def clear_cache(storage: str, keys: list[str], only_stale: bool, say: Callable[[str], None]) -> None:
    """Free space by removing the caches with these keys, or all caches if no key is given.

    With `only_stale`, only stale and unfinished ones are removed. A cache that is in use always stays.
    """
    entries = {entry.cache.folder.name: entry for entry in cache_entries(storage)}
    for key in keys:
        if key not in entries:
            raise InputError(f"The cache has no entry {key!r}. {suggest(key, entries, 'entries')}")
    training_runs = _training_runs_by_key(Location.of(storage))
    freed = 0
    for key, entry in entries.items():
        if keys and key not in keys:
            continue
        if only_stale and not entry.is_useless:
            continue
        if key in training_runs:
            say(f"Keeping {key}, which the run {escape_controls(training_runs[key])} is training on.")
            continue
        try:
            with hold_lease(entry.cache.folder, interrupt=False):
                if only_stale and not _describe_cache(entry.cache, Location.of(storage)).is_useless:
                    continue  # a job has finished it since it was listed
                entry.cache.empty()  # the folder stays, since another job may be waiting for its lease
        except LeaseTaken as holder:
            say(f"Keeping {key}, which {holder} is preparing.")
            continue
        freed += entry.size
    say(f"Freed {format_bytes(freed)}.")
