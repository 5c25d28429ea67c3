"""Results in the layouts and formats that came after the first release. Their samples are never rewritten."""

import json

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.logs import day, offered, pairs_in, shop
from tests.plans import sent_by

SAMPLES = ROOT / "tests/samples"
STEPS = np.arange(400)
LOG = pd.DataFrame(
    {
        "user": [f"u{at % 13:02}" for at in STEPS],
        "item": [f"i{at * at % 7 + at % 13 // 7 * 4}" for at in STEPS],
        "date": np.datetime64("2024-01-01") + (STEPS // 10).astype("timedelta64[D]"),
    }
)
LATER = {"since": "2024-02-03", "until": "2024-02-10"}

# The second release's samples were made from the first six weeks of this log.
SHOP = shop(n_users=40, n_items=20, rate=0.015)
USERS, ITEMS = sorted(set(SHOP.user)), sorted(set(SHOP.item))
PAST, LAST_WEEK = {"duplicates": "sum", "until": day(42)}, {"since": day(42), "until": day(49)}
CAMPAIGN = SAMPLES / "summary-2-forecast"
CAMPAIGN_LISTS = [["i10", "i03", "i05"], ["i07", "i15", "i05"]]
CAMPAIGN_OPTIONS = {
    "forecast": "7d",
    "new_items": True,
    "only_items": ITEMS[:16],
    "item_weights": {item: 1 + at % 4 / 2 for at, item in enumerate(ITEMS)},
    "pin_items": ["i05"],
    "categories": {item: f"c{at % 3}" for at, item in enumerate(ITEMS)},
    "max_per_category": 1,
    "min_group_size": 18,
    "max_group_size": 22,
    "exclude_pairs": pd.DataFrame({"user": USERS[:10], "item": ["i02", "i03"] * 5}),
    "control": 0.25,
}
LISTS = ["recommendations-2-forecast", "recommendations-2-fold-in"]


@pytest.mark.parametrize("name", ["summary-1-wide-csv", "summary-1-lists-jsonl"])
def test_a_campaign_opens_with_its_members_and_its_control(name):
    summary = gd.load_summary(SAMPLES / name)
    record = json.loads((SAMPLES / name / "summary.json").read_text())
    assert np.bincount(summary.labels).tolist() == [group["size"] for group in record["groups"]]
    assert list(summary.user_ids) == sorted(set(LOG.user))
    assert "effect" in gd.evaluate(SAMPLES / name, LOG, **LATER).to_dict()


def test_lists_open_alike_in_every_layout():
    names = ("recommendations-1-wide-csv", "recommendations-1-lists-jsonl")
    rows = [gd.evaluate(SAMPLES / name, LOG, **LATER).to_dict()["rows"][-1] for name in names]
    assert rows[0] == rows[1]
    assert rows[0]["hits"] > 0


def test_a_backtest_still_has_every_stored_key():
    stored = json.loads((SAMPLES / "backtest-1/backtest.json").read_text())
    now = gd.backtest(LOG, "7d", 2, 2, cuts=1, ways=["bestsellers", "forecast"]).to_dict()
    assert now.keys() >= stored.keys()
    assert all(row.keys() >= old.keys() for row, old in zip(now["rows"][1:], stored["rows"], strict=True))


def saved_pairs(name):
    rows = pd.read_parquet(SAMPLES / name / "recommendations")
    return set(zip(rows.user, rows.item, strict=True))


def listed_pairs(top):
    rows = top.to_frame()
    return set(zip(rows.user, rows.item, strict=True))


def factors():
    rng = np.random.default_rng(0)
    return gd.read_factors(rng.random((40, 4)), rng.random((20, 4)), user_ids=USERS, item_ids=ITEMS)


def weighted_quantity(summary, log):
    lists, weights = offered(summary), CAMPAIGN_OPTIONS["item_weights"]
    return sum(row.quantity * weights[row.item] for row in log.itertuples() if row.item in lists[row.user])


def assert_holds(now, stored):
    """Everything in `stored` is in `now`, which may have more keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(now[key], value)
    elif isinstance(stored, list):
        for each, value in zip(now, stored, strict=True):
            assert_holds(each, value)
    else:
        assert now == pytest.approx(stored)


def test_a_forecast_campaign_opens_with_its_lists_members_and_figures():
    summary = gd.load_summary(CAMPAIGN)
    assert summary.item_ids.tolist() == CAMPAIGN_LISTS
    assert list(summary.user_ids) == USERS
    assert summary.labels.tolist() == pd.read_parquet(CAMPAIGN / "members").group.tolist()
    assert summary.utility == pytest.approx(9.968167)
    groups = summary.to_dict()["groups"]
    assert [(group["size"], group["served"], group["control"]) for group in groups] == [(22, 22, 6), (18, 17, 5)]


def test_a_forecast_campaign_is_assigned_under_its_weights_limits_and_control():
    assigned = gd.load_summary(CAMPAIGN).assign(SHOP, **PAST)
    assert list(map(set, assigned.item_ids)) == list(map(set, CAMPAIGN_LISTS))
    assert all(18 <= size <= 22 for size in np.bincount(assigned.labels))
    assert assigned.to_dict()["control"]["n_users"] in (10, 11)
    assert "did not keep its only_items and exclude_pairs" in assigned.to_dict()["warnings"][0]
    lacking = {name: CAMPAIGN_OPTIONS[name] for name in ("only_items", "exclude_pairs")}
    again = gd.load_summary(CAMPAIGN).assign(SHOP, **PAST, **lacking)
    assert again.to_dict()["forecast"]["new_items"]
    assert all("is excluded for them" in warning for warning in again.to_dict()["warnings"])


def test_a_forecast_campaign_keeps_its_groups_on_later_events():
    summary = gd.load_summary(CAMPAIGN)
    kept = summary.assign(SHOP, keep_groups=True, duplicates="sum")
    assert kept.labels.tolist() == summary.labels.tolist()
    assert kept.utility == weighted_quantity(summary, SHOP) == 618


def test_a_forecast_campaign_starts_the_next_one():
    earlier = gd.load_summary(CAMPAIGN)
    rules = {name: value for name, value in CAMPAIGN_OPTIONS.items() if "group_size" not in name}
    summary = gd.summarize(SHOP, 2, 3, previous=CAMPAIGN, **PAST, **rules)  # the saved sizes counted the control
    assert all(18 <= size <= 22 for size in np.bincount(summary.labels))
    moved_share = summary.to_dict()["previous"]["moved_share"]
    assert moved_share == pytest.approx(np.mean(summary.labels != earlier.labels), abs=0.03)  # one user is unserved
    assert moved_share < 0.5
    assert all("i05" in items and set(items) <= set(ITEMS[:16]) for items in summary.item_ids.tolist())


def test_a_forecast_campaign_has_the_stored_evaluation():
    stored = json.loads((SAMPLES / "evaluation-2/backtest.json").read_text())
    now = gd.evaluate(CAMPAIGN, SHOP, new_items=True).to_dict()
    assert now.keys() >= stored.keys()
    assert_holds(now, {key: stored[key] for key in ("n_users", "items_per_group")})
    for name, measure in stored["effect"].items():  # that release did not adjust for earlier periods
        assert_holds(now["effect"][name], {key: measure[key] for key in ("treated", "control")})
        assert now["effect"][name]["unadjusted"]["effect"] == pytest.approx(measure["effect"])
    # That release's bestsellers lacked the pinned item, so their hits and the gain over them were wrong.
    assert_holds(now["rows"][2], {key: stored["rows"][1][key] for key in ("hits", "weighted_hits", "recall", "ndcg")})
    assert "i05" in now["periods"][0]["rows"][1]["lists"][0]
    effect = now["effect"]["hits"]
    assert (effect["treated_users"], effect["control_users"]) == (29, 11)
    assert effect["unadjusted"]["effect"] == pytest.approx(22 / 40 * (1 / 16 - 0 / 6) + 18 / 40 * (4 / 13 - 1 / 5))


@pytest.mark.parametrize(("name", "hits"), list(zip(LISTS, (10, 3), strict=True)))
def test_saved_lists_are_scored(name, hits):
    row = gd.evaluate(SAMPLES / name, SHOP, new_items=True, **LAST_WEEK).to_dict()["rows"][-1]
    assert row["hits"] == len(saved_pairs(name) & pairs_in(SHOP, **LAST_WEEK, new_items=True)) == hits


@pytest.mark.parametrize("name", LISTS)
def test_saved_lists_can_be_excluded(name):
    left = listed_pairs(gd.recommend(factors(), top=20, exclude_pairs=SAMPLES / name))
    assert len(left) == 40 * (20 - 3)
    assert not left & saved_pairs(name)


@pytest.mark.parametrize("name", LISTS)
def test_saved_lists_give_the_overlap_of_the_next(name):
    top = gd.recommend(factors(), top=3, previous=SAMPLES / name)
    n_shared = len(listed_pairs(top) & saved_pairs(name))
    assert n_shared > 0
    assert top.to_dict()["health"]["overlap"] == pytest.approx(n_shared / 120)


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("recommendations-*")))
def test_saved_lists_load(name, tmp_path):
    loaded, record = (
        gd.load_recommendations(SAMPLES / name),
        json.loads((SAMPLES / name / "recommend.json").read_text()),
    )
    assert loaded.to_dict().items() >= record.items()
    assert len(loaded.to_frame()) == loaded.counts.sum() == record["n_recommendations"]
    assert f"Top {record['top']}" in repr(loaded)
    loaded.save(tmp_path / "again")
    assert gd.load_recommendations(tmp_path / "again").to_frame().equals(loaded.to_frame())


@pytest.mark.parametrize("name", ["summary-3-plan", "recommendations-3-plan"])
def test_a_sample_with_a_plan_and_a_budget_is_scored_by_that_plan(name):
    test = gd.evaluate(SAMPLES / name, SHOP).to_dict()
    result = (gd.load_summary if name.startswith("summary") else gd.load_recommendations)(SAMPLES / name)
    sent = {(user, item) for user, items in sent_by(result).items() for item in items}
    assert len({user for user, _ in sent}) == 16
    assert test["rows"][-1]["hits"] == len(sent & pairs_in(SHOP, *LAST_WEEK.values()))
    assert (test["cost"]["total"], test["effect"]["hits"]["control_users"]) == (8, 4)
    assert "weighted_hits" in test["rows"][-1]
    assert not test["warnings"]


def test_the_sample_of_a_plan_gives_its_own_members_again():
    summary = gd.load_summary(SAMPLES / "summary-3-plan")
    members = summary.assign(SHOP, until=day(42)).members_frame()
    assert members.selected.sum() == 20
    assert not (members.user.isin(USERS[:5]) & (members.group >= 0)).any()


def test_a_grown_store_grows_on_and_knows_its_files(tmp_path):
    SHOP[SHOP.date >= day(42)].to_csv(tmp_path / "renamed.csv", index=False)
    night = SHOP.tail(5).assign(date=pd.Timestamp(day(50)))
    night.to_csv(tmp_path / "night.csv", index=False)
    inputs = [SAMPLES / "store-2-grown", tmp_path / "renamed.csv", tmp_path / "night.csv"]
    grown = gd.ingest(inputs, tmp_path / "store")
    assert grown.events.extent.n_events == len(SHOP) + 5
    whole = pd.concat([SHOP, night]).pivot_table("quantity", "user", "item", "sum", fill_value=0)
    assert gd.summarize(grown, 1, 20, method="kmax").utility == whole.to_numpy().sum()


def test_lists_from_neighbours_still_give_their_reasons():
    sample = SAMPLES / "recommendations-6-item-item"
    user = min(saved_pairs(sample.name))[0]
    assert "Because they had i13" in str(
        gd.explain(sample, user, SHOP[SHOP.date < day(42)][["user", "item"]].drop_duplicates())
    )


def test_results_that_only_other_programs_read_keep_their_keys_and_columns(tmp_path):
    gd.related(SHOP, top=3).save(tmp_path / "related-1")
    gd.backtest(SHOP, "7d", 2, 3, cuts=2, ways=["forecast", "personal"]).save(tmp_path / "backtest-2")
    for record in ("related-1/related.json", "backtest-2/backtest.json"):
        now, stored = (json.loads((folder / record).read_text()) for folder in (tmp_path, SAMPLES))
        assert now.keys() >= stored.keys()
    for read, table in ((pd.read_parquet, "related-1/related"), (pd.read_csv, "backtest-2/backtest.csv")):
        assert set(read(tmp_path / table)) >= set(read(SAMPLES / table))
