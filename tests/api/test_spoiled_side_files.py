"""A spoiled opt-out, recall, ban or stock file gives the clean result, or a refusal that names the file."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd

CUT, N_USERS, N_ITEMS = "2025-05-01", 60, 16
QUICK = {"method": "kmax", "restarts": 2}
STYLES = {
    "text": (lambda n: f"cu{n + 100}", lambda n: f"sk{n + 10}"),
    "padded": (lambda n: f"{n + 1:05}", lambda n: f"{n + 1:04}"),
    "numbers": (lambda n: n + 1, lambda n: n + 1),
}


@cache
def orders(style):
    rng, (user, item) = np.random.default_rng(5), STYLES[style]
    users = rng.integers(0, N_USERS, 4000)
    items = (rng.geometric(0.3, 4000) - 1 + users % 2 * 3) % N_ITEMS
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 150, 4000), "D")
    return pd.DataFrame({"user": list(map(user, users)), "item": list(map(item, items)), "date": dates})


def clean_table(option, style, rng):
    user, item = STYLES[style]
    users = [user(n) for n in rng.choice(np.arange(20, N_USERS), 12, replace=False)]
    return pd.DataFrame(
        {
            "exclude_users": {"customer": users},
            "exclude_items": {"product": [item(3), item(4)]},
            "max_offers": {"product": [item(3), item(4)], "stock": [17, 0]},
            "forbid_pairs": {"customer": users, "product": item(3)},
            "exclude_pairs": {"customer": users, "product": item(3)},
        }[option]
    ).astype(str)


def in_ids(change):
    def spoil(table, rng):
        table, rows = table.copy(), rng.random(len(table)) < 0.6
        rows[0] = True
        for name in table.columns.intersection(["customer", "product"]):
            table[name] = np.where(rows, table[name].map(change), table[name])
        return table.to_csv(index=False)

    return spoil


def with_cell(text):
    def spoil(table, rng):
        table = table.copy()
        table.loc[int(rng.integers(len(table))), table.columns[-1]] = text
        return table.to_csv(index=False)

    return spoil


def with_strangers(table, _):
    strangers = table[:1].copy()
    strangers.iloc[0, 0] += "777"
    return pd.concat([strangers, table]).to_csv(index=False)


# Each of these must give the clean result.
HARMLESS = {
    "capitals": in_ids(str.upper),
    "spaces": in_ids(lambda text: f"\xa0{text[:2]} {text[2:]} "),
    "lost zeros": in_ids(lambda text: text.lstrip("0")),
    "added zeros": in_ids(lambda text: f"00{text}"),
    "floats": in_ids(lambda text: f"{int(text)}.0" if text.isdigit() else f"'{text}"),
    "row key first": lambda table, _: table.set_axis(range(1, len(table) + 1)).to_csv(index_label="id"),
    "no header": lambda table, _: table.to_csv(index=False, header=False),
    "valid until": lambda table, _: table.assign(valid_until="2027-01-31").to_csv(index=False),
    "strangers": with_strangers,
}
# These may be refused, and the last three must be.
DOUBTFUL = {
    "unknown names": lambda table, _: (
        table.rename(columns={"customer": "kunde", "product": "artikel"})
        .set_axis(range(1, len(table) + 1))
        .to_csv(index_label="nr")
    ),
    "failed lookup": with_cell("#N/A"),
    "broken reference": with_cell("#REF!"),
    "no bytes": lambda *_: "",
}


@cache
def june(style):
    return gd.summarize(orders(style), 3, 2, forecast="28d", until="2025-04-15", **QUICK)


def members(summary):
    return summary.members_frame("wide")


JOBS = {
    "summarize": lambda style, rule: members(
        gd.summarize(orders(style), 3, 2, forecast="28d", until=CUT, **QUICK, **rule)
    ),
    "recommend": lambda style, rule: gd.recommend(orders(style), top=3, forecast="28d", until=CUT, **rule).to_frame(),
    "assign": lambda style, rule: members(june(style).assign(orders(style), until=CUT, **rule)),
    "previous": lambda style, rule: members(gd.summarize(orders(style), previous=june(style), until=CUT, **rule)),
    "backtest": lambda style, rule: gd.backtest(orders(style), "28d", 3, 2, cuts=1, ways="forecast", **rule).to_frame(),
}
OPTIONS = ("exclude_users", "exclude_items", "max_offers", "forbid_pairs", "exclude_pairs")
UNFIT = {("recommend", "forbid_pairs"), ("assign", "exclude_items")}
CASES = [(job, option) for job in JOBS for option in OPTIONS if (job, option) not in UNFIT]


@pytest.mark.one_case_in(7)
@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_spoiled_file_gives_the_clean_result_or_is_refused_by_name(tmp_path, case):
    (job, option), rng = case, np.random.default_rng(CASES.index(case))
    path, expected = tmp_path / "from-the-crm.csv", {}
    tables = {style: clean_table(option, style, rng) for style in STYLES}
    for style, table in tables.items():
        path.write_text(table.to_csv(index=False))
        expected[style] = JOBS[job](style, {option: path})
        if option == "exclude_users" and job != "backtest":
            assert not set(expected[style]["user"].astype(str)) & set(table["customer"])
    styles = list(STYLES) if job == "recommend" else None
    for name, spoil in (HARMLESS | DOUBTFUL).items():
        for style in styles or [str(rng.choice(list(STYLES)))]:
            path.write_text(spoil(tables[style], rng), encoding="utf-8")
            try:
                got = JOBS[job](style, {option: path})
            except gd.InputError as error:
                assert name in DOUBTFUL and path.name in str(error), (name, style, error)
            else:
                assert name in HARMLESS or name == "unknown names", (name, style)
                pd.testing.assert_frame_equal(got, expected[style], obj=f"{name}, {style}")
