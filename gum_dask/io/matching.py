"""Read lists of ids, weights, categories and titles; and match what was read to an input's users or items."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.labelled import as_series
from gum_dask.io.respelling import respelt_rows
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import (
    MAX_COUNT,
    read_id_list,
    read_item_labels,
    read_item_numbers,
    read_names,
    read_user_weights,
)
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis, Unknown
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import Column
from gum_dask.spelling import flag
from gum_dask.trace import note, warn

LARGEST_WEIGHT = 1e15


def read_listed(source: Any, axis: Axis, name: str) -> SideFile:
    """The distinct ids of a list or a file, which names some of `axis`."""
    if isinstance(source, SideFile):
        return source
    first = source[0] if isinstance(source, list | tuple) and source else None
    if getattr(source, "dtype", None) == np.bool_ or isinstance(first, bool | np.bool_):
        raise InputError(f"{name} is a mask, but it must list the {axis.noun}s. Use np.flatnonzero, or their ids.")
    if_pairs = ""
    if name == "--only-items":
        if_pairs = "All users get the same items. To give each their own, use --only-pairs of recommend."
    ids = read_id_list(source, axis.encoding, f"{axis.noun}s", if_pairs, axis).unique()
    return SideFile(source, pa.table({"id": ids}), has_ids=is_location(source) or not pa.types.is_integer(ids.type))


def listed_ids(source: Any, axis: Axis, name: str) -> pa.Array:
    """Against an input without ids, only integers in Python are positions."""
    listed = read_listed(source, axis, name)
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


def read_numbers(weights: Any, axis: Axis, option: str, column: Column | None = None) -> SideFile:
    """Weights or limits: a matrix of one column for users, of whom there may be many; a table for items."""
    values = as_series(weights, may_be_lazy=axis.has_ids)
    if goes_by_id(values, axis, name := flag(option)):
        if axis.ids is None:
            return SideFile(weights, matrices=(read_user_weights(values, axis.encoding, axis),))
        return SideFile(weights, read_item_numbers(values, option, axis.encoding, column, axis))
    in_order = _in_order(values, axis, name)
    try:
        numbers = in_order.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from None
    if name.endswith(("weights", "discount")):
        _check_weights(numbers, None, name)
    elif len(bad := np.flatnonzero((numbers < 0) | (numbers > MAX_COUNT) | (np.nan_to_num(numbers) % 1 > 0))):
        raise InputError(
            f"{name} has {numbers[bad[0]]:g} at position {bad[0]}, but it holds counts: whole numbers from 0 to "
            f"{MAX_COUNT:g}, or NaN for no limit."
        )
    if axis.ids is None:
        return SideFile(weights, matrices=(matrix_from_array(numbers[:, None], keep_zeros=True),))
    return SideFile(weights, pa.table({"id": axis.ids, "value": numbers}))


def match_user_weights(weights: SideFile, users: Axis) -> Blocks[np.ndarray]:
    """A float64 weight for each user of each block. Those who are not named get 1, with a warning."""
    name = "--user-weights"
    parts, n_matched = align_loosely(users, weights.matrices[0], "user_weights", weights, "note")
    if n_matched < users.size:
        warn(f"{users.size - n_matched:,} of {users.size:,} users are not in {name}, and weigh 1.")
    matched = parts[0].map(_first_weights, *parts[1:]).persist()
    if weights.matrices[0].has_user_ids:
        matched.map(_check_weights, users.id_blocks, name).compute()
    return matched


def align_loosely(
    users: Axis,
    rows: Matrix,
    option: str,
    side: SideFile,
    unknown: Unknown,
    columns: np.ndarray | None = None,
    n_columns: int = 0,
) -> tuple[list[Blocks[sparse.csr_array]], int]:
    """`Axis.align` of the rows, and then of any that spell their user otherwise; and how many ids are known."""
    align = partial(
        users.align, name=flag(option), unknown="ignore", may_all_be_unknown=True, columns=columns, n_columns=n_columns
    )
    parts, n_matched = align(rows)
    others, n_rescued = respelt_rows(rows, option, side.shown(option), users, n_matched)
    if rows.has_user_ids:
        may_all_be_unknown = side.is_reused or len(side.matrices) > 1
        users.report_unknown(rows, side.shown(option), n_matched + n_rescued, unknown, may_all_be_unknown)
    return [parts] if others is None else [parts, align(others)[0]], n_matched + n_rescued


def weight_of_the_rest(weights: SideFile, items: Axis, allowed: np.ndarray | None = None) -> float | None:
    """The weight of the items that a table of weights lacks; None if it lacks none that may be listed.

    A table that covers most items is one of margins, say, beside which 1 may be huge. A short one boosts a few items.
    """
    is_named = positions_of(items.ids, weights.ids) >= 0
    is_named = is_named if allowed is None else is_named[allowed]
    if is_named.all():
        return None
    return float(np.nanmedian(weights.values.to_numpy(zero_copy_only=False))) if is_named.mean() > 0.5 else 1.0


def match_item_weights(
    weights: SideFile, items: Axis, missing: float | None, allowed: np.ndarray | None = None
) -> np.ndarray:
    """Those that are not named get `missing`, or else `weight_of_the_rest`."""
    name, numbers = weights.shown("item_weights"), weights.values.to_numpy(zero_copy_only=False)
    at = items.locate(weights.ids, name, unknown="note", may_all_be_unknown=weights.is_reused)
    if missing is None and (missing := weight_of_the_rest(weights, items, allowed)) is not None:
        n_missing = items.size - np.count_nonzero(at >= 0)
        note(f"{n_missing:,} of {items.size:,} items are not in {name}, and weigh {missing:g}.")
    matched, is_set = np.full(items.size, 1.0 if missing is None else missing), (at >= 0) & ~np.isnan(numbers)
    matched[at[is_set]] = numbers[is_set]
    _check_weights(matched, pa.array(items.ids), "--item-weights")
    if not matched.any():
        raise InputError("All --item-weights are zero, so every list is worth nothing. Give some a weight above 0.")
    return matched


def match_offer_limits(limits: SideFile, items: Axis, name: str) -> np.ndarray:
    """Each item's count, or NaN where it has none. An item that must be offered has to exist."""
    counts, shown = limits.values.to_numpy(zero_copy_only=False), limits.shown(name.lstrip("-"))
    if name == "--min-offers" and (counts > 0).any():
        needed = limits.ids.filter(counts > 0)
        items.locate(needed, shown, unknown="warn" if limits.is_reused else "raise", may_all_be_unknown=True)
    at = items.locate(limits.ids, shown, unknown="note", may_all_be_unknown=limits.is_reused)
    matched = np.full(items.size, np.nan)
    matched[at[at >= 0]] = counts[at >= 0]
    return matched


def read_categories(categories: Any, items: Axis, column: Column | None) -> SideFile:
    if goes_by_id(values := as_series(categories), items, "--categories"):
        return _texts_by_id(categories, read_item_labels(values, items.encoding, column, items))
    labels = _in_order(values, items, "--categories").tolist()
    texts = [None if label is None or label != label or label == "" else str(label) for label in labels]
    return SideFile(categories, pa.table({"id": items.ids, "value": pa.array(texts, pa.string())}))


def match_categories(categories: SideFile, items: Axis, allowed: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    """Each item's category as a number, or -1 for none, and the categories' names."""
    items.locate(categories.ids, "--categories", unknown="note", may_all_be_unknown=categories.is_reused)
    rows = positions_of(items.ids, categories.ids)
    if n_missing := np.count_nonzero(rows < 0 if allowed is None else (rows < 0) & allowed):
        warn(f"{n_missing:,} of {items.size:,} items are not in --categories, and have no limit.")
    encoded = categories.values.take(pa.array(rows, mask=rows < 0)).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def read_titles(names: Any, items: Axis, column: Column | None) -> SideFile:
    values = as_series(names)
    if (isinstance(values, Mapping) and not items.has_ids) or goes_by_id(values, items, "--names"):
        return _texts_by_id(names, read_names(values, items.encoding, column, items))
    return SideFile(names, pa.table({"id": items.ids, "value": list(map(str, _in_order(values, items, "--names")))}))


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


def _first_weights(*columns: sparse.csr_array) -> np.ndarray:
    """Each user's weight in the first column that has one, or else 1."""
    weights = np.ones(columns[0].shape[0])
    for column in reversed(columns):
        weights[np.diff(column.indptr) > 0] = column.data
    return weights
