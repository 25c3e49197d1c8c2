"""Forecasts as rows of a Delta table, which keeps one forecast for each run, variant, series and origin.

A command makes one commit. If the table has none of its forecasts, that is an append. Otherwise it overwrites the rows
of its run, variant and origins with its own, and with those of other series that were there. Delta's MERGE would hold
the rows in memory, and refuses the repeated ids that a table's rows may have.
"""

import hashlib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import override

from raypipe.errors import InputError, RaypipeError
from raypipe.executor import Executor
from raypipe.forecast.outputs.delta_rows import DeltaColumns, stored_type
from raypipe.forecast.outputs.destination import Destination, WrittenForecasts
from raypipe.forecast.outputs.order import ROWS_PER_PIECE, sort_order
from raypipe.forecast.publish import WriteParts, staged_forecasts
from raypipe.forecast.replacement import alone_in
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.forecast.skipped import skipped_series_csv
from raypipe.storage.batch_files import join_into_tables
from raypipe.storage.delta_access import delta_arguments
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet, write_parquet
from raypipe.units import format_count

if TYPE_CHECKING:
    from deltalake import DeltaTable

DELTA_LOG = "_delta_log"
_SKIPPED_FOLDER = "_skipped"  # Delta's readers, and its VACUUM, pass over names that begin with an underscore
_MAX_LISTED_ORIGINS = 100  # in a predicate; more are given as a range
_OWN_TABLE = "Give --out a table of their own."


class DeltaDestination(Destination):
    """A Delta table, which is created if it is not there."""

    def __init__(self, location: Location, run_name: str, variant: str) -> None:
        super().__init__(location)
        self._labels = {"run": run_name, "variant": variant}

    @override
    def require_usable(self) -> None:
        try:
            importlib.import_module("deltalake")
        except ModuleNotFoundError:
            raise InputError(
                "--format delta needs the package deltalake. Run `pip install 'raypipe[delta]'`."
            ) from None
        out = self.location
        delta_arguments(out)
        if out.info().is_file:
            raise InputError(f"{out.shown()} is a file. Give --out a Delta table, or a new folder for one.")
        files = [file.name for file in out.children() if file.name[0] not in "._"]
        if files and not (out / DELTA_LOG).children():
            raise InputError(
                f"{out.shown()} holds {files[0]}, and is not a Delta table. Give --out a new or empty folder."
            )

    @override
    @contextmanager
    def receiving(self, request: ForecastRequest) -> Iterator[ForecastRequest]:
        columns = DeltaColumns.of(request)
        if not columns.key:
            raise InputError(
                "These rows have neither ids nor a time, so a Delta table could not tell a repeat from new rows. "
                "Use --format parquet or csv, or train with data.group_ids."
            )
        with _explain_failures(self.location):
            table = _open_table(self.location)
        if table:
            _require_same_names(self.location, pa.schema(table.schema().to_arrow()), columns, request)
        yield request

    @override
    def publish(
        self, request: ForecastRequest, write_parts: WriteParts, executor: Executor
    ) -> tuple[WrittenForecasts, ForecastSummary]:
        out, columns = self.location, DeltaColumns.of(request)
        with staged_forecasts(request, write_parts, executor) as (staging, summary):
            parts = [staging / name for name in summary.files]
            forecast_id = _identify(parts, self._labels.values())
            new = _NewRows(parts, columns, self._labels | {"forecast_id": forecast_id})
            skipped_file = out / _SKIPPED_FOLDER / f"{forecast_id}.csv"
            if len(summary.skipped):
                skipped_file.write(skipped_series_csv(summary.skipped))
            else:
                skipped_file.remove()
            with alone_in(out), _explain_failures(out):
                table = _open_table(out) or _create_table(out, new.schema)
                stored = pa.schema(table.schema().to_arrow())
                _require_same_names(out, stored, columns, request)
                _require_same_types(out, stored, new.schema)
                note, version = _commit(table, new, staging / "kept")
            read = partial(_read_rows, out, version, new.having("forecast_id"), columns, new.file_schema)
        return WrittenForecasts(out, skipped_file, read, notes=(note,)), summary


@dataclass(frozen=True)
class _NewRows:
    """One command's forecasts as rows of the table. Each pass over them reads the tasks' files again."""

    parts: list[Location]
    columns: DeltaColumns
    labels: dict[str, str]

    def __iter__(self) -> Iterator[pa.Table]:
        return (self.columns.to_stored(read_parquet(part), self.labels) for part in self.parts)

    @cached_property
    def file_schema(self) -> pa.Schema:
        return read_parquet(self.parts[0]).schema

    @cached_property
    def schema(self) -> pa.Schema:
        return next(iter(self)).schema

    def having(self, label: str) -> str:
        """The predicate for the rows that have the same value of this label."""
        return f"{_sql_name(self.columns.our(label))} = {_sql_value(self.labels[label])}"

    def scope(self) -> str:
        """A predicate that holds for all these rows, and for all that they may replace."""
        conditions, origin = [self.having("run"), self.having("variant")], self.columns.origin
        if origin is None:
            return " AND ".join(conditions)
        origins: set[object] = set()
        is_range = has_nulls = False
        for rows in self:
            has_nulls |= bool(rows[origin].null_count)
            origins.update(rows[origin].drop_null().unique().to_pylist())
            if is_range or len(origins) > _MAX_LISTED_ORIGINS:
                is_range, origins = True, {min(origins), max(origins)}  # type: ignore[type-var]
        name, values = _sql_name(origin), [_sql_value(value) for value in sorted(origins)]  # type: ignore[type-var]
        choices = [f"({name} >= {values[0]} AND {name} <= {values[-1]})"] if is_range else []
        choices += [] if is_range else [f"{name} = {value}" for value in values]
        choices += [f"{name} IS NULL"] * has_nulls
        return " AND ".join([*conditions, f"({' OR '.join(choices)})"])


def _commit(table: "DeltaTable", new: _NewRows, scratch: Location) -> tuple[str, int]:
    """Bring the new rows into the table. Returns a line for the user, and the version that has them."""
    from deltalake import CommitProperties, write_deltalake

    row_count = sum(map(len, new))
    added = f"Added {format_count(row_count, 'row')} to the Delta table"
    # Without retries, a commit fails if another came first. Then the rows were chosen from an outdated table.
    write = partial(write_deltalake, commit_properties=CommitProperties(max_commit_retries=0))
    if sum(map(len, _scan(table, new.having("forecast_id"), [new.columns.our("run")]))) == row_count:
        return "The Delta table has these forecasts already, so nothing was added.", table.version()
    scope = new.scope()
    kept, replaced = _set_aside_others(_scan(table, scope), new, scratch)
    if not replaced:
        write(table, _stream(new.schema, new), mode="append", schema_mode="merge")
        return f"{added}.", table.version()
    stored = pa.schema(table.schema().to_arrow())
    schema = pa.schema([*stored, *(field for field in new.schema if field.name not in stored.names)])
    rows = _stream(schema, new, map(read_parquet, kept))
    write(table, rows, mode="overwrite", predicate=scope, schema_mode="merge")
    return (
        f"{added}, in place of {replaced:,} that this run had forecast for the same ids and origins.",
        table.version(),
    )


def _set_aside_others(old: Iterable[pa.Table], new: _NewRows, scratch: Location) -> tuple[list[Location], int]:
    """Write the old rows that no new row replaces to files. Returns those, and the number of the other rows."""
    kept: list[Location] = []
    replaced = 0
    for rows in join_into_tables(old, 2 * ROWS_PER_PIECE):
        keys, before = new.columns.keys_of(rows), len(rows)
        for new_rows in new:
            stays = pc.invert(pc.is_in(keys, new.columns.keys_of(new_rows).unique()))
            rows, keys = rows.filter(stays), keys.filter(stays)
            if not len(rows):
                break
        replaced += before - len(rows)
        if len(rows):
            kept.append(scratch / f"{len(kept)}.parquet")
            write_parquet(rows, kept[-1])
    return kept, replaced


def _stream(schema: pa.Schema, *sources: Iterable[pa.Table]) -> pa.RecordBatchReader:
    """Chain the tables. A column that one of them lacks, such as another model's quantile, is empty there."""

    def batches() -> Iterator[pa.RecordBatch]:
        for rows in (rows for source in sources for rows in source):
            names = rows.column_names
            columns = [rows[field.name] if field.name in names else pa.nulls(len(rows)) for field in schema]
            yield from pa.table(columns, names=schema.names).cast(schema).to_batches(1 << 16)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _scan(table: "DeltaTable", predicate: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield the rows in pieces, with plain strings in place of the engine's views."""
    for batch in pa.RecordBatchReader.from_stream(table.scan(columns, predicate)):
        fields = [each.with_type(pa.string()) if each.type == pa.string_view() else each for each in batch.schema]
        yield pa.Table.from_batches([batch]).cast(pa.schema(fields))


def _read_rows(out: Location, version: int, predicate: str, columns: DeltaColumns, schema: pa.Schema) -> pa.Table:
    with _explain_failures(out):
        table = _open_table(out, version)
        if table is None:
            raise RaypipeError(f"The Delta table {out.shown()} is gone. Forecast again.")
        rows = pa.concat_tables(_scan(table, predicate))
    return columns.from_stored(rows.take(sort_order(rows.select(columns.users))), schema)


def _open_table(out: Location, version: int | None = None) -> "DeltaTable | None":
    from deltalake import DeltaTable

    uri, options = delta_arguments(out)
    has_commit = any(not file.name.startswith((".", "_")) for file in (out / DELTA_LOG).children())
    return DeltaTable(uri, version=version, storage_options=options) if has_commit else None


def _create_table(out: Location, schema: pa.Schema) -> "DeltaTable":
    """It begins empty, so that a failed first write leaves a table, and not a folder of stray files."""
    from deltalake import DeltaTable

    uri, options = delta_arguments(out)
    return DeltaTable.create(uri, schema, mode="ignore", storage_options=options)


@contextmanager
def _explain_failures(out: Location) -> Iterator[None]:
    from deltalake.exceptions import CommitFailedError, DeltaError

    try:
        yield
    except CommitFailedError as error:
        raise RaypipeError(
            f"Nothing was added to {out.shown()}: {error}. If another program wrote to it, run the same command again."
        ) from None
    except (DeltaError, OSError) as error:
        raise RaypipeError(f"Cannot use the Delta table {out.shown()}: {error}. Check it, or change --out.") from None


def _require_same_names(out: Location, stored: pa.Schema, columns: DeltaColumns, request: ForecastRequest) -> None:
    """Series and totals, or totals of different groups, do not share a table, in which they would be added up."""
    leading = columns.leading
    if stored.names[: len(leading)] != leading:
        raise InputError(
            f"The Delta table {out.shown()} begins with the columns {', '.join(stored.names[: len(leading)])}, "
            f"and these forecasts with {', '.join(leading)}. {_OWN_TABLE}"
        )
    has_totals = columns.our("series_count") in stored.names
    if has_totals != request.totals.has_groups:
        raise InputError(f"The Delta table {out.shown()} holds {'' if has_totals else 'no '}totals. {_OWN_TABLE}")


def _require_same_types(out: Location, stored: pa.Schema, new: pa.Schema) -> None:
    """deltalake would convert the values without a word, such as the id 007 to 7."""
    for field in new:
        if field.name in stored.names and stored_type(stored.field(field.name).type) != field.type:
            raise InputError(
                f"{field.name!r} is {stored.field(field.name).type} in the Delta table {out.shown()}, and {field.type} "
                f"in these forecasts. Give the data that type, or give --out another table."
            )


def _identify(parts: list[Location], labels: Iterable[str]) -> str:
    """A hash of the forecasts, which a repeat of the command gets again."""
    digest = hashlib.sha256("\0".join(labels).encode())
    for part in parts:
        digest.update(part.read())
    return digest.hexdigest()[:16]


def _sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_value(value: object) -> str:
    """Times are given as text, which the engine reads as the column's type."""
    return str(value) if isinstance(value, int | float) else "'" + str(value).replace("'", "''") + "'"
