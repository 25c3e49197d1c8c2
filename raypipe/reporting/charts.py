"""Line charts as coordinates for the page's template, which draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from raypipe.evaluation.result import number

Values = Sequence[float | None] | np.ndarray
MOST_ROWS, MOST_VARIABLES = 30, 12  # in the page's tables
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 12, 16, 36
_MOST_POINTS = 400


@dataclass(frozen=True)
class Line:
    label: str
    style: str  # a class of the page
    x: Values
    y: Values
    lower: Values | None = None  # makes it a band


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: list[Line]
    marks: dict[float, str] = field(default_factory=dict)
    from_zero: bool = False
    width: int = 520
    height: int = 230

    def _range(self, axis: str) -> tuple[float, float]:
        given = [each for line in self.lines for each in ([line.x] if axis == "x" else [line.y, line.lower or []])]
        values = np.concatenate(
            [np.array(each, float) for each in given] + [np.zeros(int(axis == "y" and self.from_zero))]
        )
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
        return (low, high) if high > low else (low, low + max(abs(low) * 1e-6, 1))

    def place(self, axis: str, values: Values) -> np.ndarray:
        low, high = self._range(axis)
        start, end = (_LEFT, self.width - _RIGHT) if axis == "x" else (self.height - _BOTTOM, _TOP)
        return np.round(start + (np.array(values, float) - low) / (high - low) * (end - start), 1)

    def ticks(self, axis: str) -> list[tuple[float, str]]:
        low, high = self._range(axis)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(each * power for each in (1, 2, 5, 10) if (high - low) / (each * power) <= 6)
        step = max(step, 1) if axis == "x" else step
        values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        return list(zip(self.place(axis, values).tolist(), map(number, values), strict=True))

    def path(self, line: Line) -> str:
        """A missing value breaks it, and a lone one is a dot."""
        x, y = self.place("x", line.x), self.place("y", line.y)
        if line.lower is not None:
            x, y = np.append(x, x[::-1]), np.append(y, self.place("y", line.lower)[::-1])
        follows = np.append(False, np.isfinite(y[:-1]))
        return "".join(
            f"{'L' if joins else 'M'}{a},{b}h0" for a, b, joins in zip(x, y, follows, strict=True) if np.isfinite(b)
        )


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[list[float], list[float]]:
    """The means of equal stretches."""
    starts = np.arange(0, len(x), max(-(-len(x) // _MOST_POINTS), 1))
    counts = np.diff(starts, append=len(x))
    return (np.add.reduceat(x, starts) / counts).tolist(), (np.add.reduceat(y, starts) / counts).tolist()
