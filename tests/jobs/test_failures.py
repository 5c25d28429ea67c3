"""A few of each failure trial. `python -m tests.jobs.trials` runs twenty."""

import random
import shutil
import subprocess
import sys

import pytest

from tests.jobs import trials
from tests.jobs.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("jobs", [("ingest", "greedy"), ("summarize", "recommend")])
def test_a_killed_worker_never_changes_the_result(jobs, tmp_path):
    trials.write_inputs(tmp_path)
    assert len(list(trials.kill_workers(tmp_path, jobs, 1, random.Random(0)))) == len(jobs)


def test_a_killed_driver_leaves_whole_results_and_the_next_run_clears_up(tmp_path):
    assert len(list(trials.kill_driver(tmp_path, 2, random.Random(0)))) == 2


def test_a_full_disk_leaves_whole_results_and_the_next_run_clears_up(tmp_path):
    mounting = [*trials.OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("this system allows no private mount")
    command = [sys.executable, "-m", "tests.jobs.trials", "disk", "--count", "3"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("full disk")) == (0, 3), result.stderr
