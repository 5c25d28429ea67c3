"""A precision below 1, beside faiss and ScaNN: `python -m benchmarks.approximate peers|items|never_slower|seeds`.

Our time is the whole `recommend` call, tuning included. A peer's is its build, plus its search on a sample of users
scaled to all of them, at the least setting that reaches the precision on that sample. Finding the setting is free.
ScaNN takes part if it is installed. If faiss's OpenBLAS does not know the processor, set OPENBLAS_CORETYPE.
"""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial

import faiss
import numpy as np

import gum_dask as gd
from benchmarks import workloads
from benchmarks.timing import describe_processor, print_header, print_row, run_tables, timed
from benchmarks.top_k import ours, unprunable

TOP, SAMPLE = 10, 4000
# Takes users and a setting that buys precision with time, and gives their lists.
Search = Callable[[np.ndarray, int], np.ndarray]


class Contest:
    """One input, with the true last score of a sample of its users."""

    def __init__(self, users: np.ndarray, items: np.ndarray, targets: list[float]) -> None:
        self.users, self.items, self.targets = users, items, targets
        self.rows = np.random.default_rng(1).choice(len(users), SAMPLE, replace=False)
        self.sample = users[self.rows]
        self.last = gd.recommend(self.sample, items, TOP).scores[:, -1:]

    def shares(self, lists: np.ndarray) -> np.ndarray:
        scores = np.einsum("ur,ukr->uk", self.sample, self.items[lists])
        return ((scores >= self.last - 1e-6) & (lists >= 0)).mean(axis=1)

    def seconds(self, build: Callable[[], Search | None], most_setting: int) -> np.ndarray:
        """For each target; infinite where it is out of reach."""
        building, search = timed(build)
        times = np.full(len(self.targets), np.inf)
        for at, target in enumerate(self.targets if search else []):
            low, high = 0, 8
            while high < 2 * most_setting and not self._reaches(search, high, target):
                low, high = high, 2 * high
            if high >= 2 * most_setting:
                break
            while high - low > max(high // 16, 1):
                middle = (low + high) // 2
                low, high = (low, middle) if self._reaches(search, middle, target) else (middle, high)
            searching = timed(partial(search, self.sample, high), repeats=2)[0]
            times[at] = building + searching * len(self.users) / SAMPLE
        return times

    def _reaches(self, search: Search, setting: int, target: float) -> bool:
        return self.shares(search(self.sample, setting)).mean() >= target


def _flat_seconds(contest: Contest) -> float:
    index = faiss.IndexFlatIP(contest.items.shape[1])
    index.add(contest.items)
    return timed(lambda: index.search(contest.sample[:1024], TOP))[0] * len(contest.users) / 1024


def _fast_scan(items: np.ndarray, n_cells: int, k_factor: int) -> Search:
    rank = items.shape[1]
    index = faiss.index_factory(rank, f"IVF{n_cells},PQ{rank // 2}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
    cells = faiss.extract_index_ivf(index)
    cells.cp.niter, index.k_factor = 5, k_factor
    index.train(items[np.random.default_rng(0).choice(len(items), 39 * n_cells, replace=False)])
    index.add(items)

    def search(users: np.ndarray, setting: int) -> np.ndarray:
        cells.nprobe = setting
        return index.search(users, TOP)[1]

    return search


def _hnsw(items: np.ndarray, most_seconds: float) -> Search | None:
    """None where the build alone takes longer than another peer's whole job."""
    index, started = faiss.IndexHNSWFlat(items.shape[1], 16, faiss.METRIC_INNER_PRODUCT), time.perf_counter()
    for start in range(0, len(items), 20_000):
        index.add(items[start : start + 20_000])
        if time.perf_counter() - started > most_seconds:
            return None

    def search(users: np.ndarray, setting: int) -> np.ndarray:
        index.hnsw.efSearch = setting
        return index.search(users, TOP)[1]

    return search


def _scann(items: np.ndarray, n_cells: int) -> Search:
    import scann

    builder = scann.scann_ops_pybind.builder(items, TOP, "dot_product")
    builder.set_n_training_threads(faiss.omp_get_max_threads())
    builder = builder.tree(n_cells, 1, training_sample_size=39 * n_cells, training_iterations=5, spherical=True)
    builder = builder.score_ah(2, anisotropic_quantization_threshold=0.2, training_sample_size=20_000)
    index = builder.reorder(12 * TOP).build()
    index.set_num_threads(faiss.omp_get_max_threads())
    return lambda users, setting: index.search_batched_parallel(users, leaves_to_search=setting)[0].astype(np.int64)


def _contests() -> Iterator[tuple[str, Contest]]:
    yield "tokens384", Contest(*workloads.factors("tokens384"), [0.95, 0.99])
    yield "amazon-unit128", Contest(*workloads.factors("amazon-unit128"), [0.95])
    yield "1M × 2M, clustered", Contest(*workloads.clustered(1_000_000, 2_000_000), [0.95])


def peers() -> None:
    columns = "faiss flat", "IVF, fast scan", "HNSW", "ScaNN", "gum-dask", "Reached", "Worst tenth", "Times faster"
    print_header("Input", "Precision", *columns)
    for name, contest in _contests():
        items, n_cells = contest.items, 2 ** round(np.log2(len(contest.items)) / 2)
        builds = [(n_cells, 12), (2 * n_cells, 12), (2 * n_cells, 4), (2 * n_cells, 40)]
        ivf = np.min([contest.seconds(partial(_fast_scan, items, *build), build[0]) for build in builds], axis=0)
        others = [ivf, contest.seconds(partial(_hnsw, items, ivf.max()), 256), np.full(len(ivf), np.inf)]
        if importlib.util.find_spec("scann"):
            others[-1] = contest.seconds(partial(_scann, items, 2 * n_cells), 2 * n_cells)
        for target, *theirs in zip(contest.targets, *others, strict=True):
            theirs.insert(0, _flat_seconds(contest))
            seconds, lists = ours(contest.users, items, precision=target)
            shares = np.sort(contest.shares(lists.item_indices[contest.rows]))
            times = [f"{each:.1f} s" if np.isfinite(each) else "–" for each in (*theirs, seconds)]
            reached = f"{shares.mean():.3f}", f"{shares[: SAMPLE // 10].mean():.2f}"
            print_row([name, target, *times, *reached, f"**{min(theirs) / seconds:.1f}**"])


def items() -> None:
    print_header("Items, for 1 million users", "Time")
    for n_items in (200_000, 2_000_000):
        print_row([f"{n_items:,}", f"{ours(*workloads.clustered(1_000_000, n_items), precision=0.95)[0]:.1f} s"])


def never_slower() -> None:
    print_header("Input", "Exact", "At 0.95", "Path", "Ratio")
    names = "amazon-unit128", "amazon-als64", "amazon-bpr64", "gowalla-als64", "shop-nmf10", "shop-als64", "shop-bpr64"
    inputs = [(name, *workloads.factors(name)) for name in names]
    inputs += [(f"{kind}, rank {users.shape[1]}", users, catalogue) for kind, users, catalogue in unprunable()]
    for name, users, catalogue in inputs:
        # They take turns, since a machine's speed drifts by more than they differ.
        calls = [partial(_record, users, catalogue, precision) for precision in (1, 0.95)]
        times, deadline = [], time.perf_counter() + 5
        while time.perf_counter() < deadline:
            times.append([timed(call)[0] for call in calls])
        exact, rough = np.median(times, axis=0)
        print_row([name, f"{exact:.3f} s", f"{rough:.3f} s", calls[1]()["path"], f"{rough / exact:.2f}"])


def _record(users: np.ndarray, catalogue: np.ndarray, precision: float) -> dict:
    lists = gd.recommend(users, catalogue, precision=precision)
    np.asarray(lists.scores)
    return lists.to_dict()


def seeds() -> None:
    print_header("Input", "Precision", "Seeds of 20 that reach it over all users", "Lowest")
    users, catalogue = workloads.factors("amazon-unit128")
    last = gd.recommend(users, catalogue).scores[:, -1:]
    for target in (0.95, 0.99):
        found = [
            (gd.recommend(users, catalogue, precision=target, seed=seed).scores >= last).mean() for seed in range(20)
        ]
        print_row(["amazon-unit128", target, sum(each >= target for each in found), f"{min(found):.4f}"])


if __name__ == "__main__":
    gd.recommend(*workloads.clustered(30_000, 30_000), precision=0.9).to_dict()  # loads the kernels
    print(describe_processor())
    run_tables(peers, items, never_slower, seeds)
