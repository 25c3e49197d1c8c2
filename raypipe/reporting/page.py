"""The page's content, from the files of a run. The template escapes all text, and the page loads nothing."""

from importlib.resources import files

import jinja2
import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.evaluation.metrics import intervals
from raypipe.evaluation.result import METRICS, NAMES, Evaluation, Example, number
from raypipe.job import Job
from raypipe.reporting.charts import Chart, Line, thinned
from raypipe.run_folder import METRICS as METRICS_FILE
from raypipe.run_folder import RunFolder
from raypipe.terminal import format_bytes, format_duration
from raypipe.training.records import Summary

_MOST_ROWS, _MOST_VARIABLES, _STEPS_A_PACE = 30, 12, 10
_TOPICS = {"static_variables": "Static", "encoder_variables": "In the history", "decoder_variables": "In the horizon"}


def report_page(folder: RunFolder, job: Job, evaluation: Evaluation) -> str:
    summary, steps = Summary.read(folder.summary), _steps(folder)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = number
    template = environment.from_string(files("raypipe.reporting").joinpath("page.html").read_text("utf-8"))
    worst_first = sorted(evaluation.by_value.items(), key=lambda each: -each[1].model.mae * each[1].points)
    return template.render(
        job=job,
        evaluation=evaluation,
        names=NAMES,
        metrics=METRICS,
        intervals=intervals(evaluation.quantiles),
        fans={
            title: [_fan(each, evaluation.quantiles) for each in examples]
            for title, examples in (("Typical series", evaluation.typical), ("The largest errors", evaluation.worst))
        },
        by_horizon=_by_horizon(evaluation),
        by_value=worst_first[:_MOST_ROWS],
        importances=_importances(evaluation),
        attention=_attention(evaluation),
        training=_training_charts(steps),
        facts=_facts(summary, steps),
        data_report=summary.data.lines() if summary.data else [],
    )


def _steps(folder: RunFolder) -> pd.DataFrame:
    if not (file := folder.root / METRICS_FILE).exists():
        return pd.DataFrame()
    return pd.read_csv(pa.BufferReader(file.read()), on_bad_lines="skip")


def _fan(example: Example, levels: list[float]) -> Chart:
    quantile, ahead = dict(zip(levels, example.quantiles, strict=True)), range(1, len(example.actual) + 1)
    bands = [
        Line(name, "band", ahead, quantile[high], quantile[low]) for name, (low, high) in intervals(levels).items()
    ]
    outcome = Line("Outcome", "outcome", range(1 - len(example.history), ahead.stop), example.history + example.actual)
    lines = [*bands, outcome, Line("Median", "model", ahead, quantile[0.5])]
    title = f"{example.series}: MAE {number(example.error)}"
    return Chart(title, f"Steps; 1 is {example.origin}", lines, {0.5: ""}, width=350, height=200)


def _by_horizon(evaluation: Evaluation) -> list[Chart]:
    ahead, scores = list(evaluation.by_horizon), evaluation.by_horizon.values()
    errors = [Line(label, name, ahead, [getattr(each, name).mae for each in scores]) for name, label in NAMES.items()]
    charts = [Chart("MAE by horizon", "Steps ahead", errors, from_zero=True)]
    if found := intervals(evaluation.quantiles):
        name = min(found, key=lambda each: abs(found[each][0] - 0.1))
        covered = Line(name, "model", ahead, [100 * each.coverage[name] for each in scores])
        promised = Line("Promised", "last_value", ahead, [100 * (1 - 2 * found[name][0])] * len(ahead))
        charts.append(Chart("Coverage by horizon, in percent", "Steps ahead", [covered, promised], from_zero=True))
    return charts


def _importances(evaluation: Evaluation) -> dict[str, list[tuple[str, float]]]:
    return {
        title: sorted(evaluation.explanation[topic].items(), key=lambda each: -each[1])[:_MOST_VARIABLES]
        for topic, title in _TOPICS.items()
        if topic in evaluation.explanation
    }


def _attention(evaluation: Evaluation) -> list[Chart]:
    if not (weights := evaluation.explanation.get("attention")):
        return []
    line = Line("", "model", list(map(int, weights)), [100 * each for each in weights.values()])
    return [Chart("Attention of the first forecast step, in percent", "Steps from it", [line], from_zero=True)]


def _training_charts(steps: pd.DataFrame) -> list[Chart]:
    if steps.empty:
        return []
    starts = steps[steps["start"].diff() > 0]
    resized = (steps["workers"].diff() != 0)[starts.index]
    marks = {
        step: f"resized to {workers}" if is_resized else "restart"
        for step, workers, is_resized in zip(starts["step"], starts["workers"], resized, strict=True)
    }

    def line(label: str, style: str, values: pd.Series) -> list[Line]:
        known = values.notna() & np.isfinite(values)
        return (
            [Line(label, style, *thinned(steps["step"][known].to_numpy(), values[known].to_numpy()))]
            if known.any()
            else []
        )

    losses = line("Training", "seasonal_naive", steps["train_loss"]) + line("Validation", "model", steps["val_loss"])
    paces = line("", "model", _STEPS_A_PACE / steps.groupby("start")["time"].diff(_STEPS_A_PACE))
    charts = [
        Chart("Loss", "Step", losses, marks, True),
        Chart("Steps a second, by the clock", "Step", paces, marks, True),
    ]
    return [each for each in charts if each.lines]


def _facts(summary: Summary, steps: pd.DataFrame) -> dict[str, str]:
    if steps.empty:
        return {}
    seconds = steps.groupby("start")["time"].agg(np.ptp).sum()
    return {
        "Steps": f"{summary.steps:,}, in {format_duration(seconds)}",
        "Throughput": f"{summary.windows_per_second:,.0f} windows/s",
        "Waiting for data": f"{summary.data_wait_fraction:.1%}",
        "Workers at each start": ", ".join(map(str, summary.workers_by_start)),
        "Steps redone": f"{summary.steps_redone:,}",
        "The first worker's peak memory": format_bytes(summary.worker_memory_bytes)
        if summary.worker_memory_bytes
        else "-",
        "Spilled, and restored": f"{format_bytes(summary.spilled_bytes)}, {format_bytes(summary.restored_bytes)}",
    }
