"""Names a cache by a hash of the files' versions and of the settings that shape the blocks."""

import hashlib
import json
from typing import Any

from raypipe.dataset.inheritance import inherited_encoders
from raypipe.job import Job
from raypipe.job.section import Affects, Section

CACHE_VERSION = 1  # of the layout of blocks
CACHE_KEY_LENGTH = 20  # in hexadecimal digits

# Stored caches were hashed with these keys in this order, so these lists never change. A new setting needs no entry:
# it counts once it differs from its default, wherever its field stands.
_ALWAYS_HASHED = {
    "data": (
        *("layout", "time", "frequency", "target", "weight", "group_ids", "static_categoricals", "static_reals"),
        *("time_varying_known_categoricals", "time_varying_known_reals"),
        *("time_varying_unknown_categoricals", "time_varying_unknown_reals"),
        *("calendar", "normalize", "transformation", "gaps", "duplicates", "start", "end", "filters"),
    ),
    "window": ("max_encoder_length", "min_encoder_length", "max_prediction_length", "stride"),
    "validation": ("length", "start"),
}
_ALSO_FOR_SERIES = {"validation": ("align",)}
_ALSO_FOR_TABLES = {"data": ("features", "fill_value"), "validation": ("fraction",)}
_HASHED_NEXT_IF_SET = (
    *("max_gap", "null_ids", "snap_times", "static_keys", "time_format", "time_zone"),
    *("missing_values", "decimal", "encoding", "delimiter", "header_line"),
)

# The stamp covers a table's version and the files of the other tables, and `cache_key` adds the rules' versions itself.
_HASHED_ELSEWHERE = ("version", "static_path", "calendar_path", "reading_version", "target_version")


def cache_key(job: Job, stamp: str, reading_version: int) -> str:
    """Return the folder name of the cache for the files with this stamp, when read by this version's rules."""
    layout_keys = _ALSO_FOR_TABLES if job.data.layout == "table" else _ALSO_FOR_SERIES
    identity: list[Any] = [CACHE_VERSION, stamp]
    for section_name, common_keys in _ALWAYS_HASHED.items():
        always_hashed = (*common_keys, *layout_keys.get(section_name, ()))
        identity.append(_settings_to_hash(getattr(job, section_name), always_hashed))
    if reading_version > 1:
        identity.append(reading_version)
    if job.data.target_version > 1 and job.data.layout != "table":
        identity.append({"target_version": job.data.target_version, "derived": job.model.takes_derived_inputs})
    inherited = inherited_encoders(job)
    if inherited:
        identity.append(inherited.to_json().decode())
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:CACHE_KEY_LENGTH]


def _settings_to_hash(section: Section, always_hashed: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings of one section that count for the key, in the order in which they are hashed."""
    values = section.model_dump()
    for table in values.get("join", []):
        del table["path"]  # the stamp covers its files, and a path may hold credentials
    fields = type(section).model_fields
    optional = set(section.keys_marked(Affects.CACHE, Affects.READING)) - {*always_hashed, *_HASHED_ELSEWHERE}
    changed = {key for key in optional if values[key] != fields[key].default}
    hashed_next = [key for key in _HASHED_NEXT_IF_SET if key in changed]
    hashed_last = sorted(changed.difference(hashed_next))
    return {key: values[key] for key in (*always_hashed, *hashed_next, *hashed_last)}
