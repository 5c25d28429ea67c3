"""`read_matrix` and `ingest`."""

import hashlib
import os
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.api.identity import unrepeatable
from gum_dask.errors import InputError, whole_number
from gum_dask.io.files import is_location
from gum_dask.io.folder import Location
from gum_dask.io.layouts.reading import Reading
from gum_dask.io.options import Column, Options
from gum_dask.io.publish import check_destination
from gum_dask.io.side_files import read_id_list
from gum_dask.io.sources import read_source
from gum_dask.io.store import is_store, read_store, write_store
from gum_dask.io.tables.table import SKIPPED
from gum_dask.log import logger
from gum_dask.matrix.ids import as_text, positions_of, require_same_kind
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import with_ids
from gum_dask.matrix.selection import map_values, most_stored, select_items
from gum_dask.matrix.transform import Transform

_LISTS = {"user_ids": "users", "item_ids": "items", "only_items": "items", "exclude_items": "items"}


def read_matrix(
    source: Any,
    *,
    layout: str | None = None,
    user_column: Column | None = None,
    item_column: Column | None = None,
    value_column: Column | None = None,
    date_column: Column | None = None,
    drop_column: Column | list[Column] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    missing_marker: str | float | None = None,
    skip_bad_lines: bool = False,
    transpose: bool = False,
    user_ids: Any = None,
    item_ids: Any = None,
    since: Any = None,
    until: Any = None,
    duplicates: str | None = None,
    only_items: Any = None,
    exclude_items: Any = None,
    top_items: int | None = None,
    transform: str | None = None,
) -> Matrix:
    """Read a users × items matrix from files, a store, a table or an array. docs/inputs.md has every rule.

    `source` is a path, a glob, a folder, an fsspec URL or a list of them; a pandas, Dask or Arrow table; a NumPy,
    SciPy or Dask array; or a Matrix. What is not given is guessed from a sample, logged, and checked against the
    whole input. A column is a name, or a position from 1. `user_ids` and `item_ids` name the rows and columns of
    a matrix that has no ids; they and the two item lists are sequences or files.

    What to keep applies in this order: `since` (inclusive) and `until` (exclusive); `duplicates` (sum, mean, max
    or last); `only_items`, `exclude_items` and `top_items`; then `transform`, such as "center:3,abs".

    A long table gives users and items sorted by id, whatever the order of its rows. Other sources keep their order.
    """
    return read_with(source, {name: value for name, value in locals().items() if name != "source"})


def read_with(source: Any, keywords: dict[str, Any], guesses_values: bool = True) -> Matrix:
    """`read_matrix`. Without `guesses_values`, a long table has values only if `value_column` names them."""
    given = {name: value for name, value in keywords.items() if value is not None}
    given = {name: value for name, value in given.items() if value is not False or name == "header"}
    options = replace(Options.checked(given), guesses_values=guesses_values)
    transform, top_items = given.get("transform"), given.get("top_items")
    if transform is not None:
        given["transform"] = (steps := Transform.parse(transform)).text
    if top_items is not None:
        whole_number("top_items", top_items)
    lists = {name: read_id_list(given[name], options.encoding, of) for name, of in _LISTS.items() if name in given}

    reading = read_source(source, options)
    matrix = _named(reading.matrix, lists.get("user_ids"), lists.get("item_ids"))
    _report(reading)
    wanted = _listed_items(matrix, given, lists)
    selected = select_items(matrix, wanted if top_items is None else most_stored(matrix, wanted, top_items))
    if selected is not matrix:
        logger.info(f"Kept {describe_size(selected)}.")
    matrix = selected if transform is None else map_values(selected, steps)
    return replace(matrix, reading=_record(matrix.reading, given | lists))


def as_matrix(source: Any) -> Matrix:
    return source if isinstance(source, Matrix) else read_matrix(source)


def earlier_options(source: Any) -> dict[str, Any]:
    """The options that a Matrix or a store was read with. Any other source has none."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if is_location(source) and is_store(source):
        source = read_store(source)
    return source.reading if isinstance(source, Matrix) else {}


def side_encoding(source: Any) -> str | None:
    """The encoding of the files that `source` was read from, which holds for its names and weights too."""
    return source.reading.get("encoding") if isinstance(source, Matrix) and "files" in source.source else None


def ingest(source: Any, out: Location, **input_options: Any) -> Matrix:
    """Read `source` as `read_matrix` does, and write it to the folder `out` as a store. Returns the stored matrix."""
    check_destination(out, "store")
    matrix = read_matrix(source, **input_options)
    write_store(matrix, out, {"input": matrix.source, "options": matrix.reading} | unrepeatable(matrix.source))
    return read_store(out)


def describe_size(matrix: Matrix) -> str:
    return f"{matrix.shape[0]:,} users × {matrix.shape[1]:,} items with {matrix.nnz:,} values"


def _report(reading: Reading) -> None:
    if reading.understood:
        logger.info(f"Read {reading.understood}; {describe_size(reading.matrix)}.")
    for what, count in sorted(reading.tally.items()):
        if count:
            (logger.warning if what == SKIPPED else logger.info)(f"{what}: {count:,}.")


def _named(matrix: Matrix, user_ids: pa.Array | None, item_ids: pa.Array | None) -> Matrix:
    for name, ids, has_ids in (("user", user_ids, matrix.has_user_ids), ("item", item_ids, matrix.has_item_ids)):
        if ids is not None and has_ids:
            raise InputError(f"--{name}-ids is for a matrix without them, but the input has its own. Leave it out.")
    return with_ids(matrix, user_ids, item_ids)


def _listed_items(matrix: Matrix, given: dict[str, Any], lists: dict[str, pa.Array]) -> np.ndarray:
    """Marks the items that `only_items` and `exclude_items` leave. Against a bare matrix, integers are positions."""
    wanted = np.ones(matrix.shape[1], bool)
    for name in ("only_items", "exclude_items"):
        if name not in lists:
            continue
        ids = lists[name].unique()
        if len(ids) and not matrix.has_item_ids:
            are_ids = isinstance(given[name], str | os.PathLike) or not pa.types.is_integer(ids.type)
            require_same_kind(name, are_ids, "the input's items", False)
        is_listed = positions_of(matrix.item_ids, ids) >= 0
        wanted &= is_listed if name == "only_items" else ~is_listed
        if not wanted.any():
            example = f", such as {ids[0].as_py()!r}" if len(ids) else ""
            raise InputError(
                f"{name} leaves no items. It lists {len(ids):,} ids{example}, "
                f"and the input's look like {matrix.item_ids[:3].tolist()}."
            )
        if unknown := len(ids) - int(is_listed.sum()):
            logger.warning(f"{name}: {unknown:,} of its {len(ids):,} ids are not among the input's items.")
    return wanted


def _record(earlier: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The options as plain JSON, after those that a store or a Matrix was read with. Transforms chain."""
    record = earlier | {name: _as_json(value) for name, value in given.items()}
    if "transform" in earlier and "transform" in given:
        record["transform"] = f"{earlier['transform']},{given['transform']}"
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
