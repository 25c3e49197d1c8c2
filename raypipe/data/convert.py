"""A batch's columns in the few types that raypipe works with."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data.batch_files import compacted
from raypipe.errors import InputError


@dataclass(frozen=True)
class Converter:
    batch: pa.RecordBatch
    origin: str

    def _cast(self, name: str, column: pa.Array, kind: pa.DataType, safe: bool = True) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_floating(column.type) and not pa.types.is_floating(kind):
            column = pc.if_else(pc.is_nan(column.cast(pa.float64())), None, column)
        try:
            return column if column.type == kind else column.cast(kind, safe=safe)
        except pa.ArrowException as error:
            raise InputError(f"Cannot use the column {name!r} in {self.origin}: {error}. Convert it.") from None

    def numbers(self, name: str) -> np.ndarray:
        """NaN where a value is missing or infinite."""
        values = self._cast(name, self.batch.column(name), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(values), values, np.nan)

    def matrix(self, names: list[str]) -> np.ndarray:
        """[row, column] in float32, with NaN as in `numbers`."""
        columns = np.empty((len(names), self.batch.num_rows), np.float32)
        for number, name in enumerate(names):
            column = self.batch.column(name)
            column = column if column.type == pa.float32() else self._cast(name, column, pa.float64(), safe=False)
            with np.errstate(over="ignore"):
                columns[number] = column.to_numpy(zero_copy_only=False)
        columns[~np.isfinite(columns)] = np.nan
        return np.ascontiguousarray(columns.T)

    def text(self, name: str) -> pa.DictionaryArray:
        column = self.batch.column(name)
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.float32() if column.type == pa.float16() else column.type).dictionary_encode()
        elif 16 * len(column.dictionary) > len(column):
            column = compacted(column)
        values = self._cast(name, column.dictionary, pa.large_string()).dictionary_encode()
        return pa.DictionaryArray.from_arrays(values.indices.take(column.indices), values.dictionary, safe=False)

    def times(self, name: str, exact: bool = True) -> pa.Array:
        """Integers as they are, and other times in microseconds."""
        column = self.batch.column(name)
        is_integer = pa.types.is_integer(column.type)
        kind = pa.int64() if is_integer else pa.timestamp("us", getattr(column.type, "tz", None))
        return self._cast(name, column, kind, safe=exact or is_integer).cast(pa.int64())

    def weights(self, name: str, has_target: np.ndarray) -> np.ndarray:
        weights = self.numbers(name)
        if (unusable := ~(weights >= 0) & has_target).any():
            raise InputError(
                f"The weight {name!r} in {self.origin} is {weights[unusable][0]} in a row that "
                "has a target. Give every such row a weight of 0 or more."
            )
        return weights
