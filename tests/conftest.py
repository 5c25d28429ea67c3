import gc
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# Without bytecode, every command that a test starts takes several times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Idle BLAS and OpenMP threads spin, on cores that the other test process needs.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")

ROOT = Path(__file__).resolve().parents[1]


# Between them, these compile the kernels that take longest.
WARM_UPS = (
    "gd.recommend(*np.ones((2, 2000, 3), np.float32)); gd.summarize(np.eye(9) / 3, 2, 2, certify=True)",
    "gd.recommend(*np.ones((2, 2000, 3))); gd.summarize(np.eye(9), 2, 2, certify=True)",
)


def pytest_configure(config):
    """Fill the kernel cache before several test processes start, or each of them would compile every kernel."""
    # Many tests give odd inputs on purpose, and read the warnings from the result.
    config.addinivalue_line("filterwarnings", "ignore::gum_dask.ResultWarning")
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        programs = [f"import gum_dask as gd, numpy as np; {calls}" for calls in WARM_UPS]
        for process in [subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) for program in programs]:
            process.wait()


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    n_cases = Counter()
    for item in items:
        if (mark := item.get_closest_marker("one_case_in")) and not item.get_closest_marker("slow"):
            if n_cases[item.function] % mark.args[0]:
                item.add_marker("slow")
            n_cases[item.function] += 1


def pytest_collection_finish():
    """The garbage collector would walk over all imported modules and collected tests again and again."""
    gc.freeze()


def slow_except(cases, *quick):
    """Parameters of which only those at the positions `quick` run in CI. The slow tier has the others."""
    return [case if at in quick else pytest.param(case, marks=pytest.mark.slow) for at, case in enumerate(cases)]


def trust_except(cases, *quick):
    """Parameters of which only those at the positions `quick` are in the quick tier. The trust tier has the others."""
    return [case if at in quick else pytest.param(case, marks=pytest.mark.trust) for at, case in enumerate(cases)]


def missing(reason):
    """Skip a test that lacks its data or its program; in CI, where nothing may be lacking, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference values, which lies beside the project."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        missing("the real data sets in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    import dask
    from distributed import LocalCluster

    from gum_dask.jobs.worker_settings import MONITORS_OFF

    with dask.config.set(MONITORS_OFF):  # it is idle during most tests
        started = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with started:
        yield started


@pytest.fixture
def on_cluster(cluster):
    """`with on_cluster():` runs its body on the two workers; outside it, work runs on threads."""
    from distributed import Client

    return lambda: Client(cluster)
