import os
import subprocess
import sys

import numpy as np
import pytest

from gum_dask.compiled.lanes import HAS_WIDE_REGISTERS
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
    passes, masks = np.empty((len(stages), N_USERS, SHEET), bool), np.empty((N_USERS, 2), np.int64)
    for at, user, lane in np.ndindex(passes.shape):
        least = bound_to_reach(coded, user, stages[at], (scores[user, lane] + margin) * scale, scale)
        screen(sheet, coded, user, user - 1 if user else 1, stages[at], np.full(N_USERS, least, np.int16), masks)
        passes[at, user, lane] = masks[user, lane // 64] >> lane % 64 & 1
    return passes


@pytest.mark.parametrize("rank", [13, 16, 64, 256, 257, 512, 768, 1030, 3072])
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
from gum_dask.compiled.lanes import copy_where
from gum_dask.compiled.instructions import SPAN, add_byte_products, load_span, mark_reaching

@numba.njit
def both(total, unsigned, signed, least, masks, values, bits, kept):
    mark_reaching(add_byte_products(load_span(total, 0), unsigned[0], load_span(signed, 0)), least, masks, 0)
    return copy_where(values, 0, bits, kept, 0)

rng = np.random.default_rng(0)
for _ in range(200):
    unsigned, signed = np.tile(rng.integers(0, 256, 2, np.uint8), 2), rng.integers(-64, 65, (SPAN, 2), np.int8)
    total, masks = rng.integers(-(2**15), 2**15, SPAN, np.int16), np.zeros(SPAN // 64, np.int64)
    sums = (total + signed @ unsigned[:2].astype(int)).astype(np.int16)
    values, mask, kept = rng.random(16, np.float32), rng.random(16) < 0.5, np.zeros(16, np.float32)
    for least in (sums[7], sums[7] + np.int16(1)):
        codes = unsigned.view(np.int32), signed.view(np.int16)
        count = both(total, *codes, least, masks, values, mask @ 2 ** np.arange(16), kept)
        assert np.array_equal(np.unpackbits(masks.view(np.uint8), bitorder="little"), sums >= least)
    assert np.array_equal(kept[:count], values[mask])
"""
PROCESSORS = {"this": {}, "generic": {"NUMBA_CPU_NAME": "generic"}}
if HAS_WIDE_REGISTERS:
    PROCESSORS["avx2"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_special_instructions_and_their_portable_forms(processor):
    subprocess.run([sys.executable, "-c", PORTABLE], env=os.environ | PROCESSORS[processor], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("processor", sorted(PROCESSORS.keys() - {"this"}))
def test_the_scan_gives_the_true_lists_on_other_processors(processor):
    command = [sys.executable, "-m", "pytest", "-q", "tests/topk/test_scan.py"]
    subprocess.run(command, env=os.environ | PROCESSORS[processor], cwd=ROOT, check=True)


def test_the_readmes_small_jobs_need_no_compiler(tmp_path):
    program = """
import gum_dask as gd, numpy as np
from numba.core import event
users, items = np.random.default_rng(0).random((1000, 16)), np.random.default_rng(1).random((500, 16))
with event.install_recorder("numba:compile") as compiled:
    gd.recommend(users, items, top=10).item_indices
    gd.recommend(items, items, metric="cosine", exclude_self=True).save("similar")
assert not compiled.buffer
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment).returncode == 0
