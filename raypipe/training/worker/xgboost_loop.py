"""The training loop of an xgboost worker. One step is one boosting round over the rows of all workers."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from raypipe.errors import RaypipeError
from raypipe.models.kind import kind_of
from raypipe.training.checkpoints import Checkpoint, checkpoint_write_error, is_checkpoint_due, save_checkpoint
from raypipe.training.events import Ended, Stepped
from raypipe.training.worker.failures import would_repeat
from raypipe.training.worker.host import WorkerConfig, WorkerHost
from raypipe.training.worker.start import join_group
from raypipe.windows.schedule import StepSchedule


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

    def gather(value: Any) -> list[Any]:  # xgboost has no such collective, and one worker on each node or GPU
        return [collective.broadcast(value, rank) for rank in range(host.ranks)]

    start = join_group(config, host, collective.broadcast, gather)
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

    from raypipe.models.xgboost.booster import as_weights
    from raypipe.training.worker.boosters import BoosterSetup

    job = config.job
    progress = start.state.progress.model_copy()
    boosters = BoosterSetup(config, host, start.weights, pages_folder).boosters()
    leading, *others = boosters
    saved_at = time.monotonic()
    clock_zero = time.monotonic() - progress.seconds
    stop = False
    while not (stop or progress.is_finished(job, schedule)):
        began_at = time.perf_counter()
        learning_rate = progress.learning_rate(job.train, schedule.last_step)
        losses = {name: booster.grow(progress.step, learning_rate) for name, booster in boosters.items()}
        progress.step += 1
        train_loss, val_loss = losses[leading]
        if val_loss is not None:
            progress.note_validation(val_loss, job.train)
        logged = {}
        for name in others:
            logged[f"train_loss_of_{name}"], own_val_loss = losses[name]
            if own_val_loss is not None:
                boosters[name].note_validation(own_val_loss)
                logged[f"val_loss_of_{name}"] = own_val_loss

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
            logged=logged,
        )
        host.tell(report)
        if leads and (save or stop or progress.is_finished(job, schedule)):
            host.flush()
            state = start.state.model_copy(update={"progress": progress})
            weights = as_weights({name: each.booster for name, each in boosters.items()})
            checkpoint = Checkpoint(state, weights, best_weights={}, optimizer={})
            try:
                save_checkpoint(checkpoint, config.folder.checkpoints)
            except OSError as error:
                raise checkpoint_write_error(config.folder.checkpoints, progress.step, error) from None
            saved_at = time.monotonic()
    return progress.is_finished(job, schedule)
