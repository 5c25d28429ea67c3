"""A summary under a budget, limits on the offers, required items or forbidden pairs: its lists, members and record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.options import SearchOptions
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import Json
from gum_dask.rules.ranking import best_users
from gum_dask.summary.account import in_result_order
from gum_dask.summary.block_ops import group_values
from gum_dask.summary.group_rules import GroupSizes
from gum_dask.summary.joint.limits import JointLimits
from gum_dask.summary.joint.members import Members, allowed_values, best_members
from gum_dask.summary.joint.search import Chain, Drawn
from gum_dask.summary.limited_search import SAMPLE_USERS, SAMPLE_VALUES, WIDTH
from gum_dask.summary.records import AnyBlocks, Itemsets, beats, itemset_of
from gum_dask.summary.rows import Rows, StoredRows
from gum_dask.summary.search import CHAINS
from gum_dask.trace import warn

# In rough processor cycles, for each place on the lists. A budget alone changes the best lists little.
WORK_PER_SLOT, WORK_PER_SLOT_OF_A_BUDGET, LEAST_WORK, MOST_WORK = 4e7, 4e6, 5e8, 3e9
MOST_GROUPS = 50


class _Grade(NamedTuple):
    """Higher is better, and an earlier field outranks a later one."""

    surplus: int  # 0, or less by what the minimums lack
    n_selected: int
    utility: float

    def is_as_good_as(self, best: "_Grade") -> bool:
        is_level = (self.surplus, self.n_selected) == (best.surplus, best.n_selected)
        return is_level and not beats(best.utility, self.utility)


@dataclass(frozen=True, eq=False)
class LimitedGroups:
    """Its lists are in the problem's columns."""

    prepared: Prepared
    limits: JointLimits  # by all items
    item_ids: np.ndarray

    @classmethod
    def of(cls, prepared: Prepared, n_groups: int, item_ids: np.ndarray) -> "LimitedGroups | None":
        rules, totals, n_users = prepared.rules, prepared.rules.totals, prepared.rules.users.size
        if not (totals.max_users or totals.offers or rules.items.required or rules.users.forbidden):
            return None
        limits = JointLimits(totals, n_users, totals.n_selected(n_users), totals.offers, rules.items.required)
        if totals.limits_groups:
            GroupSizes.of(totals, limits.n_selected, n_groups)  # for its refusals
        if totals.offers is not None:
            if n_groups > MOST_GROUPS:
                raise InputError(f"Offers can be limited for up to {MOST_GROUPS} groups, but there are {n_groups:,}.")
            totals.offers.check(item_ids, np.ones(len(item_ids), bool), _n_mailed(limits), prepared.allowed.size)
            limits = limits.with_required_offers(len(item_ids))
        return cls(prepared, limits, item_ids)

    def refuse_impossible_lists(self, n_groups: int) -> None:
        limits, allowed = self.limits, self.prepared.allowed
        needed, n_places = set(limits.needed) - set(allowed.pins), n_groups * (allowed.size - len(allowed.pins))
        if len(needed) > n_places:
            raise InputError(
                f"--require-items and --min-offers need {len(needed):,} items on the lists ({self._named(needed)}), "
                f"but the {n_groups:,} lists have {n_places:,} free places. Ask for fewer, or for more or longer lists."
            )
        if limits.offers is None or limits.totals.max_users is not None:
            return
        for pin in allowed.pins:
            if limits.offers.most[pin] < _n_mailed(limits):
                raise InputError(
                    f"The pinned item {self._named([pin])} goes to all {_n_mailed(limits):,} users, but its "
                    f"--max-offers is {limits.offers.most[pin]:,}. Raise that, or give --max-users."
                )

    def assign(self, lists: Itemsets) -> Members:
        prepared, raw, users = self.prepared, self.prepared.rows.raw, self.prepared.rules.users
        lists = prepared.among_all(lists)
        values = raw.map(allowed_values, users.forbidden, lists, prepared.rules.items.weights).persist()
        members = best_members(self.limits, lists, values)
        if self.limits.offers is None and not self._unsent(lists, members).isdisjoint(np.ravel(lists).tolist()):
            # Limits on the offers take a slower method, which most required items do not need.
            members = best_members(self.limits.with_required_offers(len(self.item_ids)), lists, values)
        return members

    def _unsent(self, lists: Itemsets, members: Members) -> set[int]:
        """The required items that reach nobody. These lists go by all items."""
        offers = self.offers(lists, members)
        return {item for item in self.limits.required if not offers[item]}

    def choose(
        self, unlimited: Itemsets, earlier: Sequence[Itemsets], options: SearchOptions, keeps_groups: bool
    ) -> tuple[Itemsets, Members]:
        """Lists that are at least as good under the limits as the `unlimited` ones, and as any `earlier` ones."""
        tried = list(dict.fromkeys([*earlier, unlimited]))
        if options.method in ("search", "kmax") and self._costs_something(unlimited):
            totals = self.prepared.problem.totals
            for lists in self._search(tried, options, keeps_groups):
                tried.append(lists if keeps_groups else in_result_order(lists, totals))
        members = {lists: self.assign(lists) for lists in dict.fromkeys(tried)}
        grades = {lists: self._grade(lists, each) for lists, each in members.items()}
        best = next(lists for lists, grade in grades.items() if grade.is_as_good_as(max(grades.values())))
        return best, members[best]

    def _costs_something(self, unlimited: Itemsets) -> bool:
        limits, listed = self.limits, {item for itemset in self.prepared.among_all(unlimited) for item in itemset}
        if limits.n_selected < limits.n_users or limits.totals.limits_groups or set(limits.needed) - listed:
            return True
        if limits.offers is not None and (limits.offers.least.any() or limits.offers.most.min() < limits.n_users):
            return True
        return self.prepared.rules.users.forbidden is not None

    def _search(self, starts: list[Itemsets], options: SearchOptions, keeps_groups: bool) -> list[Itemsets]:
        prepared, problem, limits = self.prepared, self.prepared.problem, self.limits
        needed = tuple(prepared.columns_of(limits.needed))
        columns = problem.head(WIDTH, needed, *(itemset for lists in starts for itemset in lists))
        items = np.array(prepared.items_at(columns.tolist()))
        local = replace(
            limits,
            offers=limits.offers and limits.offers[items],
            required=tuple(items.searchsorted(limits.required).tolist()),
        )
        starts = [tuple(itemset_of(columns.searchsorted(itemset)) for itemset in lists) for lists in starts]
        is_budget_alone = not (limits.offers or limits.required or prepared.rules.users.forbidden)
        n_slots, swaps = options.n_groups * problem.rules.size, options.method == "search"
        work = float(np.clip(WORK_PER_SLOT * n_slots, LEAST_WORK, MOST_WORK))
        if is_budget_alone:
            work = min(work, WORK_PER_SLOT_OF_A_BUDGET * n_slots)
        kicks, rules = swaps and not keeps_groups, problem.rules.within(columns)
        chains = [
            Chain(rules, local, starts, swaps, kicks, (options.seed, at), work, options.clock)
            for at in range(CHAINS if kicks and not is_budget_alone else 1)
        ]
        found = self._sample(columns, items, options.seed).run(chains)
        return [tuple(itemset_of(columns[list(itemset)]) for itemset in lists) for lists in found]

    def _sample(self, columns: np.ndarray, items: np.ndarray, seed: int) -> AnyBlocks:
        prepared, problem, forbidden = self.prepared, self.prepared.problem, self.prepared.rules.users.forbidden
        wanted = np.clip(problem.n_users * SAMPLE_VALUES / max(problem.scores.count_values(columns), 1), *SAMPLE_USERS)
        if forbidden is None:
            return problem.blocks.map(_drawn, items=columns, seed=seed, share=wanted / problem.n_users)
        # The problem's rows may be a sample already, of which the forbidden pairs are not known.
        shared = {"items": items, "seed": seed, "share": wanted / self.limits.n_users}
        return prepared.rows.raw.map(_drawn, forbidden, weights=prepared.rules.items.weights, **shared)

    def _grade(self, lists: Itemsets, members: Members) -> _Grade:
        limits, lists = self.limits, self.prepared.among_all(lists)
        lack = len(self._unsent(lists, members)) * limits.n_users
        lack += int(((limits.totals.min_group_size or 0) - members.pieces).clip(0).sum())
        if limits.offers is not None:
            lack += int((limits.offers.least - self.offers(lists, members)).clip(0).sum())
        return _Grade(-lack, int(members.sizes.sum()), members.utility)

    def offers(self, lists: Itemsets, members: Members) -> np.ndarray:
        """Of each item. These lists go by all items."""
        mailed = np.repeat(members.pieces, len(lists[0]))
        return np.bincount(np.ravel(lists), mailed, len(self.item_ids)).astype(np.int64)

    def check(self, lists: Itemsets, members: Members) -> None:
        """Refuse a result that misses a minimum, and warn of one that leaves users out."""
        limits, lists, n_selected = self.limits, self.prepared.among_all(lists), int(members.sizes.sum())
        if missing := self._unsent(lists, members):
            raise InputError(
                f"No lists were found that hold {self._named(missing)} (--require-items) and go to anybody under the "
                "other rules. Loosen those, or ask for more or longer lists."
            )
        if limits.offers is not None and ((offers := self.offers(lists, members)) < limits.offers.least).any():
            raise limits.offers.unmet(offers, self.item_ids)
        if members.pieces.min() < (limits.totals.min_group_size or 0):
            raise InputError(
                f"--min-group-size is {limits.totals.min_group_size:,}, but --max-offers and --forbid-pairs leave one "
                f"group only {members.pieces.min():,} members to mail. Lower it, or loosen those."
            )
        if not n_selected:
            raise InputError("--max-offers and --forbid-pairs leave no list for any user. Loosen them.")
        if (n_short := limits.n_selected - n_selected) > 0:
            n_barred = max(0, members.n_barred - (limits.n_users - limits.n_selected))
            causes = [f"For {n_barred:,}, every list holds a forbidden item."] if n_barred else []
            if n_short > n_barred:
                causes.append(f"For {n_short - n_barred:,}, the lists are out of stock or their groups are full.")
            warn(
                f"{n_short:,} of {limits.n_selected:,} users get no list. {' '.join(causes)} "
                "Ask for more or shorter lists, or loosen the limits."
            )

    def rivals(self, top_l: tuple[int, ...], members: Members, bound: float | None) -> Json:
        """Where some users get nothing: the utility of one list for its own best users, and a bound that holds."""
        prepared, raw, count = self.prepared, self.prepared.rows.raw, int(members.sizes.sum())
        if count == self.limits.n_users:
            return {}
        shared = {"lists": prepared.among_all((top_l,)), "item_weights": prepared.rules.items.weights}
        found = {"top_l_utility": self._sum_of_best(raw.map(_one_list_values, **shared).persist(), count)}
        if not prepared.is_sampled:
            blocks, size = prepared.rows.weighted, prepared.allowed.size
            ceiling = self._sum_of_best(blocks.map(_own_gains, size).persist(), self.limits.n_selected)
            if bound is not None and not prepared.problem.has_negative:
                ceiling = min(ceiling, bound)
            found["upper_bound"] = max(ceiling, members.utility)
        return found

    def _sum_of_best(self, worth: Blocks[np.ndarray], count: int) -> float:
        marks = best_users(worth, self.prepared.rules.users.first_rows, count)[0]
        return float(worth.map(np.dot, marks).sum())

    def _named(self, items: Any) -> str:
        ids = self.item_ids[sorted(items)[:6]].tolist()
        return ", ".join(map(repr, ids[:5])) + (" and more" if len(ids) > 5 else "")


def _n_mailed(limits: JointLimits) -> int:
    return limits.n_selected - limits.totals.n_control(limits.n_selected)


def _drawn(
    rows: Rows,
    forbidden: sparse.csr_array | None = None,
    *,
    items: np.ndarray,
    seed: int,
    share: float,
    weights: np.ndarray | None = None,
) -> Drawn:
    """Users' weights play no part in the draw, since limits count heads."""
    drawn = np.flatnonzero(hashed_uniform(seed, rows.first_row + np.arange(rows.n_rows)) < share)
    nothing = sparse.csr_array((len(drawn), len(items)))
    some = StoredRows.of(rows.columns(drawn, items) if len(drawn) else nothing, rows.weights[drawn])
    marks = nothing if forbidden is None else forbidden[drawn][:, items]
    marks = sparse.csr_array((np.ones(marks.nnz), marks.indices, marks.indptr), marks.shape)
    return some if weights is None else some.scaled(weights[items]), marks


def _one_list_values(rows: Rows, lists: Itemsets, item_weights: np.ndarray | None) -> np.ndarray:
    return group_values(rows, lists, item_weights)[:, 0]


def _own_gains(rows: Rows, size: int) -> np.ndarray:
    return np.maximum(rows.own_best(size) * rows.weights[: rows.n_rows], 0)
