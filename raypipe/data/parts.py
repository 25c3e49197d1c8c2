"""What is to be read of each file, and sharing that out among tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from raypipe.data.formats import FormatName
from raypipe.data.partitions import Partition
from raypipe.storage import Location

_MOST_FILES_PER_TASK = 256


@dataclass(frozen=True)
class Part:
    location: Location
    format: FormatName
    partition: Partition  # the columns that only its folders' names hold
    row_groups: dict[int, int]  # number: rows
    bands: list[dict[str, str]] = field(default_factory=list)  # wide columns that are decoded together, with their ids

    @property
    def series(self) -> dict[str, str]:
        return {column: name for band in self.bands for column, name in band.items()}

    @property
    def rows(self) -> int:
        """In the long layout."""
        return sum(self.row_groups.values()) * max(sum(map(len, self.bands)), 1)


def _pieces(part: Part, task_rows: int, has_time: bool) -> Iterator[Part]:
    """Without a time column, a value's position depends on all above it, so one task reads a column to its end."""
    is_whole = part.bands and not has_time
    for groups in [part.row_groups] if is_whole else [{number: rows} for number, rows in part.row_groups.items()]:
        bands: list[dict[str, str]] = []
        room = width = max(task_rows // sum(groups.values()), 1)
        for band in part.bands:
            if bands and len(band) > room:
                yield replace(part, row_groups=groups, bands=bands)
                bands, room = [], width
            bands.append(band)
            room -= len(band)
        yield replace(part, row_groups=groups, bands=bands)


def shares(parts: list[Part], task_rows: int, has_time: bool) -> list[list[Part]]:
    found: list[list[Part]] = [[]]
    rows = 0
    for piece in (piece for part in parts for piece in _pieces(part, task_rows, has_time)):
        if rows and (rows + piece.rows > task_rows or len(found[-1]) > _MOST_FILES_PER_TASK):
            found.append([])
            rows = 0
        rows += piece.rows
        if found[-1] and ((last := found[-1][-1]).location, last.bands) == (piece.location, piece.bands):
            piece = replace(piece, row_groups=found[-1].pop().row_groups | piece.row_groups)
        found[-1].append(piece)
    return found
