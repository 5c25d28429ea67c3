"""What happens to a matrix after it is read: ids are added, items selected and values transformed."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.matching import allowed_items, listed_ids, read_listed
from gum_dask.io.respelling import KnownIds, respelt
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import read_id_list, read_parents
from gum_dask.log import logger
from gum_dask.matrix.dated import STEP_OPTIONS, after_step, mask_listed
from gum_dask.matrix.events import Events
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.merging import merged, refuse_shared_numbers
from gum_dask.matrix.reshape import with_ids
from gum_dask.options import ITEM_LISTS, ReadOptions
from gum_dask.records import Json
from gum_dask.spelling import flag

_FALSE_IS_A_CHOICE = ("header", "skip_missing_ids")  # for other switches, false is the same as not given


def selected(matrix: Matrix, options: ReadOptions) -> Matrix:
    """The part of `matrix` that `options` ask for, with those options added to its record."""
    lists = {}
    for noun, has_ids in (("user", matrix.has_user_ids), ("item", matrix.has_item_ids)):
        if (ids := getattr(options, f"{noun}_ids")) is not None:
            if has_ids:
                raise InputError(f"--{noun}-ids is for a matrix without them, but the input has its own. Leave it out.")
            lists[f"{noun}_ids"] = read_id_list(ids, options.side_encoding or options.encoding, f"{noun}s")
    matrix = with_ids(matrix, lists.get("user_ids"), lists.get("item_ids"))
    if options.merge_column is not None and options.merge_items is None:
        raise InputError("--merge-column is about --merge-items, which is not given.")
    if options.merge_items is not None:
        parents = _parents(matrix, options)
        matrix = merged(matrix, parents, options.duplicates or matrix.reading.get("duplicates"))
        lists["merge_items"] = pa.concat_arrays([column.combine_chunks() for column in parents.columns])
    items = replace(matrix.item_axis, encoding=options.side_encoding or options.encoding)
    for name in options.given.keys() & set(ITEM_LISTS):
        if not isinstance(side := getattr(options, name), SideFile):  # a plan has read its own already
            known = KnownIds.of_items(matrix)
            side = respelt(
                read_listed(side, replace(known.with_merged, encoding=items.encoding), flag(name)), name, known
            )
        lists[name] = listed_ids(side, items, flag(name))
    wanted = allowed_items(items, lists)[0]
    step = {name: getattr(options, name) for name in STEP_OPTIONS if getattr(options, name) is not None}
    if step and options.kept_items:
        step["kept_items"] = list(options.kept_items)
    kept = after_step(step, matrix, wanted)
    if kept.shape != matrix.shape:
        logger.info(f"Kept {kept.describe_size()}.")
    for what in sorted(kept.dropped.keys() - matrix.dropped.keys()):
        logger.info(f"{what}: {kept.dropped[what]:,}.")
    if matrix.events is not None:
        kept = replace(kept, events=_remembering(matrix.events, step, lists))
    return replace(kept, reading=_record(matrix.reading, options, lists))


def _parents(matrix: Matrix, options: ReadOptions) -> pa.Table:
    given, items = options.merge_items, matrix.item_axis
    items.require_same_kind("--merge-items", True)
    if isinstance(given, SideFile):  # it was read for another input
        return given.table
    parents = read_parents(given, options.side_encoding or options.encoding, options.merge_column, items)
    shown, listed = SideFile(given).shown("merge_items"), parents["id"].combine_chunks()
    if not len(items.spelt_like(listed)):
        items.locate(listed, shown, unknown="ignore")  # it refuses a table without any known id
    refuse_shared_numbers(matrix.item_ids, parents, shown)
    return parents


def _remembering(log: Events, step: Json, lists: dict[str, pa.Array]) -> Events:
    """The log, with the record that `remade` needs to make the same choice for other dates."""
    listed = {name: as_text(lists[name]).to_pylist() for name in ITEM_LISTS if name in lists}
    if log.steps:  # which items those steps leave depends on the dates, so the lists must wait for them
        step = listed | step
    elif listed:
        allowed = mask_listed(log.item_ids, listed)
        log = replace(log, allowed=allowed if log.allowed is None else allowed & log.allowed)
    return replace(log, steps=(*log.steps, step)) if step else log


def _record(earlier: Json, options: ReadOptions, lists: dict[str, pa.Array]) -> Json:
    """The options as plain JSON, after those that a store or a Matrix was read with."""
    given = {name: value for name, value in options.given.items() if value is not False or name in _FALSE_IS_A_CHOICE}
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
