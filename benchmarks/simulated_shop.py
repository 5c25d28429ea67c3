"""A year of the shipped pipelines' plans in a shop whose true effects are known."""

import logging
import warnings

import numpy as np
import pandas as pd

import gum_dask as gd
from gum_dask.evaluation.effects import measure, pooled_cost, pooled_effects
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import DAY
from gum_dask.planning.outcomes import Outcomes

N_USERS, N_ITEMS, N_EARLIER, N_MONTHS, DAYS = 2000, 40, 4, 12, 28
START = pd.Timestamp("2025-01-01")
MARGINS, COST, DISCOUNT, LIFT = 2 + np.arange(N_ITEMS) % 4.0, 0.6, 0.3, 0.3
_COUPONS = {"top": 4, "max_users": 1200, "max_offers": 300, "min_new_items": 1}
PLANS = {
    "coupons": {**_COUPONS, "control": 0.2},
    "coupons, control of 5%": {**_COUPONS, "control": 0.05},
    "campaign, control of 5%": {"n_groups": 4, "items_per_group": 4, "control": 0.05, "method": "kmax", "restarts": 2},
}


def orders(rng: np.random.Generator) -> pd.DataFrame:
    """Customers differ widely in how often they come, and in how much they take."""
    n_days = (N_EARLIER + N_MONTHS) * DAYS
    tastes = rng.gamma(0.5, size=(N_USERS, N_ITEMS)) / np.arange(1, N_ITEMS + 1) ** 0.5
    rates = rng.lognormal(-2.8, 0.9, (N_USERS, 1)) * tastes / tastes.sum(axis=1, keepdims=True)
    users, items = np.divmod(np.repeat(np.arange(rates.size), rng.poisson(rates.ravel() * n_days)), N_ITEMS)
    units = np.ceil(rng.lognormal(0, 0.9, N_USERS)[users] * rng.lognormal(0, 0.7, len(users)))
    dates = START + pd.to_timedelta(rng.integers(0, n_days, len(users)), "D")
    return pd.DataFrame({"user": users, "item": items, "date": dates, "quantity": units})


def simulate_year(plan: str, seed: int) -> dict[str, list[bool]]:
    """Whether each month's interval covers the truth, and last the pooled one's: without an effect, and with one."""
    logging.getLogger("gum_dask").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", gd.ResultWarning)
    rng = np.random.default_rng(seed)
    log = orders(rng)
    matrix, weights, results = gd.read_matrix(log, duplicates="sum"), dict(enumerate(MARGINS)), []
    starts = [START + pd.Timedelta(days=(N_EARLIER + month) * DAYS) for month in range(N_MONTHS)]
    for start in starts:
        options = {**PLANS[plan], "forecast": f"{DAYS}d", "until": start, "item_weights": weights, "seed": seed}
        if "top" in options:
            results.append(gd.recommend(matrix, exclude_pairs=results[-3:] or None, **options))
        else:
            results.append(gd.summarize(matrix, **options))
    extra = [_more_purchases(result, log, start, rng) for result, start in zip(results, starts, strict=True)]
    quiet = _measured(results, starts, matrix)
    effects = [*(each.effects for each in quiet), pooled_effects(quiet)]
    found = {
        f"None, {name}": [each[name]["low"] <= 0 <= each[name]["high"] for each in effects]
        for name in ("hits", "listed_value", "value")
    }
    lifted = _measured(results, starts, gd.read_matrix(pd.concat([log, *extra]), duplicates="sum"))
    gains = [float(more.quantity @ MARGINS[more.item]) for more in extra]
    found["Planted, net margin"] = []
    for gain, cost in zip([*gains, sum(gains)], [*(each.cost for each in lifted), pooled_cost(lifted)], strict=True):
        truth = (gain - cost["total"] - cost["discount"]) / cost["mailed"]
        found["Planted, net margin"].append(cost["net_effect"]["low"] <= truth <= cost["net_effect"]["high"])
    return found


def _more_purchases(result: object, log: pd.DataFrame, start: pd.Timestamp, rng: np.random.Generator) -> pd.DataFrame:
    """Each mailed user repeats some of their purchases of listed items. The next mailings are made without these."""
    if isinstance(result, gd.Summary):
        wide = result.members_frame("wide")
        sent = wide.melt("user", [name for name in wide if name.startswith("item_")], value_name="item").dropna()
    else:
        sent = result.to_frame()
    period = log[(log.date >= start) & (log.date < start + pd.Timedelta(days=DAYS))]
    bought = period.merge(sent[["user", "item"]].astype(int))
    return bought[rng.random(len(bought)) < LIFT]


def _measured(results: list, starts: list[pd.Timestamp], matrix: gd.Matrix) -> list:
    """As `evaluate` measures them, without its rivals, which would take most of the time."""
    log, found = Dataset(matrix).log("evaluate"), []
    for result, start in zip(results, starts, strict=True):
        since, money = start.value // 1000, (MARGINS[log.item_ids], np.full(log.shape[1], DISCOUNT))
        found.append(
            measure(Outcomes(result._stored.mailing(), log, since, since + DAYS * DAY, since, False, *money), COST)
        )
    return found
