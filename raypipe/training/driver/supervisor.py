"""The driver's watch over Ray Train's workers. It decides when they restart or stop, and when to give up."""

import math
import signal
import textwrap
import time
from dataclasses import replace
from typing import Any

from raypipe.cluster import nodes
from raypipe.cluster.mailbox import Mailbox
from raypipe.cluster.ray_train import BackgroundTrainer
from raypipe.errors import RaypipeError
from raypipe.process import handle_signals
from raypipe.training import events
from raypipe.training.driver.monitor import Ending, Monitor
from raypipe.training.driver.resize import ClusterView, ResizePolicy

_POLL_S = 0.2  # each poll takes a core from a rank for about a millisecond, and all ranks wait for that one
_LOOK_AT_CLUSTER_EVERY_S = 1.0
_STOP_GRACE_S = 30.0
_MAX_FAILURES_WITHOUT_PROGRESS = 10
_MAX_FAILURES_BEFORE_FIRST_STEP = 3


class Supervisor:
    """Polls the workers' mailbox until training ends."""

    def __init__(
        self,
        trainer: BackgroundTrainer,
        mailbox: Mailbox[events.Event, events.DriverRequest],
        resize: ResizePolicy,
        monitor: Monitor,
    ) -> None:
        self._trainer, self._mailbox, self._resize, self._monitor = trainer, mailbox, resize, monitor
        self._request = events.DriverRequest()
        self._group: events.Started | None = None
        self._left_as_asked = False
        self._ended: events.Ended | None = None
        self._stop_deadline: float | None = None
        self._is_interrupted = False
        self._furthest_step = 0
        self._failures_without_progress = 0

    def run(self) -> Ending:
        """Start the workers, and watch them to the end."""
        with handle_signals(self._on_signal, signal.SIGINT, signal.SIGTERM):
            self._trainer.start()
            try:
                self._monitor.records.get_ready()
                self._watch()
                if self._is_interrupted:
                    self._monitor.records.note_interruption()
            finally:
                self._monitor.console.end_progress()
                self._trainer.stop()
        if self._ended and self._ended.finished:
            return Ending.FINISHED
        return Ending.INTERRUPTED if self._is_interrupted else Ending.PAUSED

    def _on_signal(self, number: int, *_: Any) -> None:
        """The first asks for a checkpoint, if there are steps to save. A second does not wait for it."""
        self._monitor.stop_signal = number
        waits = self._monitor.has_steps and self._stop_deadline is None
        self._stop_deadline = time.monotonic() + (_STOP_GRACE_S if waits else 0)
        self._is_interrupted = True

    def _watch(self) -> None:
        look_at = 0.0
        while self._ended is None and (self._stop_deadline is None or time.monotonic() < self._stop_deadline):
            if self._stop_deadline is not None and not self._request.stop:
                self._ask_to_stop()
            was_running = self._trainer.running
            for event in self._mailbox.collect(self._request):
                self._handle(event)
            if not was_running and self._ended is None:
                raise RaypipeError(f"Ray Train stopped: {self._trainer.error}")
            if time.monotonic() >= look_at:
                look_at = time.monotonic() + _LOOK_AT_CLUSTER_EVERY_S
                self._look_at_cluster()
            self._monitor.refresh()
            time.sleep(_POLL_S)

    def _ask_to_stop(self) -> None:
        self._request = replace(self._request, stop=True)
        self._monitor.on_stop_requested()
        if self._left_as_asked:  # to regroup, so their checkpoint is saved
            self._ended = events.Ended(finished=False)

    def _handle(self, event: events.Event) -> None:
        self._monitor.handle(event)
        if self._monitor.is_due_to_pause and self._stop_deadline is None:
            self._stop_deadline = math.inf  # however long the step and its checkpoint take
        match event:
            case events.Started():
                self._group = event
            case events.Stepped() if event.step > self._furthest_step:
                self._furthest_step, self._failures_without_progress = event.step, 0
            case events.Ended() if event.finished or self._request.stop:
                self._ended = event
            case events.Ended():
                self._left_as_asked = True
            case events.Lost():
                self._on_loss(event)
            case events.Failed():
                raise event.error

    def _on_loss(self, event: events.Lost) -> None:
        was_expected = self._left_as_asked
        self._left_as_asked, self._group = False, None
        self._monitor.on_workers_gone()
        if self._request.stop and self._ended is None:
            self._ended = events.Ended(finished=False)
        if was_expected or self._ended:
            return
        self._failures_without_progress += 1
        failures, last_failure = self._failures_without_progress, f"The last failure:\n{event.reason[-2000:]}"
        if not self._furthest_step and failures >= _MAX_FAILURES_BEFORE_FIRST_STEP:
            raise RaypipeError(
                f"The workers failed {failures} times before their first step. Check that the nodes can reach each "
                f"other, and have the memory for train.batch_size and scale.workers. {last_failure}"
            )
        if failures >= _MAX_FAILURES_WITHOUT_PROGRESS:
            raise RaypipeError(
                f"The workers failed {failures} times in a row without getting past step {self._furthest_step:,}. "
                f"If they ran out of memory, lower train.batch_size or scale.workers. {last_failure}"
            )
        step = self._monitor.records.summary.steps
        cause = textwrap.shorten(event.reason.strip().rpartition("\n")[2], 200)
        self._monitor.console.info(f"A worker was lost after step {step:,}. Restarting the workers. [{cause}]")

    def _look_at_cluster(self) -> None:
        group, sizing = self._group, self._resize.sizing
        is_full_size = group is not None and len(group.workers) == sizing.max_workers
        free = nodes.free_room(sizing)[0] if not is_full_size and nodes.has_free_room(sizing) else {}
        view = ClusterView(nodes.usable_for(sizing), free, nodes.draining_node_ids())
        if group is None:
            self._explain_wait(view)
        elif self._request.restart_group != group.group:
            worker_nodes = [worker.node for worker in group.workers]
            reason = self._resize.reason_to_regroup(view, worker_nodes, time.monotonic())
            if reason:
                self._monitor.console.info(f"{reason}. Regrouping after a checkpoint.")
                self._request = replace(self._request, restart_group=group.group)

    def _explain_wait(self, view: ClusterView) -> None:
        if nodes.job_holds_placement_group():
            self._monitor.records.set_activity("starting")
            return
        nodes.require_working_gpu(self._resize.sizing)
        missing = self._resize.what_is_missing(view, time.monotonic())
        if missing:
            self._monitor.console.info(missing)
            self._monitor.records.set_activity("waiting")
