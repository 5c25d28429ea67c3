"""Budgets and stock: `python -m benchmarks.limits [TABLE...]`. The table `flow` needs OR-Tools."""

from functools import partial

import numpy as np

import gum_dask as gd
from benchmarks import workloads
from benchmarks.real_sets import read_dated_set, read_real_set
from benchmarks.timing import print_header, print_row, run_tables, timed

TOP, STOCK, DEPTH = 10, 100, 200


def personal() -> None:
    print_header("Input", "Limit", "Plain", "Limited", "Ratio", "Proven")
    factors, (retail, period) = workloads.factors("amazon-als64"), read_dated_set("online-retail")
    for name, call, limits in [
        ("`amazon-als64`", partial(gd.recommend, *factors, TOP), [{"max_offers": STOCK}, {"max_users": 0.25}]),
        (
            "Online Retail, forecast",
            partial(gd.recommend, retail, top=8, forecast=period),
            [{"max_offers": 0.05}, {"max_users": 0.25}],
        ),
    ]:
        plain = timed(call, repeats=3)[0]
        for limit in limits:
            seconds, top = timed(partial(call, **limit), repeats=2)
            record = top.to_dict()
            proven = f"{record['utility'] / record['upper_bound']:.3%}" if "upper_bound" in record else "exact"
            print_row([name, _spelled(limit), f"{plain:.2f} s", f"{seconds:.2f} s", f"{seconds / plain:.2f}", proven])


def shared() -> None:
    print_header("Input", "Limit", "Plain", "Limited", "Ratio", "Utility", "With the unlimited lists")
    retail, period = read_dated_set("online-retail")
    for name, source, options in [
        ("Online Retail, forecast", retail, {"forecast": period}),
        ("ml-latest-small", read_real_set("ml-latest-small"), {}),
    ]:
        call = partial(gd.summarize, source, 6, 8, **options)
        plain, free = timed(call, repeats=2)
        for limit in ({"max_users": 0.25}, {"max_offers": 0.3}):
            seconds, limited = timed(partial(call, **limit))
            utilities = [f"{each.utility:,.0f}" for each in (limited, free.assign(source, **limit))]
            print_row(
                [name, _spelled(limit), f"{plain:.1f} s", f"{seconds:.1f} s", f"{seconds / plain:.2f}", *utilities]
            )


def flow() -> None:
    print_header("Method", "Time", "Total score", "Empty places")
    users, items = workloads.factors("amazon-als64")
    gd.recommend(users[:3000], items, TOP, max_offers=5)
    seconds, top = timed(partial(gd.recommend, users, items, TOP, max_offers=STOCK))
    print_row(["gum-dask", f"{seconds:.1f} s", f"{top.to_dict()['utility']:,.0f}", np.sum(TOP - top.counts)])
    seconds, (total, n_empty) = timed(partial(_min_cost_flow, users, items))
    print_row([f"OR-Tools, on each user's top {DEPTH}", f"{seconds:.1f} s", f"{total:,.0f}", f"{n_empty:,}"])


def _min_cost_flow(users: np.ndarray, items: np.ndarray) -> tuple[float, int]:
    """Each user sends their places to the sink, through an item or directly."""
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    top, n_users, sink = gd.recommend(users, items, DEPTH), len(users), len(users) + len(items)
    solver, scores = SimpleMinCostFlow(), top.scores.ravel().astype(float)

    def add_arcs(tails: np.ndarray, heads: np.ndarray | int, capacity: int, costs: np.ndarray | int) -> np.ndarray:
        columns = np.broadcast_arrays(tails, heads, capacity, costs)
        return solver.add_arcs_with_capacity_and_unit_cost(*(column.astype(np.int64) for column in columns))

    pairs = add_arcs(np.arange(n_users).repeat(DEPTH), n_users + top.item_indices.ravel(), 1, -(scores * 1e5).round())
    add_arcs(np.arange(n_users, sink), sink, STOCK, 0)
    empty = add_arcs(np.arange(n_users), sink, TOP, 0)
    solver.set_nodes_supplies(np.r_[np.arange(n_users), sink], np.r_[np.full(n_users, TOP), -TOP * n_users])
    solver.solve()
    return float(scores @ solver.flows(pairs)), int(solver.flows(empty).sum())


def _spelled(limit: dict[str, float]) -> str:
    return ", ".join(f"`{name}={value}`" for name, value in limit.items())


if __name__ == "__main__":
    run_tables(personal, shared, flow)
