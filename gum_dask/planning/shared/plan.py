"""The plan of a summary: k shared lists, and who gets which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from gum_dask.errors import InputError
from gum_dask.io.summary_folder import StoredSummary, listed_ids
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import SummarizeOptions
from gum_dask.planning.control_seed import control_seed
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.allocation import allocate, ranked
from gum_dask.planning.shared.campaign import as_campaign, read_attributes
from gum_dask.planning.shared.choosing import choose_lists
from gum_dask.planning.shared.earlier import changes_since, locate_items
from gum_dask.planning.shared.list_rules import allowed_lists, given_start
from gum_dask.planning.shared.prepare import one_blas_thread, prepare
from gum_dask.planning.shared.recent import recent_bestsellers
from gum_dask.planning.shared.record import NamedItems, describe
from gum_dask.planning.shared.warnings import warn_of_excluded_pairs, warn_of_heavy_users
from gum_dask.records import (
    BacktestRecord,
    Json,
    RecentBestsellersRecord,
    SummaryRecord,
    offered_items,
)
from gum_dask.report.wording import history_hint
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.trace import warn


class _Findings(TypedDict, total=False):
    """The parts of the record that compare the summary with the past."""

    previous: Json
    recent_bestsellers: RecentBestsellersRecord
    backtest: BacktestRecord


@dataclass(frozen=True, eq=False)
class SummaryPlan(Plan[SummarizeOptions]):
    earlier: StoredSummary | None = None  # the summary to refine

    def run(self, data: Dataset, backtest: BacktestRecord | None = None) -> StoredSummary:
        """`backtest` is the test of this plan on the past, which the result keeps."""
        options = with_sizes(self.options, self.earlier).started()  # reading does not count against the time limit
        scorer = self.fit(data)
        if scorer.factors is not None:
            options.refuse_factors()
        rules, plan = self.match(scorer, data), self
        if (k := self._count_printable(options, rules)) < options.n_groups:
            options, plan = options.changed(n_groups=k), replace(self, options=self.options.changed(n_groups=k))
        attributes = read_attributes(self, rules)
        allowed = allowed_lists(rules.items, scorer.source.item_axis, options.items_per_group)
        start = given_start(options.init, scorer.source.item_axis, allowed, options.n_groups)
        remaining = self._remaining_items(scorer.source.item_axis)
        generation = 0 if self.earlier is None else generation_of(self.earlier.record) + 1
        seed = control_seed(options.seed, data, rules, scorer.source.item_ids, self.lead_time, generation)
        with one_blas_thread(scorer):
            wanted = _wanted_items(rules, remaining or (() if isinstance(start, str) else start))
            prepared = prepare(scorer, rules, allowed, options.n_groups, wanted, options.seed)
            chosen = choose_lists(prepared, options, start, remaining)
            allocation = allocate(prepared, chosen, seed)
        used, catalogue = self._used_options(options), NamedItems.of(prepared)
        summary = describe(prepared, chosen, allocation, catalogue, used, options.method, options.seed)
        summary = as_campaign(summary, plan, data, rules, attributes, generation, backtest)
        if self.is_replay:
            has_budget = rules.totals.max_users is not None
            return replace(summary, ranked=ranked(prepared, allocation, summary) if has_budget else None)
        findings = self._findings(summary, data, rules, allowed, backtest)
        summary = replace(summary, record={**summary.record, **findings, "seconds": options.clock.elapsed})
        self._report_weaknesses(summary, data, rules)
        return summary

    def mailing(self, data: Dataset) -> Mailing:
        summary = self.run(data)
        hits = sum(hits for _, _, hits in offered_items(summary.record)) if self.fit(data).gives_chances else None
        return replace(summary.mailing(), ranked=summary.ranked, estimated_hits=hits)

    def _count_printable(self, options: SummarizeOptions, rules: Rules) -> int:
        """How many lists are made. Given lists fix that number."""
        k = rules.totals.n_printable(rules.users.size, options.n_groups)
        if k >= options.n_groups or self.earlier is not None or not isinstance(options.init, str):
            return options.n_groups
        warn(
            f"Outside the control, there are users for only {k:,} of the {options.n_groups:,} lists with "
            f"--min-group-size {options.min_group_size:,}, so {k:,} are made. Lower that or --control for more."
        )
        return k

    def _remaining_items(self, items: Axis) -> list[list[int]] | None:
        """For each list of the earlier summary, the positions of those items that the input still has."""
        if self.earlier is None:
            return None
        columns = locate_items(self.earlier.record, items)
        return [[columns[item] for item in ids if columns[item] >= 0] for ids in listed_ids(self.earlier.record)]

    def _used_options(self, options: SummarizeOptions) -> Json:
        used = {name: getattr(options, name) for name in ("n_groups", "items_per_group", "method", "seed", "certify")}
        return {**options.given, **used, "previous": self.earlier and listed_ids(self.earlier.record)}

    def _findings(
        self,
        summary: StoredSummary,
        data: Dataset,
        rules: Rules,
        allowed: AllowedLists,
        backtest: BacktestRecord | None,
    ) -> _Findings:
        findings: _Findings = {} if backtest is None else {"backtest": backtest}
        if self.earlier is not None:
            findings |= {"previous": changes_since(self.earlier, summary, rules.users.axis)}
        if not (isinstance(data.source, Matrix) and data.is_dated):
            return findings
        recent = recent_bestsellers(self.fit(data), data.source, allowed, rules.items.weights)
        return findings if recent is None else {**findings, "recent_bestsellers": recent}

    def _report_weaknesses(self, summary: StoredSummary, data: Dataset, rules: Rules) -> None:
        if data.is_dated and (hint := history_hint(summary.record)):
            logger.info(hint)
        _warn_of_empty_groups(summary)
        warn_of_heavy_users(summary)
        warn_of_excluded_pairs(summary, rules.users, self.rules)


def _wanted_items(rules: Rules, first_lists: Sequence[Sequence[int]]) -> list[int]:
    """The items that must be among the problem's columns."""
    with_minimum = [] if rules.totals.offers is None else np.flatnonzero(rules.totals.offers.minimum).tolist()
    return [*(item for itemset in first_lists for item in itemset), *with_minimum]


def generation_of(record: SummaryRecord) -> int:
    """How many summaries were refined, one after the other, to make this one. Each draws another control."""
    return record.get("control", {}).get("generation", 0)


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


def _warn_of_empty_groups(summary: StoredSummary) -> None:
    record = summary.record
    if (n_filled := sum(group["size"] > 0 for group in record["groups"])) < record["n_groups"]:
        warn(
            f"Only {n_filled:,} of the {record['n_groups']:,} groups have members, from {record['n_users']:,} users. "
            "Lower --n-groups."
        )
