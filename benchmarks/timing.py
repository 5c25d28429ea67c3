"""What the benchmarks share: timing a call, the matvec unit, and a Markdown table."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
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


class PeakMemory:
    """Samples the resident memory of a process while the body runs: that of the `largest` one, and the `total`."""

    def __init__(self, pid: int, with_children: bool = True) -> None:
        self.largest = self.total = 0
        self._process, self._with_children = psutil.Process(pid), with_children
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._sample)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._ended.wait(0.1):
            with suppress(psutil.Error):
                children = self._process.children(recursive=True) if self._with_children else []
                sizes = [process.memory_info().rss for process in (self._process, *children)]
                self.largest, self.total = max(self.largest, *sizes), max(self.total, sum(sizes))


def run_command(
    arguments: list[str], folder: Path, checkout: Path = Path(__file__).parents[1]
) -> tuple[float, PeakMemory]:
    """Run that checkout's gum-dask in `folder`. Gives the seconds, and the memory of it and its workers."""
    program = "from gum_dask.cli.main import main; main()"
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    with (folder / "command.log").open("w") as log:
        started = time.perf_counter()
        command = subprocess.Popen(
            [sys.executable, "-c", program, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        with PeakMemory(command.pid) as memory:
            command.wait()
            seconds = time.perf_counter() - started
    assert command.returncode == 0, (folder / "command.log").read_text()[-3000:]
    return seconds, memory
