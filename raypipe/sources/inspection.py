"""Inspects all that a job reads: its data, its static side tables, and the tables of `data.join`."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from raypipe.errors import InputError, suggest
from raypipe.job.data import DataSettings, unclaimed_name
from raypipe.job.inputs import Inputs
from raypipe.job.join import READING_KEYS, JoinSettings
from raypipe.job.values import as_list
from raypipe.sources.data_inspection import OtherTables, inspect_files
from raypipe.sources.file_search import find_files
from raypipe.sources.file_survey import MAX_COLUMNS_IN_MESSAGES, OpenedFile
from raypipe.sources.filters import Selection
from raypipe.sources.findings import Findings
from raypipe.sources.format_reconciliation import LearnedFormats
from raypipe.sources.formats import CsvHints
from raypipe.sources.listing import DataFile, Listing
from raypipe.sources.partitions import partition_names
from raypipe.sources.side_tables import SideTable, find_side_table
from raypipe.sources.source import JoinedSource, Source
from raypipe.storage.location import Location


@dataclass(frozen=True)
class _JoinedTable:
    """Holds what the names of a joined table's columns say about it."""

    setting: str
    settings: JoinSettings
    files: list[DataFile]
    ids: dict[str, str]  # from each group id that it is joined on to the table's name for it
    time: str | list[str] | None  # the table's name for the time
    inputs: list[str]  # the job's inputs that it has


def inspect_source(
    data: DataSettings,
    selection: Selection,
    ignored: Sequence[Location] = (),
    trained: LearnedFormats | None = None,
    optional_columns: Collection[str] = (),
    listing: Listing | None = None,
) -> Source:
    """Find the job's files and its other tables, and check them against the job. See `inspect_files`."""
    findings = Findings()
    static = [find_side_table(path, data, findings) for path in data.static_path]
    tables = [
        _find_joined_table(f"data.join.{number}", table, data, findings) for number, table in enumerate(data.join)
    ]
    files = [file for table in static for file in table.files] + [file for table in tables for file in table.files]
    if data.calendar_path:
        files += find_files([data.calendar_path], setting="data.calendar_path")
    static += [_as_side_table(table, data) for table in tables if table.time is None]
    tables = [table for table in tables if table.time is not None]

    others = OtherTables(static, [name for table in tables for name in table.inputs], files, findings)
    source = inspect_files(data, selection, ignored, trained, optional_columns, others, listing)
    trained_formats = trained.joined if trained and len(trained.joined) == len(tables) else [None] * len(tables)
    joins = [_inspect_joined(table, source, formats) for table, formats in zip(tables, trained_formats, strict=True)]
    source.formats.joined = [join.source.formats for join in joins]
    return replace(source, joins=joins)


@contextmanager
def advice_for_table(setting: str) -> Iterator[None]:
    """Make the advice of an error in this block name the keys of a joined table, and not those of the data."""
    try:
        yield
    except InputError as error:
        message = re.sub(rf"\bdata\.(path|{'|'.join(READING_KEYS)})\b", rf"{setting}.\1", str(error))
        message = re.sub(r"\bdata\.(time|group_ids)\b", f"{setting}.on", message)
        message = message.replace("data.time_varying_unknown_", "data.time_varying_*_")
        if "which is no whole number" in message:  # a pattern would give dates, and the data has none
            message = message.partition(", or set ")[0] + ", since the data's times are whole numbers."
        raise InputError(message) from None


def _find_joined_table(setting: str, settings: JoinSettings, data: DataSettings, findings: Findings) -> _JoinedTable:
    files = find_files([settings.path], findings=findings, setting=f"{setting}.path")
    given_names = [name for names in settings.on.values() for name in as_list(names)]
    expected = [*given_names, *data.group_ids, *as_list(data.time), *data.inputs]
    with advice_for_table(setting):
        columns = _list_columns(files, settings, data, expected)
    name = Location.of(settings.path).shown()
    for column in given_names:
        if column not in columns:
            advice = suggest(column, columns, "columns there")
            raise InputError(f"{name} has no column {column!r}, which {setting}.on names. {advice}")

    keys = settings.on or {key: key for key in (*data.group_ids, data.time_column, *data.time_parts) if key in columns}
    ids = {key: str(keys[key]) for key in data.group_ids if key in keys}
    time = keys.get(data.time_column)
    if data.time_parts and set(data.time_parts) <= set(keys):
        time = [str(keys[part]) for part in data.time_parts]
    shown_columns = ", ".join(columns[:MAX_COLUMNS_IN_MESSAGES])
    if not ids and time is None:
        raise InputError(
            f"The joined table {name} has neither the time nor a group id, but {shown_columns}. Say what they are "
            f"called there with {setting}.on, as in {{{data.time_column}: {columns[0]}}}."
        )
    inputs = [column for column in data.inputs if column in columns and column not in (*keys, *data.target_columns)]
    if time is not None:
        inputs = [column for column in inputs if column not in (*data.static_categoricals, *data.static_reals)]
    if not inputs and not (time is None and set(data.filters) & set(columns)):
        roles = "static_reals or data.static_categoricals"
        if time is not None:
            roles = "time_varying_known_reals, data.time_varying_known_categoricals or their unknown twins"
        raise InputError(
            f"The job takes no input from the joined table {name}, which has {shown_columns}. List those that you "
            f"want in data.{roles}."
        )
    return _JoinedTable(setting, settings, files, ids, time, inputs)


def _list_columns(files: list[DataFile], settings: JoinSettings, data: DataSettings, expected: list[str]) -> list[str]:
    """List the columns of a table's first file that has rows, with those of its folders."""
    hints = CsvHints.of(data.model_copy(update=_reading_settings(settings) | {"layout": "long"}), expected)
    opened = next(filter(None, (OpenedFile.of(file, hints, expected) for file in files)), None)
    if opened is None:
        raise InputError(f"The joined table {files[0].location.shown()} has no rows. Check data.path.")
    return [*opened.schema.names, *partition_names(files, [settings.path])]


def _reading_settings(settings: JoinSettings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in READING_KEYS}


def _as_side_table(table: _JoinedTable, data: DataSettings) -> SideTable:
    """A table without a time has statics, so it is read like one of `data.static_path`."""
    changes = {"group_ids": list(table.ids), "static_keys": table.ids} | _reading_settings(table.settings)
    return find_side_table(table.settings.path, data.model_copy(update=changes), setting=f"{table.setting}.path")


def _inspect_joined(table: _JoinedTable, main: Source, trained: LearnedFormats | None) -> JoinedSource:
    inputs = Inputs.of(main.data)
    with advice_for_table(table.setting):
        source = inspect_table(
            main,
            trained,
            path=table.settings.path,
            time=table.time,
            group_ids=list(table.ids.values()),
            time_varying_unknown_reals=[name for name in inputs.varying_reals if name in table.inputs],
            time_varying_unknown_categoricals=[name for name in inputs.varying_categoricals if name in table.inputs],
            **{key: value for key, value in _reading_settings(table.settings).items() if value is not None},
        )
    source = replace(source, reader=replace(source.reader, takes_placeholder_dates=True))
    return JoinedSource(table.setting, table.settings, source, list(table.ids), table.inputs)


def inspect_table(main: Source, trained: LearnedFormats | None, **settings: Any) -> Source:
    """Inspect another table of the job that has times, as if it were data in the long layout without a target.

    `settings` are keys of `data` for that table. Its times come out in the same type and zone as those of `main`.
    """
    is_integer, zone = main.clock
    main_format = main.reader.time_parser.time_format
    shared = main.data.model_dump(include={"missing_values", "trim_ids", "null_ids", "reading_version"})
    defaults = shared | {"time_zone": zone, "time_format": main_format if is_integer else None}
    if main.reader.time_parser.packing == "yyyyww" and trained is None:  # within one year, weeks look like a counter
        trained = LearnedFormats(time=main_format)
    no_target = unclaimed_name("target", {name for value in settings.values() for name in as_list(value)})
    data = DataSettings(**defaults | settings, target=no_target)
    source = inspect_files(data, Selection([]), trained=trained, optional_columns=[no_target])
    if source.clock != main.clock:
        own, theirs = (each.id_types.field(each.data.time_column).type for each in (source, main))
        fix = (
            "Write it as the data has it" if is_integer or source.clock[0] else "Set data.time_zone to the data's zone"
        )
        raise InputError(
            f"The time {data.time_column!r} in {source.parts[0].location.shown()} is {own}, but that of the data is "
            f"{theirs}. {fix}."
        )
    source.findings.root.get("absent_column", {}).pop(no_target, None)
    source.findings.root = {kind: found for kind, found in source.findings.root.items() if found}
    return source
