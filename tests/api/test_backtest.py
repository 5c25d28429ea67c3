import json
from collections import Counter

import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from benchmarks.real_sets import read_dated_set
from gum_dask.cli.main import app
from gum_dask.summary import search
from tests.conftest import trust_except
from tests.logs import day, offered, pairs_in, shop
from tests.reading import act_large

LOG = shop()
CUTS = [(day(35), day(42)), (day(42), day(49))]


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(search, "MAX_CHAIN_WORK", 1e7)


def by_way(test):
    return test.to_frame().set_index("way")


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("new_items", trust_except([False, True], 1))
def test_each_row_is_what_the_commands_give_by_hand(new_items, tmp_path, monkeypatch):
    act_large(monkeypatch)
    found, expected = by_way(gd.backtest(LOG, "7d", 2, 3, cuts=2, new_items=new_items)), Counter()
    for since, until in CUTS:
        planned, known = {"until": since, "forecast": "7d", "new_items": new_items}, set(LOG.user[LOG.date < since])
        results = {
            "history": gd.summarize(LOG, 2, 3, until=since, duplicates="sum", transform="binary"),
            "forecast": gd.summarize(LOG, 2, 3, **planned),
            "personal": gd.recommend(LOG, top=3, **planned),
        }
        happened = {pair for pair in pairs_in(LOG, since, until, new_items) if pair[0] in known}
        recent = Counter(item for _, item in pairs_in(LOG, pd.Timestamp(since) - pd.Timedelta("7D"), since, new_items))
        best = sorted(recent, key=lambda item: (-recent[item], item))[:3]
        expected["bestsellers"] += (n_best := sum(item in best for _, item in happened))
        for way, result in results.items():
            result.save(tmp_path / way, "csv" if new_items else "parquet")
            rows = [
                by_way(gd.evaluate(each, LOG, since=since, until=until, new_items=new_items))
                for each in (result, tmp_path / way)
            ]
            assert rows[0].hits.equals(rows[1].hits)
            lists = (
                offered(result)
                if way != "personal"
                else dict(zip(result.user_ids, result.item_ids.tolist(), strict=True))
            )
            assert rows[0].hits["result"] == sum(item in lists[user] for user, item in happened)
            assert rows[0].hits["bestsellers"] == n_best
            expected[way] += rows[0].hits["result"]
    assert found.hits.drop(["kmeans", "baseline", "personal-baseline"]).to_dict() == expected
    rivals = ["personal-baseline" if way.startswith("personal") else "baseline" for way in found.index]
    assert found.gain.tolist() == pytest.approx((found.hits / found.hits[rivals].to_numpy() - 1).tolist())


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("options", [{"top_items": 8, "transform": "log1p"}, {"new_items": True, "half_life": "1w"}])
def test_the_lists_of_a_cut_do_not_depend_on_what_follows(options):
    other = shop(1, 90, 30, rate=0.2)
    rewritten = pd.concat([LOG[LOG.date < day(42)], other[other.date >= day(42)]])
    lists = [
        [row["lists"] for row in gd.backtest(log, "7d", 2, 3, cuts=1, **options).to_dict()["periods"][0]["rows"]]
        for log in (LOG, rewritten)
    ]
    assert lists[0] == lists[1]


@pytest.mark.usefixtures("short_search")
@pytest.mark.trust
def test_coin_flips_give_no_lead():
    logs = (shop(seed, 150, 20, 42, has_tastes=False) for seed in range(20))
    assert sum(by_way(gd.backtest(log, "7d", 4, 3, ways="forecast")).low["forecast"] > 0 for log in logs) <= 2


@pytest.mark.usefixtures("short_search")
def test_two_tastes_need_two_groups_and_weights_are_totalled():
    test = gd.backtest(LOG, "7d", "1-4", 3, ways="forecast,nmf:2,als,bpr:4", item_weights=dict.fromkeys(LOG.item, 2.5))
    frame = test.to_frame()
    assert (test.to_dict()["enough_groups"], len(frame)) == (2, 28)
    assert "stop paying at 2" in repr(test)
    assert frame.weighted_hits.tolist() == (2.5 * frame.hits).tolist()
    assert frame.hits[frame.way == "nmf:2"].min() > 1.3 * frame.hits[frame.way == "bestsellers"].max()


@pytest.mark.usefixtures("short_search")
def test_the_commands_and_a_pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    (tmp_path / "p.toml").write_text(f"""version = 1
        steps.store = {{ command = "ingest", input = "log.csv", duplicates = "sum", out = "store" }}
        steps.test = {{ command = "backtest", input = "store", period = "1w", ways = ["personal"], out = "test" }}
        steps.lists = {{ command = "summarize", input = "store", forecast = "1w", until = {day(42)}, out = "lists" }}
        steps.score = {{ command = "evaluate", result = "lists", input = "store", out = "score" }}""")
    done = CliRunner().invoke(app, ["run", "p.toml"])
    assert done.exit_code == 0, done.stderr
    printed = json.loads(CliRunner().invoke(app, ["evaluate", "lists", "store", "--json"]).stdout)
    assert printed == json.loads((tmp_path / "score/backtest.json").read_text())
    assert (printed["periods"][0]["since"], printed["periods"][0]["until"], printed["warnings"]) == (*CUTS[1], [])
    assert pd.read_csv("test/backtest.csv").way.tolist() == ["baseline", "bestsellers", "personal"]


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.drop(columns="date"), {}, "period needs dates"),
        (LOG, {"period": "2w"}, "take 84 days, and the log has 49.*shorter period"),
        (LOG[(LOG.date < day(35)) | (LOG.date >= day(42))], {}, f"{day(35)} to {day(42)} has no event"),
        (LOG, {"period": "monthly"}, "such as 28d or 4w"),
        (LOG, {"ways": "forcast"}, "Did you mean 'forecast'"),
        (LOG, {"ways": "als:x"}, "rank of als:x"),
        (LOG, {"items_per_group": 15}, "only 14 items"),
    ],
)
def test_a_backtest_that_cannot_run_says_what_to_do(log, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.backtest(log, **{"period": "7d", "ways": "personal"} | options)


def test_evaluate_warns_of_what_would_flatter_and_refuses_an_empty_period():
    summary = gd.summarize(LOG, 2, 3, method="kmax", duplicates="sum", until=day(42), where="quantity>1")

    def warnings(log=LOG, **options):
        return " ".join(gd.evaluate(summary, log, **{"where": "quantity>1"} | options).to_dict()["warnings"])

    assert warnings() == ""
    assert "no test of the future" in warnings(since=day(35))
    assert "not complete" in warnings(until=day(56))
    assert warnings(where=None) == ""
    assert "Give where" in warnings(LOG.drop(columns="quantity"), where=None)
    assert "Give the earlier events" in warnings(LOG[LOG.date >= day(42)])
    with pytest.raises(gd.InputError, match="once the period has passed"):
        warnings(since=day(60))
    with pytest.raises(gd.InputError, match=r"None of the .* user ids"):
        warnings(LOG.assign(user="x" + LOG.user))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "new_items", "least"),
    [
        ("online-retail", False, (3108, 4750, 8000)),
        ("online-retail", True, (1863, 2300, 3000)),
        ("movietweetings", False, (1868, 2100, 2300)),
    ],
)
def test_the_forecast_wins_on_real_logs(shared, name, new_items, least):
    hits = gd.backtest(*read_dated_set(name), 6, 8, ways="forecast,personal", new_items=new_items).to_frame()
    hits = hits.set_index("way").hits[["bestsellers", "forecast", "personal"]].to_numpy()
    assert hits[0] == least[0]
    assert (hits >= least).all()


def test_personal_lists_win_on_a_real_log(shared):
    hits = gd.backtest(*read_dated_set("movietweetings"), 1, 8, ways="personal").to_frame().hits
    assert (hits[1], hits[2] > hits[0] >= 2300) == (1868, True)
