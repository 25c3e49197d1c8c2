"""Reads a sample of the files' rows into a pandas frame, in which each column holds times, numbers or text."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputError
from raypipe.guessing.clues import ID_WORDS, TARGET_WORDS, has_any_word
from raypipe.job.data import DataSettings
from raypipe.sources.columns import assign_use, free_columns, holds_numbers
from raypipe.sources.file_survey import OpenedFile
from raypipe.sources.findings import Findings
from raypipe.sources.formats import TEXT_FORMATS, CsvHints
from raypipe.sources.listing import DataFile
from raypipe.sources.partitions import Partition, find_partitions, partition_names
from raypipe.sources.text import clean_text, decode_dictionary, is_text
from raypipe.sources.text.numbers import find_decimal_marks, is_number, looks_like_numbers, parse_numbers
from raypipe.sources.tidy import Tidier
from raypipe.sources.times.parser import is_date_or_timestamp
from raypipe.sources.times.periods import period_frequency, period_starts

# These limits apply to each end of the data.
_MAX_SAMPLE_ROWS = 200_000
_MAX_CELLS = 4_000_000
_MAX_FILES = 64
_MIN_ROWS = 16

# A column of numbers may have this many other cells, or this share of them if that is more.
_MAX_DIRTY_CELLS = 3
_MAX_DIRTY_SHARE = 0.01
_MAX_DIRTY_SHARE_OF_A_TARGET = 0.2

_FLOAT64_INTEGER_LIMIT = 2**53  # from here on, a float64 cannot tell all integers apart


@dataclass(frozen=True)
class Sample:
    """Holds the rows from which the guesses are made."""

    frame: pd.DataFrame
    is_whole: bool  # whether these are all the rows of the files
    unusable_columns: list[str]  # in the files but not in the frame, such as nested columns
    dirty_cells: dict[str, str] = field(default_factory=dict)  # an example for each column of numbers with a few words
    int96_columns: frozenset[str] = frozenset()

    def numeric_columns(self) -> list[str]:
        """List the names of the columns that hold numbers, in the frame's order."""
        return [name for name, column in self.frame.items() if pd.api.types.is_numeric_dtype(column)]


def read_sample(
    files: Sequence[DataFile], data: DataSettings, expected_names: Sequence[str] = (), targets: Sequence[str] = ()
) -> Sample:
    """Read the first rows of the files and also the last, because files may be sorted by time or by series."""
    reader = _SampleReader(files, data, expected_names)
    is_whole = reader.read(backwards=False)
    if not is_whole:
        reader.read(backwards=True)
    if not reader.frames:
        raise InputError(
            f"{files[0].location.shown()} has no rows of numbers, text or dates. Give the path of your data."
        )
    is_all_text = any(file.format in TEXT_FORMATS for file in files)
    columns, dirty_cells = {}, {}
    for name, column in pd.concat(reader.frames, ignore_index=True).items():
        may_be_target = name in targets or (has_any_word(name, TARGET_WORDS) and not has_any_word(name, ID_WORDS))
        columns[name] = _unify_type(column, is_all_text or may_be_target)
        if (is_all_text or may_be_target) and pd.api.types.is_string_dtype(columns[name]):
            numbers, dirty_cell = _without_dirty_cells(columns[name], may_be_target)
            if dirty_cell is not None:
                columns[name], dirty_cells[name] = numbers, dirty_cell
    frame = pd.DataFrame(columns)
    if not is_whole:
        frame = frame.drop_duplicates(ignore_index=True)  # the two ends may overlap
    unusable_columns = [name for name in reader.seen_columns if name not in frame]
    return Sample(frame, is_whole, unusable_columns, dirty_cells, frozenset(reader.int96_columns))


class _SampleReader:
    """Collects frames from either end of the files, and the names of all the columns that it sees."""

    def __init__(self, files: Sequence[DataFile], data: DataSettings, expected_names: Sequence[str]) -> None:
        partitions = find_partitions(files, partition_names(files, data.paths), ())
        self._files = list(zip(files, partitions, strict=True))
        self._data = data
        self._expected_names = expected_names
        self.frames: list[pd.DataFrame] = []
        self.seen_columns: dict[str, None] = {}  # an ordered set
        self.int96_columns: set[str] = set()

    def read(self, backwards: bool) -> bool:
        """Read from one end until a limit is reached. Return whether that covered all the data."""
        hints = CsvHints.of(self._data, self._expected_names)
        files = self._files[::-1] if backwards else self._files
        row_count = 0
        for file, partition in files[:_MAX_FILES]:
            opened = OpenedFile.of(file, hints, [*self._expected_names, *self.seen_columns])
            if opened is None:
                continue
            self.seen_columns.update(dict.fromkeys(free_columns(opened.schema.remove_metadata(), ())))
            self.int96_columns |= opened.contents.int96_columns
            rows_within_cell_limit = _MAX_CELLS // max(len(opened.schema), 1)
            max_rows = max(min(_MAX_SAMPLE_ROWS, rows_within_cell_limit), _MIN_ROWS)
            for frame in _read_frames(opened, partition, self._data, max_rows, backwards):
                self.frames.append(frame)
                row_count += len(frame)
                if row_count >= max_rows:
                    return False
        return len(files) <= _MAX_FILES


def _read_frames(
    opened: OpenedFile, partition: Partition, data: DataSettings, batch_rows: int, backwards: bool
) -> Iterator[pd.DataFrame]:
    uses = assign_use([*partition, *_find_usable_columns(opened)], "as_stored")
    if not uses:
        return
    part = opened.survey(data, uses, dict.fromkeys(uses, "filters"), partition).part
    if backwards:
        part = replace(part, row_groups=dict(reversed(part.row_groups.items())))
    for batch in Tidier(data, part, uses).batches(CsvHints.of(data, ()), batch_rows, Findings()):
        columns = {name: _simplify_type(batch.column(name)) for name in uses}
        for name in set(uses) - set(partition):
            period = period_frequency(opened.schema.field(name))
            if period:
                starts = period_starts(batch.column(name).fill_null(0).to_numpy(), period)
                columns[name] = pa.array(starts, pa.timestamp("us"), mask=np.asarray(batch.column(name).is_null()))
        yield pa.table({name: column for name, column in columns.items() if column is not None}).to_pandas()


def _find_usable_columns(opened: OpenedFile) -> list[str]:
    """List the columns of numbers, text or times with a unique name. A pandas index needs a name or dates to count."""
    schema = opened.schema
    names = pd.Index(schema.names)
    unique_names = names[~names.duplicated(keep=False)]
    named_columns = set(free_columns(schema.remove_metadata(), ()))
    candidates = [name for name in unique_names if name in named_columns or opened.has_dates(name)]
    return [name for name in candidates if _is_usable_type(schema.field(name).type) or opened.has_dates(name)]


def _is_usable_type(kind: pa.DataType) -> bool:
    return holds_numbers(kind) or is_text(kind) or is_date_or_timestamp(kind) or pa.types.is_time(kind)


def _simplify_type(column: pa.Array) -> pa.Array | None:
    """Cast a column to timestamps, strings or float64. Return None if that fails, as for bytes that are not text."""
    with suppress(pa.ArrowException):
        column = decode_dictionary(column)
        if is_date_or_timestamp(column.type):
            return column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
        is_long_id = pa.types.is_integer(column.type) and (pc.max(column).as_py() or 0) >= _FLOAT64_INTEGER_LIMIT
        if is_text(column.type) or is_long_id or pa.types.is_time(column.type):
            return column.cast(pa.string())
        return column.cast(pa.float64(), safe=False)
    return None


def _without_dirty_cells(column: pd.Series, may_be_target: bool) -> tuple[pd.Series, str | None]:
    """Read text as numbers if all but a few cells are. Also return one of the others, or None if it stays text."""
    text = clean_text(pa.array(column.tolist(), pa.string(), from_pandas=True))
    encoded = text.dictionary_encode()
    is_dirty = pc.invert(is_number(encoded.dictionary)).take(encoded.indices).fill_null(False)
    cell_count = len(text) - text.null_count
    allowed = _MAX_DIRTY_SHARE_OF_A_TARGET * cell_count
    if not may_be_target:
        allowed = min(allowed, max(_MAX_DIRTY_CELLS, _MAX_DIRTY_SHARE * cell_count))
    clean = pc.if_else(is_dirty, None, text)
    is_named_like_an_id = has_any_word(str(column.name), ID_WORDS) and not may_be_target
    if is_named_like_an_id or not 0 < is_dirty.true_count <= allowed or not looks_like_numbers(clean):
        return column, None
    return _unify_type(clean.to_pandas(), may_be_numbers=True), text.filter(is_dirty)[0].as_py()


def _unify_type(column: pd.Series, may_be_numbers: bool) -> pd.Series:
    """Give one type to a column that has text, or different types in different files: numbers if it can, or text."""
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return column
    is_mixed = pd.api.types.infer_dtype(column) not in ("string", "empty")
    if is_mixed:
        column = column.map(str, na_action="ignore")
    text = pa.array(column.tolist(), pa.string(), from_pandas=True)
    if (may_be_numbers or is_mixed) and looks_like_numbers(text):
        # Where either decimal mark is possible, the choice does not matter for a guess.
        return parse_numbers(text, max(find_decimal_marks(text), default=".")).to_pandas()
    return text.to_pandas()
