"""The frames that a stock TimeSeriesDataSet takes: a row for each step, with the stock names and no missing values."""

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.dataset.blocks import encode_panel
from raypipe.dataset.packing import Arrays
from raypipe.dataset.panel import Panel
from raypipe.dataset.target.axis import split_batch, split_block
from raypipe.dataset.target.scaling import scales_in, transform_target, with_scales
from raypipe.job import Job
from raypipe.models.saved import SavedModel
from raypipe.models.tensors import as_tensors, in_users_units
from raypipe.models.tft.stock_encoders import SINGLE_SERIES_ID, missing_label
from raypipe.models.tft.variables import Variables
from raypipe.windows.cut import copy_stretches
from raypipe.windows.cut_series import SeriesCutter


def whole_series(saved: SavedModel, panel: Panel) -> pd.DataFrame:
    """Make a frame of all the panel's steps, from which the stock data set makes its own lags and scales."""
    data = saved.job.data
    variables = Variables.of(saved.job, saved.encoders)
    stock_names = variables.stock_names
    series_of_row = panel.layout.series  # [row]; static columns have an entry for each series, and not for each row
    columns = {variables.time_idx: panel.layout.steps, SINGLE_SERIES_ID: SINGLE_SERIES_ID}
    if data.weight:
        columns[stock_names[data.weight]] = panel.weight
    panels = dict(zip(data.target_columns, panel.by_target(), strict=True))
    for target, flag in variables.inputs.missing_flags.items():
        columns[stock_names[flag]] = 1.0 - panels[target].observed
    for column in data.group_ids:
        columns[stock_names[column]] = panel.keys[f"label:{column}"].take(series_of_row).to_pandas()
    for column, labels in panel.labels.items():
        missing = missing_label(saved.encoders.vocabularies[column].to_pylist())
        labels_by_row = labels[series_of_row] if column in variables.inputs.static_categoricals else labels
        columns[stock_names[column]] = labels_by_row.text().fill_null(missing).to_pandas()
    for column, values in panel.reals.items():
        mean, _ = saved.encoders.scalers[column]
        values_by_row = values[series_of_row] if column in variables.inputs.static_reals else values
        columns[stock_names[column]] = np.nan_to_num(values_by_row, nan=mean)
    return pd.DataFrame(columns | {stock_names[target]: own.target for target, own in panels.items()})


def cut_last_windows(saved: SavedModel, panel: Panel) -> tuple[pd.DataFrame, pa.Table]:
    """Make a frame of each series' last window as raypipe cuts it. Also return the keys with those windows' scales.

    The stock data set could not make such a window itself if it has gaps, is constant, or lacks history for its lags.
    `saved.series` must begin with the panel's series.
    """
    job, layout = saved.job, panel.layout
    history, horizon = job.window.max_encoder_length, job.window.max_prediction_length
    scales = scales_in(saved.series[: len(panel.keys)])
    block = encode_panel(panel, job, saved.encoders, transform_target(panel, job.data), scales)
    series = np.flatnonzero(layout.lengths >= job.window.shortest)
    origins = layout.offsets[series + 1] - horizon
    batch = SeriesCutter.of(job, saved.encoders.profile).cut_at(block, series, origins, layout.offsets[series])

    # All columns are first [window, history + horizon], of which `is_row` picks the steps that exist.
    is_row = np.hstack([np.arange(history) < batch["past_length"][:, None], np.ones((len(series), horizon), bool)])
    steps_ahead = is_row.cumsum(axis=1) - 1 - batch["past_length"][:, None]
    variables = Variables.of(job, saved.encoders)
    columns = _decode_inputs(batch, saved, variables)
    starts, count = np.maximum(origins - history, layout.offsets[series]), len(variables.targets)
    batches = split_batch(batch, count)
    for name, own_block, own_batch in zip(variables.targets, split_block(block, count), batches, strict=True):
        columns[name] = _decode_target(own_batch, copy_stretches(own_block["target"], starts, history), job)
    columns[variables.time_idx] = layout.steps[origins][:, None] + steps_ahead
    if job.data.weight:  # the stock data set has one weight for all targets
        weights = [np.hstack([own["past_observed"], own["weight"]]) for own in batches]
        columns[variables.stock_names[job.data.weight]] = np.max(weights, axis=0)
    keys = panel.keys.take(series)
    for column in job.data.group_ids:
        columns[variables.stock_names[column]] = keys[f"label:{column}"].to_numpy()[:, None]
    frame = pd.DataFrame({name: np.broadcast_to(values, is_row.shape)[is_row] for name, values in columns.items()})
    return frame.assign(**{SINGLE_SERIES_ID: SINGLE_SERIES_ID}), with_scales(keys, batch["scale"])


def _decode_target(batch: Arrays, as_read: np.ndarray, job: Job) -> np.ndarray:
    """Give one target in the user's units, [window, history + horizon], with its gaps filled as the batch has them."""
    tensors = as_tensors(batch)
    filled = in_users_units(tensors["past_target"][..., None], tensors, job.data.transformation)[..., 0].numpy()
    if job.data.transformation == "softplus" and job.data.normalize == "window":
        as_read = as_read + np.finfo(np.float32).eps  # as in `transform_target`; this frame is normalised in float64
    return np.hstack([np.where(batch["past_observed"] > 0, as_read, filled), np.nan_to_num(batch["target"])])


def _decode_inputs(batch: Arrays, saved: SavedModel, variables: Variables) -> Arrays:
    """Turn the batch's inputs back into labels and the user's units. Lags of the target stay normalised."""
    inputs, encoders = variables.inputs, saved.encoders
    encoded: Arrays = {}
    for kind, statics, varying in (
        ("cat", inputs.static_categoricals, inputs.varying_categoricals),
        ("real", inputs.static_reals, inputs.varying_reals),
    ):
        future = batch[f"future_{kind}"]
        future = np.pad(future, ((0, 0), (0, 0), (0, len(varying) - future.shape[2])))
        by_step = np.concatenate([batch[f"past_{kind}"], future], axis=1)
        encoded |= {name: batch[f"static_{kind}"][:, [column]] for column, name in enumerate(statics)}
        encoded |= {name: by_step[..., column] for column, name in enumerate(varying)}
    columns = {}
    for name, values in encoded.items():
        if name in inputs.categoricals:
            labels = encoders.vocabularies[inputs.source_of(name)].to_pylist()
            decoded = np.array([missing_label(labels), *labels], object)[values]
        else:
            mean, deviation = encoders.scalers.get(inputs.source_of(name), (0.0, 1.0))
            decoded = mean + deviation * values.astype(np.float64)
        columns[variables.stock_names[name]] = decoded
    return columns
