"""Statistics of histories [window, step], whose last step comes just before the origin. NaN is a missing value."""

import numpy as np


def mean_of(values: np.ndarray) -> np.ndarray:
    """Average over the steps, which are axis 1. The mean of no values is NaN."""
    is_given = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(is_given, values, 0).sum(axis=1, dtype=np.float64) / is_given.sum(axis=1))


def deviation_of(history: np.ndarray) -> np.ndarray:
    """Return each history's standard deviation."""
    return np.sqrt(mean_of((history - mean_of(history)[:, None]) ** 2))


def share_of_zeros(history: np.ndarray) -> np.ndarray:
    """Return the share of each history's values that are 0."""
    return mean_of(np.where(np.isnan(history), np.nan, history == 0))


def mean_without_zeros(history: np.ndarray) -> np.ndarray:
    """Average the values other than 0, which gives the size of a typical sale."""
    return mean_of(np.where(history == 0, np.nan, history))


def steps_since_nonzero(history: np.ndarray) -> np.ndarray:
    """Count the steps after the last value other than 0. Without such a value, that is the whole history."""
    is_nonzero = np.abs(history[:, ::-1]) > 0
    return np.where(is_nonzero.any(axis=1), is_nonzero.argmax(axis=1), history.shape[1])


def latest_value(history: np.ndarray) -> np.ndarray:
    """Return the last value along axis 1 that is not missing."""
    newest_first = history[:, ::-1]
    return np.take_along_axis(newest_first, np.isnan(newest_first).argmin(axis=1, keepdims=True), axis=1)[:, 0]


def same_phase(history: np.ndarray, season: int, steps: np.ndarray) -> np.ndarray:
    """Pick the values at the same point of each whole season in the history: [window, season, step], oldest first.

    `steps` [window, step] counts from 0 at the origin.
    """
    seasons = history.shape[1] // season
    by_season = history[:, -seasons * season :].reshape(len(history), seasons, season)
    return np.take_along_axis(by_season, (steps % season)[:, None, :], axis=2)
