"""Learns a file's columns, their types and formats, and its row counts, without reading all of it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.job.data import DataSettings, DecimalMark
from raypipe.sources.column_names import match_renamed_columns
from raypipe.sources.columns import ColumnUse, holds_numbers, require_suitable_type
from raypipe.sources.file_parts import ColumnFormats, Part
from raypipe.sources.formats import CsvHints, FileContents, explain_read_errors, import_format
from raypipe.sources.listing import DataFile
from raypipe.sources.partitions import Partition
from raypipe.sources.text import is_text, null_where
from raypipe.sources.text.dates import looks_like_dates
from raypipe.sources.text.labels import infer_label_type
from raypipe.sources.text.numbers import find_decimal_marks, looks_like_numbers
from raypipe.sources.times.parser import is_date_or_timestamp
from raypipe.sources.times.periods import period_frequency
from raypipe.storage.outages import retry_outages

MAX_COLUMNS_IN_MESSAGES = 30

# The decimal mark is found from about this many values in all, but from some of every column.
_DECIMAL_SAMPLE_VALUES = 20_000
_MIN_DECIMAL_SAMPLE_PER_COLUMN = 8


@dataclass(frozen=True)
class FileSurvey:
    """Holds what one file shows about the job's columns, before it is compared with the other files."""

    part: Part
    label_types: dict[str, pa.DataType]  # of the ids and categoricals
    time_type: pa.DataType | None
    is_counted: bool  # its row counts are exact, not estimated
    has_text_numbers: bool  # a column that is used as numbers is stored as text
    decimal_marks: set[DecimalMark]  # those that its first rows show
    first_columns: Sequence[str] = field(compare=False)  # for suggestions in messages


@dataclass(frozen=True)
class OpenedFile:
    """Gives a file's metadata under the column names that the job uses."""

    file: DataFile
    contents: FileContents
    schema: pa.Schema  # with the job's names
    stored_names: dict[str, str]  # by the job's name, where the two differ

    @classmethod
    def of(cls, file: DataFile, hints: CsvHints, known: Collection[str]) -> "OpenedFile | None":
        """Read a file's metadata and match its columns to the known names. Return None if it has no rows."""
        if not file.size:
            return None
        file_format = file.in_table or import_format(file.format)
        with explain_read_errors(file.location, file.format):
            contents = retry_outages(lambda: file_format.describe(file.location, hints))
            if not any(contents.row_groups.values()):
                return None
            schema = contents.schema
            renamed = match_renamed_columns(schema.names, known)
        if renamed:
            fields = [column.with_name(renamed.get(column.name, column.name)) for column in schema]
            schema = pa.schema(fields, schema.metadata)
        return cls(file, contents, schema, {name: stored for stored, name in renamed.items()})

    def stored_name(self, name: str) -> str:
        """Return the name under which the file stores one of the job's columns."""
        return self.stored_names.get(name, name)

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column holds numbers, judging by its type or by a text file's first rows."""
        return self._holds(name, looks_like_numbers, holds_numbers)

    def has_dates(self, name: str) -> bool:
        """Tell whether a column holds dates, judging by its type or by a text file's first rows."""
        return self._holds(name, looks_like_dates, is_date_or_timestamp)

    def _holds(self, name: str, by_text: Callable[[pa.Array], bool], by_type: Callable[[pa.DataType], bool]) -> bool:
        if self.schema.names.count(name) != 1:
            return False
        if period_frequency(self.schema.field(name)):
            return by_type(pa.timestamp("us"))
        if self.contents.sample is not None:
            return by_text(self.contents.sample.column(self.stored_name(name)))
        return by_type(self.schema.field(name).type)

    def survey(
        self, data: DataSettings, uses: Mapping[str, ColumnUse], roles: Mapping[str, str], partition: Partition
    ) -> FileSurvey:
        """Check the columns in `uses` against their roles, and work out how to read them from this file."""
        stored = set(self.schema.names)
        partition = {name: value for name, value in partition.items() if name not in stored}
        stored_types = self._stored_types(uses)
        types = {name: value.type for name, value in partition.items()} | stored_types
        origin = self.file.location.shown()
        for name, dtype in types.items():
            require_suitable_type(name, dtype, roles.get(name, "values"), data, origin)

        formats, decimal_marks = self._detect_formats(data, uses, list(stored_types))
        part = Part(
            self.file.location,
            self.file.format,
            partition,
            row_groups={number: rows for number, rows in self.contents.row_groups.items() if rows},
            column_formats=formats,
            absent=frozenset(uses) - set(types),
            any_column=str(self.contents.schema.field(0).name) if len(self.schema) else "",
            in_table=self.file.in_table,
        )
        label_types = {name: dtype for name, dtype in types.items() if uses[name] in ("id", "label")}
        return FileSurvey(
            part,
            label_types=label_types | formats.label_types,
            time_type=next((dtype for name, dtype in types.items() if uses[name] == "time"), None),
            is_counted=self.contents.is_counted,
            has_text_numbers=any(uses[name] == "number" and is_text(dtype) for name, dtype in types.items()),
            decimal_marks=decimal_marks,
            first_columns=self.schema.names[:MAX_COLUMNS_IN_MESSAGES],
        )

    def _stored_types(self, names: Collection[str]) -> dict[str, pa.DataType]:
        """Return the types of those of these columns that the file stores."""
        counts = Counter(self.schema.names)
        types = {}
        for name in names:
            if counts[name] > 1:
                raise InputError(f"{self.file.location.shown()} has two columns called {name!r}. Rename one.")
            if counts[name]:
                field = self.schema.field(name)
                types[name] = pa.int64() if period_frequency(field) else field.type
        return types

    def _detect_formats(
        self, data: DataSettings, uses: Mapping[str, ColumnUse], names: list[str]
    ) -> tuple[ColumnFormats, set[DecimalMark]]:
        """Return how the file writes these columns, and the decimal marks that a text file's first rows show."""
        formats = ColumnFormats({name: stored for name, stored in self.stored_names.items() if name in uses})
        if data.time_name in names:
            formats = replace(
                formats,
                time_period=period_frequency(self.schema.field(data.time_name)),
                has_int96_times=self.stored_name(data.time_column) in self.contents.int96_columns,
            )
        if self.contents.sample is None:
            return formats, set()

        missing_values = pa.array(data.missing_values)
        label_types = {}
        number_columns = {}
        for name in names:
            use = uses[name]
            column = self.contents.sample.column(self.stored_name(name))
            if data.missing_values and use != "id":
                column = null_where(column, pc.is_in(column, missing_values))
            if use in ("id", "label"):
                label_types[name] = infer_label_type(column, use == "id")
            elif use == "number" and not data.decimal:
                number_columns[name] = column

        likely_mark = self.contents.likely_decimal
        marks = _find_decimal_marks(list(number_columns.values()), likely_mark)
        formats = replace(formats, label_types=label_types, decimal=likely_mark)
        if len(marks) > 1:  # such as prices with a comma beside coordinates with a point
            formats = replace(formats, decimal_by_column=_find_decimal_mark_by_column(number_columns))
        return formats, marks


def _find_decimal_marks(columns: list[pa.Array], likely_mark: DecimalMark | None) -> set[DecimalMark]:
    if not columns:
        return set()
    values_per_column = max(_DECIMAL_SAMPLE_VALUES // len(columns), _MIN_DECIMAL_SAMPLE_PER_COLUMN)
    values = pa.concat_arrays([column.drop_null()[:values_per_column] for column in columns])
    if likely_mark == ".":
        with suppress(pa.ArrowInvalid):
            values.cast(pa.float64())  # raises unless all are plain numbers, which need no closer look
            return {"."} if pc.any(pc.match_substring(values, ".")).as_py() else set()
    return find_decimal_marks(values)


def _find_decimal_mark_by_column(columns: dict[str, pa.Array]) -> dict[str, DecimalMark]:
    """Return the mark of each column that shows exactly one."""
    mark_by_column = {}
    for name, column in columns.items():
        marks = find_decimal_marks(column)
        if len(marks) == 1:
            (mark_by_column[name],) = marks
    return mark_by_column
