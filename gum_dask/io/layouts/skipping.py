"""Skip the date partitions and the row groups that `since` and `until` rule out."""

from dataclasses import replace
from itertools import accumulate
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.layouts.dates import Window, as_seconds
from gum_dask.io.layouts.roles import date_role, id_roles, value_role
from gum_dask.io.tables.opening import open_files
from gum_dask.io.tables.table import Piece, Table
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import ParquetPiece
from gum_dask.log import logger
from gum_dask.matrix.events import SECOND
from gum_dask.options import ReadOptions
from gum_dask.trace import muted


def without_ruled_out_partitions(files: list[File], options: ReadOptions) -> list[File]:
    """Only where the folders' key is the column of dates. Any other key says nothing certain of the rows' dates."""
    if len(files) < 2 or not files[0].partition or not options.given.keys() & {"since", "until"}:
        return files
    try:
        with muted():
            columns = Columns(open_files(files[-1:], options, TextStyle()), options)
            roles = id_roles(columns)
            at = date_role(columns, roles | value_role(columns, roles))[0].get("date")
        if at not in columns.table.partition:
            return files
        cells = pa.array([unquote(dict(file.partition).get(columns.name(at), "")) for file in files])
        window = Window.of(options)
        times = as_seconds(cells, window.order) * SECOND
    except InputError:  # reading all the files says what is wrong
        return files
    is_out = (times < window.since) | (times >= window.until)
    if not (kept := [file for file, out in zip(files, is_out, strict=True) if not out]):
        return files[-1:]  # whose rows give the usual message
    logger.info(f"Skipped {len(files) - len(kept):,} of {len(files):,} files, which lie outside the dates.")
    return kept


def without_ruled_out_row_groups(table: Table, column: int | None, window: Window | None) -> tuple[Table, int]:
    """It also returns how many rows are skipped."""
    if column is None or window is None or not isinstance(table.pieces, list) or table.names is None:
        return table, 0
    pieces: list[Piece] = []
    n_skipped = 0
    for piece in table.pieces:
        if not isinstance(piece, ParquetPiece) or not any(is_out := _ruled_out(piece, table.names[column], window)):
            pieces.append(piece)
            continue
        firsts, n_rows = accumulate((group.n_rows for group in piece.row_groups), initial=piece.first_row), piece.n_rows
        for group, first, out in zip(piece.row_groups, firsts, is_out, strict=False):
            if out:
                n_skipped += group.n_rows
            else:
                pieces.append(ParquetPiece(piece.file, [group], first, piece.size * group.n_rows // max(n_rows, 1)))
    return (replace(table, pieces=pieces), n_skipped) if pieces else (table, 0)


def _ruled_out(piece: ParquetPiece, name: str, window: Window) -> list[bool]:
    spans = (group.spans.get(name, (-np.inf, np.inf)) for group in piece.row_groups)
    return [last < window.since or first >= window.until for first, last in spans]
