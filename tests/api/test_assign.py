import json

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.summary.oracles import TOY

USERS, ITEMS = ["007", "7", "NA", "=1+1", "é", "z"], list("abcde")


def named(values=TOY, users=USERS, items=ITEMS, **options):
    return gd.read_matrix(values, user_ids=users, item_ids=items, **options)


@pytest.mark.parametrize("out_format", ["parquet", "csv"])
@pytest.mark.parametrize("users", [USERS, [2**63 - 1, -5, 0, 1, 2, 3], None])
def test_a_saved_summary_opens_whole(out_format, users, tmp_path):
    matrix = named(users=users)
    summary = gd.summarize(matrix, 3, 2, item_weights={"e": 3}, names={"a": "Alpha"})
    summary.save(tmp_path / "out", out_format)
    loaded = gd.load_summary(tmp_path / "out")
    assert loaded.to_dict() == summary.to_dict() == json.loads((tmp_path / "out" / "summary.json").read_text())
    assert loaded.user_ids.tolist() == (users or list(range(6)))
    for keep_groups in (False, True):
        again = loaded.assign(matrix, keep_groups)
        assert loaded.labels.tolist() == summary.labels.tolist() == again.labels.tolist()
        assert again.utility == summary.utility
    loaded.save(tmp_path / "out", out_format)  # over the very folder that it came from
    assert gd.load_summary(tmp_path / "out").labels.tolist() == summary.labels.tolist()


def test_members_add_up_to_the_utility(tmp_path):
    summary = gd.summarize(named(), 3, 2, user_weights={"z": 4})
    summary.save(tmp_path / "out")
    members = pd.read_parquet(tmp_path / "out" / "members")
    assert list(members) == ["user", "group", "utility", "served"]
    assert members["utility"].sum() == summary.utility


@pytest.mark.parametrize("sample", ["summary-1", "summary-1-csv"])
def test_format_version_1_opens(sample):
    summary = gd.load_summary(ROOT / "tests" / "samples" / sample)
    assert (summary.utility, summary.user_ids.tolist()) == (50, USERS)
    assert summary.assign(named(), keep_groups=True).utility == 50
    assert gd.summarize(named(), previous=summary, item_weights={"e": 3}).to_dict()["previous"]["moved"] == 0
    assert "Alpha" in summary._repr_html_()


def test_a_newer_or_damaged_summary_is_refused(tmp_path):
    gd.summarize(TOY, 3, 2).save(tmp_path / "out")
    path = tmp_path / "out" / "summary.json"
    record = json.loads(path.read_text())
    for text, message in [
        (json.dumps(record | {"format_version": 2}), "version"),
        (json.dumps({key: value for key, value in record.items() if key != "groups"}), "groups"),
        (json.dumps(record)[:100], "summary.json"),
    ]:
        path.write_text(text)
        with pytest.raises(gd.InputError, match=message):
            gd.load_summary(tmp_path / "out")
    with pytest.raises(gd.InputError, match="nowhere"):
        gd.load_summary(tmp_path / "nowhere")


def test_assign_matches_items_by_id_and_counts_the_rest():
    summary = gd.summarize(named(), init=[["a", "b"], ["b", "c"], ["d", "e"]], method="kmax")
    later = np.array([[9, 1, 0, 5], [0, 2, 3, 5], [1, 1, 0, 5]])
    assigned = summary.assign(named(later, [1, 2, 3], ["c", "a", "d", "new"]))
    values = pd.DataFrame(later, columns=["c", "a", "d", "new"]).reindex(columns=ITEMS, fill_value=0)
    scores = np.array([values[ids].sum(axis=1) for ids in summary.item_ids]).T
    assert assigned.labels.tolist() == scores.argmax(axis=1).tolist()
    assert assigned.utility == scores.max(axis=1).sum()
    assert assigned.to_dict()["assigned"] == {"missing_items": ["b"], "unknown_items": 1, "keep_groups": False}
    assert (assigned.item_indices[assigned.item_ids == "b"] == -1).all()


def test_keep_groups_scores_saved_members_without_hindsight():
    summary = gd.summarize(named(), 3, 2)
    later, users = TOY[:, ::-1], ["z", "newcomer", "7", "é", "other", "007"]
    kept = summary.assign(named(later, users), keep_groups=True)
    groups = [dict(zip(USERS, summary.labels, strict=True)).get(user, -1) for user in users]
    members = [row for row, group in enumerate(groups) if group >= 0]
    one_list = np.argsort(-TOY.sum(axis=0), kind="stable")[:2]
    assert kept.labels.tolist() == groups
    assert kept.utility == sum(later[row, summary.item_indices[groups[row]]].sum() for row in members)
    assert kept.top_l_utility == later[members][:, one_list].sum()
    assert (kept.to_dict()["assigned"]["new_users"], kept.to_dict()["assigned"]["gone_users"]) == (2, 2)


def test_assign_repeats_the_saved_transform_and_duplicates_rule_once(tmp_path):
    rows = [f"u{user},i{item},{value}" for (user, item), value in np.ndenumerate(TOY)]
    (tmp_path / "r.csv").write_text("\n".join(["user,item,rating", *rows, "u0,i0,9"]))
    matrix = gd.read_matrix(tmp_path / "r.csv", transform="center:3,abs", duplicates="max")
    summary = gd.summarize(matrix, 2, 2)
    untransformed = gd.read_matrix(tmp_path / "r.csv", duplicates="max")
    for source in (tmp_path / "r.csv", pd.read_csv(tmp_path / "r.csv"), matrix, untransformed):
        assert summary.assign(source).utility == summary.utility
    with pytest.raises(gd.InputError, match="transform"):
        summary.assign(gd.read_matrix(untransformed, transform="negate"))


@pytest.mark.parametrize(
    ("later", "keep_groups", "message"),
    [
        (lambda: named(items=list("vwxyz")), False, "None of the 4 item ids in the summary"),
        (lambda: TOY, False, "item_ids"),
        (lambda: named(users=list("mnopqr")), True, "None of the 6 user ids in the summary"),
        (lambda: named(users=None), True, "user_ids"),
    ],
)
def test_assign_refuses_what_it_cannot_match(later, keep_groups, message):
    with pytest.raises(gd.InputError, match=message):
        gd.summarize(named(), 2, 2).assign(later(), keep_groups)


def test_bare_matrices_must_agree_in_width():
    with pytest.raises(gd.InputError, match="match by position"):
        gd.summarize(TOY, 2, 2).assign(TOY[:, :4])


@pytest.mark.parametrize("method", ["search", "kmax"])
def test_previous_keeps_group_numbers_replaces_gone_items_and_counts_moves(method):
    tastes = np.kron(np.eye(3), [[5, 4, 3]])
    items = list("abcdefghi")
    first = gd.summarize(named(np.repeat(tastes, [5, 4, 3], axis=0), range(12), items), 3, 2)
    # The smallest taste becomes the largest, user 0 joins it, user 1 leaves, and item d is withdrawn.
    values = np.repeat(tastes, [3, 4, 9], axis=0)
    users = [*range(2, 12), 0, *range(20, 25)]
    second = gd.summarize(named(values, users, items, exclude_items=["d"]), previous=first, method=method)
    assert first.item_ids.tolist() == [["a", "b"], ["d", "e"], ["g", "h"]]
    assert second.item_ids.tolist() == [["a", "b"], ["e", "f"], ["g", "h"]]
    changes = second.to_dict()["previous"]
    assert [changes[key] for key in ("moved", "new_users", "gone_users", "changed_items")] == [1, 5, 1, 1]
    assert changes["moved_share"] == 1 / 11
