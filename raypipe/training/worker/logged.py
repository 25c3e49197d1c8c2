"""What the user's module and callbacks pass to `self.log`, until it is reported with a step."""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from raypipe.training.events import OWN_COLUMNS

_MAX_NAMES = 200  # each is a column of metrics.csv
_REDUCTIONS = ("mean", "sum", "min", "max")


@dataclass(frozen=True)
class Entry:
    """What was logged under one name. The value stays on its device until it is read, so that no GPU stalls."""

    name: str
    value: Tensor | float
    weight: float
    reduction: str

    def merge(self, other: "Entry") -> "Entry":
        """Reduce two entries to one. A mean is weighted by the windows."""
        weight = self.weight + other.weight
        value: Tensor | float
        if self.reduction == "mean":
            value = self.value * (self.weight / weight) + other.value * (other.weight / weight)
        elif self.reduction == "sum":
            value = self.value + other.value
        else:
            choose = torch.maximum if self.reduction == "max" else torch.minimum
            value = choose(*(torch.as_tensor(each.value, dtype=torch.float64) for each in (self, other)))
        return Entry(self.name, value, weight, self.reduction)


class LoggedValues:
    """Collects one rank's calls of `self.log`. `windows` is the size of the batch that they are about."""

    def __init__(self) -> None:
        self.windows = 1
        self.is_validating = False
        self.warn: Callable[[str], None] = lambda text: None
        self._entries: dict[str, Entry] = {}
        self._metrics: dict[str, Metric] = {}
        self._names: set[str] = set()
        self._training_names: set[str] = set()
        self._warnings: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._entries or self._metrics)

    def log(
        self, name: str, value: Any, *_: Any, reduce_fx: Any = "mean", batch_size: int | None = None, **options: Any
    ) -> None:
        """Stand in for `LightningModule.log`."""
        name = self._column_name(str(name))
        reduction = str(getattr(reduce_fx, "__name__", reduce_fx)).lower().replace("avg", "mean")
        is_number = isinstance(value, numbers.Real) or (isinstance(value, Tensor) and value.numel() == 1)
        if not (is_number or isinstance(value, Metric)):
            self._warn_once(f"self.log({name!r}) is not recorded, since its value is not one number. Log a mean.")
        elif reduction not in _REDUCTIONS:
            self._warn_once(f"self.log({name!r}) is not recorded. Give it a reduce_fx of mean, sum, min or max.")
        elif name not in self._names and len(self._names) >= _MAX_NAMES:
            self._warn_once(f"Only the first {_MAX_NAMES} names of self.log are recorded. Use the same in each step.")
        else:
            self._names.add(name)
            if isinstance(value, Metric):
                self._metrics[name] = value
            elif self.windows:  # a rank without windows has only a stand-in
                value = _as_scalar(value) if isinstance(value, Tensor) else float(value)
                _add(self._entries, Entry(name, value, batch_size or self.windows, reduction))

    def log_dict(self, dictionary: Mapping[str, Any], *_: Any, **options: Any) -> None:
        """Stand in for `LightningModule.log_dict`."""
        for name, value in dictionary.items():
            self.log(name, value, **options)

    def take(self) -> list[Entry]:
        """Hand over what has been logged. Metrics of torchmetrics are computed over all ranks, and reset."""
        metrics, self._metrics = self._metrics, {}
        for name, metric in metrics.items():
            value = metric.compute()
            if isinstance(value, Tensor) and value.numel() == 1:
                _add(self._entries, Entry(name, _as_scalar(value), 1, "mean"))
            else:
                self._warn_once(f"self.log({name!r}) is not recorded, since its metric does not give one number.")
        for metric in metrics.values():
            metric.reset()
        entries, self._entries = self._entries, {}
        return list(entries.values())

    def _column_name(self, name: str) -> str:
        name = re.sub(r"[\x00-\x1f]", "_", name) or "_"
        if self.is_validating and name in self._training_names:
            name = f"val_{name}"
        elif not self.is_validating and len(self._training_names) < _MAX_NAMES:
            self._training_names.add(name)
        return f"logged_{name}" if name in OWN_COLUMNS else name

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MAX_NAMES:
            self._warnings.add(text)
            self.warn(text)


def on_host(entries: list[Entry]) -> list[Entry]:
    """Read the values from their device."""
    return [Entry(entry.name, float(entry.value), entry.weight, entry.reduction) for entry in entries]


def combine(entries: Iterable[Entry]) -> dict[str, float]:
    """Reduce the entries of all ranks to one number for each name."""
    by_name: dict[str, Entry] = {}
    for entry in entries:
        _add(by_name, entry)
    return {name: float(entry.value) for name, entry in by_name.items()}


def _add(by_name: dict[str, Entry], entry: Entry) -> None:
    by_name[entry.name] = by_name[entry.name].merge(entry) if entry.name in by_name else entry


def _as_scalar(value: Tensor) -> Tensor:
    return value.detach().reshape(()).to(torch.float64, copy=True)
