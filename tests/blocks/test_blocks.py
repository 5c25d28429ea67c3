"""`Blocks` against plain lists, on threads and on workers."""

import operator
import time
from contextlib import nullcontext
from functools import reduce

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker

from gum_dask.blocks import Blocks, LocalBlocks, compute_all, literal, partitions, task
from gum_dask.blocks import shuffling as shuffling_module
from gum_dask.blocks.shuffling import shuffle


@pytest.fixture(params=["threads", "workers"])
def anywhere(request, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITIONS_PER_LOCAL_THREAD", 2)
    with request.getfixturevalue("on_cluster")() if request.param == "workers" else nullcontext():
        yield


def mixed(*values, shared=0):
    """Depends on every value and on their order."""
    return hash((*values, shared)) % 1009


def mixed_all(values):
    return mixed(*values)


def random_step(rng, made):
    """One more collection from the earlier ones, and its values as a list."""
    blocks, values = made[rng.integers(len(made))]
    other, others = made[rng.choice([at for at, (_, each) in enumerate(made) if len(each) == len(values)])]
    picks = rng.integers(len(values), size=rng.choice([1, 5, 23])).tolist()
    groups = [rng.integers(len(values), size=rng.integers(4)).tolist() for _ in range(9)]
    steps = [
        lambda: (blocks.map(mixed, other, 7), [mixed(*pair, 7) for pair in zip(values, others, strict=True)]),
        lambda: (blocks.map(mixed, shared=other.lazy_sum()), [mixed(each, shared=sum(others)) for each in values]),
        lambda: (blocks.take(picks), [values[at] for at in picks]),
        lambda: (blocks.gather(groups).map(mixed_all), [mixed(*(values[at] for at in each)) for each in groups]),
        lambda: (Blocks.concat([blocks, other]), values + others),
        lambda: (blocks.persist(), values),
        lambda: (blocks.computed_once(), values),
        lambda: (Blocks.from_delayed(blocks.to_delayed()), values),
        lambda: (blocks.zip(other).advance()[0], values),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("seed", range(8))
def test_any_chain_gives_what_lists_give(anywhere, seed):
    rng, made = np.random.default_rng(seed), [(Blocks.of(range(23), block_bytes=8), list(range(23)))]
    for _ in range(12):
        made.append(random_step(rng, made))
    assert compute_all(*(blocks for blocks, _ in made)) == [values for _, values in made]
    blocks, values = made[-1]
    assert blocks.persist_with(str)[1] == list(map(str, values))
    assert list(blocks.take([0]).one_at_a_time()) == values[:1]


def bracketed(first, second):
    return f"({first} {second})"


class Bracketed(str):
    def __add__(self, other):
        return Bracketed(bracketed(self, other))


def binary_sum(values):
    """Whole binary trees, the largest first, added from left to right."""
    trees, start = [], 0
    for size in (2**bit for bit in reversed(range(10)) if len(values) >> bit & 1):
        level, start = values[start : start + size], start + size
        while len(level) > 1:
            level = list(map(bracketed, level[::2], level[1::2]))
        trees += level
    return reduce(bracketed, trees)


def eightfold_sum(values):
    while len(values) > 1:
        values = [reduce(bracketed, values[at : at + 8]) for at in range(0, len(values), 8)]
    return values[0]


@pytest.mark.parametrize("n_blocks", [1, 2, 7, 9, 23, 64, 65, 77])
def test_sums_follow_one_tree_whatever_the_partitions(anywhere, n_blocks):
    values = [Bracketed(at) for at in range(n_blocks)]
    assert Blocks.of(values).sum() == LocalBlocks(values).sum() == binary_sum(values)
    assert Blocks.of(values).reduce(bracketed) == eightfold_sum(values)


def test_a_block_that_a_chain_uses_twice_is_read_once():
    reads = []
    read = Blocks.of(range(50)).map(lambda at: reads.append(at) or at)
    assert read.map(operator.add, read.map(abs)).take(np.repeat(range(50), 1)).sum() == 2 * sum(range(50))
    assert sorted(reads) == list(range(50))


def test_blocks_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="Got 2 blocks beside 3"):
        Blocks.of(range(3)).map(max, Blocks.of(range(2)))


def test_the_tasks_of_a_stage_do_not_grow_with_the_blocks(on_cluster):
    def count_tasks(n_blocks):
        with get_task_stream() as tasks:
            blocks = Blocks.of(range(n_blocks), block_bytes=8).map(abs)
            kept = blocks.map(max, blocks.lazy_reduce()).persist()
            assert kept.map(float).compute() == [sum(range(n_blocks))] * n_blocks
        return len(tasks.data)

    with on_cluster():
        assert count_tasks(320) == count_tasks(32) < 20


@pytest.mark.parametrize(("n_parts", "n_spans"), [(2, 2), (13, 3), (5, 17)])
def test_a_shuffle_keeps_the_order_of_the_parts(anywhere, monkeypatch, n_parts, n_spans):
    monkeypatch.setattr(shuffling_module, "MAX_COPIED_BYTES", 0)
    parts = Blocks.of(range(n_parts), block_bytes=8).map(str)
    found = shuffle(parts, lambda *both: both, lambda cuts, _: cuts, range(n_spans), 100).compute()
    assert found == [[(str(at), span) for at in range(n_parts)] for span in range(n_spans)]


def visit(block, state):
    time.sleep(0.01)
    return state + 1, [(block, state, get_worker().address)]


@pytest.mark.parametrize("is_persisted", [True, False])
def test_workers_that_join_get_their_share_and_those_that_leave_give_it_back(is_persisted):
    settings = {"threads_per_worker": 1, "processes": False, "protocol": "inproc", "dashboard_address": None}
    with dask.config.set(scheduler=None), LocalCluster(n_workers=1, **settings) as cluster, Client(cluster) as client:
        blocks, state = Blocks.of(range(48), block_bytes=8).map(int), Blocks.of([0] * 48)
        blocks = blocks.persist() if is_persisted else blocks
        for number, n_workers in enumerate([1, 4, 4, 2]):
            cluster.scale(n_workers)
            while len(client.nthreads()) != n_workers:
                time.sleep(0.05)
            time.sleep(0.3)
            state, visits = blocks.map(visit, state).advance()
            assert [each[:2] for each in visits] == [(at, number) for at in range(48)]
            assert len({address for *_, address in visits}) == n_workers


def test_the_callers_choice_of_workers_holds(on_cluster):
    with on_cluster() as client:
        chosen = sorted(client.nthreads())[1]
        with dask.annotate(workers=[chosen]):
            addresses = Blocks.of(range(9)).map(lambda _, __: get_worker().address, task(abs, literal(1))).compute()
    assert set(addresses) == {chosen}
