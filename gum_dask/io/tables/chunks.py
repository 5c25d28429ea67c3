"""A text file as chunks of whole records in UTF-8, which know their line numbers."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.tables import table
from gum_dask.io.tables.faults import ENCODING_FLAG, ReadError
from gum_dask.io.tables.records import count_lines, end_of_records, has_standard_quotes

CHUNK_BYTES = 2**21
LONGEST_LINE = 2**25
SAMPLE_BYTES = 2**17
_SAMPLE_LINES = 10


class SplitInsideQuotesError(Exception):
    """A file cannot be cut at line ends, as some may lie inside quotes. It must be read from start to end."""


@dataclass(frozen=True)
class TextFile:
    """Offsets count bytes of UTF-8, after decompression."""

    file: File
    encoding: str | None

    @property
    def is_utf8(self) -> bool:
        return self.encoding in (None, "utf-8", "utf-8-sig")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.file.open() as stream:
            try:
                yield (
                    stream
                    if self.is_utf8
                    else pa.transcoding_input_stream(pa.input_stream(stream), self.encoding, "utf-8")
                )
            except UnicodeError as error:
                raise ReadError(
                    f"{self.file.shown} is not {self.encoding} text ({error}). Check ", ENCODING_FLAG, "."
                ) from None

    def head(self) -> tuple[int, str]:
        """The offset after any byte order mark, and the first whole lines."""
        data = b""
        with self.open() as stream:
            while more := stream.read(max(SAMPLE_BYTES, len(data))):
                data += more
                end = _end_of_lines(data)
                if len(data) - end > LONGEST_LINE:
                    raise self.too_long(end)
                if len(data) >= SAMPLE_BYTES and (count_lines(data) >= _SAMPLE_LINES or end > LONGEST_LINE):
                    data = data[:end]
                    break
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        if not self.is_utf8 and data.startswith(codecs.BOM_UTF8.decode(self.encoding or "", "replace").encode()):
            raise ReadError(f"{self.file.shown} is marked as UTF-8, not {self.encoding}. Check ", ENCODING_FLAG, ".")
        opening = data[:200]
        if opening.count(0) > len(opening) / 3:
            raise ReadError(f"{self.file.shown} is not UTF-8 text. If it is UTF-16, give ", ENCODING_FLAG, " 'utf-16'.")
        return start, Chunk(self, start, data[start:]).text()

    def line_at(self, offset: int) -> str:
        """A place for a message. It costs a read of the file up to there."""
        line, last = 1, b""
        with self.open() as stream:
            while offset and (data := stream.read(min(offset, CHUNK_BYTES))):
                line += count_lines(last + data) - count_lines(last)
                offset, last = offset - len(data), data[-1:]
        return f"{self.file.shown}, line {line}"

    def too_long(self, offset: int) -> InputError:
        return InputError(
            f"{self.line_at(offset)}: the line is longer than the limit of {LONGEST_LINE:,} bytes. "
            "Check that the file is a table, and that no quote on this line is left open."
        )

    def ranges(self, start: int) -> list[tuple[int, int | None]]:
        """Stretches from `start` on that begin at line starts, and share out evenly between two workers or more."""
        n_ranges = -(-(self.file.size - start) // table.PART_BYTES)
        if n_ranges <= 1 or not self.is_utf8 or not self.file.allows_ranges:
            return [(start, None)]
        n_ranges += n_ranges % 2
        starts = {start}
        with self.file.open_raw(block_size=2**16) as raw:
            for at in range(1, n_ranges):
                raw.seek(start + (self.file.size - start) * at // n_ranges)
                while (line := raw.read(2**16)) and b"\n" not in line:
                    if b"\r" in line[:-1]:  # old Mac line ends
                        return [(start, None)]
                starts.add(raw.tell() - len(line) + line.find(b"\n") + 1)
        return [*pairwise(sorted(starts)), (max(starts), None)]

    def chunks(self, start: int, stop: int | None, separator: str | None, is_whole: bool) -> Iterator["Chunk"]:
        """The text between two line starts. Without a `separator`, quotes mean nothing."""
        with self.open() as stream:
            if is_whole:
                stream.read(start)
            else:
                stream.seek(start)
            rest = b""
            while data := stream.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - start - len(rest))):
                data = rest + data
                chunk = self._chunk(start, data[: _end_of_lines(data)], separator, is_whole)
                if separator and not chunk.has_standard_quotes:
                    chunk = self._chunk(start, data[: end_of_records(data, separator)], separator, is_whole)
                start, rest = start + len(chunk.data), data[len(chunk.data) :]
                if len(rest) > LONGEST_LINE:
                    raise self.too_long(start)
                if chunk.data:
                    yield chunk
            if rest:
                yield self._chunk(start, rest + b"\n", separator, is_whole)

    def _chunk(self, start: int, data: bytes, separator: str | None, is_whole: bool) -> "Chunk":
        chunk = Chunk(self, start, data, separator is None or has_standard_quotes(data, separator))
        if not (is_whole or chunk.has_standard_quotes):
            raise SplitInsideQuotesError
        if not data.isascii():
            chunk.text()
        return chunk


@dataclass(frozen=True)
class TextRange:
    """The bytes of a file that one task reads."""

    source: TextFile
    start: int
    stop: int | None
    is_whole: bool  # whether it is all the data of its file

    @property
    def size(self) -> int:
        return (self.source.file.size if self.stop is None else self.stop) - self.start


@dataclass(frozen=True)
class Chunk:
    source: TextFile
    start: int
    data: bytes
    has_standard_quotes: bool = True

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise ReadError(
                f"{self.source.line_at(self.start + error.start)}: the byte 0x{self.data[error.start]:02X} is not "
                "UTF-8 text. Save the file as UTF-8, or name its encoding, as in ",
                ENCODING_FLAG,
                " 'cp1252'.",
            ) from None

    def line_at(self, character: int) -> str:
        return self.source.line_at(self.start + len(self.text()[:character].encode()))


def _end_of_lines(data: bytes) -> int:
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
