"""How the lists are made, and how precise they are. `shortcuts.py` makes the choice under `auto`."""

from dataclasses import dataclass, field, replace

from gum_dask.blocks import Blocks, Delayed
from gum_dask.log import logger
from gum_dask.models.factors import even_spans
from gum_dask.options import CantorOptions
from gum_dask.topk.cantor import Tuning, cantor_search
from gum_dask.topk.cost_estimates import WORK_PER_ITEM
from gum_dask.topk.exact import fetch_lists
from gum_dask.topk.lists import TopK
from gum_dask.topk.precision import precision_of, worst_tenth
from gum_dask.topk.queries import Queries, QueryBlock

# Parameters are tuned on up to this many users, and precision is measured on others.
PROBE_USERS = 2000


@dataclass(frozen=True, eq=False)
class Choice:
    search: Delayed  # gives a Search
    path: str = "exact"  # or "brute", "scores", "item-item", "blend", "cells", "early-stop", "cantor"
    chosen: dict[str, float] = field(default_factory=dict)  # the path's settings, as plain JSON
    precision: float = 1.0
    precision_at: dict[str, float] = field(default_factory=dict)  # of the lists' first 1 and 5 items
    worst_tenth: float = 1.0  # the mean precision of the tenth of users who fare worst
    measured_users: int = 0

    @property
    def plan(self) -> Delayed:
        return self.search

    @property
    def exact(self) -> bool:
        return self.path not in ("cells", "early-stop", "cantor")


def choose_cantor(
    exact: Delayed, queries: Queries, top: int, target: float, options: CantorOptions, seed: int
) -> Choice:
    """CANTOR, or the exact search where no depth is enough to show the target."""
    if queries.size >= 3 and (target < 1 or options.cantor_depth):
        n_probes = min(PROBE_USERS, queries.size // 3)
        users = queries.sample(2 * n_probes + options.cantor_sample, seed)
        tuning, checking = users[:n_probes], users[n_probes : 2 * n_probes]
        truth = lists_of(exact, tuning, top)
        # Where scanning costs most, a try with short lists would save little.
        depths = (
            [8 * top, 32 * top] if truth.work / n_probes > 15 * top * WORK_PER_ITEM else [2 * top, 8 * top, 32 * top]
        )
        made = cantor_search(exact, users.factors[2 * n_probes :], options, Tuning(tuning, truth, target, depths), seed)
        if made is not None:
            return measured(Choice(made[0], "cantor", made[1]), checking, lists_of(exact, checking, top))
    logger.info(f"CANTOR cannot show a precision of {target:g} on these users, so the exact search is used.")
    return Choice(exact)


def lists_of(search: Delayed, users: QueryBlock, top: int) -> TopK:
    """The lists of a few users, shared among a few tasks."""
    spans = even_spans(len(users), -(-len(users) // (4 if len(users) > PROBE_USERS else 2)))
    blocks = Blocks.of(users[start:stop] for start, stop in spans)
    return fetch_lists(search, blocks, [stop - start for start, stop in spans], top, users.factors.dtype)


def measured(choice: Choice, users: QueryBlock, truth: TopK) -> Choice:
    """The choice with its precision on these `users`, who must have taken no part in tuning."""
    top = truth.items.shape[1]
    found = lists_of(choice.search, users, top)
    return replace(
        choice,
        precision=precision_of(found, truth),
        precision_at={str(k): precision_of(found.head(k), truth.head(k)) for k in (1, 5) if k <= top},
        worst_tenth=worst_tenth(found, truth),
        measured_users=len(users),
    )
