"""The thread that feeds one tracker, so that training waits for none."""

import textwrap
import threading
import time
from pathlib import Path

from raypipe.console import Console
from raypipe.errors import redact_secrets
from raypipe.tracking.metrics_feed import MetricsFeed, Row
from raypipe.tracking.tracker import Tracker
from raypipe.training.summary import Summary

_SEND_EVERY_S = 2.0
_LONGEST_PAUSE_S = 60.0  # between tries, while the tracker fails
_POLL_S = 0.1
_MAX_SHOWN_CHARACTERS = 300


class Sender:
    """Sends a tracker what is new in `metrics_file`, from its creation until `finish`. Failures become warnings."""

    def __init__(self, tracker: Tracker, metrics_file: Path, console: Console) -> None:
        self._tracker, self._metrics_file, self._console = tracker, metrics_file, console
        self._feed: MetricsFeed | None = None
        self._unsent: list[Row] = []
        self._summary = Summary()
        self._finishing = threading.Event()
        self._is_abandoned = False
        self._progress_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="raypipe-tracker", daemon=True)
        self._thread.start()

    def finish(self, summary: Summary) -> None:
        """Have the thread send what is left and end. This does not wait."""
        self._summary, self._progress_at = summary, time.monotonic()
        self._finishing.set()

    def wait(self, timeout_s: float) -> None:
        """Wait for the thread, unless it makes no progress for this long."""
        while self._thread.is_alive():
            if time.monotonic() - self._progress_at > timeout_s:
                self._warn(f"has not answered for {timeout_s:g} s, and lacks part of this run. {self._tracker.advice}")
                self.abandon()
                return
            self._thread.join(_POLL_S)

    def abandon(self) -> None:
        """Let the thread start nothing more. A call that hangs cannot be ended, but does not keep the process alive."""
        self._is_abandoned = True
        self._finishing.set()

    def _run(self) -> None:
        pause_s, has_warned = _SEND_EVERY_S, False
        while not self._finishing.is_set():
            try:
                self._catch_up()
                pause_s = _SEND_EVERY_S
            except Exception as error:
                if not has_warned:
                    self._warn(f"failed: {_describe(error)}. Training goes on, and the tracker will be tried again.")
                pause_s, has_warned = min(2 * pause_s, _LONGEST_PAUSE_S), True
            self._finishing.wait(pause_s)
        try:
            self._catch_up()
            if not self._is_abandoned:
                self._tracker.close(self._summary)
        except Exception as error:
            self._warn(f"lacks part of this run: {_describe(error)}. {self._tracker.advice}")

    def _catch_up(self) -> None:
        while not self._is_abandoned:
            if self._feed is None:
                self._feed = MetricsFeed(self._metrics_file, self._tracker.open())
            elif self._unsent:
                self._tracker.log(self._unsent)
            else:
                self._unsent = self._feed.read()
                if not self._unsent:
                    return
            self._progress_at = time.monotonic()

    def _warn(self, text: str) -> None:
        if not self._is_abandoned:
            self._console.warn(f"{self._tracker.name} {text}")


def _describe(error: Exception) -> str:
    return textwrap.shorten(redact_secrets(f"{type(error).__name__}: {error}"), _MAX_SHOWN_CHARACTERS).rstrip(".")
