"""Write orders.csv, products.csv and customers.csv: nine months of an invented shop with habits and seasons."""

from pathlib import Path

import numpy as np
import pandas as pd

AISLES = {
    "Coffee": ("Espresso beans, Filter papers, Decaf blend, Oat milk, Cold brew kit, Frother, Mocha syrup, Moka pot"),
    "Baking": ("Bread flour, Dried yeast, Cocoa powder, Vanilla pods, Cake tin, Icing sugar, Piping bags, Bread knife"),
    "Garden": "Tomato seeds, Potting soil, Watering can, Plant food, Bird seed, Garden twine, Tulip bulbs, Leaf rake",
    "Pets": "Dog biscuits, Cat litter, Chew toy, Flea drops, Salmon kibble, Cooling mat, Pet shampoo, Winter coat",
    "Baby": "Nappies, Baby wipes, Fruit puree, Teething ring, Sun hat, Bath foam, Night light, Wool socks",
}
N_CUSTOMERS, N_DAYS = 500, 270


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parent
    products = pd.DataFrame(
        [(name, aisle) for aisle, names in AISLES.items() for name in names.split(", ")], columns=["name", "category"]
    )
    products.insert(0, "product", [f"p{number:02}" for number in range(1, len(products) + 1)])
    products["margin"] = rng.integers(10, 60, len(products)) / 10
    aisles, peaks = np.repeat(np.arange(len(AISLES)), 8), rng.uniform(0, N_DAYS, len(products))
    own_aisle = rng.choice(len(AISLES), N_CUSTOMERS)[:, None] == aisles
    liking = np.where(own_aisle, 6, 1) * rng.gamma(1.5, size=own_aisle.shape) * rng.gamma(2, size=(N_CUSTOMERS, 1))
    season = 0.1 + np.exp(-(((np.arange(N_DAYS)[:, None] - peaks) / 35) ** 2))
    days, customers, items = np.nonzero(rng.random((N_DAYS, *liking.shape)) < 8e-4 * season[:, None] * liking)
    orders = {
        "date": np.datetime64("2025-10-04") + days,
        "customer": [f"c{customer + 1:03}" for customer in customers],
        "product": products["product"].to_numpy()[items],
        "quantity": rng.choice([1, 2, 3, -1], len(days), p=[0.6, 0.25, 0.13, 0.02]),
    }
    pd.DataFrame(orders).to_csv(folder / "orders.csv", index=False)
    products.to_csv(folder / "products.csv", index=False)
    coupons = products[["product"]].assign(max_offers=np.tile([30, 40, 60, 30], 10), min_offers=0)
    coupons.loc[[4, 20], "min_offers"] = 25  # their suppliers have paid for so many
    coupons.to_csv(folder / "coupons.csv", index=False)
    has_garden, has_baby = own_aisle[:, 16], own_aisle[:, 32]
    people = {
        "customer": [f"c{customer + 1:03}" for customer in range(N_CUSTOMERS)],
        "age": rng.normal(44 + 12 * has_garden - 12 * has_baby, 8).round().astype(int),
        "area": np.where(rng.random(N_CUSTOMERS) < 0.3 + 0.4 * has_garden, "country", "town"),
    }
    pd.DataFrame(people).to_csv(folder / "customers.csv", index=False)


if __name__ == "__main__":
    main()
