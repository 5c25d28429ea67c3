"""Small dated logs, and the figures that pandas gives for them."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")


def day(number):
    return str((START + pd.Timedelta(days=number)).date())


def shop(seed=0, n_users=60, n_items=14, n_days=49, rate=0.02, has_tastes=True):
    """Order lines in no order, with repeats on one day. Without tastes, every pair has the same chance each day."""
    rng = np.random.default_rng(seed)
    liking = np.where(np.arange(n_users)[:, None] % 2 == np.arange(n_items) % 2, 3, 0.3) if has_tastes else 1
    days, users, items = np.nonzero(rng.random((n_days, n_users, n_items)) < rate * liking)
    lines = rng.permutation(np.r_[np.arange(len(days)), np.arange(0, len(days), 9)])
    return pd.DataFrame(
        {
            "user": [f"u{user:03}" for user in users[lines]],
            "item": [f"i{item:02}" for item in items[lines]],
            "quantity": rng.integers(1, 5, len(lines)),
            "date": START + pd.to_timedelta(days[lines] * 24 + rng.integers(0, 24, len(lines)), "h"),
        }
    )


def pairs_in(log, since, until, new_items=False):
    rows = log.sort_values("date").drop_duplicates(["user", "item"]) if new_items else log
    rows = rows[(rows.date >= since) & (rows.date < until)]
    return set(zip(rows.user, rows.item, strict=True))


def offered(summary):
    return dict(zip(summary.user_ids, summary.item_ids[summary.labels].tolist(), strict=True))
