"""The moves that search is made of, grow and swap."""

from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from gum_dask.clock import Clock
from gum_dask.compiled.kernel import frozen
from gum_dask.compiled.lanes import LANES
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import AnyBlocks, Itemset, Itemsets, beats, distinct, itemset_of
from gum_dask.summary.row_kernels import top_positions

# One vector evaluates this many slacks, so a narrower beam would cost the same.
BEAM = LANES
MAX_SWAP_WIDTH = 2**15
MAX_TRIALS = 10
# The sparse kernel is the faster where the listed columns are at most this full, or the groups more than this many.
MAX_SPARSE_SHARE, MAX_DENSE_GROUPS = 0.12, 32


class Scored(NamedTuple):
    utility: float
    lists: Itemsets


class ItemsetGain(NamedTuple):
    """An itemset with its gain over some rivals (see `Slack`)."""

    gain: float
    itemset: Itemset


def without(whole: tuple[Any, ...], place: int) -> tuple[Any, ...]:
    return whole[:place] + whole[place + 1 :]


def replaced(lists: Itemsets, group: int, itemset: Itemset) -> Itemsets:
    return (*lists[:group], itemset, *lists[group + 1 :])


def grow(
    problem: Problem,
    rivals: Itemsets,
    candidates: np.ndarray,
    banned: Collection[Itemset] = (),
    baseline_scores: AnyBlocks | None = None,
    start: Itemset | None = None,
) -> list[ItemsetGain]:
    """Beam search from `start` or the pins: itemsets with a high gain over `rivals` or `baseline_scores`, best first.

    A partial itemset is judged against the same share of the rival score as it has of the items. The result has
    no banned itemset, and is empty where the candidates give no other.
    """
    size = problem.rules.size
    beam = [ItemsetGain(0.0, problem.rules.pins if start is None else start)]
    for depth in range(len(beam[0].itemset), size):
        slacks = [Slack(partial, rivals, 1.0, (depth + 1) / size) for _, partial in beam]
        positive, deltas = problem.gains(slacks, candidates, baseline_scores)
        beam = _best_extensions(problem, slacks, positive[:, None] + deltas, candidates, banned)
        if not beam:
            break
    return [grown for grown in beam if grown.itemset not in banned]


def _best_extensions(
    problem: Problem, slacks: list[Slack], scores: np.ndarray, candidates: np.ndarray, banned: Collection[Itemset]
) -> list[ItemsetGain]:
    _mask_disallowed(problem, slacks, scores, candidates)
    # One itemset can arise from each of its parents, so look past the repeats.
    enough = min(scores.size, (BEAM + len(banned)) * min(len(slacks), len(slacks[0].own) + 1))
    found: dict[Itemset, float] = {}
    for position in top_positions(frozen(scores.reshape(1, -1)), enough)[0].tolist():
        parent, column = divmod(position, len(candidates))
        if len(found) == BEAM or scores[parent, column] == -np.inf:
            break
        itemset = itemset_of((*slacks[parent].own, candidates[column]))
        if itemset not in banned:
            found.setdefault(itemset, float(scores[parent, column]))
    return [ItemsetGain(gain, itemset) for itemset, gain in found.items()]


def _mask_disallowed(problem: Problem, slacks: list[Slack], scores: np.ndarray, candidates: np.ndarray) -> None:
    for row, slack in zip(scores, slacks, strict=True):
        row[problem.rules.barred(slack.own, candidates)] = -np.inf


def grow_unused(problem: Problem, lists: Itemsets, candidates: np.ndarray, start: Itemset | None = None) -> Itemset:
    """A good itemset to add to `lists`, and never one of them."""
    grown = grow(problem, lists, candidates, lists, start=start)
    return grown[0].itemset if grown else problem.rules.best_unused(problem.totals, lists)


class Swaps(NamedTuple):
    best: list[ItemsetGain]  # for each itemset, the best one an item away, and how much more that gains
    weakest_slot: float  # the lowest Δ of a present item: no item of lower priority can replace any


def best_swaps(
    problem: Problem,
    pairs: Sequence[tuple[Itemset, Itemsets]],
    candidates: np.ndarray,
    baseline_scores: AnyBlocks | None = None,
) -> Swaps:
    """Evaluate in one pass every one-item swap in each (itemset, rivals) pair. `candidates` hold their items."""
    slots = [
        (at, place)
        for at, (itemset, _) in enumerate(pairs)
        for place, item in enumerate(itemset)
        if item not in problem.rules.pins
    ]
    itemsets, rivals = [itemset for itemset, _ in pairs], [others for _, others in pairs]
    slacks = [Slack(without(itemsets[at], place), rivals[at]) for at, place in slots]
    _, deltas = problem.gains(slacks, candidates, baseline_scores)
    present = deltas[np.arange(len(slots)), candidates.searchsorted([itemsets[at][place] for at, place in slots])]
    _mask_disallowed(problem, slacks, deltas, candidates)
    rises, newcomers = (deltas.max(axis=1) - present).tolist(), candidates[deltas.argmax(axis=1)].tolist()
    best = [ItemsetGain(0.0, itemset) for itemset, _ in pairs]
    for (at, _), slack, rise, newcomer in zip(slots, slacks, rises, newcomers, strict=True):
        if rise > best[at].gain:
            best[at] = ItemsetGain(rise, itemset_of((*slack.own, newcomer)))
    return Swaps(best, float(present.min()))


def best_swaps_within(problem: Problem, lists: Itemsets, candidates: np.ndarray) -> Swaps:
    """`best_swaps` for each list of a summary, against the others."""
    table, rules = np.array(lists), problem.rules
    listed = distinct(table)
    if len(lists) <= MAX_DENSE_GROUPS and problem.values_per_user(listed) > MAX_SPARSE_SHARE * len(listed):
        return best_swaps(problem, [(own, without(lists, group)) for group, own in enumerate(lists)], candidates)
    deltas, own = problem.swap_deltas(lists, candidates), candidates.searchsorted(table)
    present = np.where(np.isin(table.ravel(), rules.pins), np.inf, deltas[np.arange(table.size), own.ravel()])
    deltas.reshape(*table.shape, -1)[np.arange(len(lists))[:, None], :, own] = -np.inf
    if rules.categories is not None:
        rests = [Slack(without(itemset, place), ()) for itemset in lists for place in range(rules.size)]
        _mask_disallowed(problem, rests, deltas, candidates)
    newcomers = deltas.argmax(axis=1)
    rises = (deltas[np.arange(table.size), newcomers] - present).reshape(table.shape)
    best = []
    for group, place in enumerate(rises.argmax(axis=1).tolist()):
        swapped = itemset_of((*without(lists[group], place), candidates[newcomers[group * rules.size + place]]))
        rise = float(rises[group, place])
        best.append(ItemsetGain(rise, swapped) if rise > 0 else ItemsetGain(0.0, lists[group]))
    return Swaps(best, float(present.min()))


def swap(
    problem: Problem, start: Scored, candidates: np.ndarray, clock: Clock, optima: Container[frozenset[Itemset]] = ()
) -> tuple[Scored, float]:
    """Replace single items while that raises f, with users free to change group. Also returns the weakest slot's Δ.

    Needs two groups or more, and `candidates` that hold the start's items. It ends early at one of the known `optima`.
    """
    (utility, lists), weakest_slot = start, np.inf
    while frozenset(lists) not in optima and not clock.must_stop() and not problem.budget_spent:
        best, weakest_slot = best_swaps_within(problem, lists, candidates)
        # Each group's swap was evaluated with the others unchanged, so try them together: the best one, two, three...
        trials: list[Itemsets] = []
        for group in sorted(range(len(lists)), key=lambda at: -best[at].gain):
            so_far = trials[-1] if trials else lists
            if beats(utility + best[group].gain, utility) and best[group].itemset not in so_far:
                trials.append(replaced(so_far, group, best[group].itemset))
        if not trials:
            break
        if len(trials) > MAX_TRIALS:
            trials = [trials[at - 1] for at in np.unique(np.geomspace(1, len(trials), MAX_TRIALS).round().astype(int))]
        utilities = problem.utilities(trials)
        if not beats(utilities.max(), utility):
            break
        utility, lists = float(utilities.max()), trials[utilities.argmax()]
    return Scored(utility, lists), weakest_slot


def swap_widely(problem: Problem, start: Scored, width: int, clock: Clock) -> Scored:
    """Swap among the `width` highest-priority items, and among more for as long as one left out could still win."""
    while True:
        start, weakest_slot = swap(problem, start, problem.head(width, *start.lists), clock)
        needed = min(problem.count_above_priority(weakest_slot), MAX_SWAP_WIDTH)
        if needed <= width or not problem.scores.bounds_gains or problem.budget_spent or clock.must_stop():
            return start
        width = needed
