"""Finds ids that differ only in white space, which look alike but are not the same series."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.sources.text.labels import WHITE_SPACE, trim_labels

IdValues = Mapping[str, pa.Array | pa.ChunkedArray]  # by group id


def id_values(keys: pa.Table) -> IdValues:
    """Take the ids from the keys of some series."""
    return {name.removeprefix("label:"): keys[name] for name in keys.column_names if name.startswith("label:")}


def white_space_warnings(ids: IdValues, others: Sequence[IdValues] = ()) -> list[str]:
    """Warn once for each id that has a value whose twin is among its own, or among those of the other tables."""
    warnings = []
    for name, column in ids.items():
        own_values = pc.unique(column)
        other_values = [pc.unique(other[name]) for other in others if name in other]
        values = pc.unique(pa.concat_arrays([own_values, *other_values]))  # its own come first
        spellings = pa.table({"value": values, "bare": pc.replace_substring_regex(values, WHITE_SPACE, "")})
        if len(pc.unique(spellings["bare"])) == len(values):
            continue
        groups = spellings.group_by("bare", use_threads=False).aggregate([("value", "list")])["value_list"]
        groups = groups.filter(pc.greater(pc.list_value_length(groups), 1))
        groups = groups.filter(pc.is_in(pc.list_element(groups, 0), own_values)).to_pylist()
        if not groups:
            continue
        first, second, *_ = min(map(sorted, groups))
        can_trim = len(pc.unique(trim_labels(pa.array([first, second])))) == 1
        fix = "set data.trim_ids=true" if can_trim else "spell them alike in the files"
        more = f", as do {len(groups) - 1:,} more of its values" if len(groups) > 1 else ""
        warnings.append(
            f"In {name!r}, {first!r} and {second!r} differ only in white space{more}, and count as different ids. If "
            f"they are one, {fix}"
        )
    return warnings
