"""Spreadsheets. A sheet is written out as CSV text, so that it is read by the very same rules."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from typing import Any

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.trace import warn

# The reader allocates the whole rectangle around a sheet's cells, and aborts the process where it cannot.
MAX_CELLS = 100_000_000
MAX_SHEET_BYTES = 2**31
# Above these sizes a workbook must be as full, and as hard to compress, as real ones are.
SMALL_CELLS, MIN_FILLED_SHARE = 5_000_000, 0.01
SMALL_BYTES, BEST_COMPRESSION = 2**27, 100
_SHEET = re.compile(r"xl/worksheets/[^/]*xml")
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s(?:[^<>]*\s)?)t="e"')


def sheet_as_text(file: File) -> tuple[str, File, str | None]:
    """The visible sheet with the most rows: its name, its CSV text, and its first cell that is merged downwards."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with file.open_seekable() as raw:
            content = raw.read()
        if _inspect(file, content):
            content = _with_errors_as_text(content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(name) for name in names]
        chosen = max(sheets, key=lambda sheet: sheet.height)
    except InputError:
        raise
    except (CalamineError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file.shown} is not a workbook that can be read ({error}). Save it again.") from None
    _check_other_sheets(file, chosen, [sheet for sheet in sheets if sheet.height and sheet is not chosen])
    text = io.StringIO()
    text.write("\n" * (chosen.start[0] if chosen.start else 0))  # so that lines are numbered as the rows are
    csv.writer(text, lineterminator="\n").writerows([_spelt(cell) for cell in row] for row in chosen.to_python())
    corners = [
        (top, left)
        for (top, left), (bottom, right) in getattr(chosen, "merged_cell_ranges", None) or ()
        if top < bottom and left == right
    ]
    merged = next((f"row {row + 1}, column {column + 1}" for row, column in sorted(corners)), None)
    content = text.getvalue().encode()
    return chosen.name, File(file.shown, len(content), content=pa.py_buffer(content)), merged


def _check_other_sheets(file: File, chosen: Any, others: list[Any]) -> None:
    """A sheet with the same header is the rest of the same table, such as another year of a log."""
    for other in others:
        if other.height > 1 and other.to_python(nrows=1) == chosen.to_python(nrows=1):
            raise InputError(
                f"In {file.shown}, the sheets {chosen.name!r} and {other.name!r} start with the same row, and only one "
                "sheet can be read. Save each that you need as CSV, and give those files."
            )
    if others:
        names = " or ".join(repr(sheet.name) for sheet in others)
        warn(f"{file.shown}: read the longest sheet, {chosen.name!r}. To read {names}, save it as CSV.")


def _with_errors_as_text(content: bytes) -> bytes:
    """The reader leaves a cell such as #N/A empty, and an empty cell may mean no limit. An export would spell it."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(packed, "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            copy.writestr(name, _ERROR_CELL.sub(rb'\1t="str"', part) if _SHEET.fullmatch(name) else part)
    return packed.getvalue()


def _inspect(file: File, content: bytes) -> bool:
    """Check the room that the sheets of an .xlsx file will take. Returns whether any has a cell with an error."""
    has_errors = False
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return has_errors
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        n_bytes = sum(member.file_size for member in archive.infolist())
        _check_bytes(file, n_bytes, len(content))
        shared = b"".join(archive.read(name) for name in archive.namelist() if name.lower() == "xl/sharedstrings.xml")
        n_strings = max(map(int, re.findall(rb'uniqueCount="(\d{1,30})"', shared[:4096])), default=0)
        _check_bytes(file, n_strings * 24, len(content))
        lengths = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>", shared))))
        for sheet in map(archive.read, filter(_SHEET.fullmatch, archive.namelist())):
            columns = set(re.findall(rb'c r="([A-Z]+)\d+"[^>/]*>', sheet))
            rows = set(re.findall(rb'c r="[A-Z]+(\d+)"[^>/]*>', sheet))
            last_column = max(columns, key=lambda letters: (len(letters), letters), default=b"")
            width = sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(last_column)))
            max_cells = int(min(MAX_CELLS, max(SMALL_CELLS, sheet.count(b"c r=") / MIN_FILLED_SHARE)))
            height = max(map(int, rows), default=0)
            if width * height > max_cells:
                raise InputError(
                    f"{file.shown} has a sheet that reaches to {last_column.decode()}{height}, and the limit is "
                    f"{max_cells:,} cells for one as full as this. Delete the stray cells, or save it as CSV."
                )
            # Every cell gets its own copy of a shared string.
            uses = Counter(re.findall(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,18})', sheet))
            n_bytes += sum(count * lengths.get(int(number), 0) for number, count in uses.items())
            _check_bytes(file, n_bytes, len(content))
            has_errors |= b't="e"' in sheet
    return has_errors


def _check_bytes(file: File, n_bytes: int, n_packed: int) -> None:
    limit = min(MAX_SHEET_BYTES, max(SMALL_BYTES, BEST_COMPRESSION * n_packed))
    if n_bytes > limit:
        raise InputError(
            f"{file.shown} unpacks to {n_bytes:,} bytes, and the limit is {limit:,} for a file of its size. "
            "Save it as CSV."
        )


def _spelt(cell: Any) -> str:
    """A workbook keeps every number as a float, the id 7 too. Past 15 digits it has rounded them, which must show."""
    if not (isinstance(cell, float) and cell.is_integer()):
        return str(cell)
    return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.16e}"
