"""The schedules and the image's steps, under the real programs. These install packages, and take minutes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.jobs.processes import ROOT, eventually, running

pytestmark = pytest.mark.slow
UV = [sys.executable, "-m", "uv"]


@pytest.fixture
def clone(tmp_path):
    for folder in ("pipelines", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


def schedule(clone, name):
    return (ROOT / "pipelines/schedules" / name).read_text().replace("/opt/gum-dask", str(clone))


def dates_run(clone, pipeline):
    records = [json.loads(path.read_text()) for path in sorted((clone / "out" / pipeline / "runs").glob("*.json"))]
    return [(record["date"], record["status"]) for record in records]


def test_the_crontab_runs_under_sh_with_crons_environment_and_the_local_date(clone):
    hours = 14 if datetime.now(timezone(timedelta(0))).hour >= 11 else -12  # a zone whose date is not UTC's
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(clone), "SHELL": "/bin/sh", "TZ": f"XXX{-hours:+}"}
    for line in (line for line in schedule(clone, "crontab").splitlines() if not line.startswith("#")):
        assert not re.search(r"(?<!\\)%", line), "cron ends a command at a bare %"
        command = line.split(maxsplit=5)[5].replace(r"\%", "%")
        done = subprocess.run(["/bin/sh", "-c", command], env=environment, cwd=clone, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
    today = str(datetime.now(timezone(timedelta(hours=hours))).date())
    assert dates_run(clone, "segments") == dates_run(clone, "recommendations") == [(today, "succeeded")]


def airflow(clone, version, dag, *commands):
    """Install it with this DAG, and run the commands. Returns its environment."""
    subprocess.run([*UV, "venv", "-q", "-p", sys.executable, clone / "airflow"], check=True)
    subprocess.run([*UV, "pip", "install", "-q", "-p", clone / "airflow", f"apache-airflow=={version}.*"], check=True)
    (clone / "home/dags").mkdir(parents=True)
    (clone / "home/dags/segments.py").write_text(dag)
    environment = os.environ | {"AIRFLOW_HOME": str(clone / "home"), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    environment["PATH"] = f"{clone}/airflow/bin:{environment['PATH']}"
    for arguments in ("db migrate", "dags reserialize", *commands):
        done = subprocess.run(["airflow", *arguments.split()], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return environment


@pytest.mark.parametrize("version", ["2.11", "3.1"])
def test_airflows_run_in_the_night_after_a_day_includes_that_day(clone, version):
    airflow(clone, version, schedule(clone, "airflow_dag.py"), "dags test gum_dask_segments 2026-06-01T02:30:00+00:00")
    assert dates_run(clone, "segments") == [("2026-06-01", "succeeded")]


def test_airflows_scheduler_runs_the_night_after_one_that_failed_its_gate(clone):
    """Before 5 January, the example has fewer than the 100 users that the pipeline asks for."""
    two_nights = "datetime(2025, 12, 5, tzinfo=UTC), end_date=datetime(2026, 1, 6, tzinfo=UTC)"
    dag = schedule(clone, "airflow_dag.py").replace("datetime(2026, 1, 1, tzinfo=UTC)", two_nights)
    dag = (
        dag.replace("30 2 * * *", "30 2 5 * *")
        .replace("catchup=False", "catchup=True")
        .replace("retries=2", "retries=0")
    )
    environment = airflow(clone, "2.11", dag, "dags unpause gum_dask_segments")
    command = ["airflow", "scheduler", "--skip-serve-logs"]
    with running(*command, env=environment, start_new_session=True) as scheduler:
        try:
            eventually(lambda: (clone / "out/segments/2026-02-05/summary/_SUCCESS").exists(), seconds=150, pause=1)
        finally:
            os.killpg(scheduler.pid, signal.SIGKILL)
    first = json.loads(min((clone / "out/segments/runs").glob("*.json")).read_text())
    assert (first["date"], first["status"]) == ("2026-01-05", "failed") and "least_users" in first["error"]


def test_after_the_images_steps_no_job_compiles_though_nothing_can_be_written(tmp_path):
    """Its COPY and RUN lines, in a new virtual environment in place of the base image."""
    app, environment = (
        tmp_path / "app",
        {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "PYTHON"))},
    )
    app.mkdir()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    environment["PATH"] = f"{tmp_path}/env/bin:{environment['PATH']}"
    for verb, rest in re.findall(r"(?m)^(COPY|RUN) (.*)", (ROOT / "cluster_configs/Dockerfile").read_text()):
        if verb == "COPY":
            *sources, target = rest.split()
            subprocess.run(["cp", "-r", *sources, app / target], cwd=ROOT, check=True)
        elif not rest.startswith(("apt-get", "useradd")):  # those two would change this machine
            subprocess.run(rest, shell=True, cwd=app, env=environment, check=True)
    # Read-only mounts that only this command sees, since permissions do not bind root.
    script = f"""
        mount --bind -o ro {tmp_path}/env {tmp_path}/env && mkdir home && mount -t tmpfs -o ro tmpfs home
        export HOME=$PWD/home MPLCONFIGDIR=$PWD/matplotlib
        gum-dask run pipelines/campaign.toml --date 2026-06-01
        gum-dask run pipelines/checked-recommendations.toml --date 2026-07-01
        python {Path(__file__).with_name("many_jobs.py")}
    """
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-ec", script],
        cwd=app,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Compiling" not in done.stderr
