"""Turns the bytes of a CSV file into blocks of text that end where a row ends."""

import codecs
import io

import pyarrow as pa

from raypipe import limits
from raypipe.sources.formats import CsvHints, FileFormatError
from raypipe.sources.formats.compression import decompress
from raypipe.sources.formats.file_types import FIRST_BYTES, explain_refusal, type_by_content

_DOS_END_OF_FILE = "\x1a"
_BYTE_ORDER_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_UTF_8 = "utf-8-sig"  # skips a byte order mark, if there is one
_BYTES_CHECKED_FOR_UTF_16 = 200


class TextReader:
    """Reads a file, compressed or not, in blocks of whole rows. Every kind of line end becomes a line feed."""

    def __init__(self, file: pa.NativeFile, name: str, hints: CsvHints) -> None:
        self._stream = decompress(file, name)
        self._first_bytes = self._stream.read(FIRST_BYTES)  # until they are decoded
        other_type = type_by_content(self._first_bytes, name)
        if other_type:
            raise FileFormatError(explain_refusal(other_type, is_compressed=self._stream is not file))
        self.encoding = hints.encoding or _detect_encoding(self._first_bytes)
        self.has_ended = False
        self._fallback_encoding = hints.other_encoding
        self._is_encoding_final = bool(hints.encoding)
        self._is_ascii_so_far = True
        self._decoder = codecs.getincrementaldecoder(self.encoding)()
        self._newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        self._buffer = ""

    def read_block(self, size: int, min_lines: int = 1) -> str:
        """Return the next whole rows. It reads `size` bytes at a time, until it has `min_lines` lines."""
        self._fill_buffer(size)
        while (
            not self.has_ended and self._buffer.count("\n") < min_lines and len(self._buffer) <= limits.CSV_LINE_BYTES
        ):
            self._fill_buffer(size)
        end = len(self._buffer) if self.has_ended else _find_end_of_rows(self._buffer)
        if end == 0:
            raise FileFormatError(
                f"a line is longer than the limit of {limits.CSV_LINE_BYTES:,} bytes. Check its line ends"
            )
        block = self._buffer[:end]
        self._buffer = self._buffer[end:]
        return block

    def _fill_buffer(self, size: int) -> None:
        content = self._first_bytes + self._stream.read(size)
        self._first_bytes = b""
        self.has_ended = len(content) < size
        text = self._newline_decoder.decode(self._decode(content), self.has_ended)
        if "\0" in text:
            raise FileFormatError(
                "it has zero bytes, so it is damaged or no text. Write it again, or set data.encoding"
            )
        self._buffer += text
        self._is_ascii_so_far = self._is_ascii_so_far and content.isascii()
        if self.has_ended:
            self._buffer = self._buffer.removesuffix(_DOS_END_OF_FILE).removesuffix("\n") + "\n"

    def _decode(self, content: bytes) -> str:
        incomplete_character = self._decoder.getstate()[0]
        try:
            return self._decoder.decode(content, self.has_ended)
        except UnicodeDecodeError as error:
            if self._can_fall_back(error):
                self.encoding = self._fallback_encoding
                self._decoder = codecs.getincrementaldecoder(self.encoding)()
                self._is_encoding_final = True
                return self._decode(incomplete_character + content)
            excerpt = error.object[max(error.start - 20, 0) : error.end + 10]
            raise FileFormatError(
                f"{excerpt!r} is not {self.encoding.removesuffix('-sig')}. Set data.encoding"
            ) from None

    def _can_fall_back(self, error: UnicodeDecodeError) -> bool:
        """ASCII does not show that a file is UTF-8, and it reads the same in the fallback encoding."""
        is_utf_8_assumed = self.encoding == _UTF_8 and not self._is_encoding_final
        return is_utf_8_assumed and self._is_ascii_so_far and error.object[: error.start].isascii()


def _detect_encoding(first_bytes: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if first_bytes.startswith(mark):
            return encoding
    # In UTF-16, every second byte of ASCII text is zero.
    checked = first_bytes[:_BYTES_CHECKED_FOR_UTF_16]
    even_zeros = checked[0::2].count(0)
    odd_zeros = checked[1::2].count(0)
    if abs(even_zeros - odd_zeros) > len(checked) // 8:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    return _UTF_8


def _find_end_of_rows(text: str) -> int:
    """Return the position after the last line feed outside quotes, or else after the last line feed, or else 0."""
    last_line_feed = text.rfind("\n")
    line_feed = last_line_feed
    quotes_before = text.count('"', 0, max(line_feed, 0))
    while quotes_before % 2:
        previous_line_feed = text.rfind("\n", 0, line_feed)
        if previous_line_feed < 0:
            return last_line_feed + 1
        quotes_before -= text.count('"', previous_line_feed, line_feed)
        line_feed = previous_line_feed
    return line_feed + 1
