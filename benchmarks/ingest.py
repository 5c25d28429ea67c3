"""Reading shuffled CSV: `python -m benchmarks.ingest [speed] [conditions] [growth] [memory]`.

The files hold the ratings of `netflix` in random order, and are written once beside the workloads (2.5 GB).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from scipy import sparse

import gum_dask as gd
from benchmarks import workloads
from benchmarks.timing import print_header, print_row, run_tables, timed

ROUNDS = 3
# A child starts with its parent's peak, so a small process stands between this one and the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == 'darwin' else 1024))"
)


def shuffled_csv(n_rows: int | None = None, ids: str = "numbers") -> Path:
    """A random `n_rows` of the ratings, or all. Text ids look like u123456 and sku-1234."""
    path = workloads.CACHE / f"netflix-{n_rows or 'all'}-{ids}.csv"
    if not path.exists():
        cells = workloads.ratings("netflix").tocoo()
        rows = np.random.default_rng(0).permutation(cells.nnz)[:n_rows]
        columns = {"user": pa.array(cells.row[rows]), "item": pa.array(cells.col[rows]), "rating": cells.data[rows]}
        for name, prefix in {"user": "u", "item": "sku-"}.items() if ids == "text" else ():
            columns[name] = pc.binary_join_element_wise(prefix, columns[name].cast(pa.string()), "")
        with path.with_suffix(".part").open("wb") as file:
            file.write(b"user,item,rating\n")
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False, quoting_style="none"))
        path.with_suffix(".part").replace(path)
    return path


def ingest_seconds(path: Path, where: tuple[str, ...] = ()) -> tuple[float, int]:
    """From the file to a store on the disk, and how many values that has."""
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: gd.ingest(path, Path(folder, "store"), where=where).nnz)


def with_pandas(path: Path) -> int:
    frame = pd.read_csv(path)
    users, items = pd.factorize(frame["user"])[0], pd.factorize(frame["item"])[0]
    return sparse.csr_array((frame["rating"].to_numpy(), (users, items))).nnz


def speed() -> None:
    print_header("20 million rows, ids as", "`ingest`", "pandas and SciPy", "Ratio")
    for ids in ("numbers", "text"):
        path = shuffled_csv(20_000_000, ids)
        rounds = [(ingest_seconds(path), timed(lambda: with_pandas(path))) for _ in range(ROUNDS)]  # noqa: B023
        (ours, our_values), (theirs, their_values) = map(min, zip(*rounds, strict=True))
        assert our_values == their_values
        print_row([ids, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"])


def conditions() -> None:
    print_header("20 million rows, ids as", "Conditions", "`ingest`", "Without them", "Ratio")
    for ids, where in [("numbers", ("rating>1", "item!=7")), ("text", ("rating>1", "item~^sku"))]:
        path = shuffled_csv(20_000_000, ids)
        rounds = [(ingest_seconds(path, where)[0], ingest_seconds(path)[0]) for _ in range(ROUNDS)]
        with_them, without = np.min(rounds, axis=0)
        print_row(
            [ids, f"`{'`, `'.join(where)}`", f"{with_them:.2f} s", f"{without:.2f} s", f"{with_them / without:.2f}"]
        )


def growth() -> None:
    print_header("Rows", "`ingest`", "Ten times the rows", "Ratio")
    for n_rows in (2_000_000, 10_000_000):
        paths = shuffled_csv(n_rows), shuffled_csv(10 * n_rows)
        rounds = [[ingest_seconds(path)[0] for path in paths] for _ in range(ROUNDS)]
        few, many = np.min(rounds, axis=0)
        print_row([f"{n_rows:,}", f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"])


def memory() -> None:
    print_header("Command on 109 million rows", "Memory budget", "Time", "Peak resident memory")
    program = shutil.which("gum-dask", path=Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "netflix.csv").symlink_to(shuffled_csv())
        for command, budget in [
            ("summarize netflix.csv -k 5 -l 3", None),
            ("ingest netflix.csv --out store", "100MB"),
            ("summarize store -k 5 -l 3", "100MB"),
        ]:
            arguments = [sys.executable, "-c", MEASURE, program, *command.split(), "--quiet"]
            environment = os.environ | ({"DASK_GUM_DASK__MEMORY_BUDGET": budget} if budget else {})
            seconds, peak = timed(lambda: subprocess.check_output(arguments, cwd=folder, env=environment))  # noqa: B023
            print_row([f"`{command}`", budget or "default", f"{seconds:.1f} s", f"{int(peak) / 1e9:.2f} GB"])


if __name__ == "__main__":
    run_tables(speed, conditions, growth, memory)
