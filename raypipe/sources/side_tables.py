"""Reads `data.static_path`: statics in tables of their own, each joined by the group ids that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.job import replace_data_settings
from raypipe.sources.columns import ColumnUse, assign_use, column_uses, free_columns, stored_roles
from raypipe.sources.convert import Converter
from raypipe.sources.file_parts import Part
from raypipe.sources.file_search import find_files
from raypipe.sources.file_survey import MAX_COLUMNS_IN_MESSAGES, OpenedFile
from raypipe.sources.findings import Findings
from raypipe.sources.format_reconciliation import LearnedFormats, reconcile_formats
from raypipe.sources.formats import CsvHints
from raypipe.sources.listing import DataFile
from raypipe.sources.text import decode_dictionary, is_text
from raypipe.sources.tidy import Tidier

_ROWS_PER_BATCH = 1 << 16
_KEY_SEPARATOR = "\x1f"  # stands between the ids of a joined key
_KEY_COLUMN = "\x1f"  # holds the joined keys, under a name that no user's column has


@dataclass(frozen=True)
class SideTable:
    """Says how to read one side table. Each task loads its rows as a `LoadedSideTable`."""

    name: str  # for messages
    files: list[DataFile]
    parts: list[Part]
    keys: list[str]  # the group ids that it is joined by
    uses: dict[str, ColumnUse]  # of the columns that it gives
    hints: CsvHints
    data: DataSettings  # to read it with
    column_names: list[str]  # all that its first file has

    def refuse_varying_input(self, name: str, role: str) -> None:
        """Explain why a time-varying input that the data lacks does not come from this table, if it has it."""
        if name in self.column_names and role.startswith("time_varying"):
            raise InputError(
                f"data.{role} has {name!r}, but the side table {self.name} gives only static inputs. If the column "
                f"varies in time, {_join_advice(self.data, self.keys)}. Otherwise list it as static."
            )


def _join_advice(data: DataSettings, keys: list[str]) -> str:
    on = ", ".join(f"{name}: {data.static_keys.get(name, name)}" for name in [*keys, data.time_column])
    return f"move the table from data.static_path to data.join, with its names for the keys in on: {{{on}}}"


def _side_table_hints(data: DataSettings) -> CsvHints:
    """The job's CSV settings are for its data. A side table takes them only for what it does not show itself."""
    key_names = [data.static_keys.get(name, name) for name in data.group_ids]
    return CsvHints(key_names, other_encoding=data.encoding or "cp1252")


def _without_decimal_mark(data: DataSettings) -> DataSettings:
    """Return settings with which a side table is read by its own decimal mark."""
    return data.model_copy(update={"decimal": None})


def _open_side_files(files: list[DataFile], data: DataSettings, hints: CsvHints) -> list[OpenedFile]:
    """Open the files that have rows, with their keys under the names of the group ids."""
    known_names = {*hints.names, *stored_roles(data)}
    opened_files = []
    for file in files:
        opened = OpenedFile.of(file, hints, known_names)
        if opened:
            opened_files.append(_rename_keys(opened, data.static_keys))
    return opened_files


def _rename_keys(opened: OpenedFile, static_keys: dict[str, str]) -> OpenedFile:
    """Give each key the name of its group id, and hide any other column of that name."""
    group_id_of_key = {key: group_id for group_id, key in static_keys.items() if key in opened.schema.names}
    fields = []
    for field in opened.schema:
        if field.name in group_id_of_key:
            fields.append(field.with_name(group_id_of_key[field.name]))
        elif field.name not in group_id_of_key.values():
            fields.append(field)
    stored_keys = {group_id: opened.stored_name(key) for key, group_id in group_id_of_key.items()}
    schema = pa.schema(fields, opened.schema.metadata)
    return replace(opened, schema=schema, stored_names=opened.stored_names | stored_keys)


def find_side_table(
    path: str, data: DataSettings, findings: Findings | None = None, setting: str = "data.static_path"
) -> SideTable:
    """Survey the side table at this path: its keys, the job's columns that it gives, and their formats.

    If it is not from `data.static_path`, the settings for CSV files in `data` are its own.
    """
    hints = _side_table_hints(data)
    if setting != "data.static_path":
        hints = CsvHints.of(data.model_copy(update={"layout": "long"}), hints.names)
    files = find_files([path], findings=findings, setting=setting)
    opened_files = _open_side_files(files, data, hints)
    if not opened_files:
        raise InputError(f"The side table {files[0].named_by.shown()} has no rows. Check {setting}.")
    table_name = opened_files[0].file.named_by.shown()
    keys = _find_keys(table_name, opened_files, data)
    uses = _given_column_uses(opened_files, data)

    all_uses = uses | assign_use(keys, "id")
    roles = stored_roles(data) | dict.fromkeys(keys, "group_ids")
    surveys = [opened.survey(_without_decimal_mark(data), all_uses, roles, partition={}) for opened in opened_files]
    lacks_mark = any(survey.part.column_formats.decimal is None for survey in surveys)
    fallback = LearnedFormats(decimal=data.decimal if lacks_mark else None)
    parts, _, _ = reconcile_formats(surveys, data.reading_version, fallback)
    return SideTable(table_name, files, parts, keys, uses, hints, data, opened_files[0].schema.names)


def _find_keys(table_name: str, opened_files: list[OpenedFile], data: DataSettings) -> list[str]:
    """List the group ids that all files of a side table have. There must be at least one."""
    keys = [name for name in data.group_ids if all(name in opened.schema.names for opened in opened_files)]
    if not keys:
        columns = opened_files[0].schema.names
        if data.time_name in columns or any(map(opened_files[0].has_dates, columns[:MAX_COLUMNS_IN_MESSAGES])):
            raise InputError(
                f"The side table {table_name} has dates, and none of the group ids. If its inputs vary in time, "
                f"{_join_advice(data, [])}. Otherwise name its key in data.static_keys."
            )
        raise InputError(
            f"The side table {table_name} has none of the group ids {', '.join(data.group_ids)}, but "
            f"{', '.join(columns[:MAX_COLUMNS_IN_MESSAGES])}. Say which is the key with data.static_keys, "
            f"as in {{{data.group_ids[0]}: {columns[0]}}}."
        )
    return keys


def _given_column_uses(opened_files: list[OpenedFile], data: DataSettings) -> dict[str, ColumnUse]:
    """Return the uses of the job's statics and filter columns that a side table has, other than group ids."""
    available = {name for opened in opened_files for name in opened.schema.names}
    wanted = {name for name, role in stored_roles(data).items() if role.startswith(("static_", "filters"))}
    given = (wanted & available) - set(data.group_ids)
    return {name: use for name, use in column_uses(data).items() if name in given}


def with_side_columns(job: Job) -> Job:
    """Add all columns of a side table to the job's statics, if no static role names any of them."""
    for path in job.data.static_path:
        data = job.data
        table = find_side_table(path, data)
        if any(name in data.inputs and name not in table.keys for name in table.uses):
            continue
        first_file = _open_side_files(table.files, data, table.hints)[0]
        names = free_columns(first_file.schema, {*stored_roles(data), *data.group_ids})
        reals = [name for name in names if first_file.is_numeric(name)]
        labels = [name for name in names if name not in reals and is_text(first_file.schema.field(name).type)]
        job = replace_data_settings(
            job, static_reals=data.static_reals + reals, static_categoricals=data.static_categoricals + labels
        )
    return job


def _join_keys(converter: Converter, keys: Sequence[str]) -> pa.Array:
    """Join each row's ids into one text. It is null if all ids are, or before reading version 3, if any is."""
    read = converter.id_text if converter.version > 2 else converter.text
    ids = [read(name).cast(pa.large_string()) for name in keys]
    joined = pc.binary_join_element_wise(*ids, pa.scalar(_KEY_SEPARATOR, pa.large_string()))
    return pc.if_else(reduce(pc.or_, (converter.text(name).is_valid() for name in keys)), joined, None)


class LoadedSideTable:
    """Holds a side table in memory, to look up the statics of the data's rows."""

    def __init__(self, table: SideTable) -> None:
        self.table = table
        data = table.data
        rows = self._concatenate(self._read_pieces(data))
        rows = rows.filter(rows[_KEY_COLUMN].is_valid())
        rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])  # drops rows that are exact copies
        self.columns = {name: rows[name].combine_chunks() for name in table.uses}
        keys = rows[_KEY_COLUMN].to_pylist()
        self._row_of_key = {key: row for row, key in enumerate(keys)}
        for row, key in enumerate(keys):
            if self._row_of_key[key] != row:
                raise InputError(
                    f"The side table {table.name} has rows that differ for {self._format_key(key)}. If they are for "
                    f"different times, {_join_advice(data, table.keys)}. Otherwise keep one, or name the column that "
                    "tells them apart in data.group_ids or data.static_keys."
                )

    def _read_pieces(self, data: DataSettings) -> list[pa.Table]:
        uses = self.table.uses | assign_use(self.table.keys, "id")
        pieces = []
        for part in self.table.parts:
            tidier = Tidier(_without_decimal_mark(data), part, uses)
            for batch in tidier.batches(self.table.hints, _ROWS_PER_BATCH, Findings()):
                pieces.append(self._convert_batch(Converter(batch, part.location.shown(), data.reading_version)))
        return pieces

    def _convert_batch(self, converter: Converter) -> pa.Table:
        batch = converter.batch
        columns = {_KEY_COLUMN: _join_keys(converter, self.table.keys)}
        for name, use in self.table.uses.items():
            if name not in batch.schema.names:
                columns[name] = pa.nulls(len(batch))
            elif use == "number":
                columns[name] = pa.array(converter.numbers(name), from_pandas=True)  # NaN becomes null
            else:
                columns[name] = decode_dictionary(batch.column(name))
        return pa.table(columns)

    def _concatenate(self, pieces: list[pa.Table]) -> pa.Table:
        try:
            return pa.concat_tables(pieces, promote_options="permissive")
        except pa.ArrowException:  # the pieces have labels of different types, so all labels become text
            labels = [name for name, use in self.table.uses.items() if use != "number"]
            fields = [field.with_type(pa.string()) if field.name in labels else field for field in pieces[0].schema]
            return pa.concat_tables(piece.cast(pa.schema(fields)) for piece in pieces)

    def _format_key(self, key: str) -> str:
        ids = zip(self.table.keys, key.split(_KEY_SEPARATOR), strict=False)
        return ", ".join(f"{name}={value!r}" for name, value in ids)

    def id_values(self) -> dict[str, pa.Array]:
        """List the values that the table has in each of its keys."""
        ids = pc.split_pattern(pa.array(list(self._row_of_key), pa.large_string()), _KEY_SEPARATOR)
        return {name: pc.list_element(ids, number) for number, name in enumerate(self.table.keys)}

    def look_up(self, converter: Converter) -> pa.Array:
        """Return for each row of a batch its index into `columns`, or null where its key is not in the table."""
        keys = _join_keys(converter, self.table.keys).dictionary_encode()
        distinct_indices = pa.array(map(self._row_of_key.get, keys.dictionary.to_pylist()), pa.int64())
        return distinct_indices.take(keys.indices)

    def note_missing_keys(self, converter: Converter, indices: pa.Array) -> None:
        """Add the rows for which `look_up` found no index to the batch's findings."""
        if indices.null_count:
            missing_keys = _join_keys(converter, self.table.keys).filter(np.asarray(indices.is_null()))
            example = self._format_key(pc.min(missing_keys).as_py() or "")
            converter.findings.note("not_in_side_table", indices.null_count, self.table.name, example)


def require_some_match(tables: Sequence[SideTable], findings: Findings, rows: int) -> None:
    """Refuse a side table that has the key of none of the `rows` rows that were read."""
    unmatched_by_table = findings.root.get("not_in_side_table", {})
    for table in tables:
        unmatched = unmatched_by_table.get(table.name)
        if unmatched and unmatched.count >= rows:
            raise InputError(
                f"No row's key is in the side table {table.name}: it lacks {unmatched.example}, for one. "
                "Spell the keys alike in both, or check data.static_keys."
            )
