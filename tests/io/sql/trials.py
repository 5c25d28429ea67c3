"""Faults while a table is replaced: `python -m tests.io.sql.trials [COUNT] [MAKE...]`. A trial that fails raises."""

import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import adbc_driver_manager
import numpy as np

import gum_dask as gd
from tests.databases import MAKES, fetch, new_database, postgres_server, run_sql
from tests.jobs.processes import COMMAND, eventually, running

TRIALS = ("kill", "lost-connection", "two-writers")
N_USERS = 200_000
# Each result has its own number of users and its own utility for each, so a mixture shows.
WHOLE = {(N_USERS + value, value, value) for value in (1, 2, 3)}


def seen(database):
    query = "select count(*) as n, min(utility) as low, max(utility) as high from mailing"
    return tuple(fetch(database, query).to_pylist()[0].values())


def writer(database, folder, value):
    shutil.rmtree(folder / f"out{value}", ignore_errors=True)
    options = ["-k", 1, "-l", 1, "--method", "top-l", "--out", folder / f"out{value}"]
    return running(
        *COMMAND, "summarize", folder / f"{value}.npy", *options, "--out-table", "mailing", "--out-database", database
    )


def is_staged(folder):
    return any((each / "_SUCCESS").exists() for each in folder.glob("*out2*/"))


def watch(database, ended, views):
    while not ended.wait(0.02):
        with suppress(adbc_driver_manager.Error, OSError):  # a file may be locked, and our connection cut too
            views.add(seen(database))


def trial(fault, database, folder, count):
    rng = random.Random(0)
    for value in (1, 2, 3):
        np.save(folder / f"{value}.npy", np.full((N_USERS + value, 1), value, np.float32))
    old = gd.summarize(folder / "1.npy", 1, 1, method="top-l")
    for _ in range(count):
        started = time.monotonic()
        old.save(folder / "old", out_table="mailing", out_database=database)
        seconds, views, ended = time.monotonic() - started, set(), threading.Event()
        reader = threading.Thread(target=watch, args=(database, ended, views))
        with ExitStack() as stack:
            reader.start()
            stack.callback(reader.join)
            stack.callback(ended.set)
            first = stack.enter_context(writer(database, folder, 2))
            if fault == "two-writers":
                second = stack.enter_context(writer(database, folder, 3))
                assert (first.wait(120), second.wait(120)) == (0, 0)
            else:
                eventually(lambda: is_staged(folder), pause=0.002)  # the table comes next
                time.sleep(rng.uniform(0, seconds))
                if fault == "kill":
                    first.kill()
                else:
                    others = "pid != pg_backend_pid() and datname = current_database()"
                    run_sql(database, f"select pg_terminate_backend(pid) from pg_stat_activity where {others}")
                assert first.wait(120) in (0, 1, -9)
        last = seen(database)
        assert views | {last} <= WHOLE and (first.returncode or last[1] > 1)
        is_sent = (folder / "out2").exists() and not (folder / "out2/_UNSENT").exists()
        assert last[1] > 1 or not is_sent
        yield "the old rows" if last[1] == 1 else "the new rows"


if __name__ == "__main__":
    with postgres_server() as server:
        for make in sys.argv[2:] or MAKES:
            for fault in TRIALS if make == "postgresql" else ("kill", "two-writers"):
                with tempfile.TemporaryDirectory() as scratch:
                    database = new_database(make, Path(scratch), server)
                    outcomes = Counter(trial(fault, database, Path(scratch), int([*sys.argv[1:], 20][0])))
                print(f"{make}, {fault}: {dict(outcomes)}", flush=True)
