"""Feather and Arrow files prepare to what the same rows in parquet do."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pytest

from raypipe import InputError
from raypipe.sources.formats import CsvHints, ReadRequest, arrow
from raypipe.storage.location import Location
from tests.sources.twins import assert_twins, panel

pytestmark = pytest.mark.filterwarnings("ignore:Feather V1")


def table(**columns):
    result = pa.Table.from_pandas(panel()).replace_schema_metadata()
    for name, convert in columns.items():
        result = result.set_column(result.column_names.index(name), name, convert(result[name].combine_chunks()))
    return result


def ipc(content, new=pa.ipc.new_file, rows=7, compression=None):
    sink = pa.BufferOutputStream()
    with new(sink, content.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(content, rows)
    return sink.getvalue().to_pybytes()


def feather(content, **options):
    sink = pa.BufferOutputStream()
    pyarrow.feather.write_feather(content, sink, **options)
    return sink.getvalue().to_pybytes()


def as_polars_categories(column):
    encoded = column.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.uint32()), encoded.dictionary.cast(pa.string_view()))


FORMS = {
    "pandas.feather": lambda: feather(panel().astype({"shop": "category"}).set_index("date")),
    "zstd.arrow": lambda: ipc(table(), compression="zstd"),
    "stream.arrows": lambda: ipc(table(), pa.ipc.new_stream, compression="lz4"),
    "stream.arrow": lambda: ipc(table(), pa.ipc.new_stream),
    "version-1.feather": lambda: feather(table(), version=1),
    "polars.ipc": lambda: ipc(table(shop=as_polars_categories, mood=lambda text: text.cast(pa.string_view()))),
    "encoded.arrow": lambda: ipc(table(shop=pc.run_end_encode, price=pc.dictionary_encode, date=pc.dictionary_encode)),
    "seconds.arrow": lambda: ipc(table(date=lambda times: times.cast(pa.timestamp("s")))),
    "date64.arrow": lambda: ipc(table(date=lambda times: times.cast(pa.date64()))),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_equals_its_parquet(prepare, clean, monkeypatch, name):
    monkeypatch.setattr(arrow, "_MIN_GROUP_ROWS", 10)
    assert_twins(prepare({name: FORMS[name]()}), clean)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_an_index_that_pandas_stores_as_a_range_is_a_column(prepare, monkeypatch, new):
    monkeypatch.setattr(arrow, "_MIN_GROUP_ROWS", 10)
    monkeypatch.setattr(arrow, "_STREAM_SAMPLE_BYTES", 1)
    frame = panel(range(5, 65, 2), shops=["a"])
    indexed = pa.Table.from_pandas(frame.drop(columns="date").set_axis(pd.RangeIndex(5, 65, 2, name="date")))
    assert "date" not in indexed.column_names
    assert_twins(prepare({"a.arrow": ipc(indexed, new)}), prepare(frame))


def test_any_row_group_is_read_by_itself_in_batches_of_the_size_asked_for(tmp_path):
    file = Location.of(tmp_path / "a.arrow")
    file.write(ipc(pa.table({"text": ["x"] * 12_000, "n": np.arange(12_000)}), rows=1000, compression="lz4"))
    assert arrow.describe(file, CsvHints()).row_groups == {0: 5000, 5: 5000, 10: 2000}
    batches = list(arrow.batches(file, ReadRequest({5: 5000}, ["n"], batch_rows=600)))
    assert max(map(len, batches)) == 600
    assert pa.concat_batches(batches).to_pydict() == {"n": list(range(5000, 10_000))}


def test_a_long_stream_is_estimated_and_then_read_to_its_end(tmp_path):
    file = Location.of(tmp_path / "a.arrows")
    file.write(ipc(pa.table({"n": np.arange(500_000)}), pa.ipc.new_stream, rows=10_000))
    contents = arrow.describe(file, CsvHints())
    assert not contents.is_counted and contents.row_groups[0] == pytest.approx(500_000, rel=0.01)
    assert sum(map(len, arrow.batches(file, ReadRequest(contents.row_groups, ["n"], 50_000)))) == 500_000


@pytest.mark.parametrize("name", ["zstd.arrow", "stream.arrows", "version-1.feather"])
def test_a_file_that_is_cut_short_is_refused(prepare, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}.* again"):
        prepare({name: FORMS[name]()[:-100]})
