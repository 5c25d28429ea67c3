"""The package shares a process with other code, and with any Dask scheduler."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import numpy as np

import gum_dask as gd


def test_importing_the_package_leaves_numba_as_it_was():
    program = """
import numba
from numba.core import event
import gum_dask as gd
gd.summarize, gd.recommend
assert not event._registered["numba:compile"]
exec("def double(x): return 2 * x", scope := {})
assert numba.njit(scope["double"])(2) == 4
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_any_pool_gives_the_same_lists():
    rng = np.random.default_rng(0)
    users, items = (rng.integers(-3, 4, (rows, 4)).astype(np.float32) for rows in (1200, 30))
    expected = np.argsort(-users @ items.T, axis=1, kind="stable")[:, :3]
    for pool in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with pool, dask.config.set(pool=pool):
            assert np.array_equal(gd.recommend(users, items, top=3).item_indices, expected)
            assert gd.recommend(users, items, top=3, method="cantor", cantor_depth=30).counts.min() == 3
