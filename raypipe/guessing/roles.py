"""Guesses the target, and the role of each other column. It never takes a column to be known in the future."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from raypipe.errors import InputError
from raypipe.guessing.clues import TARGET_WORDS, find_likeliest_name, has_dates, has_only_integers, strip_number
from raypipe.guessing.given import Given
from raypipe.guessing.labels import find_label_columns, find_named_classes, holds_classes
from raypipe.guessing.sample import Sample
from raypipe.guessing.structure import Structure

_MAX_CATEGORIES = 1000  # a column that varies in time and has more distinct values is free text
_MAX_COLUMNS_SHOWN = 30


@dataclass(frozen=True)
class RoleGuesses:
    """Holds the columns that got a role, and those that got none."""

    settings: dict[str, Any] = field(default_factory=dict)  # under `data`
    left_out: dict[str, list[str]] = field(default_factory=dict)  # by the reason, as the job's comments give it

    def add(self, role: str, name: str) -> None:
        """Add a column to the list of a role, such as static_reals."""
        self.settings.setdefault(role, []).append(name)

    def leave_out(self, reason: str, *names: str) -> None:
        """Record why these columns get no role."""
        if names:
            self.left_out.setdefault(reason, []).extend(names)


def guess_roles(sample: Sample, structure: Structure, given: Given) -> RoleGuesses:
    """Give a role to each column that has none yet."""
    targets = given.targets
    taken = {structure.time, *structure.ids, *targets, *structure.step_columns}
    unassigned = [name for name in sample.frame if name not in taken]
    numeric_columns = set(sample.numeric_columns())
    quantities = [name for name in unassigned if name in numeric_columns]
    if not (quantities or targets or structure.step_columns):
        shown = ", ".join(list(sample.frame)[:_MAX_COLUMNS_SHOWN]) or "none"
        raise InputError(f"No column has numbers to forecast. The columns are: {shown}.")

    roles = RoleGuesses()
    roles.leave_out("they are nested, repeated or no text", *sample.unusable_columns)
    labels = find_label_columns(sample, unassigned, given) if structure.layout == "table" else []
    if structure.layout in ("wide", "table"):
        reason = (
            "they are no numbers" if structure.layout == "wide" else "they are neither numbers nor chosen as labels"
        )
        roles.leave_out(reason, *(name for name in unassigned if name not in numeric_columns and name not in labels))
    if structure.layout == "wide":
        if roles.left_out and not targets:  # without a list of targets, every column would be a series
            roles.settings["target"] = quantities
        return roles

    if structure.layout != "rows" and not targets:
        target = _guess_target(sample.frame, structure, quantities, labels)
        roles.settings["target"] = target
        unassigned.remove(target)
        targets = [target]
    if structure.layout == "table":
        _add_table_roles(roles, unassigned, numeric_columns, labels)
        if len(targets) == 1 and holds_classes(sample, targets[0], given):
            roles.add("categoricals", targets[0])
    else:
        _add_series_roles(roles, unassigned, sample, structure.ids, targets)
    if structure.layout == "rows" and roles.left_out:
        roles.settings["target"] = _name_step_columns(sample.frame, structure)
    return roles


def _guess_target(frame: pd.DataFrame, structure: Structure, quantities: list[str], labels: list[str]) -> str:
    """Choose by name. Failing that, take a table's last column, or the first column of a series that has fractions."""
    ids = structure.ids if structure.layout == "long" else []
    candidates = [name for name in quantities if _varies_in_time(frame, name, ids)] or quantities
    named_like_a_target = find_likeliest_name(candidates, TARGET_WORDS)
    if not named_like_a_target or not find_named_classes([named_like_a_target]):
        named_like_a_target = find_named_classes(labels) or named_like_a_target
    if named_like_a_target:
        return named_like_a_target
    if structure.layout == "table":
        return candidates[-1]
    return next((name for name in candidates if not has_only_integers(frame[name])), candidates[0])


def _add_series_roles(
    roles: RoleGuesses, unassigned: list[str], sample: Sample, ids: list[str], targets: list[str]
) -> None:
    """Make each column static or time-varying, and real or categorical, or else leave it out."""
    frame = sample.frame
    numeric_columns = set(sample.numeric_columns())
    for name in ids:
        if frame[name].nunique() > 1:
            roles.add("static_categoricals", name)
    series_count = frame.groupby(ids, dropna=False).ngroups if ids else 1
    target_columns = [name for name in targets if name in frame]
    if target_columns:
        frame = frame.dropna(subset=target_columns[:1])  # rows without a target are not trained on

    for name in unassigned:
        column = frame[name]
        is_numeric = name in numeric_columns
        value_count = column.nunique()
        varies = _varies_in_time(frame, name, ids, counts_missing=not is_numeric)
        # For a category, a missing value counts as a second value. A sample cannot show that a column is constant.
        is_constant = value_count == 1 and (is_numeric or column.notna().all()) and sample.is_whole
        has_value_per_series = not varies and value_count == series_count and series_count > 2
        if value_count == 0 or is_constant:
            roles.leave_out("they are constant or empty", name)
        elif has_dates(column):
            roles.leave_out("they are other times", name)
        elif has_value_per_series and _may_be_an_id(column):
            roles.leave_out("they are other ids", name)
        elif is_numeric:
            is_static = not varies and (sample.is_whole or value_count > 1)
            roles.add("static_reals" if is_static else "time_varying_unknown_reals", name)
        elif varies and value_count > _MAX_CATEGORIES:
            roles.leave_out("they are free text", name)
        else:
            roles.add("time_varying_unknown_categoricals" if varies else "static_categoricals", name)


def _add_table_roles(roles: RoleGuesses, unassigned: list[str], numeric_columns: set[str], labels: list[str]) -> None:
    """Make the numbers and the labels inputs, except a weight, and those that are named like the guessed target."""
    target_prefix = strip_number(roles.settings.get("target", ""))
    if target_prefix:
        other_targets = [name for name in unassigned if strip_number(name) == target_prefix]
        roles.leave_out("they may be other targets", *other_targets)
    weight = next((name for name in unassigned if name.lower() == "weight" and name in numeric_columns), None)
    if weight:
        roles.settings["weight"] = weight
    not_features = {weight}.union(*roles.left_out.values())
    features = [name for name in unassigned if name not in not_features]
    if not features:
        raise InputError(
            "No time column was found, and a table needs a feature beside its target. Add data.time=COLUMN, "
            "or data.layout=wide if each column is a series."
        )
    # A job without `features` would take all other columns, so one that has only labels lists those.
    roles.settings["features"] = [name for name in features if name not in labels] or features
    roles.settings["categoricals"] = [name for name in features if name in labels]


def _name_step_columns(frame: pd.DataFrame, structure: Structure) -> str | list[str]:
    """Write the step columns as a pattern such as d_* if it matches no other column, or else as a list."""
    prefix = strip_number(structure.step_columns[0])
    matching = [name for name in frame if name.startswith(prefix) and name not in structure.ids]
    return f"{prefix}*" if matching == structure.step_columns else structure.step_columns


def _may_be_an_id(column: pd.Series) -> bool:
    """Tell whether a column has text, or integers that count up from 0 or 1."""
    if not pd.api.types.is_numeric_dtype(column):
        return True
    return bool(has_only_integers(column) and column.min() >= 0 and column.max() <= column.nunique())


def _varies_in_time(frame: pd.DataFrame, name: str, ids: list[str], counts_missing: bool = False) -> bool:
    """Tell whether a column has several values within some series. A label that is empty between events does."""
    by_series = frame.groupby(ids, dropna=False)[name] if ids else frame[name]
    max_values_per_series = np.max(by_series.nunique(dropna=not counts_missing))
    return bool(max_values_per_series > 1)
