"""The methods by name, with the options that each one honours."""

from collections.abc import Callable
from dataclasses import dataclass

from gum_dask.summary import baselines
from gum_dask.summary.greedy import greedy
from gum_dask.summary.kmax import kmax
from gum_dask.summary.listed_greedy import lazy_greedy, stochastic_greedy
from gum_dask.summary.optimal import optimal
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Settings
from gum_dask.summary.search import search

RULES = ("pin_items", "categories")
LOCAL_SEARCH = ("restarts", "init", "threshold", "time_limit", "previous", "factors", *RULES)


@dataclass(frozen=True)
class Method:
    function: Callable[[Problem, Settings], Fit]
    # Beyond weights, a holdout and a certificate, which all methods take. "factors" stands for that kind of input.
    options: tuple[str, ...] = ()
    default_restarts: int = 1
    places_own_tasks: bool = False

    def run(self, problem: Problem, settings: Settings) -> Fit:
        return self.function(problem, settings) if self.places_own_tasks else problem.solve(self.function, settings)


METHODS = {
    "search": Method(search, LOCAL_SEARCH, 50, places_own_tasks=True),
    "kmax": Method(kmax, LOCAL_SEARCH, 50),
    "greedy": Method(greedy, ("time_limit", *RULES)),
    "lazy-greedy": Method(lazy_greedy),
    "stochastic-greedy": Method(stochastic_greedy, ("restarts", "epsilon")),
    "optimal": Method(optimal, places_own_tasks=True),
    "top-l": Method(baselines.top_l, ("factors", *RULES)),
    "random": Method(baselines.random, ("restarts", "factors", *RULES)),
    "smart": Method(baselines.smart, ("factors", *RULES)),
    "coclust": Method(baselines.coclust, ("restarts",), places_own_tasks=True),
    "kcpgc": Method(baselines.kcpgc, ("restarts",)),
}
