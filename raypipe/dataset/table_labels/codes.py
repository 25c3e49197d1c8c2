"""Turns a table's labels into numbers.

A label's code is its position in the vocabulary, as a float. A missing or unseen label is NaN, like a missing number.
The codes of the inputs follow the numeric features, and the code of a class is the target.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.job.data import DataSettings
from raypipe.job.labels import categorical_inputs, class_target
from raypipe.sources.canonical_rows import as_lists, lists_to_matrix
from raypipe.sources.findings import FindingKind, Findings


@dataclass(frozen=True)
class LabelCoder:
    """Encodes the labels of any rows by the vocabularies of the training rows, and counts those that have no code."""

    data: DataSettings  # with the numeric features listed by name
    vocabularies: dict[str, pa.Array]

    @property
    def class_count(self) -> int:
        """Count the classes. A target of numbers has none."""
        target = class_target(self.data)
        return len(self.vocabularies[target]) if target else 0

    def encode(self, rows: pa.Table, findings: Findings) -> pa.Table:
        """Return canonical rows with the codes in `features`, `targets` and `target`."""
        labels = {name: rows[f"label:{name}"].combine_chunks() for name in self.data.categoricals}
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        if categorical_inputs(self.data):
            numbers = [lists_to_matrix(rows["features"])] if self.data.features else []
            columns["features"] = as_lists(np.hstack([*numbers, self.input_codes(labels, findings)]))
        target = class_target(self.data)
        if target:
            codes = self._codes(target, labels[target], "row_of_unseen_class", findings).astype(np.float64)
            columns |= {"target": codes, "targets": as_lists(codes[:, None])}
        return pa.table(columns)

    def input_codes(self, labels: Mapping[str, pa.DictionaryArray], findings: Findings) -> np.ndarray:
        """Encode the categorical inputs, as [row, categorical]."""
        columns = []
        for name in categorical_inputs(self.data):
            findings.note("missing_label", labels[name].null_count, name)
            columns.append(self._codes(name, labels[name], "row_with_unseen_label", findings))
        return np.column_stack(columns)

    def has_unseen_input(self, encoded_rows: pa.Table) -> np.ndarray:
        """Mark the rows in which some input has a label, but no code."""
        is_given = [encoded_rows[f"label:{name}"].is_valid() for name in categorical_inputs(self.data)]
        if not is_given:
            return np.zeros(len(encoded_rows), bool)
        codes = lists_to_matrix(encoded_rows["features"])[:, -len(is_given) :]
        return np.asarray((np.isnan(codes) & np.column_stack(is_given)).any(axis=1))

    def class_weights(self, encoded_rows: pa.Table) -> np.ndarray:
        """Sum the rows' weights by class. Each row must have a class, if the target holds any."""
        if not self.class_count:
            return np.zeros(0)
        codes = encoded_rows["target"].to_numpy().astype(np.int64)
        return np.bincount(codes, encoded_rows["weight"].to_numpy(), self.class_count)

    def _codes(self, name: str, labels: pa.DictionaryArray, if_unseen: FindingKind, findings: Findings) -> np.ndarray:
        positions = pc.index_in(labels.dictionary, self.vocabularies[name]).take(labels.indices)
        if positions.null_count > labels.null_count:
            unseen = labels.filter(positions.is_null()).dictionary_decode().drop_null()
            findings.note(if_unseen, len(unseen), name, f"such as {pc.min(unseen).as_py()!r:.60}")
        return np.asarray(positions.to_numpy(zero_copy_only=False), np.float32)
