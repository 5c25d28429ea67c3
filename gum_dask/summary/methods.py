"""The methods by name. `options.METHOD_OPTIONS` says which options each one takes."""

from collections.abc import Callable

from gum_dask.options import SearchOptions
from gum_dask.summary import baselines
from gum_dask.summary.greedy import greedy
from gum_dask.summary.kmax import kmax
from gum_dask.summary.listed_greedy import lazy_greedy, stochastic_greedy
from gum_dask.summary.optimal import optimal
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit
from gum_dask.summary.search import search

METHODS: dict[str, Callable[[Problem, SearchOptions], Fit]] = {
    "search": search,
    "kmax": kmax,
    "greedy": greedy,
    "lazy-greedy": lazy_greedy,
    "stochastic-greedy": stochastic_greedy,
    "optimal": optimal,
    "top-l": baselines.top_l,
    "random": baselines.random,
    "smart": baselines.smart,
    "coclust": baselines.coclust,
    "kcpgc": baselines.kcpgc,
}
_PLACE_THEIR_OWN_TASKS = (search, optimal, baselines.coclust)


def run_method(problem: Problem, options: SearchOptions) -> Fit:
    method = METHODS[options.method]
    return method(problem, options) if method in _PLACE_THEIR_OWN_TASKS else problem.solve(method, options)
