"""Samples the files of the main data, and guesses how they are arranged."""

from dataclasses import replace

from raypipe.errors import InputError, suggest
from raypipe.guessing.given import Given
from raypipe.guessing.sample import Sample, read_sample
from raypipe.guessing.structure import Structure, guess_structure
from raypipe.guessing.time_parts import find_clock_parts, find_parts_from_year, with_joined_time
from raypipe.job.values import as_list
from raypipe.sources.listing import DataFile


def inspect_data(files: list[DataFile], given: Given) -> tuple[Sample, Structure]:
    """Sample the files and guess their structure. A time in several columns becomes one column of the sample."""
    sample = _sample_with_given_columns(files, given)
    parts = as_list(given.data["time"]) if "time" in given.data else find_parts_from_year(sample)
    if len(parts) < 2:
        structure = guess_structure(sample, given.data, given.targets)
        if structure.time not in sample.frame or "time" in given.data or given.data.get("layout") == "table":
            return sample, structure
        parts = find_clock_parts(sample, str(structure.time), [*given.targets, *given.data.get("group_ids", [])])
        if not parts:
            return sample, structure
    sample, time = with_joined_time(sample, parts, given.reading.time_zone)
    return sample, replace(guess_structure(sample, given.data | {"time": time}, given.targets), time_parts=parts)


def _sample_with_given_columns(files: list[DataFile], given: Given) -> Sample:
    """Read the sample, and check that it has the columns that the user named."""
    names = [*given.targets, *given.data.get("group_ids", [])]
    if given.data.get("layout") != "rows":  # in that layout, the time is not a column of the files
        names += as_list(given.data.get("time"))
    sample = read_sample(files, given.reading, names, given.targets)
    for name in names:
        is_pattern = "*" in name or "?" in name
        if name not in sample.frame and not is_pattern:
            advice = suggest(name, sample.frame.columns, "usable columns")
            raise InputError(f"{files[0].location.shown()} has no usable column {name!r}. {advice}")
    return sample
