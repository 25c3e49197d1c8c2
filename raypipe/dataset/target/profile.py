"""What the training targets of all series have in common. Every figure scales with the target's unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from raypipe.job.data import Domain

Measure = Literal["level", "target"]  # with and without `data.transformation`


class Peers(BaseModel):
    """Holds the typical centre and scale of the series that share a label of one static column, by its code."""

    column: str
    level: dict[int, tuple[float, float]]
    target: dict[int, tuple[float, float]]


class TargetProfile(BaseModel):
    """Describes the training targets. Data that is prepared under `data.target_version: 1` has none.

    "Typical" is the median over the series, which no single series can move. With several targets, read each one's
    figures from `by_target`.
    """

    typical_level: tuple[float, float]  # the centre and scale of the transformed target
    typical_target: tuple[float, float]  # the same in the user's units
    typical_length: float  # the number of training targets of a series
    lowest: float
    count_unit: float | None  # if the targets are counts, the value of one; see `summary._count_unit`
    has_gaps: bool
    season: int | None
    season_count: int  # how many earlier seasons are inputs
    recurring_jump: float = 0.0  # in the user's units; see `jumps`
    peers: list[Peers] = []  # only for `window.min_encoder_length: 0`; see `peers`
    others: list["TargetProfile"] = []  # of the targets after the first

    @model_serializer(mode="wrap")
    def _omit_others_of_one_target(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The stored form is a part of the data's fingerprint, which a run needs unchanged to resume."""
        return {key: value for key, value in dump(self).items() if key != "others" or value}

    @staticmethod
    def join(profiles: list["TargetProfile"]) -> "TargetProfile":
        """Hold the profiles of all targets in one. This undoes `by_target`."""
        return profiles[0].model_copy(update={"others": profiles[1:]})

    def by_target(self) -> list["TargetProfile"]:
        """List each target's own profile."""
        return [self.model_copy(update={"others": []}), *self.others] if self.others else [self]

    def expected_scales(self, of: Measure, static_codes: dict[str, np.ndarray], windows: int) -> np.ndarray:
        """Give the [window, (centre, scale)] to expect where a history does not tell them.

        A window takes the pair of the first `peers` that know its label, or else the typical one.
        """
        scales = np.tile(self.typical_level if of == "level" else self.typical_target, (windows, 1))
        for peers in reversed(self.peers):
            by_code = peers.level if of == "level" else peers.target
            for window, code in enumerate(static_codes[peers.column].tolist()):
                if code in by_code:
                    scales[window] = by_code[code]
        return scales


@dataclass(frozen=True)
class TargetDomain:
    """Says which values a forecast may take. With several targets, its last axis has each one's values in turn."""

    is_non_negative: bool = False
    count_unit: float | None = None
    parts: tuple["TargetDomain", ...] = ()  # one for each of several targets, in place of the two above

    @classmethod
    def of(cls, setting: Domain, profile: TargetProfile | None) -> "TargetDomain":
        """Resolve `data.domain` by what the training targets were."""
        if profile and profile.others:
            return cls(parts=tuple(cls.of(setting, own) for own in profile.by_target()))
        if profile is None or setting == "real":
            return cls()
        if setting == "auto":
            return cls(profile.lowest >= 0, profile.count_unit)
        return cls(is_non_negative=True, count_unit=1.0 if setting == "counts" else None)

    def clipped(self, forecasts: np.ndarray) -> np.ndarray:
        """Raise the forecasts to 0, if they cannot be below it."""
        if self.parts:
            return self._apply_parts(TargetDomain.clipped, forecasts)
        return np.maximum(forecasts, 0) if self.is_non_negative else forecasts

    def rounded(self, quantiles: np.ndarray) -> np.ndarray:
        """Round to whole counts, if the target has those. A quantile of counts is itself a count."""
        if self.parts:
            return self._apply_parts(TargetDomain.rounded, quantiles)
        return np.round(quantiles / self.count_unit) * self.count_unit if self.count_unit else quantiles

    def _apply_parts(self, rule: Callable[["TargetDomain", np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        by_target = np.split(values, len(self.parts), axis=-1)
        return np.concatenate([rule(*own) for own in zip(self.parts, by_target, strict=True)], axis=-1)
