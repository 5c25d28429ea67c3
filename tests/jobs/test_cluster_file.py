"""Cluster files, and the shipped configs that no test can start."""

import re
from functools import cache
from importlib.metadata import distribution

import dask
import jsonschema
import pytest
import yaml

from gum_dask import __version__
from gum_dask.errors import InputError
from gum_dask.jobs.cluster_file import flattened, read_cluster_file
from gum_dask.jobs.slurm import slurm_keywords
from gum_dask.jobs.worker_settings import worker_environment
from tests.jobs.processes import ROOT

CONFIGS = ROOT / "cluster_configs"
SLURM = "kind: slurm\njobs: 1\ncores_per_job: 2\nmemory_per_job: 4GB\n"


def read(folder, text):
    (folder / "c.yaml").write_text(f"version: 1\n{text}")
    return read_cluster_file(folder / "c.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workers: 2", "kind is missing"),
        ("kind: slrum", "Did you mean 'slurm'"),
        ("kind: local\nworker: 2", "c.yaml: worker is not a known key. Did you mean 'workers'?"),
        ("kind: local\nworkers: two", "workers is 'two', but it should be a valid integer."),
        ("kind: local\nworkers: 0", "workers is 0, but it should be greater than 0."),
        ("kind: local\nmemory_per_worker: lots", "should be a size such as 8GB"),
        ("kind: local\n\tworkers: 2", "line 3"),
        ("kind: !!python/object/apply:os.getcwd []", "cannot be parsed"),
        ("kind: existing", "address is missing"),
        ("kind: existing\naddress: '{env:NOT_SET_ANYWHERE}'", "address uses {env:NOT_SET_ANYWHERE}, but"),
        ("kind: existing\naddress: a\ntls: {cafile: a}", "tls.cafile is not a known key. Did you mean 'ca_file'?"),
        (
            "kind: existing\naddress: a\ntls: {ca_file: a, cert: b, key: c}",
            "tls.cert is 'b', but it should name a file",
        ),
        ("kind: local\ndask: {distributed: {scheduler: {alowed-failures: 5}}}", "Did you mean 'allowed-failures'?"),
        ("kind: local\ndask: {distributed.scheduler.allowed_failures: many}", "should be a number"),
        (SLURM + "walltime: 1:00:00", "should be in quotes"),
        ("kind: local\nworkers: 9999", "Lower it"),
        ("kind: local\nthreads_per_worker: 1000000000000", "less than or equal to 4096"),
        ("kind: local\nmemory_per_worker: 8MB", "at least 256MB"),
        ("kind: local\nwait_seconds: .nan", "wait_seconds is nan"),
        ("kind: existing\naddress: a\nleast_workers: 10000000000", "less than or equal to"),
        ("kind: local\ndask: {gum-dask.memory-budget: lots}", "should be a size"),
        ("kind: local\ndask: {gum-dask.lease: -5s}", "should be a time"),
        ("kind: local\ndask: {distributed.scheduler.allowed-failures: .nan}", "should be a number"),
        (SLURM.replace("jobs: 1", "jobs: 1000000000"), "less than or equal to"),
        (SLURM.replace("4GB", "300MB") + "workers_per_job: 2", "for each worker"),
        (SLURM + "least_workers: 2", "above jobs"),
        (SLURM + "partition: a; touch b", "goes into a job script"),
        (SLURM + "scratch_folder: /tmp/$(touch b)", "goes into a job script"),
        (SLURM + 'directives: ["--hold\\ntouch b"]', "on one line"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, text)


def test_a_newer_version_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("version: 2\nkind: local")
    with pytest.raises(InputError, match="Upgrade"):
        read_cluster_file(tmp_path / "c.yaml")


def test_paths_start_at_the_file_and_dask_settings_join_the_defaults(tmp_path):
    (tmp_path / "pem").write_text("")
    tls = "tls: {ca_file: pem, cert: pem, key: pem}"
    settings = read(
        tmp_path, f"kind: existing\naddress: a\n{tls}\ndask: {{distributed: {{comm: {{compression: lz4}}}}}}"
    )
    assert settings.tls.key == str(tmp_path / "pem")
    with dask.config.set(flattened(settings.dask)):
        assert dask.config.get("distributed.comm.compression") == "lz4"
        assert dask.config.get("distributed.comm.timeouts.connect")


def test_the_slurm_config_renders_a_job_script():
    from dask_jobqueue.slurm import SLURMJob

    keywords = slurm_keywords(read_cluster_file(CONFIGS / "slurm.yaml"))
    assert keywords.pop("scheduler_options") == {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    for name in ("silence_logs", "log_directory"):
        del keywords[name]
    script = SLURMJob("tls://127.0.0.1:1", name="one", **keywords).job_script()
    for expected in (
        "--cpus-per-task=1",
        "--mem=2G",
        "export MALLOC_TRIM",
        "-t 01:00:00",
        "--dashboard-address 127.0.0.1:0 --no-dashboard",
        "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]",
    ):
        assert expected in script


def test_the_image_tunes_its_workers_with_settings_that_dask_has():
    environment = {name: str(value) for name, value in worker_environment().items()}
    assert all(f"{name}={value}" in (CONFIGS / "Dockerfile").read_text() for name, value in environment.items())
    settings = flattened(dask.config.collect_env(environment))
    assert len(settings) == 3
    assert all(dask.config.get(key) != value for key, value in settings.items())


@cache
def operator_schema(kind):
    """The operator's own schema, made to refuse unknown keys as kubectl does."""
    crds = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
    text = distribution("dask-kubernetes").locate_file(f"{crds}/{kind}.yaml").read_text()
    schema = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for part in mappings(schema):
        if part.get("type") == "object" and "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema["properties"]["spec"]


def mappings(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in list(value.values() if isinstance(value, dict) else value):
            yield from mappings(inner)


@pytest.mark.parametrize("kind", ["daskjob", "daskcluster"])
def test_manifests_validate_against_the_operators_schemas(kind):
    manifest, schema = yaml.safe_load((CONFIGS / f"kubernetes/{kind}.yaml").read_text()), operator_schema(kind)
    assert (manifest["apiVersion"], manifest["kind"].lower()) == ("kubernetes.dask.org/v1", kind)
    jsonschema.Draft4Validator(schema).validate(manifest["spec"])
    next(part for part in mappings(manifest) if "image" in part)["imag"] = "misspelt"
    with pytest.raises(jsonschema.ValidationError, match="imag"):
        jsonschema.Draft4Validator(schema).validate(manifest["spec"])


def test_the_cron_jobs_pod_validates_against_the_operators_pod_schema():
    manifest = yaml.safe_load((ROOT / "pipelines/schedules/cronjob.yaml").read_text())
    pod = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    jsonschema.Draft4Validator(operator_schema("daskjob")["properties"]["job"]["properties"]["spec"]).validate(pod)


@pytest.mark.parametrize(
    "path", [*CONFIGS.glob("kubernetes/*"), ROOT / "pipelines/schedules/cronjob.yaml"], ids=lambda path: path.name
)
def test_every_container_runs_this_version_over_tls(path):
    for container in (part for part in mappings(yaml.safe_load(path.read_text())) if "image" in part):
        arguments = " ".join(container["args"])
        assert container["image"] == f"gum-dask:{__version__}"
        if container["name"] != "scheduler":
            assert container["env"][0]["value"].startswith("tls://")
        if container["name"] == "job":
            assert all((ROOT / word).is_file() for word in container["args"] if word.endswith((".toml", ".yaml")))
        else:
            assert "--tls-key" in arguments
            serves_health_alone = container["env"][0]["value"] == "['distributed.http.health']"
            assert "--dashboard-address 127.0.0.1:" in arguments or (
                "--no-dashboard" in arguments and serves_health_alone
            )


@pytest.mark.parametrize("kind", ["daskjob", "daskcluster"])
def test_the_operator_finds_the_port_that_it_asks_before_it_lowers_replicas(kind):
    manifest = yaml.safe_load((CONFIGS / f"kubernetes/{kind}.yaml").read_text())
    ports = [[port["name"] for port in part["ports"]] for part in mappings(manifest) if "ports" in part]
    assert ports == [["tcp-comm", "http-dashboard"]] * 2


@pytest.mark.parametrize(
    "text",
    [
        "skipped_directives: [--mem]",
        "job-directives-skip: [--mem]",
        "dask: {jobqueue: {slurm: {job-directives-skip: [--mem]}}}",
    ],
)
def test_a_directive_that_a_site_refuses_can_be_left_out(tmp_path, text):
    from dask_jobqueue.slurm import SLURMJob

    keywords = slurm_keywords(settings := read(tmp_path, SLURM + text))
    for name in ("silence_logs", "log_directory", "scheduler_options"):
        del keywords[name]
    with dask.config.set(flattened(settings.dask)):
        assert "#SBATCH --mem" not in SLURMJob("tls://127.0.0.1:1", name="one", **keywords).job_script()
