"""Run a pipeline: one run at a time, skipping the steps whose results are up to date."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, chdir, suppress
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from gum_dask import __version__
from gum_dask.api.commands import COMMANDS
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, is_database_url, redact
from gum_dask.io.locks import exclusive
from gum_dask.io.publish import clear_up, locate, read_success_marker, reviewing
from gum_dask.jobs.pipeline_file import Pipeline, read_pipeline
from gum_dask.jobs.records import (
    PipelineLog,
    abandoned_outs,
    describe,
    earlier_results,
    figures,
    has_run_since,
    last_result,
    replaced_result,
    require_last_mailing_kept,
)
from gum_dask.jobs.steps import LAST, Step, stamps
from gum_dask.jobs.workers import workers
from gum_dask.log import logger
from gum_dask.records import Json, PipelineRecord


def run_pipeline(
    file: str | Path,
    day: date,
    variables: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
    fresh: bool = False,
) -> PipelineRecord:
    """The run's record, or with `dry_run` the plan. `where` holds keywords of `workers`, and overrules the file.

    `fresh` runs every step as on a first night.
    """
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no pipeline file {file}. Check the name.")
    chosen = {flag: value for flag, value in (where or {}).items() if value is not None}
    on_workers = workers(**chosen) if chosen else None
    with chdir(path.parent):  # relative paths start at the file, wherever the scheduler starts the command
        pipeline = read_pipeline(path, str(file), day, variables or {})
        on_workers = on_workers or workers(cluster=pipeline.cluster)
        return _plan(pipeline, fresh) if dry_run else _run(pipeline, on_workers, fresh)


def _plan(pipeline: Pipeline, fresh: bool) -> PipelineRecord:
    _check_files(pipeline)
    entries = {}
    changing: list[Step] = []
    for declared in pipeline.steps:
        step = _with_result(pipeline, declared)
        if isinstance(step, str):
            entries[declared.name] = describe(declared) | {"status": "would skip"}
            continue
        waits = any(_comes_from(location, changing) for location in step.inputs)
        runs = fresh or waits or not _is_up_to_date(step, _fingerprint(step))
        if runs:
            changing.append(step)
        entries[step.name] = describe(step) | {"status": "would run" if runs else "would skip"}
        if runs and not fresh and step.needs_last:
            start = _start(step, last_result(pipeline, step))
            if start:
                entries[step.name]["last_result"] = redact(start)
    return {"pipeline": pipeline.name, "date": pipeline.day.isoformat(), "status": "planned", "steps": entries}


def _run(pipeline: Pipeline, on_workers: AbstractContextManager[object], fresh: bool) -> PipelineRecord:
    with exclusive(pipeline.records):
        for out in abandoned_outs(pipeline):  # this run may skip that step, or write under another date
            with suppress(InputError, OSError):
                clear_up(out)
        record = PipelineLog(pipeline)
        try:
            _check_files(pipeline)
            with ExitStack() as stack:
                start_workers = cache(
                    lambda: stack.enter_context(on_workers)
                )  # a run with nothing to do starts no cluster
                for step in pipeline.steps:
                    entry = record.content["steps"][step.name]
                    entry["status"] = "running"
                    record.save()
                    complete = _with_result(pipeline, step)
                    if isinstance(complete, str):
                        logger.info(f"Step {step.name}: skipped, since {complete}.")
                        entry["status"] = "skipped"
                    else:
                        entry |= describe(complete)
                        _run_step(pipeline, complete, entry, start_workers, fresh)
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            for name, entry in record.content["steps"].items():
                if entry["status"] == "running":
                    entry["status"] = status
                    logger.error(f"Step {name} did not finish.")
            with suppress(OSError):  # a full disk must not hide the first error
                record.save(status=status, error=redact(error) if status == "failed" else None)
            raise
        record.save(status="succeeded")
        return record.content


def _with_result(pipeline: Pipeline, step: Step) -> Step | str:
    """The step with the results that `result_of` stands for, or else why it is skipped."""
    by_name = {each.name: each for each in pipeline.steps}
    for key, wanted in step.results_of.items():
        name = wanted.result_of
        require_last_mailing_kept(pipeline, by_name[name])
        if not (results := earlier_results(pipeline, by_name[name], wanted.last)):
            if key == "result":
                return f"{name} has no earlier result yet"
        elif key == "input":  # the store that is to grow
            step = replace(step, options=step.options | {key: [results[0], *step.options[key]]})
        elif not any(has_run_since(pipeline, name, result) for result in results):
            step = replace(step, options=step.options | {key: results if len(results) > 1 else results[0]})
        elif key == "result" or has_run_since(pipeline, step.name, step.out):
            return f"the earlier result of {name}, which it needs, has been replaced by this date's"
        else:
            raise InputError(
                f"Step {step.name} needs the earlier result of {name}, which has been replaced. "
                f"Put {{date}} in the out of {name}, so that each date keeps its own."
            )
    return step


def _run_step(pipeline: Pipeline, step: Step, entry: Json, start_workers: Callable[[], object], fresh: bool) -> None:
    fingerprint = _fingerprint(step)  # taken first: an input that changes during the step is noticed next time
    skipped = not fresh and _is_up_to_date(step, fingerprint)
    if skipped:
        logger.info(f"Step {step.name}: skipped, since its inputs and options are unchanged.")
    else:
        last = last_result(pipeline, step) if step.needs_last and not fresh else None
        last_figures, start = (figures(step, locate(last)), _start(step, last)) if last else (None, None)
        if start:
            logger.info(f"Step {step.name}: {step.command}, after {redact(start)}.")
            entry["last_result"] = redact(start)
        elif step.needs_last:
            logger.info(f"Step {step.name}: {step.command}, as a first night.")
        else:
            logger.info(f"Step {step.name}: {step.command}.")

        def review(written: Folder) -> Json:
            entry["figures"] = figures(step, written)
            step.gates.enforce(entry["figures"], last_figures)
            return {"step": fingerprint}  # it is published with the result, so no kill can part the two

        start_workers()
        started = time.perf_counter()
        with reviewing(step.out, review):
            step.run(start)
        entry["seconds"] = round(time.perf_counter() - started, 3)
    result = locate(step.out)
    entry |= {"status": "skipped" if skipped else "done", "figures": figures(step, result)}
    entry["bytes"] = sum(result.sizes().values())


def _start(step: Step, last: str | None) -> str | None:
    """A date that runs again starts from its own groups, whose numbers are published and carried on by later dates."""
    keeps_groups = step.command == "summarize" and step.options.get("previous") == LAST
    return (replaced_result(step) or last) if keeps_groups else last


def _check_files(pipeline: Pipeline) -> None:
    """Every input is there, or an earlier step writes it; every output can be written."""
    for number, step in enumerate(pipeline.steps):
        location = step.out
        try:
            for location in step.inputs:
                if _comes_from(location, [step]):
                    raise InputError(f"{redact(location)} lies in the step's own out, which is replaced whole.")
                if not _comes_from(location, pipeline.steps[:number]):
                    stamps(location)
            location = step.out
            COMMANDS[step.command].check_outputs(step.options["input"], step.out, step.options)
        except InputError as error:
            is_relative = "://" not in location and not Path(location).expanduser().is_absolute()
            start = f" Relative paths start at the pipeline's folder, {Path.cwd()}." if is_relative else ""
            raise InputError(f"Step {step.name}: {error}{start}") from None


def _comes_from(location: str, steps: list[Step]) -> bool:
    return not is_database_url(location) and any(Folder.at(step.out).holds(Folder.at(location)) for step in steps)


def _fingerprint(step: Step) -> str | None:
    """A digest of all that decides a step's result but its last result. None if an input cannot be told unchanged."""
    inputs = [stamps(location, step.options.get("table")) for location in step.inputs]
    if None in inputs or step.options.keys() & {"query", "out_table"}:  # a query may ask the time; a table may be lost
        return None
    content = [__version__, describe(step)["options"], step.command, step.gates.model_dump(), inputs]
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def _is_up_to_date(step: Step, fingerprint: str | None) -> bool:
    folder = Folder.at(step.out)
    marker = read_success_marker(folder)
    if marker is None or fingerprint is None or marker.get("step") != fingerprint:
        return False
    return marker["files"].items() <= folder.sizes().items()
