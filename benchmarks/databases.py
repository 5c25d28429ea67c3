"""PostgreSQL against a detour through CSV: `python -m benchmarks.databases [reading] [writing]`.

The server runs on this machine, with its default settings.
"""

import subprocess
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import gum_dask as gd
from benchmarks.hosts import run
from benchmarks.timing import print_header, print_row, run_tables, timed
from tests.databases import postgres_programs, postgres_server

N_ROWS, N_USERS = 20_000_000, 5_000_000
READING_ROUNDS, WRITING_ROUNDS = 3, 7  # a time for writing is the difference of two, and so less steady


def psql(url: str, *commands: str) -> float:
    arguments = [
        postgres_programs() / "psql",
        url,
        "--quiet",
        "-v",
        "ON_ERROR_STOP=1",
        *(f"--command={each}" for each in commands),
    ]
    return timed(partial(subprocess.run, arguments, check=True))[0]


def reading() -> None:
    with postgres_server() as url, TemporaryDirectory() as scratch:
        folder, direct, detour = Path(scratch), [], []
        psql(
            url,
            "create unlogged table orders as select (random() * 1e6)::int customer, (20000 ^ random())::int sku, "
            "1 + (random() * 3)::int quantity, date '2026-01-01' + random() * interval '112 days' ordered_at "
            f"from generate_series(1, {N_ROWS})",
            "vacuum analyze orders",
        )
        for _ in range(READING_ROUNDS):
            copying = psql(url, f"\\copy orders to '{folder}/log' csv header")
            detour.append(copying + run(folder, ["ingest", "log", "--duplicates", "sum", "--out", "store"])[0])
            direct.append(run(folder, ["ingest", url, "--duplicates", "sum", "--out", "store"]))
    seconds, memory = zip(*direct, strict=True)
    print_header("Rows", "`ingest`, s", "Peak memory, GB", "`COPY` and `ingest`, s", "Ratio")
    ours, theirs = median(seconds), median(detour)
    print_row([f"{N_ROWS:,}", f"{ours:.1f}", f"{max(memory):.2f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])


def writing() -> None:
    """The table's share of `save`, against COPY of the same rows from our CSV files into an empty table."""
    summary = gd.summarize(np.random.default_rng(0).random((N_USERS, 8), np.float32), 4, 4, method="smart")
    ours, theirs = {"new": [], "replaced": []}, []
    with postgres_server() as url, TemporaryDirectory() as scratch:
        summary.save(f"{scratch}/csv", "csv", "wide")
        copies = [f"\\copy loaded from '{part}' csv header" for part in sorted(Path(scratch, "csv/members").iterdir())]
        save = partial(summary.save, f"{scratch}/out", out_layout="wide")
        for _ in range(WRITING_ROUNDS):
            for seconds in ours.values():
                psql(url, "vacuum", "checkpoint")
                seconds.append(timed(partial(save, out_table="mailing", out_database=url))[0] - timed(save)[0])
            psql(url, "create table loaded (like mailing)", "vacuum", "checkpoint")
            theirs.append(psql(url, "begin", *copies, "commit"))
            psql(url, "drop table loaded, mailing")
    print_header("Users", "The table is", "`out_table`, s", "`COPY`, s", "Ratio")
    for kind, seconds in zip(ours, map(median, ours.values()), strict=True):
        print_row([f"{N_USERS:,}", kind, f"{seconds:.1f}", f"{median(theirs):.1f}", f"{seconds / median(theirs):.2f}"])


if __name__ == "__main__":
    run_tables(reading, writing)
