"""What shops do today: recent bestsellers, for everyone or by cluster. They obey the plan's rules, as our lists do."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from dask.delayed import Delayed
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.api.matching import Matcher
from gum_dask.io.matching import match_user_weights
from gum_dask.matrix.block import as_marks
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.offers import Offers, without_lists_of
from gum_dask.matrix.running.passes import compute, persist, task, tree_reduce
from gum_dask.matrix.users_by_items import Roster
from gum_dask.models.forecast.chances import draw_users
from gum_dask.models.forecast.history import History
from gum_dask.models.popular import popularity_scorer
from gum_dask.options import RecommendOptions, RuleOptions
from gum_dask.rules.control import draw_control
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.topk.exact import list_items
from gum_dask.topk.searches import prepare_search

KMEANS_STARTS = 3
# Under these, a list for each user can skip what that user may not get.
PER_USER_RULES = ("exclude_pairs", "exclude_recent", "exclude_self", "only_pairs", "user_markets")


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
        if is_personal:
            offers = self._personal(other)
        else:
            offers = Offers.by_group(other.id_blocks, _one_group(other.block_rows), other.block_rows, self._one_list)
        if not only_the_listed:
            return replace(offers, control=other.control)
        blocks = zip(offers.item_blocks, other.sent().item_blocks, strict=True)
        return replace(offers, item_blocks=[task(_where_listed, *each) for each in blocks])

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
        users, share = self._rules.users, self.options.control
        labels = list(users.among(labels))
        offers = Offers.by_group(users.id_blocks, labels, users.block_rows, self._best_lists(labels, counts))
        if share is None:
            return offers
        sizes = _group_sizes(labels, len(counts)).tolist()
        return replace(offers, control=draw_control(users.id_blocks, labels, sizes, share, self.seed).marks)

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

    def _personal(self, other: Offers) -> Offers:
        """Each user's most popular items among those that they may get."""
        scorer = popularity_scorer(Roster.of(self._events, other.id_blocks, other.block_rows), self._popularity)
        options = self.options.without(["only_users", "exclude_users", "user_weights"])
        rules = Matcher(options, scorer.source, self.past).rules()
        search, width = (
            prepare_search(scorer, rules, RecommendOptions(top=self.size)),
            min(self.size, rules.items.n_items),
        )
        lists = [task(list_items, search.choice.plan, users, width) for users in search.queries.blocks]
        items = [task(getattr, each, "items") for each in lists]
        return Offers(other.id_blocks, items, other.block_rows, self._events.item_ids)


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
