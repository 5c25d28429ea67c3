"""Graph building that is the same on threads and on a cluster: shared nodes, ordered sums, kept results."""

import operator
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed
from dask.utils import funcname, parse_bytes

from gum_dask.matrix.running.calls import Call, Kept, Part, as_delayed, in_order
from gum_dask.matrix.running.crew import Lane, count_threads, current_client
from gum_dask.matrix.running.packing import packed

FAN_IN = 8
# A result for so few users comes to the driver, where it outlives the caller's client.
FEW_USERS = 200_000


def node(value: Any, label: str = "data", n_bytes: int | None = None) -> Delayed:
    """One graph node that holds `value`. It is neither hashed nor searched, and it survives a lost worker."""
    if current_client() is None:
        return as_delayed(f"{label}-{uuid4().hex}", None, [value])
    return Call(label, None, [value], n_bytes=n_bytes)


def task(
    function: Callable[..., Any],
    *arguments: Any,
    named: Callable[..., Any] | None = None,
    lane: Lane | None = None,
    n_bytes: int | None = None,
) -> Delayed:
    """A call of `function`. Arguments may be nodes or lists of nodes; wrap anything large or nested in `node`.

    On a cluster, the calls for neighbouring blocks become one task, as many as fit a worker if each block has
    `n_bytes`. A call with a `lane` is for a whole bundle already.
    """
    # Dask rebuilds the graph behind a list of nodes, which is slow and lets go of any kept result in it.
    # So a list's nodes travel as arguments of their own.
    flat: list[Any] = []
    places: list[int | slice] = []
    for argument in arguments:
        is_list = type(argument) is list
        places.append(slice(len(flat), len(flat) + len(argument)) if is_list else len(flat))
        flat += argument if is_list else [argument]
    name, call = funcname(named or function), partial(_call_with_lists, function, places)
    if current_client() is None:
        return as_delayed(f"{name}-{uuid4().hex}", call, flat)
    gathered = frozenset(key for each in arguments if type(each) is list for key in _keys_of_several_blocks(each))
    return Call(name, call, flat, gathered=gathered, lane=lane, n_bytes=n_bytes)


def _keys_of_several_blocks(entries: list[Any]) -> list[str]:
    calls = [each for each in entries if isinstance(each, Call)]
    return [call.key for call in calls] if len({call.name for call in calls}) < len(calls) else []


def _call_with_lists(function: Callable[..., Any], places: list[int | slice], *flat: Any) -> Any:
    return function(*map(list(flat).__getitem__, places))


def for_each_block(nodes: Sequence[Delayed] | None, n_blocks: int) -> Sequence[Delayed | None]:
    """An argument for each block's task, also where there is none to give."""
    return [None] * n_blocks if nodes is None else nodes


def tree_reduce(parts: Sequence[Delayed], combine: Callable[[Any, Any], Any] = operator.add) -> Delayed:
    """Combine `parts` in a tree that follows their order, so rounding never depends on which finished first."""
    while len(parts) > 1:
        parts = [task(reduce, combine, list(parts[at : at + FAN_IN])) for at in range(0, len(parts), FAN_IN)]
    return parts[0]


def compute(nodes: Sequence[Delayed]) -> list[Any]:
    if current_client() is None:
        return list(dask.compute(*nodes, optimize_graph=False))
    (nodes,) = packed([list(nodes)])
    tasks = _tasks_of(nodes)
    return _values_of(nodes, dict(zip(tasks, dask.compute(*tasks.values(), optimize_graph=False), strict=True)))


def persist(nodes: Sequence[Delayed]) -> list[Delayed]:
    """Compute `nodes` and hold the results where they were made."""
    return persist_and_compute(nodes, [])[0]


def persist_and_compute(nodes: Sequence[Delayed], figures: Sequence[Delayed]) -> tuple[list[Delayed], list[Any]]:
    """Both in one graph, so that what the figures need is at hand. A kept block may since have gone to disk."""
    nodes = list(nodes)
    if current_client() is None:
        done = list(dask.persist(*nodes, *figures, optimize_graph=False))
        return done[: len(nodes)], compute(done[len(nodes) :]) if figures else []
    new = [each for each in nodes if not (isinstance(each, Part) and each.is_kept)]
    in_packs, figures = packed([new, list(figures)])
    tasks = _tasks_of([*in_packs, *figures])
    held = dict(zip(tasks, dask.persist(*tasks.values(), optimize_graph=False), strict=True))
    # A scheduler takes a graph in slowly but a release at once, so it would forget inputs that the caller drops.
    sys.modules["distributed"].wait(list(held.values()))
    kept = {old.key: _kept(each, held) for old, each in zip(new, in_packs, strict=True)}
    keys = list(_tasks_of(figures))
    futures = [sys.modules["distributed"].futures_of(held[key])[0] for key in keys]
    values = dict(zip(keys, current_client().gather(futures), strict=True))
    return [kept.get(each.key, each) for each in nodes], _values_of(figures, values)


def _tasks_of(nodes: Sequence[Delayed]) -> dict[str, Delayed]:
    return {task.key: task for task in (each.bundle if isinstance(each, Part) else each for each in nodes)}


def _values_of(nodes: Sequence[Delayed], by_task: dict[str, Any]) -> list[Any]:
    return [
        by_task[each.bundle.key][each.arguments[1]] if isinstance(each, Part) else by_task[each.key] for each in nodes
    ]


def _kept(result: Delayed, held: dict[str, Delayed]) -> Delayed:
    if not isinstance(result, Part):
        return Kept(result.key, held[result.key].dask, layer=held[result.key].__dask_layers__()[0])
    assert result.lane is not None
    return Part(held[result.bundle.key], result.arguments[1], result.lane, result.n_bytes, is_kept=True)


def fetch(kept: Delayed) -> Any:
    """A result of `persist`, without another graph for the scheduler."""
    if current_client() is not None and not isinstance(kept, Part):
        futures = sys.modules["distributed"].futures_of(kept)
        if len(futures) == 1:
            return futures[0].result()
    return compute([kept])[0]


def settle(nodes: Sequence[Delayed], n_users: int) -> list[Delayed]:
    """Fix per-user results now, so that a later change to the caller's arrays cannot alter them."""
    return [node(part) for part in compute(nodes)] if n_users <= FEW_USERS else persist(nodes)


def rests_on_workers(nodes: Sequence[Delayed]) -> bool:
    """Whether they need results that a cluster holds, and so end with it."""
    if current_client() is None:
        return False
    nodes = list(nodes)
    reached = [*nodes, *(need for call in in_order(nodes) for need in call.needs)]
    others = {each.key: each for each in reached if not isinstance(each, Call)}
    return bool(sys.modules["distributed"].futures_of(list(others.values())))


def share_among_threads(work: Callable[[slice], object], size: int, least: int) -> None:
    """Cut 0 to `size` into slices of at least `least`, for a step that every other task is waiting for."""
    count = max(min(count_threads(), size // least), 1)
    parts = [slice(size * at // count, size * (at + 1) // count) for at in range(count)]
    with ThreadPoolExecutor(count) as pool:
        others = pool.map(work, parts[1:])
        work(parts[0])
        list(others)


def memory_budget() -> int:
    """How many bytes of blocks may stay in memory: Dask's setting `gum-dask.memory-budget`, else a third of all.

    It decides only whether blocks are kept or loaded again, never an answer.
    """
    configured = dask.config.get("gum-dask.memory-budget", None)
    if configured is not None:
        return parse_bytes(configured)
    client = current_client()
    if client is not None:
        limits = [worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
        if limits and all(limits):
            return sum(limits) // 3
    return _machine_memory() // 3


def _machine_memory() -> int:
    from distributed.system import MEMORY_LIMIT  # it knows container limits; the import is slow, hence here

    return int(MEMORY_LIMIT)


def fits_in_memory(n_bytes: int) -> bool:
    small = n_bytes <= 2**26 and dask.config.get("gum-dask.memory-budget", None) is None
    return small or n_bytes <= memory_budget()


def hashed_uniform(seed: int, positions: np.ndarray) -> np.ndarray:
    """A number in (0, 1) for each row position (SplitMix64). A sample drawn from these ignores block boundaries."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = mixed_bits(positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset)
    return ((mixed >> np.uint64(12)) + 0.5) / 2.0**52


def mixed_bits(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step: every bit of each uint64 affects every bit of its result."""
    mixed = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
