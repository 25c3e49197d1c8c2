"""What the driver does with the workers' reports, wherever the workers run."""

import math
import signal
from enum import Enum, auto

from raypipe.cluster.sizing import Sizing
from raypipe.console import Console
from raypipe.training import events
from raypipe.training.driver.recent_steps import RecentSteps
from raypipe.training.driver.records import Records
from raypipe.units import format_count, format_rough_duration
from raypipe.windows.schedule import StepSchedule

_LONG_RUN_S = 3600


class Ending(Enum):
    """How the workers' part of a command came to an end."""

    FINISHED = auto()
    PAUSED = auto()  # at the step that a trial asked for
    INTERRUPTED = auto()  # by Ctrl-C or SIGTERM


class Monitor:
    """Records each report and shows the progress. With `pause_after`, it also notices when a trial is due to pause."""

    def __init__(
        self, schedule: StepSchedule, sizing: Sizing, records: Records, console: Console, pause_after: int | None
    ) -> None:
        self.records, self.console = records, console
        self.is_due_to_pause = False
        self.stop_signal: int | None = None  # the last that asked training to stop
        self._schedule, self._sizing, self._pause_after = schedule, sizing, pause_after
        self._recent = RecentSteps()
        self._has_started = self._has_told_duration = False

    @property
    def has_steps(self) -> bool:
        """Whether the present workers have made a step, which a checkpoint would save."""
        return bool(self._recent.steps)

    def handle(self, event: events.Event) -> None:
        """Take a report. Those about the workers' end are left to whoever started the workers."""
        match event:
            case events.Started():
                self._on_start(event)
            case events.Stepped():
                self._recent.add(event)
                self.records.stepped(event)
                if not self._has_told_duration and self._recent.shows_the_pace:
                    self._tell_duration()
                if event.val_loss is not None and self._pause_after is not None and event.step >= self._pause_after:
                    self.is_due_to_pause = True
            case events.Validating():
                self.records.set_activity("validating")
            case events.Warned():
                self.console.warn(event.text)

    def refresh(self) -> None:
        """Bring the records and the progress display up to date. Call it about ten times a second."""
        self.records.flush()
        if self.has_steps:
            line = self._recent.line(self._schedule, validating=self.records.summary.activity == "validating")
            self.console.progress(self._recent.steps[-1].step, self._schedule.last_step, line)

    def on_workers_gone(self) -> None:
        """The workers were lost or have left, and others may follow."""
        self._recent.steps.clear()
        self.console.end_progress()
        self.records.set_activity("starting")

    def on_stop_requested(self) -> None:
        """The workers have been asked to save a checkpoint and end."""
        if self.stop_signal == signal.SIGTERM:
            self.console.info("Got SIGTERM. Stopping after a checkpoint.")
        elif not self.is_due_to_pause:
            self.console.info("Stopping after a checkpoint. Press Ctrl-C again to stop at once.")
        self.records.note_stop_request()

    def _tell_duration(self) -> None:
        self._has_told_duration = True
        seconds = self._recent.seconds_left(self._schedule)
        needs_limit = seconds > _LONG_RUN_S and math.isinf(self._schedule.max_seconds)
        advice = " To end it sooner, press Ctrl-C and resume with train.max_time=30m." if needs_limit else ""
        self.console.info(f"At this pace, training ends in about {format_rough_duration(seconds)}.{advice}")

    def _on_start(self, event: events.Started) -> None:
        self._recent.steps.clear()
        self.records.started(event)
        workers = format_count(len(event.workers), "GPU worker" if self._sizing.use_gpu else "CPU worker")
        if event.step or self._has_started:
            self.console.info(f"Resuming after step {event.step:,} on {workers}.")
        else:
            steps = f"{self._schedule.last_step:,} steps ({self._schedule.plan.steps_per_epoch:,} an epoch)"
            self.console.info(f"Training for {steps} on {workers}.")
        self._has_started = True
