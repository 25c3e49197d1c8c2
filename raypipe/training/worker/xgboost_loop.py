"""The training loop of an xgboost worker. One step is one boosting round over the rows of all workers."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock, Timeout

from raypipe.errors import RaypipeError
from raypipe.models.kind import kind_of
from raypipe.models.xgboost.labels import class_parameters, table_feature_types
from raypipe.training.checkpoints import Checkpoint, checkpoint_write_error, is_checkpoint_due, save_checkpoint
from raypipe.training.events import Ended, Stepped
from raypipe.training.worker.failures import would_repeat
from raypipe.training.worker.host import WorkerConfig, WorkerHost
from raypipe.training.worker.start import join_group
from raypipe.windows.schedule import StepSchedule

if TYPE_CHECKING:
    import xgboost


@contextmanager
def _page_folder(parent: Path) -> Iterator[Path]:
    """Provide a temporary folder for xgboost's external-memory pages, which is locked during this block.

    It first removes the folders that killed workers left behind. Those are the ones whose locks are free.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "pages.lock"):
        for earlier in parent.glob("raypipe-pages-*"):
            with suppress(Timeout, OSError), FileLock(earlier / "lock", timeout=0):
                shutil.rmtree(earlier, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="raypipe-pages-", dir=parent))
        own_lock = FileLock(folder / "lock").acquire()
    with own_lock:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def train(config: WorkerConfig, host: WorkerHost) -> bool:
    """Train xgboost from the newest checkpoint on. Returns True if the run is finished, and False if it was stopped."""
    import xgboost
    from xgboost import collective

    from raypipe.models.xgboost.booster import shorten_xgboost_error

    start = join_group(config, host, collective.broadcast)
    schedule = kind_of(config.job).schedule(config.manifest, host.rank, host.ranks)
    spill_directory = config.job.scale.spill_directory
    scratch_folder = Path(spill_directory).expanduser() if spill_directory else host.scratch_folder()
    with _page_folder(scratch_folder) as folder:
        try:
            finished = _boost(config, host, start, schedule, folder)
        except xgboost.core.XGBoostError as error:
            if not would_repeat(error):
                raise
            raise RaypipeError(
                f"xgboost stopped: {shorten_xgboost_error(error)}. Check the keys under `model` against the data."
            ) from None
    host.tell(Ended(finished))
    host.flush()
    # This is a barrier. If one rank left early, the whole group would be killed.
    collective.allreduce(np.zeros(1), collective.Op.SUM)
    return finished


def _boost(
    config: WorkerConfig, host: WorkerHost, start: Checkpoint, schedule: StepSchedule, pages_folder: Path
) -> bool:
    """Run boosting rounds from the checkpoint `start` on. Returns whether the run is finished."""
    import xgboost

    from raypipe.models.xgboost.booster import as_weights, boost_one_round, from_weights, last_metric

    job = config.job
    progress = start.state.progress.model_copy()
    settings = _booster_settings(config)
    training, validation = _load_matrices(config, schedule, pages_folder, settings)
    matrices = [training] if validation is None else [training, validation]
    booster = xgboost.Booster(settings, matrices, from_weights(start.weights))
    saved_at = time.monotonic()
    clock_zero = time.monotonic() - progress.seconds
    stop = False
    while not (stop or progress.is_finished(job, schedule)):
        began_at = time.perf_counter()
        learning_rate = progress.learning_rate(job.train, schedule.last_step)
        boost_one_round(booster, training, progress.step, learning_rate)
        progress.step += 1
        _, train_loss = last_metric(booster, training)
        val_loss = None
        if validation is not None:
            _, val_loss = last_metric(booster, validation)
            progress.note_validation(val_loss, job.train)

        leads = schedule.rank == 0  # its clock counts for all
        is_due = leads and is_checkpoint_due(job.train, progress.step, saved_at)
        local_values = np.array([is_due, host.is_asked_to_stop, time.monotonic() - clock_zero if leads else 0], float)
        save, stop, progress.seconds = xgboost.collective.allreduce(local_values, xgboost.collective.Op.SUM).tolist()
        report = Stepped(
            time=time.time(),
            step=progress.step,
            epoch=progress.step - 1,
            train_loss=train_loss,
            val_loss=val_loss,
            learning_rate=learning_rate,
            windows=schedule.plan.batch_size,
            seconds=time.perf_counter() - began_at,
            training_seconds=progress.seconds,
        )
        host.tell(report)
        if leads and (save or stop or progress.is_finished(job, schedule)):
            host.flush()
            state = start.state.model_copy(update={"progress": progress})
            checkpoint = Checkpoint(state, weights=as_weights(booster), best_weights={}, optimizer={})
            try:
                save_checkpoint(checkpoint, config.folder.checkpoints)
            except OSError as error:
                raise checkpoint_write_error(config.folder.checkpoints, progress.step, error) from None
            saved_at = time.monotonic()
    return progress.is_finished(job, schedule)


def _booster_settings(config: WorkerConfig) -> dict[str, Any]:
    from raypipe.models.xgboost.booster import booster_parameters, format_constraints

    job = config.job
    hardware = {"nthread": config.sizing.cpus, "device": "cuda" if config.sizing.use_gpu else "cpu"}
    of_classes = class_parameters(job, config.cache.encoders())
    return booster_parameters(job) | hardware | of_classes | format_constraints(job, _features(config))


def _features(config: WorkerConfig) -> list[str]:
    return list(config.manifest.table_scalers)[: -len(config.job.data.targets)]  # the targets come last


def _load_matrices(
    config: WorkerConfig, schedule: StepSchedule, pages_folder: Path, settings: dict[str, Any]
) -> tuple["xgboost.DMatrix", "xgboost.DMatrix | None"]:
    """Build this rank's training matrix, and its validation matrix if any rank has validation rows."""
    from raypipe.models.xgboost.matrix import build_external_matrix, pages

    read_pages = partial(pages, config.cache, config.manifest, rank=schedule.rank, ranks=schedule.ranks)
    types = table_feature_types(config.job, _features(config))
    training = build_external_matrix(partial(read_pages, "training"), pages_folder / "training", settings, None, types)
    if not schedule.validation_counts.any():
        return training, None
    validation = build_external_matrix(
        partial(read_pages, "validation"), pages_folder / "validation", settings, training, types
    )
    return training, validation
