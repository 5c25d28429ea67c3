"""A store that grows is the store of all its rows, and loses none of them."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gum_dask as gd
from gum_dask.io.files import File
from gum_dask.matrix import block, runs

START = pd.Timestamp("2026-01-01")


def night(number, seed=0, n=300, has_text_ids=False):
    """Some rows are late, pairs repeat, and each night brings new users and items."""
    rng = np.random.default_rng([seed, number])
    rows = pd.DataFrame({"user": rng.integers(0, 40 + 10 * number, n), "item": rng.integers(0, 12 + number, n)})
    days = np.where(rng.random(n) < 0.1, rng.integers(0, number + 1, n), number)
    rows = rows.assign(
        date=START + pd.to_timedelta(days * 86_400 + rng.integers(0, 86_400, n), "s"), quantity=rng.integers(-1, 4, n)
    )
    if has_text_ids:
        rows = rows.assign(
            **{side: rows[side].map(lambda id: f"x{id}" if id % 3 else str(id)) for side in ("user", "item")}
        )
    return rows


def write(rows, path):
    rows.to_parquet(path, index=False) if path.suffix == ".parquet" else rows.to_csv(path, index=False)


def content(matrix):
    parts = matrix.blocks.compute() + (matrix.events.blocks.compute() if matrix.events else [])
    arrays = [[each.values.indptr, each.values.indices, each.values.data, getattr(each, "times", [])] for each in parts]
    ids = [list(matrix.user_ids), matrix.item_ids.tolist()]
    return (
        ids,
        matrix.block_rows,
        [[list(array) for array in own] for own in arrays],
        matrix.events and matrix.events.dates,
    )


OPTIONS = [
    {"duplicates": "sum"},
    {"duplicates": "last", "where": "quantity>0"},
    {"duplicates": "mean", "top_items": 8, "transform": "binary"},
    {"duplicates": "sum", "half_life": "2d", "merge_items": {"1": "a", "2": "a"}},
    {"duplicates": "max", "drop_column": "date"},
]


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
@pytest.mark.parametrize(("seed", "suffix"), [(0, "csv"), (1, "parquet")])
def test_a_grown_store_is_that_of_all_its_rows(seed, suffix, options, tmp_path, monkeypatch):
    is_dated = "drop_column" not in options
    if is_dated:  # else the blocks are cut after the repeats are combined
        monkeypatch.setattr(block, "ONE_BLOCK_WORK", 700)
    files, store = str(tmp_path / f"*.{suffix}"), tmp_path / "store"
    for number in (0, 1, 3, 2, 4, 5):  # one file comes late
        write(night(number, seed, has_text_ids=number > 3), tmp_path / f"{number}.{suffix}")
        window = {"since": START + pd.Timedelta(days=number - 3)} if is_dated and number > 3 else {}
        if number != 1:  # and one night is missed
            grown = gd.ingest([store, files], store, **(options if number == 0 else {}), **window)
            assert content(grown) == content(gd.ingest(files, tmp_path / "whole", **options, **window))


def test_rows_past_until_are_taken_on_a_later_night(tmp_path, on_cluster):
    write(pd.concat(map(night, range(4))), log := tmp_path / "log.csv")
    for day in ("2026-01-02", "2026-01-04", "2026-01-09", "2026-01-10"):
        with on_cluster():
            grown = gd.ingest([tmp_path / "store", log], tmp_path / "store", until=day, duplicates="sum")
        assert content(grown) == content(gd.read_matrix(log, until=day, duplicates="sum"))


@pytest.fixture
def grown(tmp_path):
    """A store that is the only copy of the first night."""
    for number in range(2):
        write(night(number), tmp_path / f"{number}.csv")
        gd.ingest([tmp_path / "store", tmp_path / f"{number}.csv"], tmp_path / "store", duplicates="sum")
    (tmp_path / "0.csv").unlink()
    return tmp_path / "store"


def test_held_files_are_not_read_again_even_if_touched_or_moved(grown, tmp_path, monkeypatch):
    before = content(gd.read_matrix(grown))
    with monkeypatch.context() as patch:
        patch.setattr(File, "open_raw", None)
        assert content(gd.ingest([grown, tmp_path / "1.csv"], grown)) == before
    os.utime(tmp_path / "1.csv", (0, 0))
    assert content(gd.ingest([grown, tmp_path / "1.csv"], grown)) == before
    assert content(gd.ingest([grown, (tmp_path / "1.csv").rename(tmp_path / "moved.csv")], grown)) == before


def test_a_table_is_added_once(grown):
    assert gd.ingest([grown, night(2)], grown).events.extent.n_events == 900
    with pytest.raises(gd.InputError, match="count twice"):
        gd.ingest([grown, pd.concat([night(2), night(3)])], grown)


def test_nothing_loses_or_doubles_its_rows(grown, tmp_path):
    before = content(gd.read_matrix(grown))
    (tmp_path / "copy.csv").write_bytes((tmp_path / "1.csv").read_bytes())
    for source, options, message in [
        (tmp_path / "1.csv", {"duplicates": "sum"}, "holds rows that these inputs lack"),
        ([grown, tmp_path / "1.csv", tmp_path / "copy.csv"], {}, "same content"),
        ([grown, night(2)], {"until": "2026-01-02"}, "would drop rows"),
        ([grown, night(2).rename(columns={"quantity": "rating"})], {}, "values are"),
        ([grown, night(2).drop(columns="date")], {}, "date"),
        ([grown, grown], {}, "second store"),
    ]:
        with pytest.raises(gd.InputError, match=message):
            gd.ingest(source, grown, **options)
    write(night(1, n=301), tmp_path / "1.csv")
    with pytest.raises(gd.InputError, match="has changed since"):
        gd.ingest([grown, tmp_path / "1.csv"], grown)
    assert content(gd.read_matrix(grown)) == before


def test_a_store_of_the_last_release_grows(tmp_path):
    old = gd.read_matrix("tests/samples/store-2")
    rows = pd.DataFrame([["new", "new", "2030-01-01", 1]], columns=["user", "item", "date", "quantity"])
    assert (
        gd.ingest(["tests/samples/store-2", rows], tmp_path / "store").events.extent.n_events
        == old.events.extent.n_events + 1
    )


def kill_while_writing(arguments, has_started_writing, delay):
    program = "from gum_dask.cli.main import main; main()"
    process = subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], stderr=subprocess.DEVNULL)
    while process.poll() is None and not has_started_writing():
        time.sleep(0.002)
    time.sleep(delay)
    process.send_signal(signal.SIGKILL)
    process.wait()


@pytest.mark.parametrize(
    "trial", [pytest.param(at, marks=pytest.mark.trust if at < 2 else pytest.mark.slow) for at in range(20)]
)
def test_it_is_whole_after_a_kill(grown, tmp_path, trial):
    write(night(2, n=100_000), tmp_path / "2.parquet")
    kill_while_writing(
        ["ingest", grown, tmp_path / "2.parquet", "--out", grown],
        lambda: len(list(tmp_path.glob("*store*"))) > 1,
        trial * 0.002,
    )
    assert sum(len(each.times) for each in gd.read_matrix(grown).events.blocks.compute()) in (600, 100_600)
    assert gd.ingest([grown, tmp_path / "2.parquet"], grown).events.extent.n_events == 100_600


def test_dates_skip_the_partitions_and_the_row_groups_that_they_rule_out(tmp_path):
    log, dates = pd.concat(map(night, range(6))).sort_values("date"), {"since": "2026-01-03", "until": "2026-01-05"}
    daily = log.assign(date=log.date.dt.strftime("%Y-%m-%d"))
    daily.to_parquet(tmp_path / "parts", partition_cols=["date"], index=False)
    next((tmp_path / "parts/date=2026-01-02").iterdir()).write_bytes(b"PAR1, but damaged")
    assert content(gd.read_matrix(tmp_path / "parts", duplicates="sum", **dates)) == content(
        gd.read_matrix(daily, duplicates="sum", **dates)
    )
    log = pd.concat([log] * 30).sort_values("date")
    spoilt = log.assign(user=log.user.mask(np.arange(len(log)) == 53_000))  # a missing id stops any job that reads it
    spoilt.astype({"user": "Int64"}).to_parquet(tmp_path / "log.parquet", row_group_size=3000, index=False)
    found, right = (gd.read_matrix(each, duplicates="sum", **dates) for each in (tmp_path / "log.parquet", log))
    assert (content(found), found.dropped) == (content(right), right.dropped)


@pytest.mark.parametrize("n_late", [0, 50, 5000])
def test_ordered_runs_merge_as_any_others_do(n_late):
    rng = np.random.default_rng(n_late)

    def run(size, n_users):
        users, items = np.divmod(np.sort(rng.integers(n_users * 30, size=size)), 30)
        entries = runs.Entries(pa.array(users), pa.array(items), rng.random(size), times=rng.integers(2**62, size=size))
        found, ids = runs.sort_run([entries])
        return found.cut(None, None, ids.to_numpy().astype(np.int32))

    parts = [run(9000, 400), run(n_late, 500)][: 1 + bool(n_late)]
    (users, found, times), (right_users, right, right_times) = (
        merge(parts, 30) for merge in (runs.merge_ordered_runs, runs.merge_dated_runs)
    )
    assert users.equals(right_users) and np.array_equal(times, right_times)
    assert all(np.array_equal(getattr(found, name), getattr(right, name)) for name in ("indptr", "indices", "data"))


def test_an_undated_table_is_not_added_twice(tmp_path):
    first, second = (pd.DataFrame({"user": range(at, at + 9), "item": "tea"}) for at in (0, 7))
    gd.ingest(first, store := tmp_path / "store")
    gd.ingest([store, second], store)
    for table in (second, pd.concat([first, second, second.assign(item="jam")])):
        with pytest.raises(gd.InputError, match="would count twice"):
            gd.ingest([store, table], store)


def test_a_file_that_goes_before_its_last_rows_were_taken_is_missed_once(tmp_path):
    store, files = tmp_path / "store", [tmp_path / f"{name}.csv" for name in "abc"]
    for file, nights in zip(files, ([0, 1], [2], [3]), strict=True):
        write(pd.concat(map(night, nights)), file)
    gd.ingest(files[0], store, until="2026-01-02", duplicates="sum", transform="abs")
    assert "a.csv only up to 2026-01-02" in gd.ingest([store, files[1]], store).warnings[0]
    assert gd.ingest([store, files[2]], store).warnings == []
    assert gd.ingest([store, files[0]], store).events.extent.n_events == 1200
