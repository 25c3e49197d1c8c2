"""Prepares what the report shows about the training and its data."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.reporting.charts import Chart, Line, downsample_line
from raypipe.storage.run_folder import METRICS, RunFolder
from raypipe.training.events import OWN_COLUMNS
from raypipe.training.summary import Summary
from raypipe.units import format_bytes, format_duration

_SPEED_WINDOW_STEPS = 10  # the speed is measured over this many steps
_MAX_LOGGED_CHARTS = 8


def training_content(folder: RunFolder) -> dict[str, Any]:
    """Collect the variables that the template page.html needs for its sections on the training."""
    summary = Summary.read_or_new(folder.summary)
    steps = _read_steps(folder)
    return {
        "training": _training_charts(steps),
        "facts": _facts(summary, steps),
        "data_report": summary.data.lines() if summary.data else [],
    }


def _read_steps(folder: RunFolder) -> pd.DataFrame:
    """Read the metrics of each training step. The column `start` goes up each time that the workers are started."""
    file = folder.root / METRICS
    if not file.exists():
        return pd.DataFrame()
    return pd.read_csv(pa.BufferReader(file.read()), on_bad_lines="skip")


def _training_charts(steps: pd.DataFrame) -> list[Chart]:
    """Chart the losses, the speed and what the user's code logged. A line or a chart that has no values is left out."""
    if steps.empty:
        return []

    def line_if_known(label: str, style: str, values: pd.Series) -> list[Line]:
        is_known = values.notna() & np.isfinite(values)
        if not is_known.any():
            return []
        x, y = downsample_line(steps["step"][is_known].to_numpy(), values[is_known].to_numpy())
        return [Line(label, style, x, y)]

    loss_lines = line_if_known("Training", "seasonal_naive", steps["train_loss"])
    loss_lines += line_if_known("Validation", "model", steps["val_loss"])
    window_seconds = steps.groupby("start")["time"].diff(_SPEED_WINDOW_STEPS)
    speed_lines = line_if_known("", "model", _SPEED_WINDOW_STEPS / window_seconds)
    marks = _restart_marks(steps)
    charts = [
        Chart("Loss", "Step", loss_lines, marks, from_zero=True),
        Chart("Steps a second, by the clock", "Step", speed_lines, marks, from_zero=True),
    ]
    for name in [name for name in steps if name not in OWN_COLUMNS][:_MAX_LOGGED_CHARTS]:
        charts.append(Chart(name, "Step", line_if_known("", "model", steps[name]), marks, from_zero=False))
    return [chart for chart in charts if chart.lines]


def _restart_marks(steps: pd.DataFrame) -> dict[float, str]:
    """Label the first step after each restart, with the new number of workers if that changed."""
    restarts = steps[steps["start"].diff() > 0]
    resized = (steps["workers"].diff() != 0)[restarts.index]
    marks = {}
    for step, workers, is_resized in zip(restarts["step"], restarts["workers"], resized, strict=True):
        marks[step] = f"resized to {workers}" if is_resized else "restart"
    return marks


def _facts(summary: Summary, steps: pd.DataFrame) -> dict[str, str]:
    """Format the main figures of the training, by their labels on the page."""
    if steps.empty:
        return {}
    seconds = steps.groupby("start")["time"].agg(np.ptp).sum()  # without the time between one start and the next
    peak_memory = format_bytes(summary.worker_memory_bytes) if summary.worker_memory_bytes else "-"
    return {
        "Steps": f"{summary.steps:,}, in {format_duration(seconds)}",
        "Throughput": f"{summary.windows_per_second:,.0f} windows/s",
        "Waiting for data": f"{summary.data_wait_fraction:.1%}",
        "Workers at each start": ", ".join(map(str, summary.workers_by_start)),
        "Steps redone": f"{summary.steps_redone:,}",
        "The first worker's peak memory": peak_memory,
        "Spilled, and restored": f"{format_bytes(summary.spilled_bytes)}, {format_bytes(summary.restored_bytes)}",
    }
