"""How the ids of side files meet the input's: other spellings, merged items, saved plans and hashes."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.reading import save

USERS, ITEMS = (
    ["ann", "bob", "cyd", "dee", "eve", "fay", "gus", "hal", "ida", "jon", "kim"],
    ["tea", "jam", "ham", "oil"],
)


def scores(users=USERS, items=ITEMS):
    """Everyone prefers the earlier items."""
    rows = [(user, item, 9.0 - at) for user in users for at, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "score"])


def lists(table=None, top=1, **options):
    return gd.recommend(scores() if table is None else table, top=top, scores=True, **options)


def left_out(result, users=USERS):
    frame = result.members_frame() if isinstance(result, gd.Summary) else result.to_frame()
    return sorted(set(users) - set(frame["user"]))


def offers(result):
    return result.to_frame()["item"].value_counts().to_dict()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,customer\n1,7\n2,9\n", [7, 9]),
        ("id,customer\n1,700\n2,900\n", []),
        ("id,customer\n7,Ann Lee\n9,Bob Roy\n", [7, 9]),
        ("email,id\na@b.example,7\nc@d.example,9\n", [7, 9]),
        ("customer_id,user,age\n1,7,3\n2,9,4\n", [7, 9]),
        ("Kunde\n07\n9.0\n", [7, 9]),
    ],
)
def test_the_column_of_opt_outs_is_found_among_whole_numbers(tmp_path, text, expected):
    assert left_out(lists(scores(range(20)), exclude_users=save(tmp_path, text)), range(20)) == expected


@pytest.mark.parametrize("text", ["id,kunde\n1,7\n2,9\n", "1,7\n2,9\n", "customer_id,household_id\n7,1\n9,2\n"])
def test_where_two_columns_would_do_it_asks(tmp_path, text):
    with pytest.raises(gd.InputError, match=r"could hold the user ids\. Call the right one user"):
        lists(scores(range(20)), exclude_users=save(tmp_path, text))


@pytest.mark.parametrize("first", [["name"], ["Ann Lee", "user"], ["boss"]])
def test_a_known_id_is_never_a_header_or_a_title(tmp_path, first):
    users = [*first[:1], "1", "2", "3", "4"]
    path = save(tmp_path, "\n".join([*first, "1", "2", "3"]))
    assert left_out(lists(scores(users), exclude_users=path), users) == sorted(users[:-1])


def test_an_opt_out_holds_for_a_rare_second_spelling():
    users = [*USERS, "Ann"]
    assert left_out(lists(scores(users), exclude_users=["ann"]), users) == ["Ann", "ann"]


def test_codes_that_often_differ_only_in_case_are_different_people():
    users = ["aa", "aA", "Aa", "AA", "bb", "bB"]
    assert left_out(lists(scores(users), exclude_users=["aA", "BB"]), users) == ["aA", "bB", "bb"]


def test_a_recall_and_a_stock_hold_for_a_rare_second_spelling():
    table = scores(items=["85A", "85a", *(f"x{n}" for n in range(9))])
    assert offers(lists(table, exclude_items=["85A"])) == {"x0": 11}
    assert offers(lists(table, max_offers={"85a": 3})) == {"85a": 3, "x0": 8}


@pytest.mark.parametrize(
    ("opt_outs", "cause"),
    [
        (["ann@mail.example"], "whose ids look like"),
        ([f"C-{n}" for n in range(10)], "whose ids look like"),
        (["ann", "bob;cyd"], "'bob;cyd' as one id"),
        (["ann", "bob cyd"], "'bob cyd' as one id"),
        (["ann", "#REF!"], "in place of an id"),
    ],
)
def test_opt_outs_that_cannot_be_applied_are_refused(opt_outs, cause):
    with pytest.raises(gd.InputError, match=cause):
        lists(exclude_users=opt_outs)


def test_strangers_and_a_file_with_only_a_header_are_normal(tmp_path):
    for opt_outs, expected in ((["ann", "zoe"], ["ann"]), (save(tmp_path, "customer\n"), [])):
        result = lists(exclude_users=opt_outs)
        assert (left_out(result), result.to_dict()["warnings"]) == (expected, [])


def test_other_tables_are_applied_in_any_spelling():
    assert offers(lists(only_users=["ANN", " bob"], item_weights={"OIL": 5})) == {"oil": 2}
    assert gd.summarize(scores(), 1, 1, user_weights={"ANN": 10}, pin_items=["Jam"]).utility == 8 * 20
    with pytest.raises(gd.InputError, match="could be 'Tea' or 'tea'"):
        lists(scores(items=["tea", "Tea"]), only_items=["TEA"])


@pytest.mark.parametrize("from_store", [False, True])
def test_limits_that_name_merged_items_hold_for_their_parent(tmp_path, from_store):
    merging = {"merge_items": {"tea": "hot", "jam": "hot"}}
    table, options = (gd.ingest(scores(), tmp_path / "store", **merging), {}) if from_store else (scores(), merging)
    assert offers(lists(table, exclude_items=["JAM"], **options)) == {"ham": 11}
    assert offers(lists(table, max_offers={"tea": 2, "jam": 3}, **options)) == {"hot": 5, "ham": 6}
    assert offers(lists(table, exclude_pairs=lists(only_users=["ann"]), **options)) == {"hot": 10, "ham": 1}


def test_a_missing_parent_merges_nothing_and_a_shared_number_is_refused(tmp_path):
    parents = save(tmp_path, "item,style\ntea,NULL\njam,#N/A\nHAM,meat\n")
    assert gd.read_matrix(scores(), merge_items=parents).item_ids.tolist() == ["jam", "meat", "oil", "tea"]
    with pytest.raises(gd.InputError, match="also has an item '1'"):
        gd.read_matrix(scores(items=[1, 2, 3]), merge_items={2: 1, 3: 1})
    assert gd.read_matrix(scores(items=[1, 2, 3]), merge_items={1: 1, 2: 1}).item_ids.tolist() == [1, 3]


@pytest.mark.parametrize("cell", ["#N/A", "NULL", "100%", "2.5", "-1", "true", "inf"])
def test_a_stock_that_is_no_count_is_refused(tmp_path, cell):
    with pytest.raises(gd.InputError, match="line 3"):
        lists(max_offers=save(tmp_path, f"item,stock\njam,5\ntea,{cell}\nham,1\n"))


def test_an_empty_or_endless_stock_is_no_limit_and_a_stock_is_no_minimum(tmp_path):
    for cell in ("", "1e19"):
        assert offers(lists(max_offers=save(tmp_path, f"item,stock\ntea,{cell}\njam,5\n"))) == {"tea": 11}
    for name in ("stock", "max_offers"):
        with pytest.raises(gd.InputError, match="Call the right one min_offers"):
            lists(min_offers=save(tmp_path, f"item,{name}\noil,5\n"))


def test_a_missing_weight_is_the_median_of_a_full_table_and_1_beside_a_few(tmp_path):
    margins = lists(top=4, only_users=["ann"], item_weights={"tea": 0.1, "jam": 0.2, "ham": 0.9})
    assert margins.to_frame().set_index("item")["score"]["oil"] == pytest.approx(6 * 0.2)
    assert margins.to_dict()["plan"]["options"]["missing_weight"] == 0.2 and not margins.to_dict()["warnings"]
    assert lists(top=4, only_users=["ann"], item_weights={"tea": 2}).scores.tolist() == [[18, 8, 7, 6]]


def test_saved_opt_outs_are_hashes_that_add_up_over_the_months(tmp_path):
    people = [f"{name}@mail.example" for name in USERS]
    gd.summarize(scores(people), 1, 1, exclude_users=[people[0], "zoe@mail.example"]).save(tmp_path / "june")
    july = gd.summarize(scores(people), previous=tmp_path / "june", exclude_users=[people[1].upper()])
    july.save(tmp_path / "july")
    for path in (path for path in tmp_path.rglob("*") if path.is_file() and "members" not in path.parts):
        content = pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        assert "@mail.example" not in content.lower(), path
    later = [*people, "Zoe@mail.example"]
    no_news = save(tmp_path, "email\n")
    for august in (
        gd.load_summary(tmp_path / "july").assign(scores(later), exclude_users=no_news),
        gd.summarize(scores(later), previous=tmp_path / "july"),
    ):
        assert left_out(august, later) == sorted([*people[:2], later[-1]])
    assert left_out(gd.summarize(scores(later), previous=july, exclude_users=[]), later) == []


def test_opt_outs_are_found_on_workers(on_cluster):
    with on_cluster():
        assert left_out(lists(exclude_users=["ANN"], exclude_pairs=scores(["BOB"]))) == ["ann", "bob"]


def test_new_recalls_and_bans_add_to_the_saved_ones():
    june = gd.summarize(scores(), 2, 1, exclude_items=["tea"], forbid_pairs=scores(["ann"], ["ham"]))
    july = gd.summarize(scores(), previous=june, exclude_items=["jam"], forbid_pairs=scores(["bob"], ["ham"]))
    got = july.members_frame("wide").set_index("user")["item_1"]
    assert got[got != "ham"].to_dict() == {"ann": "oil", "bob": "oil"}


def test_no_option_drops_a_saved_limit():
    june = gd.summarize(scores(), 2, 1, max_offers={"tea": 5})
    with pytest.raises(gd.InputError, match="cannot test the saved plan's max_offers"):
        gd.summarize(scores(), previous=june, holdout=0.3)
    with pytest.raises(gd.InputError, match="leaves out 'tea', which is on a list"):
        june.assign(scores(), exclude_items=["TEA"])
    dated = gd.summarize(scores().assign(date="2025-01-01"), 1, 1, exclude_recent="7d")
    with pytest.raises(gd.InputError, match="has no dates"):
        dated.assign(scores())
    by_position = gd.summarize(np.eye(4), 1, 1, exclude_pairs=np.eye(4))
    with pytest.raises(gd.InputError, match="cannot be matched to these users"):
        by_position.assign(np.ones((5, 4)))


@pytest.mark.parametrize("date_column", ["date", "valid_until"])
def test_a_ban_holds_whatever_its_date(date_column):
    log, bans = scores().assign(date="2025-01-01"), scores(items=["tea"]).assign(**{date_column: "2026-12-31"})
    assert offers(lists(log, until="2025-02-01", exclude_pairs=bans)) == {"jam": 11}
    sent = gd.summarize(log, 2, 1, until="2025-02-01", forbid_pairs=bans).members_frame("wide")
    assert set(sent["item_1"]) == {"jam"}


@pytest.mark.parametrize("form", ["filtered", "saved with its index", "in capitals"])
def test_excluded_rows_of_the_log_end_with_it(form, tmp_path):
    log = pd.concat([scores().assign(date=date) for date in ("2025-01-01", "2025-03-01")], ignore_index=True)
    rows = log[np.where(log.date < "2025-02-01", log.item == "ham", log.item == "tea")]
    rows.to_csv(tmp_path / "rows.csv")
    given = {"filtered": rows, "in capitals": rows.rename(columns=str.upper)}.get(form, tmp_path / "rows.csv")
    assert offers(lists(log, until="2025-02-01", exclude_pairs=given)) == {"tea": 11}


def test_a_first_pair_of_words_is_no_header(tmp_path):
    table = scores(["ann", "u1", "u2", "u3"], ["tea", "x1"])
    pairs = save(tmp_path, "ann,tea\nu1,x1\nu2,x1\nu3,x1\n")
    assert offers(lists(table, exclude_pairs=pairs)) == {"tea": 3, "x1": 1}


@pytest.mark.parametrize(
    "text",
    [
        "7,8,9\n10,11\n",
        "7,moved\n9\n",
        "email,age\na@b.example,7\nc@d.example,9\n",
        "id,email\n1,a@b.example\n2,c@d.example\n",
        "customer\n7\n9 (Ann)\n",
        "customer\n7\n#9\n",
        "customer,date\n7,2026-01-01\ndate,customer\n2026-01-01,9\n",
    ],
)
def test_an_opt_out_that_would_be_lost_stops_the_job(tmp_path, text):
    with pytest.raises(gd.InputError, match=r"data\.csv"):
        lists(scores(range(20)), exclude_users=save(tmp_path, text))


def test_workbooks_serve_as_side_files(tmp_path):
    pd.DataFrame({"customer": ["ann"], "product": ["tea"]}).to_excel(path := tmp_path / "bans.xlsx", index=False)
    assert left_out(lists(exclude_users=path)) == ["ann"]
    assert offers(lists(exclude_pairs=path)) == {"tea": 10, "jam": 1}


def test_a_price_is_no_stock_and_a_header_alone_is_no_limit(tmp_path):
    for text in ("product,price,stock\ntea,2,\njam,3,\n", "product,stock\n"):
        assert offers(lists(max_offers=save(tmp_path, text))) == {"tea": 11}
    with pytest.raises(gd.InputError, match="Call the right one max_offers"):
        lists(max_offers=save(tmp_path, "product,price\ntea,2\n"))


def test_pairs_with_a_second_column_of_items_are_refused(tmp_path):
    with pytest.raises(gd.InputError, match="items in both 'product' and 'product2'"):
        lists(exclude_pairs=save(tmp_path, "customer,product,product2\nann,tea,jam\n"))


def test_saved_opt_outs_stop_the_job_once_the_ids_are_of_another_kind(tmp_path):
    gd.summarize(scores(), 1, 1, exclude_users=["ann"], only_users=USERS[:3]).save(tmp_path / "june")
    assert pd.read_parquet(tmp_path / "june/plan/only_users.parquet")["id"].tolist() == USERS[1:3]
    with pytest.raises(gd.InputError, match="saved opt-outs have ids of another kind"):
        gd.load_summary(tmp_path / "june").assign(scores(range(9)), only_users=range(9))
