"""Publication on an object store: in memory and, in the slow tier, on a real S3 server."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import dask
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import gum_dask as gd
from gum_dask.errors import InputError
from gum_dask.io import locks
from gum_dask.io.folder import Folder
from gum_dask.io.locks import exclusive
from gum_dask.io.publish import clear_up, open_result, publish
from tests.jobs.processes import ROOT, running


@pytest.fixture(autouse=True)
def short_lease():
    with dask.config.set({"gum-dask.lease": "1s"}):
        yield


def write(out, job, pause=0):
    """Whether this call wrote the result."""
    with publish(out, job=job) as folder:
        if not folder.already_done:
            time.sleep(pause)
            folder.write_text("rows/0", str(job))
        return not folder.already_done


def test_a_finished_result_is_never_replaced(store):
    assert write(f"{store}/out/", {"k": (1, 2)})
    assert not write(f"{store}/out", {"k": (1, 2)})
    with pytest.raises(InputError, match="another job"):
        write(f"{store}/out", {"k": 3})
    assert list(open_result(f"{store}/out", "result").sizes()) == ["_SUCCESS", "rows/0"]


def test_a_changed_file_of_weights_makes_another_job(store, tmp_path):
    def summarize(weight):
        (tmp_path / "weights.csv").write_text(f"user,weight\nu015,{weight}\n")
        gd.summarize(ROOT / "examples/ratings.csv", 2, 2, user_weights=tmp_path / "weights.csv").save(f"{store}/out")

    summarize(500)
    summarize(500)
    with pytest.raises(InputError, match="another job"):
        summarize(900)


def test_a_foreign_prefix_is_left_alone_and_a_longer_name_is_another_folder(store):
    folder = Folder.at(f"{store}/out-theirs")
    folder.write_text("notes.txt", "theirs")
    with pytest.raises(InputError, match="did not write"):
        write(f"{store}/out-theirs", {})
    assert write(f"{store}/out", {})
    assert folder.names() == ["notes.txt"]


@pytest.mark.slow
def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(InputError, match="Cannot write s3://absent-bucket/out"):
        write("s3://absent-bucket/out", {})


def test_a_failed_run_is_invisible_and_does_not_hold_up_the_next(store):
    with pytest.raises(RuntimeError), publish(f"{store}/out", job={}) as folder:
        folder.write_text("rows/7", "partial")
        raise RuntimeError
    with pytest.raises(InputError, match="not a finished"):
        open_result(f"{store}/out", "result")
    with dask.config.set({"gum-dask.lease": "1h"}):
        assert write(f"{store}/out", {"another": "job"})
    assert list(folder.sizes()) == ["_SUCCESS", "rows/0"]


@pytest.mark.trust
def test_a_killed_run_is_taken_over_and_its_leftovers_cleared(bucket):
    nap = [sys.executable, ROOT / "tests/cli/napping.py", "nap", f"{bucket}/out", "--seconds", 60]
    with running(*nap, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "napping\n"
    assert Folder.at(f"{bucket}/out").names() == ["_LOCK-1", "slept.txt"]
    assert write(f"{bucket}/out", {"another": "job"})
    assert list(Folder.at(f"{bucket}/out").sizes()) == ["_SUCCESS", "rows/0"]


def test_clearing_up_removes_a_dead_writers_parts_and_nothing_else(store):
    write(f"{store}/finished", {})
    root = Folder.at(store)
    for name in ("finished/_LOCK-1", "unfinished/_LOCK-1", "unfinished/rows/0", "theirs/rows/0"):
        root.write_text(name, "left")
    for name in ("finished", "unfinished", "theirs", "absent"):
        clear_up(f"{store}/{name}")
    assert list(root.sizes()) == ["finished/_SUCCESS", "finished/rows/0", "theirs/rows/0", "unfinished/_LOCK-2"]


def test_of_runs_at_once_only_one_writes_even_for_longer_than_the_lease(store):
    with dask.config.set({"gum-dask.lease": "2s"}), ThreadPoolExecutor(3) as pool:
        wrote = list(pool.map(lambda _: write(f"{store}/out", {}, pause=2.5), range(3)))
    assert sorted(wrote) == [False, False, True]
    assert list(Folder.at(f"{store}/out").sizes()) == ["_SUCCESS", "rows/0"]


def test_a_run_that_lost_its_lease_neither_publishes_nor_deletes(store):
    with pytest.raises(TimeoutError, match="took over"), publish(f"{store}/out", job={}) as folder:
        folder.write_text("_LOCK-2", "the successor")
        folder.write_text("theirs", "the successor's part")
    assert folder.names() == ["_LOCK-1", "_LOCK-2", "theirs"]


def test_a_lock_that_is_used_again_admits_one_at_a_time_and_stays_one_object(store):
    folder, inside = Folder.at(f"{store}/runs"), threading.Lock()

    def alone(_):
        with exclusive(folder):
            if entered := inside.acquire(blocking=False):
                time.sleep(0.05)
                inside.release()
            return entered

    with dask.config.set({"gum-dask.lease": "3s"}), ThreadPoolExecutor(3) as pool:
        assert all(pool.map(alone, range(6)))
    assert len(folder.names()) == 1


@pytest.mark.parametrize(("status", "code"), [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
@pytest.mark.parametrize("times", [2, 1000])
def test_a_refused_lock_is_tried_again_but_not_for_ever(store, status, code, times, monkeypatch):
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    files, refusals = Folder.at(store).fs, iter(range(times))
    pipe_file = files.pipe_file

    def contested(*arguments, **options):
        if options.get("mode") == "create" and next(refusals, None) is not None:
            answer = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
            raise translate_boto_error(ClientError(answer, "PutObject"))
        return pipe_file(*arguments, **options)

    monkeypatch.setattr(files, "pipe_file", contested)
    monkeypatch.setattr(locks, "MAX_ATTEMPTS", 5)
    with pytest.raises(TimeoutError, match="conditional writes") if times > 5 else nullcontext():
        assert write(f"{store}/out", {})


@pytest.mark.slow
def test_a_delta_table_on_s3_is_read_whole_and_by_a_glob(bucket, tmp_path):
    rows = pd.DataFrame({"user": list("abcd"), "item": "tea", "country": ["United Kingdom", "FR"] * 2})
    write_deltalake(tmp_path, rows, partition_by="country")
    DeltaTable(tmp_path).delete("user = 'b'")
    Folder.at(bucket).fs.put(f"{tmp_path}/", f"{bucket}/table", recursive=True)
    for source in (f"{bucket}/table", f"{bucket}/table/*/*.parquet"):
        assert sorted(gd.read_matrix(source).user_ids) == ["a", "c", "d"]
