"""Read lists of ids, weights, categories and titles, and match them to an input's users or items."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.side_files import read_id_list, read_id_values, read_item_labels, read_names
from gum_dask.log import logger
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.running.passes import compute, node, persist, task
from gum_dask.options import CatalogueOptions, Column, ItemWeights
from gum_dask.spelling import flag
from gum_dask.trace import warn

LARGEST_WEIGHT = 1e15


def listed_ids(source: Any, axis: Axis, name: str) -> pa.Array:
    """The distinct ids of a list or a file. Against an input without ids, only integers in Python are positions."""
    first = source[0] if isinstance(source, list | tuple) and source else None
    if getattr(source, "dtype", None) == np.bool_ or isinstance(first, bool | np.bool_):
        raise InputError(f"{name} is a mask, but it must list the {axis.noun}s. Use np.flatnonzero, or their ids.")
    if_pairs = "All users get the same items. To give each their own, use --only-pairs of recommend."
    ids = read_id_list(source, axis.encoding, f"{axis.noun}s", if_pairs * (name == "--only-items")).unique()
    if len(ids) and not axis.has_ids:
        axis.require_same_kind(name, is_location(source) or not pa.types.is_integer(ids.type))
    return ids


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


def match_weights(
    weights: Any, axis: Axis, column: Column | None = None, missing: float | None = None
) -> list[Delayed]:
    """A float64 weight for each entry of each block. Those who are not named get `missing`, or 1 with a warning."""
    name = flag(f"{axis.noun}_weights")
    if not goes_by_id(weights, axis, name):
        in_order = _in_order(weights, axis, name)
        try:
            numbers = in_order.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be numbers: {error}.") from None
        _check_weights(numbers, None, name)
        return [node(numbers[start:stop]) for start, stop in pairwise(accumulate(axis.block_sizes, initial=0))]
    parts, n_matched = axis.align(read_id_values(weights, name, axis.encoding, column, axis.ids), name, unknown="warn")
    if n_matched < axis.size and missing is None:
        advice = " Give --missing-weight 0 to leave them out, or 1 to confirm." * (axis.noun == "item")
        warn(f"{axis.size - n_matched:,} of {axis.size:,} {axis.noun}s are not in {name}, and weigh 1.{advice}")
    matched = persist([task(_weights_or, part, 1.0 if missing is None else missing) for part in parts])
    compute([task(_check_weights, *each, name) for each in zip(matched, axis.id_blocks, strict=True)])
    return matched


def match_item_weights(options: ItemWeights, items: Axis) -> np.ndarray | None:
    if options.item_weights is None:
        return None
    matched = compute(match_weights(options.item_weights, items, options.weight_column, options.missing_weight))[0]
    if not matched.any():
        raise InputError("All --item-weights are zero, so every list is worth nothing. Give some a weight above 0.")
    return np.asarray(matched)


def match_categories(options: CatalogueOptions, items: Axis) -> tuple[np.ndarray, list[str]]:
    """Each item's category as a number, or -1 for none, and the categories' names."""
    if goes_by_id(categories := options.categories, items, "--categories"):
        known = read_item_labels(categories, items.encoding, options.category_column, items.ids)
        at, labels = items.locate(list(known), "--categories", unknown="warn"), np.full(items.size, None)
        labels[at[at >= 0]] = np.array(list(known.values()), object)[at >= 0]
        if n_missing := items.size - np.count_nonzero(at >= 0):
            warn(f"{n_missing:,} of {items.size:,} items are not in --categories, and have no limit.")
    else:
        labels = _in_order(categories, items, "--categories")
    texts = [None if label is None or label != label or label == "" else str(label) for label in labels.tolist()]
    encoded = pa.array(texts, pa.string()).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def match_titles(options: CatalogueOptions, items: Axis) -> dict[int, str]:
    """Titles by column."""
    if (names := options.names) is None:
        return {}
    is_by_id = (isinstance(names, Mapping) and not items.has_ids) or goes_by_id(names, items, "--names")
    if not is_by_id:
        return dict(enumerate(map(str, _in_order(names, items, "--names"))))
    known = read_names(names, items.encoding, options.name_column, items.ids)
    columns = items.locate(list(known), "--names", unknown="ignore").tolist()
    titles = {column: title for column, title in zip(columns, known.values(), strict=True) if column >= 0}
    if len(titles) < items.size:
        logger.info(f"{items.size - len(titles):,} of {items.size:,} items have no title.")
    return titles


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
        advice = "Set it to 0" + ", or leave that item out with --exclude-items" * ("item" in name)
        raise InputError(
            f"{name} has {weights[bad[0]]} {place}. A weight must be from 0 to {LARGEST_WEIGHT:g}. {advice}."
        )


def _weights_or(column: sparse.csr_array, default: float) -> np.ndarray:
    weights = np.full(column.shape[0], default)
    weights[np.diff(column.indptr) > 0] = column.data
    return weights
