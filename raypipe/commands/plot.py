"""`plot`: draw a run's forecasts or its losses."""

import uuid
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.commands.predict import job_of_run, open_forecast_context, require_held_out, with_held_out_fits
from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.evaluation.examples import forecast_examples
from raypipe.evaluation.series_names import parse_series
from raypipe.forecast.request import PredictOptions, request_series_forecasts
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.saved import read_card
from raypipe.storage.location import Location
from raypipe.storage.run_folder import METRICS, RunFolder, has_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMAGE_FORMATS = ("png", "svg", "pdf")
_LOSS_COLUMNS = ["step", "train_loss", "val_loss"]


def plot_forecasts(
    run: RunFolder, series: Any, options: PredictOptions, address: str | None, console: Console
) -> "Figure":
    """Forecast the series that the user named, or the largest few, and draw them. No forecast is stored."""
    _require_matplotlib()
    from raypipe.reporting.figures import draw_forecasts

    job = job_of_run(run)
    if job.data.layout == "table":
        raise InputError(
            "A table has no series to plot. `raypipe report` shows its scores, and `raypipe plot --training` or "
            "Run.plot_training() its losses."
        )
    require_held_out(job, options.calibrate, options.totals)
    scratch = run.root / f"_scratch-{uuid.uuid4().hex}"
    request = request_series_forecasts(run.final_model(), scratch, options)
    wanted = parse_series(series, request.data.group_ids)
    try:
        with open_forecast_context(request, run, "storage", address, console) as (request, context):
            request = with_held_out_fits(request, options.calibrate, run, context)
            request, forecasts = forecast_examples(request, wanted, context)
    finally:
        scratch.remove()
    if any(forecast.is_inside_training for forecast in forecasts):
        console.warn("The origin lies inside the training period, so the model has seen the outcomes.")
    return draw_forecasts(forecasts, request)


def plot_training(run: RunFolder) -> "Figure":
    """Draw the losses that the run has recorded so far."""
    _require_matplotlib()
    from raypipe.reporting.figures import draw_losses

    if has_model(run.model) and read_card(run.model).job["model"]["kind"] == ENSEMBLE:
        raise InputError("An ensemble is not trained, so it has no losses to draw. Plot those of its members.")
    file = run.root / METRICS
    try:
        steps = pd.read_csv(pa.BufferReader(file.read()), usecols=_LOSS_COLUMNS, on_bad_lines="skip")
    except (FileNotFoundError, ValueError):
        steps = pd.DataFrame(columns=_LOSS_COLUMNS)
    steps = steps.apply(pd.to_numeric, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)
    if steps.dropna(subset="step")[["train_loss", "val_loss"]].isna().all(axis=None):
        raise InputError(f"There are no losses in {file.shown()}. Train the run for at least one step first.")
    return draw_losses(steps, run.root.name, read_card(run.model).weights_step if has_model(run.model) else None)


def image_format(file: Location) -> str:
    """Find the format that the file's suffix names, or refuse the file."""
    suffix = file.name.rpartition(".")[2].lower()
    if suffix not in _IMAGE_FORMATS or "." not in file.name:
        raise InputError(f"Cannot tell the format of {file.shown()}. End --out in .png, .svg or .pdf.")
    return suffix


def save_figure(figure: "Figure", file: Location) -> None:
    """Write the figure in the format of the file's suffix."""
    from raypipe.reporting.figures import render

    try:
        file.write(render(figure, image_format(file)))
    except OSError as error:
        raise InputError(f"Cannot write {file.shown()}: {error.strerror or error}. Change --out.") from None


def _require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise InputError("A plot needs the package matplotlib. Run `pip install 'raypipe[plot]'`.")
