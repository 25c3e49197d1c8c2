"""Fits the `TargetProfile`. Each task summarises the training targets of its series, and the driver merges those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypipe.dataset.moments import Moments
from raypipe.dataset.panel import Panel
from raypipe.dataset.target.axis import split_targets
from raypipe.dataset.target.jumps import largest_jumps, recurring_jump
from raypipe.dataset.target.peers import find_peers
from raypipe.dataset.target.profile import TargetProfile
from raypipe.dataset.target.scaling import scales_from_moments
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.timeline.grid import TimeGrid

_LOWEST_VALUES = 16  # the distinct values by which counts are recognised
_MAX_SEASONS = 3
# A series repeats if the value a season ago is at most this far off, as a share of how far off it is out of season.
_MAX_ERROR_IN_SEASON = 0.85


@dataclass(frozen=True)
class TargetSummary:
    """Holds what `fit_profile` needs to know of some series."""

    level: Moments  # a group for each series
    target: Moments
    seasonal_errors: np.ndarray  # [series, (in season, out of season)]: sums of absolute differences
    largest_jumps: np.ndarray  # [series]
    lowest: np.ndarray  # the smallest distinct targets
    has_gaps: bool

    @classmethod
    def of(cls, panel: Panel, level: np.ndarray, in_training: np.ndarray, season: int, history: int) -> "TargetSummary":
        """Summarise the positions that `in_training` marks. Those may include gaps."""
        is_used = panel.observed & in_training
        series, series_count = panel.layout.series[is_used], len(panel.keys)
        targets = panel.target[is_used]
        return cls(
            level=Moments.by_group(level[is_used], series, series_count),
            target=Moments.by_group(targets, series, series_count),
            seasonal_errors=_seasonal_errors(panel, is_used, season),
            largest_jumps=largest_jumps(panel, is_used, history),
            lowest=np.unique(targets)[:_LOWEST_VALUES].copy(),
            has_gaps=bool((in_training & ~panel.observed).any()),
        )

    def __add__(self, other: "TargetSummary") -> "TargetSummary":
        """Merge the summaries of two stretches of the same series."""
        return TargetSummary(
            level=self.level + other.level,
            target=self.target + other.target,
            seasonal_errors=self.seasonal_errors + other.seasonal_errors,
            largest_jumps=np.maximum(self.largest_jumps, other.largest_jumps),
            lowest=np.union1d(self.lowest, other.lowest)[:_LOWEST_VALUES],
            has_gaps=self.has_gaps or other.has_gaps,
        )


def summarize_targets(
    panel: Panel, level: np.ndarray, in_training: np.ndarray, season: int, history: int
) -> list[TargetSummary]:
    """Make the `TargetSummary` of each of the panel's targets."""
    panels = panel.by_target()
    levels = split_targets(level, len(panels))
    return [TargetSummary.of(*own, in_training, season, history) for own in zip(panels, levels, strict=True)]


def candidate_season(job: Job, grid: TimeGrid) -> int:
    """Return the season that the summaries have to test the series for, or 1 if there is none."""
    return grid.season if job.data.season == "auto" and job.data.target_version > 1 else 1


def _seasonal_errors(panel: Panel, is_used: np.ndarray, season: int) -> np.ndarray:
    """Compare each value with that of a season before, and with those half a season to either side of that one."""
    layout, series_count = panel.layout, len(panel.keys)
    if season == 1:
        return np.zeros((series_count, 2))
    early, late = season + season // 2, season - season // 2
    rows = np.flatnonzero(is_used & ~layout.before(layout.offsets[:-1] + early))
    rows = rows[is_used[rows - early] & is_used[rows - season] & is_used[rows - late]]

    def error(lag: int) -> np.ndarray:
        return np.bincount(layout.series[rows], np.abs(panel.target[rows] - panel.target[rows - lag]), series_count)

    return np.stack([error(season), (error(early) + error(late)) / 2], axis=1)


def fit_profile(
    parts: list[list[TargetSummary]], job: Job, grid: TimeGrid, static_codes: dict[str, np.ndarray]
) -> TargetProfile:
    """Merge the `summarize_targets` of all series. `static_codes` has the columns to find peers by, each [series]."""
    profiles = []
    for name, summaries in zip(job.data.target_columns, zip(*parts, strict=True), strict=True):
        if not any(summary.target.count.any() for summary in summaries):
            raise InputError(f"The target {name!r} is empty in every training row. Remove it from data.target.")
        profiles.append(_fit_one_target(summaries, job, grid, static_codes))
    return TargetProfile.join(profiles)


def _fit_one_target(
    summaries: Sequence[TargetSummary], job: Job, grid: TimeGrid, static_codes: dict[str, np.ndarray]
) -> TargetProfile:
    level = Moments.concatenate([summary.level for summary in summaries])
    target = Moments.concatenate([summary.target for summary in summaries])
    lowest = np.unique(np.concatenate([summary.lowest for summary in summaries]))[:_LOWEST_VALUES]
    typical_length = float(np.median(target.count[target.count > 0]))
    season = job.data.season
    if season == "auto":
        seasonal_errors = np.concatenate([summary.seasonal_errors for summary in summaries])
        season = grid.season if _most_repeat(seasonal_errors) else None
    return TargetProfile(
        typical_level=_typical_scale(level),
        typical_target=_typical_scale(target),
        typical_length=typical_length,
        lowest=lowest[0],
        count_unit=_count_unit(lowest),
        has_gaps=any(summary.has_gaps for summary in summaries),
        season=season,
        season_count=_count_seasons(season, typical_length, job) if season else 0,
        recurring_jump=recurring_jump(np.concatenate([summary.largest_jumps for summary in summaries])),
        peers=find_peers(static_codes, scales_from_moments(level, version=2), scales_from_moments(target, version=2)),
    )


def _typical_scale(moments: Moments) -> tuple[float, float]:
    """Find the median centre and the median scale. Constant series have no say in the scale."""
    centers, scales = scales_from_moments(moments, version=2)[moments.count > 0].T
    center = float(np.median(centers))
    return center, float(np.median(scales[scales > 0])) if scales.any() else abs(center) or 1.0


def _count_unit(lowest: np.ndarray) -> float | None:
    """Targets are counts if they begin at 0 and go up in multiples of one value, which need not be 1."""
    if len(lowest) < 2 or lowest[0] != 0:
        return None
    multiples = lowest / lowest[1]
    return float(lowest[1]) if np.abs(multiples - multiples.round()).max() < 1e-5 else None


def _most_repeat(seasonal_errors: np.ndarray) -> bool:
    in_season, out_of_season = seasonal_errors[seasonal_errors[:, 1] > 0].T
    return len(in_season) > 0 and bool(np.median(in_season / out_of_season) <= _MAX_ERROR_IN_SEASON)


def _count_seasons(season: int, typical_length: float, job: Job) -> int:
    """Take as many seasons as a series of the typical length has before a whole window, and at least one."""
    window = job.window
    room = typical_length - window.max_encoder_length - 2 * window.max_prediction_length
    return int(np.clip(room // season, 1, _MAX_SEASONS))
