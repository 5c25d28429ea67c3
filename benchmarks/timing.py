"""What the benchmarks share: timing a call, the matvec unit, and a Markdown table."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from scipy import sparse


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time over `repeats` calls, in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def matvec_seconds(matrix: sparse.csr_array) -> float:
    """One single-thread SciPy `matrix @ vector`, with a vector of the matrix's own type."""
    vector = np.ones(matrix.shape[1], matrix.dtype)
    return timed(lambda: matrix @ vector, repeats=7)[0]


def describe_processor() -> str:
    features = [name[1:] for name in llvm.get_host_cpu_features().flatten().split(",") if name.startswith("+")]
    vectors = [name for name in features if re.fullmatch(r"avx2|avx512(f|bw|vnni)|avxvnni|amx-int8|neon|sve", name)]
    return f"Processor: {llvm.get_host_cpu_name()}, with {', '.join(vectors) or 'no wide vectors'}."


def print_header(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def run_tables(*tables: Callable[[], None]) -> None:
    """Print the tables that the command line names, or all of them."""
    by_name = {table.__name__: table for table in tables}
    if unknown := [name for name in sys.argv[1:] if name not in by_name]:
        sys.exit(f"Unknown table {unknown[0]!r}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
