"""The lowest versions that pyproject.toml declares. CI runs a short part of this."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PARTS = [
    "tests/release",
    "tests/cli",
    "tests/io/test_growing.py",
    "tests/io/sql/test_good_guest.py",
    "tests/api/test_related.py",
    "tests/models/test_neighbours.py",
]


@pytest.mark.slow
def test_every_job_and_every_stored_format_works_on_the_lowest_versions():
    tools = {"PYTHON": sys.executable, "UV": str(Path(sys.executable).with_name("uv"))}
    run = subprocess.run([ROOT / ".ci/lowest", "-q", *PARTS], env=os.environ | tools, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-2000:]
