"""`exclude_pairs` and `only_pairs`: read each input, and match its pairs to a matrix's or a model's users and items."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.layouts.columns import UnknownColumnError
from gum_dask.io.publish import open_result
from gum_dask.io.recommendation_folder import holds_recommendations, read_recommendations
from gum_dask.io.sources import open_matrix
from gum_dask.io.store import is_store
from gum_dask.io.tables.table import EmptyTableError
from gum_dask.log import logger
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.ids.axis import Axis, Unknown
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed
from gum_dask.matrix.running.passes import node, task
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import ParseOptions, ReadOptions
from gum_dask.records import Json
from gum_dask.spelling import flag

_FOR_TEXT = ("separator", "header", "encoding")
_COLUMN_OPTIONS = [name for name in ParseOptions.declared if name.endswith("_column")]


@dataclass(frozen=True, eq=False)
class MatchedPairs:
    parts: list[Delayed] | None  # for each block of users, a CSR array that stores them; None if there are none
    identity: Any
    unknown: dict[str, int]  # how many ids the users and the items do not have


@dataclass(frozen=True, eq=False)
class PairMatcher:
    source: UsersByItems
    reading: ReadOptions
    option: str = "exclude_pairs"
    named_here: Collection[str] = ()  # the sides, "user" or "item", that got their ids in this very call
    shares_reading: bool = False  # whether the input options describe other options' inputs too
    n_known: int | None = None  # how many users came before any new ones

    def match(self, given: Any, undirected: bool = False) -> MatchedPairs:
        inputs, unknown, aligned = _inputs(given), Counter[str](), []
        matrices = [each for each in self._read_all(inputs) if each is not None]
        for pairs in matrices:
            parts, counts = self._aligned(pairs, "warn", len(inputs) > 1)
            unknown.update(counts)
            aligned.append(parts)
            if undirected:
                aligned.append(self._aligned(transposed(pairs), "ignore", len(inputs) > 1)[0])
        identities = list(map(identity_of, matrices))
        joined = aligned[0] if len(aligned) == 1 else [task(union, list(parts)) for parts in zip(*aligned, strict=True)]
        return MatchedPairs(joined or None, identities[0] if len(identities) == 1 else identities, dict(unknown))

    def _read_all(self, inputs: list[Any]) -> list[Matrix | None]:
        if len(inputs) > 1 and all(is_location(each) and _takes_options(each) for each in inputs):
            with suppress(InputError):  # the parts of one table, of which only the first need have a header
                return [read_pairs(inputs, self.reading)]
        is_shared = len(inputs) > 1 or self.shares_reading or self.reading.is_borrowed
        return [read_if_any(partial(self._read, one), one, self.reading, is_shared, self.option) for one in inputs]

    def _read(self, one: Any, reading: ReadOptions) -> Matrix | None:
        if not (holds_recommendations(one) or type(one).__name__ == "Recommendations"):
            return read_pairs(one, reading)
        reading.refuse(ReadOptions.declared.keys() - {"side_encoding"}, "recommendations")
        if is_location(one):
            record, offers = read_recommendations(open_result(one, "result"))
        else:
            from gum_dask.api.recommendations.result import offers_of_lists  # the top-K layer is slow to load

            record, offers = one.to_dict(), offers_of_lists(one)
        for axis in (self.source.user_axis, self.source.item_axis):
            has_ids = record.get(f"has_{axis.noun}_ids", axis.has_ids)
            axis.require_same_kind(f"the {axis.noun}s of {flag(self.option)}", has_ids)
        identity = {"recommendations": tokenize([record.get(key) for key in ("options", "seed", "side_inputs")])}
        return replace(offers.ranks(), source=identity | {"input": record["input"]}) if len(offers.item_ids) else None

    def columns_of(self, pairs: Matrix, unknown: Unknown, may_all_be_unknown: bool = False) -> np.ndarray | None:
        """The source's position of each of the pairs' items, or -1. None where they go by position."""
        items, theirs, name = self.source.item_axis, pairs.item_axis, flag(self.option)
        by_id = theirs.has_ids or theirs.is_selection or (items.is_selection and theirs.size != items.size)
        if "recommendations" not in pairs.source:  # earlier lists name even positions as ids
            ours = self._as_matched(items, theirs)
            if not (by_id := by_id and ours is items):
                ours.require_same_size(name, theirs.size)
        return items.locate(theirs.ids, name, unknown=unknown, may_all_be_unknown=may_all_be_unknown) if by_id else None

    def _as_matched(self, ours: Axis, theirs: Axis) -> Axis:
        """Factors that this very call named still match a matrix without ids by position."""
        if not theirs.has_ids and ours.noun in self.named_here:
            ours = replace(ours, has_ids=False)
        ours.require_same_kind(f"the {ours.noun}s of {flag(self.option)}", theirs.has_ids)
        return ours

    def _aligned(
        self, pairs: Matrix, unknown: Unknown, may_all_be_unknown: bool
    ) -> tuple[list[Delayed], dict[str, int]]:
        users, name, counts = self.source.user_axis, flag(self.option), {}
        if "recommendations" not in pairs.source:
            if not pairs.has_user_ids and pairs.shape[0] == self.n_known != users.size:
                pairs = _with_empty_rows(pairs, users.size - pairs.shape[0])
            self._as_matched(users, pairs.user_axis).require_same_size(name, pairs.shape[0])
        if (columns := self.columns_of(pairs, unknown, may_all_be_unknown)) is not None:
            counts[f"{self.option}_items"] = int(np.count_nonzero(columns < 0))
        n_items = self.source.shape[1]
        parts, n_matched = users.align(
            pairs, name, unknown=unknown, may_all_be_unknown=may_all_be_unknown, columns=columns, n_columns=n_items
        )
        return parts, counts | ({f"{self.option}_users": pairs.shape[0] - n_matched} if pairs.has_user_ids else {})


def identity_of(matrix: Matrix) -> Json:
    return matrix.source | ({"reading": matrix.reading} if matrix.reading else {})


def reading_beside(matrix: UsersByItems) -> ReadOptions:
    """For exclusions beside a main input, which the input options describe. They may well be rows of the same log."""
    columns = {name: matrix.reading.get(name) for name in ("user_column", "item_column")}
    by_name = {name: column for name, column in columns.items() if isinstance(column, str) and not column.isdigit()}
    lenient: Json = {"skip_missing_ids": matrix.reading.get("skip_missing_ids"), "encoding": matrix.item_axis.encoding}
    return replace(ReadOptions.of(**by_name, **lenient), is_borrowed=True)


def union(parts: list[sparse.csr_array]) -> sparse.csr_array:
    marks = [csr_from_parts(np.ones(part.nnz, bool), part.indices, part.indptr, part.shape[1]) for part in parts]
    return sum(marks[1:], marks[0])


def _inputs(given: Any) -> list[Any]:
    """A list of rows of numbers is one array."""
    is_several = isinstance(given, list | tuple) and not any(
        isinstance(each, list | tuple) or getattr(each, "ndim", 2) == 1 for each in given
    )
    return list(given) if is_several else [given]


def _takes_options(one: Any) -> bool:
    if is_location(one):
        return not (is_store(one) or holds_recommendations(one))
    return hasattr(one, "columns") or hasattr(one, "collect")


def read_if_any(
    read: Callable[[ReadOptions], Matrix | None], one: Any, reading: ReadOptions, is_shared: bool, option: str
) -> Matrix | None:
    """Options that several inputs share apply to the tables among them, and column names to those that have them."""
    if is_shared and not is_location(one):
        reading = reading.without(_FOR_TEXT)
    if is_shared and not _takes_options(one):
        reading = reading.without(ReadOptions.declared.keys() - {"transform"})
    try:
        return read(reading)
    except EmptyTableError:
        logger.info(f"An input of {flag(option)} is empty.")
        return None
    except UnknownColumnError:
        if not is_shared or not reading.given.keys() & set(_COLUMN_OPTIONS):
            raise
        return read_if_any(read, one, reading.without(_COLUMN_OPTIONS), True, option)


def read_pairs(one: Any, reading: ReadOptions) -> Matrix:
    """Only the presence of a pair matters: a row without a rating counts, and a repeated one needs no rule."""
    guesses_values = bool({"missing_marker", "decimal"} & reading.given.keys())
    return open_matrix(one, replace(reading, guesses_values=guesses_values, keeps_dates=False), {"duplicates": "max"})


def _with_empty_rows(pairs: Matrix, n_rows: int) -> Matrix:
    empty = node(Block(sparse.csr_array((n_rows, pairs.shape[1]), dtype=np.float32)))
    return replace(pairs, blocks=[*pairs.blocks, empty], block_rows=(*pairs.block_rows, n_rows))
