from typing import Annotated

import pytest

from raypipe import Job
from raypipe.dataset.cache_key import cache_key
from raypipe.job.section import Affects
from raypipe.job.window import WindowSettings
from raypipe.sources.listing import stamp_of

WINDOW = {"max_encoder_length": 8, "max_prediction_length": 2}
SERIES = {"path": "x", "time": "t", "target": "y"}
EVERY_OPTION = {
    "group_ids": ["id"],
    "header_line": 2,
    "max_gap": 3,
    "decimal": ",",
    "time_zone": "UTC",
    "null_ids": "drop",
    "encoding": "cp1250",
    "delimiter": ";",
    "missing_values": ["?"],
    "time_format": "day_first",
    "snap_times": "down",
    "frequency": "D",
    "static_path": "s",
    "static_keys": {"id": "k"},
    "filters": {"b": [1], "a": {"min": 0}},
}
TABLE = {"path": "x", "layout": "table", "target": ["y", "z"], "features": "f*", "fill_value": 0}


def key_of(job):
    return cache_key(job, stamp_of([]), job.data.reading_version)


@pytest.mark.parametrize(
    ("settings", "released"),
    [
        ({"data": SERIES, "window": WINDOW}, "098546c87f3419a50d53"),
        ({"data": SERIES | {"reading_version": 1}, "window": WINDOW}, "d57737ac36c0795f3e7a"),
        (
            {"data": SERIES | EVERY_OPTION, "window": WINDOW | {"stride": 2}, "validation": {"align": "series"}},
            "0b90e0eae67b89cfe3b5",
        ),
        ({"data": {"path": "x", "layout": "wide"}, "window": WINDOW}, "c4df346d055d5c6e3ed9"),
        ({"data": TABLE, "validation": {"fraction": 0.2}}, "ac4254d06f4ed5700573"),
    ],
)
def test_the_keys_are_those_of_commit_7677553(settings, released):
    versions = {"reading_version": 2, "target_version": 1}
    assert key_of(Job(**settings | {"data": versions | settings["data"]})) == released


def test_a_new_setting_counts_once_it_is_set_and_only_if_it_affects_the_cache():
    class Later(WindowSettings):
        lag: int = 0
        gap: int = 0
        note: Annotated[str, Affects.NOTHING] = ""

    class Reordered(WindowSettings):
        gap: int = 0
        lag: int = 0

    def key(section, **values):
        return key_of(job.model_copy(update={"window": section(**WINDOW, **values)}))

    job = Job(data=SERIES, window=WINDOW)
    assert key(Later) == key(Later, note="other") == key_of(job) != key(Later, lag=1)
    assert key(Later, lag=1, gap=2) == key(Reordered, lag=1, gap=2) != key(Later, lag=2, gap=1)
