"""The result of `compare`: its tables, its verdict, and how a terminal and a notebook show them."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from raypipe.console import escape_controls
from raypipe.evaluation.comparison.paired import CONFIDENCE
from raypipe.evaluation.comparison.scored import ScoredRuns
from raypipe.evaluation.comparison.settings import differing_settings
from raypipe.evaluation.formatting import fit_columns, format_number
from raypipe.evaluation.result import SERIES_METRIC_LABELS
from raypipe.evaluation.table_result import TABLE_METRIC_LABELS, ClassScores
from raypipe.job import Job
from raypipe.reporting.notebook import html_output, html_paragraph, html_table

_LABELS = SERIES_METRIC_LABELS | TABLE_METRIC_LABELS | ClassScores.metrics
_BASELINE = "baseline/"  # begins the name of a baseline. A run's name has no slash
_MAX_SETTING_LENGTH = 40

_Block = str | list[list[str]]  # a paragraph or a table


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `raypipe.compare`. Print it, or make it the value of a notebook's cell, to see all of it.

    Attributes:
        verdict: Which run has the lowest error, and whether its lead is clear, in words.
        scores: A data frame with a row for each run and baseline, indexed by name. The runs come first, the best at
            the top. The columns are `target` and the metrics. A table with several targets has such rows for each.
        differences: A data frame of how far each error lies above the best run's, indexed by name. The columns are
            `target`, `metric`, `best`, `difference`, and `low` and `high` for the ends of its 95% interval.
        settings: A data frame of the settings that differ, with a row for each key and a column for each run.
        points: How many points were scored. For a table, how many rows.
        left_out: How many were not, because only some runs forecast them, or their outcomes differ between the runs'
            data. For a table, because a run has seen them.
        origins: The origin of each fold, as text. A table has none.
        warnings: What you should know before you trust the scores.
    """

    verdict: str
    scores: pd.DataFrame
    differences: pd.DataFrame
    settings: pd.DataFrame
    points: int
    left_out: int
    origins: list[str]
    warnings: list[str]
    _blocks: list[_Block] = field(default_factory=list)

    def __repr__(self) -> str:
        texts = [
            escape_controls(each) if isinstance(each, str) else "\n".join(fit_columns(each)) for each in self._blocks
        ]
        return "\n\n".join(texts)

    def _repr_html_(self) -> str:
        blocks = [*self._blocks, *(f"Warning: {line}" for line in self.warnings)]
        return html_output([html_paragraph(each) if isinstance(each, str) else html_table(each) for each in blocks])


def build_comparison(scored: ScoredRuns, jobs: dict[str, Job]) -> Comparison:
    """Rank the runs for each target, and set all other runs and the baselines against the best."""
    names = [*jobs, *(_BASELINE + baseline for baseline in scored.baselines)]
    all_scores, all_differences, verdicts = [], [], []
    blocks: list[_Block] = []
    for target, result in scored.targets.items():
        scores = pd.DataFrame(result.scores, index=pd.Index(names, name="name"), dtype=float)
        ranks = np.argsort(scores[scored.metrics[0]].to_numpy(), kind="stable").tolist()
        best, *others = sorted(ranks, key=lambda method: method >= len(jobs))
        rows = [
            {"name": names[method], "metric": metric, "best": names[best]}
            | asdict(result.paired.difference(method, best, metric))
            for method in others
            for metric in scored.metrics
            if not np.isnan(scores[metric].iloc[method])
        ]
        scores = scores.iloc[[best, *others]]
        differences = pd.DataFrame(rows).rename(columns={"value": "difference"}).set_index("name")
        prefix = f"For {target}: " if len(scored.targets) > 1 else ""
        verdicts.append(prefix + _verdict(scores, differences, list(jobs), scored.metrics[0]))
        units = scored.units[result.paired.uses_fine_units]
        blocks += [verdicts[-1], _scores_table(scores)]
        blocks += [f"The errors minus those of {names[best]}, with {CONFIDENCE:.0%} intervals over the {units}:"]
        blocks += [_differences_table(differences, scored.metrics)]
        all_scores.append(scores.assign(target=target)[["target", *scores.columns]])
        all_differences.append(differences.assign(target=target)[["target", *differences.columns]])

    settings = differing_settings(jobs)
    blocks.append(f"Scored on {scored.extent}")
    blocks.append(_settings_table(settings) if len(settings) else "The runs have the same settings.")
    frames = pd.concat(all_scores), pd.concat(all_differences), settings
    return Comparison(
        " ".join(verdicts), *frames, scored.points, scored.left_out, scored.origins, scored.warnings, blocks
    )


def _verdict(scores: pd.DataFrame, differences: pd.DataFrame, runs: list[str], metric: str) -> str:
    """Both frames are in the order of the ranks."""
    best, second = scores.index[:2]
    errors, label = scores[metric], ClassScores.criterion if metric == "log_loss" else _LABELS[metric]
    of_runs = differences[differences.index.isin(runs)]
    leads = of_runs[of_runs["metric"] == metric]
    figures = f"{format_number(errors[best])} against {format_number(errors[second])} for {second}"
    if errors[best] == errors[second]:
        sentences = [f"{best} and {second} have the same {label}: {format_number(errors[best])}."]
    else:
        sentences = [f"{best} has the lowest {label}: {figures}, {1 - errors[best] / errors[second]:.1%} less."]
        if leads["low"].isna().any():
            sentences.append("There is too little data to tell whether that is chance. Score more of it.")
        elif (leads["low"] > 0).all():
            sentences.append("Its lead is clear.")
        else:
            sentences.append(f"Its lead over {', '.join(leads.index[leads['low'] <= 0])} may be chance.")
    for name, other_metric in of_runs.loc[of_runs["high"] < 0, "metric"].items():
        sentences.append(f"But {name} has a clearly lower {_LABELS[other_metric]}.")
    baseline = scores.index[len(runs)]
    if errors[baseline] <= errors[best]:
        sentences.append(f"No run beats {baseline}, whose {label} is {format_number(errors[baseline])}.")
    return " ".join(sentences)


def _scores_table(scores: pd.DataFrame) -> list[list[str]]:
    def cell(metric: str, value: float) -> str:
        if np.isnan(value):
            return "-"
        return format_number(value) if metric in _LABELS else f"{value:.1%}"

    header = ["", *(_LABELS.get(metric, metric.replace("coverage_", "In ")) for metric in scores.columns)]
    return [header, *([name, *(cell(*item) for item in row.items())] for name, row in scores.iterrows())]


def _differences_table(differences: pd.DataFrame, metrics: list[str]) -> list[list[str]]:
    def signed(value: float) -> str:
        return ("+" if value > 0 else "") + format_number(float(f"{value:.3g}"))

    cells: dict[str, dict[str, str]] = {}
    for row in differences.itertuples():
        interval = "" if np.isnan(row.low) else f" ({signed(row.low)} to {signed(row.high)})"
        cells.setdefault(row.Index, {})[row.metric] = signed(row.difference) + interval
    header = ["", *(_LABELS[metric] for metric in metrics)]
    return [header, *([name, *(texts.get(metric, "-") for metric in metrics)] for name, texts in cells.items())]


def _settings_table(settings: pd.DataFrame) -> list[list[str]]:
    def cell(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _MAX_SETTING_LENGTH else "..." + text[-_MAX_SETTING_LENGTH:]

    return [["Setting", *settings.columns], *([key, *map(cell, row)] for key, row in settings.iterrows())]
