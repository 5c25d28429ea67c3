"""Random plans, and what dense tables and plain loops say that they must give."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

import gum_dask as gd
from gum_dask.models import factors
from gum_dask.summary import group_rules
from gum_dask.topk import pairs as own_pairs
from gum_dask.topk import searches
from tests.logs import day, pairs_in, shop

LOG = shop(n_users=48, n_items=12, rate=0.03)
CUT, END = day(42), day(49)
PAST = LOG[LOG.date < CUT]
USERS, ITEMS = sorted(set(PAST.user)), sorted(set(PAST.item))
KINDS = ("stored", "factors", "forecast", "own")
SIZE = 3


def take_the_paths_of_large_jobs(monkeypatch):
    """So few users would fit one block of factors, one matrix product and one transportation problem."""
    monkeypatch.setattr(factors, "MAX_BLOCK_ROWS", 13)
    monkeypatch.setattr(searches, "suits_one_product", lambda *_: False)
    monkeypatch.setattr(own_pairs, "MIN_PAIRS_TO_COMPILE", 0)
    monkeypatch.setattr(group_rules, "CELLS_AT_ONCE", 30)


@dataclass
class Scores:
    """One kind of score: how to ask for it, and its table of users × items, with NaN for a missing pair."""

    source: object
    options: dict
    table: pd.DataFrame
    has_events: bool


def as_table(frame):
    return frame.pivot(index="user", columns="item", values="score").reindex(index=USERS, columns=ITEMS).astype(float)


@cache
def chances():
    return as_table(gd.recommend(LOG, top=len(ITEMS), forecast="7d", until=CUT).to_frame())


def scores_of(kind, rng):
    """Small whole numbers, so that many tie and some are negative."""
    if kind == "forecast":
        return Scores(LOG, {"forecast": "7d", "until": CUT}, chances(), True)
    if kind == "stored":
        sums = PAST.assign(score=PAST.quantity - 2).groupby(["user", "item"], as_index=False).score.sum()
        log, table = LOG.assign(quantity=LOG.quantity - 2), as_table(sums)
        table.attrs["least_quantity"] = 2  # a lower one is now negative, and so is no recent purchase
        return Scores(log, {"until": CUT, "duplicates": "sum"}, table, True)
    users, items = rng.integers(1, 4, (len(USERS), 3)) * 1.0, rng.integers(-2, 3, (len(ITEMS), 3)) * 1.0
    table = pd.DataFrame(users @ items.T, USERS, ITEMS)
    if kind == "factors":
        return Scores(gd.read_factors(users, items, user_ids=USERS, item_ids=ITEMS), {}, table, False)
    table = table.mask(rng.random(table.shape) < 0.3 * (1 - np.eye(*table.shape)))
    table.iloc[:, 0] = table.iloc[:, 0].fillna(0)
    frame = table.rename_axis(index="user", columns="item").stack().dropna().rename("score").reset_index()
    return Scores(frame.sample(frac=1, random_state=0), {}, table, False)


def some(ids, share, rng):
    return [each for each in ids if rng.random() < share]


def some_pairs(share, rng):
    return pd.DataFrame([(user, item) for user in USERS for item in some(ITEMS, share, rng)], columns=["user", "item"])


def random_rules(job, has_events, rng, share=0.5):
    """Each of the job's rules, with this chance."""
    rules = [
        {"only_users": some(USERS, 0.8, rng)},
        {"exclude_users": some(USERS, 0.15, rng)},
        {"exclude_pairs": some_pairs(0.2, rng)},
        {"control": 0.25},
        {"item_weights": {item: int(rng.integers(1, 4)) for item in ITEMS}},
        {"categories": {item: "abcd"[at % 4] for at, item in enumerate(ITEMS)}, "max_per_category": 1},
    ]
    if has_events:
        rules.append({"exclude_recent": "5d"})
    if job == "summarize":
        rules += [
            {"pin_items": [ITEMS[int(rng.integers(len(ITEMS)))]]},
            {"user_weights": {user: int(rng.integers(1, 3)) for user in USERS}},
            {"min_group_size": 12},
        ]
    else:
        markets = {item: ["east", "west"][: 1 + (at % 3 > 0)] for at, item in enumerate(ITEMS)}
        rules += [
            {"only_items": ITEMS[1:]},
            {"exclude_items": [ITEMS[5]]},
            {"only_pairs": some_pairs(0.7, rng)},
            {"user_markets": {user: rng.choice(["east", "west"]) for user in USERS}, "item_markets": markets},
        ]
    return {name: value for rule in rules if rng.random() < share for name, value in rule.items()}


def audience(rules):
    return [
        user for user in USERS if user in rules.get("only_users", USERS) and user not in rules.get("exclude_users", ())
    ]


def as_set(pairs):
    return set(zip(pairs.user, pairs.item, strict=True))


def excluded(rules, least_quantity=0):
    pairs = as_set(rules["exclude_pairs"]) if "exclude_pairs" in rules else set()
    return pairs | pairs_in(LOG[LOG.quantity >= least_quantity], day(37), CUT) if "exclude_recent" in rules else pairs


def worth(table, rules):
    """Each chosen user's weighted scores, with NaN for a pair that counts for nothing."""
    gone = excluded(rules, table.attrs.get("least_quantity", 0))
    table = table * pd.Series(rules.get("item_weights", dict.fromkeys(ITEMS, 1)))
    for user, item in gone:
        if user in table.index:
            table.loc[user, item] = np.nan
    return table.loc[audience(rules)]


def fits_the_cap(items, rules):
    counts = Counter(rules["categories"][item] for item in items) if "categories" in rules else Counter()
    return max(counts.values(), default=0) <= rules.get("max_per_category", 0)


def personal_lists(table, rules):
    lists, own_candidates = {}, as_set(rules["only_pairs"]) if "only_pairs" in rules else None
    for user, scores in worth(table, rules).iterrows():
        lists[user] = []
        for item in scores.dropna().sort_values(ascending=False, kind="stable").index:
            is_allowed = item in rules.get("only_items", ITEMS) and item not in rules.get("exclude_items", ())
            is_sold = "user_markets" not in rules or rules["user_markets"][user] in rules["item_markets"][item]
            is_candidate = own_candidates is None or (user, item) in own_candidates
            has_room = len(lists[user]) < SIZE and fits_the_cap([*lists[user], item], rules)
            if is_allowed and is_sold and is_candidate and has_room:
                lists[user].append(item)
    return lists


def list_values(table, lists, rules):
    """Users × groups: what each user adds to the utility in each group."""
    values = pd.DataFrame({at: worth(table, rules)[list(items)].sum(axis=1) for at, items in enumerate(lists)})
    return values.mul(pd.Series(rules.get("user_weights", dict.fromkeys(USERS, 1)))[values.index], axis=0)


def best_total(values, least):
    """Of two groups, each with at least `least` members."""
    gains = np.sort(values[1] - values[0])[::-1]
    return max(values[0].sum() + gains[:n_moved].sum() for n_moved in range(least, len(values) - least + 1))


def count_hits(lists):
    happened = pairs_in(LOG, CUT, END)
    return sum((user, item) in happened for user, items in lists.items() for item in items)


def sent_by(result):
    """Each user's items, as the mail merge would have them."""
    if isinstance(result, gd.Summary):
        members = result.members_frame("lists")
        return {user: list(items) for user, items in zip(members.user, members["items"], strict=True)}
    rows = zip(result.user_ids, result.item_ids, result.counts, strict=True)
    return {user: list(items[:count]) for user, items, count in rows}
