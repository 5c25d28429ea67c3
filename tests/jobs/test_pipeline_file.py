import re
from datetime import date

import pytest
import typer

from gum_dask.cli.main import app
from gum_dask.errors import InputError
from gum_dask.jobs import steps
from gum_dask.jobs.pipeline_file import read_pipeline

STORE = '[steps.store]\ncommand = "ingest"\ninput = "r.csv"\nout = "store"\n'
GROUPS = '[steps.groups]\ncommand = "summarize"\ninput = "r.csv"\nout = "groups"\nn_groups = 2\nitems_per_group = 2\n'
LISTS = '[steps.lists]\ncommand = "recommend"\ninput = "model"\nout = "lists"\n'


def read(folder, text, **overrides):
    (folder / "p.toml").write_text(f"version = 1\n{text}")
    return read_pipeline(folder / "p.toml", "p.toml", date(2024, 3, 1), overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "steps is missing"),
        ("[steps]", "steps is empty"),
        ("[steps.a\n", "line 2"),
        (STORE.replace("steps", "step"), "p.toml: step is not a known key. Did you mean 'steps'?"),
        (STORE.replace("[steps.store]", "[[steps]]"), "should be a valid dictionary"),
        (STORE.replace("ingest", "injest"), "Did you mean 'ingest'?"),
        (STORE.replace('command = "ingest"', ""), "steps.store.command is missing"),
        (STORE.replace('out = "store"', ""), "steps.store.out is missing"),
        (STORE.replace('"r.csv"', "7"), "steps.store.input is 7, but it should be a valid string."),
        (STORE.replace("r.csv", "-"), "must name a file"),
        (STORE + "top-items = 5", "steps.store.top-items is not a known key. Did you mean 'top_items'?"),
        (STORE + "n_groups = 5", "steps.store.n_groups is not a known key"),
        (STORE + 'transpose = "yes"', "should be a valid boolean"),
        (STORE + 'duplicates = "summ"', "Did you mean 'sum'?"),
        (STORE + 'transform = "center"', "center:3"),
        (STORE + 'since = "yesterday"', "'yesterday'"),
        (
            STORE + 'since = "{dat}"',
            "steps.store.since uses the variable {dat}, which is not set. Did you mean 'date'?",
        ),
        (STORE + 'since = "${START}"', "write {env:START}"),
        (STORE + 'since = "{env:NOT_SET_ANYWHERE}"', "that environment variable is not set"),
        (STORE.replace("r.csv", "{groups.out}") + GROUPS, "{groups.out}, which is not set"),
        (STORE + "gates = {least_user = 1}", "gates.least_user is not a known key. Did you mean 'least_users'?"),
        (STORE + "gates = {least_precision = 0.9}", "gates.least_precision is not a known key"),
        (GROUPS + "gates = {largest_utility_fall = 10}", "should be less than or equal to 1"),
        (GROUPS.replace("n_groups = 2", 'n_groups = "2"'), "n_groups is '2', but it should be a valid integer."),
        (GROUPS.replace("n_groups = 2", "n_groups = 0"), "n_groups is 0"),
        (GROUPS + 'method = "greedy"\nprevious = "last"', "greedy cannot honour previous"),
        (GROUPS + 'previous = "summary"\nrestarts = 3', "restarts cannot be set beside it"),
        (GROUPS + 'method = "serach"', "Did you mean 'search'?"),
        (GROUPS + 'out_format = "xlsx"', "out_format cannot be 'xlsx'"),
        (GROUPS + "holdout = 1.5", "holdout is 1.5"),
        (LISTS + "precision = 99", "precision is 99"),
        (LISTS + "cantor_groups = 4", "cantor_groups needs method="),
        (STORE.replace("ingest", "factorize") + 'model = "nmf"\nalpha = 2', "alpha does not apply to nmf"),
        (LISTS + 'method = "search"', "Choose from: auto"),
        (STORE + GROUPS.replace('"groups"', '"./store/inner"'), "lies in steps.store.out"),
        ('records = "store/runs"\n' + STORE, "records is store/runs, which lies in steps.store.out"),
        ('[variables]\ndate = "x"\n' + STORE, "hides the run's date"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, text)


@pytest.mark.parametrize(("content", "message"), [(STORE, "must start with"), ("version = 2", "Upgrade")])
def test_the_version_is_required_and_known(tmp_path, content, message):
    (tmp_path / "p.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_pipeline(tmp_path / "p.toml", "p.toml", date.today(), {})


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "w.toml").write_text(f"version = 1\n{STORE}", encoding="utf-8-sig", newline="\r\n")
    assert read_pipeline(tmp_path / "w.toml", "w.toml", date.today(), {}).steps == read(tmp_path, STORE).steps


def test_variables_are_filled_in_once_and_keep_their_types(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", "$(x); {date}")
    text = """
    variables = { k = 2, root = "{env:PLACE}", day = "{root}/{date-1:%Y%m%d}", label = "1" }
    steps.store = { command = "ingest", input = ["{day}/{{a}}", "{label}"], out = "s/{date}", since = 2024-01-01 }
    steps.groups = { command = "summarize", input = "{store.out}", out = "g{k}", n_groups = "{k}", items_per_group = 1 }
    """
    store, groups = read(tmp_path, text, k="7", label="007").steps
    assert store.options == {"input": ["$(x); {date}/20240229/{a}", "007"], "since": "2024-01-01"}
    assert (groups.out, groups.options["input"], groups.options["n_groups"]) == ("g7", "s/2024-03-01", 7)
    with pytest.raises(InputError, match=r"--set names lable.*Did you mean 'label'"):
        read(tmp_path, text, lable="x")


@pytest.mark.parametrize("name", steps.COMMANDS)
def test_every_flag_is_a_key_and_every_file_is_watched(name):
    not_keys = {"as_json", "quiet", "threads", "scheduler", "cluster", "user_factors"}
    for flag in typer.main.get_command(app).commands[name].params:
        if flag.param_type_name == "option" and flag.name not in not_keys:
            assert flag.name in steps._model(name).model_fields
            if flag.name != "out" and flag.metavar in ("FILE", "INPUT", "DIR", "A,B|FILE"):
                assert steps.Step("a", name, "out", {flag.name: "some.csv"}, None).inputs == ["some.csv"]
