import subprocess
import sys

import pytest

from tests.conftest import ROOT, missing
from tests.jobs.host_trials import FAULTS
from tests.jobs.hosts import why_not


def lines_of(trial, *programs):
    if reason := why_not(*programs):
        missing(reason)
    command = [sys.executable, "-m", "tests.jobs.host_trials", trial, "--count", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()


@pytest.mark.trust
def test_the_campaign_runs_on_hosts_that_share_one_folder():
    assert len(lines_of("campaign")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_between_hosts_gives_the_same_result_or_a_clear_error(fault):
    assert len(lines_of(fault, "nft", "vde_switch", "wirefilter")) == 1
