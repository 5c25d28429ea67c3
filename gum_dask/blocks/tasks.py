"""Single values in a graph, such as a model's item factors, which the tasks of all blocks share."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed, delayed
from dask.utils import funcname

from gum_dask.blocks.scheduling import current_client, run


def literal(value: Any, name: str = "data") -> Delayed:
    """`value` as one key of the graph. Dask neither hashes nor searches it, and it survives a lost worker."""
    return delayed(value, name=f"{name}-{uuid4().hex}", traverse=False)


def task(function: Callable[..., Any], *arguments: Any, name: str | None = None) -> Delayed:
    """A call of `function`. An argument may be a Delayed or a list of them; wrap anything large in `literal`."""
    # Dask rebuilds the graph behind a list of Delayeds, which is slow and lets go of any persisted result in it.
    # So a list's entries travel as arguments of their own.
    flat: list[Any] = []
    places: list[int | slice] = []
    for argument in arguments:
        is_list = type(argument) is list
        places.append(slice(len(flat), len(flat) + len(argument)) if is_list else len(flat))
        flat += argument if is_list else [argument]
    call = delayed(partial(_call_with_lists, function, places), name="call", traverse=False)
    return call(*flat, dask_key_name=f"{(name or funcname(function)).strip('_<>')}-{uuid4().hex}")


def _call_with_lists(function: Callable[..., Any], places: list[int | slice], *flat: Any) -> Any:
    return function(*map(list(flat).__getitem__, places))


def compute(value: Delayed) -> Any:
    if current_client() is not None and len(value.dask) == 1:  # a persisted value needs no graph
        for future in sys.modules["distributed"].futures_of(value):
            return future.result()
    return run([value])[0]


def persist(value: Delayed) -> Delayed:
    """Compute it now, and keep the result where it was made."""
    return persist_graphs([value])[0]


def persist_graphs(graphs: Sequence[Delayed]) -> list[Delayed]:
    if (client := current_client()) is None:
        return [literal(value) for value in run(graphs)]
    persisted = client.persist(list(graphs), optimize_graph=False)
    # A scheduler takes a graph in slowly but a release at once, so it would forget inputs that the caller drops.
    sys.modules["distributed"].wait(persisted)
    return persisted


def holders_of(persisted: Sequence[Delayed]) -> list[str | None]:
    holders = current_client().who_has(sys.modules["distributed"].futures_of(list(persisted)))
    return [min(holders.get(each.key, ()), default=None) for each in persisted]


def needs_cluster(graphs: Sequence[Delayed]) -> bool:
    """Whether they need results that a cluster holds, and so end with it."""
    return "distributed" in sys.modules and bool(sys.modules["distributed"].futures_of(list(graphs)))
