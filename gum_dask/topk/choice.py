"""Choose how the lists are made: exactly, or by the cheapest path that meets a precision target.

Paths are compared by the work that they count on a sample of users, never by seconds, so one seed gives one answer.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from gum_dask.log import logger
from gum_dask.matrix.passes import compute, node, task
from gum_dask.topk.audience import Audience, Users
from gum_dask.topk.basis import rotated
from gum_dask.topk.cantor import DEPTHS, Settings, Tuning, cantor_plan
from gum_dask.topk.exact import Scan, list_items
from gum_dask.topk.precision import least_setting, precision_of
from gum_dask.topk.scan import Lists

# So many users set the dials, and as many others measure the result.
PROBE_USERS = 2000
# Keeping, rescoring and ordering one listed item takes about as long as this much counted work.
WORK_PER_ITEM = 3000


@dataclass(frozen=True)
class Choice:
    plan: Delayed  # gives a Plan
    path: str = "exact"  # or "brute", "early-stop", "cantor"
    chosen: dict[str, Any] = field(default_factory=dict)  # the path's settings, as plain JSON
    precision: float = 1.0
    precision_at: dict[str, float] = field(default_factory=dict)  # of the lists' first 1 and 5 items
    measured_users: int = 0

    @property
    def exact(self) -> bool:
        return self.path in ("exact", "brute")


@dataclass(frozen=True)
class _Probes:
    """Three sets of users that share nobody."""

    tuning: Users
    truth: Lists  # of the tuning users
    checking: Users
    sample: np.ndarray  # for CANTOR's representatives


def choose_cantor(exact: Delayed, audience: Audience, top: int, target: float, settings: Settings, seed: int) -> Choice:
    """CANTOR, unless it would have to keep every item to meet the target."""
    if audience.size >= 3 and (target < 1 or settings.depth):
        probes = _draw(exact, audience, top, settings.sample, seed)
        tuning = Tuning(probes.tuning, probes.truth, target)
        if (made := cantor_plan(exact, probes.sample, settings, tuning, seed)) is not None:
            return _measured(Choice(made[0], "cantor", made[1]), exact, probes.checking, top)
    logger.info(f"CANTOR cannot show a precision of {target:g} on these users, so the exact search is used.")
    return Choice(exact)


def choose_fastest(exact: Delayed, audience: Audience, top: int, target: float, seed: int) -> Choice:
    """The least work among the exact search, the same search stopped early, and CANTOR."""
    if target == 1 or audience.size < 10 * PROBE_USERS:  # probing would cost more than it could save
        return Choice(exact)
    settings = replace(Settings(), sample=min(Settings.sample, audience.size // 16))
    probes = _draw(exact, audience, top, settings.sample, seed)
    overhead = top * WORK_PER_ITEM
    exact_cost = probes.truth.work / len(probes.tuning) + overhead
    if exact_cost < 2 * overhead:
        return Choice(exact)
    tuning = node(probes.tuning, "tuning")

    def cost(choice: Choice) -> float:
        return compute([task(list_items, choice.plan, tuning, top)])[0].work / len(probes.tuning) + overhead

    trust = min(
        least_setting(compute([task(_trust_needed, exact, tuning, node(probes.truth))])[0], probes.truth, target), 1
    )
    early = Choice(task(Scan, task(getattr, exact, "catalogue"), trust), "early-stop", {"trust": round(trust, 4)})
    costs = [(0.95 * exact_cost, Choice(exact)), (cost(early), early)]  # exactness is worth a twentieth
    # A representative's deeper list costs about as much as a few users' lists; CANTOR must be able to win that back.
    if 8 * len(probes.sample) * exact_cost < audience.size * (costs[1][0] - 2 * overhead):
        made = cantor_plan(
            exact, probes.sample, settings, Tuning(probes.tuning, probes.truth, target, DEPTHS[:2]), seed
        )
        if made is not None:
            cantor = Choice(made[0], "cantor", made[1])
            costs.append((cost(cantor) + overhead, cantor))
    best = min(costs, key=lambda pair: pair[0])[1]
    return best if best.exact else _measured(best, exact, probes.checking, top)


def _draw(exact: Delayed, audience: Audience, top: int, n_sampled: int, seed: int) -> _Probes:
    n_probes = min(PROBE_USERS, audience.size // 3)
    users = audience.sample(2 * n_probes + n_sampled, seed)
    tuning = users[:n_probes]
    return _Probes(tuning, _lists(exact, tuning, top), users[n_probes : 2 * n_probes], users.factors[2 * n_probes :])


def _lists(plan: Delayed, users: Users, top: int) -> Lists:
    """The lists of a few users, shared among a few tasks."""
    step = -(-len(users) // 4)
    parts = compute([task(list_items, plan, node(users[at : at + step]), top) for at in range(0, len(users), step)])
    items, scores, counts = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("items", "scores", "counts")
    )
    return Lists(items, scores, counts, sum(part.work for part in parts))


def _trust_needed(exact: Scan, users: Users, truth: Lists) -> np.ndarray:
    """A user's floor never passes their last true score, so they reach each item whose trusted bound is above that."""
    catalogue = exact.catalogue
    item_lengths = catalogue.lengths[np.searchsorted(catalogue.positions, truth.items)]
    bounds = rotated(users.factors, catalogue.user_basis)[1][:, None] * item_lengths
    last = np.nan_to_num(np.fmin.reduce(truth.scores, axis=1, keepdims=True)).clip(0)
    return np.divide(last, bounds, out=np.zeros_like(bounds), where=bounds > 0)


def _measured(choice: Choice, exact: Delayed, users: Users, top: int) -> Choice:
    found, truth = _lists(choice.plan, users, top), _lists(exact, users, top)
    heads = {str(k): precision_of(found.head(k), truth.head(k)) for k in (1, 5) if k <= top}
    return replace(choice, precision=precision_of(found, truth), precision_at=heads, measured_users=len(users))
