"""What a release promises, as plain JSON: its signatures, its flags and its seeded results.

Run in a checkout of the release, `python -m tests.release.snapshot > FILE` writes the file that the tests compare with.
A job's name starts with "forecast" if, and only if, its result depends on the forecast model.
"""

import hashlib
import inspect
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import sparse

import gum_dask as gd
from gum_dask.cli.main import app
from tests.logs import shop

EXAMPLES = Path(__file__).parents[2] / "examples"
RATINGS, TITLES = EXAMPLES / "ratings.csv", EXAMPLES / "titles.csv"
ORDERS, PRODUCTS, CUSTOMERS = (EXAMPLES / f"{name}.csv" for name in ("orders", "products", "customers"))
RESULT_MEMBERS = {
    "Matrix": "shape nnz user_ids item_ids to_dask_array",
    "Factors": "shape rank user_factors item_factors user_ids item_ids",
}


def parameters(function):
    return [[name, each.kind.name, repr(each.default)] for name, each in inspect.signature(function).parameters.items()]


def signatures():
    """The parameters of each public function and method; None for an attribute."""
    found = {name: parameters(getattr(gd, name)) for name in gd.__all__ if name.islower()}
    found["GroupUtility"] = parameters(gd.GroupUtility)
    values = np.eye(3)
    results = [gd.read_matrix(values), gd.read_factors(values, values), gd.recommend(values, values, 1)]
    results += [gd.summarize(values, 1, 1), gd.compare(values, 1, 1), gd.GroupUtility(1, 1).fit(values)]
    results += [gd.backtest(shop(), "7d", 1, 1, cuts=1, ways="bestsellers")]
    for result in results:
        kind = type(result)
        own = [name for name in {**vars(kind), **vars(result)} if not name.startswith(("_", "set_"))]
        for name in RESULT_MEMBERS[kind.__name__].split() if kind.__name__ in RESULT_MEMBERS else own:
            member = getattr(result, name)
            found[f"{kind.__name__}.{name}"] = parameters(member) if inspect.ismethod(member) else None
    return found


def flags():
    """For each command, its arguments in order, and what each flag takes."""

    def takes(each):
        is_switch = getattr(each, "is_flag", False)
        return {"switch": is_switch, "repeats": each.multiple or each.nargs == -1, "required": each.required}

    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {spelling: takes(each) for each in options for spelling in [*each.opts, *each.secondary_opts]}
        found[name]["arguments"] = [takes(each) for each in command.params if each not in options]
    return found


def digest(array):
    return hashlib.sha256(json.dumps(np.asarray(array).tolist()).encode()).hexdigest()[:16]


def signed_values():
    rng = np.random.default_rng(1)
    return sparse.csr_array(rng.integers(-2, 6, (300, 12)) * (rng.random((300, 12)) < 0.4))


def whole_factors():
    """Small whole numbers: their products are exact on every machine, and tie often."""
    rng = np.random.default_rng(2)
    return rng.integers(-3, 4, (900, 16)).astype(np.float32), rng.integers(-3, 4, (200, 16)).astype(np.float32)


def summary_of(source, n_groups=4, items_per_group=3, **options):
    summary = gd.summarize(source() if callable(source) else source, n_groups, items_per_group, **options)
    record = summary.to_dict()
    figures = {key: round(record[key], 4) for key in ("utility", "top_l_utility", "upper_bound")}
    held_out = {key: round(each["mean"], 6) for key, each in record.get("holdout", {}).items() if key == "summary"}
    return {"lists": summary.item_ids.tolist(), "labels": digest(summary.labels), **figures, **held_out}


def lists_of(**options):
    top = gd.recommend(*whole_factors(), **options)
    return {"items": digest(top.item_indices), "counts": digest(top.counts), "users": digest(top.user_ids)}


def comparison():
    rows = gd.compare(signed_values(), "1-3", 2, methods="search,kma,kms,top-l", seed=3).to_dict()["rows"]
    return [[row["k"], row["method"], round(row["utility"], 4)] for row in rows]


METHODS = "search kmax greedy lazy-greedy stochastic-greedy optimal top-l random smart kcpgc"
JOBS = {f"summarize {name}": partial(summary_of, signed_values, 3, 2, method=name, seed=5) for name in METHODS.split()}
JOBS |= {
    "summarize a file": partial(summary_of, RATINGS, names=TITLES, certify=True),
    "summarize under rules": partial(summary_of, RATINGS, categories=TITLES, max_per_category=1, seed=1),
    "summarize with weights": partial(
        summary_of, signed_values, user_weights=np.arange(300) % 3, item_weights=np.arange(12) / 4, pin_items=[2]
    ),
    "summarize with a holdout": partial(summary_of, signed_values, holdout=0.3, seed=2),
    "summarize factors": partial(summary_of, whole_factors, method="kmax"),
    "compare": comparison,
    "recommend": partial(lists_of, top=7),
    "recommend by brute force": partial(lists_of, top=3, method="brute", exclude_items=[0, 5]),
    "recommend with exclusions": partial(
        lists_of, exclude_pairs=np.arange(900)[:, None] % 7 == np.arange(200) % 7, only_users=[4, 800, 2]
    ),
}

CUT = "2026-06-01"
PAST = {"where": "quantity>0", "duplicates": "sum", "until": CUT}
MARGINS = {"item_weights": PRODUCTS, "weight_column": "margin"}
CAPS = {"categories": PRODUCTS, "max_per_category": 1}
SIZES = {"min_group_size": 140, "max_group_size": 180}
# The releases counted a control of a fifth among those sizes. Now they count the pieces that are printed.
PIECES = {"min_group_size": 112, "max_group_size": 144}
IN_STOCK = [f"p{number:02}" for number in range(1, 41) if number % 3]
SCORES = "way n_groups hits weighted_hits gain low high precision recall ndcg coverage"
EFFECTS = "group treated_users control_users treated control effect low high"
FORECAST_WAYS = ("forecast", "personal")


def rounded(value, digits=4):
    """Plain JSON whose floats are cut to digits that do not depend on the processor."""
    if isinstance(value, dict):
        return {key: rounded(each, digits) for key, each in value.items()}
    if isinstance(value, list):
        return [rounded(each, digits) for each in value]
    return round(value, digits) if isinstance(value, float) else value


def picked(record, keys):
    """Only these keys are promised, so that a later release may add others."""
    return {key: record[key] for key in keys.split() if key in record}


def last_week():
    """The pairs that were bought in the week before the cut, without their dates."""
    orders = pd.read_csv(ORDERS)
    return orders.loc[(orders.date >= "2026-05-25") & (orders.date < CUT), ["customer", "product"]].drop_duplicates()


def markets():
    products = pd.read_csv(PRODUCTS).itertuples()
    return {
        "user_markets": pd.read_csv(CUSTOMERS)[["customer", "area"]],
        "item_markets": {row.product: ["country"] + ["town"] * (row.category != "Garden") for row in products},
    }


def groups_of(summary, digits=4):
    return {
        "lists": summary.item_ids.tolist(),
        "sizes": np.bincount(summary.labels[summary.labels >= 0]).tolist(),
        "users": digest(summary.user_ids),
        "labels": digest(summary.labels),
        "utility": round(summary.utility, digits),
    }


def rows_of(top):
    frame = top.to_frame()
    found = {name: digest(frame[name]) for name in ("user", "item", "name", "source") if name in frame}
    return found | {"rows": len(frame), "mean_score": round(float(frame.score.astype(float).mean()), 4)}


def forecast_summary(**options):
    """The model has float32 parts, so the utility is promised only to the nearest whole number."""
    return groups_of(gd.summarize(ORDERS, 3, 3, forecast="28d", **PAST, **options), digits=0)


def forecast_lists(**options):
    return rows_of(gd.recommend(ORDERS, top=3, forecast="28d", **PAST, **options))


BACKTESTS = {
    "by the default ways": {},
    "of new items": {"new_items": True},
    "with weights": {"item_weights": {f"i{item:02}": 1 + item % 4 / 2 for item in range(14)}},
    "over a range of k": {"n_groups": "1-3", "ways": "history,forecast", "cuts": 1},
}


@cache
def named_backtest(name):
    return backtest(**BACKTESTS[name])


def backtest(n_groups=2, cuts=2, **options):
    return gd.backtest(shop(n_users=120), "7d", n_groups, 3, cuts=cuts, seed=1, **options).to_dict()


def scores_of(record, by_forecast=False):
    """The rows of the ways that use the forecast model, or those of the other ways."""
    rows = [row for row in record["rows"] if (row["way"] in FORECAST_WAYS) == by_forecast]
    rows = [picked(row, SCORES) for row in rows if not row["way"].endswith("baseline")]
    return {"periods": [[period["since"], period["until"]] for period in record["periods"]], "rows": rounded(rows)}


def backtest_scores(name, by_forecast):
    record = named_backtest(name)
    return scores_of(record, by_forecast) | (picked(record, "enough_groups") if by_forecast else {})


def campaign(**options):
    return gd.summarize(ORDERS, 3, 3, **PAST | options)


def effect_of(summary, digits=4):
    """Each group has dozens of users in its control, so none is pooled with another."""
    record = gd.evaluate(summary, ORDERS, where="quantity>0", since=CUT, until="2026-06-29").to_dict()
    effects = {
        name: [picked(figures, EFFECTS) for figures in (measure, *measure["groups"])]
        for name, measure in picked(record["effect"], "hits weighted_hits value").items()
    }
    return groups_of(summary, digits) | scores_of(record) | {"effect": rounded(effects)}


def next_campaign():
    options = {"exclude_pairs": last_week(), "control": 0.2, "pin_items": ["p05"], **PIECES, **MARGINS, **CAPS}
    summary = campaign(previous=campaign(until="2026-02-01", **options), **options)
    return effect_of(summary) | rounded(picked(summary.to_dict()["previous"], "moved_share"))


def assignment(**options):
    return groups_of(campaign(until="2026-02-01").assign(ORDERS, **PAST, **options))


def lists_for_everyone(events_as, **options):
    """A release trained the model, which knows 50 of the 60 users who have events. `stranger` has none."""
    model = Path(__file__).parents[1] / "samples" / "factors-1-shop"
    events = {name: gd.read_matrix(shop(), duplicates="sum") for name in events_as}
    return rows_of(gd.recommend(model, top=3, **events, **options))


JOBS |= {
    "forecast summary": forecast_summary,
    "forecast summary of new items": partial(forecast_summary, new_items=True),
    "forecast summary with weights": partial(
        forecast_summary, user_weights={f"c{user:03}": 1 + user % 3 for user in range(1, 501)}, **MARGINS
    ),
    "forecast summary with caps and pins": partial(forecast_summary, pin_items=["p05"], **CAPS),
    "forecast summary of some items": partial(forecast_summary, only_items=IN_STOCK),
    "forecast campaign": lambda: effect_of(
        campaign(forecast="28d", exclude_pairs=last_week(), control=0.2, **PIECES), digits=0
    ),
    "forecast lists": forecast_lists,
    "forecast lists of new items": partial(forecast_lists, new_items=True),
    "forecast lists with weights and caps": partial(forecast_lists, **MARGINS, **CAPS),
    "forecast lists in markets": lambda: forecast_lists(**markets()),
    "forecast lists of some items": partial(forecast_lists, only_items=IN_STOCK),
    **{f"forecast backtest {name}": partial(backtest_scores, name, True) for name in BACKTESTS},
    **{f"backtest {name}": partial(backtest_scores, name, False) for name in BACKTESTS},
    "backtest of factors": lambda: scores_of(backtest(ways="nmf:2,distributed-als:2")),
    "campaign with group sizes": lambda: groups_of(campaign(**SIZES)),
    "campaign with exclusions": lambda: groups_of(campaign(exclude_pairs=last_week())),
    "campaign with a control": lambda: effect_of(campaign(control=0.2, seed=7)),
    "campaign after a previous one": next_campaign,
    "assign": assignment,
    "assign to the saved groups": partial(assignment, keep_groups=True),
    "recommend with fold-in": partial(lists_for_everyone, events_as=["new_users"]),
    "recommend with a fallback": partial(
        lists_for_everyone, events_as=["fallback"], only_users=["u001", "u055", "stranger"]
    ),
    "recommend with fold-in and a fallback": partial(
        lists_for_everyone, events_as=["new_users", "fallback"], only_users=["u001", "u055", "stranger"]
    ),
}

if __name__ == "__main__":
    promised = {"signatures": signatures(), "flags": flags(), "results": {name: job() for name, job in JOBS.items()}}
    lines = [
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(content[key])}" for key in content)
        + "}"
        for part, content in promised.items()
    ]
    print("{" + ",\n".join(lines) + "}")
