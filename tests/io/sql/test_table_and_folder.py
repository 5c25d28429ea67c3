"""A result's table loses nothing of the user's, and a mailing is sent only once that table is written."""

from datetime import date
from uuid import uuid4

import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.io.sql.sessions import MARK, Session
from gum_dask.jobs.pipeline import run_pipeline
from tests.databases import fetch, new_database, run_sql

LINES = pd.DataFrame({"user": ["ann", "ann", "bob", "bob"], "item": ["tea", "jam"] * 2, "rating": [1, 2, 4, 3]})


def columns(database):
    return set(fetch(database, "select * from mail").column_names)


def test_only_our_own_columns_are_dropped(database, tmp_path):
    def save(top):
        lists = gd.recommend(LINES, scores=True, top=top)
        lists.save(tmp_path / "out", out_layout="wide", out_table="mail", out_database=database)

    save(1)
    first, added = columns(database), {"source", "name", "score", "rank", "items", "item_9", "control"}
    run_sql(database, *(f"alter table mail add column \"{name}\" text default 'x'" for name in added - first))
    save(2)
    assert columns(database) == first | added | {"item_2"}
    save(1)
    assert columns(database) == first | added
    assert fetch(database, "select name from mail")["name"].to_pylist() == ["x", "x"]
    save(2)
    run_sql(database, "alter table mail rename column item_2 to item_3")
    save(1)
    assert columns(database) == first | added | {"item_3"}


def test_a_column_of_the_users_stays_theirs_after_a_result_filled_it(database, tmp_path, caplog):
    lists, table = gd.recommend(LINES, scores=True, top=1), {"out_table": "mail", "out_database": database}
    lists.save(tmp_path / "out", out_layout="wide", **table)
    run_sql(database, "alter table mail add column Score real", 'create index by_user on mail ("user")')
    lists.save(tmp_path / "out", **table)
    assert sorted(fetch(database, "select score from mail")[0].to_pylist()) == [2, 4]
    assert "which gum-dask did not add" in caplog.text
    run_sql(database, "drop index by_user")
    lists.save(tmp_path / "out", out_layout="wide", **table)
    assert {name.lower() for name in columns(database)} & {"score", "rank"} == {"score"}


def test_a_table_from_before_the_marks_keeps_every_column(database, tmp_path):
    run_sql(database, f'create table mail (/* {MARK} */ "user" text, "name" text)')
    if not database.endswith(".sqlite"):
        run_sql(database, f"comment on table mail is '{MARK}'")
    gd.summarize(LINES, 1, 1).save(tmp_path / "out", out_table="mail", out_database=database)
    assert columns(database) == {"user", "name", "group", "utility", "served"}


@pytest.mark.one_case_in(2)
def test_the_table_that_a_job_reads_is_not_replaced(database, tmp_path):
    gd.recommend(LINES, scores=True, top=2).save(tmp_path / "a", out_table="mail", out_database=database)
    again = gd.recommend(f"{database}#mail", scores=True, top=1, value_column="score")
    for named in (None, database.replace("postgresql://", "postgres://")):
        with pytest.raises(gd.InputError, match="This job reads the table"):
            again.save(tmp_path / "b", out_table="MAIL", out_database=named)
    assert len(fetch(database, "select * from mail")) == 4
    for _ in range(2):
        again.save(tmp_path / "b", out_table="mail", out_database=tmp_path / "other.sqlite")


def test_no_delete_cascades_to_a_table_of_the_users(postgres, tmp_path):
    summary, table = gd.summarize(LINES, 1, 1), {"out_table": "mail", "out_database": postgres}
    summary.save(tmp_path / "out", **table)
    run_sql(
        postgres,
        'alter table mail add primary key ("user")',
        "create table opt_outs (who text references mail on delete cascade)",
        "insert into opt_outs values ('ann')",
    )
    with pytest.raises(gd.InputError, match="rows of opt_outs"):
        summary.save(tmp_path / "out", **table)
    assert len(fetch(postgres, "select * from opt_outs")) == 1


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_commit_that_fails_leaves_the_old_folder(can_exchange, postgres, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr("gum_dask.io.publish._exchange", lambda *_: False)
    table = {"out_table": "mail", "out_database": postgres}
    gd.summarize(LINES[:2], 1, 1).save(tmp_path / "out", **table)
    run_sql(postgres, 'alter table mail add unique ("group") deferrable initially deferred')
    with pytest.raises(gd.InputError, match="duplicate key"):
        gd.summarize(LINES, 1, 1).save(tmp_path / "out", **table)
    assert list(gd.load_summary(tmp_path / "out").user_ids) == fetch(postgres, "select * from mail")[0].to_pylist()


def cut_off_at_commit(monkeypatch):
    run = Session.run

    def cut_off(session, sql, *values):
        if sql == "commit":
            raise KeyboardInterrupt
        run(session, sql, *values)

    monkeypatch.setattr(Session, "run", cut_off)


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_a_folder_whose_table_was_not_committed_is_unsent_until_it_is_saved_again(is_on_disk, tmp_path, monkeypatch):
    LINES.to_csv(tmp_path / "lines.csv", index=False)
    summary, out = gd.summarize(tmp_path / "lines.csv", 1, 1), tmp_path / "out" if is_on_disk else f"memory://{uuid4()}"
    table = {"out_table": "mail", "out_database": tmp_path / "crm.sqlite"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        cut_off_at_commit(patch)
        summary.save(out, **table)
    with pytest.raises(gd.InputError, match="does not count as sent"):
        gd.recommend(LINES, scores=True, exclude_pairs=out)
    summary.save(out, **table)
    assert gd.load_summary(out).utility == summary.utility
    assert len(fetch(tmp_path / "crm.sqlite", "select * from mail")) == 2


@pytest.mark.parametrize(
    ("fault", "out"), [("refusal", "{date}"), ("refusal", "latest"), ("kill", "{date}"), ("kill", "latest")]
)
def test_a_pipeline_follows_the_last_mailing_that_reached_its_table(fault, out, tmp_path, monkeypatch):
    database = new_database("sqlite", tmp_path, None)
    pd.DataFrame({"user": "ann", "item": list("abcd"), "score": [4, 3, 2, 1]}).to_csv(tmp_path / "s.csv", index=False)
    (path := tmp_path / "p.toml").write_text(
        f'version = 1\n[steps.mail]\ncommand = "recommend"\ninput = "s.csv"\nscores = true\ntop = 1\nout = "{out}"\n'
        f'exclude_pairs = {{ result_of = "mail" }}\nout_table = "mail"\nout_database = "{database}"\n'
    )

    def night(day):
        last = run_pipeline(path, date(2026, 6, day))["steps"]["mail"].get("last_result")
        return last, fetch(database, "select item from mail")["item"].to_pylist()

    assert night(1) == (None, ["a"])
    with monkeypatch.context() as patch, pytest.raises((gd.InputError, OSError, KeyboardInterrupt)):
        if fault == "kill":
            cut_off_at_commit(patch)
        else:
            run_sql(database, "create trigger full before insert on mail begin select raise(abort, 'no'); end")
        night(2)
    run_sql(database, "drop trigger if exists full")
    if (fault, out) == ("kill", "latest"):  # what was sent is no longer known, and must not be sent again
        with pytest.raises(gd.InputError, match="never reached its table"):
            night(3)
        return
    assert night(3) == (out.format(date="2026-06-01"), ["b"])
