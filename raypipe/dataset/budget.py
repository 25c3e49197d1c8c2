"""Estimates the memory and disk that a job will need, and refuses a job that cannot fit."""

import shutil
from pathlib import Path

from raypipe.dataset.blocks import step_bytes
from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.columns import column_roles
from raypipe.storage.location import Location
from raypipe.units import format_bytes

_IDLE_TASK_BYTES = 200_000_000
_TASK_BYTES_PER_ROW = 100
_TASK_BYTES_PER_VALUE = 20

_TABLE_BYTES_PER_ROW = 12  # the time and the weight
_TABLE_BYTES_PER_INPUT = 4  # a feature, a categorical or a group id
_TABLE_BYTES_PER_TARGET = 8

_SCRATCH_BYTES_PER_VALUE = 4  # after compression


def task_bytes(data: DataSettings, rows: int) -> int:
    """Estimate the memory of a task that lays this many rows on the time grid."""
    row_bytes = _TASK_BYTES_PER_ROW + _TASK_BYTES_PER_VALUE * len(column_roles(data))
    return _IDLE_TASK_BYTES + rows * row_bytes


def block_bytes(data: DataSettings, time_steps: int) -> int:
    """Estimate the total size of the blocks for this many time steps, or rows of a table."""
    if data.layout == "table":
        input_bytes = _TABLE_BYTES_PER_INPUT * len(data.features + data.categoricals + data.group_ids)
        target_bytes = _TABLE_BYTES_PER_TARGET * len(data.targets)
        return time_steps * (_TABLE_BYTES_PER_ROW + input_bytes + target_bytes)
    return time_steps * step_bytes(data)


def scratch_bytes(data: DataSettings, rows: int) -> int:
    """Estimate the size of the compressed scratch files in which this many rows are gathered."""
    return rows * _SCRATCH_BYTES_PER_VALUE * (1 + len(column_roles(data)))


def free_bytes(folder: str) -> int:
    """Return the free space on the disk of a local folder, which need not exist yet."""
    path = Path(folder)
    nearest_existing = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    return shutil.disk_usage(nearest_existing).free


def require_disk(folder: Location, needed: int) -> None:
    """Refuse to prepare data that does not fit on a local disk. Remote storage is not checked."""
    if not folder.is_local:
        return
    free = free_bytes(folder.path)
    if needed > free:
        raise InputError(
            f"The prepared data needs {format_bytes(needed)} in {folder.shown()}, where {format_bytes(free)} are "
            "free. Make room, perhaps with `raypipe cache clear`, set storage to another disk or a URI, or take "
            "fewer rows with data.start."
        )


def require_memory(what: str, needed: int, available: int, fix: str) -> None:
    """Refuse work that needs more memory than is available. The message starts with `what` and ends with `fix`."""
    if needed > available:
        raise InputError(
            f"{what} needs about {format_bytes(needed)} of memory, and there are {format_bytes(available)}. {fix}"
        )
