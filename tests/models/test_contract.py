"""What every model must do, in both jobs and in a backtest. A new row of the registry is tested here by itself."""

import pickle
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.blocks import Blocks, compute, literal
from gum_dask.evaluation.replay import own_backtest
from gum_dask.matrix.events import DAY
from gum_dask.models import registry, stored
from gum_dask.models.base import Model, RunScores, Scorer
from gum_dask.models.own import OwnModel
from gum_dask.models.period import Period
from gum_dask.options import ReadOptions, RecommendOptions, SummarizeOptions
from gum_dask.planning.personal.plan import PersonalPlan
from gum_dask.planning.shared.plan import SummaryPlan
from gum_dask.topk.searches import prepare_search
from tests import plans
from tests.logs import day
from tests.plans import CUT, ITEMS, LOG, PAST, SIZE, USERS


@dataclass(frozen=True)
class LastItem(Model):
    """A whole new model: the later an item stands in the catalogue, the likelier. Busy users get higher chances."""

    request: registry.ModelRequest

    needs_dates = True

    def fit(self, data, seed):
        events = data.events(self.shown)
        return LastItemScorer(events, events.blocks, Period.after(events.end, self.request.period_days))


@dataclass(frozen=True, eq=False)
class LastItemScorer(Scorer):
    planned: Period

    largest_score = 1

    @property
    def period(self):
        return self.planned

    def priority(self):
        return np.arange(self.source.shape[1], dtype=float)

    def for_candidates(self, candidates):
        return literal(LastItemScores(candidates))


@dataclass(frozen=True, eq=False)
class LastItemScores:
    candidates: np.ndarray

    def of_candidates(self, slots):
        return LastItemScores(self.candidates[slots])

    def score(self, block, rows_at_once):
        for start in range(0, block.values.shape[0], rows_at_once):
            run = block.values[start : start + rows_at_once]
            activity = 1 - 1 / (2 + np.diff(run.indptr))
            chances = np.outer(activity, (self.candidates + 1) / len(ITEMS)).astype(np.float32)
            yield RunScores(chances, sparse.csr_array(run.shape, dtype=np.float32))


def count_orders(events):
    return events.groupby(["user", "item"], as_index=False).size().rename(columns={"size": "score"})


NEW_ROW = "lastitem"
SETTINGS = {name: ":3:iterations=3" for name, row in registry.KINDS.items() if row.has_settings} | {"item-item": ""}
ROWS = [name + SETTINGS.get(name, "") for name in registry.KINDS] + [NEW_ROW]
# These models have no row, and the last is a forecast that learns from more items than it may list.
OTHERS = ["function", "given scores", "given factors", "some items"]
every_row, every_model = (pytest.mark.parametrize("name", names) for names in (ROWS, ROWS + OTHERS))
both_jobs = pytest.mark.parametrize("is_shared", [False, True], ids=["recommend", "summarize"])


@pytest.fixture(autouse=True)
def _with_a_new_row(monkeypatch):
    monkeypatch.setitem(registry.KINDS, NEW_ROW, registry.Kind(LastItem))


def plan_of(is_shared, reading, **options):
    if is_shared:
        return SummaryPlan(SummarizeOptions.of(n_groups=2, items_per_group=SIZE, **options), ReadOptions.of(**reading))
    return PersonalPlan(RecommendOptions.of(**{"top": SIZE, **options}), ReadOptions.of(**reading))


def opened(name, is_shared=False, **options):
    """The plan with this model, and the data before the cut."""
    if name == "given factors":
        return plan_of(is_shared, {}, **options).open(plans.scores_of("factors", np.random.default_rng(0)).source)
    if name == "given scores":
        return plan_of(is_shared, {}, **options, **({} if is_shared else {"scores": True})).open(count_orders(PAST))
    if name == "some items":
        options |= {"categories": dict.fromkeys([*ITEMS, "new"], "a"), "forecast": "7d"}
        kept = {"only_items": [*ITEMS[2:], "new"]}
        if is_shared:
            return plan_of(True, {"until": CUT, **kept}, **options).open(LOG)
        return plan_of(False, {"until": CUT}, **options, **kept).open(LOG)
    plan = plan_of(is_shared, {"until": CUT}, forecast="7d", **options)
    plan = replace(plan, model=OwnModel(count_orders, name)) if name == "function" else plan.with_model(name)
    return plan.open(LOG)


def search_of(plan, scorer, data, popularity=None):
    """The search that a worker gets, and the first block of users."""
    prepared = prepare_search(scorer, plan.match(scorer, data), plan.options, popularity)
    return compute(prepared.choice.search), prepared.queries.blocks.compute()[0]


@cache
def fitted_search(name):
    plan, data = opened(name)
    return search_of(plan, plan.fit(data), data)


def assert_same(lists, expected):
    np.testing.assert_array_equal(lists.items, expected.items)
    np.testing.assert_array_equal(lists.scores, expected.scores)


def rows_of(mailing):
    """A row for each item that a user is sent, in the order of their list."""
    rows = [
        (user, mailing.item_ids[item])
        for block in mailing.assignments.compute()
        for user, items in zip(block.user_ids.to_pylist(), block.mailed_items(), strict=True)
        for item in items[items >= 0]
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


def lists_of(mailing):
    return rows_of(mailing).groupby("user").item.agg(list).to_dict()


def all_scores(name):
    """Users × items, with NaN for a pair that has no score."""
    plan, data = opened(name, top=len(ITEMS) + 1)
    scorer = plan.fit(data)
    search, users = search_of(plan, scorer, data)
    lists, table = search.lists(users, scorer.source.shape[1]), np.full(scorer.source.shape, np.nan)
    table[np.nonzero(lists.items >= 0)[0], lists.items[lists.items >= 0]] = lists.scores[lists.items >= 0]
    return pd.DataFrame(table, USERS, scorer.source.item_ids)


@every_model
def test_scores_do_not_depend_on_the_block(name):
    search, users = fitted_search(name)
    whole = search.lists(users, SIZE)
    assert whole.counts.all()
    for rows in (np.array([5]), np.arange(0, len(users), 7), np.arange(1, len(users))):
        assert_same(search.lists(users[rows], SIZE), whole[rows])


@every_model
def test_an_empty_block_has_no_lists(name):
    search, users = fitted_search(name)
    lists = search.lists(users[np.arange(0)], SIZE)
    assert lists.items.shape == lists.scores.shape == (0, SIZE)


@every_model
def test_all_that_goes_to_a_worker_survives_pickling(name):
    search, users = fitted_search(name)
    copy, copied_users = pickle.loads(pickle.dumps((search, users)))
    assert_same(copy.lists(copied_users, SIZE), search.lists(users, SIZE))


@every_model
def test_unknown_users_get_the_fallback(name):
    plan, data = opened(name)
    scorer, ids = plan.fit(data), Blocks.of([pa.array(["x", "y"])])
    scorer, item_ids = scorer.with_users(scorer.unknown_users([2]), ids, (2,)), scorer.source.item_ids
    search, users = search_of(plan, scorer, data, popularity=np.arange(1, len(item_ids) + 1))
    lists = search.lists(users, SIZE)
    assert lists.is_zero.all()
    assert item_ids[lists.items].tolist() == [item_ids[::-1][:SIZE].tolist()] * 2


@every_model
def test_scores_are_what_the_scorer_declares(name):
    plan, data = opened(name)
    scorer, scores = plan.fit(data), all_scores(name).stack().dropna()
    assert scores.max() <= scorer.largest_score
    assert ("forecast" in scorer.record(None)) == scorer.gives_chances
    assert (scorer.factors is not None) == (plan.chosen_model().gives_factors or name == "given factors")
    if scorer.gives_chances:
        assert scores.between(0, 1).all()
        assert (scorer.period.start, scorer.period.days) == (pd.Timestamp(CUT).value // 1000, 7)


@every_model
def test_personal_lists_hold_the_best_scores_that_the_rules_allow(name):
    banned = plans.some_pairs(0.2, np.random.default_rng(0))
    plan, data = opened(name, exclude_pairs=banned, exclude_users=USERS[:4])
    found, scores = lists_of(plan.mailing(data)), all_scores(name)
    for user in USERS:
        allowed = scores.loc[user].drop(banned.item[banned.user == user], errors="ignore").dropna()
        best = allowed.sort_values(ascending=False, kind="stable").index[:SIZE].tolist()
        assert found.get(user, []) == ([] if user in USERS[:4] else best)


@every_model
def test_each_user_gets_the_shared_list_that_is_best_by_the_same_scores(name):
    plan, data = opened(name, is_shared=True, restarts=2)
    mailing, scores = plan.mailing(data), all_scores(name).fillna(0)
    values = pd.concat([scores[items].sum(axis=1) for items in mailing.lists], axis=1)
    own = {user: scores.loc[user, items].sum() for user, items in lists_of(mailing).items()}
    assert own == pytest.approx(values.max(axis=1).to_dict(), abs=1e-5)
    assert (mailing.estimated_hits is not None) == plan.fit(data).gives_chances


@pytest.mark.one_case_in(3)
@every_row
@both_jobs
def test_a_backtest_tests_the_lists_that_the_job_would_send(name, is_shared, monkeypatch):
    kind = name.partition(":")[0]
    monkeypatch.setitem(registry.KINDS, kind, replace(registry.KINDS[kind], is_shared=is_shared))
    effort = {"restarts": 2} if is_shared else {}
    plan, data = opened(name, is_shared, **effort)
    hits = plans.count_hits(lists_of(plan.mailing(data)))
    tested = gd.backtest(LOG, "7d", 2, SIZE, cuts=1, ways=name, **effort).to_frame()
    assert tested.set_index("way").hits[name] == hits

    plan, data = plan_of(is_shared, {}, forecast="7d", backtest=1, **effort).with_model(name).open(LOG, may_cut=True)
    assert {row["way"]: row["hits"] for row in own_backtest(plan, data, "unused")["rows"]}[kind] == hits


@every_row
@both_jobs
def test_a_model_that_needs_dates_says_so_and_the_others_do_without(name, is_shared):
    plan, undated = plan_of(is_shared, {}, forecast="7d").with_model(name), PAST[["user", "item"]].drop_duplicates()
    if plan.chosen_model().needs_dates:
        with pytest.raises(gd.InputError, match=f"{name}.* date"):
            plan.open(undated)
    else:
        plan, data = plan.open(undated)
        assert plan.fit(data).source.shape == (len(USERS), len(ITEMS))


@every_row
def test_a_backtest_asks_the_model_how_long_the_log_must_be(name):
    needed = registry.model_named(name, registry.ModelRequest(7, lead_time=2)).days_of_log(7, 2) + 2 + 7
    log = LOG[LOG.date >= day(49 - needed + 1)]
    with pytest.raises(gd.InputError, match=f"take {needed} days, and the log has {needed - 1} "):
        gd.backtest(log, "7d", 1, SIZE, cuts=1, ways=name, lead_time="2d")


@pytest.mark.parametrize(("lead_time", "expected"), [(0, [3, 3, 10]), (2, [1, 3, 10])])
def test_a_period_is_the_same_from_either_end(lead_time, expected):
    period = Period.starting(3 * DAY, 7, lead_time)
    assert [time // DAY for time in period] == expected
    assert period == Period.ending(period.end, 7, lead_time) == Period.after(period.known_until, 7, lead_time)
    assert (period.days, period.lead_time, period.recent_start) == (7, lead_time, period.known_until - 7 * DAY)


def test_reasons_are_made_only_once_a_result_is_saved(monkeypatch, tmp_path):
    made, of_factors = [], stored.of_factors
    monkeypatch.setattr(stored, "of_factors", lambda *given: made.append(1) or of_factors(*given))
    top = gd.recommend(gd.factorize(PAST, "distributed-als", 3, iterations=2, duplicates="sum"), top=SIZE)
    assert len(top.to_frame()) == SIZE * len(USERS)
    assert not made
    top.save(tmp_path / "first")
    top.save(tmp_path / "second")
    assert made == [1]
    assert (tmp_path / "second" / "reasons.parquet").exists()
