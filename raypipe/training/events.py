"""What workers tell the driver, and what the driver asks of them."""

from dataclasses import dataclass

from raypipe.errors import RaypipeError


@dataclass(frozen=True)
class Started:
    workers: int
    step: int


@dataclass(frozen=True)
class Stepped:
    """A training step, the validation after it, or both."""

    time: float
    step: int
    epoch: int
    train_loss: float | None = None
    val_loss: float | None = None
    learning_rate: float | None = None
    windows: int = 0
    seconds: float = 0.0
    waited_seconds: float = 0.0


@dataclass(frozen=True)
class Validating:
    pass


@dataclass(frozen=True)
class Saved:
    step: int


@dataclass(frozen=True)
class Warned:
    text: str


@dataclass(frozen=True)
class Ended:
    finished: bool  # as opposed to stopped on request


@dataclass(frozen=True)
class Failed:
    """An error that would repeat."""

    error: RaypipeError


Event = Started | Stepped | Validating | Saved | Warned | Ended | Failed


@dataclass(frozen=True)
class Orders:
    stop: bool = False
    checkpoints: int = 0  # goes up by one for each checkpoint that the driver wants at once
