"""Apply a summary's lists to another matrix."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.api.forecasting import dates_record
from gum_dask.api.summaries.campaign import Campaign
from gum_dask.api.summaries.doubts import warn_of_lost_rules, warn_of_other_values
from gum_dask.api.summaries.earlier import earlier_groups, listed_ids, locate_items
from gum_dask.api.summaries.limits import Limits
from gum_dask.api.summaries.prepare import with_weights
from gum_dask.api.summaries.record import describe
from gum_dask.errors import InputError
from gum_dask.io.sources import open_source
from gum_dask.io.summary_folder import StoredSummary, every_item
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import node
from gum_dask.matrix.running.runner import DaskBlocks
from gum_dask.models.factors import Factors
from gum_dask.options import AssignOptions, ReadOptions
from gum_dask.records import Json, SummaryRecord
from gum_dask.summary.account import LEFT_OUT
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.records import itemset_of
from gum_dask.summary.rows import Rows, in_whole_tiles
from gum_dask.trace import warn


def assign(saved: StoredSummary, source: Any, options: AssignOptions, reading: ReadOptions) -> StoredSummary:
    record = saved.record
    matrix = _read_as_saved(source, record["reading"], reading)
    warn_of_other_values(record, matrix)
    if not options.keep_groups:
        options = _with_saved_campaign(options, record)
        warn_of_lost_rules(record, options.given, ["exclude_pairs"])
    campaign = Campaign.of(matrix, options)
    columns, n_items = locate_items(record, matrix.item_axis), matrix.shape[1]
    absent = [item for item, column in columns.items() if column < 0]
    columns |= {item: n_items + place for place, item in enumerate(absent)}
    matrix = _with_empty_items(matrix, absent)
    weights = saved.item_weights and np.array([saved.item_weights.get(str(item), 1.0) for item in matrix.item_ids])
    item_weights = np.ones(matrix.shape[1]) if isinstance(weights, dict) else weights
    excluded = campaign.excluded and DaskBlocks(campaign.excluded).each(_widened, n_items=matrix.shape[1])
    prepared = with_weights(matrix, record["items_per_group"], options.user_weights, item_weights, excluded)
    listed = {item for ids in listed_ids(record) for item in ids}
    missing = [item for item in absent if item in listed]
    found: Json = {"missing_items": missing, "unknown_items": n_items - len(listed) + len(missing)}
    if missing:
        warn(f"{len(missing)} of the summary's {len(listed)} items are not in the input. Check --item-column.")
    labels, counted = None, prepared.weighted
    if options.keep_groups:
        codes, n_matched = earlier_groups(saved, prepared.source.user_axis)
        labels, counted = DaskBlocks(codes).each(_saved_labels), DaskBlocks(counted.each(_members_only, codes))
        found |= {"new_users": matrix.shape[0] - n_matched, "gone_users": record["n_users"] - n_matched}
    problem = prepared.survey(AllowedLists(matrix.shape[1], record["items_per_group"]), counted)
    if options.keep_groups and (recent := record.get("recent_bestsellers")):
        at = positions_of([str(item) for item in recent["items"]], matrix.item_ids[:n_items].astype(str))
        found["recent_bestsellers"] = recent | {"utility": float(problem.totals[at[at >= 0]].sum())}
    problem.top_l = itemset_of(columns[item["id"]] for item in record["top_l"])
    lists = tuple(itemset_of(columns[item] for item in ids) for ids in listed_ids(record))
    titles = {columns[item["id"]]: item["name"] for item in every_item(record) if "name" in item}
    used = {**options.given, "lists": listed_ids(record)}
    if limits := Limits.of(prepared, options, len(lists)):
        labels = (members := limits.assign(lists)).labels
    result = describe(prepared, problem, lists, titles, record["method"], record["seed"], used, labels)
    if limits:
        result.record["limits"] = limits.record(members, members)
    if isinstance(matrix, Matrix) and matrix.events is not None:
        result.record["dates"] = dates_record(matrix.events)
    result.record.update({"assigned": found | {"keep_groups": options.keep_groups}, "n_items": n_items})
    for item in every_item(result.record):
        item["index"] = item["index"] if item["index"] < n_items else -1
    return campaign.added_to(replace(result, item_weights=saved.item_weights))


def _with_saved_campaign(options: AssignOptions, saved: SummaryRecord) -> AssignOptions:
    """The saved control and limits apply unless others are given. Either new limit replaces both old ones."""
    limits = ["min_group_size", "max_group_size"]
    names = ["control", *limits * (not options.given.keys() & set(limits))]
    kept = {name: saved["options"][name] for name in names if name in saved["options"] and name not in options.given}
    return replace(options, given={**options.given, **kept}, **kept)


def _widened(pairs: sparse.csr_array, n_items: int) -> sparse.csr_array:
    return csr_from_parts(pairs.data, pairs.indices, pairs.indptr, n_items)


def _read_as_saved(source: Any, saved: Json, reading: ReadOptions) -> Matrix | Factors:
    """Read with the summary's transform and duplicates rule."""
    matrix = open_source(source, reading, {name: saved[name] for name in ("transform", "duplicates") if name in saved})
    if isinstance(matrix, Matrix) and matrix.reading.get("transform") != saved.get("transform"):
        raise InputError(
            f"The summary's transform is {saved.get('transform')!r}, but the input's is "
            f"{matrix.reading.get('transform')!r}. Read the input without one: assign applies the saved one."
        )
    return matrix


def _with_empty_items(source: Matrix | Factors, ids: list[Any]) -> Matrix | Factors:
    """A listed item that the input lacks becomes a column after the last, and scores 0 for everyone."""
    if ids and isinstance(source, Factors):
        item_factors = np.pad(source.item_factors, ((0, len(ids)), (0, 0)))
        source = replace(source, item_factors=item_factors, items_node=node(item_factors))
    return replace(source, item_ids=np.concatenate([source.item_ids.astype(object), np.array(ids, object)]))


def _saved_labels(codes: np.ndarray) -> np.ndarray:
    return np.where(codes == 0, LEFT_OUT, np.abs(codes) - 1)


def _members_only(rows: Rows, codes: np.ndarray) -> Rows:
    return replace(rows, weights=in_whole_tiles(rows.weights[: rows.n_rows] * (codes != 0)))
