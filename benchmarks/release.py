"""Both main jobs against another checkout, such as the last release: `python -m benchmarks.release FOLDER`."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import print_header, print_row
from benchmarks.workloads import DATA, factors

ROOT = Path(__file__).parents[1]
TURNS = 3
# It runs in the checkout's own folder, and so imports that checkout's package.
PROGRAM = """
import hashlib, json, sys, numpy as np, gum_dask as gd
from contextlib import nullcontext
from benchmarks import timing, workloads
from distributed import Client

job, workers, ratings = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if job == "summarize":
    call, repeats = lambda: gd.summarize(ratings, 5, 3).labels, 3
else:
    users, items = workloads.factors("gowalla-als64")
    call, repeats = lambda: gd.recommend(users, items, 10).item_indices, 10
local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(n_workers=workers, **local) if workers else nullcontext():
    seconds, result = timing.timed(call, repeats)
    print(json.dumps([seconds, hashlib.sha256(np.asarray(result).tobytes()).hexdigest()]))
"""


def run(checkout: Path, job: str, workers: int) -> tuple[float, str]:
    command = [sys.executable, "-c", PROGRAM, job, str(workers), str(DATA / "movietweetings/ratings.dat")]
    return tuple(json.loads(subprocess.run(command, cwd=checkout, capture_output=True, check=True).stdout))


if __name__ == "__main__":
    factors("gowalla-als64")  # trains them once, for both checkouts
    print_header("Job", "On", "The other checkout, s", "This one, s", "Ratio", "Same result")
    for job in ("summarize", "recommend"):
        for workers in (0, 2):
            turns = [[run(checkout, job, workers) for checkout in (Path(sys.argv[1]), ROOT)] for _ in range(TURNS)]
            other, own = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
            same = len({digest for turn in turns for _, digest in turn}) == 1
            print_row(
                [job, "2 workers" if workers else "threads", f"{other:.3f}", f"{own:.3f}", f"{own / other:.2f}", same]
            )
