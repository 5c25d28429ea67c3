"""A control is drawn afresh whenever an earlier one could matter, and is the same for the same job on the same data."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd

N_USERS, JUNE, JULY = 400, "2025-06-01", "2025-06-29"
QUICK = {"method": "kmax", "restarts": 2}


@pytest.fixture(scope="module")
def log():
    rng, n = np.random.default_rng(3), 12_000
    return pd.DataFrame(
        {
            "user": [f"u{user}" for user in rng.integers(0, N_USERS, n)],
            "item": [f"i{item}" for item in (30 * rng.random(n) ** 2).astype(int)],
            "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 200, n), unit="D"),
        }
    )


def personal(log, **options):
    return gd.recommend(log, **{"top": 3, "forecast": "28d", "until": JUNE, "control": 0.2, **options})


def shared(log, **options):
    return gd.summarize(log, 2, 3, **{"forecast": "28d", "until": JUNE, "control": 0.2, **QUICK, **options})


def control_of(result):
    if isinstance(result, gd.Summary):
        return set(result.members_frame().query("control").user)
    return set(np.asarray(result.user_ids)[np.asarray(result.counts) == 0])


def assert_fresh(*results):
    """By chance, 16 of 80 are drawn again, give or take 3."""
    controls = [control_of(result) for result in results]
    assert all(78 <= len(control) <= 82 for control in controls)
    assert all(4 <= len(one & other) <= 30 for at, one in enumerate(controls) for other in controls[:at])


def undated(log, until):
    return log[log.date < until].groupby(["user", "item"]).size().rename("rating").reset_index()


@pytest.mark.parametrize("job", [personal, shared])
def test_each_period_has_its_own(log, job):
    assert_fresh(job(log), job(log, until=JULY), job(log, lead_time="28d"))


def test_what_was_sent_draws_another_in_any_form(log, tmp_path):
    first = personal(log)
    first.save(tmp_path / "first")
    forms = (first, tmp_path / "first", first.to_frame()[["user", "item"]])
    second, *same = (personal(log, exclude_pairs=form) for form in forms)
    assert all(control_of(each) == control_of(second) for each in same)
    assert_fresh(first, second, personal(log, exclude_pairs=second))


def test_each_refinement_draws_another_and_assign_repeats_it(log):
    first = shared(log)
    second = gd.summarize(log, previous=first, until=JUNE)
    third = gd.summarize(log, previous=second, until=JUNE)
    assert_fresh(first, second, third, first.assign(log, until=JULY))
    for result in (first, third):
        assert control_of(result.assign(log, until=JUNE)) == control_of(result)


def test_without_dates_the_values_tell_the_month(log):
    june = gd.summarize(undated(log, JUNE), 2, 3, control=0.2, **QUICK)
    assert_fresh(june, june.assign(undated(log, JULY)))
    rng = np.random.default_rng(0)
    items, months = rng.random((30, 4)), rng.random((2, N_USERS, 4))
    assert_fresh(*(gd.recommend(gd.read_factors(users, items), top=3, control=0.2) for users in months))


@pytest.mark.parametrize("has_dates", [True, False])
def test_a_file_its_shuffled_copy_and_its_store_have_one_control(log, has_dates, tmp_path):
    table = log if has_dates else undated(log, JUNE)
    table.to_csv(tmp_path / "log.csv", index=False)
    table.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet", index=False)
    gd.ingest(tmp_path / "log.csv", out=tmp_path / "store", duplicates="sum")
    results = [
        gd.summarize(tmp_path / name, 2, 3, control=0.2, **QUICK, **({} if name == "store" else {"duplicates": "sum"}))
        for name in ("log.csv", "shuffled.parquet", "store")
    ]
    assert control_of(results[0]) == control_of(results[1]) == control_of(results[2])


def test_workers_draw_what_threads_do(log, on_cluster):
    on_threads = control_of(personal(log, exclude_recent="7d"))
    with on_cluster():
        assert control_of(personal(log, exclude_recent="7d")) == on_threads
