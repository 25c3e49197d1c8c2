"""Finds for which steps of a forecast the known inputs are given, by the data's rows or by joined tables."""

from dataclasses import dataclass

import numpy as np

from raypipe.dataset.panel_layout import PanelLayout
from raypipe.dataset.series import BEFORE_ALL, SeriesRows
from raypipe.forecast.request import ForecastRequest
from raypipe.sources.source import Source


@dataclass(frozen=True)
class KnownInputs:
    """Says how far each known input reaches. Both fields are by column."""

    is_given: dict[str, np.ndarray]  # [series, horizon]
    last_steps: dict[str, np.ndarray]  # [series]: the last step that has it

    @classmethod
    def of(cls, rows: SeriesRows, request: ForecastRequest, origins: np.ndarray) -> "KnownInputs":
        """Look at the horizon that each series has from its origin."""
        horizon = request.job.window.max_prediction_length
        from_tables = _given_by_tables(rows, request, origins)
        steps_ahead = rows.step - origins[rows.series]  # [row]
        is_in_horizon = (steps_ahead >= 0) & (steps_ahead < horizon)
        known = cls({}, {})
        for column in request.data.known_columns:
            has_input = gives_input(rows, column, request.source)
            is_given = from_tables.get(column, np.zeros((len(origins), horizon), bool))
            is_given[rows.series[has_input & is_in_horizon], steps_ahead[has_input & is_in_horizon]] = True
            last_in_horizon = np.where(is_given, origins[:, None] + np.arange(horizon), BEFORE_ALL).max(axis=1)
            known.is_given[column] = is_given
            known.last_steps[column] = np.maximum(rows.last_step(has_input), last_in_horizon)
        return known


def gives_input(rows: SeriesRows, column: str, source: Source) -> np.ndarray:
    """Mark the rows that give this input. An empty label counts, as "none", unless its file lacks the column."""
    if column in rows.reals:
        return ~np.isnan(rows.reals[column])
    files_without_column = [part.number for part in source.parts if column in part.absent]
    return ~np.isin(rows.file, files_without_column)


def _given_by_tables(rows: SeriesRows, request: ForecastRequest, origins: np.ndarray) -> dict[str, np.ndarray]:
    """Mark, as [series, horizon], where the joined tables give each input. For a label, no row means "none"."""
    horizon = request.job.window.max_prediction_length
    has_origin = origins > BEFORE_ALL + 1
    layout = PanelLayout(origins * has_origin, np.concatenate([[0], np.cumsum(horizon * has_origin)]))
    is_given: dict[str, np.ndarray] = {}
    for table in request.joins:
        columns = [name for name in table.source.columns if name in request.data.known_columns]
        reals = table.look_up(rows.keys, layout, request.grid).reals if columns else {}
        for column in columns:
            given = is_given.setdefault(column, np.zeros((len(origins), horizon), bool))
            given[has_origin] |= ~np.isnan(reals[column]).reshape(-1, horizon) if column in reals else True
    return is_given
