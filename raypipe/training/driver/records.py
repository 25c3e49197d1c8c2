"""Keeping the run's summary up to date, and passing each event on to the recorders. Only the driver writes records."""

import time
from collections.abc import Callable
from contextlib import suppress

from raypipe.job import Job
from raypipe.storage.run_folder import METRICS, TENSORBOARD, RunFolder
from raypipe.storage.spool import Spool
from raypipe.training.driver.recorders.base import Recorder
from raypipe.training.driver.recorders.metrics_csv import MetricsCsv
from raypipe.training.driver.recorders.tensorboard import TensorBoard
from raypipe.training.events import Started, Stepped
from raypipe.training.progress import Progress
from raypipe.training.r2 import r2_targets
from raypipe.training.summary import Activity, Status, Summary
from raypipe.windows.plan import Plan

_WRITE_EVERY_S = 1.0
_UPLOAD_EVERY_S = 30.0


def recorders_for(job: Job, spool: Spool) -> list[Recorder]:
    """The recorders that every run has. A new one is added here."""
    return [MetricsCsv(spool.local / METRICS, with_r2=bool(r2_targets(job))), TensorBoard(spool.local / TENSORBOARD)]


class Records:
    """The summary and the recorders of one command. A full disk raises nothing here: the checkpoint reports it."""

    def __init__(
        self, folder: RunFolder, spool: Spool, summary: Summary, plan: Plan, recorders: list[Recorder]
    ) -> None:
        self.summary, self.recorders = summary, recorders
        self._folder, self._spool, self._plan = folder, spool, plan
        self._windows, self._seconds, self._waited_seconds = 0, 0.0, 0.0
        self._written_at = self._uploaded_at = time.monotonic()

    def get_ready(self) -> None:
        """The workers are starting."""
        self._tell(lambda recorder: recorder.get_ready())

    def started(self, event: Started) -> None:
        """The workers have started."""
        self.summary.workers_by_start.append(len(event.workers))
        self.summary.workers, self.summary.activity = event.workers, "starting"
        self._go_back_to(event.step)
        self._tell(lambda recorder: recorder.started(event, self.summary))
        self.write()

    def stepped(self, event: Stepped) -> None:
        """A step or a validation is done."""
        summary = self.summary
        self._set_step(event.step)
        summary.training_seconds = event.training_seconds
        summary.worker_memory_bytes = max(summary.worker_memory_bytes, event.memory_bytes)
        self._windows += event.windows
        self._seconds += event.seconds
        self._waited_seconds += event.waited_seconds
        if self._seconds:
            summary.windows_per_second = self._windows / self._seconds
            summary.data_wait_fraction = self._waited_seconds / self._seconds
        if event.val_loss is not None and (summary.best_val_loss is None or event.val_loss < summary.best_val_loss):
            summary.best_val_loss, summary.best_step = event.val_loss, event.step
        self._tell(lambda recorder: recorder.stepped(event, summary))
        self.set_activity("training")

    def set_activity(self, activity: Activity) -> None:
        """Note what the run is doing now."""
        if activity == self.summary.activity:
            return
        self.summary.activity = activity
        if activity in ("starting", "waiting"):
            self.summary.workers = []
        if self._spool.destination.is_local:  # to object storage, once a second is enough
            self.write()

    def note_stop_request(self) -> None:
        """The workers are about to save a checkpoint. SIGKILL may come before they have."""
        self.summary.status = "interrupted"
        self.write()

    def note_interruption(self) -> None:
        """Training is over. SIGKILL may come while Ray ends the workers, and then nothing calls `conclude`."""
        self.summary.status, self.summary.activity, self.summary.workers = "interrupted", None, []
        self.write()

    def conclude(self, status: Status, progress: Progress, error: str | None = None) -> None:
        """End the records. From here on the summary describes the last checkpoint, not steps that were lost."""
        summary = self.summary
        summary.status, summary.error, summary.activity, summary.workers = status, error, None, []
        summary.best_val_loss = progress.best_val_loss
        summary.best_step = None if progress.best_val_loss is None else progress.best_step
        summary.training_seconds = progress.seconds
        self._go_back_to(progress.step)
        try:
            self.write()  # which raises if the run's lease is lost
        finally:
            self._tell(lambda recorder: recorder.close(summary))

    def flush(self) -> None:
        """Flush the recorders, and write the summary if that is due."""
        if time.monotonic() - self._written_at >= _WRITE_EVERY_S:
            self.write()
        else:
            self._tell(lambda recorder: recorder.flush(self.summary))

    def write(self) -> None:
        """Flush the recorders, and write the summary now."""
        self._written_at = time.monotonic()
        self._tell(lambda recorder: recorder.flush(self.summary))
        with suppress(OSError):
            self.summary.write(self._folder.summary)
            if time.monotonic() - self._uploaded_at >= _UPLOAD_EVERY_S:
                self._uploaded_at = time.monotonic()
                self._spool.upload()

    def _tell(self, call: Callable[[Recorder], None]) -> None:
        for recorder in self.recorders:
            with suppress(OSError):
                call(recorder)

    def _go_back_to(self, step: int) -> None:
        self.summary.steps_redone += max(self.summary.steps - step, 0)
        self._set_step(step)

    def _set_step(self, step: int) -> None:
        self.summary.steps, self.summary.windows_seen = step, self._plan.windows_before(step)
