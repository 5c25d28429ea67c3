"""The speed of `summarize` in matvecs, how it scales, and its memory: python -m benchmarks.summaries [TABLE...]"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from scipy import sparse

import gum_dask as gd
from benchmarks.timing import matvec_seconds, print_header, print_row, run_tables, timed
from benchmarks.workloads import ratings

# method, input, k, l
JOBS = [
    ("kmax", "netflix-200", 5, 3),
    ("kmax", "movielens-1b-200", 5, 30),
    ("kmax", "netflix", 5, 3),
    ("search", "netflix-200", 5, 3),
    ("search", "netflix", 5, 3),
    ("greedy", "netflix-200", 5, 3),
    ("greedy", "netflix", 5, 3),
]
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def time_summary(matrix: Any, n_groups: int = 5, size: int = 3, **options: Any) -> tuple[float, gd.Summary]:
    return timed(lambda: gd.summarize(matrix, n_groups, size, **options), repeats=2)


def speed() -> None:
    print_header("Method", "Input", "k, l", "Seconds", "Matvecs", "Utility")
    for method, name, n_groups, size in JOBS:
        matrix = ratings(name)
        seconds, summary = time_summary(matrix, n_groups, size, method=method)
        matvecs = seconds / matvec_seconds(matrix)
        cells = [f"{seconds:.2f}", f"{matvecs:.0f}", f"{summary.utility:,.0f}"]
        print_row([method, name, f"{n_groups}, {size}", *cells])


def numpy_kmax(values: np.ndarray, lists: np.ndarray) -> float:
    """One restart, as one would write it first."""
    utility = -np.inf
    while True:
        scores = np.stack([values[:, items].sum(axis=1) for items in lists], axis=1)
        if (reached := float(scores.max(axis=1).sum(dtype=np.float64))) <= utility:
            return utility
        utility, labels = reached, scores.argmax(axis=1)
        lists = np.array([np.argsort(-values[labels == at].sum(axis=0))[: lists.shape[1]] for at in range(len(lists))])


def scaling() -> None:
    from distributed import Client

    matrix = ratings("netflix-200")
    unit, dense, rng = matvec_seconds(matrix), matrix.toarray(), np.random.default_rng(0)
    print_header("k-max on netflix-200, 50 restarts", "Seconds", "Matvecs")

    def show(label: str, seconds: float) -> None:
        print_row([label, f"{seconds:.2f}", f"{seconds / unit:,.0f}"])

    starts = [rng.choice(200, (5, 3), replace=False) for _ in range(5)]
    show("Plain NumPy (5 restarts, times 10)", 10 * timed(lambda: [numpy_kmax(dense, start) for start in starts])[0])
    for n_threads in (1, 2):
        with dask.config.set(num_workers=n_threads):
            show(f"{n_threads} thread{'s' * (n_threads > 1)}", time_summary(matrix, method="kmax")[0])
    show("2 threads, a tenth of the users", time_summary(matrix[: matrix.shape[0] // 10], method="kmax")[0])
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}),
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"),
    ):
        show("2 worker processes, sending the matrix included", time_summary(matrix, method="kmax")[0])


def million_items() -> sparse.csr_array:
    """A million users with 20 draws each from a million items, whose popularity follows a power law."""
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array((1_000_000, 1_000_000), dtype=np.float32)
    matrix.indices = (10 ** (6 * rng.random(20_000_000, np.float32))).astype(np.int32) - 1
    matrix.data, matrix.indptr = np.ones(20_000_000, np.float32), np.arange(0, 20_000_001, 20, dtype=np.int32)
    matrix.has_canonical_format = matrix.has_sorted_indices = False
    matrix.sum_duplicates()
    return matrix


def _peak_of(load: Callable[..., sparse.csr_array], *arguments: str) -> tuple[int, int, float]:
    matrix = load(*arguments)
    seconds = timed(lambda: gd.summarize(matrix, 5, 3))[0]
    size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return size, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, seconds


def memory() -> None:
    print_header("search, in a fresh process", "CSR matrix, GB", "Peak, GB", "Limit, GB", "Seconds")
    for label, *source in [("netflix", ratings, "netflix"), ("1M users × 1M items", million_items)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            size, peak, seconds = pool.submit(_peak_of, *source).result()
        print_row([label, *(f"{count / 1e9:.2f}" for count in (size, peak, 2 * size + 1e9)), f"{seconds:.1f}"])


def commands() -> None:
    command = str(Path(sys.executable).with_name("gum-dask"))
    example = ["summarize", EXAMPLES / "ratings.csv", "-k", "4", "-l", "3", "--names", EXAMPLES / "titles.csv"]
    print_header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:

        def show(label: str, arguments: list[Any], repeats: int = 3, program: str = command) -> None:
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
            call = partial(subprocess.run, [program, *arguments], check=True, capture_output=True, env=environment)
            print_row([label, f"{timed(call, repeats)[0]:.2f}"])

        small = "import gum_dask as gd, numpy as np; r = np.random.default_rng(0).random; "
        small += "gd.recommend(r((1000, 16)), r((500, 16)), top=10).scores"
        gd.factorize(EXAMPLES / "ratings.csv", rank=8, out=f"{folder}/model")
        sides = [f"--{side}-factors={folder}/model/items" for side in ("user", "item")]
        cosine = ["recommend", *sides, "--metric", "cosine", "--exclude-self", "--out", f"{folder}/similar"]
        for when, repeats in (("first run", 1), ("later runs", 3)):
            show(f"The README's `recommend`, {when}", ["-c", small], repeats, sys.executable)
            show(f"Similar items by cosine, {when}", cosine, repeats)
        show("`--help`", ["--help"])
        show("`summarize` on the example ratings, first run", example, repeats=1)
        show("Later runs", example)
        show("The same with `--out`, which writes the report", [*example, "--out", f"{folder}/out"])
        show("`compile`, after these", ["compile"], repeats=1)


if __name__ == "__main__":
    run_tables(memory, speed, scaling, commands)
