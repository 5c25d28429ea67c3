"""The baseline: the simple rule that had the most hits in the last period that is known, under the plan's own rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, compute_all
from gum_dask.errors import InputError
from gum_dask.evaluation.baselines import Baselines, needs_personal_lists, strictly
from gum_dask.evaluation.scoreboard import Scoreboard
from gum_dask.matrix.aligning import aligned_rows
from gum_dask.matrix.assignments import as_ranks
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.models.period import Period
from gum_dask.models.simple_rules import (
    BUY_AGAIN_RULES,
    NOT_HAD_RULES,
    ONE_LIST_RULES,
    RuleScorer,
    SimpleRule,
    own_counts,
)
from gum_dask.options import RecommendOptions, RuleOptions
from gum_dask.planning.matching import Matcher
from gum_dask.topk.exact import list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.searches import prepare_search

# Personal rules are compared on about so many of the users who bought something, which is enough to rank them.
MAX_TRIAL_USERS = 10_000


def best_rule(now: Baselines, period: Period, is_shared: bool, earlier: Callable[[int], Baselines]) -> SimpleRule:
    """For lists that are sent in `period`. `earlier` gives the baselines as they were at a given moment."""
    rules = _rules_to_try(now.options, is_shared)
    last = Period.between(period.recent_start, period.known_until, period.lead_time)
    try:
        return _RuleTrial(earlier(last.known_until), now.past, last).best(rules, has_own_lists(now.options, is_shared))
    except InputError:  # the log is too short, or the plan's rules could not have been met then
        return rules[0]


def has_own_lists(options: RuleOptions, is_shared: bool) -> bool:
    """Whether the baseline for this kind of lists gives each user one of their own."""
    return not is_shared or needs_personal_lists(options, is_shared)


def _rules_to_try(options: RuleOptions, is_shared: bool) -> list[SimpleRule]:
    if is_shared or options.new_items:
        return list(ONE_LIST_RULES)
    return [*BUY_AGAIN_RULES, *NOT_HAD_RULES, *ONE_LIST_RULES]


@dataclass(eq=False)
class _RuleTrial:
    """The simple rules as they would have run before one period, beside what then happened."""

    before: Baselines
    later: Dataset  # it ends with that period
    period: Period

    def best(self, rules: list[SimpleRule], is_personal: bool) -> SimpleRule:
        hits = self._personal_hits(rules) if is_personal else self._one_list_hits(rules)
        ranked = [rules[at] for at in np.argsort(-np.array(hits), kind="stable")]
        return self._best_under_totals(ranked) if is_personal else ranked[0]

    @cached_property
    def _happened(self) -> Blocks[sparse.csr_array]:
        """For the users and the items that were known before. Each pair has the weight of a hit."""
        log, known = self.later.log("backtest"), self.before.events
        pairs = log.pairs(self.period.start, self.period.end, self.before.options.new_items)
        pairs = Scoreboard.of(log, self.before.size, self.before.options).weighted(pairs)
        return aligned_rows(pairs, log.user_axis, log.item_ids, known.user_axis, known.item_ids).persist()

    def _one_list_hits(self, rules: list[SimpleRule]) -> list[float]:
        before = self.before
        buyers = before.rules.users.among(self._happened).map(sparse.csr_array.sum, 0).sum()
        lists = (list(map(str, before.one_list_by(counts))) for counts in before.counts_by(rules))
        return [float(buyers[positions_of(ids, before.events.item_ids)].sum()) for ids in lists]

    def _personal_hits(self, rules: list[SimpleRule]) -> list[float]:
        """Without the budget and the stock. Only users who bought something are scored, as others have no hit."""
        before, events = self.before, self.before.events
        matched = strictly(
            Matcher(before.options, events, before.past).rules() if before.options.new_items else before.rules
        )
        everyone = matched.users
        happened = everyone.among(self._happened)
        share = MAX_TRIAL_USERS / max(happened.map(_has_pairs).map(np.count_nonzero).sum(), 1)
        is_tried = happened.map(_has_pairs).map(np.logical_and, everyone.id_blocks.map(is_sampled, share))
        if not (users := everyone.narrowed(is_tried)).size:
            return [0] * len(rules)
        matched = replace(matched, users=replace(users, origins=None), totals=replace(matched.totals, offers=None))
        happened, past = users.among(happened).persist(), users.among(everyone.among(events.blocks)).persist()
        half_lives = dict.fromkeys(rule.own_half_life or 1 for rule in rules)
        own = {each: past.map(own_counts, each, events.end, before.period).persist() for each in half_lives}
        hits, size = [], min(before.size, events.shape[1])
        for rule, counts in zip(rules, before.counts_by(rules), strict=True):
            scorer = RuleScorer(events, own[rule.own_half_life or 1], rule, counts)
            search = prepare_search(scorer, matched, RecommendOptions(top=size))
            lists = search.queries.blocks.map(list_items, search.choice.search, size)
            hits.append(lists.map(_count_hits, happened).lazy_sum())
        return compute_all(*hits)

    def _best_under_totals(self, ranked: list[SimpleRule]) -> SimpleRule:
        """Stock holds bestsellers back more than it does a user's own items, so the best of each kind runs in full."""
        totals, known = self.before.rules.totals, self.before.events
        finalists = [ranked[0], *[rule for rule in ranked if rule.buys_again != ranked[0].buys_again][:1]]
        if len(finalists) == 1 or (totals.offers is None and totals.max_users is None):
            return ranked[0]

        def count_hits(rule: SimpleRule) -> float:
            mailing = replace(self.before, rule=rule, options=self.before.options.without(["control"])).alone(True)
            sent = mailing.ranks().blocks.map(getattr, "values")
            sent = aligned_rows(sent, mailing.user_axis, known.item_ids, known.user_axis, known.item_ids)
            return float(sent.map(_count_common, self._happened).sum())

        return max(finalists, key=count_hits)


def _has_pairs(pairs: sparse.csr_array) -> np.ndarray:
    return np.diff(pairs.indptr) > 0


def _count_hits(lists: TopK, happened: sparse.csr_array) -> float:
    return _count_common(as_ranks(lists.items, happened.shape[1]), happened)


def _count_common(listed: sparse.csr_array, happened: sparse.csr_array) -> float:
    return float(happened.multiply(listed != 0).sum())
