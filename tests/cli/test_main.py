import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from gum_dask import __version__
from tests.jobs.processes import COMMAND, ROOT, gum_dask, running

NAP = [sys.executable, ROOT / "tests/cli/napping.py", "nap"]


def test_version():
    assert gum_dask("--version").stdout == f"gum-dask {__version__}\n"


def test_help_imports_nothing_heavy():
    shown = gum_dask("--help", command=[sys.executable, "-X", "importtime", *COMMAND[1:]])
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert shown.returncode == 0
    assert "typer" in imported
    assert not imported & {"numpy", "dask", "pyarrow", "pydantic", "fsspec"}


def test_bad_usage_is_exit_2():
    result = gum_dask("--no-such-flag")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--no-such-flag" in result.stderr


@pytest.mark.parametrize(
    ("stop", "code", "flags"),
    [(signal.SIGINT, 130, []), (signal.SIGTERM, 143, []), (signal.SIGINT, 130, ["--compiled"])],
)
def test_a_signal_ends_running_work_and_keeps_the_earlier_result(tmp_path, stop, code, flags):
    assert gum_dask(tmp_path / "out", command=NAP).returncode == 0
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job starts deaf to it
    arguments = (*NAP, tmp_path / "out", "--seconds", 120, *flags)
    with running(*arguments, stdout=subprocess.PIPE, preexec_fn=heeding) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(stop)
        assert process.wait(timeout=20) == code
    assert (tmp_path / "out/slept.txt").read_text() == "0.0"
    assert flags or [path.name for path in tmp_path.iterdir()] == ["out"]
