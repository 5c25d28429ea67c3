"""Top-K beside implicit and faiss: `python -m benchmarks.top_k exact|cantor|flat|real|rules [WORKLOAD...]`.

Our times are for the whole `recommend` call on all users, with its arrays in hand. The peers score every pair, so
their time is proportional to the users: each is timed on a few thousand at several batch sizes, its best time is
scaled to all users, and its preparation is added once.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import gum_dask as gd
from benchmarks import workloads
from benchmarks.timing import describe_processor, print_header, print_row, timed

HEADLINE = ["shop-nmf10", "shop-als32", "shop-als64", "shop-bpr64", "gowalla-als64"]
PEER_USERS = 2048
BATCH_SIZES = (32, 256, 1024, PEER_USERS)


def ours(users: np.ndarray, items: np.ndarray, **options: Any) -> tuple[float, Any]:
    """The best of up to seven calls, within about four seconds."""

    def call() -> Any:
        lists = gd.recommend(users, items, **options)
        np.asarray(lists.item_indices), np.asarray(lists.scores)
        return lists

    best = timed(call)
    # Only the best result is kept. Holding them all would time the first touch of new memory, which the peers reuse.
    for _ in range(min(int(4 / best[0]), 6)):
        best = min(best, timed(call), key=lambda run: run[0])
    return best


def peers(users: np.ndarray, items: np.ndarray, top: int) -> tuple[float, float]:
    """The seconds of implicit and of faiss."""
    with threadpool_limits(1, "blas"):  # else it warns
        model = AlternatingLeastSquares(items.shape[1])
    model.user_factors, model.item_factors = users, items

    def by_implicit(rows: np.ndarray) -> None:
        model.recommend(rows, None, N=top, filter_already_liked_items=False)

    with threadpool_limits(1, "blas"):  # as implicit advises; it is sometimes faster without
        narrow = _at_best_batch_size(by_implicit, len(users))
    index = faiss.IndexFlatIP(items.shape[1])
    adding = timed(lambda: (index.reset(), index.add(items)), repeats=3)[0]
    return (
        min(narrow, _at_best_batch_size(by_implicit, len(users))),
        adding + _at_best_batch_size(lambda rows: index.search(users[rows], top), len(users)),
    )


def _at_best_batch_size(search: Callable[[np.ndarray], Any], n_users: int) -> float:
    def seconds_per_user(size: int) -> float:
        batches = np.arange(min(max(size, PEER_USERS // 4), PEER_USERS)).reshape(-1, size)
        return timed(lambda: [search(rows) for rows in batches])[0] / batches.size

    if n_users < PEER_USERS:
        return timed(lambda: search(np.arange(n_users)), repeats=7)[0]
    return n_users * min(map(seconds_per_user, BATCH_SIZES))


def precision_at(k: int, lists: Any, truth: Any) -> float:
    return float(np.mean(lists.scores[:, :k] >= truth.scores[:, k - 1 : k]))


def exact_table(names: list[str]) -> None:
    print_header("Workload", "K", "implicit", "faiss", "gum-dask", "Times faster", "Excluding seen", "Its cost")
    for name in names or HEADLINE:
        (users, items), seen = workloads.factors(name), workloads.ratings(name.split("-")[0])
        for top in (10, 100):
            seconds, excluding = ours(users, items, top=top)[0], ours(users, items, top=top, exclude_pairs=seen)[0]
            theirs = peers(users, items, top)
            times = [*(f"{time:.1f} s" for time in theirs), f"{seconds:.3f} s", f"**{min(theirs) / seconds:.0f}**"]
            print_row([name, top, *times, f"{excluding:.3f} s", f"{excluding / seconds:.2f}×"])


def cantor_table(names: list[str]) -> None:
    """The columns of the paper's table, with precision checked on all users."""
    print_header("Workload", "Seen", "Method", "Speed-up", "Preparation", "Inference", "P@1", "P@5", "P@10", "Reported")
    for name in names or workloads.FACTORS:
        (users, items), seen = workloads.factors(name), workloads.ratings(name.split("-")[0])
        peer = min(peers(users, items, 10))
        for pairs in (None, seen):
            exact = ours(users, items, exclude_pairs=pairs)
            runs = {"cantor": ours(users, items, exclude_pairs=pairs, method="cantor")}
            if pairs is None:
                runs = {"auto": exact, **runs}
            for method, (seconds, lists) in runs.items():
                record = lists.to_dict()
                stages = [f"{record[f'{stage}_seconds']:.2f} s" for stage in ("preparation", "inference")]
                shares = [
                    f"{share:.4f}"
                    for share in (*(precision_at(k, lists, exact[1]) for k in (1, 5, 10)), lists.precision)
                ]
                print_row(
                    [name, "kept" if pairs is None else "excluded", method, f"{peer / seconds:.0f}", *stages, *shares]
                )


def real_table(names: list[str]) -> None:
    """Factors of real interactions, few users and high ranks."""
    rows = [
        ("amazon-als64", None, 10),
        ("amazon-bpr64", None, 10),
        ("amazon-unit128", None, 10),
        ("amazon-als64", None, 100),
        ("amazon-unit128", 4096, 1000),
        ("amazon-unit128", 100, 10),
        ("gaussian-unit768", None, 10),
    ]
    print_header("Workload", "Users", "K", "implicit", "faiss", "gum-dask", "Times faster")
    for name, n_users, top in (row for row in rows if not names or row[0] in names):
        users, items = _unit_gaussians(4000, 30_000, 768) if "gaussian" in name else workloads.factors(name)
        seconds, theirs = ours(users[:n_users], items, top=top)[0], peers(users[:n_users], items, top)
        times = [f"{time:.3f} s" for time in (*theirs, seconds)]
        print_row([name, f"{len(users[:n_users]):,}", top, *times, f"**{min(theirs) / seconds:.1f}**"])


def _unit_gaussians(n_users: int, n_items: int, rank: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [normalize(rng.standard_normal((count, rank), np.float32)) for count in (n_users, n_items)]


def rules_table(names: list[str]) -> None:
    """What each rule costs at K = 10, against the plain call."""
    users, items = workloads.factors(names[0] if names else "amazon-als64")
    rng, n_items = np.random.default_rng(0), len(items)
    homes, overlapping = rng.integers(20, size=len(users)), np.nonzero(rng.random((n_items, 20)) < 0.5)
    alike = KMeans(30, n_init=1, max_iter=10, random_state=0).fit_predict(normalize(items))
    ids = {"item_ids": np.arange(n_items), "user_ids": np.arange(len(users))}
    rules = {
        "20 markets, each item in one": {"user_markets": homes, "item_markets": rng.integers(20, size=n_items)},
        "20 markets, each with half of the items": {
            **ids,
            "user_markets": pd.Series(homes),
            "item_markets": pd.DataFrame({"item": overlapping[0], "market": overlapping[1]}),
        },
        "2 per category, 30 at random": {"categories": rng.integers(30, size=n_items), "max_per_category": 2},
        "2 per category, 30 of similar items": {"categories": alike, "max_per_category": 2},
        "2 per category, one with 90%": {
            "categories": rng.integers(1, 30, n_items) * (rng.random(n_items) > 0.9),
            "max_per_category": 2,
        },
        "Weights from 0.5 to 2": {"item_weights": rng.uniform(0.5, 2, n_items)},
        "`brute`, no rule": {"method": "brute"},
    }
    print_header("Rule", "Time", "Plain", "Ratio")
    for label, options in rules.items():
        plain, ruled = ours(users, items)[0], ours(users, items, **options)[0]
        print_row([label, f"{ruled:.2f} s", f"{plain:.2f} s", f"{ruled / plain:.2f}"])


def flat_table(_: list[str]) -> None:
    print_header("Items", "Rank", "implicit", "faiss", "auto", "brute", "auto, times faster")
    for kind, users, items in unprunable():
        theirs, auto, brute = peers(users, items, 10), ours(users, items)[0], ours(users, items, method="brute")[0]
        print_row(
            [kind, items.shape[1], *(f"{time:.2f} s" for time in (*theirs, auto, brute)), f"{min(theirs) / auto:.1f}"]
        )


def unprunable(n_users: int = 20_000, n_items: int = 50_000) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for rank in (10, 64, 256):
        users, items = (rng.standard_normal((count, rank), np.float32) for count in (n_users, n_items))
        yield "Gaussian", users, items
        yield "unit-length", users, items / np.linalg.norm(items, axis=1, keepdims=True)


if __name__ == "__main__":
    tables = {
        "exact": exact_table,
        "cantor": cantor_table,
        "flat": flat_table,
        "real": real_table,
        "rules": rules_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("workloads", nargs="*")
    arguments = parser.parse_args()
    gd.recommend(*np.random.default_rng(0).random((2, 2000, 2), np.float32))  # loads the kernels
    print(describe_processor())
    tables[arguments.table](arguments.workloads)
