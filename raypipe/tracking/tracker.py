"""The interface of a tracker, and the settings in the form that trackers take."""

from collections.abc import Iterator
from typing import Any, Protocol

from raypipe.job import Job
from raypipe.job.component import without_credentials
from raypipe.job.stored import stored_settings
from raypipe.tracking.metrics_feed import Row
from raypipe.training.summary import Summary


class Tracker(Protocol):
    """A place that a run is sent to. A method may block or raise, and is called again after it has raised."""

    name: str  # for messages
    advice: str  # on what to do if the tracker has missed something

    def open(self) -> int:
        """Send the settings. Returns the last step that the tracker has no need of."""

    def log(self, rows: list[Row]) -> None:
        """Send some of these rows, from the first on, and remove those from the list."""

    def close(self, summary: Summary) -> None:
        """Send the results, and say how the command ended."""


def public_settings(job: Job) -> dict[str, Any]:
    """Return the settings by dotted keys, such as `train.batch_size`, and without credentials."""
    return dict(flatten(without_credentials(stored_settings(job))))


def flatten(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """List the values in nested dicts, with dotted keys."""
    for key, value in content.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
