"""The driver's watch over the workers: it relays what they report, and decides when to stop or give up."""

import signal
import time
from collections import deque
from dataclasses import replace
from typing import Any

import ray

from raypipe.cluster.connect import handling
from raypipe.cluster.ray_train import BackgroundTrainer
from raypipe.cluster.sizing import Sizing
from raypipe.errors import RaypipeError
from raypipe.terminal import Terminal, format_duration
from raypipe.training import events
from raypipe.training.records import Records
from raypipe.windows.agenda import Agenda

_POLL_S = 0.1
_STOP_GRACE_S = 30.0
_MOST_FRUITLESS_STARTS = 10


class Supervisor:
    def __init__(
        self,
        trainer: BackgroundTrainer,
        board: Any,
        agenda: Agenda,
        sizing: Sizing,
        records: Records,
        terminal: Terminal,
    ) -> None:
        self.trainer, self.board, self.agenda, self.sizing = trainer, board, agenda, sizing
        self.records, self.terminal = records, terminal
        self.orders = events.Orders()
        self._ended: events.Ended | None = None
        self._stop_by: float | None = None
        self._stepping = self._validating = False
        self._starts = self._fruitless_starts = self._furthest_step = 0
        self._recent: deque[events.Stepped] = deque(maxlen=50)
        self._val_loss: float | None = None

    def run(self) -> bool:
        """Returns whether training finished, as opposed to being interrupted."""
        with handling(self._on_signal, signal.SIGINT, signal.SIGTERM):
            self.trainer.start()
            try:
                self._watch()
            finally:
                self.terminal.end_progress()
                self.trainer.stop()
        return self._ended is not None and self._ended.finished

    def _on_signal(self, *_: Any) -> None:
        """The first asks for a checkpoint, if there are steps to save. A second does not wait for it."""
        patient = self._stepping and self._stop_by is None
        self._stop_by = time.monotonic() + (_STOP_GRACE_S if patient else 0)

    def _watch(self) -> None:
        while self._ended is None and (self._stop_by is None or time.monotonic() < self._stop_by):
            if self._stop_by is not None and not self.orders.stop:
                self.orders = replace(self.orders, stop=True)
                self.terminal.say("Stopping after a checkpoint. Press Ctrl-C again to stop at once.")
                self.records.summary.status = "interrupted"  # in case SIGKILL follows
                self.records.write()
            was_running = self.trainer.running
            for event in ray.get(self.board.collect.remote(self.orders)):
                self._handle(event)
            if not was_running and self._ended is None:
                raise RaypipeError(f"Ray Train stopped: {self.trainer.error}")
            self.records.write_if_due()
            self._show_progress()
            time.sleep(_POLL_S)

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._on_start(event)
            case events.Stepped():
                self._on_step(event)
            case events.Validating():
                self._validating = True
            case events.Warned():
                self.terminal.warn(event.text)
            case events.Ended():
                self._ended = event
            case events.Failed():
                raise event.error

    def _on_start(self, event: events.Started) -> None:
        self._starts += 1
        self._fruitless_starts += 1
        if self._fruitless_starts > _MOST_FRUITLESS_STARTS:
            raise RaypipeError(
                f"The workers failed {_MOST_FRUITLESS_STARTS} times in a row without getting past step "
                f"{self._furthest_step:,}. If they ran out of memory, lower train.batch_size or scale.workers."
            )
        self._stepping = self._validating = False
        self._recent.clear()
        self.records.started(event)
        workers = f"{event.workers} {'GPU' if self.sizing.use_gpu else 'CPU'} worker{'s' * (event.workers > 1)}"
        if event.step or self._starts > 1:
            self.terminal.say(f"Resuming after step {event.step:,} on {workers}.")
        else:
            steps = f"{self.agenda.last_step:,} steps ({self.agenda.plan.steps_per_epoch:,} an epoch)"
            self.terminal.say(f"Training for {steps} on {workers}.")

    def _on_step(self, event: events.Stepped) -> None:
        self._stepping, self._validating = True, False
        if event.step > self._furthest_step:
            self._furthest_step, self._fruitless_starts = event.step, 0
        if event.train_loss is not None:
            self._recent.append(event)
        if event.val_loss is not None:
            self._val_loss = event.val_loss
        self.records.stepped(event)

    def _show_progress(self) -> None:
        if not self._recent:
            return
        recent, last_step = self._recent, self.agenda.last_step
        first, latest = recent[0], recent[-1]
        speed = sum(each.windows for each in recent) / sum(each.seconds for each in recent)
        step_seconds = (latest.time - first.time + first.seconds) / len(recent)
        parts = [
            f"step {latest.step:,}/{last_step:,}",
            f"loss {sum(each.train_loss or 0 for each in recent) / len(recent):.4g}",
            *([f"val {self._val_loss:.4g}"] if self._val_loss is not None else []),
            f"{speed:,.0f} windows/s",
            "validating" if self._validating else f"{format_duration((last_step - latest.step) * step_seconds)} left",
        ]
        self.terminal.progress(latest.step, last_step, "  ".join(parts))
