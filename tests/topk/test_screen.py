import os
import subprocess
import sys

import numpy as np
import pytest

from gum_dask.topk.basis import padded, rotated
from gum_dask.topk.screen import SHEET, bound_to_reach, count_stages, empty_user_codes, encode_users, item_codes, screen
from tests.conftest import ROOT

N_USERS = 16


def passing(users, items, margin):
    """For each stage, user and item: whether it passes when it has to reach its own score plus `margin`."""
    basis, n_stages = padded(np.eye(users.shape[1])), count_stages(users.shape[1])
    user_directions, (directions, lengths) = rotated(users, basis)[0], rotated(items, basis)
    rows = np.argsort(-lengths).astype(np.int32)
    reach = (lengths[rows] / lengths.max()).astype(np.float32)
    (sheet,), (scale,) = item_codes(directions, rows, reach, n_stages)
    coded = empty_user_codes(N_USERS, basis.shape[1], n_stages)
    encode_users(user_directions, np.arange(N_USERS, dtype=np.uint32), coded)
    scores = user_directions.astype(float) @ (directions[rows] * reach[:, None]).T
    stages = sorted({0, n_stages // 2, n_stages - 1})
    passes = np.empty((len(stages), N_USERS, SHEET), bool)
    for at, user, lane in np.ndindex(passes.shape):
        least = bound_to_reach(coded, user, stages[at], (scores[user, lane] + margin) * scale, scale)
        passes[at, user, lane] = screen(sheet, coded, user, stages[at], np.int16(least))[lane // 64] >> lane % 64 & 1
    return passes


@pytest.mark.parametrize("rank", [13, 16, 64, 640])
@pytest.mark.parametrize("fading", [1, 0.5])
def test_an_item_that_reaches_the_floor_always_passes(rank, fading):
    rng = np.random.default_rng(rank)
    # Parallel vectors have the largest products, and those of equal columns round all in one direction.
    users = np.r_[rng.standard_normal((N_USERS - 2, rank)), np.ones((1, rank)), np.eye(1, rank)]
    users *= fading ** np.arange(rank)
    units = users / np.linalg.norm(users, axis=1, keepdims=True)
    others = rng.uniform(-1, 1, (SHEET - 2 * N_USERS - 1, rank)) / np.sqrt(rank)
    assert passing(users, np.r_[units, -units, others, np.zeros((1, rank))], margin=0).all()


def test_the_last_stage_rules_out_an_item_that_is_short_by_a_little():
    rng = np.random.default_rng(0)
    assert not passing(rng.standard_normal((N_USERS, 32)), rng.standard_normal((SHEET, 32)), margin=0.05)[-1].any()


PORTABLE = """
import numba, numpy as np
from gum_dask.compiled.lanes import copy_where, load, store
from gum_dask.compiled.instructions import add_byte_products

@numba.njit
def both(total, unsigned, signed, values, bits, kept):
    store(total, 0, add_byte_products(load(total, 0), load(unsigned, 0), load(signed, 0)))
    return copy_where(values, 0, bits, kept, 0)

rng = np.random.default_rng(0)
for _ in range(200):
    unsigned, signed = rng.integers(0, 256, 32, np.uint8), rng.integers(-64, 65, 32, np.int8)
    total = rng.integers(-(2**15), 2**15, 16, np.int16)
    expected = (total + (unsigned.astype(int) * signed).reshape(16, 2).sum(axis=1)).astype(np.int16)
    values, mask, kept = rng.random(16, np.float32), rng.random(16) < 0.5, np.zeros(16, np.float32)
    count = both(total, unsigned.view(np.int16), signed.view(np.int16), values, mask @ 2 ** np.arange(16), kept)
    assert np.array_equal(total, expected) and np.array_equal(kept[:count], values[mask])
"""


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this", "generic"])
def test_the_special_instructions_and_their_portable_forms(processor):
    subprocess.run([sys.executable, "-c", PORTABLE], env=os.environ | processor, cwd=ROOT, check=True)
