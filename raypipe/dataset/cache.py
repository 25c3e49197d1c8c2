"""Reads and writes the prepared data on storage. The manifest is written last, so a cache that has one is whole."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from raypipe.dataset.cache_key import cache_key
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.dataset.packing import from_bytes
from raypipe.dataset.split import Split
from raypipe.dataset.target.profile import TargetProfile
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.sources.listing import snapshots_of, stamp_of
from raypipe.sources.source import Source
from raypipe.storage.documents import Document
from raypipe.storage.lease import LEASE_FILES
from raypipe.storage.location import Location, portable_path
from raypipe.storage.parquet import write_parquet
from raypipe.timeline.stored import StoredGrid

CACHE_FOLDER = "_cache"
BLOCK_DIGEST_LENGTH = 32  # in hexadecimal digits, like the next
FINGERPRINT_LENGTH = 20


class BlockEntry(BaseModel):
    """Describes one block in the manifest, so that training can be planned without reading the block."""

    name: str
    size: int  # in bytes
    digest: str
    training: int  # the number of windows in each split
    validation: int


class Manifest(Document):
    """Lists the blocks of a finished cache, and records what was found in the data."""

    format_version: int = 1
    fingerprint: str  # of the content, so the same rows in other files have the same one
    grid: StoredGrid
    last_observed_step: int
    has_future_rows: bool
    report: DataReport
    blocks: list[BlockEntry]
    table_scalers: dict[str, Scaler] = {}  # for a table's features and then its targets, which blocks hold unscaled
    profile: TargetProfile | None = None  # as in the encoders

    @property
    def size(self) -> int:
        """Return the bytes of all blocks together."""
        return sum(block.size for block in self.blocks)

    def window_counts(self, split: Split) -> np.ndarray:
        """Return how many windows of this split each block has."""
        return np.array([getattr(block, split) for block in self.blocks], np.int64)


class CacheOrigin(Document):
    """Records which files a cache was made from, to tell later whether it is stale. It is written first."""

    format_version: int = 2
    paths: list[str]
    stamp: str
    side_paths: list[str] = []
    version: int | str | None = None  # of the Delta or Iceberg table, if the paths name exactly one

    migrations = {1: lambda content: content | {"version": None}}


def cache_root(job: Job) -> Location:
    """Return the folder that holds all caches in the job's storage."""
    return Location.of(job.storage) / CACHE_FOLDER


@dataclass(frozen=True)
class Cache:
    """Gives access to the prepared data of one set of files and settings, which lies in one folder."""

    folder: Location

    @classmethod
    def of(cls, job: Job, source: Source) -> "Cache":
        """Find the cache for the current state of these files, and for the settings that shape the blocks.

        A cache of an earlier reading version is used if it has the same content as a new one would.
        """
        stamp = stamp_of(source.listings)
        for version in range(source.earliest_version, job.data.reading_version):
            earlier = cls(cache_root(job) / cache_key(job, stamp, version))
            manifest = earlier.manifest()
            if manifest and not manifest.report.missing_steps:  # without gaps, the versions agree
                return earlier
        return cls(cache_root(job) / cache_key(job, stamp, job.data.reading_version))

    @property
    def manifest_file(self) -> Location:
        """Locate the stored `Manifest`."""
        return self.folder / "manifest.json"

    @property
    def origin_file(self) -> Location:
        """Locate the stored `CacheOrigin`."""
        return self.folder / "origin.json"

    @property
    def encoders_file(self) -> Location:
        """Locate the stored `Encoders`."""
        return self.folder / "encoders.json"

    @property
    def series_file(self) -> Location:
        """Locate the table that has a row for each series, in the order of the series' numbers.

        A row has the series' key, its `center` and `scale` if they were fitted, `last_trained` and `last_observed`.
        """
        return self.folder / "series.parquet"

    def block_file(self, name: str) -> Location:
        """Locate the block that has this name in the manifest."""
        return self.folder / "blocks" / f"{name}.arrow"

    def empty(self) -> None:
        """Remove the cache's content. The caller must hold the cache's lease, whose files stay."""
        self.manifest_file.remove()
        for child in self.folder.children():
            if child.name not in LEASE_FILES:
                child.remove()

    def begin(self, job: Job, source: Source) -> None:
        """Start to build the cache: remove what an interrupted prepare left, and record the origin."""
        self.empty()
        snapshots = snapshots_of(source.listings[0].files)
        origin = CacheOrigin(
            paths=[portable_path(path) for path in job.data.paths],
            side_paths=[portable_path(path) for path in job.data.side_paths],
            stamp=stamp_of(source.listings),
            version=snapshots[0].version if len(snapshots) == 1 else None,
        )
        origin.write(self.origin_file)

    def finish(self, manifest: Manifest, encoders_json: bytes, series: pa.Table) -> None:
        """Complete a cache whose blocks are all written. Raises RaypipeError if this process does not find them."""
        sizes = {location: info.size for location, info in (self.folder / "blocks").entries()}
        found = sum(sizes.get(self.block_file(block.name)) == block.size for block in manifest.blocks)
        if found < len(manifest.blocks):
            raise RaypipeError(
                f"The tasks wrote {len(manifest.blocks):,} blocks of prepared data, but {found:,} have arrived in "
                f"{self.folder.shown()}. Set storage to a shared file system or a URI, and run the same command."
            )
        self.encoders_file.write(encoders_json)
        write_parquet(series, self.series_file)
        manifest.write(self.manifest_file, indent=None)

    def manifest(self) -> Manifest | None:
        """Read the manifest of a whole cache. Return None if it, or any file that belongs with it, is missing."""
        manifest = Manifest.read_if_usable(self.manifest_file)
        if manifest is None:
            return None
        sizes = {location: info.size for location, info in self.folder.entries(recursive=True)}
        has_blocks = all(sizes.get(self.block_file(block.name)) == block.size for block in manifest.blocks)
        return manifest if has_blocks and self.encoders_file in sizes and self.series_file in sizes else None

    def encoders(self) -> Encoders:
        """Read the vocabularies and scalers that belong to the blocks."""
        return Encoders.from_json(self.encoders_file.read())

    def block(self, name: str) -> pa.Table:
        """Read one block in its packed form. `packing.unpack` gives its arrays."""
        return from_bytes(self.block_file(name).read())
