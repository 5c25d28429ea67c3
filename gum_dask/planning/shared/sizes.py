"""Group sizes in a summary: choose the lists for them, assign every user, and record what they cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from gum_dask.options import SearchOptions
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import Json
from gum_dask.summary.account import in_result_order
from gum_dask.summary.block_ops import group_values
from gum_dask.summary.group_rules import Assignment, GroupSizes, assign_within
from gum_dask.summary.limited_search import WIDTH, best_for_members, member_sums, search_within
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets, beats

POLISHING_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class SizedGroups:
    """Its lists are in the problem's columns."""

    prepared: Prepared
    sizes: GroupSizes

    @classmethod
    def of(cls, prepared: Prepared, n_groups: int) -> "SizedGroups | None":
        totals, n_users = prepared.rules.totals, prepared.rules.users.size
        if not totals.limits_groups:
            return None
        return cls(prepared, GroupSizes.of(totals, n_users, n_groups))

    def assign(self, lists: Itemsets) -> Assignment:
        prepared, raw = self.prepared, self.prepared.rows.raw
        values = raw.map(group_values, lists=prepared.among_all(lists), item_weights=prepared.rules.items.weights)
        return assign_within(self.sizes, values.persist(), len(lists))

    def utility_on_sample(self, problem: Problem, lists: Itemsets) -> float:
        values = problem.blocks.map(group_values, lists).persist()
        return assign_within(self.sizes.for_sample(problem.n_users), values, len(lists)).utility

    def record(self, chosen: Assignment, unlimited: Assignment) -> Json:
        free = max(chosen.free_utility, unlimited.free_utility)
        totals = self.prepared.rules.totals
        return {
            "min_group_size": totals.min_group_size,
            "max_group_size": totals.max_group_size,
            "unlimited_utility": free,
            "cost": max(free - chosen.utility, 0.0),
        }

    def choose(
        self,
        problem: Problem,
        unlimited: Itemsets,
        earlier: Sequence[Itemsets],
        options: SearchOptions,
        keeps_groups: bool,
    ) -> tuple[Itemsets, Assignment, Json]:
        """Lists that are at least as good under the limits as the `unlimited` ones, and as any `earlier` ones."""
        found = {lists: self.assign(lists) for lists in dict.fromkeys([*earlier, unlimited])}
        first, clock = found[unlimited], options.clock

        def ordered(lists: Itemsets) -> Itemsets:
            return lists if keeps_groups else in_result_order(lists, problem.totals)

        def best() -> Itemsets:
            highest = max(each.utility for each in found.values())
            return next(lists for lists, each in found.items() if not beats(highest, each.utility))

        if beats(first.free_utility, first.utility) and not clock.must_stop():
            for lists in map(ordered, search_within(problem, self.sizes, list(found), options, keeps_groups)):
                found[lists] = found.get(lists) or self.assign(lists)
            # The search saw a sample. A forecast's problem is one too, and has no labels for everyone.
            for _ in range(0 if self.prepared.is_sampled else POLISHING_ROUNDS):
                lists = best()
                items = problem.head(WIDTH, *lists)
                sums = problem.blocks.map(member_sums, found[lists].labels, items, len(lists)).sum()
                lists = ordered(best_for_members(problem.rules, lists, sums, items))
                if lists in found or clock.must_stop():
                    break
                found[lists] = self.assign(lists)
        return best(), found[best()], self.record(found[best()], first)
