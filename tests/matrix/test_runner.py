import weakref

import dask
import numpy as np
import pytest

from gum_dask.matrix.running.bundles import Bundled, hold, stream
from gum_dask.matrix.running.passes import compute, node, task
from gum_dask.matrix.running.runner import DaskBlocks, LocalBlocks


@pytest.mark.parametrize(("n_blocks", "threads"), [(5, None), (13, None), (37, 5), (160, None)])
def test_sums_are_the_same_to_the_last_bit_however_the_blocks_are_bundled(on_cluster, n_blocks, threads):
    numbers = np.random.default_rng(0).normal(size=(n_blocks, 50)) * 10.0 ** (np.arange(n_blocks) % 9)[:, None]
    expected = LocalBlocks(list(numbers)).total(np.multiply, range(n_blocks))
    assert expected == pytest.approx(np.arange(n_blocks) @ numbers)
    assert np.array_equal(DaskBlocks(list(map(node, numbers))).total(np.multiply, range(n_blocks)), expected)
    with on_cluster(), dask.config.set({"gum-dask.expected-threads": threads}):
        blocks = DaskBlocks(hold([node(row, n_bytes=400) for row in numbers]))
        assert isinstance(blocks.blocks, Bundled)
        assert len(blocks.blocks.bundles) == 2 * (threads or 2)
        state, total = blocks.advance(lambda block, at: (at, block * at), range(n_blocks))
        assert np.array_equal(total, expected)
        assert np.array_equal(blocks.total(np.multiply, state), expected)
        assert compute(state) == blocks.total(lambda _, at: [at], state) == list(range(n_blocks))


def test_the_tasks_of_a_pass_do_not_grow_with_the_blocks(on_cluster):
    with on_cluster():
        few, many = (DaskBlocks(hold([node(at, n_bytes=8) for at in range(count)])).summed(abs) for count in (16, 160))
        assert len(few.dask) == len(many.dask)
        assert compute([many]) == [sum(range(160))]


def test_streamed_blocks_are_read_in_each_pass_and_never_all_at_once():
    alive, most = weakref.WeakValueDictionary(), []

    def read(at):
        block = alive[at] = np.full(3, at)
        most.append(len(alive))
        return block

    with dask.config.set(num_workers=2):
        blocks = DaskBlocks(DaskBlocks(stream([task(read, at) for at in range(40)])).each(np.asarray))
        assert blocks.total(np.sum) == 3 * blocks.total(np.max) == 3 * sum(range(40))
    assert len(most) == 80
    assert max(most) <= 4
