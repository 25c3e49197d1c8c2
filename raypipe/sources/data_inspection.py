"""Inspects the files of `data.path` as a whole, to decide what is to be read of each, and how."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa

from raypipe.errors import InputError, suggest
from raypipe.job.data import SERIES_ID, DataSettings
from raypipe.job.labels import categorical_inputs
from raypipe.job.reading import with_weekday
from raypipe.sources.columns import (
    expand_patterns,
    is_pattern,
    made_columns,
    missing_column_error,
    numeric_partition_columns,
    stored_roles,
)
from raypipe.sources.file_parts import Part
from raypipe.sources.file_search import find_files
from raypipe.sources.filters import Selection
from raypipe.sources.findings import Findings
from raypipe.sources.format_reconciliation import LearnedFormats, reconcile_formats
from raypipe.sources.formats import CsvHints
from raypipe.sources.id_types import common_type
from raypipe.sources.lakehouse.snapshot import Version
from raypipe.sources.layout_survey import LayoutSurvey, LayoutSurveyor
from raypipe.sources.layouts import wide_layout
from raypipe.sources.listing import DataFile, FileListing, Listing
from raypipe.sources.partitions import Partition, find_partitions
from raypipe.sources.reader import Reader
from raypipe.sources.side_tables import SideTable
from raypipe.sources.source import Source, no_rows_pass_error
from raypipe.sources.text import values_type
from raypipe.sources.time_survey import (
    TimedPart,
    are_times_naive,
    clock_of,
    common_time_type,
    find_time_parser,
    time_field,
)
from raypipe.sources.times.choice import decide_time_parser
from raypipe.sources.times.parser import TimeParser, TimeSample
from raypipe.storage.location import Location

_TRIAL_ROWS = 1024
_THREADS_FOR_REMOTE_FILES = 16


@dataclass(frozen=True)
class OtherTables:
    """Tells the inspection of the data what lies in other tables."""

    static: list[SideTable] = field(default_factory=list)
    joined_columns: Collection[str] = ()
    files: list[DataFile] = field(default_factory=list)  # of all other tables, in the order of `data.side_paths`
    findings: Findings = field(default_factory=Findings)


def open_listings(
    paths: list[str],
    side_files: list[DataFile],
    ignored: Sequence[Location],
    findings: Findings | None = None,
    version: Version | None = None,
    filtered_columns: Collection[str] = (),
) -> list[Listing]:
    """Return the listing of `data.path`, and then that of the side tables, whose files are no part of the data."""
    ignored = [*ignored, *(file.named_by for file in side_files)]
    files = find_files(paths, ignored, findings, version=version, filtered_columns=filtered_columns)
    return [FileListing(files), FileListing(side_files)]


def inspect_files(
    data: DataSettings,
    selection: Selection,
    ignored: Sequence[Location] = (),
    trained: LearnedFormats | None = None,
    optional_columns: Collection[str] = (),
    others: OtherTables | None = None,
    listing: Listing | None = None,
) -> Source:
    """Find the files of `data.path`, check them against the job, and plan how to read the selected rows.

    `trained` holds the formats of a model's training files, which decide where these files could be read in two ways.
    Any other column of the job than the `optional_columns` must be in some file. A `listing` takes the place of
    `data.path`.
    """
    trained = trained or LearnedFormats()
    others = others or OtherTables()
    findings = Findings() + others.findings

    # List the files, and survey each by itself.
    if listing is None and not data.paths:
        raise InputError("The job has no data.path. Add it, or in Python pass a data frame as data=.")
    filtered = {condition.column for condition in selection.conditions}
    listings = (
        [listing] if listing else open_listings(data.paths, others.files, ignored, findings, data.version, filtered)
    )
    files = listings[0].files
    partitions = find_partitions(files, stored_roles(data), numeric_partition_columns(data))
    partition_times = _partition_times(data, files, partitions)
    surveyor = LayoutSurveyor.of(data, selection, decide_time_parser(data, partition_times, (), trained.time))
    surveys = _survey_files(surveyor, files, partitions, findings)
    first_columns = surveys[0].file.first_columns

    # Settle the columns and their formats across the files.
    if data.layout == "table":
        data = data.model_copy(update={"features": _resolve_features(data, surveys)})
    parts, label_types, formats = reconcile_formats([survey.file for survey in surveys], data.reading_version, trained)
    parts = _number_parts(parts, surveys, set(data.features))
    _check_absent_columns(data, parts, others, first_columns, optional_columns, findings)
    timed_parts = [(part, survey.file.time_type or pa.string()) for part, survey in zip(parts, surveys, strict=True)]
    time_parser = _choose_time_parser(data, surveyor.hints, timed_parts, partition_times, trained)
    formats.time = time_parser.time_format
    time_type = common_time_type(time_parser, timed_parts)
    _require_dates_for_calendar(data, time_type)
    id_types = _choose_id_types(data, label_types, time_field(time_parser, timed_parts, time_type))
    selection = selection.with_unpacked_times(time_parser)
    is_naive = are_times_naive(time_parser, timed_parts)
    reader = Reader(data, selection, surveyor.hints, time_parser, id_types, others.static, is_naive)
    _try_text_numbers(reader, parts, surveys)

    # Keep what there is to read.
    parts = [survey.prune_row_groups(part, reader, findings) for part, survey in zip(parts, surveys, strict=True)]
    parts = [part for part in parts if part.row_groups]
    if not parts:
        raise no_rows_pass_error()
    _note_unusual_formats(parts, reader, findings)
    if data.is_melted:
        parts = wide_layout.assign_series_ids(parts, data, first_columns, findings)
    return Source(
        reader,
        listings,
        parts,
        clock_of(time_type),
        findings,
        formats,
        is_counted=all(survey.file.is_counted for survey in surveys),
        label_types={name: common_type(types) for name, types in label_types.items()},
        earliest_version=_earliest_version(data, time_parser, label_types, parts[0]),
    )


def _partition_times(data: DataSettings, files: list[DataFile], partitions: list[Partition]) -> list[TimeSample]:
    """Return the times in the names of folders as one sample, if they still have to be parsed."""
    file_numbers = [number for number, partition in enumerate(partitions) if data.time_name in partition]
    times = [partitions[number][data.time_column] for number in file_numbers]
    if not times or pa.types.is_temporal(times[0].type):
        return []
    return [(files[file_numbers[0]].location.shown(), pa.array(times))]


def _survey_files(
    surveyor: LayoutSurveyor, files: list[DataFile], partitions: list[Partition], findings: Findings
) -> list[LayoutSurvey]:
    """Return the surveys of the files that have rows to read. There must be at least one.

    The first such file is surveyed before the others, since their column names are matched to its own.
    """
    results = []
    for file, partition in zip(files, partitions, strict=True):
        result = surveyor.survey(file, partition)
        results.append(result)
        if isinstance(result, LayoutSurvey):
            surveyor = surveyor.with_names_from(result)
            break
    done = len(results)
    with ThreadPoolExecutor(1 if files[0].location.is_local else _THREADS_FOR_REMOTE_FILES) as pool:
        results += pool.map(surveyor.survey, files[done:], partitions[done:])

    surveys = []
    for file, result in zip(files, results, strict=True):
        if isinstance(result, LayoutSurvey):
            surveys.append(result)
        else:
            findings.note(result, example=file.location.name if result == "empty_file" else "")
    if surveys:
        return surveys
    if findings.columns("filtered_file"):
        raise no_rows_pass_error()
    raise InputError(f"The files at {files[0].location.parent.shown()} have no rows. Check data.path.")


def _resolve_features(data: DataSettings, surveys: list[LayoutSurvey]) -> list[str]:
    """List a table's numeric features by name. Each pattern must match a column of some file."""
    available = {name for survey in surveys for name in survey.features}.union(categorical_inputs(data))
    first_file = surveys[0].file
    for pattern in data.features or ["*"]:
        if is_pattern(pattern, available) and not expand_patterns([pattern], available):
            advice = suggest(pattern, first_file.first_columns, "columns there")
            origin = first_file.part.location.shown()
            raise InputError(f"No free column of {origin} matches {pattern!r}, for data.features. {advice}")
    return [name for name in expand_patterns(data.features, available) if name not in data.categoricals]


def _number_parts(parts: list[Part], surveys: list[LayoutSurvey], features: set[str]) -> list[Part]:
    """Give each part its number, and mark the features that its file lacks as absent."""
    numbered = []
    for number, (part, survey) in enumerate(zip(parts, surveys, strict=True)):
        numbered.append(replace(part, number=number, absent=part.absent | features.difference(survey.features)))
    return numbered


def _check_absent_columns(
    data: DataSettings,
    parts: list[Part],
    others: OtherTables,
    first_columns: Sequence[str],
    optional_columns: Collection[str],
    findings: Findings,
) -> None:
    """Refuse an input or target that all files lack, and note those that only some files lack."""
    from_side_tables = {name for table in others.static for name in table.uses}.union(others.joined_columns)
    absent_everywhere = frozenset.intersection(*(part.absent for part in parts)) - from_side_tables
    for name, role in stored_roles(data).items():
        if name in absent_everywhere and name not in optional_columns:
            for table in others.static:
                table.refuse_varying_input(name, role)
            raise missing_column_error(parts[0].location.shown(), name, role, first_columns)
    for part in parts:
        for name in part.absent - from_side_tables:
            findings.note("absent_column", column=name, example=part.location.name)


def _choose_time_parser(
    data: DataSettings,
    hints: CsvHints,
    timed_parts: list[TimedPart],
    partition_times: list[TimeSample],
    trained: LearnedFormats,
) -> TimeParser:
    if not data.time:
        return TimeParser(data.time_column)
    if data.layout == "rows":
        headers = [
            (f"the header of {part.location.shown()}", pa.array(part.series, pa.string())) for part, _ in timed_parts
        ]
        return find_time_parser(data, hints, [], headers, trained.time)
    return find_time_parser(data, hints, timed_parts, partition_times, trained.time)


def _require_dates_for_calendar(data: DataSettings, time_type: pa.DataType) -> None:
    if set(data.calendar_features) - {"fiscal_period"} and pa.types.is_integer(time_type):
        key = "data.calendar" if set(data.calendar) - {"fiscal_period"} else "data.holidays"
        raise InputError(
            f"{key} needs dates, but the time column {data.time_column!r} holds integers or fiscal labels. "
            f"Remove {key}, or use a date column."
        )


def _choose_id_types(data: DataSettings, label_types: dict[str, list[pa.DataType]], time: pa.Field) -> pa.Schema:
    """Return the fields in which outputs give back the group ids and the time."""
    ids_are_column_names = SERIES_ID in made_columns(data)
    fields = []
    for name in data.group_ids:
        fields.append(pa.field(name, pa.string() if ids_are_column_names else common_type(label_types[name])))
    if data.time or data.layout != "table":  # series without a time column have positions in its place
        fields.append(time)
    return pa.schema(fields)


def _try_text_numbers(reader: Reader, parts: list[Part], surveys: list[LayoutSurvey]) -> None:
    """Read some rows of the first file with numbers as text, so that words are refused before a cluster starts."""
    for part, survey in zip(parts, surveys, strict=True):
        if survey.file.has_text_numbers:
            next(reader.tidy_batches(part, _TRIAL_ROWS, Findings()), None)
            return


def _note_unusual_formats(parts: list[Part], reader: Reader, findings: Findings) -> None:
    """Note the names and formats that were detected, and that the job does not state."""
    data = reader.data
    for part in parts:
        formats = part.column_formats
        for name, stored in formats.stored_names.items():
            findings.note("renamed_column", column=name, example=repr(stored))
        if not data.decimal and "," in (formats.decimal, *formats.decimal_by_column.values()):
            findings.note("decimal_comma", example=part.location.name)
    time_format = reader.time_parser.time_format
    if not data.time_format and time_format not in ("iso", "integer", "period"):
        findings.note("time_spelling", len(parts), data.time_column, f"read as {time_format}")
    if not data.time_format and reader.time_parser.naive_is_utc:
        findings.note("int96_time", sum(part.column_formats.has_int96_times for part in parts), data.time_column)


def _earliest_version(
    data: DataSettings, parser: TimeParser, label_types: dict[str, list[pa.DataType]], first: Part
) -> int:
    """Find the lowest `data.reading_version` that reads the files' times and labels as the latest does."""
    has_new_times = parser.has_labels or parser.period or with_weekday(parser.time_format)[1]
    if has_new_times or data.continues_with_zeros or (first.column_formats.has_int96_times and data.time_zone):
        return 3
    value_types = {values_type(dtype) for types in label_types.values() for dtype in types}
    has_non_integer_labels = any(pa.types.is_floating(dtype) or pa.types.is_decimal(dtype) for dtype in value_types)
    return 2 if parser.packing or has_non_integer_labels or first.column_formats.booleans_as_integers else 1
