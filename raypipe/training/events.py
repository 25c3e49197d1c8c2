"""What the workers tell the driver, and what the driver asks of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from raypipe.errors import RaypipeError

# The columns of metrics.csv that raypipe fills. Only some runs have the last.
OWN_COLUMNS = ("time", "step", "epoch", "workers", "train_loss", "val_loss", "learning_rate", "start", "val_r2")


@dataclass(frozen=True)
class Worker:
    """Where a worker runs: the id of its Ray node, and its process."""

    node: str
    pid: int


@dataclass(frozen=True)
class Started:
    """A group of workers has formed, and continues training after `step`."""

    group: str  # names this start of the workers
    workers: list[Worker]  # by rank
    step: int


@dataclass(frozen=True)
class Stepped:
    """A training step is done, or the validation after it, or both."""

    time: float
    step: int
    epoch: int
    train_loss: float | None = None
    val_loss: float | None = None
    learning_rate: float | None = None
    windows: int = 0
    seconds: float = 0.0
    waited_seconds: float = 0.0
    training_seconds: float = 0.0  # of the whole run, as `train.max_time` counts them
    val_r2: float | None = None  # the mean over a table's targets
    memory_bytes: int = field(default_factory=lambda: psutil.Process().memory_info().rss)
    logged: dict[str, float] = field(default_factory=dict)  # by the user's module and callbacks


@dataclass(frozen=True)
class Validating:
    """A validation has begun."""


@dataclass(frozen=True)
class Lost:
    """The workers are gone, or did not start. This event comes from Ray Train's controller, not from a worker."""

    reason: str


@dataclass(frozen=True)
class Warned:
    """A worker has a warning for the user."""

    text: str


@dataclass(frozen=True)
class Ended:
    """The workers have saved their last checkpoint, and are leaving."""

    finished: bool  # False if they stopped on request


@dataclass(frozen=True)
class Failed:
    """A worker has hit an error that would happen again after a restart."""

    error: RaypipeError


Event = Started | Stepped | Validating | Lost | Warned | Ended | Failed


@dataclass(frozen=True)
class DriverRequest:
    """What the driver wants of the workers after their current step."""

    stop: bool = False  # save a checkpoint and end
    restart_group: str = ""  # this group is to save a checkpoint and leave, so that one of another size can form


def report_lost_workers(supersede: Callable[[Event], None], reason: str) -> None:
    """Tell the driver that the workers are gone.

    Ray Train's controller calls this. It is in this file so that the controller has nothing more to import.
    """
    supersede(Lost(reason))
