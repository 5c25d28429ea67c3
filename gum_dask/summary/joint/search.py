"""Local search for lists under the joint limits, on a sample of users that one task holds.

Every summary that is tried gets its best sizes. The groups' prices say which swaps are worth a try.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.clock import Clock
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import Slack, stack
from gum_dask.summary.joint.fitting import fitted_lists
from gum_dask.summary.joint.limits import BELOW_A_MINIMUM, JointLimits
from gum_dask.summary.joint.size_program import Optimum, best_sizes, penalty
from gum_dask.summary.moves import replaced, without
from gum_dask.summary.problem import PASS_OVERHEAD, Problem
from gum_dask.summary.records import Itemset, Itemsets, itemset_of
from gum_dask.summary.rows import StoredRows, in_whole_tiles

Drawn = tuple[StoredRows, sparse.csr_array]  # some users' values, and their forbidden pairs
# Of a typical user's value: how closely the sizes are solved, and the least gain that counts.
TOLERANCE = 2e-5
SWAPS_PER_GROUP, FAILED_KICKS_PER_GROUP = 4, 5
# Up to so many swaps, all are tried.
FEW_SWAPS = 100


@dataclass(frozen=True, eq=False)
class Chain:
    rules: AllowedLists
    limits: JointLimits
    starts: Sequence[Itemsets]
    swaps: bool
    kicks: bool  # without, no list is replaced whole, so each group keeps its meaning
    seed: tuple[int, int]
    work_budget: float
    clock: Clock

    def __call__(self, blocks: list[Drawn]) -> Itemsets:
        rows, forbidden = zip(*blocks, strict=True)
        return _Searcher(self, stack(list(rows)), sparse.vstack(forbidden, format="csc")).run().lists


class _State(NamedTuple):
    value: float
    lists: Itemsets
    values: np.ndarray  # (groups, users)
    optimum: Optimum


class _Choices(NamedTuple):
    """What the users would do at a state's prices."""

    labels: np.ndarray  # -1 for none
    net: np.ndarray  # (groups, users): value less price
    margins: np.ndarray  # over the second choice


class _Searcher:
    def __init__(self, chain: Chain, rows: StoredRows, forbidden: sparse.csc_array) -> None:
        self.chain, self.limits, self.rules, self.n_groups = chain, chain.limits, chain.rules, len(chain.starts[0])
        self.problem = Problem.survey(LocalBlocks([rows]), self.rules, rows.n_rows, rows.values.nnz)
        self.rows, self.forbidden, self.columns = rows, forbidden, rows.values.tocsc()
        self.items, self.weights = np.arange(rows.n_items), rows.weights[: rows.n_rows]
        own = np.maximum(rows.own_best(self.rules.size), rows.own_best(self.rules.size, -1.0)) * self.weights
        self.largest, self.tolerance = float(own.max()) or 1.0, TOLERANCE * (float(own.mean()) or 1.0)
        self.least_gain, self.needed = 2 * self.tolerance * rows.n_rows, self.limits.needed
        self.cost_of_a_lack = rows.n_rows * penalty(self.largest, self.n_groups, BELOW_A_MINIMUM)
        self.rng, self.tried = np.random.default_rng(chain.seed), dict[frozenset[Itemset], float]()
        self.optima: set[frozenset[Itemset]] = set()

    def run(self) -> _State:
        starts = [self.state_of(lists) for lists in self.chain.starts]
        if self.limits.offers is not None and self.chain.kicks and self.chain.seed[1]:
            starts = [self.state_of(self.for_even_groups(starts[-1].lists))]
        best, failures = max(map(self.descend, starts), key=lambda end: end.value), 0
        while self.chain.kicks and failures < FAILED_KICKS_PER_GROUP * self.n_groups and not self.spent:
            trial, failures = self.descend(self.state_of(self.kicked(best, failures), best)), failures + 1
            if trial.value > best.value + self.least_gain:
                best, failures = trial, 0
        return best

    @property
    def spent(self) -> bool:
        return self.problem.work >= self.chain.work_budget or self.chain.clock.must_stop()

    def state_of(self, lists: Itemsets, near: _State | None = None, to_beat: float = -np.inf) -> _State:
        values = np.empty((self.n_groups, self.rows.n_rows)) if near is None else near.values.copy()
        for group, itemset in enumerate(lists):
            if near is None or itemset != near.lists[group]:
                values[group] = self.values_of(itemset)
        lack = self.penalty_for_unlisted(lists)
        optimum = best_sizes(
            *(self.limits, lists, values, self.largest),
            tolerance=self.tolerance,
            near=near and near.optimum,
            to_beat=to_beat + lack,
        )
        self.problem.work += PASS_OVERHEAD + optimum.n_passes * (2 * values.size + 50_000)
        self.tried[frozenset(lists)] = optimum.value - lack
        return _State(optimum.value - lack, lists, values, optimum)

    def penalty_for_unlisted(self, lists: Itemsets) -> float:
        return len(set(self.needed).difference(*lists)) * self.cost_of_a_lack

    def values_of(self, itemset: Itemset) -> np.ndarray:
        scores, columns, forbidden = np.zeros(self.rows.n_rows), self.columns, self.forbidden
        for item in itemset:
            stored = slice(columns.indptr[item], columns.indptr[item + 1])
            scores[columns.indices[stored]] += columns.data[stored]
        scores *= self.weights
        for item in itemset:
            scores[forbidden.indices[forbidden.indptr[item] : forbidden.indptr[item + 1]]] = -np.inf
        return scores

    def better(self, present: _State, lists: Itemsets) -> _State | None:
        to_beat = present.value + self.least_gain
        if len(set(lists)) < len(lists) or self.tried.get(frozenset(lists), np.inf) <= to_beat:
            return None
        trial = self.state_of(lists, present, to_beat)
        return trial if trial.value > to_beat else None

    def descend(self, present: _State) -> _State:
        """Lists that lack a needed item are no result, so they are mended even when the work is spent."""
        while frozenset(present.lists) not in self.optima:
            if self.spent and not self.penalty_for_unlisted(present.lists):
                break
            choices = self.choices_at(present)
            found = self.better(present, self.fitted(choices, present.optimum.sizes))
            if found is None and (self.chain.swaps or self.needed):
                found = self.swapped(present, choices)
            if found is None:
                self.optima.add(frozenset(present.lists))
            present = found or present
        return present

    def choices_at(self, state: _State) -> _Choices:
        net = state.values - state.optimum.group_prices[:, None]
        options = np.vstack([np.zeros(self.rows.n_rows), net])
        second, first = np.sort(options, axis=0)[-2:]
        return _Choices(options.argmax(axis=0) - 1, net, np.minimum(first - second, 4 * self.largest))

    def fitted(self, choices: _Choices, sizes: np.ndarray) -> Itemsets:
        """For these members, if their groups grew to hold all who are to be selected."""
        is_member = (choices.labels == np.arange(self.n_groups)[:, None]).astype(float)
        sums = sparse.csr_array(is_member * self.weights) @ self.rows.values
        sums = sums.toarray() - (is_member * choices.margins) @ self.forbidden
        self.problem.count_work(0, 1, self.rows.n_items)
        self.problem.work += 8 * PASS_OVERHEAD
        mailed = sizes * self.limits.n_selected / max(sizes.sum(), 1) * self.limits.totals.mailed_share
        if self.limits.offers is not None:
            mailed = np.minimum(mailed, np.sort(self.limits.offers.most)[-self.n_groups * self.rules.size :][0])
        return fitted_lists(self.rules, self.limits, sums, mailed)

    def for_even_groups(self, lists: Itemsets) -> Itemsets:
        """Where all lists share an item that runs out, their own best sizes are a poor guide."""
        most = math.ceil(self.limits.n_selected * self.limits.totals.mailed_share / self.n_groups)
        even = replace(self.limits, offers=None, totals=replace(self.limits.totals, max_group_size=most))
        values = np.array([self.values_of(itemset) for itemset in lists])
        optimum = best_sizes(even, lists, values, self.largest, tolerance=self.tolerance)
        return self.fitted(self.choices_at(_State(0, lists, values, optimum)), optimum.sizes)

    def swapped(self, start: _State, choices: _Choices) -> _State | None:
        """After up to one swap in each list, if any is better."""
        swaps = [(*swap, group) for group in range(self.n_groups) for swap in self.swaps_for(start, choices, group)]
        present = start
        for _, itemset, group in sorted(swaps, reverse=True):
            if present.lists[group] == start.lists[group] and not self.chain.clock.must_stop():
                present = self.better(present, replaced(present.lists, group, itemset)) or present
        return None if present is start else present

    def swaps_for(self, state: _State, choices: _Choices, group: int) -> Iterator[tuple[float, Itemset]]:
        """The likeliest ones, each with a guess at its gain."""
        own, sizes = state.lists[group], state.optimum.sizes
        leaving = [item for item in own if item not in self.rules.pins]
        if not leaving:
            return
        slacks = [Slack(without(own, own.index(item)), ()) for item in leaving]
        elsewhere = np.delete(choices.net, group, axis=0).max(axis=0, initial=0) + state.optimum.group_prices[group]
        elsewhere = np.where(state.values[group] > -np.inf, elsewhere, 2 * self.largest)
        to_beat = np.divide(elsewhere, self.weights, np.zeros(len(elsewhere)), where=self.weights > 0)
        deltas = self.problem.gains(slacks, self.items, LocalBlocks([in_whole_tiles(to_beat)]))[1]
        rises = deltas - deltas[np.arange(len(leaving)), leaving, None]
        rises -= ((choices.labels == group) * choices.margins) @ self.forbidden
        rises += self.relief(state, group)[leaving, None]
        if self.limits.offers is not None:
            rises -= self.cost_of_excess(state, choices, group, sizes)
        for item in self.needed:
            n_lists = sum(item in itemset for itemset in state.lists)
            if n_lists == 0:
                rises[:, item] += self.cost_of_a_lack
            elif n_lists == 1 and item in leaving:
                rises[leaving.index(item)] -= self.cost_of_a_lack
        for row, slack in zip(rises, slacks, strict=True):
            row[self.rules.barred(slack.own, self.items)] = -np.inf
        rises[:, list(own)] = -np.inf
        tries_all = rises.size * self.n_groups <= FEW_SWAPS
        for at in np.argsort(-rises, axis=None, kind="stable")[: None if tries_all else SWAPS_PER_GROUP].tolist():
            slot, item = divmod(at, len(self.items))
            if rises[slot, item] > (-np.inf if tries_all else self.least_gain):
                yield float(rises[slot, item]), itemset_of((*slacks[slot].own, item))

    def relief(self, state: _State, group: int) -> np.ndarray:
        """For each item, a guess at what its leaving this list gains by freeing stock, or loses by a minimum."""
        relief = np.zeros(len(self.items))
        size = state.optimum.sizes[group] * self.rows.n_rows / self.limits.n_users
        for row, price in state.optimum.row_prices.items():
            if row.items and group in row.groups and (row.sign < 0 or len(row.groups) > 1):
                relief[list(row.items)] += row.sign * price * max(size, 1) / (2 * len(row.items))
        return relief

    def cost_of_excess(self, state: _State, choices: _Choices, group: int, sizes: np.ndarray) -> np.ndarray:
        """For each item, the margins of the members who would have to go if this list took it too."""
        assert self.limits.offers is not None
        used = np.full(len(self.items), sizes[group])
        for itemset, size in zip(state.lists, sizes, strict=True):
            used[list(itemset)] += size
        excess = used - self.limits.offers.most / self.limits.totals.mailed_share
        excess = (excess * self.rows.n_rows / self.limits.n_users).clip(0)
        losses = np.r_[0, np.sort(choices.margins[choices.labels == group]).cumsum()]
        # Other groups may be full too, so the margins alone would understate it.
        typical = state.values[group, choices.labels == group].clip(0).sum() / len(losses)
        return np.interp(excess, np.arange(len(losses)), losses) + excess * typical / 4

    def kicked(self, present: _State, turn: int) -> Itemsets:
        """Give one or two groups the own top l of a random user. Mostly, that skips what is used up."""
        lists, rules, offers = present.lists, self.rules, self.limits.offers
        for group in self.rng.choice(self.n_groups, min(1 + turn % 2, self.n_groups), replace=False).tolist():
            own = self.rows.values[[self.rng.integers(self.rows.n_rows)]].toarray()[0]
            is_short = np.zeros(len(own), bool)
            if offers is not None and turn % 3 < 2:
                used = np.full(len(own), self.limits.n_selected / self.n_groups)
                for other in set(range(self.n_groups)) - {group}:
                    used[list(lists[other])] += present.optimum.sizes[other]
                is_short = used * self.limits.totals.mailed_share > offers.most
            order = np.lexsort((-self.problem.scores.item_priority * self.rng.random(len(own)), -own, is_short))
            itemset = itemset_of(rules.fill(rules.pins, order))
            if itemset in lists:
                itemset = rules.random(self.rng)
            if itemset not in lists:
                lists = replaced(lists, group, itemset)
        return lists
