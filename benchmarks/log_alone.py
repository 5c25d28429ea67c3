"""Lists from a log alone: `python -m benchmarks.log_alone [quality] [related] [new_items]`.

The table `related` needs similaripy.
"""

import numpy as np
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse

import gum_dask as gd
from benchmarks.real_sets import read_dated_set
from benchmarks.timing import describe_processor, print_header, print_row, run_tables, timed
from benchmarks.training import implicits_model, recall_at_20
from benchmarks.workloads import ratings, split


def quality() -> None:
    print_header("Set", "Model", "Recall at 20", "Seconds", "With the choice fixed", "Choice")
    gd.recommend(split("amazon-beauty")[0][:3000], model="blend:64:iterations=1:ridge=1")
    for name in ("gowalla", "amazon-beauty"):
        train, test = split(name)
        for model in ("auto", "item-item"):
            seconds, lists = timed(lambda: gd.recommend(train, top=20, model=model))  # noqa: B023
            fixed, _ = timed(lambda: gd.recommend(train, top=20, model=lists.model))  # noqa: B023
            recall = recall_at_20(lists, test)
            print_row([name, f"`{model}`", f"{recall:.4f}", f"{seconds:.1f}", f"{fixed:.1f}", f"`{lists.model}`"])
    seconds, _ = timed(lambda: implicits_model(split("gowalla")[0], 512))
    print_row(["gowalla", "implicit's ALS at rank 512, training alone", "", f"{seconds:.1f}", "", ""])


def related(top: int = 10) -> None:
    """The best of three runs. A peer's list includes the item itself, so it is asked for one more."""
    import similaripy

    print_header("Ten related items", "gum-dask, s", "implicit, s", "similaripy, s")
    for name in ("gowalla", "shop"):
        values = ratings(name)
        values.data[:] = 1
        as_floats, by_item = sparse.csr_matrix(values, dtype=np.float64), sparse.csr_matrix(values.T)
        jobs = (
            lambda: gd.related(values, top),  # noqa: B023
            lambda: CosineRecommender(top + 1, num_threads=2).fit(as_floats, show_progress=False),  # noqa: B023
            lambda: similaripy.cosine(by_item, k=top + 1, verbose=False, num_threads=2, format_output="csr"),  # noqa: B023
        )
        print_row([f"`{name}`", *(f"{min(timed(job)[0] for _ in range(3)):.2f}" for job in jobs)])


def new_items() -> None:
    print_header("Hits of 8 new items, 3 cuts", "Baseline", "The forecast", "`auto`")
    for name in ("online-retail", "movietweetings", "ta-feng"):
        rows = (
            gd.backtest(*read_dated_set(name), 1, 8, ways="personal,auto", new_items=True).to_frame().set_index("way")
        )
        print_row([name, *(f"{rows.hits[way]:,}" for way in ("baseline", "personal", "auto"))])


if __name__ == "__main__":
    print(describe_processor())
    run_tables(quality, related, new_items)
