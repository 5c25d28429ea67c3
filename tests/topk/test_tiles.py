import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

from gum_dask.compiled.kernel import kernel
from gum_dask.topk import tiles
from gum_dask.topk.basis import padded, rotated, same_basis
from tests.conftest import ROOT


@kernel
def score_all(strips, units, words, out):
    numbers = np.arange(len(words))
    for strip in range(len(strips)):
        for tile in range(len(words) // 6):
            tiles.score_tile(
                strips[strip], units[strip], words, tiles.six_of(numbers, 6 * tile, len(words)), out[strip, tile]
            )


def case(rank):
    """Coded vectors and their true products. Equal, opposite and one-sided vectors reach the ends of int16 and int8."""
    rng = np.random.default_rng(rank)
    vectors = rng.standard_normal((64, rank)) * (rng.random((64, rank)) < rng.random((64, 1)))
    vectors[:6] = [
        np.ones(rank),
        -np.ones(rank),
        np.eye(rank)[0],
        -np.eye(rank)[-1],
        np.arange(rank) < 2,
        np.zeros(rank),
    ]
    directions = rotated(vectors, padded(same_basis(rank)))[0]
    rows, strips = tiles.Rows.empty(24, rank), tiles.Strips.empty(2, rank)
    tiles.encode_rows(directions[:24], *rows)
    tiles.encode_strips(directions, np.arange(64, dtype=np.int32), *strips)
    left = rows.words.view(np.uint8).astype(int) - 128
    right = np.ascontiguousarray(strips.words[:, 1:].transpose(0, 2, 1)).view(np.int8).astype(int)
    products = np.einsum("ur,sir->sui", left, right).astype(np.float32) * strips.units[:, None]
    return directions, rows, strips, products.reshape(2, 4, 6, 32)


@pytest.mark.parametrize("rank", [1, 3, 17, 128, 1001])
def test_a_tile_holds_the_whole_number_products_and_those_are_near_the_cosines(rank):
    directions, rows, strips, products = case(rank)
    found = np.empty_like(products)
    score_all(*strips, rows.words, found)
    np.testing.assert_array_equal(found, products)
    cosines = np.hstack(found.reshape(2, 24, 32)) * rows.units[:, None]
    errors = (cosines - directions[:24] @ directions.T)[6:, 24:]
    assert errors.std() < 2 * tiles.NOISE


AVX2 = "+avx,+avx2,+fma"
AVX512 = AVX2 + ",+avx512f,+avx512vl"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "instruction"),
    [
        ("+sse2", "portable"),
        (AVX2, "pmaddubsw"),
        (AVX512 + ",+avx512bw,+avx512dq", "pmaddubsw"),
        (AVX512 + ",+avx512bw,+avx512dq,+avx512vnni", "vpdpbusd"),
        (AVX512 + ",+avx512vnni", "vpdpbusd"),  # in narrow registers, as with AVX-VNNI
    ],
)
def test_every_x86_instruction_gives_the_same_products(features, instruction):
    present = binding.get_host_cpu_features()
    if not all(present.get(name[1:]) for name in features.split(",")):
        pytest.skip(f"needs a processor with {features}")
    program = (
        f"from gum_dask.compiled.dot_products import INSTRUCTION; assert INSTRUCTION == {instruction!r}; "
        f"import pytest; raise SystemExit(pytest.main(['-q', {__file__!r}]))"
    )
    target = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", program], env=os.environ | target, cwd=ROOT, check=True)
