"""Choose how the lists are made: exactly, or by the cheapest path that meets a precision target.

Paths are compared by the work that they count on a sample of users, never by seconds, so one seed gives one answer.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from dask.delayed import Delayed

from gum_dask.log import logger
from gum_dask.matrix.running.passes import compute, node, task
from gum_dask.models.factors import even_spans
from gum_dask.options import CantorOptions
from gum_dask.topk.basis import rotated
from gum_dask.topk.cantor import Tuning, cantor_plan
from gum_dask.topk.exact import Scan, fetch_lists
from gum_dask.topk.lists import TopK
from gum_dask.topk.precision import least_setting, precision_of
from gum_dask.topk.queries import Queries, QueryBlock

# Parameters are tuned on up to this many users, and precision is measured on as many others.
PROBE_USERS = 2000
# Keeping, rescoring and ordering one listed item takes about as long as this much counted work.
WORK_PER_ITEM = 20
# A job with less work than this, about half a second of one core, is done before a shortcut could be tuned.
LEAST_WORK_TO_TUNE = 2e8


@dataclass(frozen=True, eq=False)
class Choice:
    plan: Delayed  # gives a Search
    path: str = "exact"  # or "brute", "early-stop", "cantor"
    chosen: dict[str, float] = field(default_factory=dict)  # the path's settings, as plain JSON
    precision: float = 1.0
    precision_at: dict[str, float] = field(default_factory=dict)  # of the lists' first 1 and 5 items
    measured_users: int = 0

    @property
    def exact(self) -> bool:
        return self.path in ("exact", "brute", "scores")


@dataclass(frozen=True)
class _Probes:
    """Three disjoint samples of users."""

    tuning: QueryBlock
    truth: TopK  # of the tuning users
    checking: QueryBlock
    sample: np.ndarray  # for CANTOR's representatives

    def cost(self, lists: TopK) -> float:
        """The work for one user, in making `lists` for the tuning users."""
        return lists.work / len(self.tuning) + lists.items.shape[1] * WORK_PER_ITEM

    def depths(self) -> list[int]:
        """The lengths at which to try CANTOR's lists. Where scanning costs most, a short try would save little."""
        top = self.truth.items.shape[1]
        first = 8 if self.cost(self.truth) > 16 * top * WORK_PER_ITEM else 2
        return [times * top for times in (2, 8, 32) if times >= first]


def choose_cantor(
    exact: Delayed, queries: Queries, top: int, target: float, options: CantorOptions, seed: int
) -> Choice:
    """CANTOR, or the exact search where no depth is enough to show the target."""
    if queries.size >= 3 and (target < 1 or options.cantor_depth):
        probes = _draw(exact, queries, top, options.cantor_sample, seed)
        cantor = _cantor(exact, probes, probes.depths(), target, options, seed)
        if cantor is not None:
            return _measured(cantor, exact, probes.checking, top)
    logger.info(f"CANTOR cannot show a precision of {target:g} on these users, so the exact search is used.")
    return Choice(exact)


def choose_fastest(exact: Delayed, queries: Queries, top: int, target: float, seed: int) -> Choice:
    """The least work among the exact search, the same search stopped early, and CANTOR."""
    if target == 1 or queries.size < 10 * PROBE_USERS:  # probing would cost more than it could save
        return Choice(exact)
    options = CantorOptions(cantor_sample=min(CantorOptions.cantor_sample, queries.size // 8))
    probes = _draw(exact, queries, top, options.cantor_sample, seed)
    exact_cost, least_cost = probes.cost(probes.truth), top * WORK_PER_ITEM
    if exact_cost < 2 * least_cost or queries.size * exact_cost < LEAST_WORK_TO_TUNE:
        return Choice(exact)
    costs = {Choice(exact): 0.95 * exact_cost}  # an approximation must save at least 5%
    early = _early_stop(exact, probes, target)
    costs[early] = probes.cost(_lists(early.plan, probes.tuning, top))
    # A representative's longer list costs about as much as two users' lists, and CANTOR saves half the rest at most.
    budget = queries.size * (costs[early] - 2 * least_cost) / 2
    tries = int(budget / (2 * len(probes.sample) * exact_cost))
    if tries > 0 and _share_items(probes.truth):
        cantor = _cantor(exact, probes, probes.depths()[:tries], target, options, seed)
        if cantor is not None:
            costs[cantor] = probes.cost(_lists(cantor.plan, probes.tuning, top)) + least_cost
    best = min(costs, key=costs.__getitem__)
    return best if best.exact else _measured(best, exact, probes.checking, top)


def _share_items(lists: TopK) -> bool:
    """Whether most listed items are in someone else's list too. If not, no sample can stand for the other users."""
    listed = lists.items[lists.items >= 0]
    return 2 * int(np.count_nonzero(np.bincount(listed) == 1)) < len(listed)


def _cantor(
    exact: Delayed, probes: _Probes, depths: list[int], target: float, options: CantorOptions, seed: int
) -> Choice | None:
    made = cantor_plan(exact, probes.sample, options, Tuning(probes.tuning, probes.truth, target, depths), seed)
    if made is None:
        return None
    plan, chosen = made
    return Choice(plan, "cantor", chosen)


def _early_stop(exact: Delayed, probes: _Probes, target: float) -> Choice:
    needs = compute([task(_trust_needed, exact, node(probes.tuning), node(probes.truth))])[0]
    trust = min(least_setting(needs, probes.truth, target), 1.0)
    return Choice(task(Scan, task(getattr, exact, "catalogue"), trust), "early-stop", {"trust": round(trust, 4)})


def _draw(exact: Delayed, queries: Queries, top: int, n_sampled: int, seed: int) -> _Probes:
    n_probes = min(PROBE_USERS, queries.size // 3)
    users = queries.sample(2 * n_probes + n_sampled, seed)
    tuning = users[:n_probes]
    return _Probes(tuning, _lists(exact, tuning, top), users[n_probes : 2 * n_probes], users.factors[2 * n_probes :])


def _lists(plan: Delayed, users: QueryBlock, top: int) -> TopK:
    """The lists of a few users, shared among a few tasks."""
    spans = even_spans(len(users), PROBE_USERS // 4)
    blocks = [node(users[start:stop]) for start, stop in spans]
    return fetch_lists(plan, blocks, [stop - start for start, stop in spans], top, users.factors.dtype)


def _trust_needed(exact: Scan, users: QueryBlock, truth: TopK) -> np.ndarray:
    """A user's floor never passes their last true score, so they reach each item whose trusted bound is above that."""
    catalogue = exact.catalogue
    item_lengths = catalogue.lengths[np.searchsorted(catalogue.positions, truth.items)]
    _, user_lengths = rotated(users.factors, catalogue.user_basis)
    bounds = user_lengths[:, None] * item_lengths
    last = np.nan_to_num(np.fmin.reduce(truth.scores, axis=1, keepdims=True)).clip(0)
    return np.divide(last, bounds, out=np.zeros_like(bounds), where=bounds > 0)


def _measured(choice: Choice, exact: Delayed, users: QueryBlock, top: int) -> Choice:
    found, truth = _lists(choice.plan, users, top), _lists(exact, users, top)
    heads = {str(k): precision_of(found.head(k), truth.head(k)) for k in (1, 5) if k <= top}
    return replace(choice, precision=precision_of(found, truth), precision_at=heads, measured_users=len(users))
