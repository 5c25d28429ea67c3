import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gum_dask.matrix.ids import codes
from gum_dask.matrix.ids.order import encode, hash_ids, rank_of

EDGES = [2**63 - 1, -(2**63), 2**53, 2**53 + 1]
NUMBERS = st.integers(-3, 12) | st.sampled_from(EDGES)
TEXTS = st.one_of(
    NUMBERS.map(str),
    st.text("07-é\0", max_size=3),
    st.text("ab", max_size=3).map("a long shared start ".__add__),
    st.sampled_from([str(2**63), str(-(2**63) - 1), "9" * 19, "1" * 20, "٧"]),
)
PARTS = st.lists(st.lists(st.integers(0, 9)) | st.lists(NUMBERS) | st.lists(TEXTS), min_size=1, max_size=3)


def plain_order(text):
    digits = text.removeprefix("-")
    is_number = digits.isascii() and digits.isdigit() and len(digits) < 20 and -(2**63) <= int(text) < 2**63
    return (0, int(text), text) if is_number else (1, 0, text.encode())


@pytest.mark.parametrize("least_compiled", [1, 10**6])
@given(PARTS)
def test_codes_are_positions_among_the_sorted_ids(least_compiled, parts):
    texts = [str(one) for part in parts for one in part]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codes, "MIN_COMPILED", least_compiled)
        distinct, positions = encode([pa.array(part) for part in parts])
    expected = sorted(set(texts), key=plain_order)
    assert list(map(str, distinct.to_pylist())) == expected
    assert positions.tolist() == [expected.index(text) for text in texts] == [rank_of(text, distinct) for text in texts]


def test_texts_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(codes, "MIN_COMPILED", 1)
    monkeypatch.setattr(codes, "hash_texts", lambda texts: np.zeros(len(texts), np.uint64))
    for ids in (["ab", "ac", "ab"], ["a", "ab", "a"]):
        assert encode([pa.array(ids)])[1].tolist() == [0, 1, 0]


def test_an_id_has_one_hash_as_integer_and_as_text():
    numbers = [0, 7, -7, *EDGES]
    hashes = hash_ids(pa.array(["ann", *map(str, numbers), "bob"]))
    assert hashes[1:-1].tolist() == hash_ids(pa.array(numbers)).tolist()
    assert len(set(hashes)) == len(hashes)
