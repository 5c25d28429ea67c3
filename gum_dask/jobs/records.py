"""The JSON record of each run. Earlier records also tell a pipeline where its last results are."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Unpack, cast

from gum_dask import __version__
from gum_dask.api.commands import COMMANDS
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, redact, with_credentials_of
from gum_dask.io.publish import UNSENT, locate, read_success_marker
from gum_dask.jobs.pipeline_file import Pipeline
from gum_dask.jobs.steps import Step
from gum_dask.log import logger
from gum_dask.records import RECORD_FILES, BacktestRecord, Json, PipelineRecord, judged
from gum_dask.report.backtests import lead_row

FORMAT_VERSION = 1
_DAY_LENGTH = len("YYYY-MM-DD")  # a record's name is the run's date, then the time at which it started


class PipelineLog:
    """It is saved before each step too, so a killed run's record says "running" and shows how far it came."""

    def __init__(self, pipeline: Pipeline) -> None:
        started = datetime.now(UTC)
        self._folder, self._clock = pipeline.records, time.monotonic()
        self._name = f"{pipeline.day}_{started:%Y%m%dT%H%M%S.%fZ}.json"
        self.content: PipelineRecord = {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "pipeline": pipeline.name,
            "date": pipeline.day.isoformat(),
            "status": "running",
            "started": started.isoformat(timespec="seconds"),
            "seconds": 0.0,
            "steps": {step.name: describe(step) | {"status": "not run"} for step in pipeline.steps},
        }

    def save(self, **changes: Unpack[PipelineRecord]) -> None:
        self.content.update({**changes, "seconds": round(time.monotonic() - self._clock, 3)})
        if not self._folder.on_disk:
            self._folder.write_json(self._name, self.content)
            return
        self._folder.write_json(".partial", self.content)  # one name will do, since the run holds the folder's lock
        Path(self._folder / ".partial").replace(self._folder / self._name)


def describe(step: Step) -> Json:
    return {"command": step.command, "out": redact(step.out), "options": _redacted(step.options)}


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_redacted(inner) for inner in value]
    return redact(value) if isinstance(value, str) else value


def last_result(pipeline: Pipeline, step: Step) -> str | None:
    """The step's result of the latest earlier date that has one; failing that, the one it is about to replace."""
    return next(iter(earlier_results(pipeline, step, 1)), None) or replaced_result(step)


def earlier_results(pipeline: Pipeline, step: Step, count: int) -> list[str]:
    """The step's results of up to so many earlier dates, the latest first."""
    found: dict[str, str] = {}  # by date, since one may have run several times
    for day, out in _earlier_outs(pipeline, step):
        if day in found or not is_finished(out := with_credentials_of(step.out, out)):
            continue
        if out in found.values():
            raise InputError(
                f"The last {count} results of {step.name} are needed, but each replaces the one before. "
                "Put {date} in its out, so that each date keeps its own."
            )
        found[day] = out
        if len(found) == count:
            break
    return list(found.values())


def require_last_mailing_kept(pipeline: Pipeline, step: Step) -> None:
    """A run that ends between its folder and its commit may have replaced the record of what was really sent."""
    for record in _earlier_records(pipeline):
        entry = record["steps"].get(step.name, {})
        if entry.get("status") == "done":
            folder = locate(with_credentials_of(step.out, entry["out"]))
            if folder.exists(UNSENT):
                raise InputError(
                    f"What {step.name} sent on {record['date']} is needed, but {folder.shown} has been replaced by a "
                    "result that never reached its table. Run that date again, or delete the folder to do without it."
                )
            return


def has_run_since(pipeline: Pipeline, name: str, out: str) -> bool:
    """Whether a run for this date, or a later one, wrote the step's result to `out`."""
    later = [each for each in _names(pipeline) if each[:_DAY_LENGTH] >= pipeline.day.isoformat()]
    entries = (record["steps"].get(name, {}) for record in _own_records(pipeline, later))
    return any(entry.get("status") == "done" and entry["out"] == redact(out) for entry in entries)


def replaced_result(step: Step) -> str | None:
    return step.out if Folder.at(step.out).on_disk and is_finished(step.out) else None


def _earlier_records(pipeline: Pipeline) -> Iterator[Json]:
    """The latest first."""
    earlier = [name for name in _names(pipeline) if name[:_DAY_LENGTH] < pipeline.day.isoformat()]
    return _own_records(pipeline, reversed(earlier))


def _earlier_outs(pipeline: Pipeline, step: Step) -> Iterator[tuple[str, str]]:
    """Each with its date."""
    for record in _earlier_records(pipeline):
        entry = record["steps"].get(step.name, {})
        # Before folders had the file _UNSENT, only the record showed that a table was not written.
        is_unsent = entry.get("status") == "failed" and "out_table" in entry["options"]
        if entry.get("command") == step.command and not is_unsent:
            yield record["date"], entry["out"]


def abandoned_outs(pipeline: Pipeline) -> list[str]:
    """Where the latest run was writing, if it was killed. Only the holder of the pipeline's lock can tell."""
    by_start = sorted(_names(pipeline), key=lambda name: name[_DAY_LENGTH:], reverse=True)
    latest = next(_own_records(pipeline, by_start), None)
    entries = latest["steps"].values() if latest else []
    return [entry["out"] for entry in entries if entry["status"] == "running"]


def _names(pipeline: Pipeline) -> list[str]:
    return [name for name in pipeline.records.names() if re.fullmatch(r"\d{4}-\d\d-\d\d_.*\.json", name)]


def _own_records(pipeline: Pipeline, names: Iterable[str]) -> Iterator[Json]:
    """Pipelines may share a folder. A damaged record must not stop every later night."""
    for name in names:
        try:
            record = pipeline.records.read_json(name, FORMAT_VERSION)
        except InputError:
            logger.warning(f"The record {name} in {pipeline.records.shown} cannot be read, so it is passed over.")
        else:
            if record["pipeline"] == pipeline.name:
                yield record


def is_finished(out: str) -> bool:
    """Whether there is a result at `out`. A store that cannot be reached is an error, not a first night."""
    folder = locate(out)
    if read_success_marker(folder) is None:
        return False
    if is_unsent := folder.exists(UNSENT):
        logger.warning(f"{folder.shown} does not count as sent, since its run ended before its table was committed.")
    return not is_unsent


def figures(step: Step, folder: Folder) -> Json:
    """The sizes and the quality of a result: the plain numbers of its JSON file, and who moved."""
    content = folder.read_json(RECORD_FILES[COMMANDS[step.command].kind], newest_version=math.inf)
    lead = lead_row(cast(BacktestRecord, content)) if "lead_way" in content else {}
    content |= (content.get("health") or {}) | {key: lead.get(key) for key in ("hits", "recall")}
    content["gain"] = judged(lead).get("gain")
    if measured := (content.get("effect") or {}).get("hits"):
        content |= {"effect": measured["effect"], "effect_low": measured["low"], "effect_high": measured["high"]}
    if net := content.get("cost", {}).get("net_effect"):
        content |= {"net_effect": net["effect"], "net_effect_low": net["low"], "net_effect_high": net["high"]}
    numbers = {key: value for key, value in content.items() if isinstance(value, int | float)}
    del numbers["format_version"]
    return numbers | ({"previous": content["previous"]} if content.get("previous") else {})
