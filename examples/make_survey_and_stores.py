"""Write flavours.csv, a survey with a tick for each flavour liked, and store_sales.csv. Both are invented."""

from pathlib import Path

import numpy as np
import pandas as pd

FAMILIES = [
    "vanilla, chocolate, caramel, cookie dough, fudge, brownie",
    "strawberry, raspberry, cherry, peach",
    "lemon, mango, passion fruit, lime",
    "pistachio, hazelnut, coffee, rum and raisin",
    "mint, liquorice",
]
N_RESPONDENTS, N_STORES = 300, 48


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parent
    flavours = [name for names in FAMILIES for name in names.split(", ")]
    family = np.repeat(np.arange(len(FAMILIES)), [names.count(",") + 1 for names in FAMILIES])
    appeal = rng.uniform(0.5, 1, len(flavours))
    is_own = rng.choice(len(FAMILIES), (N_RESPONDENTS, 1), p=[0.45, 0.2, 0.15, 0.12, 0.08]) == family
    ticks = np.where(rng.random(is_own.shape) < appeal * np.where(is_own, 0.8, 0.03), "x", "")
    respondents = pd.Index([f"r{number + 1:03}" for number in range(N_RESPONDENTS)], name="respondent")
    pd.DataFrame(ticks, respondents, flavours).to_csv(folder / "flavours.csv")
    is_local = rng.integers(1, 4, (N_STORES, 1)) == family
    sales = rng.poisson(
        40 * appeal * np.where(is_local, 2.5, 1 + (family == 0) / 2) * rng.gamma(9, 1 / 9, (N_STORES, 1))
    )
    stores = pd.Index([f"s{number + 1:02}" for number in range(N_STORES)], name="store")
    pd.DataFrame(sales, stores, flavours).to_csv(folder / "store_sales.csv")


if __name__ == "__main__":
    main()
