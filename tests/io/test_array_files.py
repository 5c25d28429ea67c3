import gzip
import io

import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.io import array_files
from tests.reading import cells, read, refusal, save

ARRAY = np.array([[1, 0, -2], [0, 3, 4]])
EXPECTED = {at: value for at, value in np.ndenumerate(ARRAY) if value}
BANNER = "%%MatrixMarket matrix coordinate integer general\n"
MARKET = BANNER + "% a comment\n2 3 4\n1 1 1\n1 3 -2\n2 2 3\n2 3 4\n"


def written(write, array):
    content = io.BytesIO()
    write(content, array)
    return content.getvalue()


FILES = {
    "npy": written(np.save, ARRAY),
    "Fortran order, big-endian": written(np.save, np.asfortranarray(ARRAY.astype(">f4"))),
    "gzipped npy": gzip.compress(written(np.save, ARRAY)),
    "dense npz": written(np.savez_compressed, ARRAY),
    **{form: written(sparse.save_npz, sparse.coo_array(ARRAY).asformat(form)) for form in ("csr", "csc", "coo")},
    "Matrix Market": MARKET.encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_is_read_and_refused_when_cut_short(tmp_path, name):
    assert read(tmp_path, FILES[name], "matrix") == EXPECTED
    assert read(tmp_path, FILES[name], "matrix", transpose=True) == {at[::-1]: value for at, value in EXPECTED.items()}
    path = save(tmp_path, FILES[name][:-12], "matrix")
    assert refusal(path).startswith(str(path))


def test_a_large_npy_file_is_read_block_by_block(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "MAX_WHOLE_BYTES", 0)
    monkeypatch.setattr(array_files, "MAX_BLOCK_WORK", 3)
    matrix = gd.read_matrix(save(tmp_path, FILES["npy"]))
    assert (matrix.block_rows, cells(matrix)) == ((1, 1), EXPECTED)


@pytest.mark.parametrize("write", [np.save, np.savez])
def test_objects_are_never_unpickled(tmp_path, write):
    assert "pickled objects" in refusal(save(tmp_path, written(write, ARRAY.astype(object))))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (BANNER + "3000000000 5 1\n1 1 1\n", "claims the shape 3,000,000,000 × 5"),
        (BANNER + "5000 5000 9000000000\n1 1 1\n", "its header claims at least"),
        (FILES["npy"].replace(b"(2, 3), }" + b" " * 10, b"(200000, 300000), }"), "its header claims at least"),
        (BANNER + "2 2 1\n3 1 1\n", "Line 3"),
        (BANNER + "2 2 1\n1 1 1.5\n", "line 3: '1 1 1.5'"),
        (BANNER.replace("integer", "real") + "% é, a comment\n2 2 1\n1 1 1,5\n", "line 4: '1 1 1,5'"),
        (BANNER + "2 2 2\n1 1 1\n1 1 2\n", "--duplicates"),
        (written(np.save, np.ones(3)), "must be users × items"),
        (written(np.save, np.array([[1, np.inf]])), "row 0, column 1"),
        (written(np.save, np.array([["a"]])), "must hold real numbers"),
    ],
    ids=range(10),
)
def test_bad_matrices_are_refused(tmp_path, content, complaint):
    assert complaint in refusal(save(tmp_path, content))


def test_matrix_market_takes_its_names_from_beside_it_or_from_options(tmp_path):
    genes, barcodes = save(tmp_path, "G1\tOne\nG2\tTwo\n", "a/genes.tsv"), save(tmp_path, "x\ny\nz\n", "a/barcodes.tsv")
    save(tmp_path, MARKET, "a/matrix.mtx")
    expected = {("x", "G1"): 1, ("z", "G1"): -2, ("y", "G2"): 3, ("z", "G2"): 4}
    assert cells(gd.read_matrix(tmp_path / "a", transpose=True)) == expected
    assert read(tmp_path, MARKET, "counts.mtx", transpose=True, user_ids=barcodes, item_ids=genes) == expected
    assert "has 3 ids, but 2 are needed" in refusal(tmp_path / "counts.mtx", user_ids=barcodes)


def test_an_option_for_text_is_refused(tmp_path):
    assert "--separator does not apply" in refusal(save(tmp_path, FILES["npy"]), separator=";")
