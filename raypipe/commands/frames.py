"""Hands a data frame to a command as parquet files, which the tasks on any node can read."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa

from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.values import as_list
from raypipe.sources.formats.memory import FRAME_NAME
from raypipe.storage.frames import Frame, arrow_slices, is_frame, is_ray_dataset, is_streamed
from raypipe.storage.location import Location, require_writable
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.parquet import write_parquet
from raypipe.storage.run_folder import RunFolder

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike] | Frame | None

_FRAMES_FOLDER = "frames"
_COMPLETE = "_SUCCESS"
_NAME_LENGTH = 20
_VALUES_PER_FILE = 6_000_000


@contextmanager
def data_paths(data: Data, folder: Location) -> Iterator[list[str] | None]:
    """Turn the argument `data` into paths. A frame is written below `folder`, until the `with` block ends."""
    if not is_frame(data):
        yield _as_paths(data)
        return
    scratch = folder / f"_scratch-{uuid.uuid4().hex}"
    try:
        require_writable(folder, "storage")
        _write_frame(data, scratch)
        with _named_as_frame(scratch):
            yield [scratch.uri]
    finally:
        scratch.remove()


@contextmanager
def job_on(job: Job, data: Data) -> Iterator[Job]:
    """Give the job `data` in place of its `data.path`.

    A frame is copied into the run's folder, where the run can be resumed, calibrated and evaluated on it. The copy of
    an earlier frame goes once the run no longer names it.
    """
    if not is_frame(data):
        paths = _as_paths(data)
        yield job if paths is None else _with_data(job, path=paths[0] if len(paths) == 1 else paths)
        return
    run = RunFolder.of(job)
    require_writable(run.root, "storage")
    copy = run.root / _FRAMES_FOLDER / _name_of(data)
    may_go = [earlier for earlier in (run.root / _FRAMES_FOLDER).children() if _is_in_use(earlier, run)]
    is_new = not (copy / _COMPLETE).exists()
    try:
        if is_new:
            _write_frame(data, copy)
        with _named_as_frame(copy):
            yield _with_data(job, path=copy.uri, version=None)  # the version was that of the table in data.path
    except InputError:
        may_go += [copy] if is_new else []
        raise
    finally:
        may_go += [copy] if is_streamed(data) and run.job.exists() else []
        for folder in may_go:
            if not _is_in_use(folder, run):
                folder.remove()


def copy_frame(job: Job, owner: RunFolder) -> Job:
    """If the job reads a frame that another run keeps, give it a copy of its own, so that the other may be deleted."""
    kept = Location.of(job.data.paths[0]).with_keys_of(owner.root)
    if kept.parent.name != _FRAMES_FOLDER or not (kept / _COMPLETE).exists():
        return job
    copy = RunFolder.of(job).root / _FRAMES_FOLDER / kept.name
    for file in kept.children():
        (copy / file.name).write(file.read())
    return _with_data(job, path=copy.uri)


def _as_paths(data: Data) -> list[str] | None:
    paths = as_list(data)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            f"data is a {type(data).__name__}. Give a path or a list of paths, a pandas or polars frame, an Arrow "
            "table or a ray.data.Dataset."
        )
    return [os.fspath(path) for path in paths] or None


def _with_data(job: Job, **settings: object) -> Job:
    """Copy the job. Unlike a job that is built anew, the copy still knows which of its settings are defaults."""
    return job.model_copy(update={"data": job.data.model_copy(update=settings)})


def _name_of(frame: Frame) -> str:
    """Hash a frame's content, so that the same frame is written and prepared only once. A stream gets a new name."""
    if is_streamed(frame):
        return uuid.uuid4().hex[:_NAME_LENGTH]
    digest = hashlib.sha256()
    for table in arrow_slices(frame):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        digest.update(sink.getvalue())
    return digest.hexdigest()[:_NAME_LENGTH]


def _write_frame(frame: Frame, folder: Location) -> None:
    with explain_storage_failures():
        file_count = _write_ray_dataset(frame, folder) if is_ray_dataset(frame) else _write_slices(frame, folder)
        if not file_count:
            raise InputError("The frame has no rows. Give each series' history, or a table's rows.")
        (folder / _COMPLETE).write(b"")


def _write_ray_dataset(dataset: Frame, folder: Location) -> int:
    from raypipe.cluster.data.user_dataset import write_blocks

    file_count = write_blocks(dataset, partial(_write_part, folder))
    found = sum(file.name.endswith(".parquet") for file in folder.children())
    if found != file_count:
        raise InputError(
            f"The data set's tasks wrote {file_count:,} files to {folder.shown()}, and this process finds {found:,}. "
            "Set storage to a bucket, or to a folder that all nodes share."
        )
    return file_count


def _write_slices(frame: Frame, folder: Location) -> int:
    file_count = 0
    for table in _join_small_slices(arrow_slices(frame)):
        _write_part(folder, table, 0, file_count)
        file_count += 1
    return file_count


def _write_part(folder: Location, table: pa.Table, task: int, number: int) -> None:
    """The files' names sort in the order of the rows, and a task that is tried again replaces its own."""
    write_parquet(table, folder / f"part-{task:08d}{number:06d}.parquet")


def _join_small_slices(slices: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """A stream may come in thousands of small blocks, whose types need not agree."""
    pending: list[pa.Table] = []
    values = 0
    for table in filter(len, slices):
        if pending and (values >= _VALUES_PER_FILE or table.schema != pending[0].schema):
            yield pa.concat_tables(pending)
            pending, values = [], 0
        pending.append(table)
        values += table.num_rows * table.num_columns
    if pending:
        yield pa.concat_tables(pending)


def _is_in_use(copy: Location, run: RunFolder) -> bool:
    for file in (run.job, run.model / "model.json", run.refit.model / "model.json", run.root / "trials.json"):
        with suppress(FileNotFoundError):
            if copy.name.encode() in file.read():
                return True
    return False


@contextmanager
def _named_as_frame(folder: Location) -> Iterator[None]:
    """The user has never seen the files, so an error in this block speaks of the frame."""
    try:
        yield
    except InputError as error:
        file = rf"{re.escape(folder.shown())}/part-\d+\.parquet"
        message = re.sub(rf" See {file}.*?\.(?=$|\s)", "", str(error))
        message = re.sub(file, FRAME_NAME, message)
        raise InputError(message[:1].upper() + message[1:] if message.startswith(FRAME_NAME) else message) from None
