import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow import csv
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.io.folder import Folder
from gum_dask.io.publish import open_result
from tests.jobs.processes import COMMAND, ROOT, running
from tests.jobs.trials import ratings

PIPELINE = """
version = 1
records = "{root}/runs"
variables = { root = "out", k = 3, least = 1, groups = "{root}/{date}" }

[steps.store]
command = "ingest"
input = "ratings-*.csv"
out = "{root}/store"
gates = { least_users = "{least}" }

[steps.groups]
command = "summarize"
input = "{store.out}"
n_groups = "{k}"
items_per_group = 2
restarts = 3
exclude_items = "gone.txt"
previous = "last"
out = "{groups}"
gates = { largest_utility_fall = 0.3 }
"""


def run(file, *flags, code=0):
    result = CliRunner().invoke(app, ["run", str(file), "--json", *flags])
    assert result.exit_code == code and "Traceback" not in result.stderr, result.stderr
    return result.stderr if code else json.loads(result.stdout)


def statuses(record):
    return [step["status"] for step in record["steps"].values()]


def export(file, n_users, seed=0):
    csv.write_csv(ratings(n_users, 6, seed), file.parent / "ratings-1.csv")


def newest_record(file):
    return json.loads(max((file.parent / "out/runs").glob("*.json")).read_text())


@pytest.fixture
def file(tmp_path):
    (tmp_path / "nightly.toml").write_text(PIPELINE)
    (tmp_path / "gone.txt").write_text("0\n")
    export(tmp_path / "nightly.toml", 200)
    return tmp_path / "nightly.toml"


def test_a_run_records_times_sizes_and_quality(file):
    record = run(file, "--date", "2024-03-01")
    summary = json.loads((file.parent / "out/2024-03-01/summary.json").read_text())
    groups = record["steps"]["groups"]
    assert record == newest_record(file)
    assert (record["status"], record["date"], statuses(record)) == ("succeeded", "2024-03-01", ["done", "done"])
    assert (groups["figures"]["utility"], groups["figures"]["n_users"]) == (summary["utility"], 200)
    assert groups["bytes"] == sum(Folder.at(file.parent / "out/2024-03-01").sizes().values())
    assert 0 < groups["seconds"] < record["seconds"]


def test_a_weighted_summary_and_users_without_ids_are_reported(file):
    file.write_text("""version = 1
    [steps.groups]
    command = "summarize"
    input = "matrix.npy"
    n_groups = 2
    items_per_group = 1
    item_weights = [1, 1, 3]
    previous = "last"
    out = "{date}"
    """)
    for day, n_users, shown in [(1, 3, "utility 4\n"), (2, 3, "0 served users moved (0.0%)"), (3, 4, "utility 4\n")]:
        np.save(file.parent / "matrix.npy", np.eye(n_users, 3))
        result = CliRunner().invoke(app, ["run", str(file), "--date", f"2024-03-0{day}"])
        assert shown in result.stdout, result.stderr


def test_only_what_changed_runs_again(file):
    def again(*flags):
        planned, done = (statuses(run(file, "--date", "2024-03-01", *flags, *more)) for more in (["--dry-run"], []))
        assert planned == [{"done": "would run", "skipped": "would skip"}[status] for status in done]
        return done

    assert again() == ["done", "done"]
    assert again() == ["skipped", "skipped"]
    (file.parent / "gone.txt").write_text("1\n")
    assert again() == ["skipped", "done"]
    next((file.parent / "out/2024-03-01/members").iterdir()).write_text("")
    assert again("--fresh") == ["done", "done"]
    (file.parent / "out/2024-03-01/report.html").unlink()
    assert again() == ["skipped", "done"]
    file.write_text(PIPELINE.replace("restarts = 3", "restarts = 4"))
    assert again() == ["skipped", "done"]
    (file.parent / "ratings-2.csv").write_text("user,item,rating\n900,1,5\n")
    assert again() == ["done", "done"]


def test_a_dry_run_shows_the_plan_and_writes_nothing(file):
    before = set(file.parent.iterdir())
    result = CliRunner().invoke(app, ["run", str(file), "--dry-run", "--date", "2024-03-01"])
    for line in ("groups (summarize): would run", '  input = "out/store"', f"  out: {file.parent}/out/2024-03-01"):
        assert line in result.stdout.splitlines()
    assert set(file.parent.iterdir()) == before


def test_a_cluster_starts_only_for_work_and_a_flag_overrules_the_files(file):
    (file.parent / "c.yaml").write_text("version: 1\nkind: existing\naddress: no-port")
    file.write_text(PIPELINE.replace("version = 1", 'version = 1\ncluster = "c.yaml"'))
    assert "does not answer" in run(file, "--date", "2024-03-01", code=2)
    assert statuses(run(file, "--date", "2024-03-01", "--threads", "1")) == ["done", "done"]
    assert statuses(run(file, "--date", "2024-03-01")) == ["skipped", "skipped"]


@pytest.mark.parametrize(("missing", "message"), [("ratings-1.csv", "No file matches"), ("gone.txt", "gone.txt")])
def test_a_missing_input_of_any_step_fails_before_any_work(file, missing, message):
    (file.parent / missing).unlink()
    assert re.search(f"{message}.*start at the pipeline's folder", run(file, code=2))
    assert Folder.at(file.parent / "out").names() == ["runs"]
    assert (newest_record(file)["status"], statuses(newest_record(file))) == ("failed", ["not run", "not run"])


def test_a_step_may_not_replace_its_own_input(file):
    file.write_text(PIPELINE.replace('"ratings-*.csv"', '"out/store"'))
    assert "own out" in run(file, code=2)


def test_a_failed_run_resumes_at_its_step(file):
    assert "Step groups did not finish" in run(file, "--set", "k=9999", "--date", "2024-03-01", code=2)
    assert statuses(newest_record(file)) == ["done", "failed"]
    assert statuses(run(file, "--date", "2024-03-01")) == ["skipped", "done"]


@pytest.mark.parametrize("next_day", ["2024-03-01", "2024-03-02"])
def test_a_killed_runs_leftovers_go_even_if_its_step_is_skipped_or_its_date_is_past(file, next_day):
    record = run(file, "--date", "2024-03-01")
    record["steps"]["groups"]["status"] = "running"
    next((file.parent / "out/runs").iterdir()).write_text(json.dumps(record))
    (file.parent / f"out/.2024-03-01.partial-{'0' * 32}").mkdir()
    (file.parent / "out/.2024-03-01.lock").touch()
    (file.parent / "out/runs/2024-02-01_99991231T000000.000000Z.json").touch()  # as a power cut may leave it
    run(file, "--date", next_day)
    assert not list((file.parent / "out").rglob(".*"))


def test_each_night_follows_the_last_good_one(file):
    def night(day, *flags):
        groups = run(file, "--date", f"2024-03-0{day}", *flags)["steps"]["groups"]
        return groups.get("last_result"), groups["figures"].get("previous", {}).get("matched_users")

    assert night(1) == (None, None)
    assert night(3) == ("out/2024-03-01", 200)
    export(file, 50)
    assert "largest_utility_fall" in run(file, "--date", "2024-03-04", code=1)
    assert not (file.parent / "out/2024-03-04").exists()
    assert newest_record(file)["steps"]["groups"]["figures"]["n_users"] == 50
    export(file, 190)
    assert night(5) == ("out/2024-03-03", 190)
    assert night(2) == ("out/2024-03-01", 190)  # a late run looks back, not ahead
    assert night(6, "--fresh", "--set", "k=4") == (None, None)


def test_a_gate_leaves_a_result_in_place_that_each_night_replaces(file):
    fixed = ["--set", "groups=out/latest"]
    run(file, *fixed)
    seals = {path: path.read_text() for path in file.parent.glob("out/*/_SUCCESS")}
    export(file, 150, seed=1)
    assert "150 users, below least_users = 180" in run(file, *fixed, "--set", "least=180", code=1)
    assert {path: path.read_text() for path in seals} == seals
    export(file, 200)
    assert run(file, *fixed)["steps"]["groups"]["figures"]["previous"]["moved"] == 0


def test_assign_and_recommend_steps_and_the_precision_gate(file):
    file.write_text(
        PIPELINE
        + """
        [steps.labels]
        command = "assign"
        summary = "{groups.out}"
        input = "{store.out}"
        out_format = "csv"
        out = "out/labels"

        [steps.lists]
        command = "recommend"
        input = "users.npy"
        item_factors = "items.npy"
        method = "cantor"
        cantor_sample = 20
        cantor_depth = 10
        out = "out/lists"
        gates = { least_precision = 0.99 }
        """
    )
    for name in ("users", "items"):
        np.save(file.parent / f"{name}.npy", np.random.default_rng(len(name)).normal(size=(3000, 16)))
    assert "below least_precision" in run(file, code=1)
    steps = newest_record(file)["steps"]
    assert steps["labels"]["figures"]["utility"] == steps["groups"]["figures"]["utility"]
    assert (file.parent / "out/labels/members/part-00000.csv").exists()
    assert not (file.parent / "out/lists").exists()


def test_of_two_runs_at_once_one_works_and_the_other_finds_it_done(file):
    with ExitStack() as stack:
        command = [*COMMAND, "run", file, "--json", "--date", "2024-03-01"]
        runs = [stack.enter_context(running(*command, stdout=subprocess.PIPE)) for _ in range(2)]
        records = [json.loads(process.communicate()[0]) for process in runs]
    assert sorted(map(statuses, records)) == [["done", "done"], ["skipped", "skipped"]]


@pytest.mark.parametrize(
    ("flags", "message"), [(["--date", "01/02/2024"], "2025-01-31"), (["--set", "k"], "NAME=VALUE")]
)
def test_a_bad_flag_is_exit_2(file, flags, message):
    assert message in run(file, *flags, code=2)


@pytest.mark.parametrize("name", ["nightly-segments", "nightly-recommendations"])
@pytest.mark.slow
def test_a_shipped_pipeline_runs_on_s3(bucket, s3_environment, name):
    root = Folder.at(bucket)
    root.write_text("in/ratings.csv", (ROOT / "examples/ratings.csv").read_text())
    flags = [ROOT / f"pipelines/{name}.toml", "--set", f"ratings={bucket}/in/*.csv", "--set", f"out={bucket}/out"]
    first = run(*flags, "--date", "2030-01-01")
    assert set(statuses(first)) == {"done"}
    assert set(statuses(run(*flags, "--date", "2030-01-01"))) == {"skipped"}
    assert run(*flags, "--date", "2030-01-01", "--fresh")["status"] == "succeeded"  # the same jobs again

    second = run(*flags, "--date", "2030-01-02", "--cluster", str(ROOT / "cluster_configs/local.yaml"))
    for step in second["steps"].values():
        assert open_result(step["out"], "result").shown.startswith(f"{bucket}/out/2030-01-02/")
    if name == "nightly-segments":
        assert second["steps"]["segments"]["figures"]["previous"]["moved"] == 0

    root.write_text("in/ratings.csv", (ROOT / "examples/ratings.csv").read_text() + "new,1,5,2020-01-01\n")
    assert "has changed since the store took its rows" in run(*flags, "--date", "2030-01-02", code=2)
    root.write_text("in/ratings.csv", (ROOT / "examples/ratings.csv").read_text())
    root.write_text("in/late.csv", "user,item,rating,date\nnew,f01,5,2026-01-01\n")
    assert "never replaced" in run(*flags, "--date", "2030-01-02", code=2)
    secret = s3_environment["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in root.fs.cat_file(root / name) for name in root.sizes())


def test_the_command_of_the_systemd_unit_runs(tmp_path):
    for folder in ("pipelines", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    text = (ROOT / "pipelines/schedules/gum-dask@.service").read_text()
    for old, new in {"/opt/gum-dask": tmp_path, "%S": tmp_path, "%i": "nightly-segments"}.items():
        text = text.replace(old, str(new))
    commands = [
        shlex.split(line.partition("bin/gum-dask run ")[2]) for line in text.splitlines() if "bin/gum-dask" in line
    ]
    assert [run(*command)["status"] for command in commands] == ["succeeded"]


def test_a_pipeline_and_a_record_of_version_1_still_work(tmp_path):
    shutil.copytree(ROOT / "tests/samples/pipeline-1", tmp_path, dirs_exist_ok=True)
    gd.summarize(tmp_path / "ratings.csv", 2, 1).save(tmp_path / "nights/2024-03-01")  # only the record points here
    groups = run(tmp_path / "nightly.toml", "--date", "2024-03-02")["steps"]["groups"]
    assert (groups["last_result"], groups["figures"]["previous"]["moved"]) == ("nights/2024-03-01", 0)


def test_the_checked_pipeline_publishes_nothing_from_a_broken_model(tmp_path):
    flags = [ROOT / "pipelines/checked-recommendations.toml", "--set", f"out={tmp_path}"]
    assert "overlap" not in run(*flags, "--date", "2026-06-30")["steps"]["lists"]["figures"]
    published = {path: path.read_bytes() for path in (tmp_path / "lists").rglob("*.*")}
    rng = np.random.default_rng(0)
    breaks = {
        "coverage": lambda side: side.assign(features=side.features * 0),
        "recall": lambda side: side.assign(features=list(rng.normal(size=(len(side), 8)).astype(np.float32))),
        "recall is": lambda side: side.assign(id=rng.permutation(side.id)),
    }
    for number, (gate, broken) in enumerate(breaks.items()):
        for side in ("user", "item"):
            (folder := tmp_path / f"model-{number}/{side}Factors").mkdir(parents=True)
            broken(pd.read_parquet(tmp_path / f"2026-06-30/factors/{side}s")).to_parquet(folder / "part.parquet")
        assert gate in run(*flags, "--date", "2026-07-01", "--set", f"factors={folder.parent}", code=1)
        assert {path: path.read_bytes() for path in (tmp_path / "lists").rglob("*.*")} == published
    assert run(*flags, "--date", "2026-07-01")["steps"]["lists"]["figures"]["overlap"] > 0.3


def test_a_date_that_runs_again_after_a_backfill_keeps_its_groups(tmp_path):
    shutil.copy(ROOT / "examples/ratings.csv", tmp_path)
    flags = [
        ROOT / "pipelines/nightly-segments.toml",
        "--set",
        f"out={tmp_path}/out",
        "--set",
        f"ratings={tmp_path}/ratings.csv",
    ]
    for day in ("2026-06-01", "2026-06-02", "2026-02-01"):
        run(*flags, "--date", day)
    published = gd.load_summary(tmp_path / "out/2026-06-01/summary")
    lists, labels = published.item_ids.tolist(), np.asarray(published.labels).tolist()
    (tmp_path / "ratings.csv").touch()
    assert run(*flags, "--date", "2026-06-01")["steps"]["segments"]["status"] == "done"
    again = gd.load_summary(tmp_path / "out/2026-06-01/summary")
    assert (again.item_ids.tolist(), np.asarray(again.labels).tolist()) == (lists, labels)


def test_the_campaign_measures_its_last_mailing_and_sends_none_that_fails_the_backtest(tmp_path):
    flags = [ROOT / "pipelines/campaign.toml", "--set", f"out={tmp_path}", "--set", "lists=2", "--set", "items=2"]
    first = run(*flags, "--date", "2026-06-01", "--set", "least_gain=0")
    assert [step["status"] for step in first["steps"].values()] == ["done", "skipped", "done", "done"]
    members = pd.concat(map(pd.read_csv, (tmp_path / "2026-06-01/mailing/members").iterdir()))
    assert members.control.mean() == pytest.approx(0.2, abs=0.01)
    assert "least_gain" in run(*flags, "--date", "2026-06-29", "--set", "least_gain=9", code=1)
    measured = json.loads(max((tmp_path / "runs").glob("*.json")).read_text())["steps"]["effect"]["figures"]
    assert measured["effect_low"] < measured["effect"] < measured["effect_high"]
    assert not (tmp_path / "2026-06-29/mailing").exists()


def test_a_finished_date_runs_again_though_the_result_that_it_scored_is_replaced(tmp_path):
    shutil.copy(ROOT / "examples/orders.csv", tmp_path)
    common = 'input = "orders.csv"\nuntil = "{date}"\nduplicates = "sum"\n'
    (path := tmp_path / "p.toml").write_text(
        f'version = 1\n[steps.effect]\ncommand = "evaluate"\nresult_of = "mail"\nout = "{{date}}/effect"\n{common}'
        f'[steps.mail]\ncommand = "summarize"\nmethod = "top-l"\nout = "mail"\n{common}'
    )
    nights = [statuses(run(path, "--date", day)) for day in ("2026-05-04", "2026-06-01", "2026-06-01")]
    assert nights == [["skipped", "done"], ["done", "done"], ["skipped", "skipped"]]


@pytest.mark.slow
def test_the_coupons_keep_to_budget_and_stock_and_never_repeat(tmp_path):
    flags, sent = [ROOT / "pipelines/coupons.toml", "--set", f"out={tmp_path}", "--set", "least_gain=-1"], []
    stock = pd.read_csv(ROOT / "examples/coupons.csv").set_index("product")
    for date in ("2026-06-01", "2026-06-29"):
        run(*flags, "--date", date)
        lists = gd.load_recommendations(tmp_path / date / "mailing").to_frame()
        offers = lists.item.value_counts().reindex(stock.index, fill_value=0)
        assert lists.user.nunique() == 200
        assert offers.between(stock.min_offers, stock.max_offers).all()
        sent.append(set(zip(lists.user, lists.item, strict=True)))
    assert not sent[0] & sent[1]
    assert json.loads((tmp_path / "2026-06-29/effect/backtest.json").read_text())["cost"]["total"] == 120


@pytest.mark.parametrize("root", ["abfss://shop@account.dfs.core.windows.net", "abfss://ann:secret@account"])
def test_the_last_result_is_found_again_under_a_name_with_an_at_sign(tmp_path, root, monkeypatch):
    class Blobs(MemoryFileSystem):
        """What stands before the @ is part of a blob's name, as the container is in Azure."""

        protocol = "abfss"

        @classmethod
        def _strip_protocol(cls, path):
            return "/" + path.removeprefix("abfss://").lstrip("/")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "abfss", Blobs)
    flags = [ROOT / "pipelines/nightly-segments.toml", "--set", f"out={root}/{tmp_path.name}"]
    run(*flags, "--date", "2026-06-01")
    second = run(*flags, "--date", "2026-06-02")
    assert second["steps"]["segments"]["last_result"].endswith("2026-06-01/summary")
    assert second["steps"]["segments"]["figures"]["previous"]["moved_share"] < 0.1
    assert "secret" not in json.dumps(second)
