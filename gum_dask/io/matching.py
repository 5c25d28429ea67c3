"""Read lists of ids, weights, categories and titles; and match what was read to an input's users or items."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import read_id_list, read_id_values, read_item_labels, read_names
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.running.passes import compute, persist, task
from gum_dask.options import Column
from gum_dask.spelling import flag
from gum_dask.trace import warn

LARGEST_WEIGHT = 1e15


def read_listed(source: Any, noun: str, encoding: str | None, name: str) -> SideFile:
    """The distinct ids of a list or a file."""
    if isinstance(source, SideFile):
        return source
    first = source[0] if isinstance(source, list | tuple) and source else None
    if getattr(source, "dtype", None) == np.bool_ or isinstance(first, bool | np.bool_):
        raise InputError(f"{name} is a mask, but it must list the {noun}s. Use np.flatnonzero, or their ids.")
    if_pairs = ""
    if name == "--only-items":
        if_pairs = "All users get the same items. To give each their own, use --only-pairs of recommend."
    ids = read_id_list(source, encoding, f"{noun}s", if_pairs).unique()
    return SideFile(source, pa.table({"id": ids}), has_ids=is_location(source) or not pa.types.is_integer(ids.type))


def listed_ids(source: Any, axis: Axis, name: str) -> pa.Array:
    """Against an input without ids, only integers in Python are positions."""
    listed = read_listed(source, axis.noun, axis.encoding, name)
    if len(listed.ids) and not axis.has_ids:
        axis.require_same_kind(name, listed.has_ids)
    return listed.ids


def allowed_items(
    items: Axis, lists: Mapping[str, pa.Array], strict: bool = False
) -> tuple[np.ndarray, dict[str, int]]:
    """Marks the items that `only_items` and `exclude_items` leave, and counts the unknown ids in each list."""
    allowed, n_unknown = np.full(items.size, "only_items" not in lists), {}
    for name in (name for name in ("only_items", "exclude_items") if name in lists):
        is_kept = name == "only_items"
        at = items.locate(
            lists[name], flag(name), unknown="raise" if strict else "warn", may_all_be_unknown=not is_kept
        )
        allowed[at[at >= 0]], n_unknown[name] = is_kept, int(np.count_nonzero(at < 0))
        if not allowed.any():
            raise InputError(f"{flag(name)} leaves no items. Allow at least one, or leave it out.")
    return allowed, n_unknown


def read_numbers(weights: Any, axis: Axis, name: str, column: Column | None = None) -> SideFile:
    """Weights or limits: a matrix of one column for users, of whom there may be many; a table for items."""
    if goes_by_id(weights, axis, name):
        matrix = read_id_values(weights, name, axis.encoding, column, axis.ids)
        if axis.ids is None:
            return SideFile(weights, matrices=(matrix,))
        blocks = compute(matrix.blocks)
        ids = pa.concat_arrays([block.user_ids for block in blocks])
        numbers = np.concatenate([_weights_or(block.values, np.nan) for block in blocks])
        return SideFile(weights, pa.table({"id": ids, "value": numbers}))
    in_order = _in_order(weights, axis, name)
    try:
        numbers = in_order.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from None
    if name.endswith("weights"):
        _check_weights(numbers, None, name)
    if axis.ids is None:
        return SideFile(weights, matrices=(matrix_from_array(numbers[:, None], keep_zeros=True),))
    return SideFile(weights, pa.table({"id": axis.ids, "value": numbers}))


def match_user_weights(weights: SideFile, users: Axis) -> list[Delayed]:
    """A float64 weight for each user of each block. Those who are not named get 1, with a warning."""
    name = "--user-weights"
    parts, n_matched = users.align(weights.matrices[0], name, unknown="note", may_all_be_unknown=weights.is_reused)
    if n_matched < users.size:
        warn(f"{users.size - n_matched:,} of {users.size:,} users are not in {name}, and weigh 1.")
    matched = persist([task(_weights_or, part, 1.0) for part in parts])
    if weights.matrices[0].has_user_ids:
        compute([task(_check_weights, *each, name) for each in zip(matched, users.id_blocks, strict=True)])
    return matched


def match_item_weights(weights: SideFile, items: Axis, missing: float | None) -> np.ndarray:
    """Those that are not named get `missing`, or 1 with a warning."""
    name, numbers = "--item-weights", weights.values.to_numpy(zero_copy_only=False)
    at = items.locate(weights.ids, name, unknown="note", may_all_be_unknown=weights.is_reused)
    if (n_missing := items.size - np.count_nonzero(at >= 0)) and missing is None:
        warn(
            f"{n_missing:,} of {items.size:,} items are not in {name}, and weigh 1. "
            "Give --missing-weight 0 to leave them out, or 1 to confirm."
        )
    matched, is_set = np.full(items.size, 1.0 if missing is None else missing), (at >= 0) & ~np.isnan(numbers)
    matched[at[is_set]] = numbers[is_set]
    _check_weights(matched, pa.array(items.ids), name)
    if not matched.any():
        raise InputError("All --item-weights are zero, so every list is worth nothing. Give some a weight above 0.")
    return matched


def match_offer_limits(limits: SideFile, items: Axis, name: str) -> np.ndarray:
    """Each item's count, or NaN where it has none. An item that must be offered has to exist."""
    counts = limits.values.to_numpy(zero_copy_only=False)
    if len(bad := np.flatnonzero((counts < 0) | (counts % 1 > 0))):
        raise InputError(
            f"{name} has {counts[bad[0]]:g} for {limits.ids[int(bad[0])].as_py()!r}, but a table holds counts: whole "
            "numbers from 0."
        )
    if name == "--min-offers" and (counts > 0).any():
        needed = limits.ids.filter(counts > 0)
        items.locate(needed, name, unknown="warn" if limits.is_reused else "raise", may_all_be_unknown=True)
    at = items.locate(limits.ids, name, unknown="ignore", may_all_be_unknown=limits.is_reused)
    matched = np.full(items.size, np.nan)
    matched[at[at >= 0]] = counts[at >= 0]
    return matched


def read_categories(categories: Any, items: Axis, column: Column | None) -> SideFile:
    if goes_by_id(categories, items, "--categories"):
        return _texts_by_id(categories, read_item_labels(categories, items.encoding, column, items.ids))
    labels = _in_order(categories, items, "--categories").tolist()
    texts = [None if label is None or label != label or label == "" else str(label) for label in labels]
    return SideFile(categories, pa.table({"id": items.ids, "value": pa.array(texts, pa.string())}))


def match_categories(categories: SideFile, items: Axis) -> tuple[np.ndarray, list[str]]:
    """Each item's category as a number, or -1 for none, and the categories' names."""
    items.locate(categories.ids, "--categories", unknown="note", may_all_be_unknown=categories.is_reused)
    rows = positions_of(items.ids, categories.ids)
    if n_missing := np.count_nonzero(rows < 0):
        warn(f"{n_missing:,} of {items.size:,} items are not in --categories, and have no limit.")
    encoded = categories.values.take(pa.array(rows, mask=rows < 0)).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def read_titles(names: Any, items: Axis, column: Column | None) -> SideFile:
    if (isinstance(names, Mapping) and not items.has_ids) or goes_by_id(names, items, "--names"):
        return _texts_by_id(names, read_names(names, items.encoding, column, items.ids))
    return SideFile(names, pa.table({"id": items.ids, "value": list(map(str, _in_order(names, items, "--names")))}))


def match_titles(names: SideFile, items: Axis) -> dict[int, str]:
    """Titles by column."""
    columns = items.locate(names.ids, "--names", unknown="ignore", may_all_be_unknown=names.is_reused).tolist()
    titles = {column: title for column, title in zip(columns, names.values.to_pylist(), strict=True) if column >= 0}
    if len(titles) < items.size:
        logger.info(f"{items.size - len(titles):,} of {items.size:,} items have no title.")
    return titles


def _texts_by_id(given: Any, texts: dict[str, str]) -> SideFile:
    return SideFile(given, pa.table({"id": list(texts), "value": list(texts.values())}))


def goes_by_id(values: Any, axis: Axis, name: str) -> bool:
    """Whether `values` go by id, and not in the input's order. Refuses ids against an input without them."""
    is_series = hasattr(values, "to_frame")
    if is_series and not axis.has_ids and np.array_equal(values.index, np.arange(axis.size)):
        return False
    if not axis.has_ids and (isinstance(values, Mapping) or (is_series and axis.is_selection)):
        end = np.inf if axis.is_selection else axis.size
        if all(isinstance(key, int | np.integer) and 0 <= key < end for key, _ in values.items()):
            return True  # the keys are positions
    by_id = is_series or is_location(values) or isinstance(values, Mapping) or hasattr(values, "columns")
    if axis.has_ids and not by_id:
        raise InputError(
            f"{name} has no ids, but {axis.owner} {axis.noun}s do, and their order is not that of the source. "
            f"Give a dict, a Series or a table by {axis.noun} id, such as dict(zip(matrix.{axis.noun}_ids, values))."
        )
    axis.require_same_kind(name, by_id)
    return by_id


def _in_order(values: Any, axis: Axis, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (axis.size,):
        raise InputError(f"{name} has shape {array.shape}, but needs one entry for each of {axis.size:,} {axis.noun}s.")
    return array


def _check_weights(weights: np.ndarray, ids: pa.Array | None, name: str) -> None:
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))):
        place = f"at position {bad[0]}" if ids is None else f"for {ids[int(bad[0])].as_py()!r}"
        advice = "Set it to 0, or leave that item out with --exclude-items" if "item" in name else "Set it to 0"
        raise InputError(
            f"{name} has {weights[bad[0]]} {place}. A weight must be from 0 to {LARGEST_WEIGHT:g}. {advice}."
        )


def _weights_or(column: sparse.csr_array, default: float) -> np.ndarray:
    weights = np.full(column.shape[0], default)
    weights[np.diff(column.indptr) > 0] = column.data
    return weights
