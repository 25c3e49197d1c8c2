"""A trained model as stock pytorch-forecasting objects, which need no raypipe to load or run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pytorch_forecasting import MultiLoss, QuantileLoss, TemporalFusionTransformer, TimeSeriesDataSet

from raypipe.dataset.panel import Panel, build_panel
from raypipe.dataset.series import group_rows
from raypipe.dataset.target.derived_inputs import longest_lag, model_inputs
from raypipe.dataset.target.scaling import look_up_trained_scales, series_scales, transform_target, with_scales
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.models.saved import SavedModel
from raypipe.models.tft.settings import Settings
from raypipe.models.tft.stock import build_stock_model, embedding_sizes
from raypipe.models.tft.stock_encoders import dataset_parameters
from raypipe.models.tft.stock_frames import cut_last_windows, whole_series
from raypipe.models.tft.variables import Variables
from raypipe.sources.frame import frame_rows


@torch.random.fork_rng(devices=[])  # building a model draws from the caller's random numbers
def to_stock_model(saved: SavedModel, extended: SavedModel | None = None) -> TemporalFusionTransformer:
    """Build the stock model with the trained weights, and with the encoders that its own `predict` needs.

    `extended` is a copy of `saved` that knows more series and ids. They get the zero embedding of an unseen label.
    """
    job = saved.job
    extended = extended or saved
    parameters = dataset_parameters(job, extended.encoders, extended.series)
    labels = {name: encoder.classes_ for name, encoder in parameters["categorical_encoders"].items()}
    sizes = embedding_sizes(job, saved.encoders, Variables.of(job, saved.encoders))
    model = build_stock_model(
        job,
        saved.encoders,
        embedding_sizes={name: (len(labels[name]), width) for name, (_, width) in sizes.items()},
        embedding_labels={name: labels[name] for name in sizes},
        output_transformer=parameters["target_normalizer"],
        dataset_parameters=parameters,
        **_arguments_for_several_targets(job),
    )
    weights = {name.removeprefix("tft."): torch.tensor(values) for name, values in saved.weights.items()}
    for part in ("weight", "bias"):
        for number, own in enumerate(weights.pop(f"output_layer.{part}").chunk(model.n_targets)):
            layer = f"output_layer.{number}" if job.data.has_several_targets else "output_layer"
            weights[f"{layer}.{part}"] = own[: len(Settings.of(job).quantiles)]  # the stock model has no mean
    for name, (trained_codes, _) in sizes.items():
        key = f"input_embeddings.embeddings.{name}.weight"  # [code, width]
        new_codes = len(labels[name]) - trained_codes
        weights[key] = torch.nn.functional.pad(weights[key], (0, 0, 0, new_codes))
    model.load_state_dict(weights)
    return model.eval()


def _arguments_for_several_targets(job: Job) -> dict[str, Any]:
    """The stock model has a loss and an output layer for each target.

    Its losses are in the targets' own units, so `data.target_weights` would mean something else there.
    """
    if not job.data.has_several_targets:
        return {}
    quantiles, targets = Settings.of(job).quantiles, job.data.targets
    return {
        "loss": MultiLoss([QuantileLoss(quantiles) for _ in targets]),
        "output_size": [len(quantiles)] * len(targets),
    }


def to_stock(
    saved: SavedModel, frame: pd.DataFrame, predict: bool
) -> tuple[TemporalFusionTransformer, TimeSeriesDataSet]:
    """Convert the model to a stock one, and the user's rows to a data set for it.

    With `predict`, the data set has one window for each series, whose horizon is the series' last rows.
    """
    horizon = saved.job.window.max_prediction_length if predict else 0
    panel = _lay_out_frame(saved, frame, horizon)
    extended = _extend_with_series(saved, panel, horizon)
    model = to_stock_model(saved, extended)
    if predict and saved.encoders.profile:
        stock_frame, series = cut_last_windows(extended, panel)
        parameters = dataset_parameters(saved.job, extended.encoders, series, are_cut=True)
    else:
        _require_room_for_lags(saved, panel)
        stock_frame, parameters = whole_series(saved, panel), model.dataset_parameters
    return model, TimeSeriesDataSet.from_parameters(parameters, stock_frame, predict=predict)


def _require_room_for_lags(saved: SavedModel, panel: Panel) -> None:
    """The stock data set drops the steps that a lag reaches back from, and fails if no window is left."""
    lag = longest_lag(model_inputs(saved.job, saved.encoders.profile))
    needed = lag + saved.job.window.shortest
    if lag and panel.layout.lengths.max() < needed:
        raise InputError(
            f"With a lag of {lag}, pytorch-forecasting needs a series of {needed} steps, and the longest has "
            f"{panel.layout.lengths.max()}. Give longer series, or use predict=True."
        )


def _lay_out_frame(saved: SavedModel, frame: pd.DataFrame, horizon: int) -> Panel:
    """Put the user's rows on the time grid, with duplicates merged and gaps filled as in training.

    With a horizon, a series ends at its last row, which may lack the target. Without, it ends at its last target.
    """
    data = saved.job.data
    grid = saved.card.grid
    if data.weight and data.weight not in frame:
        data = data.model_copy(update={"weight": None})
    table = frame_rows(frame, data, grid)
    grid = grid.continued(np.unique(table["time"]), saved.card.last_observed_step or 0)
    rows = group_rows(table, data, grid)
    may_be_last = np.ones_like(rows.observed) if horizon else rows.observed  # [row]
    origins = rows.last_step(may_be_last) + 1 - horizon  # [series]
    return build_panel(rows, data, grid, origins, horizon, may_be_new=saved.job.window.min_encoder_length == 0)


def _extend_with_series(saved: SavedModel, panel: Panel, horizon: int) -> SavedModel:
    """Make a copy of the model that also knows the ids and scales of the panel's series.

    A series that training did not see gets its scale from its own values before the horizon.
    """
    data = saved.job.data
    level = transform_target(panel, data)
    own_scales = series_scales(panel, level, panel.layout.offsets[1:] - horizon, data.target_version)
    scales, _ = look_up_trained_scales(panel.keys, saved.series, own_scales)  # [series, (centre, scale)]
    series = with_scales(panel.keys, scales)
    is_in_panel = pc.is_in(saved.series["hash"], series["hash"].combine_chunks())
    other_series = saved.series.filter(pc.invert(is_in_panel)).select(series.column_names).cast(series.schema)

    vocabularies = dict(saved.encoders.vocabularies)
    for column in set(data.group_ids) & set(vocabularies):
        ids = panel.keys[f"label:{column}"].combine_chunks()
        vocabularies[column] = pc.unique(pa.concat_arrays([vocabularies[column], ids]))
    return replace(
        saved,
        encoders=replace(saved.encoders, vocabularies=vocabularies),
        series=pa.concat_tables([series, other_series]),
    )
