"""Opens a file in any of the compressions that pyarrow can read as a stream."""

import re

import pyarrow as pa

COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bz2", ".zst", ".zstd", ".lz4", ".br")

_SIGNATURE_BYTES = 10
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",  # pzstd starts with the second, a frame to be skipped
    "lz4": rb"\x04\x22\x4d\x18",
}
_BROTLI_SUFFIXES = (".csv.br", ".tsv.br", ".txt.br")  # Brotli has no signature, and .br alone may stand for Brazil


def find_compression(file: pa.NativeFile, name: str) -> str | None:
    """Return pyarrow's name for the compression of an open file with this name, or None if it has none."""
    file.seek(0)
    first_bytes = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    for compression, signature in _SIGNATURES.items():
        if re.match(signature, first_bytes):
            return compression
    return "brotli" if name.lower().endswith(_BROTLI_SUFFIXES) else None


def decompress(file: pa.NativeFile, name: str) -> pa.NativeFile:
    """Return a stream of the file's uncompressed bytes."""
    compression = find_compression(file, name)
    return pa.CompressedInputStream(file, compression) if compression else file
