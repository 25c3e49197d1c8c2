"""Draws forecasts and losses with matplotlib, which is an extra. It never uses pyplot, so it needs no display."""

import io
import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raypipe.console import escape_controls
from raypipe.evaluation.examples import SeriesForecast
from raypipe.forecast.request import ForecastRequest
from raypipe.models.output import Output
from raypipe.sources.id_types import times_of_steps

_BLUE, _ORANGE, _INK, _GREY = "#0072b2", "#d55e00", "#222222", "#888888"
_AS_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_IN_ONE_COLUMN = 4
_MAX_TITLE_LENGTH = 70
_MAX_MARKED_POINTS = 30
_MAX_LOSS_POINTS = 2000
_UNEVEN_RATIO = 1.5  # of the longest step to the shortest. Months stay below it, and weekends exceed it
_LOG_SCALE_RATIO = 30  # of the highest loss to the lowest


class NotebookFigure(Figure):
    """A figure that Jupyter can show without pyplot. Since pyplot does not know it, it is not shown a second time."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def render(figure: Figure, file_format: str) -> bytes:
    """Make the content of an image file."""
    content = io.BytesIO()
    figure.savefig(content, format=file_format)
    return content.getvalue()


def draw_forecasts(forecasts: list[SeriesForecast], request: ForecastRequest) -> Figure:
    """Draw each series in axes of its own, under one legend."""
    columns = 1 if len(forecasts) <= _MAX_IN_ONE_COLUMN else 2
    rows = math.ceil(len(forecasts) / columns)
    figure = NotebookFigure(figsize=(9 if columns == 1 else 14, 1 + 2.1 * rows), layout="constrained")
    data = request.data
    for number, forecast in enumerate(forecasts, start=1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_series(axes, _set_up_time_axis(axes, forecast.steps, request), forecast, request.output)
        if data.is_melted and len(forecast.ids) == 1:
            title = forecast.ids[0]
        else:
            title = ", ".join(f"{column}={value}" for column, value in zip(data.group_ids, forecast.ids, strict=True))
        _label(axes, title, data.target_column)
    _add_legend(figure)
    return figure


def _draw_series(axes: Axes, x: np.ndarray, forecast: SeriesForecast, output: Output) -> None:
    predictions = forecast.predictions
    origin = len(x) - len(predictions)
    past, future = slice(origin), slice(origin, None)
    _draw_targets(axes, x[past], forecast.targets[past], "History", linewidth=1.2)
    _draw_targets(axes, x[future], forecast.targets[future], "Outcome", linewidth=1.2, linestyle=":", zorder=3)
    marker = "o" if len(predictions) == 1 else None
    label = "Median" if output.quantiles else "Forecast"
    axes.plot(x[future], output.point(predictions), color=_BLUE, linewidth=1.8, marker=marker, label=label)
    if output.has_mean:
        axes.plot(x[future], output.mean(predictions), color=_ORANGE, linestyle="--", marker=marker, label="Mean")

    bands = list(output.intervals.values())
    paired = {level for band in bands for level in band}
    if not paired >= set(output.quantiles) - {0.5}:  # such as 0.5 and 0.9 alone
        outermost = (output.quantiles[0], output.quantiles[-1])
        bands += [] if outermost in bands else [outermost]
    for number, (low, high) in enumerate(bands):
        lower, upper = output.quantile(predictions, low), output.quantile(predictions, high)
        style: dict[str, Any] = {
            "color": _BLUE,
            "alpha": 0.3 / (number + 1),
            "label": f"p{100 * low:g}-p{100 * high:g}",
        }
        if len(predictions) == 1:  # a band would have no width
            axes.vlines(x[future], lower, upper, linewidth=10, **style)
        else:
            axes.fill_between(x[future], lower, upper, linewidth=0, **style)
    if origin:
        axes.axvline(x[origin - 1] + (x[origin] - x[origin - 1]) / 2, color=_GREY, linewidth=0.8)


def _draw_targets(axes: Axes, x: np.ndarray, targets: np.ndarray, label: str, **style: Any) -> None:
    """Draw a line that breaks at gaps. A value between two gaps gets a dot, or it could not be seen."""
    is_known = ~np.isnan(targets)
    if is_known.any():
        padded = np.pad(is_known, 1)
        is_alone = is_known & ~padded[:-2] & ~padded[2:]
        has_dot = is_known if label == "Outcome" and len(x) <= _MAX_MARKED_POINTS else is_alone
        marker = "." if has_dot.any() else None
        axes.plot(x, targets, color=_INK, marker=marker, markevery=has_dot.tolist(), label=label, **style)


def _set_up_time_axis(axes: Axes, steps: np.ndarray, request: ForecastRequest) -> np.ndarray:
    """Return each step's place on the axis, which is its time.

    Fiscal labels, and calendars that skip nights or weekends, are placed by their steps and only labelled with times.
    """
    grid, field = request.grid, request.source.id_types.field(request.data.time_column)
    distances = np.diff(grid.times(steps))
    is_uneven = len(distances) > 0 and distances.max() > _UNEVEN_RATIO * distances.min()
    if grid.unit == "fiscal_label" or is_uneven:
        if grid.unit == "fiscal_label":
            texts = [str(label) for label in times_of_steps(grid, steps, field).to_pylist()]
        else:
            texts = [grid.show(step).replace("T", "\n") for step in steps]
        labels = {step: text.replace("$", r"\$") for step, text in zip(steps.tolist(), texts, strict=True)}
        axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(lambda step, _: labels.get(round(step), ""))
        return steps
    if grid.has_integer_times:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter("{x:.0f}")
        return grid.times(steps)
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    formatter = dates.AutoDateFormatter(locator)
    formatter.scaled[1 / 24] = formatter.scaled[1 / (24 * 60)] = "%Y-%m-%d\n%H:%M"  # by the days between the ticks
    axes.xaxis.set_major_formatter(formatter)
    return grid.wall_times(steps).astype("M8[us]")


def draw_losses(steps: pd.DataFrame, name: str, weights_step: int | None) -> Figure:
    """Draw the losses in metrics.csv, and mark the step whose weights the model has."""
    figure = NotebookFigure(figsize=(9, 3.6), layout="constrained")
    axes = figure.add_subplot()
    training, validation = (steps[["step", column]].dropna() for column in ("train_loss", "val_loss"))
    steps_per_point = max(math.ceil(len(training) / _MAX_LOSS_POINTS), 1)
    training = training.groupby(np.arange(len(training)) // steps_per_point).mean()
    label = "Training" if steps_per_point == 1 else f"Training, mean of {steps_per_point:,} steps"
    for losses, color, text in ((training, _GREY, label), (validation, _BLUE, "Validation")):
        if len(losses):
            marker = "o" if len(losses) <= _MAX_MARKED_POINTS else None
            axes.plot(*losses.to_numpy().T, color=color, linewidth=1.2, marker=marker, markersize=4, label=text)
    if weights_step:
        axes.axvline(weights_step, color=_ORANGE, linestyle="--", linewidth=1, label="The model's weights")
    drawn = np.concatenate([training["train_loss"], validation["val_loss"]])
    if drawn.min() > 0 and drawn.max() > _LOG_SCALE_RATIO * drawn.min():
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set_xlabel("Step")
    _label(axes, name, "Loss")
    _add_legend(figure)
    return figure


def _label(axes: Axes, title: str, y_label: str) -> None:
    """Write the user's names as they are: matplotlib would read the text between two dollar signs as a formula."""
    title = textwrap.fill(escape_controls(title), _MAX_TITLE_LENGTH, max_lines=2, placeholder="...")
    axes.set_title(title, loc="left", fontsize="medium", **_AS_PLAIN_TEXT)
    axes.set_ylabel(escape_controls(y_label), **_AS_PLAIN_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.02)
    axes.grid(axis="y", alpha=0.25)


def _add_legend(figure: Figure) -> None:
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(
        list(handles.values()), list(handles), loc="outside upper center", ncols=7, frameon=False, fontsize="small"
    )
