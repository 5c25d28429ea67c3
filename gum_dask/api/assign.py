"""Apply a summary's lists to another matrix."""

from dataclasses import replace
from typing import Any

import numpy as np

from gum_dask.api.earlier import earlier_groups, listed_ids, locate_items
from gum_dask.api.matching import match_weights, user_axis
from gum_dask.api.prepare import make_problem, names_a_model, read_input, recorded
from gum_dask.api.problem import PreparedInput, stored_problem
from gum_dask.api.read import earlier_options
from gum_dask.api.record import describe
from gum_dask.errors import InputError
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.log import logger
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import node
from gum_dask.models.factors import Factors
from gum_dask.summary.account import LEFT_OUT
from gum_dask.summary.blocks import DaskBlocks
from gum_dask.summary.records import itemset_of
from gum_dask.summary.rows import Rows, in_whole_tiles
from gum_dask.summary.rules import Rules

REPEATED_OPTIONS = ("transform", "duplicates")


def assign(
    saved: StoredSummary, source: Any, keep_groups: bool, user_weights: Any, input_options: dict[str, Any]
) -> StoredSummary:
    record = saved.record
    matrix = _read_as_saved(source, record["reading"], input_options)
    columns = locate_items(record, matrix.item_ids, matrix.has_item_ids)
    # A listed item that the input lacks is an empty column after the last: it scores 0 for everyone.
    absent = [item for item, column in columns.items() if column < 0]
    columns |= {item: matrix.shape[1] + place for place, item in enumerate(absent)}
    problem = _problem(saved, matrix, absent, user_weights)
    lists = tuple(itemset_of(columns[item] for item in ids) for ids in listed_ids(record))
    listed = {item for ids in listed_ids(record) for item in ids}
    found: dict[str, Any] = {
        "missing_items": [item for item in absent if item in listed],
        "unknown_items": matrix.shape[1] - len(listed - set(absent)),
    }
    if found["missing_items"]:
        logger.warning(f"{len(found['missing_items'])} of the summary's {len(listed)} items are not in the input.")

    labels, counted = None, problem.weighted
    if keep_groups:
        codes, n_matched = earlier_groups(saved, problem.user_axis)
        if not n_matched:
            raise InputError("None of the input's users is a member of the summary. Check its user column.")
        labels, counted = DaskBlocks(codes).each(_saved_labels), DaskBlocks(counted.each(_members_only, codes))
        found |= {"new_users": matrix.shape[0] - n_matched, "gone_users": record["n_users"] - n_matched}
    users = problem.survey(Rules(len(problem.item_ids), record["items_per_group"]), counted)

    every_item = [*record["top_l"], *(item for group in record["groups"] for item in group["items"])]
    names = {str(item["id"]): item["name"] for item in every_item if "name" in item}
    options = {"keep_groups": keep_groups, "lists": listed_ids(record), "user_weights": user_weights}
    heading = {"method": record["method"], "assigned": found | {"keep_groups": keep_groups}}
    heading |= {"options": recorded(options), "seed": record["seed"]}
    top_l = itemset_of(columns[item["id"]] for item in record["top_l"])
    result = describe(problem, users, lists, top_l, names, heading, labels)
    _mark_absent(result.record, matrix.shape[1])
    return replace(result, item_weights=saved.item_weights)


def _read_as_saved(source: Any, saved: dict[str, Any], input_options: dict[str, Any]) -> Matrix | Factors:
    """Read with the summary's transform and duplicates rule, but never transform a matrix twice."""
    repeated = {} if names_a_model(source) else {name: saved[name] for name in REPEATED_OPTIONS if name in saved}
    if hasattr(source, "shape") and not hasattr(source, "columns"):  # a matrix has no repeated pairs
        repeated.pop("duplicates", None)
    if "transform" in earlier_options(source):
        repeated.pop("transform", None)
    return read_input(source, repeated | input_options)


def _problem(saved: StoredSummary, source: Matrix | Factors, absent: list[Any], user_weights: Any) -> PreparedInput:
    if isinstance(source, Matrix) and source.reading.get("transform") != saved.record["reading"].get("transform"):
        raise InputError(
            f"The summary's transform is {saved.record['reading'].get('transform')!r}, but the input's is "
            f"{source.reading.get('transform')!r}. Read the input without one: assign applies the saved one."
        )
    item_ids = np.concatenate([source.item_ids.astype(object), np.array(absent, object)])
    item_weights = None
    if saved.item_weights is not None:
        item_weights = np.array([saved.item_weights.get(str(item), 1.0) for item in item_ids])
    if isinstance(source, Matrix):
        source = source.held()
        weights = None if user_weights is None else match_weights(user_weights, user_axis(source))
        problem = stored_problem(source, weights, item_weights, len(item_ids))
    else:
        problem = make_problem(
            _with_zero_items(source, len(absent)), saved.record["items_per_group"], user_weights, item_weights
        )
    return replace(problem, item_ids=item_ids)


def _with_zero_items(factors: Factors, count: int) -> Factors:
    item_factors = np.pad(factors.item_factors, ((0, count), (0, 0)))
    return replace(factors, item_factors=item_factors, items_node=node(item_factors)) if count else factors


def _saved_labels(codes: np.ndarray) -> np.ndarray:
    return np.where(codes == 0, LEFT_OUT, np.abs(codes) - 1)


def _members_only(rows: Rows, codes: np.ndarray) -> Rows:
    return replace(rows, weights=in_whole_tiles(rows.weights[: rows.n_rows] * (codes != 0)))


def _mark_absent(record: dict[str, Any], n_items: int) -> None:
    record["n_items"] = n_items
    for item in [*record["top_l"], *(item for group in record["groups"] for item in group["items"])]:
        item["index"] = item["index"] if item["index"] < n_items else -1
