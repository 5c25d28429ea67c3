"""The file that `--cluster` names: local processes, a scheduler that is already running, or Slurm."""

import math
import re
from contextlib import chdir, suppress
from pathlib import Path
from typing import Annotated, Any

import dask
import distributed  # noqa: F401  (importing it adds its defaults to Dask's settings)
import yaml
from dask.utils import parse_bytes, parse_timedelta
from distributed.system import MEMORY_LIMIT
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from gum_dask.errors import InputError, did_you_mean, import_extra, one_of
from gum_dask.jobs.settings import Section, expand, read_settings, validated
from gum_dask.jobs.worker_settings import MAX_THREADS

MAX_WORKERS = 10_000
MIN_WORKER_MEMORY = "256MB"  # Python and the libraries take about this much
_SKIP_NAMES = {"job-directives-skip", "job_directives_skip"}  # as dask-jobqueue's manual has it
_OUR_DASK_SETTINGS = {"gum-dask": {"memory-budget": None, "lease": None}}


def _size(text: str) -> str:
    try:
        if re.fullmatch(r"[\d.]+ ?[A-Za-z]+", text) and parse_bytes(text) > 0:
            return text
    except (ValueError, OverflowError):
        pass
    raise ValueError("should be a size such as 8GB")


def _worker_memory(text: str) -> str:
    if parse_bytes(text) < parse_bytes(MIN_WORKER_MEMORY):
        raise ValueError(f"should be at least {MIN_WORKER_MEMORY}, since a worker with less is stopped as it starts")
    return text


def _plain_word(text: str) -> str:
    if not re.fullmatch(r"[\w./:,@%+=-]+", text):
        raise ValueError("should hold only letters, digits and . / : , @ % + = - _, since it goes into a job script")
    return text


def _one_line(text: str) -> str:
    if not re.fullmatch(r"-[ -~]+", text):
        raise ValueError("should be one option of sbatch on one line, such as --constraint=avx2")
    return text


def _walltime(given: Any) -> Any:
    if isinstance(given, int):
        raise ValueError('should be in quotes, such as "12:00:00": without them YAML turns a time into a number')
    return given


def _absolute(text: str) -> str:
    return str(Path(text).expanduser().resolve())


def _existing_file(text: str) -> str:
    path = _absolute(text)
    if not Path(path).is_file():
        raise ValueError(f"should name a file, and there is none at {path}")
    return path


Size = Annotated[str, AfterValidator(_size), AfterValidator(_worker_memory)]
Workers = Annotated[int, Field(gt=0, le=MAX_WORKERS)]
Threads = Annotated[int, Field(gt=0, le=MAX_THREADS)]
File = Annotated[str, AfterValidator(_existing_file)]
Word = Annotated[str, AfterValidator(_plain_word)]
ScriptPath = Annotated[str, AfterValidator(_absolute), AfterValidator(_plain_word)]


class ClusterFile(Section):
    wait_seconds: PositiveFloat = 60  # for the first workers, and again whenever none is left
    dask: dict[str, Any] = Field(default_factory=dict)


class Local(ClusterFile):
    workers: Workers | None = None
    threads_per_worker: Threads | None = None
    memory_per_worker: Size | None = None
    dashboard_port: Annotated[int, Field(ge=0, le=65535)] = 0


class Certificates(Section):
    ca_file: File
    cert: File
    key: File


class Existing(ClusterFile):
    address: str
    tls: Certificates | None = None
    least_workers: Workers = 1


class Slurm(ClusterFile):
    jobs: Workers
    cores_per_job: Threads
    memory_per_job: Size
    workers_per_job: Workers = 1
    least_workers: Workers = 1
    walltime: Annotated[Word, BeforeValidator(_walltime)] = "01:00:00"
    partition: Word | None = None
    account: Word | None = None
    interface: Word | None = None
    directives: list[Annotated[str, AfterValidator(_one_line)]] = Field(default_factory=list)
    skipped_directives: list[Annotated[str, AfterValidator(_one_line)]] = Field(default_factory=list)
    shared_folder: ScriptPath = Field("~/.gum-dask/slurm", validate_default=True)
    scratch_folder: ScriptPath | None = None
    dashboard_port: Annotated[int, Field(ge=0, le=65535)] = 0


_KINDS: dict[str, type[ClusterFile]] = {"local": Local, "existing": Existing, "slurm": Slurm}


def read_cluster_file(name: str | Path) -> ClusterFile:
    path, place = Path(name).expanduser(), f"{name}:"
    content = expand(read_settings(path, yaml.safe_load, yaml.YAMLError), {}, None, place)
    if "kind" not in content:
        raise InputError(f"{place} kind is missing. Choose from: {', '.join(_KINDS)}.")
    kind = one_of(f"kind in {place}", content.pop("kind"), _KINDS)
    for name in _SKIP_NAMES.intersection(content) if kind == "slurm" else ():
        content["skipped_directives"] = content.pop(name)
    with chdir(path.parent):  # a relative path starts at the file, wherever the command was typed
        settings = validated(_KINDS[kind], content, place)
    if any(key.startswith("jobqueue.") for key in flattened(settings.dask)):
        import_extra("dask_jobqueue", "slurm", "Dask's section jobqueue")  # it adds its defaults too
    known = dask.config.merge(*dask.config.defaults, _OUR_DASK_SETTINGS)
    _check_dask_settings(settings.dask, known, f"{place} dask")
    _check_our_settings(flattened(settings.dask), f"{place} dask")
    if isinstance(settings, Local):
        _check_local(settings, place)
    if isinstance(settings, Slurm):
        _check_slurm(settings, place)
    return settings


def _check_local(local: Local, place: str) -> None:
    max_workers = max(1, MEMORY_LIMIT // parse_bytes(MIN_WORKER_MEMORY))
    if (local.workers or 0) > max_workers:
        raise InputError(
            f"{place} workers is {local.workers:,}, but this machine has memory for {max_workers:,}. Lower it."
        )


def _check_our_settings(settings: dict[str, Any], place: str) -> None:
    kinds: dict[str, tuple[Any, str]] = {
        "gum-dask.memory-budget": (parse_bytes, "a size such as 2GB"),
        "gum-dask.lease": (parse_timedelta, "a time such as 20s"),
    }
    for key, value in settings.items():
        if (name := key.replace("_", "-")) in kinds and value is not None:
            parse, expected = kinds[name]
            with suppress(ValueError, TypeError, LookupError, OverflowError):
                if not isinstance(value, bool) and 0 <= parse(value) < math.inf and (parse(value) or "budget" in name):
                    continue
            raise InputError(f"{place}.{key} is {value!r}, but it should be {expected}.")


def _check_slurm(slurm: Slurm, place: str) -> None:
    if parse_bytes(slurm.memory_per_job) < slurm.workers_per_job * parse_bytes(MIN_WORKER_MEMORY):
        raise InputError(
            f"{place} memory_per_job is {slurm.memory_per_job}, below {MIN_WORKER_MEMORY} for each worker. Raise it."
        )
    if slurm.workers_per_job > slurm.cores_per_job:
        raise InputError(f"{place} workers_per_job is {slurm.workers_per_job}, above cores_per_job. Lower it.")
    if slurm.least_workers > slurm.jobs * slurm.workers_per_job:
        raise InputError(f"{place} least_workers is {slurm.least_workers}, above jobs × workers_per_job. Lower it.")


def _check_dask_settings(value: Any, default: Any, place: str) -> None:
    """Dask itself ignores a misspelt key, and meets a wrong type only when it uses the value."""
    if isinstance(default, dict) and default and not place.endswith("environ"):
        if not isinstance(value, dict):
            raise InputError(f"{place} is {value!r}, but it is a section, with the keys: {', '.join(default)}.")
        for dotted, inner in value.items():
            key, _, rest = str(dotted).partition(".")
            key = dask.config.canonical_name(key, default)
            if key not in default:
                raise InputError(f"{place}.{key} is not one of Dask's settings.{did_you_mean(key, default)}")
            _check_dask_settings({rest: inner} if rest else inner, default[key], f"{place}.{key}")
    elif type(default) in (int, float) and value not in (None, "inf"):
        is_number = isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))
        if not is_number:
            raise InputError(f"{place} is {value!r}, but it should be a number.")


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key. `dask.config.set` would replace a whole section that it is given nested."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
