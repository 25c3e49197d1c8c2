"""Builds blocks, the units in which series are cached. A block holds some megabytes of segments as flat arrays.

These arrays have an entry for each time step:
    `target`, `level` (the transformed target), `weight`, `cat` [step, column] and `real` [step, column].
    From `data.target_version: 2` on there is also `observed`, which is 0 in a gap.
These have an entry for each segment:
    `offset` (of its first row), `first_step`, `series`, `scale` [segment, (centre, scale)], `static_cat` and
    `static_real`. For each split, `<split>_first` is the row of the first window's origin, and `<split>_count` is
    the number of windows.
With several targets, `target`, `level`, `weight`, `observed` and `scale` have a further, last axis for those.
"""

from collections.abc import Iterator

import numpy as np

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel
from raypipe.dataset.panel_layout import concatenate_ranges
from raypipe.dataset.split import Segments
from raypipe.dataset.target.axis import join_targets
from raypipe.dataset.target.derived_inputs import model_inputs, with_derived_inputs
from raypipe.hashing import hash_range
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs

BLOCK_BYTES = 4_000_000
_ROW_ARRAYS = ("target", "level", "weight", "cat", "real", "observed")
_SERIES_ARRAYS = ("series", "scale", "static_cat", "static_real")
_BYTES_PER_TARGET = 20  # `target` and `level` as float64, and `weight` as float32
_BYTES_PER_INPUT = 4
_MIN_HISTORIES_PER_SEGMENT = 4  # neighbouring segments overlap by a history, which should stay a small part of them


def step_bytes(data: DataSettings) -> int:
    """Return about how many bytes one time step takes in a block. Inputs that the data decides on are not counted."""
    inputs = Inputs.of(data)
    columns = len(inputs.varying_categoricals + inputs.varying_reals) + sum(map(len, data.lags.values()))
    return _BYTES_PER_TARGET * len(data.target_columns) + _BYTES_PER_INPUT * columns


def rows_per_block(data: DataSettings) -> int:
    """Return how many time steps fill a block of the usual size."""
    return max(1, BLOCK_BYTES // step_bytes(data))


def max_segment_origins(job: Job) -> int:
    """Return after how many window origins a series is cut into a new segment."""
    return max(rows_per_block(job.data), _MIN_HISTORIES_PER_SEGMENT * job.window.max_encoder_length)


def row_arrays(block: Arrays) -> Arrays:
    """Pick the arrays that have an entry for each time step."""
    return {name: block[name] for name in _ROW_ARRAYS if name in block}


def encode_panel(
    panel: Panel, job: Job, encoders: Encoders, level: np.ndarray, scales: np.ndarray, first_series: int = 0
) -> Arrays:
    """Encode the whole panel as one block, which has one segment for each series and lists no windows."""
    encoded = encode_read_inputs(panel, job.data, encoders, level, scales, first_series)
    return with_derived_inputs(encoded, job, model_inputs(job, encoders.profile))


def encode_read_inputs(
    panel: Panel, data: DataSettings, encoders: Encoders, level: np.ndarray, scales: np.ndarray, first_series: int
) -> Arrays:
    """Do what `encode_panel` does, but without the derived inputs."""
    inputs = Inputs.of(data)

    def encode_columns(names: list[str], row_count: int, dtype: type) -> np.ndarray:
        columns: np.ndarray = np.empty((row_count, len(names)), dtype)
        for column, name in enumerate(names):
            if name in inputs.categoricals:
                columns[:, column] = encoders.codes(name, panel.labels[name])
            else:
                columns[:, column] = encoders.scaled(name, panel.reals[name])
        return columns

    step_count = len(level)
    series_count = len(scales)
    panels = panel.by_target()
    observed = {"observed": join_targets([own.observed for own in panels]).astype(np.uint8)}
    return (observed if data.target_version > 1 else {}) | {
        "target": panel.target,
        "level": level,
        "weight": join_targets([own.weight for own in panels]).astype(np.float32),
        "cat": encode_columns(inputs.varying_categoricals, step_count, np.int32),
        "real": encode_columns(inputs.varying_reals, step_count, np.float32),
        "offset": panel.layout.offsets[:-1],
        "first_step": panel.layout.start,
        "series": first_series + np.arange(series_count),
        "scale": scales,
        "static_cat": encode_columns(inputs.static_categoricals, series_count, np.int32),
        "static_real": encode_columns(inputs.static_reals, series_count, np.float32),
    }


def split_into_blocks(
    encoded: Arrays, segments: Segments, hashes: np.ndarray, hash_ranges: int, block_rows: int
) -> Iterator[tuple[str, Arrays]]:
    """Divide an encoded panel into the blocks to store, and yield each with its name.

    There is one block for each hash range, or several where long series crowd a range.
    """
    range_of_segment = hash_range(hashes[segments.series], hash_ranges)
    lengths = segments.stop - segments.start
    for number in np.unique(range_of_segment):
        first, stop = np.searchsorted(range_of_segment, [number, number + 1])
        members = np.arange(first, stop)
        member_lengths = lengths[members]
        part_of_member = (np.cumsum(member_lengths) - member_lengths) // block_rows
        if member_lengths.sum() <= 2 * block_rows:
            part_of_member[:] = 0
        for part in np.unique(part_of_member):
            yield f"{number:06d}-{part:04d}", build_block(encoded, segments, members[part_of_member == part])


def build_block(encoded: Arrays, segments: Segments, members: np.ndarray, rows_dropped: int = 0) -> Arrays:
    """Copy the segments with the indices `members` from an encoded panel into a block of their own.

    `encoded` may lack its first `rows_dropped` rows.
    """
    series = segments.series[members]
    start = segments.start[members]
    lengths = segments.stop[members] - start
    offset = np.cumsum(lengths) - lengths
    rows = concatenate_ranges(start - rows_dropped, lengths)
    block = {name: values[rows] for name, values in row_arrays(encoded).items()}
    block |= {name: encoded[name][series] for name in _SERIES_ARRAYS}
    block["offset"] = offset
    block["first_step"] = encoded["first_step"][series] + start - encoded["offset"][series]
    for split, origins in segments.origins.items():
        block[f"{split}_first"] = origins.first[members] - start + offset
        block[f"{split}_count"] = origins.count[members]
    return block
