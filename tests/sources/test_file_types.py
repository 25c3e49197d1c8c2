"""Compressed CSV is read, and any format that is not read is refused by its name."""

import gzip
import io
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from raypipe import InputError
from tests.helpers import Prepared
from tests.sources.twins import assert_twins, job_at, panel, write

CSV = panel().to_csv(index=False).encode()


def compressed(content, compression):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, compression) as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, CSV)
    return file.getvalue()


def tarred():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return file.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table sales (shop)")
        return connection.serialize()


def prepare_named(folder, name, content):
    return Prepared(job_at(write(folder, {name: content}) / name, folder / "runs"))


COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "br": "brotli"}
NUMBERS = panel()[["sales", "price"]]
# By suffix: the content, and the name that the message must give.
REFUSED = {
    "csv.xz": (lzma.compress(CSV), "xz"),
    "zip": (zipped("a.csv"), "a zip archive,"),
    "tar.gz": (tarred(), "tar archive"),
    "7z": (b"7z\xbc\xaf\x27\x1c\0\x04", "7z"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16), "97-2003"),
    "xlsb": (zipped("xl/workbook.bin"), "binary Excel"),
    "ods": (zipped("META-INF/manifest.xml"), "OpenDocument"),
    "orc": (saved(NUMBERS.to_orc), "ORC"),
    "avro": (b"Obj\x01\x04\x14avro.codec", "Avro"),
    "json": (NUMBERS.to_json(orient="records", indent=2), "JSON"),
    "jsonl.gz": (gzip.compress(NUMBERS.to_json(orient="records", lines=True).encode()), "JSON"),
    "pkl": (pickle.dumps(NUMBERS), "pickle"),
    "h5": (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
    "nc": (b"CDF\x01\0\0\0\0", "netCDF"),
    "db": (database(), "SQLite"),
    "duckdb": (b"\x01checksuDUCK\x40\0", "DuckDB"),
    "dta": (saved(NUMBERS.to_stata), "Stata"),
    "118.dta": (saved(lambda file: NUMBERS.to_stata(file, version=118)), "Stata"),
    "sas7bdat": (bytes(12) + b"\xc2\xea\x81\x60\xb3\x14", "SAS"),
    "sav": (b"$FL2@(#) SPSS\x02\0", "SPSS"),
    "rds": (gzip.compress(b"X\n\0\0\0\x03\0\x04"), "R data"),
    "npy": (saved(lambda file: np.save(file, NUMBERS)), "NumPy"),
    "npz": (saved(lambda file: np.savez(file, NUMBERS)), "NumPy"),
    "pdf": (b"%PDF-1.7\n1 0 obj\n", "PDF"),
    "html": (NUMBERS.to_html(), "HTML"),
    "feather.gz": (gzip.compress(saved(NUMBERS.to_feather)), "Arrow file that was compressed as a whole"),
}


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_compressed_csv_equals_its_parquet_unless_it_is_cut_short(prepare, clean, suffix):
    content = b"".join(compressed(part, COMPRESSIONS[suffix]) for part in (CSV[:999], CSV[999:]))
    assert_twins(prepare({f"a.csv.{suffix}": content}), clean)
    with pytest.raises(InputError, match=rf"Cannot read .*a\.csv\.{suffix}"):
        prepare({f"a.csv.{suffix}": content[:-20]})


@pytest.mark.parametrize("suffix", REFUSED)
def test_another_format_is_refused_by_its_name_whatever_its_suffix(prepare, tmp_path, suffix):
    content, name = REFUSED[suffix]
    for file in (f"a.{suffix}", "a.csv", "a.parquet", "a.xlsx"):
        with pytest.raises(InputError, match=f"it is .*{name}"):
            prepare({file: content})
    with pytest.raises(InputError, match=f"Cannot read .*: it is .*{name}"):
        prepare_named(tmp_path, f"a.{suffix}", content)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx"])
def test_a_format_that_is_read_is_found_under_another_suffix(prepare, clean, tmp_path, suffix):
    content = saved(getattr(panel(), "to_excel" if suffix == "xlsx" else f"to_{suffix}"))
    assert_twins(prepare_named(tmp_path, "a.dat", content), clean)
    with pytest.raises(InputError, match=rf"Rename it to end with \.{suffix}"):
        prepare({"a.csv": content})


def test_csv_that_is_named_as_parquet_is_told_so(prepare):
    with pytest.raises(InputError, match=r"it is text, .* Rename it to end with \.csv"):
        prepare({"a.parquet": CSV})


@pytest.mark.parametrize(("name", "first_column"), [("a.xls", "n"), ("a.xlsx", "n"), ("a.br", "BZh"), ("a", "ORCHARD")])
def test_csv_is_not_taken_for_what_its_name_or_header_resembles(clean, tmp_path, name, first_column):
    assert_twins(prepare_named(tmp_path, name, panel().to_csv(index_label=first_column)), clean)
