"""Each job as a library call in someone's Dask program: in a task, in a forked child, and under their settings."""

import multiprocessing
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

import gum_dask as gd
from gum_dask.matrix import block
from tests.conftest import ROOT

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": [f"u{number}" for number in RNG.integers(0, 60, 1500)],
        "item": [f"i{number}" for number in RNG.zipf(1.5, 1500) % 12],
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 200, 1500), "D"),
    }
)
FACTORS = RNG.random((60, 3)), RNG.random((12, 3))
LISTS = pd.DataFrame({"user": [f"u{number}" for number in range(60)], "item": "i1"})
LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def run_jobs(log=LOG):
    summary = gd.summarize(log, 2, 2, control=0.2)
    return {
        "matrix": gd.read_matrix(log),
        "summary": summary,
        "assigned": summary.assign(log),
        "lists": gd.recommend(*FACTORS, top=3),
        "forecast": gd.recommend(log, top=3, forecast="28d"),
        "factors": gd.factorize(log, rank=2, model="distributed-als", iterations=2),
        "comparison": gd.compare(log, 2, 2, methods=["top-l"]),
        "backtest": gd.backtest(log, "28d", 2, 2, cuts=1),
        "evaluation": gd.evaluate(LISTS, log, since="2024-06-01"),
    }


def contents(results):
    """What a caller would read from the results, as plain values."""
    return {
        "matrix": list(results["matrix"].user_ids),
        **{name: results[name].members_frame().to_csv() for name in ("summary", "assigned")},
        **{name: results[name].to_frame().to_csv() for name in ("lists", "forecast")},
        "factors": results["factors"].item_factors.round(4).tolist(),
        "comparison": results["comparison"].to_frame()["utility"].tolist(),
        "backtest": results["backtest"].to_frame().to_csv(),
        "evaluation": str(results["evaluation"]),
    }


@pytest.fixture(scope="module")
def expected():
    return contents(run_jobs())


class Recorder(SchedulerPlugin):
    """Keeps the annotations of every task that the scheduler gets, and the workers that ran them."""

    def __init__(self):
        self.annotations, self.workers = [], set()

    def update_graph(self, scheduler, *, tasks, annotations, **_):
        new = [key for key in tasks if scheduler.tasks[key].state == "released"]
        self.annotations += [{name: values.get(key) for name, values in annotations.items()} for key in new]

    def transition(self, key, start, finish, *_, worker=None, **_others):
        if (start, finish) == ("processing", "memory"):
            self.workers.add(worker)


@pytest.fixture
def recorded():
    """A client of two workers in this process, of which the second has a resource; and the scheduler's record."""
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as cluster, Client(cluster) as client:
        cluster.sync(cluster.workers[1].set_resources, licence=1)
        cluster.scheduler.add_plugin(recorder := Recorder())
        yield client, recorder


def test_jobs_run_inside_tasks_that_take_every_thread(on_cluster, expected):
    with on_cluster() as client:
        futures = [client.submit(run_jobs, pure=False) for _ in range(2)]
        results = [future.result(timeout=240) for future in futures]
    assert contents(results[0]) == contents(results[1]) == expected


def test_a_task_reads_an_input_that_lives_on_the_cluster(expected):
    def groups(dataset):
        from distributed import get_client

        return gd.summarize(get_client().get_dataset(dataset), 2, 2, control=0.2)

    with LocalCluster(n_workers=1, **LOCAL) as cluster, Client(cluster) as client:
        client.publish_dataset(log=dd.from_pandas(LOG, npartitions=3).persist())
        summary = client.submit(groups, "log").result(timeout=120)
    assert summary.members_frame().to_csv() == expected["summary"]


def test_jobs_run_inside_a_task_of_the_threaded_scheduler(expected):
    (results,) = dask.compute(dask.delayed(run_jobs)(), scheduler="threads", num_workers=1)
    assert contents(results) == expected


def in_forked_child():
    fork = multiprocessing.get_context("fork")
    answers = fork.Queue()
    child = fork.Process(target=lambda: answers.put(contents(run_jobs())), daemon=True)
    child.start()
    try:
        return answers.get(timeout=120)
    finally:
        child.kill()


def check_forks():
    expected = contents(run_jobs())
    assert in_forked_child() == expected
    with LocalCluster(n_workers=0, **LOCAL) as cluster, Client(cluster):
        assert in_forked_child() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can fork a process that has threads")
def test_jobs_run_in_a_forked_child_after_threads_and_beside_the_parents_client():
    """In a process of its own, since a fork would copy any lock that another test's threads hold."""
    program = "from tests.jobs.test_in_dask import check_forks; check_forks()"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_a_named_scheduler_keeps_the_work_off_the_cluster(recorded, expected, scheduler):
    _, recorder = recorded
    with dask.config.set(scheduler=scheduler):
        assert contents(run_jobs(dd.from_pandas(LOG, npartitions=3))) == expected
    assert not recorder.annotations


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("kind", ["workers", "resources", "priority"])
def test_the_callers_annotations_reach_every_task(recorded, expected, kind, monkeypatch):
    client, recorder = recorded
    address = client.cluster.workers[1].address
    value = {"workers": [address], "resources": {"licence": 1}, "priority": 7}[kind]
    with dask.annotate(**{kind: value}):
        assert contents(run_jobs()) == expected
        monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)  # several blocks would each prefer a worker
        assert gd.summarize(LOG, 2, 2).utility > 0
    assert recorder.annotations
    assert all(each.get(kind) == value for each in recorder.annotations)
    assert kind == "priority" or recorder.workers == {address}
