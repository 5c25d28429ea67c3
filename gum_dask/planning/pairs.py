"""`exclude_pairs`, `only_pairs` and the like: read each input, and match its pairs to a scorer's users and items."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import tokenize
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.files import find_files, is_location
from gum_dask.io.folder import Folder
from gum_dask.io.labelled import as_frame_of_pairs
from gum_dask.io.layouts.columns import UnknownColumnError
from gum_dask.io.layouts.saved_form import TEXT_OPTIONS
from gum_dask.io.matching import align_loosely
from gum_dask.io.publish import open_result
from gum_dask.io.recommendation_folder import holds_recommendations, read_recommendations
from gum_dask.io.respelling import LIMITS, KnownIds, with_respelt_items
from gum_dask.io.side_content import SideFile, is_result
from gum_dask.io.side_table import column_of_pairs, refuse_blank_files
from gum_dask.io.sources import open_matrix
from gum_dask.io.sql.locations import database_at
from gum_dask.io.store import is_store, read_store
from gum_dask.io.summary_folder import read_summary
from gum_dask.io.tables.table import EmptyTableError
from gum_dask.io.tables.typed import is_table
from gum_dask.log import logger
from gum_dask.matrix.block import Block, union
from gum_dask.matrix.ids.axis import Axis, Unknown
from gum_dask.matrix.ids.join import rows_by_position
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import DatabaseOptions, DateOptions, ReadOptions
from gum_dask.planning.pair_checks import refuse_other_forms
from gum_dask.records import RECORD_FILES, Json
from gum_dask.spelling import flag

# For each block of users, their pairs as the rows of a sparse array.
Pairs = Blocks[sparse.csr_array]


@dataclass(frozen=True, eq=False)
class PairReader:
    source: UsersByItems
    reading: ReadOptions
    option: str
    shares_reading: bool = False  # whether the input options describe other inputs too

    def read(self, given: Any) -> SideFile:
        inputs = _inputs(given)
        for one in inputs:
            if is_location(one) and _takes_options(one) and database_at(one) is None:
                refuse_blank_files(find_files([one]))
        if len(inputs) > 1 and all(is_location(each) and _takes_options(each) for each in inputs):
            with suppress(InputError):  # the parts of one table, of which only the first need have a header
                return SideFile(given, matrices=(self._read_table(inputs, self.reading),))
        is_shared = len(inputs) > 1 or self.shares_reading
        found = [read_if_any(partial(self._read, one), one, self.reading, is_shared, self.option) for one in inputs]
        return SideFile(given, matrices=tuple(each for each in found if each is not None))

    def _read_table(self, one: Any, reading: ReadOptions) -> Matrix:
        """As for any side file, the input's ids show which columns hold ids, and whether the first row is data."""
        users, items = self.source.user_axis, KnownIds.of_items(self.source).with_merged
        reading = replace(reading, match_column=partial(column_of_pairs, {"user": users, "item": items}))
        pairs = read_pairs(one, reading)
        refuse_other_forms(one, pairs, SideFile(one).shown(self.option))
        header = pa.array(pairs.header or [], pa.string())
        may_be_a_pair = (
            reading.header is None and is_location(one) and pairs.value_name is not None and all(pairs.header or [""])
        )
        if may_be_a_pair and users.has_ids and len(items.spelt_like(header[1:2])) and len(users.spelt_like(header[:1])):
            return read_pairs(one, reading.changed(header=False))
        return pairs

    def _read(self, one: Any, reading: ReadOptions) -> Matrix | None:
        if not _is_saved_result(one):
            return self._read_table(one, reading)
        reading.refuse(ReadOptions.declared.keys() - {"side_encoding"}, "the lists of an earlier result")
        stored: Any
        if not is_location(one):
            stored = one._stored
        elif holds_recommendations(one):
            stored = read_recommendations(open_result(one, "result"))
        else:
            stored = read_summary(one)
        record, mailing = stored.record, stored.mailing()
        for axis in (self.source.user_axis, self.source.item_axis):
            has_ids = record.get(f"has_{axis.noun}_ids", axis.has_ids)
            axis.require_same_kind(f"the {axis.noun}s of {flag(self.option)}", has_ids)
        job = tokenize([record.get(key) for key in ("options", "seed", "reading", "side_inputs")])
        if not len(mailing.item_ids):
            return None
        return replace(mailing.ranks(), source={"lists": job, "input": record["input"]})


@dataclass(frozen=True, eq=False)
class PairMatcher:
    source: UsersByItems
    option: str
    named_here: Collection[str] = ()  # the sides, "user" or "item", that got their ids in this very call
    n_known: int | None = None  # how many users came before any new ones

    def match(self, pairs: SideFile, undirected: bool = False) -> tuple[list[Pairs], dict[str, int]]:
        """For each input, a CSR array for each block of users; and how many ids the users and the items lack."""
        unknown, aligned = Counter[str](), []
        for matrix in pairs.matrices:
            parts, counts = self._aligned(matrix, pairs, "note" if self.option in LIMITS else "warn")
            unknown.update(counts)
            aligned += parts
            if undirected:
                known = KnownIds.of_items(self.source)
                turned = with_respelt_items(transposed(matrix), "undirected", pairs.shown(self.option), known)
                aligned += replace(self, option="undirected")._aligned(turned, pairs, "ignore")[0]
        return aligned, dict(unknown)

    def columns_of(self, pairs: Matrix, unknown: Unknown, may_all_be_unknown: bool = False) -> np.ndarray | None:
        """The source's position of each of the pairs' items, or -1. None where they go by position."""
        items, theirs, name = self.source.item_axis, pairs.item_axis, flag(self.option)
        by_id = theirs.has_ids or theirs.is_selection or (items.is_selection and theirs.size != items.size)
        if not is_result(pairs):
            ours = self._as_matched(items, theirs)
            by_id = by_id and ours is items
            if not by_id:
                ours.require_same_size(name, theirs.size)
        return items.locate(theirs.ids, name, unknown=unknown, may_all_be_unknown=may_all_be_unknown) if by_id else None

    def with_ids(self, pairs: Matrix) -> Matrix:
        """Pairs that go by position get the ids that this call gave, since other data will have another order."""
        source = self.source
        if source.has_item_ids and not pairs.has_item_ids:
            pairs = replace(pairs, item_ids=source.item_ids, has_item_ids=True)
        if source.has_user_ids and not pairs.has_user_ids:
            parts = rows_by_position(self._for_all_users(pairs), source.block_rows, None, pairs.shape[1])
            blocks = parts.map(Block, source.id_blocks)
            pairs = replace(pairs, blocks=blocks, block_rows=source.block_rows, has_user_ids=True)
        return pairs

    def _as_matched(self, ours: Axis, theirs: Axis) -> Axis:
        """Factors that this very call named still match a matrix without ids by position."""
        if not theirs.has_ids and ours.noun in self.named_here:
            ours = replace(ours, has_ids=False)
        ours.require_same_kind(f"the {ours.noun}s of {flag(self.option)}", theirs.has_ids)
        return ours

    def _for_all_users(self, pairs: Matrix) -> Matrix:
        """Pairs by position need not cover the new users."""
        n_rows = self.source.shape[0] - pairs.shape[0]
        if pairs.has_user_ids or pairs.shape[0] != self.n_known or not n_rows:
            return pairs
        empty = Blocks.of([Block(sparse.csr_array((n_rows, pairs.shape[1]), dtype=np.float32))])
        return replace(pairs, blocks=Blocks.concat([pairs.blocks, empty]), block_rows=(*pairs.block_rows, n_rows))

    def _aligned(self, pairs: Matrix, side: SideFile, unknown: Unknown) -> tuple[list[Pairs], dict[str, int]]:
        users, counts = self.source.user_axis, {}
        if not is_result(pairs):
            pairs = self._for_all_users(pairs)
            self._as_matched(users, pairs.user_axis).require_same_size(flag(self.option), pairs.shape[0])
        if (columns := self.columns_of(pairs, unknown, side.is_reused or len(side.matrices) > 1)) is not None:
            counts[f"{self.option}_items"] = int(np.count_nonzero(columns < 0))
        parts, n_matched = align_loosely(users, pairs, self.option, side, unknown, columns, self.source.shape[1])
        if pairs.has_user_ids:
            counts[f"{self.option}_users"] = pairs.shape[0] - n_matched
        return parts, counts


def joined(inputs: Sequence[Pairs]) -> Pairs | None:
    """For each block, the pairs of any of the inputs."""
    if len(inputs) > 1:
        return inputs[0].zip(*inputs[1:]).map(union)
    return inputs[0] if inputs else None


def identity_of(pairs: SideFile) -> Json | list[Json]:
    found = [each.source | ({"reading": each.reading} if each.reading else {}) for each in pairs.matrices]
    return found[0] if len(found) == 1 else found


def reading_beside(source: UsersByItems, also: Collection[str] = ()) -> ReadOptions:
    """The main input's options that its side inputs share, since those may well be rows of the same log."""
    columns = {name: source.reading.get(name) for name in ("user_column", "item_column", "date_column")}
    by_name = {name: column for name, column in columns.items() if isinstance(column, str) and not column.isdigit()}
    others = {name: source.reading.get(name) for name in ("skip_missing_ids", "date_order", *also)}
    if source.merges is not None:
        others["merge_items"] = SideFile(None, source.merges, is_reused=True)
    return replace(ReadOptions.of(**by_name, **others, encoding=source.item_axis.encoding), is_borrowed=True)


def _inputs(given: Any) -> list[Any]:
    """A list of rows of numbers is one array."""
    is_several = isinstance(given, list | tuple) and not any(
        isinstance(each, list | tuple) or getattr(each, "ndim", 2) == 1 for each in given
    )
    return list(given) if is_several else [given]


def _is_saved_result(one: Any) -> bool:
    if is_location(one):
        return holds_recommendations(one) or Folder.has(one, RECORD_FILES["summary"])
    return hasattr(getattr(one, "_stored", None), "mailing")  # a Summary, or Recommendations


def _takes_options(one: Any) -> bool:
    if is_location(one):
        return not (is_store(one) or _is_saved_result(one))
    return is_table(as_frame_of_pairs(one)) or hasattr(one, "collect") or database_at(one) is not None


def _has_events(one: Any) -> bool:
    """Whether a store or a Matrix has events."""
    if is_location(one) and is_store(one):
        one = read_store(one)
    return isinstance(one, Matrix) and one.events is not None


def read_if_any(
    read: Callable[[ReadOptions], Matrix | None], one: Any, reading: ReadOptions, is_shared: bool, option: str
) -> Matrix | None:
    """Options that several inputs share apply where they can: to tables, to dates, and to the columns that exist."""
    is_shared = is_shared or reading.is_borrowed
    database = database_at(one)
    if is_shared and (database is not None or not is_location(one)):
        reading = reading.without(TEXT_OPTIONS)
    if is_shared and (database is None or database.table is not None):
        reading = reading.without(DatabaseOptions.declared)
    if is_shared and not _takes_options(one):
        dates = DateOptions.declared.keys() & reading.given.keys()
        fitting = {"transform", *dates} if dates and _has_events(one) else {"transform"}
        reading = reading.without(ReadOptions.declared.keys() - fitting)
    while True:
        try:
            return read(reading)
        except EmptyTableError:
            logger.info(f"An input of {flag(option)} is empty.")
            return None
        except UnknownColumnError as error:
            fewer = reading.without_column(error.column, conditions_too=reading.is_borrowed)
            if not is_shared or fewer.given == reading.given:
                raise
            reading = fewer


def read_pairs(one: Any, reading: ReadOptions) -> Matrix:
    """Only the presence of a pair matters: a row without a rating counts, and a repeated one needs no rule."""
    guesses_values = bool({"missing_marker", "decimal"} & reading.given.keys())
    return open_matrix(one, replace(reading, guesses_values=guesses_values), {"duplicates": "max"})
