"""The package as users get it: outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ROOT

UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
RATINGS = ROOT / "examples" / "ratings.csv"
COMMAND = "env/bin/gum-dask"

pytestmark = pytest.mark.skipif(UV is None or not (ROOT / ".git").exists(), reason="needs uv and a git checkout")


@pytest.fixture
def run(tmp_path):
    """Runs commands in a folder that holds an empty virtual environment, `env`."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}

    def run(*command, code=0, **variables):
        done = subprocess.run(command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    run(UV, "venv", "--python", sys.executable, "env")
    return run


def install(run, source, folder):
    """Returns the installed package's folder."""
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", "dist", ROOT)
    wanted = next((folder / "dist").glob("*.whl")) if source == "wheel" else f"gum-dask @ git+{ROOT.as_uri()}"
    run(UV, "pip", "install", "--python", "env", wanted)
    return next(folder.glob("env/lib/*/site-packages/gum_dask"))


@pytest.mark.slow
def test_a_wheel_is_whole_and_names_missing_extras(run, tmp_path):
    package = install(run, "wheel", tmp_path)
    data = [
        path for path in (ROOT / "gum_dask").rglob("*.*") if path.suffix != ".py" and "__pycache__" not in path.parts
    ]
    assert ROOT / "gum_dask" / "py.typed" in data
    assert all((package / path.relative_to(ROOT / "gum_dask")).exists() for path in data)
    for extra, arguments in {
        "sklearn": ["summarize", RATINGS, "--method", "coclust"],
        "train": ["factorize", RATINGS, "--model", "bpr", "--rank", "2", "--out", "model"],
    }.items():
        assert f'pip install ".[{extra}]"' in run(COMMAND, *arguments, code=2).stderr


@pytest.mark.slow
def test_it_runs_with_nowhere_to_cache(run, tmp_path):
    package = install(run, "wheel", tmp_path)
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    for folder in {path.parent for path in package.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    nowhere = {"HOME": str(package / "py.typed"), "XDG_CACHE_HOME": str(package / "py.typed")}
    done = run(COMMAND, "summarize", RATINGS, "--method", "top-l", "--out", "summary", **nowhere)
    assert "1 list of 3 items" in done.stdout
    assert (tmp_path / "summary" / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_jobs_run_once_installed(source, run, tmp_path):
    install(run, source, tmp_path)
    assert "Compiling" in run(COMMAND, "summarize", RATINGS, "--out", "summary").stderr
    np.save(tmp_path / "eye.npy", np.eye(3))
    run(COMMAND, "recommend", "--user-factors", "eye.npy", "--item-factors", "eye.npy", "--top", "2", "--out", "lists")
    assert (tmp_path / "summary" / "_SUCCESS").exists()
    assert (tmp_path / "lists" / "_SUCCESS").exists()
