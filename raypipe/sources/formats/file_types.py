"""Tells what type a file has, so that raypipe can choose its reader, or refuse it by the name of its format."""

import re
import zipfile
from dataclasses import dataclass

import pyarrow as pa

from raypipe.sources.formats.compression import COMPRESSION_SUFFIXES, decompress

FIRST_BYTES = 1024  # enough for every signature

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x19]")
_NEVER_IN_TEXT = b"\0\0\0\0"  # UTF-16 and UTF-32 have shorter runs of zeros
_UNPACK = "Unpack it first"
_SAVE_AS = "Save it as .xlsx or CSV"
_EXPORT = "Export its table to parquet or CSV"


@dataclass(frozen=True)
class FileType:
    """Describes a type of file, and what a user can do if raypipe does not read it as it is."""

    name: str  # completes "it is ..."
    advice: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None  # a regular expression for the file's start
    is_binary: bool = True  # then the signature does not count in text, such as a header that starts with ORCHARD


def _convert_with(function: str) -> str:
    return f"Convert it to parquet, for example with {function}"


PARQUET = FileType("a parquet file", "Rename it to end with .parquet", (".parquet", ".parq", ".pq"), rb"PAR[1E]")
ARROW = FileType(
    "a Feather/Arrow file",
    "Rename it to end with .feather",
    (".feather", ".arrow", ".ipc", ".arrows"),
    rb"ARROW1\0\0|FEA1\0\0\0\0|\xff\xff\xff\xff...\0.\0\0\0",
)
EXCEL = FileType("an Excel workbook", "Rename it to end with .xlsx", (".xlsx", ".xlsm"))
READ_TYPES = (PARQUET, ARROW, EXCEL)

_ZIP = FileType("a zip archive", _UNPACK, (".zip",), rb"PK\x03\x04|PK\x05\x06")
_DAMAGED_ZIP = FileType("a zip archive or an Excel workbook that is cut short or damaged", "Copy or save it again", ())
_XLSB = FileType("a binary Excel workbook (.xlsb)", _SAVE_AS, (".xlsb",))
_ODS = FileType("an OpenDocument file (.ods)", _SAVE_AS, (".ods",))
_NUMPY = FileType("a NumPy file", "Save its array as Zarr, or as a table in parquet", (".npy", ".npz"), rb"\x93NUMPY")
_ZIP_TYPE_BY_MEMBER = {"xl/workbook.xml": EXCEL, "xl/workbook.bin": _XLSB, "META-INF/manifest.xml": _ODS}

_TYPES = (
    *READ_TYPES,
    _ZIP,
    _XLSB,
    _ODS,
    _NUMPY,
    FileType("a tar archive", _UNPACK, (".tar", ".tgz"), rb".{257}ustar"),
    FileType("a 7z archive", _UNPACK, (".7z",), rb"7z\xbc\xaf\x27\x1c"),
    FileType("a RAR archive", _UNPACK, (".rar",), rb"Rar!\x1a\x07"),
    FileType("compressed with xz", _UNPACK, (".xz", ".lzma"), rb"\xfd7zXZ\0|\x5d\0\0..\xff{8}"),
    FileType("compressed with Snappy", _UNPACK, (".snappy", ".sz"), rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0"),
    FileType("compressed with Unix compress (.Z)", _UNPACK, (".z",), rb"\x1f\x9d"),
    FileType(
        "an Excel 97-2003 workbook (.xls), or a workbook with a password",
        "Save it as .xlsx without a password, or as CSV",
        (".xls",),
        rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    ),
    FileType("an ORC file", _convert_with("pandas.read_orc"), (".orc",), rb"ORC"),
    FileType("an Avro file", _convert_with("polars.read_avro"), (".avro",), rb"Obj\x01"),
    FileType("a Python pickle", _convert_with("pandas.read_pickle"), (".pkl", ".pickle"), rb"\x80[\x02-\x05]"),
    FileType(
        "an HDF5 or netCDF file",
        "Convert it to parquet with pandas.read_hdf, or to Zarr with xarray",
        (".h5", ".hdf5", ".hdf", ".nc", ".nc4"),
        rb"\x89HDF\r\n|CDF[\x01\x02\x05]",
    ),
    FileType("an SQLite database", _EXPORT, (".sqlite", ".sqlite3"), rb"SQLite format 3\0"),
    FileType("a DuckDB database", _EXPORT, (".duckdb",), rb".{8}DUCK"),
    FileType("an Access database", _EXPORT, (".mdb", ".accdb"), rb"\0\x01\0\0Standard (Jet|ACE) DB"),
    FileType("a Stata file", _convert_with("pandas.read_stata"), (".dta",), rb"<stata_dta>|[n-s][\x01\x02]\x01\0"),
    FileType(
        "a SAS file",
        _convert_with("pandas.read_sas"),
        (".sas7bdat", ".xpt"),
        rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
        is_binary=False,
    ),
    FileType("an SPSS file", _convert_with("pandas.read_spss"), (".sav", ".zsav"), rb"\$FL[23]"),
    FileType(
        "an R data file",
        _convert_with("arrow::write_parquet in R"),
        (".rds", ".rdata", ".rda"),
        rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]",
    ),
    FileType("a MATLAB file", _EXPORT, (".mat",), rb"MATLAB \d\.\d MAT-file"),
    FileType("a PDF document", "Get the data behind it as CSV or .xlsx", (".pdf",), rb"%PDF-\d", is_binary=False),
    FileType(
        "JSON or JSON Lines",
        _convert_with("pandas.read_json"),
        (".json", ".jsonl", ".ndjson"),
        rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[\s*["\d-])',
        is_binary=False,
    ),
    FileType(
        "an XML or HTML document",
        _EXPORT,
        (".xml", ".html", ".htm"),
        rb"(\xef\xbb\xbf)?\s*(?i:<\?xml|<!doctype html|<html|<table)",
        is_binary=False,
    ),
)


def type_by_suffix(name: str) -> FileType | None:
    """Return the type that a file's name claims, also under a compression's suffix. CSV gives None."""
    name = name.lower()
    if name.endswith(COMPRESSION_SUFFIXES):
        name = name.rpartition(".")[0]
    return next((file_type for file_type in _TYPES if name.endswith(file_type.suffixes)), None)


def type_by_content(first_bytes: bytes, name: str) -> FileType | None:
    """Return the type that a file's first bytes show, or None if it may be CSV. Workbooks count as zip archives.

    The suffix counts only for content that is no text, since many programs export CSV under a name such as sales.xls.
    """
    looks_binary = bool(_CONTROL_CHARACTER.search(first_bytes))
    for file_type in _TYPES:
        has_signature = file_type.signature and re.match(file_type.signature, first_bytes, re.DOTALL)
        if has_signature and (looks_binary or not file_type.is_binary):
            return file_type
    return type_by_suffix(name) if _NEVER_IN_TEXT in first_bytes else None


def identify(file: pa.NativeFile, name: str) -> FileType | None:
    """Return the type of an open file with this name, or None if it may be CSV. It is not decompressed."""
    file.seek(0)
    file_type = type_by_content(file.read(FIRST_BYTES), name)
    return _identify_zip(file) if file_type is _ZIP else file_type


def _identify_zip(file: pa.NativeFile) -> FileType:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return _DAMAGED_ZIP
    for member, file_type in _ZIP_TYPE_BY_MEMBER.items():
        if member in members:
            return file_type
    return _NUMPY if members and all(member.endswith(".npy") for member in members) else _ZIP


def explain_content(file: pa.NativeFile, name: str, expected: FileType | None = None) -> str | None:
    """Say what an open file is and what to do. Return None if it is as `expected`, where None stands for CSV."""
    stream = decompress(file, name)
    is_compressed = stream is not file
    first_bytes = stream.read(FIRST_BYTES)
    file_type = type_by_content(first_bytes, name) if is_compressed else identify(file, name)
    if file_type and (is_compressed or file_type is not expected):
        return explain_refusal(file_type, is_compressed)
    if expected and not file_type and b"\n" in first_bytes and not _CONTROL_CHARACTER.search(first_bytes):
        return f"it is text, and not {expected.name}. Rename it to end with .csv if it is CSV"
    return None


def explain_refusal(file_type: FileType, is_compressed: bool = False) -> str:
    """Say what a file is and what to do, for a file that is not read as it is. The text has no final full stop."""
    if file_type in READ_TYPES and is_compressed:
        return f"it is {file_type.name} that was compressed as a whole. {_UNPACK}"
    if file_type in READ_TYPES:
        return f"it is {file_type.name}, which its name does not show. {file_type.advice}"
    return f"it is {file_type.name}, which raypipe does not read. {file_type.advice}"
