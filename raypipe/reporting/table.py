"""Prepares what the report shows for the evaluation of a table."""

from typing import Any

import pandas as pd
import pyarrow as pa

from raypipe.evaluation.table_result import ClassScores, OneClassScores, TableEvaluation, TargetScores
from raypipe.reporting.charts import MAX_SHOWN_INPUTS, MAX_SHOWN_VALUES
from raypipe.storage.run_folder import IMPORTANCES, RunFolder
from raypipe.storage.spreadsheet_csv import original_text


def table_content(folder: RunFolder, evaluation: TableEvaluation) -> dict[str, Any]:
    """Collect the variables that the template table.html needs."""
    return {
        "classes": _largest_classes(evaluation),
        "by_value": {target: _worst_values(evaluation, target) for target in evaluation.targets},
        "importances": _importances(folder),
        "attention": [],
    }


def _largest_classes(evaluation: TableEvaluation) -> list[tuple[str, OneClassScores]]:
    """List a classifier's classes with their scores, the most frequent first."""
    classes = [
        each
        for _, scores in evaluation.all_scores
        if isinstance(scores, ClassScores)
        for each in scores.classes.items()
    ]
    return sorted(classes, key=lambda each: -each[1].share)[:MAX_SHOWN_VALUES]


def _worst_values(evaluation: TableEvaluation, target: str) -> list[tuple[str, TargetScores | ClassScores]]:
    """List the values of `--by` that add most to the model's loss for this target, the worst first."""
    by_value = {value: by_target[target] for value, by_target in evaluation.by_value.items() if target in by_target}
    worst_first = sorted(by_value, key=lambda value: -by_value[value].total_loss)
    return [(value, by_value[value]) for value in worst_first[:MAX_SHOWN_VALUES]]


def _importances(folder: RunFolder) -> dict[str, list[tuple[str, float]]]:
    """List the features with the largest shares of the gain of all splits, if training recorded the gains."""
    file = folder.root / IMPORTANCES
    if not file.exists():
        return {}
    rows = pd.read_csv(pa.BufferReader(file.read()), dtype={"feature": str}, keep_default_na=False)
    gains = rows.set_index("feature")["total_gain"].rename(index=original_text)
    if not gains.sum():
        return {}
    shares = gains / gains.sum()
    return {"Features": list(shares.nlargest(MAX_SHOWN_INPUTS).items())}
