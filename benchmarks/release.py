"""Against another checkout, such as the last release: `python -m benchmarks.release FOLDER [TABLE...]`."""

import json
import statistics
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.hosts import write_log
from benchmarks.timing import describe_processor, print_header, print_row, run_command, run_tables
from benchmarks.workloads import DATA, factors, ratings

ROOT = Path(__file__).parents[1]
RATINGS_FILE = str(DATA / "movietweetings/ratings.dat")
TURNS = 3
# These run in each checkout's own folder, and so import that checkout's package.
MAIN_JOB = """
import hashlib, json, resource, sys, tempfile, numpy as np, gum_dask as gd
from contextlib import nullcontext
from benchmarks import timing, workloads
from benchmarks.real_sets import read_dated_set
from distributed import Client
from scipy import sparse

job, workers, ratings = json.loads(sys.argv[1])

def saved(top):
    with tempfile.TemporaryDirectory() as folder:
        top.save(folder + "/lists")
    return top.item_indices

local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(n_workers=workers, **local) if workers else nullcontext():
    if "forecast" in job:
        log, period = read_dated_set("online-retail")
    elif job.startswith("recommend"):
        users, items = workloads.factors("gowalla-als64")
        seen = sparse.random_array((len(users), len(items)), density=30 / len(items), format="csr", rng=0)
    call, repeats = {
        "summarize": (lambda: gd.summarize(ratings, 5, 3).labels, 3),
        "summarize a forecast": (lambda: gd.summarize(log, 6, 8, forecast=period).labels, 3),
        "recommend": (lambda: gd.recommend(users, items, 10).item_indices, 10),
        "recommend, exclude and save": (lambda: saved(gd.recommend(users, items, 10, exclude_pairs=seen)), 10),
        "recommend a forecast": (lambda: gd.recommend(log, top=8, forecast=period).item_indices, 3),
    }[job]
    seconds, result = timing.timed(call, repeats)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, memory, hashlib.sha256(np.asarray(result).tobytes()).hexdigest()]))
"""
MAIN_JOBS = [
    *((job, workers) for job in ("summarize", "recommend") for workers in (0, 2)),
    *((job, 0) for job in ("recommend, exclude and save", "summarize a forecast", "recommend a forecast")),
]
PLACES = {"threads": ["--threads", "2"], "2 workers": ["--cluster", "workers.yaml"]}
MONTH = "--forecast 28d --until 2026-03-26 --control 0.1"
CAMPAIGN = {
    "`ingest`": "ingest log --out store",
    "`summarize`": "summarize store -k 5 -l 3 --out summary",
    "`summarize`, limits": f"summarize store -k 6 -l 4 {MONTH} --max-users 0.5 --max-offers 0.2 --out mailers",
    "`assign`": "assign summary store --out assigned",
    "`recommend`, forecast": f"recommend store --top 4 {MONTH} --out lists",
    "`evaluate`": "evaluate lists store --out effect",
    "`backtest`": "backtest store --period 14d -k 3 -l 4 --cuts 1 --ways forecast --out test",
    "`factorize`": "factorize store --model distributed-als --rank 16 --iterations 3 --out model",
    "`recommend`, factors": "recommend model --top 10 --exclude-pairs store --out top",
}
SUMMARY = """
import json, sys, gum_dask as gd
from benchmarks import timing, workloads

source, k, size, options = json.loads(sys.argv[1])
matrix = workloads.ratings(source) if source in workloads.RATINGS else gd.read_matrix(source)
for n_groups in (3, 40):  # loads the kernels
    gd.summarize(matrix[:2000] if source in workloads.RATINGS else matrix, n_groups, 2, **options, time_limit=2)
seconds, summary = timing.timed(lambda: gd.summarize(matrix, k, size, **options), 1 if "certify" in options else 2)
print(json.dumps([seconds, summary.utility, summary.utility / summary.upper_bound]))
"""
SUMMARIES = [
    (RATINGS_FILE, 10, 5, {}),
    (RATINGS_FILE, 100, 5, {}),
    (RATINGS_FILE, 10, 100, {}),
    (RATINGS_FILE, 10, 5, {"certify": True}),
    (RATINGS_FILE, 6, 8, {"certify": True}),
]
LARGE_SUMMARIES = [
    (name, 5, 3, {"method": method}) for method in ("search", "greedy") for name in ("netflix-200", "netflix")
]


def run_in_both(program: str, *arguments: Any) -> list[Any]:
    command = [sys.executable, "-c", program, json.dumps(arguments)]
    return [json.loads(subprocess.check_output(command, cwd=checkout)) for checkout in (OTHER, ROOT)]


def main_jobs() -> None:
    factors("gowalla-als64")  # trains them once, for both checkouts
    print_header("Job", "On", "The other checkout, s", "This one, s", "Ratio", "Ratio of peak memory", "Same result")
    for job, workers in MAIN_JOBS:
        turns = [run_in_both(MAIN_JOB, job, workers, RATINGS_FILE) for _ in range(TURNS)]
        (other, other_memory), (own, own_memory) = (
            [statistics.median(turn[side][figure] for turn in turns) for figure in (0, 1)] for side in (0, 1)
        )
        same = len({digest for turn in turns for *_, digest in turn}) == 1
        ratios = [f"{own / other:.2f}", f"{own_memory / other_memory:.2f}"]
        print_row([job, "2 workers" if workers else "threads", f"{other:.3f}", f"{own:.3f}", *ratios, same])


def campaign(n_users: int = 400_000) -> None:
    """Every command on a log of several blocks. Each checkout reads what it wrote, and the best turn counts."""
    print_header("Command", "On", "The other checkout, s", "This one, s", "Ratio", "Ratio of peak memory")
    with TemporaryDirectory() as scratch:
        folders = {checkout: Path(scratch, name) for checkout, name in ((OTHER, "other"), (ROOT, "own"))}
        for folder in folders.values():
            write_log(folder / "log", n_users, n_items=2000)
            (folder / "workers.yaml").write_text("version: 1\nkind: local\nworkers: 2\nthreads_per_worker: 1\n")
        for (place, flags), (name, command) in product(PLACES.items(), CAMPAIGN.items()):
            arguments = [*command.split(), *flags]
            turns = [[run_command(arguments, folders[each], each) for each in folders] for _ in range(2)]
            (other, other_memory), (own, own_memory) = (
                (min(seconds for seconds, _ in side), min(memory.total for _, memory in side))
                for side in zip(*turns, strict=True)
            )
            print_row(
                [name, place, f"{other:.1f}", f"{own:.1f}", f"{own / other:.2f}", f"{own_memory / other_memory:.2f}"]
            )


def compare_summaries(jobs: list[tuple[str, int, int, dict[str, Any]]]) -> None:
    print_header(
        "Input", "Job", "The other, s", "This one, s", "Times faster", "Utility kept", "Proven, other and this"
    )
    for source, k, size, options in jobs:
        (other, utility, proven), (own, own_utility, own_proven) = run_in_both(SUMMARY, source, k, size, options)
        job = f"{'certify' if 'certify' in options else options.get('method', 'search')}, k = {k}, l = {size}"
        cells = [f"{other:.2f}", f"{own:.2f}", f"{other / own:.1f}", f"{own_utility / utility:.2%}"]
        proofs = f"{proven:.1%}, {own_proven:.1%}" if "certify" in options else ""
        print_row(["MovieTweetings" if source == RATINGS_FILE else source, job, *cells, proofs])


def summaries() -> None:
    compare_summaries(SUMMARIES)


def large_summaries() -> None:
    for source, *_ in LARGE_SUMMARIES:
        ratings(source)  # makes it once, for both checkouts
    compare_summaries(LARGE_SUMMARIES)


if __name__ == "__main__":
    OTHER = Path(sys.argv.pop(1))
    print(describe_processor())
    run_tables(main_jobs, campaign, summaries, large_summaries)
