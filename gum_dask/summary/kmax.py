"""k-max (Wang, Wang, Long and Miao, 2023): assign users to itemsets, give each group its best items, and repeat."""

from itertools import count, islice

from gum_dask.log import Progress
from gum_dask.options import SearchOptions
from gum_dask.summary.groups import Groups
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemset, Itemsets, Run, beats, best_fit
from gum_dask.summary.starts import starts_for

# Every restart in a pass holds a label per user.
RESTARTS_PER_PASS = 64
# Every group in a pass holds its sums. A pass cannot be cut short, so this limit also helps to keep a time limit.
GROUPS_PER_PASS = 1024


def kmax(problem: Problem, options: SearchOptions) -> Fit:
    return best_fit(all_restarts(problem, options))


def all_restarts(problem: Problem, options: SearchOptions) -> list[tuple[Itemsets, Run]]:
    """Where each start ends. Once time is up, no further batch of restarts begins."""
    starts, at_once = starts_for(problem, options), min(max(GROUPS_PER_PASS // options.n_groups, 1), RESTARTS_PER_PASS)
    found: list[tuple[Itemsets, Run]] = []
    progress = Progress()
    while len(found) < options.restarts and not (found and options.clock.must_stop()):
        found += _run_together(problem, list(islice(starts, at_once)), options, progress)
    return found


def _run_together(
    problem: Problem, summaries: list[Itemsets], options: SearchOptions, progress: Progress
) -> list[tuple[Itemsets, Run]]:
    groups = Groups(problem, len(summaries), options.n_groups)
    runs: dict[int, Run] = {}
    active = kept = list(range(len(summaries)))  # restarts by number, and by their place in the last pass
    for iteration in count():
        rising = []
        for place, utility in enumerate(groups.assign([summaries[at] for at in active], kept).tolist()):
            at = active[place]
            # The first update always runs, even past the time limit: it lifts f to at least the top-l utility.
            if iteration == 0 or (
                beats(utility, runs[at].utility, options.threshold) and not options.clock.must_stop()
            ):
                rising.append(place)
            runs[at] = Run(utility, iteration, options.clock.elapsed)
        best, kept = groups.best_itemsets(rising), []
        for place in rising:
            at = active[place]
            updated = _updated(summaries[at], place, best, groups)
            if updated == summaries[at]:  # the next assignment could change nothing
                runs[at] = Run(runs[at].utility, iteration + 1, options.clock.elapsed)
            else:
                summaries[at] = updated
                kept.append(place)
        active = [active[place] for place in kept]
        if not active:
            break
        highest = max(run.utility for run in runs.values())
        progress.note(f"k-max: iteration {iteration + 1}, {len(active)} restarts running, best utility {highest:,.6g}")
    return [(lists, runs[at]) for at, lists in enumerate(summaries)]


def _updated(lists: Itemsets, restart: int, best: dict[tuple[int, int], Itemset], groups: Groups) -> Itemsets:
    """An empty group keeps its itemset. Of equal itemsets the first stays, and the others get unused ones."""
    updated = [best.get((restart, group), itemset) for group, itemset in enumerate(lists)]
    earlier, held = set[Itemset](), set(updated)
    for group, itemset in enumerate(updated):
        if itemset in earlier:
            updated[group] = groups.best_unused((restart, group), held)
            held.add(updated[group])
        earlier.add(updated[group])
    return tuple(updated)
