import bz2
import gzip
import io
import lzma
import pickle
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pandas as pd
import pyarrow as pa
import pytest

import gum_dask as gd
from tests.reading import as_csv, by_pair, cells, ratings, read, refusal, save

ROWS = ratings()
TEXT = as_csv(ROWS).encode()


def zipped(content, names=("ratings.csv", "__MACOSX/._ratings.csv", "README.txt")):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return packed.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compression_is_undone_and_a_truncated_archive_refused(tmp_path, suffix):
    packed = PACKERS[suffix](TEXT)
    assert read(tmp_path, packed, f"a.csv.{suffix}") == read(tmp_path, packed, "nameless") == by_pair(ROWS)
    for kept in (len(packed) // 2, len(packed) - 3):
        assert "truncated or damaged" in refusal(save(tmp_path, packed[:kept], f"a.csv.{suffix}"), skip_bad_lines=True)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst"])
def test_archives_joined_with_cat_are_read_whole(tmp_path, suffix):
    assert read(tmp_path, PACKERS[suffix](TEXT[:999]) + PACKERS[suffix](TEXT[999:])) == by_pair(ROWS)


def test_a_zip_must_hold_one_data_file(tmp_path):
    assert "holds 2 data files" in refusal(save(tmp_path, zipped(TEXT, ["a.csv", "b.csv"])))


def test_a_compressed_parquet_file_is_read(tmp_path):
    content = pd.DataFrame(ROWS, columns=["user", "item", "rating"]).to_parquet()
    assert read(tmp_path, gzip.compress(content)) == read(tmp_path, zipped(content)) == by_pair(ROWS)


def test_a_folder_a_glob_and_a_list_are_one_table(tmp_path):
    paths = [
        save(tmp_path, as_csv(ROWS[:100]), "part-0.csv"),
        save(tmp_path, as_csv([row[::-1] for row in ROWS[100:200]], "Rating;Item;User", ";"), "part-1.csv"),
        save(tmp_path, gzip.compress(as_csv(ROWS[200:], None).encode()), "part-2.csv.gz"),
        save(tmp_path, "user,item,rating\n", "part-3.csv"),
    ]
    for litter in ("_SUCCESS", ".part-0.csv.crc", "README.md", "_temporary/part-9.csv"):
        save(tmp_path, "not data", litter)
    for source in (tmp_path, f"{tmp_path}/part-*", paths):
        assert cells(gd.read_matrix(source)) == by_pair(ROWS)


def test_files_whose_columns_disagree_are_refused(tmp_path):
    first, second = save(tmp_path, TEXT, "a.csv"), save(tmp_path, "user,item,price\n1,2,3\n", "b.csv")
    assert f"{first} has 'user', 'item', 'rating', but {second} has 'user', 'item', 'price'" in refusal(tmp_path)


def test_inputs_that_name_nothing_or_one_file_twice(tmp_path):
    assert "holds no data files" in refusal(tmp_path)
    assert "There is no file" in refusal(tmp_path / "absent.csv")
    assert "No file matches" in refusal(tmp_path / "*.csv")
    path = save(tmp_path, TEXT, "a[1].csv")
    assert "twice" in refusal([path, tmp_path])


def test_a_pickle_is_never_loaded(tmp_path):
    assert "is a pickle" in refusal(save(tmp_path, pickle.dumps(ROWS)))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT))))
    assert cells(gd.read_matrix("-")) == by_pair(ROWS)


def test_an_fsspec_url(tmp_path):
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/a.csv", TEXT)
    assert cells(gd.read_matrix(f"memory://{tmp_path.name}/*.csv")) == by_pair(ROWS)
    archive = save(tmp_path, zipped(TEXT, ["a.csv", "b.csv"]), "two.zip")
    assert cells(gd.read_matrix(f"zip://b.csv::{archive}")) == by_pair(ROWS)


def test_a_web_server_without_ranges(tmp_path):
    save(tmp_path, gzip.compress(TEXT), "a.csv.gz")
    pd.DataFrame(ROWS, columns=["user", "item", "rating"]).to_parquet(tmp_path / "a.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            for name in ("a.csv.gz", "a.parquet"):
                matrix = gd.read_matrix(f"{address}/{name}?token=secret")
                assert cells(matrix) == by_pair(ROWS)
                assert "secret" not in str(matrix.source)
            assert refusal(f"{address}/absent.csv").startswith("There is no file")
        finally:
            server.shutdown()
