"""Publication on a real S3 server."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

import gum_dask as gd
from gum_dask.errors import InputError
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


def test_a_finished_result_is_never_replaced(bucket):
    assert write(f"{bucket}/out/", {"k": (1, 2)})
    assert not write(f"{bucket}/out", {"k": (1, 2)})
    with pytest.raises(InputError, match="another job"):
        write(f"{bucket}/out", {"k": 3})
    assert list(open_result(f"{bucket}/out", "result").sizes()) == ["_SUCCESS", "rows/0"]


def test_a_changed_file_of_weights_makes_another_job(bucket, tmp_path):
    def summarize(weight):
        (tmp_path / "weights.csv").write_text(f"user,weight\nu015,{weight}\n")
        gd.summarize(ROOT / "examples/ratings.csv", 2, 2, user_weights=tmp_path / "weights.csv").save(f"{bucket}/out")

    summarize(500)
    summarize(500)
    with pytest.raises(InputError, match="another job"):
        summarize(900)


def test_a_foreign_prefix_is_left_alone_and_a_longer_name_is_another_folder(bucket):
    folder = Folder.at(f"{bucket}/out-theirs")
    folder.write_text("notes.txt", "theirs")
    with pytest.raises(InputError, match="did not write"):
        write(f"{bucket}/out-theirs", {})
    assert write(f"{bucket}/out", {})
    assert folder.names() == ["notes.txt"]


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(InputError, match="Cannot write s3://absent-bucket/out"):
        write("s3://absent-bucket/out", {})


def test_a_failed_run_is_invisible_and_does_not_hold_up_the_next(bucket):
    with pytest.raises(RuntimeError), publish(f"{bucket}/out", job={}) as folder:
        folder.write_text("rows/7", "partial")
        raise RuntimeError
    with pytest.raises(InputError, match="not a finished"):
        open_result(f"{bucket}/out", "result")
    with dask.config.set({"gum-dask.lease": "1h"}):
        assert write(f"{bucket}/out", {"another": "job"})
    assert list(folder.sizes()) == ["_SUCCESS", "rows/0"]


def test_a_killed_run_is_taken_over_and_its_leftovers_cleared(bucket):
    nap = [sys.executable, ROOT / "tests/cli/napping.py", "nap", f"{bucket}/out", "--seconds", 60]
    with running(*nap, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "napping\n"
    assert Folder.at(f"{bucket}/out").names() == ["_LOCK-1", "slept.txt"]
    assert write(f"{bucket}/out", {"another": "job"})
    assert list(Folder.at(f"{bucket}/out").sizes()) == ["_SUCCESS", "rows/0"]


def test_clearing_up_removes_a_dead_writers_parts_and_nothing_else(bucket):
    write(f"{bucket}/finished", {})
    root = Folder.at(bucket)
    for name in ("finished/_LOCK-1", "unfinished/_LOCK-1", "unfinished/rows/0", "theirs/rows/0"):
        root.write_text(name, "left")
    for name in ("finished", "unfinished", "theirs", "absent"):
        clear_up(f"{bucket}/{name}")
    assert list(root.sizes()) == ["finished/_SUCCESS", "finished/rows/0", "theirs/rows/0", "unfinished/_LOCK-2"]


def test_of_runs_at_once_only_one_writes_even_for_longer_than_the_lease(bucket):
    with dask.config.set({"gum-dask.lease": "2s"}), ThreadPoolExecutor(3) as pool:
        wrote = list(pool.map(lambda _: write(f"{bucket}/out", {}, pause=2.5), range(3)))
    assert sorted(wrote) == [False, False, True]
    assert list(Folder.at(f"{bucket}/out").sizes()) == ["_SUCCESS", "rows/0"]


def test_a_run_that_lost_its_lease_neither_publishes_nor_deletes(bucket):
    with pytest.raises(TimeoutError, match="took over"), publish(f"{bucket}/out", job={}) as folder:
        folder.write_text("_LOCK-2", "the successor")
        folder.write_text("theirs", "the successor's part")
    assert folder.names() == ["_LOCK-1", "_LOCK-2", "theirs"]


def test_a_lock_that_is_used_again_admits_one_at_a_time_and_stays_one_object(bucket):
    folder, inside = Folder.at(f"{bucket}/runs"), threading.Lock()

    def alone(_):
        with exclusive(folder):
            if entered := inside.acquire(blocking=False):
                time.sleep(0.05)
                inside.release()
            return entered

    with dask.config.set({"gum-dask.lease": "3s"}), ThreadPoolExecutor(3) as pool:
        assert all(pool.map(alone, range(6)))
    assert len(folder.names()) == 1
