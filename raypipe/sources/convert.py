"""Converts a batch's columns to the few types that raypipe works with."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe import limits
from raypipe.errors import InputError
from raypipe.sources.findings import Findings
from raypipe.sources.text import decode_dictionary
from raypipe.storage.batch_files import compact_dictionary

# A range this small, relative to the size of its values, has only about a hundred steps in float32.
_MIN_RELATIVE_RANGE = 1e-5
# With fewer rows than this for each entry, a dictionary is first reduced to the entries that are used.
_MIN_ROWS_PER_DICTIONARY_ENTRY = 16
# Matches a decimal with needless zeros, such as 1.00, 1.50 or 0E-8. The one group that matches is its short form.
_PADDED_DECIMAL = r"^(-?\d+)\.0*$|^(-?\d+\.\d*[1-9])0+$|^(0)E-\d+$"


@dataclass(frozen=True)
class Converter:
    """Gives the columns of one batch as numbers, text or times, and refuses values that cannot be converted."""

    batch: pa.RecordBatch
    origin: str  # where the batch comes from, for messages
    version: int  # data.reading_version
    findings: Findings = field(default_factory=Findings)

    def with_batch(self, batch: pa.RecordBatch) -> "Converter":
        """Return a converter for other rows of the same file."""
        return replace(self, batch=batch)

    def _cast(self, name: str, column: pa.Array, dtype: pa.DataType, safe: bool = True) -> pa.Array:
        column = decode_dictionary(column)
        if pa.types.is_floating(column.type) and not pa.types.is_floating(dtype):
            column = pc.if_else(pc.is_nan(column.cast(pa.float64())), None, column)
        if pa.types.is_decimal(column.type) and dtype == pa.float64() and self.version > 1:
            column = column.cast(pa.string())  # a direct cast is not correctly rounded
        try:
            return column if column.type == dtype else column.cast(dtype, safe=safe)
        except pa.ArrowException as error:
            raise InputError(f"Cannot use the column {name!r} in {self.origin}: {error}. Convert it.") from None

    def _limit_magnitude(self, name: str, values: np.ndarray) -> np.ndarray:
        """Replace infinities by NaN, and refuse finite values that are over the limit."""
        is_over_limit = np.abs(values) > limits.MAX_VALUE_MAGNITUDE
        if not is_over_limit.any():
            return values
        huge = values[is_over_limit & np.isfinite(values)]
        if huge.size and self.version > 1:
            raise InputError(
                f"The column {name!r} in {self.origin} has {huge[0]}, over the limit of "
                f"{limits.MAX_VALUE_MAGNITUDE:g}. If that stands for a missing value, list it in data.missing_values. "
                "Otherwise use a larger unit."
            )
        return np.where(np.isinf(values), np.nan, values)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN where a value is missing or infinite."""
        column = self._cast(name, self.batch.column(name), pa.float64(), safe=False)
        return self._limit_magnitude(name, column.to_numpy(zero_copy_only=False))

    def matrix(self, names: list[str]) -> np.ndarray:
        """Return several columns as a float32 array of [row, column], with NaN as in `numbers`."""
        columns = np.empty((len(names), self.batch.num_rows), np.float32)  # [column, row]
        for index, name in enumerate(names):
            column = self.batch.column(name)
            if column.type == pa.float32():
                columns[index] = self._limit_magnitude(name, column.to_numpy(zero_copy_only=False))
            else:
                values = self.numbers(name)
                columns[index] = values
                self._note_if_too_fine_for_float32(name, values)
        columns[np.isnan(columns)] = np.nan  # all NaNs get the same bits, because the bits are hashed
        return np.ascontiguousarray(columns.T)

    def _note_if_too_fine_for_float32(self, name: str, values: np.ndarray) -> None:
        lowest = np.fmin.reduce(values)
        highest = np.fmax.reduce(values)
        if 0 < highest - lowest < _MIN_RELATIVE_RANGE * abs(highest):
            self.findings.note("coarse_feature", len(values), name, str(lowest))

    def text(self, name: str) -> pa.DictionaryArray:
        """Return a column of ids or categories as dictionary-encoded text."""
        column = self.batch.column(name)
        if not pa.types.is_dictionary(column.type):
            encodable_type = pa.float32() if column.type == pa.float16() else column.type
            column = column.cast(encodable_type).dictionary_encode()
        elif _MIN_ROWS_PER_DICTIONARY_ENTRY * len(column.dictionary) > len(column):
            column = compact_dictionary(column)
        entries = self._format_labels(name, column.dictionary).dictionary_encode()
        return pa.DictionaryArray.from_arrays(entries.indices.take(column.indices), entries.dictionary, safe=False)

    def id_text(self, name: str) -> pa.DictionaryArray:
        """Return an id of series as `text` does, with empty text where it is missing."""
        ids = self.text(name)
        return ids.dictionary_decode().fill_null("").dictionary_encode() if ids.null_count else ids

    def _format_labels(self, name: str, values: pa.Array) -> pa.Array:
        """Write values as text. A number is written in one way, whatever its type."""
        text = self._cast(name, values, pa.large_string())
        if self.version == 1:
            return text
        if pa.types.is_decimal(values.type):
            return pc.replace_substring_regex(text, _PADDED_DECIMAL, r"\1\2\3")
        if not pa.types.is_floating(values.type):
            return text
        numbers = values.to_numpy(zero_copy_only=False)
        exact_up_to = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        inexact = numbers[np.isfinite(numbers) & (np.abs(numbers) >= exact_up_to)]
        if inexact.size:
            raise InputError(
                f"The column {name!r} in {self.origin} has {inexact[0]:.0f} as a {values.type}, which cannot tell it "
                "from its neighbours. Write it as integers or text; in pandas, with the type Int64."
            )
        is_whole = np.isfinite(numbers) & (numbers == np.floor(numbers))
        integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64))
        return pc.if_else(is_whole, integers.cast(text.type), text)

    def times(self, name: str, exact: bool = True) -> pa.Array:
        """Return a time column as int64: integers as they are, and other times in microseconds.

        With `exact`, a time that is finer than a microsecond is refused.
        """
        column = self.batch.column(name)
        is_integer = pa.types.is_integer(column.type)
        dtype = pa.int64() if is_integer else pa.timestamp("us", getattr(column.type, "tz", None))
        return self._cast(name, column, dtype, safe=exact or is_integer).cast(pa.int64())

    def weights(self, name: str, has_target: np.ndarray) -> np.ndarray:
        """Return the column of loss weights. Every row with a target must have a weight of 0 or more."""
        weights = self.numbers(name)
        is_unusable = ~(weights >= 0) & has_target  # negative or NaN
        if is_unusable.any():
            raise InputError(
                f"The weight {name!r} in {self.origin} is {weights[is_unusable][0]} in a row that "
                "has a target. Give every such row a weight of 0 or more."
            )
        return weights
