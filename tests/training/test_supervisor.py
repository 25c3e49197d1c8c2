"""A stop that meets a regrouping, in orders that real workers cannot be held to. tests/faults has real workers."""

import signal
from unittest.mock import Mock

import pytest

from raypipe.training import events
from raypipe.training.driver import supervisor
from raypipe.training.driver.monitor import Ending

LEFT = events.Ended(finished=False)
LOST = events.Lost("the group has ended")


def scripted_mailbox(script):
    """Each poll gives the next event, or raises the next signal. One more may follow, to pass on the stop."""
    entries = iter([*script, None])

    def collect(request):
        entry = next(entries, "beyond the script")
        assert entry != "beyond the script", "the supervisor waits for workers that have gone"
        if entry is signal.SIGTERM:
            signal.raise_signal(entry)
        return [entry] if entry in (LEFT, LOST) else []

    return Mock(collect=collect)


@pytest.mark.parametrize("script", [[LEFT, signal.SIGTERM], [signal.SIGTERM, LEFT], [signal.SIGTERM, LOST]])
def test_a_stop_does_not_wait_for_workers_that_have_gone(script, monkeypatch):
    monkeypatch.setattr(supervisor, "_POLL_S", 0)
    monkeypatch.setattr(supervisor.Supervisor, "_look_at_cluster", lambda self: None)
    trainer, monitor = Mock(running=True), Mock(has_steps=True, is_due_to_pause=False)
    ending = supervisor.Supervisor(trainer, scripted_mailbox(script), Mock(), monitor).run()
    assert ending is Ending.INTERRUPTED
    trainer.stop.assert_called_once()
    monitor.records.note_interruption.assert_called_once()
