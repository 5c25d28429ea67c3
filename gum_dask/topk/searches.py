"""Put a call's search together: the one that suits its scorer and its size, under its rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gum_dask.blocks import Blocks, Delayed, literal, persist, task
from gum_dask.log import logger
from gum_dask.models.base import Scorer
from gum_dask.models.blend import BlendScorer
from gum_dask.models.factors import Factors
from gum_dask.models.stored import OwnPairs
from gum_dask.options import OFFER_LIMITS, CantorOptions, RecommendOptions
from gum_dask.rules.candidates import candidates_under_limits, choose_candidates
from gum_dask.rules.items import ItemRules
from gum_dask.rules.rules import Rules
from gum_dask.rules.users import Audience
from gum_dask.spelling import flag
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.blended import BlendedSearch, BlendQueries
from gum_dask.topk.caps import capped
from gum_dask.topk.catalogue import bases_for
from gum_dask.topk.choice import Choice, choose_cantor
from gum_dask.topk.direct import Direct
from gum_dask.topk.exact import Search, list_items, scan_of
from gum_dask.topk.lists import TopK
from gum_dask.topk.markets import search_by_market
from gum_dask.topk.new_items import WithNewItems
from gum_dask.topk.pairs import OwnCandidates
from gum_dask.topk.priced import Priced, paying_block, paying_users, priced_items
from gum_dask.topk.queries import Queries, QueryBlock, factor_queries, queries_of, typical_users, typical_users_of
from gum_dask.topk.scored import ScoredSearch, ScoredUsers, score_pairs
from gum_dask.topk.shortcuts import choose_fastest

# With so few scores, one matrix product takes less time than loading the scan's kernels. With so few users, it takes
# less than preparing the catalogue.
MAX_DIRECT_SCORES, MAX_DIRECT_USERS = 3_000_000, 128
CANTOR_PRECISION = 0.99
_NOT_FOR_CANTOR = {"user_markets", "categories", "only_pairs", "min_new_items", *OFFER_LIMITS}


def suits_one_product(n_users: int, n_items: int) -> bool:
    return n_users <= MAX_DIRECT_USERS or n_users * n_items <= MAX_DIRECT_SCORES


def exact_search(
    items: Delayed, typical: Delayed | None, rules: ItemRules, *, direct: bool = False, has_candidates: bool = False
) -> Delayed:
    """The exact search, pruned for users like the `typical` ones. Without those, it scores every pair.

    It is persisted now. If it were left to the graph, blocks of users would pile up in memory while they waited for it.
    """
    shared = literal(rules, "rules")
    if has_candidates or direct:
        search = task(OwnCandidates if has_candidates else Direct, items, shared)
    else:
        bases = None if typical is None else task(bases_for, items, typical, task(getattr, shared, "weights"))
        search = task(scan_of, items, bases, shared) if rules.markets is None else search_by_market(items, bases, rules)
    return persist(task(capped, search, shared))


@dataclass(frozen=True, eq=False)
class WithFallback:
    """Flags the users of whom the model knows nothing, and gives them popular items if there is a fallback."""

    search: Search
    popular: Search | None

    def lists(self, users: Any, top: int, out: TopK | None = None) -> TopK:
        lists = self.search.lists(users, top, out)
        rows = users.unknown_rows(lists)
        if self.popular is not None and len(rows):
            lists.put(rows, self.popular.lists(users[rows], top))
        lists.is_zero[rows] = True
        return lists


def exact_lists(factors: Factors, top: int, seen: Blocks[Any] | None = None) -> Blocks[TopK]:
    """Every user's exact list, made lazily."""
    rules, direct = ItemRules(factors.shape[1]), suits_one_product(*factors.shape)
    search = exact_search(factors.lazy_item_factors, typical_users(factors), rules, direct=direct)
    return factor_queries(factors, Audience(factors.user_axis, excluded=seen)).blocks.map(list_items, search, top)


# It makes a lazy Search from the rules and, if there are any, the items' prices.
SearchMaker = Callable[[ItemRules, np.ndarray | None], Delayed]
# It does the same for lists of a given length, by the fastest way to the precision that was asked for.
Shortcut = Callable[[ItemRules, np.ndarray, int], Choice]


class PreparedSearch(NamedTuple):
    """All that is needed to make the lists, block by block."""

    queries: Queries
    choice: Choice
    make: SearchMaker  # the exact search under other rules, without the minimum of new items and the fallback
    make_fallback: SearchMaker | None = None  # the same for the users of whom the scorer knows nothing
    candidates: np.ndarray | None = None
    shortcut: Shortcut | None = None  # for the searches at prices, under offers


def prepare_search(
    scorer: Scorer, rules: Rules, options: RecommendOptions, popularity: np.ndarray | None = None
) -> PreparedSearch:
    """With `popularity`, the users of whom the scorer knows nothing get the most popular items."""
    if scorer.blend is not None:
        prepared = _among_blended(scorer.blend, rules)
    elif scorer.factors is None:
        prepared = _among_candidates(scorer, rules, options.top)
    else:
        prepared = _among_factors(scorer.factors, rules, options)
    search, score_type, popular = prepared.choice.search, prepared.queries.score_type, None
    if popularity is not None:
        counts = literal(popularity.astype(score_type)[:, None], "popularity")
        make = partial(_exact, counts, literal(np.ones((1, 1))), rules.users)

        def make_fallback(own: ItemRules, prices: np.ndarray | None = None) -> Delayed:
            return task(_SameForEveryone, make(own, prices), score_type)

        prepared, popular = prepared._replace(make_fallback=make_fallback), make_fallback(rules.items)
    if popular is not None or scorer.factors is not None:
        search = task(WithFallback, search, popular)
    return prepared._replace(choice=replace(prepared.choice, search=search))


def _among_candidates(scorer: Scorer, rules: Rules, top: int) -> PreparedSearch:
    users, limits, blocks = rules.users, rules.totals.offers, rules.users.among(scorer.blocks)
    if users.candidates is None:
        if limits is None:
            candidates = choose_candidates(scorer.priority(), rules.items, top)
        else:
            candidates = candidates_under_limits(scorer.priority(), rules.items, limits, users.size, top)
        block_scorer = scorer.for_candidates(candidates)
        queries = queries_of(blocks, ScoredUsers.of, scorer.score_type, users)
    else:
        scored, candidates = score_pairs(scorer, users)
        block_scorer = literal(OwnPairs(np.empty(0, np.int64)))
        queries = queries_of(blocks.zip(scored), ScoredUsers.of_scored_pairs, scorer.score_type, users)

    def make(own: ItemRules, prices: np.ndarray | None = None) -> Delayed:
        shared = literal(own, "rules")
        return task(capped, task(ScoredSearch, block_scorer, shared, scorer.score_type, literal(prices)), shared)

    return PreparedSearch(queries, Choice(_with_new_items(make, rules.items), scorer.name), make, candidates=candidates)


def _among_blended(scorer: BlendScorer, rules: Rules) -> PreparedSearch:
    users, typical = rules.users, typical_users_of(scorer.blocks)
    queries = queries_of(users.among(scorer.blocks), BlendQueries.of, scorer.score_type, users)

    def make(own: ItemRules, prices: np.ndarray | None = None) -> Delayed:
        items, shared = scorer.item_factors, literal(own, "rules")
        by_factors = _exact(items, typical, users, replace(own, max_per_category=0), prices)
        search = task(BlendedSearch, by_factors, items, scorer.weights, scorer.share, shared, literal(prices))
        return persist(task(capped, search, shared))

    return PreparedSearch(queries, Choice(make(rules.items), scorer.name), make)


def _with_new_items(make: SearchMaker, rules: ItemRules) -> Delayed:
    search = make(rules, None)
    return task(WithNewItems, search, literal(rules, "rules")) if rules.min_new_items else search


def _among_factors(factors: Factors, rules: Rules, options: RecommendOptions) -> PreparedSearch:
    is_cosine, is_brute = options.metric == "cosine", options.method == "brute"
    queries = factor_queries(factors, rules.users, unit_length=is_cosine)
    items = task(unit_rows, factors.lazy_item_factors) if is_cosine else factors.lazy_item_factors
    typical, top = None if is_brute else typical_users(factors), min(options.top, factors.shape[1])
    make = partial(_exact, items, typical, rules.users)
    exact, target = partial(_with_new_items, make, rules.items), options.precision or 1
    if options.method == "cantor":
        if ruled := sorted(options.given.keys() & _NOT_FOR_CANTOR):
            logger.info(f"CANTOR does not work under {flag(ruled[0])}, so the exact search is used.")
            return PreparedSearch(queries, Choice(exact()), make)
        target, cantor = options.precision or CANTOR_PRECISION, options.part(CantorOptions)
        choice = choose_cantor(exact_search(items, typical, rules.items), queries, top, target, cantor, options.seed)
        return PreparedSearch(queries, choice, make)
    if target == 1 or is_brute or rules.users.candidates is not None:
        return PreparedSearch(queries, Choice(exact(), "brute" if is_brute else "exact"), make)
    if rules.totals.offers is None:
        return PreparedSearch(queries, choose_fastest(exact, queries, top, target, options.seed), make)

    def shortcut(own: ItemRules, prices: np.ndarray, depth: int) -> Choice:
        if not prices.any():
            return choose_fastest(partial(make, own), queries, depth, target, options.seed)
        paying = replace(queries, blocks=queries.blocks.map(paying_block))
        search = partial(_among_priced_items, items, typical, rules.users, own, prices)
        choice = choose_fastest(search, paying, depth, target, options.seed)
        return replace(choice, search=task(Priced, choice.search, items, literal(own.weights)))

    return PreparedSearch(queries, Choice(exact()), make, shortcut=shortcut)


def _exact(
    items: Delayed, typical: Delayed | None, users: Audience, rules: ItemRules, prices: np.ndarray | None = None
) -> Delayed:
    if prices is None or not prices.any():
        return _suited_search(items, typical, users, rules)
    return task(Priced, _among_priced_items(items, typical, users, rules, prices), items, literal(rules.weights))


def _among_priced_items(
    items: Delayed, typical: Delayed | None, users: Audience, rules: ItemRules, prices: np.ndarray
) -> Delayed:
    priced = task(priced_items, items, literal(rules.weights), literal(prices))
    paying = None if typical is None else task(paying_users, typical)
    return _suited_search(priced, paying, users, replace(rules, weights=None))


def _suited_search(items: Delayed, typical: Delayed | None, users: Audience, rules: ItemRules) -> Delayed:
    direct = suits_one_product(users.size, rules.n_items)
    return exact_search(items, typical, rules, direct=direct, has_candidates=users.candidates is not None)


@dataclass(frozen=True, eq=False)
class _SameForEveryone:
    """A search among item factors of rank 1, in which every user has the factor 1."""

    search: Search
    score_type: str

    def lists(self, users: Any, top: int, out: TopK | None = None) -> TopK:
        return self.search.lists(QueryBlock(np.ones((len(users), 1), self.score_type), **users.rules_alone()), top, out)
