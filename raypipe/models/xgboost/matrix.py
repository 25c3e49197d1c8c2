"""A worker's share of the rows as an external-memory quantile matrix, which is fed a page at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from typing_extensions import override

from raypipe.dataset.cache import Cache, Manifest
from raypipe.dataset.packing import Arrays, unpack
from raypipe.dataset.split import Split
from raypipe.errors import InputError
from raypipe.windows.plan import rank_slice

PAGE_BYTES = 64_000_000


def pages(cache: Cache, manifest: Manifest, split: Split, rank: int, ranks: int) -> Iterator[Arrays]:
    """Read the rank's share of a split's rows, in pages of a few blocks each.

    A page has `features` [row, feature], `target` [row, target] and `weight` [row].
    A rank whose share is empty gets one stand-in row of weight 0.
    """
    # Rows are numbered through all blocks of the split.
    counts = manifest.window_counts(split)  # [block]
    block_stops = np.cumsum(counts)
    block_starts = block_stops - counts
    own_rows = rank_slice(int(counts.sum()), rank, ranks)
    is_stand_in = own_rows.start == own_rows.stop
    start, stop = (0, 1) if is_stand_in else (own_rows.start, own_rows.stop)
    has_own_rows = (block_starts < stop) & (block_stops > start) & (counts > 0)  # [block]

    pieces: list[Arrays] = []
    for number in np.flatnonzero(has_own_rows):
        entry = manifest.blocks[number]
        block = unpack(cache.block(entry.name))
        split_offset = 0 if split == "training" else entry.training  # a block's training rows come first
        start_in_block = split_offset + max(start - block_starts[number], 0)
        stop_in_block = split_offset + min(stop - block_starts[number], counts[number])
        pieces.append({name: block[name][start_in_block:stop_in_block] for name in ("features", "target", "weight")})
        is_page_full = sum(piece["features"].nbytes for piece in pieces) >= PAGE_BYTES
        is_last_block = block_stops[number] >= stop
        if is_page_full or is_last_block:
            page = _join_pieces(pieces, is_stand_in)
            pieces = []
            yield page


def _join_pieces(pieces: list[Arrays], is_stand_in: bool) -> Arrays:
    """Join the rows of several blocks into a page, with weight 0 for those that must not count."""
    page = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    # xgboost has one weight a row, so a row that lacks one of its targets cannot count.
    has_all_targets = ~np.isnan(page["target"]).any(axis=1)
    page["weight"] *= has_all_targets & (not is_stand_in)
    page["target"] = np.nan_to_num(page["target"], nan=1.0)
    return page


class _PageIterator(xgboost.DataIter):
    """Hands the pages to xgboost, which goes through them more than once."""

    def __init__(
        self, read_pages: Callable[[], Iterator[Arrays]], prefix: Path, use_gpu: bool, feature_types: list[str] | None
    ) -> None:
        super().__init__(cache_prefix=str(prefix), on_host=use_gpu)
        self._read_pages = read_pages
        self._pages = read_pages()
        self._use_gpu = use_gpu
        self._feature_types = feature_types

    @override
    def reset(self) -> None:
        self._pages = self._read_pages()

    @override
    def next(self, input_data: Callable[..., None]) -> bool:
        page: dict[str, Any] | None = next(self._pages, None)
        if page is None:
            return False
        if self._use_gpu:
            import cupy

            page = {name: cupy.asarray(values) for name, values in page.items()}
        input_data(
            data=page["features"], label=page["target"], weight=page["weight"], feature_types=self._feature_types
        )
        return True


def build_external_matrix(
    read: Callable[[], Iterator[Arrays]],
    prefix: Path,
    parameters: dict[str, Any],
    like: xgboost.DMatrix | None = None,
    feature_types: list[str] | None = None,
) -> xgboost.DMatrix:
    """Build xgboost's matrix from the pages that `read` gives. Raises InputError if no worker has a row that counts.

    The matrix keeps its pages in files that start with `prefix`, or for a GPU in the host's memory.
    For held-out rows, give the training matrix as `like`, so that both have the same bins.
    `feature_types` has `q` for each numeric feature, and `c` for each that holds codes of labels, from 0 on.
    """
    iterator = _PageIterator(read, prefix, use_gpu=parameters["device"] == "cuda", feature_types=feature_types)
    matrix = xgboost.ExtMemQuantileDMatrix(
        iterator, max_bin=parameters.get("max_bin"), nthread=parameters["nthread"], ref=like, enable_categorical=True
    )
    has_weight = np.array([float(matrix.get_weight().any())])
    workers_with_weight = xgboost.collective.allreduce(has_weight, xgboost.collective.Op.SUM)[0]
    if not workers_with_weight:
        raise InputError(
            f"No {'training' if like is None else 'held-out'} row has a weight above 0 and every target, which xgboost "
            "needs. Train on fewer targets, or change what is held out."
        )
    return matrix
