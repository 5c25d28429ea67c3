"""The plan of a summary: k shared lists, and who gets which."""

from dataclasses import dataclass, replace

import numpy as np
from dask.base import tokenize

from gum_dask.errors import InputError
from gum_dask.io.plan_folder import SideFiles
from gum_dask.io.summary_folder import StoredSummary, listed_ids
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.offers import Offers
from gum_dask.options import SummarizeOptions
from gum_dask.planning.control_seed import control_seed
from gum_dask.planning.item_table import note_break_even, note_cost
from gum_dask.planning.pairs import identity_of
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.allocation import allocate, ranked
from gum_dask.planning.shared.attributes import Attributes
from gum_dask.planning.shared.choosing import choose_lists
from gum_dask.planning.shared.doubts import warn_of_excluded_pairs, warn_of_heavy_users
from gum_dask.planning.shared.earlier import changes_since, locate_items
from gum_dask.planning.shared.list_rules import allowed_lists, given_start
from gum_dask.planning.shared.prepare import one_blas_thread, prepare
from gum_dask.planning.shared.recent import recent_bestsellers
from gum_dask.planning.shared.record import Catalogue, describe, describe_control
from gum_dask.records import SummaryRecord, offered_items
from gum_dask.report.wording import history_hint
from gum_dask.rules.rules import Rules
from gum_dask.trace import note_side_input, warn


@dataclass(frozen=True, eq=False)
class SummaryPlan(Plan[SummarizeOptions]):
    earlier: StoredSummary | None = None  # the summary to refine

    def run(self, data: Dataset) -> StoredSummary:
        options = with_sizes(self.options, self.earlier).started()  # reading does not count against the time limit
        scorer = self.fit(data)
        if scorer.factors is not None:
            options.refuse_factors()
        rules, items = self.match(scorer, data), scorer.source.item_axis
        k = rules.totals.n_printable(rules.users.size, options.n_groups)
        if k < options.n_groups and self.earlier is None and isinstance(options.init, str):
            warn(
                f"Outside the control, there are users for only {k:,} of the {options.n_groups:,} lists with "
                f"--min-group-size {options.min_group_size:,}, so {k:,} are made. Lower that or --control for more."
            )
            options = options.changed(n_groups=k)
            self = replace(self, options=self.options.changed(n_groups=k))  # the plan that the result keeps
        attributes = read_attributes(self, rules)
        allowed = allowed_lists(rules.items, items, options.items_per_group)
        start, remaining = given_start(options.init, items, allowed, options.n_groups), None
        if self.earlier is not None:
            columns = locate_items(self.earlier.record, items)
            remaining = [
                [columns[item] for item in ids if columns[item] >= 0] for ids in listed_ids(self.earlier.record)
            ]
        first_lists = remaining or (() if isinstance(start, str) else start)
        generation = 0 if self.earlier is None else generation_of(self.earlier.record) + 1
        draw = control_seed(options.seed, data, rules, scorer.source.item_ids, self.lead_time, generation)
        with one_blas_thread(scorer):
            wanted = [item for itemset in first_lists for item in itemset]
            if rules.totals.offers is not None:
                wanted += np.flatnonzero(rules.totals.offers.least).tolist()
            prepared = prepare(scorer, rules, allowed, options.n_groups, wanted, options.seed)
            chosen = choose_lists(prepared, options, start, remaining)
            allocation = allocate(prepared, chosen, draw)
        used = {name: getattr(options, name) for name in ("n_groups", "items_per_group", "method", "seed", "certify")}
        used["previous"] = self.earlier and listed_ids(self.earlier.record)
        summary = describe(
            prepared,
            chosen,
            allocation,
            Catalogue.of(prepared),
            {**options.given, **used},
            options.method,
            options.seed,
        )
        summary = as_campaign(summary, self, data, rules, attributes, generation)
        if self.is_replay:
            return (
                summary
                if rules.totals.max_users is None
                else replace(summary, ranked=ranked(prepared, allocation, summary))
            )
        record = summary.record
        if self.earlier is not None:
            record["previous"] = changes_since(self.earlier, summary, rules.users.axis)
        record["seconds"] = options.clock.elapsed
        if isinstance(data.source, Matrix) and data.is_dated:
            if recent := recent_bestsellers(record, data.source, allowed, rules.items.weights):
                record["recent_bestsellers"] = recent
            if hint := history_hint(record):
                logger.info(hint)
        _warn_of_empty_groups(summary)
        warn_of_heavy_users(summary)
        warn_of_excluded_pairs(summary, rules.users, self.rules)
        return summary

    def offers(self, data: Dataset) -> Offers:
        summary = self.run(data)
        return replace(summary.offers(), ranked=summary.ranked, estimated_hits=_estimated_hits(summary.record))


def generation_of(record: SummaryRecord) -> int:
    """How many summaries were refined, one after the other, to make this one. Each draws another control."""
    return record.get("control", {}).get("generation", 0)


def _estimated_hits(record: SummaryRecord) -> float | None:
    if "forecast" not in record:
        return None
    return sum(hits for _, _, hits in offered_items(record))


def with_sizes(options: SummarizeOptions, earlier: StoredSummary | None) -> SummarizeOptions:
    """k and l from the start that was given, if any."""
    start = options.init if earlier is None else listed_ids(earlier.record)
    if isinstance(start, str):
        return options
    k, size = options.given.get("n_groups", len(start)), options.given.get("items_per_group", len(start[0]))
    if (k, size) != (len(start), len(start[0])) or not size:
        raise InputError(
            f"--n-groups and --items-per-group are {k} and {size}, but the start (--init or --previous) has "
            f"{len(start)} lists of {len(start[0])}. Make them agree, or start afresh."
        )
    return options.changed(n_groups=int(k), items_per_group=int(size))


def read_attributes(plan: Plan, rules: Rules) -> Attributes | None:
    """Before the search, so that a fault in the table shows at once."""
    table = plan.options.user_attributes
    return None if table is None or plan.is_replay else Attributes.of(table, rules.users.axis)


def as_campaign(
    summary: StoredSummary, plan: Plan, data: Dataset, rules: Rules, attributes: Attributes | None, generation: int
) -> StoredSummary:
    """With its plan, and what the record says of its control, its exclusions and its members."""
    record = summary.record
    if rules.totals.control is not None:
        record["control"] = describe_control(
            summary, rules.totals.control, None if plan.is_replay else data, rules.users
        )
        record["control"]["generation"] = generation
    if plan.is_replay:
        return summary
    note_cost(record, plan.options.cost_per_user)
    if "forecast" in record and (weights := summary.item_weights) is not None:
        note_break_even(record, sum(hits * weights.get(str(item["id"]), 1) for item, _, hits in offered_items(record)))
    if (pairs := plan.options.forbid_pairs) is not None:
        note_side_input(tokenize("forbidden", identity_of(pairs)))
    if (pairs := plan.options.exclude_pairs) is not None:
        unknown = {name: count for name, count in rules.unknown_ids.items() if name.startswith("exclude_pairs")}
        record["exclusions"] = {"input": identity_of(pairs), "unknown_ids": unknown}
        note_side_input(tokenize(identity_of(pairs)))
    if attributes is not None:
        record["attributes"] = attributes.by_group(summary)
    saved = plan.as_saved(data)
    record["plan"] = saved.record()
    note_categories(record, saved.side_files)
    listed = np.unique([item["index"] for group in record["groups"] for item in group["items"]])
    return replace(summary, side_files=saved.side_files, reasons=plan.fit(data).reasons(listed[listed >= 0]))


def note_categories(record: SummaryRecord, side_files: SideFiles) -> None:
    """The report names each list by them."""
    if (categories := side_files.get("categories")) is None:
        return
    items = [item for group in record["groups"] for item in group["items"]]
    for item, row in zip(items, positions_of([str(item["id"]) for item in items], categories.ids), strict=True):
        if row >= 0 and (category := categories.values[row].as_py()) is not None:
            item["category"] = str(category)


def _warn_of_empty_groups(summary: StoredSummary) -> None:
    record = summary.record
    if (n_filled := sum(group["size"] > 0 for group in record["groups"])) < record["n_groups"]:
        warn(
            f"Only {n_filled:,} of the {record['n_groups']:,} groups have members, from {record['n_users']:,} users. "
            "Lower --n-groups."
        )
