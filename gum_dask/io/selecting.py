"""What happens to a matrix after it is read: ids are added, items selected and values transformed."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.matching import allowed_items, listed_ids
from gum_dask.io.side_files import read_id_list
from gum_dask.log import logger
from gum_dask.matrix.dated import matrix_of
from gum_dask.matrix.events import Events
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import with_ids
from gum_dask.matrix.selection import count_users, most_stored, select_items
from gum_dask.matrix.transform import transformed
from gum_dask.options import ReadOptions
from gum_dask.records import Json
from gum_dask.spelling import flag

# What these keep or give depends on the dates, so it is worked out again for each span of them.
STEP_OPTIONS = ("min_item_users", "top_items", "transform")


def selected(matrix: Matrix, options: ReadOptions) -> Matrix:
    """The part of `matrix` that `options` ask for, with those options added to its record."""
    lists = {}
    for noun, has_ids in (("user", matrix.has_user_ids), ("item", matrix.has_item_ids)):
        if (ids := getattr(options, f"{noun}_ids")) is not None:
            if has_ids:
                raise InputError(f"--{noun}-ids is for a matrix without them, but the input has its own. Leave it out.")
            lists[f"{noun}_ids"] = read_id_list(ids, options.side_encoding or options.encoding, f"{noun}s")
    matrix = with_ids(matrix, lists.get("user_ids"), lists.get("item_ids"))
    items = replace(matrix.item_axis, encoding=options.side_encoding or options.encoding)
    for name in options.given.keys() & {"only_items", "exclude_items"}:
        lists[name] = listed_ids(getattr(options, name), items, flag(name))
    wanted = allowed_items(items, lists)[0]
    step = {name: getattr(options, name) for name in STEP_OPTIONS if getattr(options, name) is not None}
    kept = _after(step, matrix, wanted)
    if kept.shape != matrix.shape:
        logger.info(f"Kept {kept.describe_size()}.")
    for what in sorted(kept.dropped.keys() - matrix.dropped.keys()):
        logger.info(f"{what}: {kept.dropped[what]:,}.")
    if (log := matrix.events) is not None:
        allowed = log.allowed
        if not wanted.all():
            allowed = positions_of(log.item_ids, matrix.item_ids[wanted]) >= 0
        kept = replace(kept, events=replace(log, allowed=allowed, steps=log.steps + (step,) * bool(step)))
    return replace(kept, reading=_record(matrix.reading, options, lists))


def remade(log: Events) -> Matrix:
    """The matrix of these events, with every selection and transform that the log's first matrix had."""
    matrix = matrix_of(log)
    if log.allowed is not None:
        if not log.allowed.any():
            raise InputError("None of the chosen items has an event in these dates. Check --since and --until.")
        matrix = select_items(matrix, log.allowed)
    for step in log.steps:
        matrix = _after(step, matrix, np.ones(matrix.shape[1], bool))
    return replace(replace(matrix, **log.origin), dropped=log.dropped | matrix.dropped)


def _after(step: Json, matrix: Matrix, wanted: np.ndarray) -> Matrix:
    counts, dropped = count_users(matrix) if step.keys() - {"transform"} else np.zeros(0), {}
    if least := step.get("min_item_users"):
        dropped[f"Values of items with fewer than {least:,} users"] = int(counts[wanted & (counts < least)].sum())
        if not (wanted := wanted & (counts >= least)).any():
            raise InputError(
                f"--min-item-users is {least:,}, but no item has more than {counts.max():,} users. Lower it."
            )
    matrix = select_items(matrix, most_stored(counts, wanted, step["top_items"]) if "top_items" in step else wanted)
    matrix = replace(matrix, dropped=matrix.dropped | dropped)
    return transformed(matrix, step["transform"]) if "transform" in step else matrix


def _record(earlier: Json, options: ReadOptions, lists: dict[str, pa.Array]) -> Json:
    """The options as plain JSON, after those that a store or a Matrix was read with."""
    given = {name: value for name, value in options.given.items() if value is not False or name == "header"}
    record = earlier | {name: _as_json(value) for name, value in (given | lists).items()}
    if options.transform:
        record["transform"] = ",".join(filter(None, [earlier.get("transform"), options.transform]))
    if "duplicates" in earlier:  # the rule that was applied: a matrix has no repeats left for a later one
        record["duplicates"] = earlier["duplicates"]
    return record


def _as_json(value: Any) -> Any:
    if isinstance(value, pa.Array):
        digest = hashlib.sha256("\n".join(as_text(value).to_pylist()).encode()).hexdigest()
        return {"n_ids": len(value), "sha256": digest}
    if isinstance(value, list | tuple | set):
        return [_as_json(part) for part in value]
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, bool | int | str) else str(value)
