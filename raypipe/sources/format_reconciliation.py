"""Settles each file's column formats by comparing it with the other files, and with those a model was trained on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from pydantic import BaseModel

from raypipe.job.data import DecimalMark
from raypipe.sources.file_parts import Part
from raypipe.sources.file_survey import FileSurvey
from raypipe.sources.text import is_text, values_type


class LearnedFormats(BaseModel):
    """Records the formats of the training files. A forecast uses them where its few rows could be read in two ways."""

    decimal: DecimalMark | None = None
    time: str | None = None
    text_labels: list[str] = []  # the ids and categoricals that are text, even where they look like numbers
    joined: list["LearnedFormats"] = []  # those of the tables of data.join that have a time


def reconcile_formats(
    files: Sequence[FileSurvey], version: int, trained: LearnedFormats
) -> tuple[list[Part], dict[str, list[pa.DataType]], LearnedFormats]:
    """Choose label types and decimal marks so that a value is read alike in all files.

    Return each file's part, the types that each label column then has, and the formats that these files show.
    """
    label_types = _collect_label_types(files, trained)
    text_labels = [name for name, types in label_types.items() if any(map(is_text, types))]
    booleans_as_integers = set()
    for name, types in label_types.items():
        mixes_booleans = pa.bool_() in types and len(types) > 1 and name not in text_labels
        if mixes_booleans and version > 1:
            booleans_as_integers.add(name)
            label_types[name] = types - {pa.bool_()}

    # A file's likely mark follows from its delimiter, so this groups the files that have similar delimiters.
    marks_by_likely_mark: dict[DecimalMark | None, set[DecimalMark]] = defaultdict(set)
    for file in files:
        marks_by_likely_mark[file.part.column_formats.decimal] |= file.decimal_marks

    parts = []
    for file in files:
        own = file.part.column_formats
        marks = file.decimal_marks or marks_by_likely_mark[own.decimal]
        fallback_mark = trained.decimal or own.decimal
        settled = replace(
            own,
            label_types={
                name: pa.string() if name in text_labels else _settle_label_type(dtype, label_types[name])
                for name, dtype in own.label_types.items()
            },
            decimal=_single_mark(marks) if marks else fallback_mark,
            booleans_as_integers=frozenset(booleans_as_integers),
        )
        parts.append(replace(file.part, column_formats=settled))

    all_marks = {mark for file in files for mark in file.decimal_marks}
    learned = LearnedFormats(decimal=_single_mark(all_marks), text_labels=text_labels)
    return parts, {name: list(types) for name, types in label_types.items()}, learned


def _collect_label_types(files: Sequence[FileSurvey], trained: LearnedFormats) -> dict[str, set[pa.DataType]]:
    """Return the types that each label column has in the files. One that shows no type anywhere is text."""
    label_types: dict[str, set[pa.DataType]] = defaultdict(set)
    for file in files:
        for name, dtype in file.label_types.items():
            is_text_as_trained = name in trained.text_labels and name in file.part.column_formats.label_types
            label_types[name].add(pa.string() if is_text_as_trained else dtype)
    return {name: (types - {pa.null()}) or {pa.string()} for name, types in label_types.items()}


def _settle_label_type(own: pa.DataType, types_in_all_files: set[pa.DataType]) -> pa.DataType:
    """Return a file's own type for a label column, or one of the other files' if its first rows show none."""
    if own != pa.null():
        return own
    dtype = min(map(values_type, types_in_all_files), key=str)
    return pa.int64() if pa.types.is_integer(dtype) and dtype != pa.uint64() else dtype


def _single_mark(marks: set[DecimalMark]) -> DecimalMark | None:
    return next(iter(marks)) if len(marks) == 1 else None
