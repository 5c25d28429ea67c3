"""A whole campaign at its real size, on two hosts: `python -m benchmarks.hosts [USERS...]`.

Each host has one worker of one thread and 4 GB, and they share one folder. 20 million users need about 50 GB of disk.
"""

import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.timing import print_header, print_row
from tests.jobs.hosts import Hosts, enter_own_network
from tests.jobs.processes import COMMAND

EVENTS_PER_USER, ROWS_PER_FILE, N_TASTES = 20, 4_000_000, 50
CUT = "2026-03-26"
PLAN = ["--forecast", "28d", "--until", CUT, "--control", "0.1"]
STAGES = {
    "ingest": ["ingest", "log", "--out", "store"],
    "summarize": ["summarize", "store", "-k", "6", "-l", "4", *PLAN, "--out", "mailers"],
    "recommend": ["recommend", "store", "--top", "4", *PLAN, "--out", "lists"],
    "evaluate": ["evaluate", "lists", "store", "--out", "effect"],
}
STAGES["summarize"] += ["--max-users", "0.5", "--max-offers", "0.2"]


def write_log(folder: Path, n_users: int, n_items: int = 20_000) -> None:
    """In no order. Half of a user's events follow their taste."""
    folder.mkdir(parents=True)
    for number in range(n_users * EVENTS_PER_USER // ROWS_PER_FILE):
        rng = np.random.default_rng(number)
        users = rng.integers(n_users, size=ROWS_PER_FILE)
        items = (n_items ** rng.random(ROWS_PER_FILE, np.float32)).astype(np.int64)
        items = (items + rng.integers(2, size=ROWS_PER_FILE) * (users % N_TASTES) * 397) % n_items
        days = np.datetime64("2026-01-01") + rng.integers(112, size=ROWS_PER_FILE).astype("timedelta64[D]")
        table = pa.table({"user": users, "item": items, "date": days})
        parquet.write_table(table, folder / f"{number:04}.parquet", use_dictionary=["date"])


def run(folder: Path, arguments: list) -> tuple[float, float]:
    """Seconds, and the driver's peak memory in GB."""
    started = time.perf_counter()
    absolute = [folder / each if each in ("log", "store", "mailers", "lists", "effect") else each for each in arguments]
    with (folder / "driver.log").open("a") as log:
        driver = subprocess.Popen([*COMMAND, *map(str, absolute)], stdout=log, stderr=log)
    peak = 0
    while driver.poll() is None:
        status = Path(f"/proc/{driver.pid}/status").read_text()
        peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
        time.sleep(0.1)
    assert driver.returncode == 0, (folder / "driver.log").read_text()[-3000:]
    return time.perf_counter() - started, peak / 1e6


def kill_during_shuffle(folder: Path, cluster: Hosts, where: list, shuffled_bytes: int) -> float:
    """Once a worker has sent a third of what it will. Another takes its place."""
    victim, expected = cluster.hosts[0], (folder / "store/store.json").read_text()
    enough = victim.sent_bytes + shuffled_bytes / 6
    first_worker = victim.worker

    def kill() -> None:
        while victim.sent_bytes < enough:
            time.sleep(0.1)
        victim.restart_worker()

    threading.Thread(target=kill, daemon=True).start()
    seconds = run(folder, [*STAGES["ingest"], *where])[0]
    assert victim.worker is not first_worker and (folder / "store/store.json").read_text() == expected
    return seconds


def measure(folder: Path, n_users: int) -> None:
    write_log(folder / "log", n_users)
    seconds, memory = run(folder, [*STAGES["ingest"], "--threads", 2])
    print_row([f"{n_users:,}", "`ingest` on two threads", f"{seconds:.0f}", "", f"{memory:.2f}"])
    with Hosts(folder / "hosts") as cluster:
        where, sent = ["--cluster", cluster.write_cluster_file()], {}
        for name, arguments in STAGES.items():
            before = sum(host.sent_bytes for host in cluster.hosts)
            seconds, memory = run(folder, [*arguments, *where])
            sent[name] = sum(host.sent_bytes for host in cluster.hosts) - before
            print_row([f"{n_users:,}", f"`{name}`", f"{seconds:.0f}", f"{sent[name] / 1e9:.2f}", f"{memory:.2f}"])
        seconds = kill_during_shuffle(folder, cluster, where, sent["ingest"])
        print_row([f"{n_users:,}", "`ingest`, with a worker killed", f"{seconds:.0f}", "", ""])


if __name__ == "__main__":
    enter_own_network("benchmarks.hosts")
    print_header("Users", "Stage", "Seconds", "Sent by the hosts, GB", "Driver, GB")
    for size in map(int, sys.argv[1:] or [2_000_000, 20_000_000]):
        with TemporaryDirectory() as scratch:
            measure(Path(scratch), size)
