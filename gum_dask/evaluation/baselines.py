"""What shops do today: recent bestsellers, for everyone or by cluster. They obey the plan's rules, as our lists do."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Blocks, Delayed, compute, persist, task
from gum_dask.evaluation.regulars import recency_and_frequency
from gum_dask.io.matching import match_user_weights
from gum_dask.matrix.block import as_marks
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.offers import Offers, without_lists_of
from gum_dask.matrix.users_by_items import Roster
from gum_dask.models.forecast.chances import draw_users
from gum_dask.models.forecast.history import History
from gum_dask.models.popular import popularity_scorer
from gum_dask.options import OFFER_LIMITS, RecommendOptions, RuleOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.pairs import joined
from gum_dask.planning.personal.allocation import allocate
from gum_dask.rules.control import control_sizes, draw_control
from gum_dask.rules.ranking import best_users
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.topk.exact import list_items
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
    past: Dataset
    options: RuleOptions
    period: int  # in microseconds
    size: int
    seed: int = 0

    @cached_property
    def _events(self) -> Events:
        return self.past.events("backtest")

    @cached_property
    def _rules(self) -> Rules:
        """Shared lists meet `new_items` by counting first events."""
        return Matcher(self.options.without(["new_items"]), self._events, self.past).rules()

    def _recent_users(self, labels: Sequence[Delayed], n_groups: int) -> np.ndarray:
        """(groups, items): the users with an event in the last period, or with their first one."""
        events, weights = self._events, self.options.user_weights
        recent = events.pairs(events.end - self.period, events.end, self.options.new_items)
        each = [None] * len(recent) if weights is None else match_user_weights(weights, events.user_axis)
        return _by_group(recent, labels, each, n_groups)

    @cached_property
    def _popularity(self) -> np.ndarray:
        return self._recent_users(_one_group(self._events.block_rows), 1)[0]

    def everyone(self) -> Offers:
        """The bestsellers for all who may get a list."""
        return self._grouped(_one_group(self._events.block_rows), self._popularity[None])

    def for_users_of(self, other: Offers, is_personal: bool, only_the_listed: bool = False) -> Offers:
        """The bestsellers for the users whom another way mails. With `only_the_listed`, that is those with an item."""
        if is_personal and self._rules.totals.offers is not None:
            sent = other.sent()
            if only_the_listed:
                return self._personal(other, [task(_has_list, items) for items in sent.item_blocks])
            return self._personal(other, other.control and [task(np.logical_not, marks) for marks in other.control])
        if is_personal:
            offers = self._personal(other)
        else:
            offers = Offers.by_group(other.id_blocks, _one_group(other.block_rows), other.block_rows, self._one_list)
        if not only_the_listed:
            return replace(offers, control=other.control)
        blocks = zip(offers.item_blocks, other.sent().item_blocks, strict=True)
        return replace(offers, item_blocks=[task(_where_listed, *each) for each in blocks])

    @property
    def n_users(self) -> int:
        return self._rules.users.size

    @property
    def budget(self) -> int | None:
        """How many users are mailed, under `max_users`."""
        return self._rules.totals.max_users and min(self._rules.totals.max_users, self.n_users)

    def for_regulars(self, is_personal: bool) -> Offers:
        """Under a budget: the bestsellers for the users whom a shop would choose."""
        users = self._rules.users
        offers = Offers.by_group(users.id_blocks, _one_group(users.block_rows), users.block_rows, self._one_list)
        if self._rules.totals.offers is None:
            return (self._personal(offers) if is_personal else offers).within_budget(*self._regulars)
        marks, ranks = self._regulars
        offers = self._personal(offers, marks)
        return replace(offers, ranked=(offers, list(users.narrowed(marks).among(ranks))))

    @cached_property
    def _regulars(self) -> tuple[list[Delayed], list[Delayed]]:
        """Marks on them, and everyone's rank."""
        ranks = recency_and_frequency(self._events, self._rules.users)
        return best_users(ranks, self._rules.users.first_rows, self.budget or 0)[0], ranks

    def kmeans(self, k: int, days: int) -> Offers:
        """Cluster the users' recent tastes, and send each cluster its own bestsellers."""
        events = self._events
        centres = persist([task(_centres, draw_users(events, self.seed), events.end, days, k, self.seed)])[0]
        labels = persist([task(_nearest, block, centres, events.end, days) for block in events.blocks])
        return self._grouped(labels, self._recent_users(labels, k))

    @cached_property
    def _one_list(self) -> list[list[int | str]]:
        return self._best_lists(_one_group(self._rules.users.block_rows), self._popularity[None])

    def _grouped(self, labels: Sequence[Delayed], counts: np.ndarray) -> Offers:
        users, totals = self._rules.users, self._rules.totals
        labels = list(users.among(labels))
        offers = Offers.by_group(users.id_blocks, labels, users.block_rows, self._best_lists(labels, counts))
        if self.budget:
            return offers.within_budget(*self._regulars)
        if totals.control is None:
            return offers
        wanted = control_sizes(_group_sizes(labels, len(counts)).tolist(), totals)
        return replace(offers, control=draw_control(users.id_blocks, labels, wanted, users.size, self.seed).marks)

    def _best_lists(self, labels: Sequence[Delayed], counts: np.ndarray) -> list[list[int | str]]:
        """Each group's best items. Everyone's bestsellers settle a tie, and so fill the list of a quiet group."""
        items, users = self._rules.items, self._rules.users
        scale = np.ones(counts.shape) if items.weights is None else np.tile(items.weights, (len(counts), 1))
        if users.excluded is not None:  # an item is worth nothing to those for whom it is excluded
            marks = [task(as_marks, pairs) for pairs in users.excluded]
            sizes = np.maximum(_group_sizes(labels, len(counts)), 1)[:, None]
            scale *= 1 - _by_group(marks, labels, users.each(None), len(counts)) / sizes
        allowed, lists = (
            AllowedLists(items.n_items, self.size, items.pins, items.categories, items.most_per_category),
            [],
        )
        for own, worth in zip(counts, scale, strict=True):
            order = np.lexsort((-self._popularity * worth, -own * worth))
            order = order[items.sold_in()[order]]
            chosen = order[np.isin(order, allowed.fill(items.pins, order))] if allowed.binding else order[: self.size]
            lists.append(self._events.item_ids[chosen].tolist())
        return lists

    def _personal(self, other: Offers, mailed: list[Delayed] | None = None) -> Offers:
        """Each user's most popular items among those that they may get. Only the `mailed` ones share any stock."""
        popularity, pins = self._popularity.copy(), list(self._rules.items.pins)
        weights = np.ones(len(popularity)) if self._rules.items.weights is None else self._rules.items.weights
        popularity[pins] = ((popularity * weights).max() + 1) / np.maximum(weights[pins], 1e-9)
        scorer = popularity_scorer(Roster.of(self._events, other.id_blocks, other.block_rows), popularity)
        options = self.options.without(["only_users", "exclude_users", "user_weights", "max_users", "control"])
        rules = Matcher(options, scorer.source, self.past).rules()
        users = rules.users
        if users.forbidden is not None:
            users = replace(users, excluded=joined([each for each in (users.forbidden, users.excluded) if each]))
        if mailed is not None:
            users = users.narrowed(mailed)
        rules, width = replace(rules, users=users), min(self.size, rules.items.n_items)
        search = prepare_search(scorer, rules, RecommendOptions(top=self.size))
        allocation = allocate(search, rules, self._events.item_ids, width, self.seed)
        lists = [task(list_items, allocation.search, block, width) for block in allocation.queries.blocks]
        items = [task(getattr, each, "items") for each in lists]
        return Offers(users.id_blocks, items, users.block_rows, self._events.item_ids)


def _has_list(items: np.ndarray) -> np.ndarray:
    return items[:, 0] >= 0


def _one_group(block_rows: Sequence[int]) -> list[Delayed]:
    return [task(np.zeros, n_users, int) for n_users in block_rows]


def _group_sizes(labels: Sequence[Delayed], n_groups: int) -> np.ndarray:
    return compute([tree_reduce([task(np.bincount, each, None, n_groups) for each in labels])])[0]


def _by_group(
    pairs: Sequence[Delayed], labels: Sequence[Delayed], weights: Sequence[Delayed | None], n_groups: int
) -> np.ndarray:
    sums = [task(_group_sums, *each, n_groups) for each in zip(pairs, labels, weights, strict=True)]
    return compute([tree_reduce(sums)])[0].toarray()


def _group_sums(
    pairs: sparse.csr_array, labels: np.ndarray, weights: np.ndarray | None, n_groups: int
) -> sparse.csr_array:
    each = np.ones(len(labels)) if weights is None else weights
    return sparse.csr_array((each, (labels, np.arange(len(labels)))), (n_groups, len(labels))) @ pairs


def _where_listed(items: np.ndarray, others: np.ndarray) -> np.ndarray:
    return without_lists_of(items, others[:, 0] < 0)


def _tastes(block: EventBlock, moment: int, days: int) -> sparse.csr_array:
    return History.at(block, moment, days).decayed_rows(half_life=1, norm=2)


def _centres(sample: EventBlock, moment: int, days: int, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    model = KMeans(min(k, sample.values.shape[0]), n_init=KMEANS_STARTS, random_state=seed)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # it warns of clusters that stay empty
        return model.fit(_tastes(sample, moment, days)).cluster_centers_


def _nearest(block: EventBlock, centres: np.ndarray, moment: int, days: int) -> np.ndarray:
    return (_tastes(block, moment, days) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
