"""`exclude_pairs`: read each of its inputs, and match their pairs to a matrix's or a model's users and items."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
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
from gum_dask.matrix.axis import Unknown, UsersByItems
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import task
from gum_dask.matrix.reshape import transposed
from gum_dask.options import ParseOptions, ReadOptions
from gum_dask.records import Json

NAME = "--exclude-pairs"
_FOR_TEXT = ("separator", "header", "encoding")
_COLUMN_OPTIONS = [name for name in ParseOptions.declared if name.endswith("_column")]


@dataclass(frozen=True, eq=False)
class Exclusions:
    parts: list[Delayed] | None  # for each block of users, a CSR array whose stored entries exclude
    identity: Any
    unknown: dict[str, int]  # how many ids the users and the items do not have


def match_exclusions(
    given: Any, source: UsersByItems, reading: ReadOptions, named_here: Collection[str] = (), undirected: bool = False
) -> Exclusions:
    """`named_here` are the sides, "user" or "item", that got their ids in this very call."""
    inputs, unknown, aligned = _inputs(given), Counter[str](), []
    matrices = [each for each in _read_all(inputs, reading, source) if each is not None]
    for pairs in matrices:
        parts, counts = _aligned(pairs, source, named_here, "warn", len(inputs) > 1)
        unknown.update(counts)
        aligned.append(parts)
        if undirected:
            aligned.append(_aligned(transposed(pairs), source, named_here, "ignore", len(inputs) > 1)[0])
    identities = [pairs.source | ({"reading": pairs.reading} if pairs.reading else {}) for pairs in matrices]
    joined = aligned[0] if len(aligned) == 1 else [task(union, list(parts)) for parts in zip(*aligned, strict=True)]
    return Exclusions(joined or None, identities[0] if len(identities) == 1 else identities, dict(unknown))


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


def _read_all(inputs: list[Any], reading: ReadOptions, source: UsersByItems) -> list[Matrix | None]:
    if len(inputs) > 1 and all(is_location(each) and _takes_options(each) for each in inputs):
        with suppress(InputError):  # the parts of one table, of which only the first need have a header
            return [_read_pairs(inputs, reading)]
    return [_read_one(each, reading, source, len(inputs) > 1 or reading.is_borrowed) for each in inputs]


def _takes_options(one: Any) -> bool:
    if is_location(one):
        return not (is_store(one) or holds_recommendations(one))
    return hasattr(one, "columns") or hasattr(one, "collect")


def _read_one(one: Any, reading: ReadOptions, source: UsersByItems, options_are_shared: bool) -> Matrix | None:
    """Options that several inputs share apply to the tables among them, and column names to those that have them."""
    if options_are_shared and not _takes_options(one):
        reading = reading.without(ReadOptions.declared)
    if holds_recommendations(one) or type(one).__name__ == "Recommendations":
        reading.refuse(ReadOptions.declared.keys() - {"side_encoding"}, "recommendations")
        return _listed_pairs(one, source)
    try:
        return _read_pairs(one, reading if is_location(one) or not options_are_shared else reading.without(_FOR_TEXT))
    except EmptyTableError:
        logger.info(f"An input of {NAME} is empty, and excludes nothing.")
        return None
    except UnknownColumnError:
        if not options_are_shared or not reading.given.keys() & set(_COLUMN_OPTIONS):
            raise
        return _read_one(one, reading.without(_COLUMN_OPTIONS), source, True)


def _read_pairs(one: Any, reading: ReadOptions) -> Matrix:
    """Only the presence of a pair matters: a row without a rating counts, and a repeated one needs no rule."""
    guesses_values = bool({"missing_marker", "decimal"} & reading.given.keys())
    return open_matrix(one, replace(reading, guesses_values=guesses_values, keeps_dates=False), {"duplicates": "max"})


def _listed_pairs(one: Any, source: UsersByItems) -> Matrix | None:
    if is_location(one):
        record, offers = read_recommendations(open_result(one, "result"))
    else:
        from gum_dask.api.recommendations.result import offers_of_lists  # the top-K layer is slow to load

        record, offers = one.to_dict(), offers_of_lists(one)
    for axis in (source.user_axis, source.item_axis):
        axis.require_same_kind(f"the {axis.noun}s of {NAME}", record.get(f"has_{axis.noun}_ids", axis.has_ids))
    identity = {"recommendations": tokenize([record.get(key) for key in ("options", "seed", "side_inputs")])}
    return replace(offers.ranks(), source=identity | {"input": record["input"]}) if len(offers.item_ids) else None


def _aligned(
    pairs: Matrix, source: UsersByItems, named_here: Collection[str], unknown: Unknown, may_all_be_unknown: bool
) -> tuple[list[Delayed], dict[str, int]]:
    users, items, theirs = source.user_axis, source.item_axis, pairs.item_axis
    by_id = theirs.has_ids or theirs.is_selection or (items.is_selection and theirs.size != items.size)
    # Earlier lists name even positions as ids.
    for ours, other in () if "recommendations" in pairs.source else ((users, pairs.user_axis), (items, theirs)):
        # Factors that this very call named still match a matrix without ids by position.
        if not other.has_ids and ours.noun in named_here:
            ours, by_id = replace(ours, has_ids=False), by_id and other is not theirs
        ours.require_same_kind(f"the {ours.noun}s of {NAME}", other.has_ids)
        if not (other is theirs and by_id):
            ours.require_same_size(NAME, other.size)
    columns, counts = None, {}
    if by_id:
        columns = items.locate(theirs.ids, NAME, unknown=unknown, may_all_be_unknown=may_all_be_unknown)
        counts["exclude_pairs_items"] = int(np.count_nonzero(columns < 0))
    parts, n_matched = users.align(
        pairs, NAME, unknown=unknown, may_all_be_unknown=may_all_be_unknown, columns=columns, n_columns=items.size
    )
    return parts, counts | ({"exclude_pairs_users": pairs.shape[0] - n_matched} if pairs.has_user_ids else {})
