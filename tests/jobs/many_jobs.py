"""Jobs that between them use every kernel. It fails at the first that has to be compiled."""

import numpy as np
import pandas as pd
from numba.core import event
from scipy import sparse

import gum_dask as gd


class Forbidden(event.Listener):
    def on_start(self, started):
        raise SystemExit(f"Compiling {started.data['dispatcher']} for {started.data['args']}")

    def on_end(self, ended):
        """Numba requires this method."""


if __name__ == "__main__":
    event.register("numba:compile", Forbidden())
    rng, size = np.random.default_rng(0), 900_000
    days = np.datetime64("2026-01-01") + rng.integers(60, size=size).astype("timedelta64[D]")
    log = pd.DataFrame({"user": rng.integers(300_000, size=size), "item": rng.integers(300, size=size)})
    log.assign(rating=rng.random(size), date=days).to_csv("numbers.csv", index=False)
    log.assign(user="u" + log.user.astype(str), item=10**12 * log.item, rating=2).to_csv("texts.csv", index=False)
    for name in ("numbers.csv", "texts.csv"):
        gd.summarize(name, 3, 2, duplicates="sum", min_group_size=80_000, restarts=2, time_limit=3)
    gd.recommend("numbers.csv", top=3, forecast="7d").to_dict()
    for values in (
        rng.integers(3, size=(400, 30)),
        rng.random((400, 30)),
        sparse.random_array((400, 2000), density=0.01),
    ):
        for weights in (None, rng.random(400)):
            gd.summarize(values, 130, 3, user_weights=weights, time_limit=0.5)
            gd.summarize(values, 3, 3, user_weights=weights, certify=True, holdout=0.2, time_limit=1)
        gd.summarize(values, 3, 2, method="greedy")
        model = gd.factorize(values, "distributed-als", 4, iterations=2)
        gd.summarize(model, 2, 2, time_limit=0.5)
    gd.summarize(rng.random((20, 6)), 2, 2, method="optimal")
    for dtype in (np.float32, np.float64):
        users, items = (rng.random((count, 20), dtype) for count in (3000, 2000))
        pairs = sparse.random_array((3000, 2000), density=0.3)
        rules = {"categories": np.arange(2000) % 9, "max_per_category": 2, "item_weights": rng.random(2000)}
        for options in ({}, {"top": 40}, {"method": "cantor"}, {"exclude_pairs": pairs}, {"only_pairs": pairs}, rules):
            gd.recommend(users, items, **options).to_dict()
