"""Training against implicit: `python -m benchmarks.training [speed] [whole_job] [defaults] [nights] [growth]`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from implicit.cpu.als import AlternatingLeastSquares
from pyarrow import csv, parquet
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import gum_dask as gd
from benchmarks.timing import describe_processor, print_header, print_row, run_tables, timed
from benchmarks.workloads import ratings, split

SETTINGS = {"iterations": 15, "regularization": 30.0, "alpha": 8.0}


def implicits_model(values: Any, rank: int) -> AlternatingLeastSquares:
    with threadpool_limits(1, "blas"):  # as implicit asks
        model = AlternatingLeastSquares(rank, num_threads=2, random_state=0, **SETTINGS)
        model.fit(sparse.csr_matrix(values), show_progress=False)
    return model


def loss(values: sparse.csr_array, users: np.ndarray, items: np.ndarray) -> float:
    users, items, pairs = np.asarray(users, float), np.asarray(items, float), values.tocoo()
    total = np.sum((users.T @ users) * (items.T @ items)) + SETTINGS["regularization"] * (
        np.sum(users**2) + np.sum(items**2)
    )
    for start in range(0, pairs.nnz, 20_000):
        some = slice(start, start + 20_000)
        scores = np.einsum("ij,ij->i", users[pairs.row[some]], items[pairs.col[some]])
        total += np.sum(SETTINGS["alpha"] * pairs.data[some] * (1 - scores) ** 2 - scores**2)
    return float(total)


def recall_at_20(lists: gd.Recommendations, test: sparse.csr_array) -> float:
    items, wanted = np.asarray(lists.item_indices), np.diff(test.indptr)
    hits = ((test[np.arange(len(items))[:, None], items].toarray() != 0) & (items >= 0)).sum(axis=1)
    return float(np.mean(hits[wanted > 0] / wanted[wanted > 0]))


def speed(jobs: tuple = (("shop", 64), ("gowalla", 128), ("gowalla", 512))) -> None:
    print_header("15 iterations", "Rank", "implicit, s", "gum-dask, s", "Times faster", "Loss ÷ implicit's")
    gd.factorize(np.eye(3), rank=2, **SETTINGS)
    for name, rank in jobs:
        values = ratings(name)
        theirs, model = timed(lambda: implicits_model(values, rank))  # noqa: B023
        ours, factors = timed(lambda: gd.factorize(values, rank=rank, **SETTINGS))  # noqa: B023
        ratio = loss(values, factors.user_factors, factors.item_factors) / loss(
            values, model.user_factors, model.item_factors
        )
        print_row([f"`{name}`", rank, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}", f"{ratio:.4f}"])


def write_shop_log(folder: Path) -> Path:
    pairs = ratings("shop").tocoo()
    rows = pd.DataFrame({"user": pairs.row, "item": pairs.col, "value": pairs.data})
    rows.sample(frac=1, random_state=0).to_parquet(folder / "log.parquet", index=False)
    return folder / "log.parquet"


def our_whole_job(log: Path) -> tuple[float, float, float]:
    """The seconds to read, to train, and to save lists of ten without the items that a user has had."""
    gd.recommend(gd.factorize(np.eye(3), rank=2, **SETTINGS), top=1)
    reading, matrix = timed(lambda: gd.read_matrix(log))
    training, factors = timed(lambda: gd.factorize(matrix, rank=64, **SETTINGS))
    listing, _ = timed(lambda: gd.recommend(factors, top=10, exclude_pairs=matrix).save(log.with_name("ours")))
    return reading, training, listing


def whole_job() -> None:
    print_header("Seconds", "Read", "Train", "Lists", "All")
    with TemporaryDirectory() as scratch:
        log = write_shop_log(Path(scratch))

        def read_with_pandas() -> tuple:
            rows = pd.read_parquet(log)
            (users, user_ids), (items, item_ids) = pd.factorize(rows["user"]), pd.factorize(rows["item"])
            return sparse.csr_matrix((rows["value"], (users, items))), user_ids, item_ids

        def list_with_implicit() -> None:
            with threadpool_limits(1, "blas"):
                items, scores = model.recommend(np.arange(values.shape[0]), values, 10)
            columns = {"user": user_ids.repeat(10), "item": item_ids[items.ravel()], "score": scores.ravel()}
            pd.DataFrame(columns).to_parquet(Path(scratch, "theirs.parquet"))

        reading, training, listing = our_whole_job(log)
        print_row(["gum-dask", *(f"{each:.1f}" for each in (reading, training, listing, reading + training + listing))])
        reading, (values, user_ids, item_ids) = timed(read_with_pandas)
        training, model = timed(lambda: implicits_model(values, 64))
        listing, _ = timed(list_with_implicit)
        print_row(
            [
                "pandas and implicit",
                *(f"{each:.1f}" for each in (reading, training, listing, reading + training + listing)),
            ]
        )


def defaults(models: tuple = ("als", "bpr", "nmf")) -> None:
    print_header("Set", "Model", "Recall at 20", "Seconds", "Settings")
    for name in ("gowalla", "amazon-beauty"):
        train, test = split(name)
        popular = gd.recommend(np.ones((train.shape[0], 1)), train.sum(axis=0)[:, None], 20, exclude_pairs=train)
        print_row([name, "Bestsellers", f"{recall_at_20(popular, test):.3f}", "", ""])
        for model in models:
            seconds, factors = timed(lambda: gd.factorize(train, model))  # noqa: B023
            recall = recall_at_20(gd.recommend(factors, top=20, exclude_pairs=train), test)
            settings = ", ".join(f"{key} {value}" for key, value in factors.settings.items() if key != "model")
            print_row([name, f"`{model}`", f"{recall:.3f}", f"{seconds:.1f}", settings])
    print_row(
        [
            "gowalla",
            "implicit's ALS, rank 256",
            "",
            f"{timed(lambda: implicits_model(split('gowalla')[0], 256))[0]:.1f}",
            "",
        ]
    )


def nights() -> None:
    """Gowalla's pairs arrive in random order: 70% at first, and then 1% a night."""
    (train, test), rng = split("gowalla"), np.random.default_rng(0)
    arrival, settings = rng.random(train.nnz), {"rank": 128, "regularization": 100, "alpha": 60}

    def known(share: float) -> sparse.csr_array:
        values = train.copy()
        values.data[arrival >= share] = 0
        values.eliminate_zeros()
        return values

    factors, times = gd.factorize(known(0.7), **settings), []
    for night in range(1, 31):
        values = known(0.7 + night / 100)
        seconds, factors = timed(lambda: gd.factorize(values, previous=factors))  # noqa: B023
        times.append(seconds)
    fits = {"Thirty warm starts": (np.median(times), factors)}
    fits["Afresh, stopped where it chooses"] = timed(lambda: gd.factorize(train, **settings))
    fits["Afresh, 15 iterations"] = timed(lambda: gd.factorize(train, **settings, iterations=15))
    print_header("Fit", "Seconds a night", "Recall at 20")
    for name, (seconds, fit) in fits.items():
        print_row([name, f"{seconds:.2f}", f"{recall_at_20(gd.recommend(fit, top=20, exclude_pairs=train), test):.4f}"])


def growth(n_events: int = 20_000_000) -> None:
    """One more night of 1%, added to the store or read with all the earlier ones. The best of two."""
    print_header("20 million events, as", "From the start, s", "Added to the store, s", "Ratio")
    rng, sizes = np.random.default_rng(0), [n_events // 10] * 10 + [n_events // 100]
    for suffix in ("csv", "parquet"):
        with TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{night:02}.{suffix}") for night in range(len(sizes))]
            for night, (file, size) in enumerate(zip(files, sizes, strict=True)):
                moments = np.datetime64("2026-01-01T00:00:00") + 86_400 * night + rng.integers(86_400, size=size)
                items = (50_000 ** rng.random(size)).astype(int)
                table = pa.table({"user": rng.integers(n_events // 20, size=size), "item": items, "date": moments})
                (csv.write_csv if suffix == "csv" else parquet.write_table)(table, file)
            store = Path(scratch, "store")
            gd.ingest(files[:-1], store)
            afresh, _ = timed(partial(gd.ingest, files, Path(scratch, "afresh")), 2)
            grown, _ = timed(partial(gd.ingest, [store, *files], Path(scratch, "grown")), 2)
            print_row([suffix, f"{afresh:.1f}", f"{grown:.1f}", f"{grown / afresh:.2f}"])


if __name__ == "__main__":
    print(describe_processor(), "BLAS kernels:", {each.get("architecture") for each in threadpool_info()} - {None})
    run_tables(speed, whole_job, defaults, nights, growth)
