"""What makes two runs the same job, which decides whether a result on an object store is already there."""

import hashlib
import json
from typing import Any
from uuid import uuid4


def job_identity(record: dict[str, Any]) -> dict[str, Any]:
    """From the content of summary.json or compare.json."""
    job = {key: record[key] for key in ("options", "seed", "reading", "input")} | unrepeatable(record["input"])
    if "groups" in record and "time_limit" not in record["options"]:
        # The options only name a file of weights, titles or categories. What was found tells if it has changed.
        job["found"] = hashlib.sha256(json.dumps(record["groups"]).encode()).hexdigest()
    return job


def unrepeatable(identity: Any) -> dict[str, str]:
    """A mark that makes a job unlike any other, if it read data from memory: only files can be told to be the same."""
    if not isinstance(identity, dict):
        return {}
    in_memory = "type" in identity or any(unrepeatable(part) for part in identity.values())
    return {"run": uuid4().hex} if in_memory else {}
