"""Describes what the fit stage learns of some series, whether they are short or long."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypipe.dataset.data_report import MAX_EXAMPLE_SERIES, DataReport
from raypipe.dataset.encoders import EncoderSummary
from raypipe.dataset.gaps import ObservedSpans
from raypipe.dataset.series import Labels, format_series_key
from raypipe.dataset.split import SPLITS, Cutoffs, Segments
from raypipe.dataset.target.scaling import with_scales
from raypipe.dataset.target.summary import TargetSummary
from raypipe.sources.findings import Findings


@dataclass(frozen=True)
class FitResult:
    """Carries what a task of the fit stage learned of some series to the driver, which merges all results."""

    summaries: list[EncoderSummary]
    series: pa.Table  # see `build_series_table`
    report: DataReport
    distances: Counter[int]  # see `ObservedSpans.count_distances`
    targets: list[TargetSummary]  # one for each target, or none for a long series without any value
    static_labels: dict[str, Labels]  # each is [series]


def build_series_table(
    keys: pa.Table, scales: np.ndarray, last_trained: np.ndarray, last_observed: np.ndarray
) -> pa.Table:
    """Build these series' rows of `Cache.series_file`.

    `scales` is [series, (centre, scale)]. It is NaN for a series that has none of its own, which is stored as null.
    """
    table = with_scales(keys, scales).append_column("last_trained", pa.array(last_trained))
    return table.append_column("last_observed", pa.array(last_observed))


def describe_series(
    keys: pa.Table,
    rows: int,
    time_steps: int,
    spans: ObservedSpans,
    cutoffs: Cutoffs,
    segments: Segments,
    repairs: Counter[str],
    unfilled: Counter[str],
) -> DataReport:
    """Count the windows and the repairs of these series for the user's report."""
    training_lengths = np.minimum(spans.stop, cutoffs.training_stop[spans.series]) - spans.start
    fields: dict[str, object] = {
        "rows": rows,
        "series": len(keys),
        "time_steps": time_steps,
        "longest_training_run": int(training_lengths.max(initial=0)),
        "splits_at_gaps": len(spans.series) - len(np.unique(spans.series)),
        "missing_values": unfilled.total(),
        "findings": Findings.counting("missing_value", unfilled),
        **repairs,
    }
    for split in SPLITS:
        counts = segments.origins[split].count
        without_windows = np.setdiff1d(np.arange(len(keys)), segments.series[counts > 0])
        examples = [format_series_key(keys, series) for series in without_windows[:MAX_EXAMPLE_SERIES]]
        fields[f"{split}_windows"] = int(counts.sum())
        fields[f"series_without_{split}_windows"] = len(without_windows)
        fields[f"examples_without_{split}_windows"] = examples
    return DataReport.model_validate(fields)
