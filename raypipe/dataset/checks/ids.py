"""Finds ids that differ only in white space, which look alike but make series of their own."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text.labels import WHITE_SPACE, trim_labels


def white_space_warnings(keys: pa.Table, group_ids: Sequence[str], new_keys: pa.Table | None = None) -> list[str]:
    """Warn once for each id that has such values. With `new_keys`, one of the values must be among those."""
    warnings = []
    for name in group_ids:
        new_values = pc.unique((keys if new_keys is None else new_keys)[f"label:{name}"])
        values = pc.unique(pa.concat_arrays([new_values, pc.unique(keys[f"label:{name}"])]))  # the new ones first
        spellings = pa.table({"value": values, "bare": pc.replace_substring_regex(values, WHITE_SPACE, "")})
        if len(pc.unique(spellings["bare"])) == len(values):
            continue
        groups = spellings.group_by("bare", use_threads=False).aggregate([("value", "list")])["value_list"]
        groups = groups.filter(pc.greater(pc.list_value_length(groups), 1))
        groups = groups.filter(pc.is_in(pc.list_element(groups, 0), new_values)).to_pylist()
        if not groups:
            continue
        first, second, *_ = min(map(sorted, groups))
        can_trim = len(pc.unique(trim_labels(pa.array([first, second])))) == 1
        fix = "set data.trim_ids=true" if can_trim else "spell them alike in the files"
        others = f", as do {len(groups) - 1:,} more of its values" if len(groups) > 1 else ""
        warnings.append(
            f"In {name!r}, {first!r} and {second!r} differ only in white space{others}. They are different series. If "
            f"they are one, {fix}"
        )
    return warnings
