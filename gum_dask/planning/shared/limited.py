"""A summary under limits on the groups' sizes, a budget, limits on the offers, required items or forbidden pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.options import SearchOptions
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import SizeLimitsRecord
from gum_dask.rules.ranking import best_users
from gum_dask.summary.block_ops import group_values
from gum_dask.summary.group_rules import GroupSizes
from gum_dask.summary.group_statistics import in_result_order
from gum_dask.summary.joint.limits import JointLimits
from gum_dask.summary.joint.members import Members, allowed_values, best_members, members_within_sizes
from gum_dask.summary.joint.objective import JointObjective
from gum_dask.summary.limited_objective import ChainSettings
from gum_dask.summary.limited_search import SHORTLIST_WIDTH, LimitedChain, MakeObjective, count_sampled, even_sample
from gum_dask.summary.records import AnyBlocks, Itemsets, beats, itemset_of
from gum_dask.summary.rows import Rows
from gum_dask.summary.search import CHAINS
from gum_dask.summary.size_objective import SizeObjective, best_for_members, member_sums
from gum_dask.trace import warn

# A chain's work is counted in rough processor cycles, and grows with the number of places on the lists.
WORK_PER_PLACE, MIN_WORK, MAX_WORK = 4e7, 5e8, 3e9
WORK_PER_PLACE_FOR_SIZES = 0.75e8
WORK_PER_PLACE_FOR_A_BUDGET = 4e6  # a budget alone changes the best lists little
POLISHING_ROUNDS = 2
MAX_GROUPS_WITH_OFFERS = 50


class LimitedLists(NamedTuple):
    lists: Itemsets
    members: Members
    unlimited: Members  # the members of the lists that were chosen without the limits


class BudgetComparisons(TypedDict, total=False):
    """These replace the record's usual figures, which assume that everyone gets a list."""

    top_l_utility: float
    upper_bound: float


class _Grade(NamedTuple):
    """Higher is better, and an earlier field outranks a later one."""

    surplus: int  # the negative of what the minimums lack
    n_selected: int
    utility: float

    def is_as_good_as(self, best: "_Grade") -> bool:
        is_level = (self.surplus, self.n_selected) == (best.surplus, best.n_selected)
        return is_level and not beats(best.utility, self.utility)


@dataclass(frozen=True, eq=False)
class LimitedGroups:
    """Chooses lists and members under the limits. Its lists are in the problem's columns."""

    prepared: Prepared
    limits: JointLimits  # by all items
    item_ids: np.ndarray
    only_sizes: GroupSizes | None  # where nothing else is limited; then everyone is a member, by an exact method

    @classmethod
    def of(cls, prepared: Prepared, n_groups: int, item_ids: np.ndarray) -> "LimitedGroups | None":
        """None if there are no limits."""
        rules, totals, n_users = prepared.rules, prepared.rules.totals, prepared.rules.users.size
        limits = JointLimits(totals, n_users, totals.n_selected(n_users), totals.offers, rules.items.required)
        sizes = GroupSizes.of(totals, limits.n_selected, n_groups) if totals.limits_groups else None
        if not (totals.max_users or totals.offers or rules.items.required or rules.users.forbidden):
            return None if sizes is None else cls(prepared, limits, item_ids, sizes)
        if totals.offers is not None:
            if n_groups > MAX_GROUPS_WITH_OFFERS:
                raise InputError(
                    f"Offers can be limited for up to {MAX_GROUPS_WITH_OFFERS} groups, but there are {n_groups:,}."
                )
            totals.offers.check(item_ids, np.ones(len(item_ids), bool), _n_mailed(limits), prepared.allowed.size)
            limits = limits.with_required_offers(len(item_ids))
        return cls(prepared, limits, item_ids, None)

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
            if limits.offers.maximum[pin] < _n_mailed(limits):
                raise InputError(
                    f"The pinned item {self._named([pin])} goes to all {_n_mailed(limits):,} users, but its "
                    f"--max-offers is {limits.offers.maximum[pin]:,}. Raise that, or give --max-users."
                )

    def assign(self, lists: Itemsets) -> Members:
        prepared, raw, users = self.prepared, self.prepared.rows.raw, self.prepared.rules.users
        lists = prepared.among_all(lists)
        values = raw.map(allowed_values, users.forbidden, lists, prepared.rules.items.weights).persist()
        if self.only_sizes is not None:
            return members_within_sizes(self.only_sizes, self.limits.totals, values, len(lists))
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
    ) -> LimitedLists:
        """Lists that are at least as good under the limits as the `unlimited` ones, and as any `earlier` ones.

        With `keeps_groups` no list is replaced whole or moved, so each group keeps its meaning.
        """
        problem = self.prepared.problem
        found = {lists: self.assign(lists) for lists in dict.fromkeys([*earlier, unlimited])}

        def ordered(lists: Itemsets) -> Itemsets:
            return lists if keeps_groups else in_result_order(lists, problem.totals)

        if self._is_worth_a_search(unlimited, found[unlimited], options):
            for lists in map(ordered, self._search(list(found), options, keeps_groups)):
                found[lists] = found.get(lists) or self.assign(lists)
            # The search saw a sample, so k-max steps on all users follow. They know no limit on items, and need a
            # label for each row of the problem, which a forecast's sample does not have.
            for _ in range(POLISHING_ROUNDS if self.only_sizes and not self.prepared.is_sampled else 0):
                best = self._best(found)
                lists = ordered(self._refitted(best, found[best]))
                if lists in found or options.clock.must_stop():
                    break
                found[lists] = self.assign(lists)
        best = self._best(found)
        return LimitedLists(best, found[best], found[unlimited])

    def _best(self, found: dict[Itemsets, Members]) -> Itemsets:
        """Of equally good lists, those that were tried first win."""
        grades = {lists: self._grade(lists, members) for lists, members in found.items()}
        return next(lists for lists, grade in grades.items() if grade.is_as_good_as(max(grades.values())))

    def _refitted(self, lists: Itemsets, members: Members) -> Itemsets:
        problem = self.prepared.problem
        items = problem.head(SHORTLIST_WIDTH, *lists)
        sums = problem.blocks.map(member_sums, members.labels, items, len(lists)).sum()
        return best_for_members(problem.rules, lists, sums, items)

    def _is_worth_a_search(self, unlimited: Itemsets, members: Members, options: SearchOptions) -> bool:
        """Whether the limits may cost the `unlimited` lists anything."""
        if members.free_utility is not None:
            return beats(members.free_utility, members.utility) and not options.clock.must_stop()
        if options.method not in ("search", "kmax"):
            return False
        limits, listed = self.limits, {item for itemset in self.prepared.among_all(unlimited) for item in itemset}
        if limits.n_selected < limits.n_users or limits.totals.limits_groups or set(limits.needed) - listed:
            return True
        if limits.offers is not None and (limits.offers.minimum.any() or limits.offers.maximum.min() < limits.n_users):
            return True
        return self.prepared.rules.users.forbidden is not None

    def _search(self, starts: list[Itemsets], options: SearchOptions, keeps_groups: bool) -> list[Itemsets]:
        """The best lists of each chain. The chains work on a sample of the users and a shortlist of the columns."""
        prepared, problem = self.prepared, self.prepared.problem
        needed = tuple(prepared.columns_of(self.limits.needed))
        columns = problem.head(SHORTLIST_WIDTH, needed, *(itemset for lists in starts for itemset in lists))
        items = np.array(prepared.items_at(columns.tolist()))
        starts = [tuple(itemset_of(columns.searchsorted(itemset)) for itemset in lists) for lists in starts]
        swaps, work = options.method == "search", self._work_budget(options.n_groups * problem.rules.size)
        kicks, rules, objective = swaps and not keeps_groups, problem.rules.within(columns), self._objective(items)
        chains = [
            LimitedChain(objective, ChainSettings(rules, starts, swaps, kicks, options.seed, at, work, options.clock))
            for at in range(CHAINS if kicks and not self._is_budget_alone else 1)
        ]
        found = self._sample(columns, items, options.seed).run(chains)
        return [tuple(itemset_of(columns[list(itemset)]) for itemset in lists) for lists in found]

    def _objective(self, items: np.ndarray) -> MakeObjective:
        if self.only_sizes is not None:
            return partial(SizeObjective, self.only_sizes)
        offers, required = self.limits.offers, tuple(items.searchsorted(self.limits.required).tolist())
        return partial(JointObjective, replace(self.limits, offers=offers and offers[items], required=required))

    @property
    def _is_budget_alone(self) -> bool:
        return not (
            self.only_sizes or self.limits.offers or self.limits.required or self.prepared.rules.users.forbidden
        )

    def _work_budget(self, n_places: int) -> float:
        if self.only_sizes is not None:
            return min(WORK_PER_PLACE_FOR_SIZES * n_places, MAX_WORK)
        work = float(np.clip(WORK_PER_PLACE * n_places, MIN_WORK, MAX_WORK))
        return min(work, WORK_PER_PLACE_FOR_A_BUDGET * n_places) if self._is_budget_alone else work

    def _sample(self, columns: np.ndarray, items: np.ndarray, seed: int) -> AnyBlocks:
        prepared, problem, forbidden = self.prepared, self.prepared.problem, self.prepared.rules.users.forbidden
        wanted = count_sampled(problem, columns)
        if forbidden is None:
            return problem.blocks.map(even_sample, columns, seed, wanted / problem.n_users)
        # The problem's rows may be a sample already, of which the forbidden pairs are not known.
        share = wanted / self.limits.n_users
        return prepared.rows.raw.map(even_sample, items, seed, share, forbidden, prepared.rules.items.weights)

    def _grade(self, lists: Itemsets, members: Members) -> _Grade:
        limits, lists = self.limits, self.prepared.among_all(lists)
        shortfall = len(self._unsent(lists, members)) * limits.n_users
        shortfall += int(((limits.totals.min_group_size or 0) - members.pieces).clip(0).sum())
        if limits.offers is not None:
            shortfall += int((limits.offers.minimum - self.offers(lists, members)).clip(0).sum())
        return _Grade(-shortfall, int(members.sizes.sum()), members.utility)

    def offers(self, lists: Itemsets, members: Members) -> np.ndarray:
        """How many users are sent each item. These lists go by all items."""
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
        if limits.offers is not None and ((offers := self.offers(lists, members)) < limits.offers.minimum).any():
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

    def size_record(self, found: LimitedLists) -> SizeLimitsRecord:
        """What the limits cost, where only the sizes are limited."""
        free = max(each.free_utility for each in (found.members, found.unlimited) if each.free_utility is not None)
        return {
            "min_group_size": self.limits.totals.min_group_size,
            "max_group_size": self.limits.totals.max_group_size,
            "unlimited_utility": free,
            "cost": max(free - found.members.utility, 0.0),
        }

    def comparisons(self, top_l: tuple[int, ...], members: Members, bound: float | None) -> BudgetComparisons:
        """Where some users get nothing: the utility of one list for its own best users, and a bound that holds."""
        prepared, count = self.prepared, int(members.sizes.sum())
        if count == self.limits.n_users:
            return {}
        values = prepared.rows.raw.map(_one_list_values, prepared.among_all((top_l,)), prepared.rules.items.weights)
        top_l_utility = self._sum_of_best(values.persist(), count)
        if prepared.is_sampled:
            return {"top_l_utility": top_l_utility}
        own_gains = prepared.rows.weighted.map(_own_gains, prepared.allowed.size).persist()
        ceiling = self._sum_of_best(own_gains, self.limits.n_selected)
        if bound is not None and not prepared.problem.has_negative:
            ceiling = min(ceiling, bound)
        return {"top_l_utility": top_l_utility, "upper_bound": max(ceiling, members.utility)}

    def _sum_of_best(self, worth: Blocks[np.ndarray], count: int) -> float:
        mask = best_users(worth, self.prepared.rules.users.first_rows, count)[0]
        return float(worth.map(np.dot, mask).sum())

    def _named(self, items: Any) -> str:
        ids = self.item_ids[sorted(items)[:6]].tolist()
        return ", ".join(map(repr, ids[:5])) + (" and more" if len(ids) > 5 else "")


def _n_mailed(limits: JointLimits) -> int:
    return limits.n_selected - limits.totals.n_control(limits.n_selected)


def _one_list_values(rows: Rows, lists: Itemsets, item_weights: np.ndarray | None) -> np.ndarray:
    return group_values(rows, lists, item_weights)[:, 0]


def _own_gains(rows: Rows, size: int) -> np.ndarray:
    return np.maximum(rows.own_best(size) * rows.weights[: rows.n_rows], 0)
