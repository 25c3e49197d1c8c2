"""Prepares the charts and tables that the report shows for an evaluation of series."""

from typing import Any

from raypipe.evaluation.formatting import format_number
from raypipe.evaluation.metrics import Scores
from raypipe.evaluation.result import SERIES_METRIC_LABELS, Evaluation, Example
from raypipe.evaluation.result_by_target import EvaluationByTarget, SeriesEvaluation
from raypipe.models.output import MEDIAN, central_intervals
from raypipe.reporting.charts import MAX_SHOWN_INPUTS, MAX_SHOWN_VALUES, Chart, Line

_TOPIC_TITLES = {
    "static_variables": "Static",
    "encoder_variables": "In the history",
    "decoder_variables": "In the horizon",
    "tree_features": "Features of the trees",
}
_PREFERRED_LOWER_LEVEL = 0.1  # the chart of coverage shows the interval that is nearest to p10-p90
_ORIGIN_MARK = {0.5: ""}  # a vertical line between the history, which ends at 0, and the horizon


def series_content(evaluation: SeriesEvaluation) -> dict[str, Any]:
    """Collect the variables that the template series.html needs. It has a part for each target."""
    by_target = evaluation.targets if isinstance(evaluation, EvaluationByTarget) else {"": evaluation}
    first = next(iter(by_target.values()))  # for what all targets have in common
    return {
        "parts": [_target_content(target, own) for target, own in by_target.items()],
        "first": first,
        "metrics": SERIES_METRIC_LABELS,
        "importances": _importances(first),
        "attention": _attention_charts(first),
    }


def _target_content(target: str, evaluation: Evaluation) -> dict[str, Any]:
    """`target` is empty if the model has only one."""
    levels = evaluation.quantiles
    return {
        "target": target,
        "prefix": f"{target}: " if target else "",
        "evaluation": evaluation,
        "names": evaluation.methods,
        "intervals": central_intervals(levels),
        "fans": {
            "Typical series": [_fan_chart(example, levels) for example in evaluation.typical],
            "The largest errors": [_fan_chart(example, levels) for example in evaluation.worst],
        },
        "by_horizon": [_error_chart(evaluation), *_coverage_charts(evaluation)],
        "totals": _total_charts(evaluation),
        "by_value": _worst_values(evaluation),
    }


def _fan_chart(example: Example, levels: list[float]) -> Chart:
    """Chart what happened to one series, with the forecast's median and its intervals as bands."""
    values_by_level = dict(zip(levels, example.quantiles, strict=True))
    horizon_steps = range(1, len(example.actual) + 1)
    all_steps = range(1 - len(example.history), horizon_steps.stop)
    lines = []
    for interval, (low, high) in central_intervals(levels).items():
        lines.append(Line(interval, "band", horizon_steps, values_by_level[high], lower=values_by_level[low]))
    lines.append(Line("Outcome", "outcome", all_steps, example.history + example.actual))
    lines.append(Line("Median", "model", horizon_steps, values_by_level[MEDIAN]))
    ids = example.series[1:-1]  # without the brackets around them
    title = f"{ids}\nMAE {format_number(example.error)}"
    return Chart(title, f"Steps; 1 is {example.origin}", lines, _ORIGIN_MARK, width=350, height=200)


def _error_chart(evaluation: Evaluation) -> Chart:
    steps = list(evaluation.by_horizon)
    lines = []
    for method, label in evaluation.methods.items():
        if method == "zeros":  # on most data, it would squeeze the other lines together
            continue
        errors = [getattr(scores, method).mae for scores in evaluation.by_horizon.values()]
        lines.append(Line(label, method, steps, errors))
    return Chart("MAE by horizon", "Steps ahead", lines, from_zero=True)


def _total_charts(evaluation: Evaluation) -> list[Chart]:
    """Chart the sum of the forecasts beside that of the outcomes. An older evaluation has no sums, and no chart."""
    if evaluation.overall.total_outcome is None:
        return []
    steps, scores = list(evaluation.by_horizon), evaluation.by_horizon.values()
    lines = [
        Line("Outcome", "outcome", steps, [each.total_outcome for each in scores]),
        Line("Mean" if evaluation.has_mean else "Forecast", "model", steps, [each.total_forecast for each in scores]),
    ]
    return [Chart("The total of all series and folds", "Steps ahead", lines, from_zero=True)]


def _coverage_charts(evaluation: Evaluation) -> list[Chart]:
    """Chart one interval's coverage beside what it promises. A model without intervals gets no chart."""
    lower_levels = {interval: low for interval, (low, _) in central_intervals(evaluation.quantiles).items()}
    if not lower_levels:
        return []
    interval = min(lower_levels, key=lambda name: abs(lower_levels[name] - _PREFERRED_LOWER_LEVEL))
    steps = list(evaluation.by_horizon)
    covered = [100 * scores.coverage[interval] for scores in evaluation.by_horizon.values()]
    promised = 100 * (1 - 2 * lower_levels[interval])
    lines = [Line(interval, "model", steps, covered), Line("Promised", "last_value", steps, [promised] * len(steps))]
    return [Chart("Coverage by horizon, in percent", "Steps ahead", lines, from_zero=True)]


def _worst_values(evaluation: Evaluation) -> list[tuple[str, Scores]]:
    """List the values of `--by` that add most to the model's absolute error, the worst first."""
    total_errors = {value: scores.model.mae * scores.points for value, scores in evaluation.by_value.items()}
    worst_first = sorted(total_errors, key=lambda value: -total_errors[value])
    return [(value, evaluation.by_value[value]) for value in worst_first[:MAX_SHOWN_VALUES]]


def _importances(evaluation: Evaluation) -> dict[str, list[tuple[str, float]]]:
    """List the inputs with the largest shares under the title of each topic, the largest first."""
    tables = {}
    for topic, title in _TOPIC_TITLES.items():
        if topic in evaluation.explanation:
            largest_first = sorted(evaluation.explanation[topic].items(), key=lambda item: -item[1])
            tables[title] = largest_first[:MAX_SHOWN_INPUTS]
    return tables


def _attention_charts(evaluation: Evaluation) -> list[Chart]:
    """Chart the attention over the steps of the history. A model without attention gets no chart."""
    share_by_step = evaluation.explanation.get("attention")
    if not share_by_step:
        return []
    steps = [int(step) for step in share_by_step]
    percentages = [100 * share for share in share_by_step.values()]
    line = Line("", "model", steps, percentages)
    return [Chart("Attention of the first forecast step, in percent", "Steps from it", [line], from_zero=True)]
