"""Reads which rows of a data file are deleted. Each task does so for its own file, so no process holds them all."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pyarrow.dataset as ds

from raypipe.storage.location import Location

if TYPE_CHECKING:
    from pyroaring import BitMap64

_BITMAP_MAGIC = (1681511377).to_bytes(4, "little")  # begins a deletion vector, in both formats
_FRAME_BYTES = 4  # of the length before a stored vector, and of the checksum after it


class Deletes(Protocol):
    """Names some deleted rows of one data file."""

    @property
    def location(self) -> Location:
        """Locate the file that records them."""
        ...

    def positions(self) -> "BitMap64":
        """Read the numbers of the rows, counted from 0. Raises ValueError if the record is damaged."""
        ...


@dataclass(frozen=True)
class InlineVector:
    """Holds a deletion vector that is small enough to stand in Delta's log."""

    location: Location
    content: bytes

    def positions(self) -> "BitMap64":
        """Decode the vector."""
        return _decode_vector(self.content)


@dataclass(frozen=True)
class StoredVector:
    """Points to one of the deletion vectors in a file of a Delta table."""

    location: Location
    offset: int
    size: int

    def positions(self) -> "BitMap64":
        """Read the vector, and none of the others in its file."""
        with self.location.open() as file:
            return _decode_framed_vector(file.read_at(self.size + 2 * _FRAME_BYTES, self.offset))


@dataclass(frozen=True)
class PuffinVector:
    """Points to an Iceberg table's Puffin file, which may have a deletion vector for the data file."""

    location: Location
    data_path: str  # as the table's metadata writes it

    def positions(self) -> "BitMap64":
        """Read the data file's vector."""
        from pyiceberg.table.puffin import PuffinFile
        from pyroaring import BitMap64

        puffin, positions = PuffinFile(self.location.read()), BitMap64()
        for blob in puffin.footer.blobs:
            if blob.type == "deletion-vector-v1" and blob.properties["referenced-data-file"] == self.data_path:
                positions |= _decode_framed_vector(puffin.get_blob_payload(blob))
        return positions


@dataclass(frozen=True)
class PositionDeletes:
    """Points to an Iceberg table's parquet file that lists deleted rows by their file and position."""

    location: Location
    data_path: str  # as the table's metadata writes it

    def positions(self) -> "BitMap64":
        """Read the positions that are listed for the data file."""
        from pyroaring import BitMap64

        positions = BitMap64()
        with self.location.open() as file:
            fragment = ds.ParquetFileFormat().make_fragment(file)
            is_wanted = ds.field("file_path") == self.data_path
            for batch in fragment.to_batches(columns=["pos"], filter=is_wanted, use_threads=False):
                positions.update(batch["pos"].to_pylist())
        return positions


def _decode_framed_vector(framed: bytes) -> "BitMap64":
    content, checksum = framed[_FRAME_BYTES:-_FRAME_BYTES], framed[-_FRAME_BYTES:]
    if zlib.crc32(content).to_bytes(_FRAME_BYTES, "big") != checksum:
        raise ValueError("a deletion vector has a wrong checksum")
    return _decode_vector(content)


def _decode_vector(content: bytes) -> "BitMap64":
    from pyroaring import BitMap64

    if not content.startswith(_BITMAP_MAGIC):
        raise ValueError("a deletion vector is not a portable Roaring bitmap")
    return BitMap64.deserialize(content[len(_BITMAP_MAGIC) :])
