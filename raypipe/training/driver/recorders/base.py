"""The interface of a place that training's figures are written to."""

from raypipe.training.events import Started, Stepped
from raypipe.training.summary import Summary


class Recorder:
    """Is told of each event of training, in the driver. A subclass overrides the methods that it needs.

    Each method gets the run's summary, which already includes the event. An OSError from one is ignored, so that a
    full disk or a tracker that is down never stops training.
    """

    def get_ready(self) -> None:
        """The driver is waiting for workers on Ray to start, and has time for slow imports."""

    def started(self, event: Started, summary: Summary) -> None:
        """The workers have started. Any steps after `event.step` that were recorded are lost, and will come again."""

    def stepped(self, event: Stepped, summary: Summary) -> None:
        """A step or a validation is done. Keep this quick, and leave slow writes to `flush`."""

    def flush(self, summary: Summary) -> None:
        """Write what has come so far. It is called about five times a second."""

    def close(self, summary: Summary) -> None:
        """The command is over, and `summary.status` says how it ended."""
