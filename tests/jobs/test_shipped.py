"""The schedules and the image's steps, under the real programs. These install packages, and take minutes."""

import json
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.jobs.processes import ROOT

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


@pytest.mark.parametrize("version", ["2.11", "3.1"])
def test_airflows_run_in_the_night_after_a_day_includes_that_day(clone, version):
    subprocess.run([*UV, "venv", "-q", "-p", sys.executable, clone / "airflow"], check=True)
    subprocess.run([*UV, "pip", "install", "-q", "-p", clone / "airflow", f"apache-airflow=={version}.*"], check=True)
    (clone / "home/dags").mkdir(parents=True)
    (clone / "home/dags/segments.py").write_text(schedule(clone, "airflow_dag.py"))
    environment = os.environ | {"AIRFLOW_HOME": str(clone / "home"), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    for arguments in ("db migrate", "dags reserialize", "dags test gum_dask_segments 2026-06-01T02:30:00+00:00"):
        done = subprocess.run(
            [clone / "airflow/bin/airflow", *arguments.split()], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert dates_run(clone, "segments") == [("2026-06-01", "succeeded")]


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
