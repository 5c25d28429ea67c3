"""Backtests of real logs, and the forecast's speed: `python -m benchmarks.forecast`."""

import resource
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import gum_dask as gd
from benchmarks.real_sets import DATED_SETS, read_dated_set
from benchmarks.timing import print_header, print_row, run_tables, timed
from benchmarks.workloads import CACHE, DATA
from gum_dask.report.backtests import interval


def backtests() -> None:
    ways = ["bestsellers", "baseline", "kmeans", "history", "forecast", "personal-baseline", "personal"]
    print_header("Log", *(f"`{way}`" for way in ways), "Gain of `forecast`", "Gain of `personal`")
    for name, options in [
        ("online-retail", {}),
        ("online-retail", {"new_items": True}),
        ("online-retail", {"max_users": 0.25}),
        ("online-retail", {"lead_time": "14d"}),
        ("movietweetings", {}),
        ("ta-feng", {}),
    ]:
        log, period = read_dated_set(name)
        rows = {row["way"]: row for row in gd.backtest(log, period, 6, 8, ways=ways, **options).to_dict()["rows"]}
        gains = [f"{interval(rows[way])}; {rows[way]['periods_ahead']} of 3" for way in ("forecast", "personal")]
        shown = ", ".join([name, *(f"`{key}={value}`" for key, value in options.items())])
        print_row([shown, *(f"{rows[way]['hits']:,}" for way in ways), *gains])


def new_products() -> None:
    """Of the products that first sell in a period: their buyers among the tenth of the users with the best chances."""
    print_header("Cut", "Products", "First buyers", "In the best tenth", "Among the most active tenth")
    log, period = read_dated_set("ta-feng")
    rows = pd.read_csv(DATA / DATED_SETS["ta-feng"][0], dtype=str)
    rows = rows.assign(user=rows.CUSTOMER_ID, item=rows.PRODUCT_ID, date=pd.to_datetime(rows.TRANSACTION_DT))
    categories, firsts = rows.groupby("item").PRODUCT_SUBCLASS.first(), rows.groupby("item").date.min()
    for cut in pd.date_range("2001-01-18", periods=3, freq="14D"):
        end, activity = cut + pd.Timedelta(days=14), rows[rows.date < cut].user.value_counts()
        new = firsts.index[(firsts >= cut) & (firsts < end)]
        bought = rows[(rows.date < end) & rows.item.isin(new) & rows.user.isin(activity.index)]
        bought = bought.drop_duplicates(["user", "item"])
        top = gd.recommend(log, top=len(new), forecast=period, until=cut, categories=categories, only_items=new)
        order = np.argsort(top.item_indices, axis=1)
        chances = pd.DataFrame(np.take_along_axis(top.scores, order, 1), top.user_ids, top.item_ids[0][order[0]])
        ranks = chances.rank(ascending=False, method="first").to_numpy()
        own = ranks[chances.index.get_indexer(bought.user), chances.columns.get_indexer(bought.item)]
        tenth = len(activity) // 10
        counts = len(new), len(bought), np.sum(own <= tenth), bought.user.isin(activity.index[:tenth]).sum()
        print_row([cut.date(), *(f"{count:,}" for count in counts)])


def speed() -> None:
    pattern, options, period = DATED_SETS["online-retail"]
    calls = {
        "summarize": lambda: gd.summarize(DATA / pattern, 6, 8, **options),
        "summarize, forecast": lambda: gd.summarize(DATA / pattern, 6, 8, forecast=period, **options),
        "backtest, three cuts": lambda: gd.backtest(DATA / pattern, period, 6, 8, **options),
    }
    seconds = {name: timed(call, repeats=1 if "backtest" in name else 2)[0] for name, call in calls.items()}
    print_header("Online Retail, from its file", "Seconds", "Times a plain summary")
    for name, taken in seconds.items():
        print_row([name, f"{taken:.1f}", f"{taken / seconds['summarize']:.1f}"])


def _orders(part: int, n_users: int = 100_000, n_items: int = 20_000) -> pd.DataFrame:
    """25 events a user over half a year. Each user favours one of 12 tastes, whose bestsellers drift."""
    rng = np.random.default_rng(part)
    keenness = rng.gamma(2, size=n_users)
    users = np.r_[np.arange(n_users), rng.choice(n_users, 24 * n_users, p=keenness / keenness.sum())]
    seconds, taste = rng.integers(0, 180 * 86_400, len(users)), np.where(rng.random(len(users)) < 0.6, users % 12, 0)
    ranks = (n_items ** rng.random(len(users))).astype(int)
    items = (ranks + 1500 * taste - seconds // (30 * 86_400)) % n_items
    return pd.DataFrame({"user": users + part * n_users, "item": items, "timestamp": 1_700_000_000 + seconds})


def large_store(n_users: int) -> Path:
    if not (store := CACHE / f"orders-{n_users}").exists():
        gd.ingest(dd.from_map(_orders, range(n_users // 100_000)), store)
    return store


def scale() -> None:
    print_header("From a store", "Users", "Events", "Seconds", "Peak memory, GB")
    for job in ("summarize(store, 6, 8, forecast='28d')", "recommend(store, top=8, forecast='28d')"):
        for n_users in (200_000, 2_000_000):
            make = f"from benchmarks.forecast import large_store; large_store({n_users})"
            subprocess.run([sys.executable, "-c", make], check=True)
            program = f"from benchmarks.forecast import *; store = large_store({n_users}); measure(lambda: gd.{job})"
            printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
            print_row([f"`{job.partition('(')[0]}`", f"{n_users:,}", f"{25 * n_users:,}", *printed.split()])


def measure(call: object) -> None:
    seconds = timed(lambda: call().save(CACHE / "forecast-result"))[0]
    print(f"{seconds:.1f} {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}")


if __name__ == "__main__":
    run_tables(backtests, new_products, speed, scale)
