"""Weights, pins, categories and itemsets, matched to an input's own users and items."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.read import side_encoding
from gum_dask.errors import InputError
from gum_dask.io.side_files import read_id_list, read_id_values, read_item_labels
from gum_dask.log import logger
from gum_dask.matrix.block import Block
from gum_dask.matrix.ids import as_ids, positions_of, require_same_kind
from gum_dask.matrix.join import align_rows
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute, node, persist, task

LARGEST_WEIGHT = 1e15


@dataclass(frozen=True, eq=False)
class Axis:
    """The users or the items of an input."""

    noun: str  # "user" or "item"
    id_blocks: list[Delayed]  # each an Arrow array; of positions, where has_ids is false
    block_sizes: Sequence[int]
    has_ids: bool
    encoding: str | None = None  # of the files that name them

    @classmethod
    def of_items(cls, item_ids: np.ndarray, has_ids: bool, encoding: str | None = None) -> "Axis":
        return cls("item", [node(pa.array(item_ids))], [len(item_ids)], has_ids, encoding)

    @property
    def size(self) -> int:
        return sum(self.block_sizes)


def match_weights(weights: Any, axis: Axis) -> list[Delayed]:
    """A float64 weight for each entry of each block. Whoever is not named gets 1, and is counted in the log."""
    name = f"{axis.noun}_weights"
    if not _is_keyed(weights, axis, name):
        try:
            numbers = _in_order(weights, axis, name).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise error if isinstance(error, InputError) else InputError(f"{name} must be numbers: {error}.") from None
        _check_weights(numbers, None, name)
        return [node(numbers[start:stop]) for start, stop in pairwise(np.cumsum([0, *axis.block_sizes]))]
    named = read_id_values(weights, name, axis.encoding)
    compute([task(_check_weight_block, block, name) for block in named.blocks])
    aligned = align_rows(axis.id_blocks, named)
    _report_matches(name, axis, compute([aligned.matched_users])[0], named.shape[0], "weigh 1")
    return persist([task(_weights_or_one, part) for part in aligned.parts])


def match_categories(categories: Any, items: Axis, item_ids: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each item's category as a number, or -1 for none, and the categories' names."""
    if _is_keyed(categories, items, "categories"):
        known = read_item_labels(categories, items.encoding)
        labels = [known.get(str(item)) for item in item_ids]
        _report_matches("categories", items, sum(str(item) in known for item in item_ids), len(known), "have no limit")
    else:
        labels = _in_order(categories, items, "categories").tolist()
    texts = [None if label is None or label != label or label == "" else str(label) for label in labels]
    encoded = pa.array(texts, pa.string()).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def find_items(wanted: Any, item_ids: np.ndarray, name: str, encoding: str | None = None) -> list[int]:
    """The columns of these item ids. A bare matrix's ids are its column positions."""
    ids = read_id_list(wanted, encoding) if isinstance(wanted, str | os.PathLike) else as_ids(wanted, name)
    positions = positions_of(ids, item_ids)
    if (positions < 0).any():
        raise InputError(
            f"{name} names the item {ids[int(positions.argmin())].as_py()!r}, which the input does not have. "
            f"Its item ids look like {item_ids[:3].tolist()}."
        )
    return [int(position) for position in positions]


def user_axis(matrix: Matrix) -> Axis:
    return Axis("user", matrix.id_blocks, matrix.block_rows, matrix.has_user_ids, side_encoding(matrix))


def _is_keyed(values: Any, axis: Axis, name: str) -> bool:
    """Whether `values` go by id. Refuses ids against an input without them, and the reverse."""
    if isinstance(values, Mapping) and all(
        isinstance(key, int | np.integer) and 0 <= key < axis.size for key in values
    ):
        return True  # for a bare input, these are its positions
    is_series = hasattr(values, "to_frame")
    if is_series and not axis.has_ids and np.array_equal(values.index, np.arange(axis.size)):
        return False
    keyed = is_series or isinstance(values, str | os.PathLike | Mapping) or hasattr(values, "columns")
    if axis.has_ids and not keyed:
        raise InputError(
            f"{name} has no ids, but the input's {axis.noun}s do, and their order is not that of the source. "
            f"Give a dict, a Series or a table by {axis.noun} id, such as dict(zip(matrix.{axis.noun}_ids, values))."
        )
    require_same_kind(name, keyed, f"the input's {axis.noun}s", axis.has_ids)
    return keyed


def _in_order(values: Any, axis: Axis, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (axis.size,):
        raise InputError(f"{name} has shape {array.shape}, but needs one entry for each of {axis.size:,} {axis.noun}s.")
    return array


def _report_matches(name: str, axis: Axis, n_matched: int, n_named: int, consequence: str) -> None:
    if not n_matched:
        raise InputError(
            f"None of the {n_named:,} ids in {name} is one of the input's {axis.noun}s. Check its columns."
        )
    if n_matched < axis.size:
        logger.warning(f"{axis.size - n_matched:,} of {axis.size:,} {axis.noun}s are not in {name}, and {consequence}.")
    if n_matched < n_named:
        logger.warning(f"{n_named - n_matched:,} ids in {name} are not among the input's {axis.noun}s.")


def _check_weights(weights: np.ndarray, ids: pa.Array | None, name: str) -> None:
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))):
        place = f"at position {bad[0]}" if ids is None else f"for {ids[int(bad[0])].as_py()!r}"
        raise InputError(
            f"{name} has {weights[bad[0]]} {place}. A weight must be a number from 0 to {LARGEST_WEIGHT:g}."
        )


def _check_weight_block(block: Block, name: str) -> None:
    _check_weights(_weights_or(block.values, np.nan), block.user_ids, name)


def _weights_or(column: sparse.csr_array, default: float) -> np.ndarray:
    weights = np.full(column.shape[0], default)
    weights[np.diff(column.indptr) > 0] = column.data
    return weights


def _weights_or_one(column: sparse.csr_array) -> np.ndarray:
    return _weights_or(column, 1.0)
