"""Reads a file's rows under the job's column names, with text parsed as numbers and labels."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.sources.columns import ColumnUse, advice_for_non_numeric, stored_roles
from raypipe.sources.file_parts import Part
from raypipe.sources.findings import Findings
from raypipe.sources.formats import CsvHints, ReadRequest, explain_read_errors, import_format
from raypipe.sources.text import decode_dictionary, is_text, null_where
from raypipe.sources.text.labels import parse_labels, trim_labels
from raypipe.sources.text.numbers import AmbiguousDecimalError, NotANumberError, parse_numbers
from raypipe.sources.times.periods import as_numbers
from raypipe.storage.frames import TYPE_FOR_VIEW


def stored_batches(
    part: Part, uses: Mapping[str, ColumnUse], hints: CsvHints, batch_rows: int, findings: Findings
) -> Iterator[pa.RecordBatch]:
    """Read those columns in `uses` that the file or its folders have, under the job's names and not yet parsed."""
    names = [name for name in uses if name not in part.partition and name not in part.absent]
    stored_names = {name: part.column_formats.stored_names.get(name, name) for name in names}
    stored_labels = {stored for name, stored in stored_names.items() if uses[name] in ("id", "label")}
    columns_to_read = list(stored_names.values()) or [part.any_column]
    reading = ReadRequest(part.row_groups, columns_to_read, batch_rows, hints, stored_labels, findings)
    file_format = part.in_table or import_format(part.format)
    with explain_read_errors(part.location, part.format):
        for batch in file_format.batches(part.location, reading):
            columns = {name: as_numbers(batch.column(stored)) for name, stored in stored_names.items()}
            columns |= {name: pa.repeat(value, len(batch)) for name, value in part.partition.items() if name in uses}
            if len(batch):
                yield pa.record_batch(columns)


@dataclass(frozen=True)
class Tidier:
    """Parses the columns of one part as their uses say, and turns `data.missing_values` into nulls."""

    data: DataSettings
    part: Part
    uses: Mapping[str, ColumnUse]

    def batches(self, hints: CsvHints, batch_rows: int, findings: Findings) -> Iterator[pa.RecordBatch]:
        """Read the part and tidy its columns. The time stays in its stored format."""
        for batch in stored_batches(self.part, self.uses, hints, batch_rows, findings):
            names = batch.schema.names
            columns = [self.tidy_column(name, column) for name, column in zip(names, batch.columns, strict=True)]
            yield pa.record_batch(columns, names)

    def tidy_column(self, name: str, column: pa.Array) -> pa.Array:
        """Turn the stored values of one column into the numbers, labels and nulls that they stand for."""
        use = self.uses[name]
        formats = self.part.column_formats
        if column.type in TYPE_FOR_VIEW:  # few of Arrow's kernels take views
            column = column.cast(TYPE_FOR_VIEW[column.type])
        if use != "id":
            column = self._mask_missing_values(name, column)
        elif self.data.trim_ids:
            column = trim_labels(column)
        if use == "number" and is_text(column.type):
            return self._mask_missing_values(name, self._parse_numbers(name, column))
        if name in formats.label_types:
            column = parse_labels(column, formats.label_types[name], use == "id")
        if name in formats.booleans_as_integers and column.type == pa.bool_():
            column = column.cast(pa.int8())
        return column

    def _mask_missing_values(self, name: str, column: pa.Array) -> pa.Array:
        if not self.data.missing_values or column.null_count == len(column):
            return column
        column = decode_dictionary(column)
        if is_text(column.type):
            compared = pc.utf8_trim_whitespace(self._decode_text(name, column))
        elif pa.types.is_decimal(column.type) or column.type == pa.float16():
            compared = column.cast(pa.float64(), safe=False)
        else:
            compared = column
        missing_values = self._cast_missing_values(name, compared.type)
        if not missing_values:
            return column
        return null_where(column, pc.is_in(compared, pa.concat_arrays(missing_values)))

    def _cast_missing_values(self, name: str, dtype: pa.DataType) -> list[pa.Array]:
        """Return each of `data.missing_values` that applies to this column, as an array of one in its type."""
        values = []
        for text in self.data.missing_values:
            if self.uses[name] == "time" and re.fullmatch(r"[-+]?[\d.]+", text):  # a number may well be a time step
                continue
            with suppress(pa.ArrowException):  # a value that the type cannot hold is not in the column
                literal = text.removesuffix(".0") if pa.types.is_integer(dtype) else text
                values.append(pa.array([literal]).cast(dtype))
        return values

    def _decode_text(self, name: str, column: pa.Array) -> pa.Array:
        try:
            return decode_dictionary(column).cast(pa.string())
        except pa.ArrowInvalid:
            origin = self.part.location.shown()
            raise InputError(f"The column {name!r} in {origin} has bytes that are not UTF-8. Convert it.") from None

    def _parse_numbers(self, name: str, column: pa.Array) -> pa.Array:
        mark = self.data.decimal or self.part.column_formats.decimal_of(name)
        try:
            return parse_numbers(self._decode_text(name, column), mark)
        except AmbiguousDecimalError as error:
            problem = f"{str(error)!r}, and nothing shows which mark is the decimal one. Set data.decimal to '.' or ','"
        except NotANumberError as error:
            problem = self._explain_non_number(name, str(error))
        raise InputError(f"The column {name!r} in {self.part.location.shown()} has {problem}.")

    def _explain_non_number(self, name: str, value: str) -> str:
        role = stored_roles(self.data).get(name, "values")
        subject = "a series" if role == "values" else f"data.{role}"
        has_decimal_mark = re.search(r"\d[.,]\d", value)
        with_mark = " with the others' decimal mark (see data.decimal)" if has_decimal_mark else ""
        return (
            f"{value!r}, which is no number{with_mark}, and {subject} needs numbers. If it stands for a missing "
            f"value, list it in data.missing_values. Otherwise {advice_for_non_numeric(role, self.data)}"
        )
