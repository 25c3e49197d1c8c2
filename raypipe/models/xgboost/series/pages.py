"""Keeps a worker's share of the sample on its disk, since xgboost goes through the rows more than once."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from raypipe.dataset.packing import Arrays
from raypipe.models.xgboost.matrix import PAGE_BYTES


class PageFiles:
    """Holds the batches of a `PointCutter` as pages of rows, in a folder of its own.

    `totals` is the number of rows that count, the sum of their given weights, and the number whose target is not 0.
    """

    def __init__(self, folder: Path, batches: Iterable[Arrays], feature_count: int) -> None:
        folder.mkdir()
        self._feature_count = feature_count
        self._files: list[Path] = []
        self.totals = np.zeros(3)
        for page in _join_batches(batches, PAGE_BYTES):
            given = page.pop("given_weight")
            self.totals += np.count_nonzero(given), given.sum(dtype=float), np.count_nonzero(given * page["target"])
            self._files.append(folder / f"{len(self._files)}.npz")
            np.savez(self._files[-1], **page)  # type: ignore[arg-type]

    def read(self, share: float, unit_weight: float) -> Iterator[Arrays]:
        """Yield this share of the rows for `build_external_matrix`, with their weights divided by `unit_weight`.

        Without rows, one of weight 0 stands in.
        """
        is_empty = True
        for page in _join_batches((self._read_file(file, share) for file in self._files), PAGE_BYTES // 2):
            is_empty = False
            yield page | {"weight": page["weight"] / unit_weight}
        if is_empty:
            stand_in = np.zeros((1, self._feature_count), np.float32)
            yield {"features": stand_in, "target": np.ones(1, np.float32), "weight": np.zeros(1, np.float32)}

    @staticmethod
    def _read_file(file: Path, share: float) -> Arrays:
        with np.load(file) as page:
            weight = page["weight"]  # [window, step]
            is_kept = (weight > 0) & (page["draw"] < share)[:, None]
            return {"features": page["features"][is_kept], "target": page["target"][is_kept], "weight": weight[is_kept]}


def _join_batches(batches: Iterable[Arrays], page_bytes: int) -> Iterator[Arrays]:
    pieces: list[Arrays] = []
    for batch in batches:
        if len(batch["features"]):
            pieces.append({name: values.copy() for name, values in batch.items()})  # a view would pin a whole task
        if sum(piece["features"].nbytes for piece in pieces) >= page_bytes:
            yield _concatenate(pieces)
            pieces = []
    if pieces:
        yield _concatenate(pieces)


def _concatenate(pieces: list[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
