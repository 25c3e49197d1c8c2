"""Chooses the reader for a file, and knows the suffixes by which a folder is searched."""

from raypipe.sources.formats import TYPE_OF_FORMAT, FormatName
from raypipe.sources.formats.compression import COMPRESSION_SUFFIXES
from raypipe.sources.formats.file_types import (
    ARROW,
    EXCEL,
    PARQUET,
    READ_TYPES,
    explain_content,
    explain_refusal,
    identify,
    type_by_suffix,
)
from raypipe.storage.location import Location

CSV_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
COMPRESSED_CSV_SUFFIXES = tuple(text + suffix for text in (".csv", ".tsv") for suffix in COMPRESSION_SUFFIXES)
DATA_SUFFIXES = (*PARQUET.suffixes, *CSV_SUFFIXES, *COMPRESSED_CSV_SUFFIXES, *ARROW.suffixes, *EXCEL.suffixes, ".zarr")

_PARQUET_MAGIC_BYTES = (b"PAR1", b"PARE")


def detect_format(file: Location) -> FormatName:
    """Choose a file's format. What has no other is taken for CSV, whose reader refuses it by name if it is not.

    Parquet and CSV files may be very many, so their suffixes are trusted until they are read.
    """
    name = file.name.lower()
    if name.endswith(PARQUET.suffixes):
        return "parquet"
    if name.endswith(CSV_SUFFIXES):
        return "csv"
    with file.open() as opened:
        file_type = identify(opened, name)
    return next((known for known, known_type in TYPE_OF_FORMAT.items() if known_type is file_type), "csv")


def starts_like_parquet(file: Location) -> bool:
    """Tell whether a file has parquet's first bytes."""
    with file.open() as opened:
        return bool(opened.read(4) in _PARQUET_MAGIC_BYTES)


def is_office_lock(name: str) -> bool:
    """Tell whether this is the name of the file that Excel keeps beside a workbook while it is open."""
    return name.startswith("~$") and name.lower().endswith(EXCEL.suffixes)


def explain_other_file(file: Location) -> str | None:
    """Say what a file is that a search passed over, and what to do. Return None if its type is unknown."""
    with file.open() as opened:
        explanation = explain_content(opened, file.name)
    claimed_type = type_by_suffix(file.name)
    if explanation is None and claimed_type and claimed_type not in READ_TYPES:
        return explain_refusal(claimed_type)
    return explanation
