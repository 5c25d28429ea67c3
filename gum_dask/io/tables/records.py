"""How delimited text falls into records and cells.

Arrow's parser reads text that follows RFC 4180, far faster. The splitting here reads the sample and the chunks
that do not: it knows line numbers, spaces around quotes, backslash escapes and quotes that are merely text.
"""

import re
from collections.abc import Iterator
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

# The separator of a table that has one column: text never holds it.
NO_SEPARATOR = "\x1f"
SPACES = " \t\xa0\0"

_LINE = re.compile(r"(?P<content>[^\r\n]*)(?:\r\n|\r|\n|\Z)")


def split_records(text: str, separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's offset and trimmed cells, or None for one with an unclosed quote. Empty lines are left out."""
    at = 0
    while at < len(text) and (line := _LINE.match(text, at)):
        start, at = at, line.end()
        content = line["content"]
        if '"' in content:
            cells, end = _quoted_record(text, start, separator)
            if cells is not None:
                at = end
            yield start, cells
        elif content:
            cells = content.split() if separator == " " else content.split(separator)
            yield start, [cell.strip(SPACES) for cell in cells]


def _quoted_record(text: str, at: int, separator: str) -> tuple[list[str] | None, int]:
    cells = []
    while cell := _cell_pattern(separator).match(text, at):
        if cell["doubled"] is not None:
            content = cell["doubled"].replace('""', '"')
        elif cell["escaped"] is not None:
            content = re.sub(r'\\(["\\])', r"\1", cell["escaped"])
        else:
            content = cell["bare"]
            if content.startswith('"') and content.count('"') % 2:
                break
        cells.append(content.strip(SPACES))
        at = cell.end()
        if cell["end"] is not None:
            return cells, at
    return None, at


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    between = r"[ \t]" if separator == " " else re.escape(separator)
    gap = " *" if separator == "\t" else r"[ \t]*"
    # Each repeated group is atomic, since before Python 3.11.5 a failed try under *+ could still consume text.
    doubled, escaped = r'"(?P<doubled>(?>[^"]++|"")*+)"', r'"(?P<escaped>(?>[^"\\\r\n]++|\\.)*+)"'
    bare = rf"(?P<bare>(?>(?!{between})[^\r\n])*+)"
    return re.compile(rf"{gap}+(?:{doubled}|{escaped}|{bare})(?:{gap}(?P<end>\r\n|\r|\n|\Z)|{gap}{between})")


def has_standard_quotes(data: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes one, is doubled inside one, or is text in a cell that starts bare."""
    if b'"' not in data:
        return True
    if len(separator.encode()) > 1:
        return False
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}]*|[^" \t{ends}][^{ends}]*)'
    return pc.match_substring_regex(pa.scalar(data), rf"\A{cell}(?:[{ends}]{cell})*\z").as_py()


def end_of_records(data: bytes, separator: str) -> int:
    """Where the last whole record ends, for text whose quotes may hold line breaks."""
    ends = re.escape(separator.encode()[-1:]) + rb" \r\n"
    quoted = rb'(?<![^%s])"(?>[^"]++|"")*+"' % ends
    inside_a_cell = rb'(?<=[^%s])"' % ends
    records = re.match(rb'(?>(?>[^"\r\n]++|%s|%s)*+[\r\n])*+' % (quoted, inside_a_cell), data)
    return records.end() if records else 0


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
