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


@pytest.mark.skipif(UV is None or not (ROOT / ".git").exists(), reason="needs uv and a git checkout")
def test_a_wheel_and_a_git_url_install_and_run(tmp_path):
    unwanted = ("PYTHONPATH", "NUMBA_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}

    def run(*command, code=0, **variables):
        done = subprocess.run(command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    run(UV, "build", "--wheel", "--out-dir", "dist", ROOT)
    run(UV, "venv", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--python", "env", next((tmp_path / "dist").glob("*.whl")))
    package, command = next(tmp_path.glob("env/lib/*/site-packages/gum_dask")), tmp_path / "env" / "bin" / "gum-dask"
    assert (package / "py.typed").exists()
    ratings = ROOT / "examples" / "ratings.csv"
    np.save(tmp_path / "factors.npy", np.eye(3))
    factors = ["--user-factors", "factors.npy", "--item-factors", "factors.npy"]

    first = run(command, "summarize", ratings, "--method", "kmax", "--out", "summary", NUMBA_CACHE_DIR="kernels")
    assert "Compiling" in first.stderr
    run(command, "recommend", *factors, "--top", "2", "--out", "lists", NUMBA_CACHE_DIR="kernels")
    assert (tmp_path / "summary" / "report.html").exists()
    assert (tmp_path / "lists" / "_SUCCESS").exists()
    for extra, arguments in {
        "sklearn": ["summarize", ratings, "--method", "coclust"],
        "train": ["factorize", ratings, "--model", "als", "--rank", "2", "--out", "model"],
    }.items():
        assert f'pip install ".[{extra}]"' in run(command, *arguments, code=2, NUMBA_CACHE_DIR="kernels").stderr

    written = {path: path.stat().st_mtime_ns for path in package.rglob("*.py")}
    run(UV, "pip", "install", "--python", "env", "--reinstall-package", "gum-dask", f"gum-dask @ git+{ROOT.as_uri()}")
    for path in written.keys() & package.rglob("*.py"):  # with the same dates, the compiled kernels still count
        os.utime(path, ns=(written[path], written[path]))
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    for folder in {path.parent for path in package.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    nowhere = {"HOME": str(tmp_path / "factors.npy"), "XDG_CACHE_HOME": str(tmp_path / "factors.npy")}
    assert "1 list of 3 items" in run(command, "summarize", ratings, "--method", "top-l", **nowhere).stdout
    run(command, "recommend", *factors, "--top", "2", "--out", "lists", NUMBA_CACHE_DIR="kernels")
