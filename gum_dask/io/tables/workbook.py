"""Spreadsheets. A sheet is written out as CSV text, so that it is read by the very same rules."""

import csv
import io
from typing import Any

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.log import logger


def sheet_as_text(file: File) -> tuple[str, File]:
    """The name and the CSV text of the sheet with the most rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        with file.open_seekable() as raw:
            book = CalamineWorkbook.from_filelike(io.BytesIO(raw.read()))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets = [book.get_sheet_by_name(name) for name in names]
        chosen = max(sheets, key=lambda sheet: sheet.height)
    except (CalamineError, ValueError) as error:
        raise InputError(f"{file.shown} is not a workbook that can be read ({error}). Save it again.") from None
    if others := [repr(sheet.name) for sheet in sheets if sheet.height and sheet is not chosen]:
        logger.warning(f"{file.shown}: reading the longest sheet, {chosen.name!r}, and not {', '.join(others)}.")
    text = io.StringIO()
    text.write("\n" * (chosen.start[0] if chosen.start else 0))  # so that lines are numbered as the rows are
    csv.writer(text, lineterminator="\n").writerows([_spelt(cell) for cell in row] for row in chosen.to_python())
    content = text.getvalue().encode()
    return chosen.name, File(file.shown, len(content), content=pa.py_buffer(content))


def _spelt(cell: Any) -> str:
    """A workbook keeps every number as a float, the id 7 too."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
