"""What the tests of the readers share: a matrix as a plain dict, and limits that tiny files pass."""

import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.io.tables import chunks, opening, table
from gum_dask.matrix import block, runs, shuffle
from gum_dask.matrix.ids import codes
from gum_dask.spelling import spelling_flags


def cells(matrix):
    """Every stored value, by its user's and its item's id."""
    values = sparse.vstack([part.values for part in matrix.blocks.compute()]).tocoo()
    users, items = np.asarray(matrix.user_ids).tolist(), matrix.item_ids.tolist()
    found = {(users[row], items[at]): value for row, at, value in zip(*values.coords, values.data, strict=True)}
    assert len(found) == values.nnz == matrix.nnz
    return found


def text_cells(matrix):
    return {(str(user), str(item)): value for (user, item), value in cells(matrix).items()}


def as_blocks(matrix):
    """All that a method can see of a matrix, so that equal ones give equal answers."""
    return matrix.item_ids.tolist(), [
        (
            part.user_ids.to_pylist(),
            part.values.indptr.tolist(),
            part.values.indices.tolist(),
            part.values.data.tolist(),
        )
        for part in matrix.blocks.compute()
    ]


def save(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, name="data.csv", **options):
    return cells(gd.read_matrix(save(folder, content, name), **options))


def refusal(source, **options):
    """The message, as the command would print it."""
    with spelling_flags():
        with pytest.raises(gd.InputError) as caught:
            gd.read_matrix(source, **options)
        return str(caught.value)


def act_large(monkeypatch):
    """Send a few hundred rows the way of millions: through kernels, in many chunks, parts, runs and blocks."""
    monkeypatch.setattr(opening, "MIN_COMPILED_BYTES", 0)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 300)
    monkeypatch.setattr(table, "PART_BYTES", 1500)
    monkeypatch.setattr(codes, "MIN_COMPILED", 4)
    monkeypatch.setattr(runs, "GROUP_VALUES", 20)
    monkeypatch.setattr(shuffle, "RUN_ENTRIES", 50)
    monkeypatch.setattr(shuffle, "SAMPLED_USERS", 16)
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)


def ratings(seed=0, user="{}", item="{}", n_rows=400):
    """Distinct pairs in no order, as (user, item, value), with zeros, ties and negative values."""
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(70 * 15)[:n_rows].tolist()
    values = rng.choice([0, 1, 1, 4.5, -2.25, 0.1, 12], n_rows).tolist()
    return [(user.format(pair // 15), item.format(pair % 15), value) for pair, value in zip(pairs, values, strict=True)]


def as_csv(rows, header="user,item,rating", separator=","):
    return "".join(f"{line}\n" for line in [header, *(separator.join(map(str, row)) for row in rows)] if line)


def by_pair(rows):
    return {(user, item): value for user, item, value in rows}
