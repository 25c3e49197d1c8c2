"""Guessing the target and each other column's role. None is ever taken to be known in the future."""

from collections import defaultdict
from typing import Any

import pandas as pd

from raypipe.errors import InputError
from raypipe.guessing.sample import Sample
from raypipe.guessing.shape import Shape, has_dates, is_whole, likely_target

_MOST_CATEGORIES = 1000  # of a column that varies in time; more is free text


def guess_roles(sample: Sample, shape: Shape, targets: list[str]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Settings under `data`, and the columns left out, by the reason."""
    frame, numbers = sample.frame, set(sample.numbers())
    free = [name for name in frame if name not in {shape.time, *shape.ids, *targets}.union(shape.steps)]
    quantities = [name for name in free if name in numbers]
    left_out = defaultdict(list, {"they are nested, repeated or no text": sample.unusable})
    if not (quantities or targets or shape.steps):
        raise InputError(
            f"No column has numbers to forecast. The columns are: {', '.join(list(frame)[:30]) or 'none'}."
        )
    if shape.layout == "wide":
        left_out["they are no numbers"] = [name for name in free if name not in numbers]
        return {"target": quantities} if any(left_out.values()) and not targets else {}, left_out

    roles: dict[str, Any] = defaultdict(list)
    if shape.layout != "rows" and not targets:
        within = shape.ids if shape.layout == "long" else []
        varying = [name for name in quantities if _varies(frame, name, within)] or quantities
        first = next((name for name in varying if not is_whole(frame[name])), varying[0])
        roles["target"] = likely_target(varying) or (varying[-1] if shape.layout == "table" else first)
        free.remove(roles["target"])
    if shape.layout == "table":
        return _table_roles(free, numbers, roles, left_out)
    roles["static_categoricals"] = [name for name in shape.ids if frame[name].nunique() > 1]
    series = frame.groupby(shape.ids, dropna=False).ngroups if shape.ids else 1
    if target := [name for name in [*targets, roles.get("target")] if name in frame][:1]:
        frame = frame.dropna(subset=target)  # other rows are not trained on
    for name in free:
        count, varies = frame[name].nunique(), _varies(frame, name, shape.ids)
        if count <= (name in numbers or frame[name].notna().all()) and (sample.is_whole or not count):
            left_out["they are constant or empty"].append(name)
        elif has_dates(frame[name]):
            left_out["they are other times"].append(name)
        elif not varies and count == series > 2 and _is_a_numbering(frame[name]):
            left_out["they are other ids"].append(name)
        elif name in numbers:
            is_static = not varies and (sample.is_whole or count > 1)
            roles["static_reals" if is_static else "time_varying_unknown_reals"].append(name)
        elif varies and count > _MOST_CATEGORIES:
            left_out["they are free text"].append(name)
        else:
            roles["time_varying_unknown_categoricals" if varies else "static_categoricals"].append(name)
    if shape.layout == "rows" and any(left_out.values()):
        prefix = shape.steps[0].rstrip("0123456789")
        is_prefixed = [name for name in frame if name.startswith(prefix) and name not in shape.ids] == shape.steps
        roles["target"] = f"{prefix}*" if is_prefixed else shape.steps
    return {key: value for key, value in roles.items() if value}, left_out


def _is_a_numbering(column: pd.Series) -> bool:
    is_number = pd.api.types.is_numeric_dtype(column)
    return not is_number or (is_whole(column) and column.min() >= 0 and column.max() <= column.nunique())


def _varies(frame: pd.DataFrame, name: str, ids: list[str]) -> bool:
    return bool((frame.groupby(ids, dropna=False)[name].nunique().max() if ids else frame[name].nunique()) > 1)


def _table_roles(
    free: list[str], numbers: set[str], roles: dict[str, Any], left_out: dict[str, list[str]]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    left_out["they are no numbers"] = [name for name in free if name not in numbers]
    if family := str(roles.get("target", "")).rstrip("0123456789"):
        left_out["they may be other targets"] = [name for name in free if name.rstrip("0123456789") == family]
    if weight := next((name for name in free if name.lower() == "weight" and name in numbers), None):
        roles["weight"] = weight
    unused = {weight}.union(*left_out.values())
    if not (features := [name for name in free if name not in unused]):
        raise InputError(
            "No time column was found, and a table needs a numeric feature beside its target. Add data.time=COLUMN, "
            "or data.layout=wide if each column is a series."
        )
    return {**roles, "features": features}, left_out
