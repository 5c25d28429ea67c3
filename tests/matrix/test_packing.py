import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker

from gum_dask.matrix.running import exchange as exchanging
from gum_dask.matrix.running.bundles import hold, stream
from gum_dask.matrix.running.passes import compute, node, persist, persist_and_compute, task, tree_reduce
from gum_dask.matrix.running.runner import DaskBlocks


def mixed(*values):
    """Depends on every value and on their order."""
    return hash(tuple(tuple(value) if isinstance(value, list) else value for value in values)) % 1009


def random_graph(rng):
    """Lists of nodes, made by every kind of step that the package has, and their values."""
    nodes, values = [], []

    def add(rows):
        def pick(table, place):
            return [table[a][b] for a, b in place] if isinstance(place, list) else table[place[0]][place[1]]

        function = lambda *given: mixed(*given)  # noqa: E731
        function.__name__ = f"step{rng.integers(4)}"
        made = [task(function, at, *(pick(nodes, place) for place in row), n_bytes=8) for at, row in enumerate(rows)]
        values.append([mixed(at, *(pick(values, place) for place in row)) for at, row in enumerate(rows)])
        nodes.append([made, made, persist(made), hold(made)][rng.integers(4)] if rng.random() < 0.3 else made)

    add([[] for _ in range(23)])
    for _ in range(10):
        one, other = rng.integers(len(nodes), size=2).tolist()
        n, m = len(nodes[one]), len(nodes[other])
        kinds = [
            [[] for _ in range(rng.choice([1, 9, 23]))],
            [[(one, at)] for at in range(n)],
            [[(one, at), (other, at * m // n)] for at in range(n)],
            [[(one, at), (other, int(rng.integers(m)))] for at in range(n)],
            [[[(one, at) for at in range(start, min(start + 3, n))]] for start in range(0, n, 3)],
            [[[(one, at) for at in range(n)]] for _ in range(rng.choice([1, 7]))],
        ]
        add(kinds[rng.integers(len(kinds))])
    return nodes, values


def test_any_graph_gives_the_same_values_when_it_is_packed(on_cluster):
    with on_cluster():
        for seed in range(12):
            nodes, values = random_graph(np.random.default_rng(seed))
            assert compute([each for some in nodes[-3:] for each in some]) == [*values[-3], *values[-2], *values[-1]]
            kept, figures = persist_and_compute(nodes[-2], nodes[-1])
            assert (compute(kept[::-1]), figures) == (values[-2][::-1], values[-1])


def test_the_tasks_of_a_stage_do_not_grow_with_the_blocks(on_cluster):
    def count_tasks(n_blocks):
        with get_task_stream() as tasks:
            blocks = [task(abs, node(-at), n_bytes=8) for at in range(n_blocks)]
            total = tree_reduce([task(int, block) for block in blocks])
            kept = persist([task(max, block, total) for block in blocks])
            assert compute([task(float, block) for block in kept]) == [sum(range(n_blocks))] * n_blocks
        return len(tasks.data)

    with on_cluster():
        assert count_tasks(320) <= 1.5 * count_tasks(32) < 50


@pytest.mark.parametrize(("n_parts", "n_spans"), [(2, 2), (13, 3), (5, 17)])
def test_the_shuffle_between_peers_keeps_the_order_of_the_parts(on_cluster, monkeypatch, n_parts, n_spans):
    monkeypatch.setattr(exchanging, "MOST_COPIED_BYTES", 0)
    with on_cluster():
        parts = [task(str, at, n_bytes=8) for at in range(n_parts)]
        found = compute(exchanging.exchange(lambda *both: both, lambda cuts, _: cuts, parts, range(n_spans), 100))
    assert found == [[(str(at), span) for at in range(n_parts)] for span in range(n_spans)]


@pytest.mark.parametrize("keep", [hold, stream])
def test_workers_that_join_get_their_share_and_those_that_leave_give_it_back(keep):
    def visit(block, state):
        time.sleep(0.01)
        return state + 1, [(block, state, get_worker().address)]

    settings = {"threads_per_worker": 1, "processes": False, "protocol": "inproc", "dashboard_address": None}
    with dask.config.set(scheduler=None), LocalCluster(n_workers=1, **settings) as cluster, Client(cluster) as client:
        blocks, state = DaskBlocks(keep([task(int, at, n_bytes=8) for at in range(48)])), [0] * 48
        for number, n_workers in enumerate([1, 4, 4, 4, 2]):
            cluster.scale(n_workers)
            while len(client.nthreads()) != n_workers:
                time.sleep(0.05)
            time.sleep(0.3)
            state, visits = blocks.advance(visit, state)
            assert [visit[:2] for visit in visits] == [(at, number) for at in range(48)]
            shares = np.unique([visit[2] for visit in visits], return_counts=True)[1]
            assert shares.max() <= 2 * 48 / n_workers
