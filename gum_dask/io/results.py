"""The one way to save a result, and what makes two runs the same job."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import tokenize

from gum_dask.io.folder import Folder, Location, redact
from gum_dask.io.publish import Transaction, check_spares, publish
from gum_dask.io.side_content import SideFile
from gum_dask.records import RECORD_FILES, Json, ResultRecord

LONGEST_RECORDED_OPTION = 2000
# Their values name users, so a record never holds them in clear.
_ABOUT_USERS = (
    "only_users",
    "exclude_users",
    "user_ids",
    "user_weights",
    "user_markets",
    "user_attributes",
    "exclude_pairs",
    "forbid_pairs",
    "only_pairs",
)


@dataclass(frozen=True)
class Job:
    """On an object store a finished result is never replaced, so saving succeeds again only for an equal job."""

    kind: str  # a key of RECORD_FILES
    options: Json
    seed: int | None
    inputs: Json  # the input's identity, how it was read, and a fingerprint of every side file

    @classmethod
    def of(cls, kind: str, record: ResultRecord, **saving_options: Any) -> "Job":
        inputs = {key: record.get(key) for key in ("input", "reading", "side_inputs")}
        if not _is_repeatable([record["input"], record.get("exclusions")]):
            inputs["run"] = uuid4().hex
        return cls(kind, record["options"] | saving_options, record.get("seed"), inputs)


def _is_repeatable(identity: Any) -> bool:
    """Data in memory, and a file whose server gives no time or ETag, cannot be told to be unchanged."""
    if isinstance(identity, dict):
        return "type" not in identity and identity.get("stamp") != "" and _is_repeatable(list(identity.values()))
    return not isinstance(identity, list) or all(map(_is_repeatable, identity))


def save(
    job: Job, out: Location, write: Callable[[Folder], Mapping[str, Any]], table: Transaction | None = None
) -> None:
    """Publish at `out` what `write` puts in the folder, and the record that it returns, together with the `table`."""
    check_spares(out, (file["path"] for file in job.inputs["input"].get("files", [])))
    with publish(out, asdict(job), table) as folder:
        if not folder.already_done:
            folder.write_json(RECORD_FILES[job.kind], write(folder))


def recorded(options: Mapping[str, Any]) -> Json:
    """Options as plain JSON. A file stands as its name, and anything long as a digest."""
    given = {name: value for name, value in options.items() if value is not None}
    return {name: _without_ids(value) if name in _ABOUT_USERS else _recorded(value) for name, value in given.items()}


def _without_ids(value: Any) -> Any:
    """Ids stand as a digest, however few they are. Only a file keeps its name."""
    kept = _recorded(value)
    if isinstance(kept, str) or (isinstance(kept, dict) and list(kept) == ["digest"]):
        return kept
    return {"digest": hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:32]}


def _recorded(value: Any) -> Any:
    if isinstance(value, SideFile):
        return _recorded(value.given)
    if isinstance(value, str | os.PathLike):
        return redact(os.fspath(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        value = [redact(each) if isinstance(each, str) else each for each in value]
    try:
        text = json.dumps(value, default=_small_array)
    except (TypeError, ValueError):
        return {"digest": tokenize(value)}
    short = len(text) <= LONGEST_RECORDED_OPTION and "NaN" not in text
    return json.loads(text) if short else {"digest": hashlib.sha256(text.encode()).hexdigest()[:32]}


def _small_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size <= LONGEST_RECORDED_OPTION:
        return value.tolist()
    raise TypeError
