"""The layouts whose lines are lists of items: adjacency lists, which start with the user, and baskets, which do not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import as_mask, is_empty, matching, read_ids
from gum_dask.io.tables.faults import SKIP_ADVICE
from gum_dask.io.tables.records import SPACES, split_records
from gum_dask.io.tables.table import Batch, Request, Table
from gum_dask.io.tables.text import LinesPiece
from gum_dask.matrix.block import Block
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.runs import Entries
from gum_dask.options import ReadOptions
from gum_dask.trace import warn


@dataclass(frozen=True)
class ItemLists:
    """Each mention of an item is an event."""

    separator: str
    has_users: bool
    skip_bad_lines: bool
    skip_missing_ids: bool

    def entries(self, piece: LinesPiece, tally: Counter[str]) -> Iterator[Entries]:
        n_lines = piece.number << 40  # a basket's number keeps the order of the pieces, and of the lines in each
        for batch in piece.batches(Request({0: "any"}, self.skip_bad_lines), tally):
            batch.drop(matching(batch.columns[0], r"|[#%](\s.*)?"))
            cells = self._split(batch)
            ids, starts = pc.utf8_trim(cells.flatten(), SPACES), cells.offsets.to_numpy()[:-1]
            rows, is_item = pc.list_parent_indices(cells).to_numpy(), ~is_empty(ids)
            batch.drop(np.bincount(rows, is_item, len(batch)) == 0)
            if self.has_users:
                is_item[starts] = False
                users = read_ids(batch, pc.utf8_rtrim(ids.take(starts), ":"), "column 1", self.skip_missing_ids)
            else:
                users = pa.array(np.arange(n_lines, n_lines + len(batch)))
                n_lines += len(batch)
            if batch.good is not None:
                is_item &= batch.good[rows]
            values = np.ones(np.count_nonzero(is_item), np.float32)
            yield Entries(users.take(rows[is_item]), ids.filter(is_item), values, idle_users=batch.kept(users))

    def _split(self, batch: Batch) -> pa.ListArray:
        lines = batch.columns[0]
        if not as_mask(pc.match_substring(lines, '"')).any():
            return (
                pc.ascii_split_whitespace(lines) if self.separator == " " else pc.split_pattern(lines, self.separator)
            )
        split = [next(split_records(line, self.separator), (0, [""]))[1] for line in lines.to_pylist()]
        batch.reject(
            np.array([cells is None for cells in split]), lambda _: (": a quote is never closed. Mend it", SKIP_ADVICE)
        )
        return pa.array([cells or [""] for cells in split])


def item_lists(table: Table, options: ReadOptions) -> tuple[Table, ItemLists]:
    """The table with its pieces numbered, and how to read them. Warns where the layout is an uncertain guess."""
    lines, separator = [line for line in table.sample[0].to_pylist() if line[0] not in "#%"], table.separator or " "
    pieces = [replace(piece, number=at) for at, piece in enumerate(table.each_piece()) if isinstance(piece, LinesPiece)]
    if not options.layout:
        if matching(table.sample[0], r"\S+(\s+\d+:[-+.\deE]+)+").mean() > 0.5:
            raise InputError(f"{table.shown} has item:value pairs, as LIBSVM writes them. Export it in long layout.")
        rows = [[cell.strip() for cell in line.split(separator.strip(" ") or None)] for line in lines]
        firsts = [row[0] for row in rows]
        are_items_too = not all(map(str.isdecimal, firsts)) and set(firsts) & {cell for row in rows for cell in row[1:]}
        n_files = len({piece.source.file.shown for piece in pieces})  # a user may have a line in each
        if max(Counter(firsts).values(), default=0) > n_files or are_items_too:
            warn(
                f"{table.shown}: the first entry of each line was read as the user. If each line is a basket "
                "of items, give --layout baskets. Otherwise confirm with --layout adjacency."
            )
    if (
        table.line_layout == "baskets"
        and separator == " "
        and not options.separator
        and not matching(pa.array(lines), r"[\d ]*").all()
    ):
        warn(f"{table.shown}: each word was read as an item. Confirm that with --separator 'space', or name another.")
    layout = ItemLists(separator, table.line_layout == "adjacency", options.skip_bad_lines, options.skip_missing_ids)
    return replace(table, pieces=list(pieces)), layout


def without_user_ids(matrix: Matrix) -> Matrix:
    blocks = matrix.blocks.map(_without_ids)
    return replace(matrix, blocks=blocks.persist() if matrix.in_memory else blocks, has_user_ids=False)


def _without_ids(block: Block) -> Block:
    return Block(block.values)
