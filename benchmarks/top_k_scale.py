"""`gum-dask recommend` from Parquet to Parquet: `python -m benchmarks.top_k_scale [--users N] [RUN...]`.

The factors are `shop-als32`, drawn again with noise: 500,000 items and by default 5 million users, each of whom has
seen 10 items. Memory is the peak resident size of the command and its workers together.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from benchmarks import workloads
from benchmarks.timing import print_header, print_row

N_ITEMS = 500_000
FILE_ROWS = 250_000
SEEN_PER_USER = 10
CLUSTER = ["--cluster", str(Path(__file__).parents[1] / "cluster_configs" / "local.yaml")]
CANTOR, SEEN = ["--method", "cantor"], ["--exclude-pairs", "seen"]
MARKETS = ["--user-markets", "user-markets.parquet", "--item-markets", "item-markets.parquet"]
RUNS = {
    "threads": [],
    "cluster": CLUSTER,
    "threads-cantor": CANTOR,
    "cluster-cantor": CLUSTER + CANTOR,
    "threads-seen": SEEN,
    "cluster-seen": CLUSTER + SEEN,
    "threads-offers": ["--max-offers", "0.002"],
    "threads-seen-markets-lists": [*SEEN, *MARKETS, "--out-layout", "lists"],
}


def write_inputs(n_users: int) -> Path:
    folder = workloads.CACHE / f"top-k-{n_users}"
    if not (folder / "done").exists():
        rng = np.random.default_rng(0)
        users, items = workloads.factors("shop-als32")
        _write_side(folder / "users", users, n_users, rng)
        _write_side(folder / "items", items, N_ITEMS, rng)
        _write_seen(folder / "seen", n_users, rng)
        for side, count in (("user", n_users), ("item", N_ITEMS)):
            markets = pa.array([f"market {number}" for number in range(20)]).take(rng.integers(20, size=count))
            parquet.write_table(
                pa.table({side: np.arange(count), "market": markets}), folder / f"{side}-markets.parquet"
            )
        (folder / "done").touch()
    return folder


def _write_side(folder: Path, trained: np.ndarray, count: int, rng: np.random.Generator) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, count, FILE_ROWS):
        ids = np.arange(first, min(first + FILE_ROWS, count))
        rows = trained[ids % len(trained)] * (1 + 0.2 * rng.standard_normal((len(ids), trained.shape[1]), np.float32))
        features = pa.ListArray.from_arrays(np.arange(0, rows.size + 1, rows.shape[1]), rows.ravel())
        parquet.write_table(pa.table({"id": ids, "features": features}), folder / f"part-{first:010}.parquet")


def _write_seen(folder: Path, n_users: int, rng: np.random.Generator) -> None:
    folder.mkdir(exist_ok=True)
    shop = workloads.ratings("shop")
    for first in range(0, n_users, FILE_ROWS):
        users = np.repeat(np.arange(first, min(first + FILE_ROWS, n_users)), SEEN_PER_USER)
        models = users % shop.shape[0]
        items = shop.indices[rng.integers(shop.indptr[models], shop.indptr[models + 1])]
        copies = shop.shape[1] * rng.integers(N_ITEMS // shop.shape[1], size=len(users))
        parquet.write_table(pa.table({"user": users, "item": items + copies}), folder / f"part-{first:010}.parquet")


def run(folder: Path, flags: list[str]) -> tuple[float, int, dict]:
    """The command's seconds, its peak bytes and its recommend.json."""
    with tempfile.TemporaryDirectory() as scratch:
        out, sides = Path(scratch, "out"), ["--user-factors", "users", "--item-factors", "items"]
        command = [Path(sys.executable).with_name("gum-dask"), "recommend", *sides, "--out", out, "--quiet", *flags]
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
        return time.perf_counter() - started, peak, json.loads((out / "recommend.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help=", ".join(RUNS))
    parser.add_argument("--users", type=int, default=5_000_000)
    arguments = parser.parse_args()
    inputs = write_inputs(arguments.users)
    print_header("Run", "Users", "Time", "Peak memory", "Precision, or share of the bound")
    for name in arguments.runs or RUNS:
        seconds, peak, record = run(inputs, RUNS[name])
        quality = record["precision"] or record["utility"] / record["upper_bound"]
        print_row([name, f"{record['n_users']:,}", f"{seconds:.0f} s", f"{peak / 1e9:.1f} GB", f"{quality:.4f}"])
