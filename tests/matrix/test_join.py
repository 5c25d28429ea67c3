import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.matrix import block
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids import join


@pytest.mark.parametrize("users_per_partition", [7, 1000])
@pytest.mark.parametrize("max_reads", [0, 100])
@pytest.mark.parametrize("seed", range(5))
def test_rows_match_a_lookup_by_id(monkeypatch, seed, max_reads, users_per_partition):
    monkeypatch.setattr(join, "MAX_READS_PER_BLOCK", max_reads)
    monkeypatch.setattr(join, "USERS_PER_PARTITION", users_per_partition)
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 10)
    rng = np.random.default_rng(seed)
    cells = rng.choice([np.nan, np.nan, 0, 1, -2.5], (40, 6))
    ids = rng.permutation(60)[:40]
    wanted = [[str(user) for user in rng.integers(0, 60, size)] + ["007"] for size in (0, 25, 3)]
    positions = np.array([4, -1, 0, 2, -1, 1])

    targets = Blocks.of(map(pa.array, wanted))
    parts, n_matched = join.align_rows(targets, matrix_from_array(cells, ids), positions, 5)

    rows = dict(zip(map(str, ids), cells, strict=True))
    for users, part in zip(wanted, parts.compute(), strict=True):
        assert part.shape == (len(users), 5)
        assert part.has_sorted_indices
        found = part.tocoo()
        assert dict(zip(zip(found.row, found.col, strict=True), found.data, strict=True)) == {
            (row, positions[column]): value
            for row, user in enumerate(users)
            for column, value in enumerate(rows.get(user, []))
            if positions[column] >= 0 and not np.isnan(value)
        }
    assert n_matched == sum(user in rows for users in wanted for user in users)


def test_a_source_without_ids_goes_by_row_number(on_cluster):
    source = matrix_from_array(sparse.csr_array(np.diag([1.0, 2, 3])))
    with on_cluster():
        (part,) = join.align_rows(Blocks.of([pa.array([2, 5, 0])]), source)[0].compute()
    assert part.toarray().tolist() == [[0, 0, 3], [0, 0, 0], [1, 0, 0]]
