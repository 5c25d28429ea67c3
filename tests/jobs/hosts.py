"""A Dask cluster of separate hosts on this machine. Each has its own address, temporary folder and kernel cache.

A program that uses it first calls `enter_own_network`, so that no packet can leave the namespaces made here.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import gum_dask
from gum_dask.jobs.worker_settings import worker_environment
from tests.jobs.processes import eventually, running

OWN_NETWORK = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
if os.geteuid():
    OWN_NETWORK.append("--map-root-user")
HUB = "10.77.0.1"
PACKAGE = Path(gum_dask.__file__).parent


def why_not(*programs):
    """The reason why hosts cannot be made here, or None."""
    if absent := [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name)]:
        return f"needs the program {absent[0]}"
    probe = subprocess.run([*OWN_NETWORK, "ip", "link", "add", "probe", "type", "veth"], capture_output=True, text=True)
    return f"network namespaces are not allowed here: {probe.stderr.strip()}" if probe.returncode else None


def enter_own_network(module):
    """Start this program again in a network of its own. All of its processes end with it."""
    if not os.environ.get("HAS_OWN_NETWORK"):
        command = [*OWN_NETWORK, sys.executable, "-u", "-m", module, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=os.environ | {"HAS_OWN_NETWORK": "1"}).returncode)
    run("ip link set lo up; ip link add hub type bridge; ip link set hub up", f"ip address add {HUB}/24 dev hub")


def run(*lines, prefix=()):
    subprocess.run([*prefix, "sh", "-ec", "; ".join(lines)], check=True)


class Host(ExitStack):
    """Sees what the driver sees, but for `private` and the package with its kernel cache, which are its own."""

    def __init__(self, cluster, number, environment=None):
        super().__init__()
        self.cluster, self.link, self.address = cluster, f"host{number}", f"10.77.0.{number}"
        self.environment = {name: str(value) for name, value in (worker_environment() | (environment or {})).items()}
        disk = cluster.folder / self.link
        shutil.copytree(PACKAGE, disk / "package")
        (disk / "private").mkdir()
        pid = self.enter_context(running("unshare", "--net", "--mount", "sleep", "infinity")).pid
        eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        self.inside = ["nsenter", "--target", str(pid), "--net", "--mount"]
        run(f"ip link add {self.link} type veth peer name eth0 netns {pid}", f"ip link set {self.link} master hub up")
        run(
            f"mount --bind {disk}/package {PACKAGE}; mount --bind {disk}/private {cluster.private}",
            f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up",
            prefix=self.inside,
        )
        self.start_worker()

    def start_worker(self):
        """Without a nanny, so that a killed one stays dead."""
        command = [sys.executable, "-m", "dask", "worker", self.cluster.address, "--host", self.address, "--no-nanny"]
        command += ["--nthreads", 1, "--memory-limit", self.cluster.memory, "--no-dashboard"]
        environment = os.environ | self.environment | {"TMPDIR": str(self.cluster.private), "OMP_NUM_THREADS": "1"}
        log = self.enter_context((self.cluster.folder / f"{self.link}.log").open("a"))
        self.worker = self.enter_context(running(*self.inside, *command, env=environment, stderr=log))

    def restart_worker(self):
        self.worker.kill()
        self.worker.wait()
        self.start_worker()

    @property
    def sent_bytes(self):
        line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if f"{self.link}:" in line)
        return int(line.split(":")[1].split()[0])

    @contextmanager
    def cut_off(self):
        """Packets vanish, and nobody is told."""
        chains = "; ".join(
            f'chain {way} {{ type filter hook {way} priority 0; {side} "eth0" drop; }}'
            for way, side in (("input", "iifname"), ("output", "oifname"))
        )
        run(f"nft 'table inet cut {{ {chains}; }}'", prefix=self.inside)
        try:
            yield
        finally:
            run("nft delete table inet cut", prefix=self.inside)

    @contextmanager
    def frozen(self):
        self.worker.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.worker.send_signal(signal.SIGCONT)

    def delay(self, milliseconds):
        """Each way, from now on. The link goes through a pair of taps with vde's wirefilter between them."""
        near, far, bridge = (f"{self.link}{end}" for end in ("near", "far", "side"))
        socket = self.cluster.folder / bridge
        run(
            f"ip tuntap add {near} mode tap; ip tuntap add {far} mode tap; ip link add {bridge} type bridge",
            f"ip link set {near} master {bridge} up; ip link set {far} master hub up; ip link set {bridge} up",
        )
        self.enter_context(running("vde_switch", "--hub", "--tap", near, "--sock", socket, stdin=subprocess.PIPE))
        eventually((socket / "ctl").exists)
        wire = ["wirefilter", "-v", f"{socket}:tap://{far}", "-d", milliseconds]
        self.enter_context(running(*wire, stdin=subprocess.PIPE))
        run(f"ip link set {self.link} master {bridge}")


class Hosts(ExitStack):
    """The scheduler runs beside the driver. There is a host for each of `environments`."""

    def __init__(self, folder, environments=({}, {}), memory="4GB"):
        super().__init__()
        self.folder, self.private, self.memory = folder, folder / "private", memory
        self.address, self._environments = f"tcp://{HUB}:8786", environments

    def __enter__(self):
        self.private.mkdir(parents=True)
        scheduler = [sys.executable, "-m", "dask", "scheduler", "--host", HUB, "--no-dashboard"]
        self.scheduler = self.enter_context(running(*scheduler, "--dashboard-address", "127.0.0.1:0"))
        self.hosts = [self.enter_context(Host(self, 2 + at, each)) for at, each in enumerate(self._environments)]
        return self

    def write_cluster_file(self, wait_seconds=60):
        file = self.folder / "cluster.yaml"
        keys = {"address": self.address, "least_workers": len(self.hosts), "wait_seconds": wait_seconds}
        file.write_text("version: 1\nkind: existing\n" + "".join(f"{key}: {value}\n" for key, value in keys.items()))
        return file
