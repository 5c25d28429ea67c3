import errno
import json
import threading
import time

import dask
import pytest
import typer
from typer.testing import CliRunner

from gum_dask.api.commands import Command
from gum_dask.cli import main
from gum_dask.cli.frame import with_common_flags
from gum_dask.errors import InputError
from gum_dask.log import logger


def invoke(body, *arguments, **options):
    app = typer.Typer()
    app.command()(with_common_flags(lambda as_json: body()))
    return CliRunner().invoke(app, list(arguments), **options)


def test_only_the_options_that_were_set_are_handed_over(monkeypatch):
    monkeypatch.setattr(Command, "run", lambda self, source, out, keywords: keywords)
    bare = ["ingest", "in.csv", "--out", "store", "--json"]
    assert json.loads(CliRunner().invoke(main.app, bare).stdout) == {}
    printed = CliRunner().invoke(main.app, [*bare, "--drop-column", "a", "--top-items", "0", "--no-header"]).stdout
    assert json.loads(printed) == {"drop_column": ["a"], "top_items": 0, "header": False}


def test_the_log_goes_to_stderr_without_control_characters_or_credentials():
    def body(*_):
        logger.info("Read \x1b[31mred\x07 from ftp://ann:secret@host/r.csv")

    result = invoke(body)
    assert (result.stdout, result.stderr) == ("", "Read  [31mred  from ftp://host/r.csv\n")
    assert invoke(body, "--quiet").stderr == ""


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("k is 0."), 2, "Error: k is 0.\n"),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "Error: [Errno 28] No space left on device\n"),
        (MemoryError(), 1, "Error: Out of memory.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_expected_failures_are_one_line_even_when_quiet(error, code, message):
    def body(*_):
        raise error

    result = invoke(body, "--quiet")
    assert (result.exit_code, result.stderr) == (code, message)


def test_a_bug_is_exit_1_with_its_traceback():
    result = invoke(lambda *_: 1 / 0)
    assert result.exit_code == 1
    assert result.stderr.startswith("Traceback")


@pytest.mark.parametrize("count", [1, 3])
def test_threads_sets_the_pool_and_wins_over_the_environment(count):
    def identify():
        time.sleep(0.05)
        return threading.get_ident()

    def body(*_):
        print(len(set(dask.compute(*[dask.delayed(identify)() for _ in range(6)]))))

    assert invoke(body, "--threads", str(count), env={"DASK_SCHEDULER_ADDRESS": "no port"}).stdout == f"{count}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threads", "0"], "--threads is 0"),
        (["--threads", "2", "--cluster", "local.yaml"], "only one"),
        (["--scheduler", ""], "--scheduler is empty"),
        (["--scheduler", "127.0.0.1"], "missing port"),
        (["--cluster", "absent.yaml"], "Cannot read absent.yaml"),
    ],
)
def test_a_bad_choice_of_workers_is_exit_2(arguments, message):
    result = invoke(print, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("name", "out", "message"), [("r*.csv", "out", "No file matches"), ("c.yaml", ".", "current")])
def test_a_mistyped_path_does_not_wait_for_a_cluster(tmp_path, monkeypatch, name, out, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("version: 1\nkind: existing\naddress: no-port")
    result = CliRunner().invoke(main.app, ["ingest", name, "--out", out, "--cluster", "c.yaml"])
    assert result.exit_code == 2
    assert message in result.stderr
