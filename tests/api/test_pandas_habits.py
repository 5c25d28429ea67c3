"""Tables as analysts make them in pandas, with whole-number ids that counts, ages and ranks match by chance."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.logs import day, shop

LOG = shop().assign(user=lambda rows: rows.user.str[1:].astype(int), item=lambda rows: rows.item.str[1:].astype(int))
PLAN = {"top": 3, "forecast": "7d", "until": day(42)}
OPT_OUTS = pd.DataFrame({"customer": [41, 7, 52, 33]})
AGES = pd.DataFrame({"age": [20, 21, 25, 30]}, OPT_OUTS.customer.to_numpy())


def rows(log=LOG, **options):
    return gd.recommend(log, **PLAN | options).to_frame()


@pytest.mark.parametrize(
    ("given", "words", "as_advised"),
    [
        (pd.concat([OPT_OUTS[:2], OPT_OUTS[2:].rename(columns={"customer": "id"})]), "in one column", OPT_OUTS),
        (pd.concat([OPT_OUTS[:2], OPT_OUTS[2:].set_index("customer")]), "in one column", OPT_OUTS),
        (OPT_OUTS.groupby("customer").size(), "Give its .index", OPT_OUTS.groupby("customer").size().index),
        (AGES, "Call the right one user", AGES.rename_axis("user")),
        ([OPT_OUTS.customer[:2], OPT_OUTS.customer[2:]], "Join them", OPT_OUTS.customer),
    ],
)
def test_opt_outs_in_an_unexpected_place_stop_the_job(given, words, as_advised):
    with pytest.raises(gd.InputError, match=words):
        rows(exclude_users=given)
    assert set(LOG.user) - set(rows(exclude_users=as_advised).user) == set(OPT_OUTS.customer)


@pytest.mark.parametrize(
    "given", [LOG.reset_index(), LOG.assign(shop="web"), LOG.groupby(["user", "item", "date"]).size()]
)
def test_the_log_as_excluded_pairs_ends_at_until_whatever_pandas_added(given):
    assert rows(exclude_pairs=given).equals(rows(exclude_pairs=LOG[LOG.date < day(42)]))


@pytest.mark.parametrize("option", ["only_pairs", "fallback", "exclude_pairs"])
def test_a_second_date_column_lets_no_later_row_in(option):
    given = {option: LOG.assign(ship_date=LOG.date + pd.Timedelta(days=2)), "only_users": [1, 2, 999]}
    with pytest.raises(gd.InputError, match="several date columns"):
        rows(**given)
    assert rows(**given, date_column="date").equals(rows(**given | {option: LOG[LOG.date < day(42)]}))


def test_last_purchases_are_refused_in_a_backtest_and_first_ones_are_the_log():
    def hits(pairs):
        return gd.backtest(LOG, "7d", cuts=2, ways="personal", exclude_pairs=pairs).to_frame().hits.tolist()

    dates = LOG.groupby(["user", "item"]).date
    with pytest.raises(gd.InputError, match="only the last purchase"):
        hits(dates.max())
    assert hits(dates.min()) == hits(LOG)


def test_lists_in_a_form_without_items_are_no_pairs():
    members = gd.summarize(LOG, 2, 2, duplicates="sum", method="smart").members_frame()
    for given, words in ((members, "no items"), (rows().pivot(index="user", columns="rank", values="item"), "rank")):
        with pytest.raises(gd.InputError, match=words):
            rows(exclude_pairs=given)


@pytest.mark.parametrize("option", ["exclude_pairs", "fallback"])
@pytest.mark.parametrize("is_long", [False, True])
def test_the_zeros_of_a_crosstab_are_not_taken_for_pairs(option, is_long):
    past, users = LOG[LOG.date < day(42)], {"only_users": [*range(20), 999]}
    table = pd.crosstab(past.user, past.item).stack() if is_long else pd.crosstab(past.user, past.item)
    with pytest.raises(gd.InputError, match="even a 0 counts"):
        rows(**{option: table}, **users)
    assert rows(**{option: table[table != 0]}, **users).equals(rows(**{option: past}, **users))


@pytest.mark.parametrize("transpose", [False, True])
def test_the_axes_of_a_pivot_say_which_side_has_the_users(transpose):
    matrix = gd.read_matrix(pd.crosstab(LOG.item, LOG.user), transpose=transpose)
    assert np.array_equal(matrix.user_ids, np.unique(LOG.user))


@pytest.mark.parametrize("side", ["user", "item"])
def test_a_store_refuses_a_night_that_has_lost_its_leading_zeros(side, tmp_path):
    padded, store = LOG.assign(**{side: LOG[side].map("{:03}".format)}), tmp_path / "store"
    gd.ingest(padded[LOG.date < day(42)], store, duplicates="sum")
    with pytest.raises(gd.InputError, match=f"spell {side} ids otherwise"):
        gd.ingest([store, LOG[LOG.date >= day(42)]], store)
    assert gd.ingest([store, padded[LOG.date >= day(42)]], store).shape == (LOG.user.nunique(), LOG.item.nunique())
