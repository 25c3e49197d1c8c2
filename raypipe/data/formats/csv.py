"""CSV and TSV files in UTF-8, gzipped or not. A file's first megabytes decide its types, and one task reads it."""

import io
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raypipe.data.formats import Contents, Reading
from raypipe.storage import Location

_SAMPLE_BYTES = 1 << 22
# Only spellings that lose nothing, so an id such as 007 or 1.10 is text. Beside an empty cell, pandas writes 1 as 1.0.
_LABEL_SPELLINGS = {
    pa.int64(): r"(0|-?[1-9]\d{0,17})(\.0)?",
    pa.float64(): r"-?(0|[1-9]\d{0,6})(\.0|\.\d{0,6}[1-9])?",
    pa.bool_(): "(?i:true|false)",
}


def _plain(location: Location, file: pa.NativeFile) -> pa.NativeFile:
    return pa.CompressedInputStream(file, "gzip") if location.name.lower().endswith(".gz") else file


def _parsing(location: Location) -> pyarrow.csv.ParseOptions:
    is_tsv = location.name.lower().removesuffix(".gz").endswith(".tsv")
    return pyarrow.csv.ParseOptions(delimiter="\t" if is_tsv else ",", newlines_in_values=True)


def _text(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.if_else(pc.equal(column, ""), None, column)


def _all_match(column: pa.Array | pa.ChunkedArray, pattern: str) -> bool | None:
    """None if all are empty."""
    matches: bool | None = pc.all(pc.match_substring_regex(_text(column), f"^({pattern})$")).as_py()
    return matches


def _label_type(sample: pa.ChunkedArray) -> pa.DataType:
    return next((kind for kind, pattern in _LABEL_SPELLINGS.items() if _all_match(sample, pattern)), pa.string())


def _labels(column: pa.Array, name: str, kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        return column
    if _all_match(column, _LABEL_SPELLINGS[kind]) is False:
        raise pa.ArrowInvalid(f"the column {name!r} starts with values of type {kind}, and has others further down")
    return pc.replace_substring_regex(column, r"\.0+$", "").cast(kind)


def _whole_rows(sample: bytes) -> bytes:
    """Up to the last line break that is not inside quotes."""
    end = sample.rfind(b"\n")
    quotes = sample.count(b'"', 0, end)
    while quotes % 2 and (earlier := sample.rfind(b"\n", 0, end)) >= 0:
        quotes, end = quotes - sample.count(b'"', earlier, end), earlier
    return sample[: (end if quotes % 2 == 0 else sample.rfind(b"\n")) + 1]


def describe(location: Location, labels: Collection[str]) -> Contents:
    with location.open() as file:
        stream = _plain(location, file)
        sample = stream.read(_SAMPLE_BYTES)
        is_whole, fraction = not stream.read(1), file.tell() / max(file.size(), 1)
    if not sample.strip():
        return Contents(pa.schema([]), {})
    table = pyarrow.csv.read_csv(
        io.BytesIO(sample + b"\n" if is_whole else _whole_rows(sample)),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2 * _SAMPLE_BYTES),
        _parsing(location),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
    )
    try:
        names = table.column_names
    except UnicodeDecodeError:
        raise pa.ArrowInvalid("its header is not UTF-8") from None
    types = [
        _label_type(column) if name in labels else column.type
        for name, column in zip(names, table.columns, strict=True)
    ]
    types = [pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else kind for kind in types]
    rows = len(table) if is_whole else int(len(table) / fraction) + 1
    return Contents(pa.schema(zip(names, types, strict=True)), {0: rows}, is_whole, dict.fromkeys(names, 0))


def batches(location: Location, reading: Reading) -> Iterator[pa.RecordBatch]:
    schema = describe(location, reading.labels).schema
    types = {name: schema.field(name).type for name in reading.columns}
    labels = {name: types[name] for name in reading.labels if name in types}
    types |= {name: pa.string() for name, kind in types.items() if kind == pa.null()}
    types |= {name: pa.float64() for name in reading.numbers if name in types and types[name] != pa.bool_()}
    converting = pyarrow.csv.ConvertOptions(
        column_types=types | dict.fromkeys(labels, pa.string()), include_columns=reading.columns
    )
    # Each block costs some time for each column.
    options = pyarrow.csv.ReadOptions(use_threads=False, block_size=max(_SAMPLE_BYTES, 4096 * len(schema)))
    with location.open() as file:
        for batch in pyarrow.csv.open_csv(_plain(location, file), options, _parsing(location), converting):
            columns = {
                name: _text(each) if each.type == pa.string() else each
                for name, each in zip(reading.columns, batch.columns, strict=True)
            }
            yield pa.record_batch(columns | {name: _labels(columns[name], name, kind) for name, kind in labels.items()})
