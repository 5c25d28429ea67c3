"""What shops do today: a simple rule, or bestsellers by cluster. They obey the plan's rules, as our lists do."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Blocks, persist, task
from gum_dask.evaluation.regulars import recency_and_frequency
from gum_dask.io.matching import match_user_weights
from gum_dask.matrix.aligning import aligned_rows
from gum_dask.matrix.block import Block, as_pair_mask
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.users_by_items import IdsOnly
from gum_dask.models.base import Scorer
from gum_dask.models.forecast.chances import draw_users
from gum_dask.models.forecast.history import History
from gum_dask.models.popular import popularity_scorer
from gum_dask.models.simple_rules import LAST_PERIOD, RuleScorer, SimpleRule, item_counts, own_counts
from gum_dask.options import OFFER_LIMITS, RecommendOptions, RuleOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.pairs import joined
from gum_dask.planning.personal.allocation import Sources, allocate
from gum_dask.rules.control import control_sizes, draw_control
from gum_dask.rules.ranking import best_users
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.topk.searches import prepare_search

KMEANS_STARTS = 3
# Under these, a list for each user can skip what that user may not get.
_PER_USER_RULES = ("exclude_pairs", "exclude_recent", "exclude_self", "only_pairs", "user_markets")
# Under these, one list for everyone is not allowed, so even shared lists are compared with a list for each user.
_AGAINST_ONE_LIST = (*OFFER_LIMITS, "forbid_pairs", "min_new_items")


def needs_personal_lists(rules: RuleOptions, is_shared: bool) -> bool:
    names = _AGAINST_ONE_LIST if is_shared else (*_AGAINST_ONE_LIST, *_PER_USER_RULES)
    return any(getattr(rules, name) for name in names)


@dataclass(eq=False)
class Baselines:
    """The mailings that one simple rule gives on the `past`."""

    past: Dataset
    options: RuleOptions
    period: int  # in microseconds
    size: int
    seed: int = 0
    rule: SimpleRule = LAST_PERIOD

    @cached_property
    def events(self) -> Events:
        return self.past.events("backtest")

    @cached_property
    def rules(self) -> Rules:
        """Shared lists meet `new_items` by counting first events."""
        return Matcher(self.options.without(["new_items"]), self.events, self.past).rules()

    def _recent_users(self, labels: Blocks[np.ndarray], n_groups: int) -> np.ndarray:
        """(groups, items): the users with an event in the last period, or with their first one."""
        events = self.events
        recent = events.pairs(events.end - self.period, events.end, self.options.new_items)
        return _by_group(recent, labels, self._user_weights, n_groups)

    @cached_property
    def _user_weights(self) -> Blocks[np.ndarray] | None:
        weights = self.options.user_weights
        return None if weights is None else match_user_weights(weights, self.events.user_axis)

    def counts_by(self, rules: list[SimpleRule]) -> np.ndarray:
        """(rules, items): how popular each item is. One that may not be listed has no say in the others' shares."""
        counts = item_counts(self.events, rules, self.period, self.options.new_items, self._user_weights)
        return counts * self.rules.items.sold_in()

    @cached_property
    def _popularity(self) -> np.ndarray:
        return self.counts_by([self.rule])[0]

    def alone(self, is_personal: bool) -> Mailing:
        """The rule's own mailing, where no other way says whom to mail."""
        return self.for_regulars(is_personal) if self.budget else self.for_users_of(self._everyone(), is_personal)

    def _everyone(self) -> Mailing:
        return self._grouped(_one_group(self.events.block_rows), self._popularity[None])

    def for_users_of(self, other: Mailing, is_personal: bool, only_the_listed: bool = False) -> Mailing:
        """The rule's lists for the users whom another way mails. With `only_the_listed`, those with an item."""
        is_control = other.mask("is_control") if other.has_control else None
        if is_personal and self.rules.totals.offers is not None:
            if only_the_listed:
                return self._personal(other, other.mask("is_mailed"))
            return self._personal(other, None if is_control is None else is_control.map(np.logical_not))
        if is_personal:
            mailing = self._personal(other)
        else:
            mailing = Mailing.by_group(other.id_blocks, _one_group(other.block_rows), other.block_rows, self.one_list)
        if only_the_listed:
            return mailing.with_status(is_selected=other.mask("is_mailed"))
        return mailing.with_status(is_control=is_control)

    @property
    def n_users(self) -> int:
        return self.rules.users.size

    @property
    def budget(self) -> int | None:
        """How many users are mailed, under `max_users`."""
        return self.rules.totals.max_users and min(self.rules.totals.max_users, self.n_users)

    def for_regulars(self, is_personal: bool) -> Mailing:
        """Under a budget: the rule's lists for the users whom a shop would choose."""
        users = self.rules.users
        mailing = Mailing.by_group(users.id_blocks, _one_group(users.block_rows), users.block_rows, self.one_list)
        if self.rule.buys_again:  # then their own counts say whose lists are worth most
            return self._personal(mailing, budget=self.budget)
        if self.rules.totals.offers is None:
            return (self._personal(mailing) if is_personal else mailing).within_budget(*self._regulars)
        is_regular, ranks = self._regulars
        mailing = self._personal(mailing, is_regular)
        return replace(mailing, ranked=(mailing, users.narrowed(is_regular).among(ranks)))

    @cached_property
    def _regulars(self) -> tuple[Blocks[np.ndarray], Blocks[np.ndarray]]:
        """A mask of them, and everyone's rank."""
        ranks = recency_and_frequency(self.events, self.rules.users)
        return best_users(ranks, self.rules.users.first_rows, self.budget or 0)[0], ranks

    def kmeans(self, k: int, days: int) -> Mailing:
        """Cluster the users' recent tastes, and send each cluster its own bestsellers."""
        events = self.events
        centres = persist(task(_centres, draw_users(events, self.seed), events.end, days, k, self.seed))
        labels = events.blocks.map(_nearest, centres, events.end, days).persist()
        return self._grouped(labels, self._recent_users(labels, k))

    @cached_property
    def one_list(self) -> list[list[int | str]]:
        return [self.one_list_by(self._popularity)]

    def one_list_by(self, counts: np.ndarray) -> list[int | str]:
        return self._best_lists(_one_group(self.rules.users.block_rows), counts[None], counts)[0]

    def _grouped(self, labels: Blocks[np.ndarray], counts: np.ndarray) -> Mailing:
        users, totals = self.rules.users, self.rules.totals
        labels = users.among(labels)
        mailing = Mailing.by_group(
            users.id_blocks, labels, users.block_rows, self._best_lists(labels, counts, self._popularity)
        )
        if self.budget:
            return mailing.within_budget(*self._regulars)
        if totals.control is None:
            return mailing
        wanted = control_sizes(_group_sizes(labels, len(counts)).tolist(), totals)
        is_control, _ = draw_control(users.id_blocks, labels, wanted, users.size, self.seed)
        return mailing.with_status(is_control=is_control)

    def _best_lists(self, labels: Blocks[np.ndarray], counts: np.ndarray, overall: np.ndarray) -> list[list[int | str]]:
        """Each group's best items. The `overall` counts break a tie, and so fill the list of a quiet group."""
        items, users = self.rules.items, self.rules.users
        scale = np.ones(counts.shape) if items.weights is None else np.tile(items.weights, (len(counts), 1))
        if users.excluded is not None:  # an item is worth nothing to those for whom it is excluded
            sizes = np.maximum(_group_sizes(labels, len(counts)), 1)[:, None]
            scale *= 1 - _by_group(users.excluded.map(as_pair_mask), labels, None, len(counts)) / sizes
        allowed = AllowedLists(items.n_items, self.size, items.pins, items.categories, items.max_per_category)
        lists = []
        for own, worth in zip(counts, scale, strict=True):
            order = np.lexsort((-overall * worth, -own * worth))
            order = order[items.sold_in()[order]]
            chosen = order[np.isin(order, allowed.fill(items.pins, order))] if allowed.binding else order[: self.size]
            lists.append(self.events.item_ids[chosen].tolist())
        return lists

    def _personal(self, other: Mailing, mailed: Blocks[np.ndarray] | None = None, budget: int | None = None) -> Mailing:
        """The rule's best items for each user of `other`. Only the `mailed` ones share any stock."""
        scorer = self._scorer_for(other)
        options = self.options.without(["only_users", "exclude_users", "user_weights", "max_users", "control"])
        options = options.changed(new_items=True) if self.rule.skips_old else options
        rules = strictly(Matcher(options, scorer.source, self.past).rules())
        users = rules.users if mailed is None else rules.users.narrowed(mailed)
        rules = replace(rules, users=users, totals=replace(rules.totals, max_users=budget))
        search = prepare_search(scorer, rules, RecommendOptions(top=self.size))
        width, sources = min(self.size, rules.items.n_items), Sources(users.size, False)
        assignments, facts = allocate(search, rules, self.events.item_ids, width, self.seed, sources)
        mailing = Mailing(assignments.persist(), users.id_blocks, users.block_rows, self.events.item_ids)
        return mailing if facts.worth is None else replace(mailing, ranked=(mailing.with_status(), facts.worth))

    def _scorer_for(self, other: Mailing) -> Scorer:
        events, source = self.events, IdsOnly.of(self.events, other.id_blocks, other.block_rows)
        if self.rule.buys_again:
            own = events.blocks.map(own_counts, self.rule.own_half_life, events.end, self.period).map(getattr, "values")
            own = aligned_rows(own, events.user_axis, events.item_ids, other.user_axis, events.item_ids)
            return RuleScorer(source, own.map(Block), self.rule, self._popularity)
        popularity, pins = self._popularity.copy(), list(self.rules.items.pins)
        weights = np.ones(len(popularity)) if self.rules.items.weights is None else self.rules.items.weights
        popularity[pins] = ((popularity * weights).max() + 1) / np.maximum(weights[pins], 1e-9)
        return popularity_scorer(source, popularity)


def strictly(rules: Rules) -> Rules:
    """For personal lists, which keep a forbidden pair out by excluding it."""
    if (users := rules.users).forbidden is None:
        return rules
    excluded = joined([each for each in (users.forbidden, users.excluded) if each is not None])
    return replace(rules, users=replace(users, excluded=excluded))


def _one_group(block_rows: Sequence[int]) -> Blocks[np.ndarray]:
    return Blocks.of(block_rows).map(np.zeros, int)


def _group_sizes(labels: Blocks[np.ndarray], n_groups: int) -> np.ndarray:
    return labels.map(np.bincount, None, n_groups).reduce()


def _by_group(
    pairs: Blocks[sparse.csr_array], labels: Blocks[np.ndarray], weights: Blocks[np.ndarray] | None, n_groups: int
) -> np.ndarray:
    return pairs.map(_group_sums, labels, weights, n_groups).reduce().toarray()


def _group_sums(
    pairs: sparse.csr_array, labels: np.ndarray, weights: np.ndarray | None, n_groups: int
) -> sparse.csr_array:
    each = np.ones(len(labels)) if weights is None else weights
    return sparse.csr_array((each, (labels, np.arange(len(labels)))), (n_groups, len(labels))) @ pairs


def _tastes(block: EventBlock, moment: int, days: int) -> sparse.csr_array:
    return History.at(block, moment, days).decayed_rows(half_life=1, norm=2)


def _centres(sample: EventBlock, moment: int, days: int, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    model = KMeans(min(k, sample.values.shape[0]), n_init=KMEANS_STARTS, random_state=seed)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # it warns of clusters that stay empty
        return model.fit(_tastes(sample, moment, days)).cluster_centers_


def _nearest(block: EventBlock, centres: np.ndarray, moment: int, days: int) -> np.ndarray:
    return (_tastes(block, moment, days) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
