"""Failure trials with real processes: `python -m tests.jobs.trials [TRIAL...] [--count N] [--seed N]`.

The test suite runs each of them once or twice. A trial that goes wrong raises.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.jobs.workers import workers
from gum_dask.matrix import block
from tests.jobs.processes import COMMAND, ROOT, DaskProcesses, eventually, gum_dask, running

JOBS = {
    "ingest": lambda data, out: gd.ingest(data / "ratings", out),
    "summarize": lambda data, out: gd.summarize(data / "store", 3, 2, restarts=4).save(out),
    "greedy": lambda data, out: gd.summarize(data / "store", 3, 2, method="greedy").save(out),
    "recommend": lambda data, out: gd.recommend(
        data / "users.parquet", data / "items.parquet", top=5, exclude_pairs=data / "store"
    ).save(out),
    "forecast": lambda data, out: gd.summarize(data / "log", 3, 2, forecast="7d", method="kmax", restarts=2).save(out),
    "backtest": lambda data, out: gd.backtest(data / "log", "7d", 2, 2, cuts=1, ways=["bestsellers", "personal"]).save(
        out
    ),
    "als": lambda data, out: gd.factorize(data / "store", "distributed-als", 8, iterations=2, out=out),
}

PIPELINE = """
version = 1
records = "out/runs"
variables = { input = "", k = 3 }
steps.store = { command = "ingest", input = "{input}", out = "out/store" }

[steps.groups]
command = "summarize"
input = "{store.out}"
method = "kmax"
n_groups = "{k}"
items_per_group = 2
out = "out/groups"
"""


def ratings(n_users, per_user, seed=0):
    """A shuffled long table, in which each user rates one of 20 runs of items."""
    rng = np.random.default_rng(seed)
    users = rng.permutation(n_users * per_user)
    items = 5 * rng.integers(0, 20, n_users)[users // per_user] + users % per_user
    return pa.table({"user": users // per_user, "item": items, "rating": rng.integers(1, 6, len(users))})


def write_inputs(data):
    """Just large enough that every job has more blocks than bundles."""
    table, rng = ratings(140_000, 20), np.random.default_rng(0)
    (data / "ratings").mkdir()
    for number, part in enumerate(table.to_batches(len(table) // 4)):
        csv.write_csv(part, data / f"ratings/{number}.csv")
    with patch.object(block, "MAX_BLOCK_WORK", 500_000):
        assert len(gd.ingest(data / "ratings", data / "store").blocks) > 4
    days = np.datetime64("2026-01-01") + rng.integers(35, size=len(table)).astype("timedelta64[D]")
    gd.ingest(table.append_column("date", pa.array(days)), data / "log")
    for name, rows in (("users", 140_000), ("items", 2_000)):
        features = pa.FixedSizeListArray.from_arrays(rng.standard_normal(8 * rows, np.float32), 8)
        parquet.write_table(pa.table({"id": np.arange(rows), "features": features}), data / f"{name}.parquet")


def tables(folder):
    """The whole of a result's data, which must be sealed and list just these files."""
    marker = (folder / "_SUCCESS").read_text()
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "_SUCCESS")
    assert {str(path.relative_to(folder)): path.stat().st_size for path in files} == json.loads(marker)["files"]
    if (scores := folder / "backtest.json").exists():
        return json.loads(scores.read_text())["rows"]
    return {path.relative_to(folder): parquet.read_table(path) for path in files if path.suffix == ".parquet"}


def kill_workers(data, jobs, count, rng):
    """SIGKILL one of two workers at a random moment of each job. Yields a line for each trial."""
    with DaskProcesses(data, 2) as cluster, workers(scheduler=cluster.address) as client:
        for name in jobs:
            seconds = timed(JOBS[name], data, data / f"{name}-undisturbed")
            expected, done = tables(data / f"{name}-undisturbed"), 0
            while done < count:
                eventually(lambda: len(client.nthreads()) == 2)
                moment, victim = rng.uniform(0, seconds), cluster.workers[rng.randrange(2)]
                killer = threading.Timer(moment, victim.kill)
                killer.start()
                seconds = timed(JOBS[name], data, data / f"{name}-disturbed")
                killer.cancel()
                if not is_killed(victim):
                    continue
                assert tables(data / f"{name}-disturbed") == expected, f"{name} differs after a kill at {moment:.3f} s"
                done += 1
                yield f"{name}: the undisturbed result, after a kill at {moment:.2f} s"
                cluster.workers.remove(victim)
                eventually(lambda: len(client.nthreads()) == 1)
                cluster.workers.append(cluster.add_worker())


def timed(job, *arguments):
    started = time.monotonic()
    job(*arguments)
    return time.monotonic() - started


def is_killed(process):
    """False where the job ended before the moment came, which does not count as a trial."""
    try:
        return process.wait(timeout=0.5) == -9
    except subprocess.TimeoutExpired:
        return False


class TwoVersions:
    """A pipeline that replaces its results, and what it writes for each of two inputs."""

    def __init__(self, folder, inputs):
        self.file, self.out, self.inputs = folder / "pipeline.toml", folder / "out", inputs
        self.file.write_text(PIPELINE)
        self.expected = []
        for version in (1, 0):
            csv.write_csv(ratings(2_000, 10, seed=version), inputs / f"{version}.csv")
            assert self.run(version) == 0
            self.expected.insert(0, {name: tables(self.out / name) for name in ("store", "groups")})

    def arguments(self, version):
        return ["run", str(self.file), "--set", f"input={self.inputs}/{version}.csv"]

    def run(self, version, *flags):
        return CliRunner().invoke(app, [*self.arguments(version), *flags]).exit_code

    def versions(self):
        """Which version each result is. A mixture is neither, and raises."""
        return {
            name: [whole[name] for whole in self.expected].index(tables(self.out / name)) for name in self.expected[0]
        }

    def check_recovery(self, version):
        assert self.run(version) == 0
        assert self.versions() == {"store": version, "groups": version}
        assert not list(self.out.rglob(".*")), "leftovers remain"


def kill_driver(folder, count, rng):
    """SIGKILL `gum-dask run` while it replaces its results. Half of the kills come as it writes one of them."""
    pipeline = TwoVersions(folder, folder)
    started = time.monotonic()
    assert gum_dask(*pipeline.arguments(1)).returncode == 0
    seconds, version, done = time.monotonic() - started, 1, 0
    while done < count:
        version = 1 - version
        with running(*COMMAND, *pipeline.arguments(version)) as driver:
            if done % 2:
                time.sleep(rng.uniform(0, seconds))
            else:
                staging = f".{rng.choice(['store', 'groups'])}.partial-*"
                eventually(lambda: any(pipeline.out.glob(staging)) or driver.poll() is not None, pause=0.001)  # noqa: B023
                time.sleep(rng.uniform(0, 0.02))
        found = {name: "new" if found == version else "old" for name, found in pipeline.versions().items()}
        leftovers = len(list(pipeline.out.glob(".*.partial-*")))
        pipeline.check_recovery(version)
        if driver.returncode == -9:
            done += 1
            yield f"driver: {found}, {leftovers} partial folder(s); the next run completed and cleared up"


def fill_disk(folder, count, rng):
    """Run the pipeline on a real file system with a random amount of room left, too little for one of its steps."""
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    try:
        pipeline, version, done = TwoVersions(disk, folder), 0, 0
        while done < count:
            version, step = 1 - version, ("store", "groups")[done % 2]
            if step == "groups":  # a run that fails at this step brings the first up to date
                assert pipeline.run(version, "--set", "k=9999") == 2
            room = rng.randrange(sum(path.stat().st_size for path in (pipeline.out / step).rglob("*")) + 30_000)
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
            result = CliRunner().invoke(app, pipeline.arguments(version))
            found = {name: "new" if found == version else "old" for name, found in pipeline.versions().items()}
            (disk / "filler").unlink()
            pipeline.check_recovery(version)
            if result.exit_code:
                assert result.exit_code == 1 and "Traceback" not in result.stderr, result.stderr
                assert "No space left" in result.stderr, result.stderr
                done += 1
                yield f"full disk: {found} with {room:,} bytes free; the next run completed and cleared up"
    finally:
        subprocess.run(["umount", disk], check=True)


# The small disk is mounted where only this process sees it, which needs no privileges.
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=[*JOBS, "driver", "disk"])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if "disk" in given.trials and not os.environ.get("HAS_OWN_MOUNTS"):
        command = [*OWN_MOUNTS, sys.executable, "-m", "tests.jobs.trials", *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=ROOT, env=os.environ | {"HAS_OWN_MOUNTS": "1"}).returncode)
    rng = random.Random(given.seed)
    for name in given.trials:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if name in JOBS:
                write_inputs(folder)
                lines = kill_workers(folder, [name], given.count, rng)
            else:
                lines = {"driver": kill_driver, "disk": fill_disk}[name](folder, given.count, rng)
            for number, line in enumerate(lines, 1):
                print(f"{number} of {given.count}, {line}", flush=True)


if __name__ == "__main__":
    main()
