"""Does the evidence hold? `python -m benchmarks.evidence [coverage] [hillstrom] [narrowing]`."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask
import numpy as np
import pandas as pd

import gum_dask as gd
from benchmarks.real_sets import ORDERS
from benchmarks.simulated_shop import PLANS, simulate_year
from benchmarks.timing import print_header, print_row, run_tables
from benchmarks.workloads import DATA


def _on_one_thread(plan: str, seed: int) -> dict:
    with dask.config.set(scheduler="synchronous"):
        return simulate_year(plan, seed)


def coverage(n_seeds: int = 12) -> None:
    print_header("Plan", "Effect", "Months covered", "Years covered")
    with ProcessPoolExecutor(2) as pool:
        for plan in PLANS:
            years = list(pool.map(partial(_on_one_thread, plan), range(n_seeds)))
            for kind in years[0]:
                is_covered = np.array([year[kind] for year in years])
                months, pooled = is_covered[:, :-1], is_covered[:, -1]
                print_row([plan, kind, f"{months.mean():.1%} of {months.size}", f"{pooled.sum()} of {len(pooled)}"])


def hillstrom_effect() -> dict:
    """Of the men's e-mail on spend, with last year's spend as an earlier event."""
    people = pd.read_csv(DATA / "hillstrom/hillstrom.csv.gz").query("segment != 'Womens E-Mail'").rename_axis("user")
    spans = {"history": "2008-03-01", "spend": "2008-03-25"}
    log = pd.concat(people[name].rename("value").reset_index().assign(date=day) for name, day in spans.items())
    log = log[log.value > 0].assign(item="clothes")
    table = (people.segment == "No E-Mail").rename("control").reset_index().assign(item="clothes")
    return gd.evaluate(table, log, since="2008-03-20", until="2008-03-26").to_dict()["effect"]["value"]


def hillstrom() -> None:
    found = hillstrom_effect()
    print_header("Spend per customer", "Effect", "Low", "High")
    for name, figures in (("Unadjusted", found["unadjusted"]), ("Adjusted", found)):
        print_row([name, *(f"{figures[end]:.3f}" for end in ("effect", "low", "high"))])


def revenue_margins(seed: int = 0) -> list[tuple[str, float, float]]:
    """For each cut of Online Retail, where nothing was mailed: half the interval's width, plain and adjusted."""
    log = gd.read_matrix(DATA / "online-retail/online_retail.csv.gz", **ORDERS, price_column="UnitPrice")
    found = []
    for cut in ("2011-09-17", "2011-10-15", "2011-11-12"):
        lists = gd.recommend(log, top=4, forecast="28d", until=cut, control=0.2, seed=seed)
        effect = gd.evaluate(lists, log).to_dict()["effect"]["value"]
        found.append((cut, *((each["high"] - each["low"]) / 2 for each in (effect["unadjusted"], effect))))
    return found


def narrowing() -> None:
    print_header("Cut", "Plain interval of revenue", "Adjusted", "Narrower by")
    for cut, plain, adjusted in revenue_margins():
        print_row([cut, f"±{plain:.1f}", f"±{adjusted:.1f}", f"{1 - adjusted / plain:.0%}"])


if __name__ == "__main__":
    run_tables(coverage, hillstrom, narrowing)
