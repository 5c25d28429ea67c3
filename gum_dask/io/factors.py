"""A whole model: find its two sides, check them against each other, and write our own folder."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from numbers import Integral
from typing import Any, cast

import numpy as np
import pyarrow as pa
from dask.base import tokenize

from gum_dask.blocks import Blocks, Delayed, compute, literal, task
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.errors import InputError
from gum_dask.io.embeddings import Roles
from gum_dask.io.factor_sides import Side, read_side, with_block_ids, with_row_ids
from gum_dask.io.files import files_in, find_files, is_location
from gum_dask.io.folder import Folder, Location
from gum_dask.io.merged_items import read_merges, write_merges
from gum_dask.io.publish import open_result
from gum_dask.io.result_tables import write_table
from gum_dask.io.results import Job, save
from gum_dask.io.side_files import read_id_list
from gum_dask.io.sql.locations import database_at
from gum_dask.io.store import is_store
from gum_dask.io.tables.opening import container_of
from gum_dask.io.tables.typed import is_table, open_in_memory, open_parquet
from gum_dask.io.text_embeddings import holds_word_vectors
from gum_dask.matrix.ids.arrays import as_text, distinct_ids
from gum_dask.matrix.ids.join import find_repeated_user
from gum_dask.models.factors import FORMAT_VERSION, MAX_BLOCK_ROWS, FactorBlock, Factors, even_spans, rows_per_block
from gum_dask.options import FactorOptions
from gum_dask.records import RECORD_FILES, FactorsRecord, Json
from gum_dask.spelling import flag
from gum_dask.trace import note_warnings, tracing, warn

MANIFEST = RECORD_FILES["factors"]


def holds_factors(source: Any) -> bool:
    """Whether `source` is a folder from `factorize`, a saved Spark ALS model or implicit's .npz."""
    if not isinstance(source, str | os.PathLike) or os.fspath(source).startswith(("http:", "https:")):
        return False
    with suppress(InputError, OSError, zipfile.BadZipFile):  # the matrix reader says what is wrong with it
        place = Folder.at(source)
        if place.path.lower().endswith(".npz"):
            with place.fs.open(place.path) as file:
                return "user_factors.npy" in zipfile.ZipFile(file).namelist()
        return place.exists(MANIFEST) or place.exists("userFactors")
    return False


def is_whole_model(source: Any) -> bool:
    return isinstance(source, Factors) or is_live_model(source) or holds_factors(source)


def holds_embeddings(source: Any) -> bool:
    """Whether it has a form that only one side of a model has: a column of lists of numbers, or word vectors."""
    if is_table(source):
        table = open_in_memory(source)
    elif not is_location(source) or str(source) == "-" or database_at(source) or is_store(source):
        return False
    elif (container := container_of(file := find_files([source])[0])) != "parquet":
        return container == "text" and holds_word_vectors(file)
    else:
        table = open_parquet(file)
    return table.width <= 3 and any(
        pa.types.is_floating(getattr(each.type, "value_type", pa.null())) for each in table.sample
    )


def is_live_model(source: Any) -> bool:
    """Whether `source` is one of implicit's models, or like one."""
    return not isinstance(source, Factors) and hasattr(source, "user_factors") and hasattr(source, "item_factors")


def open_factors(model: Any, options: FactorOptions, side_encoding: str | None = None) -> Factors:
    """A whole `model`, or its users' side with `options.item_factors`."""
    with tracing() as trace:
        factors = _open_factors(model, options, side_encoding)
    return factors if factors.warnings == trace.warnings else replace(factors, warnings=trace.warnings)


def _open_factors(model: Any, options: FactorOptions, side_encoding: str | None) -> Factors:
    if isinstance(options.item_factors, Integral):
        top = options.item_factors
        raise InputError(f"item_factors is {top}. After one whole model, name the number: top={top}.")
    reading = {} if side_encoding is None else {"side_encoding": side_encoding}
    if isinstance(model, Factors):
        if any(extra is not None for extra in (options.item_factors, options.user_ids, options.item_ids)):
            raise InputError("These factors are read already, so give neither item factors nor ids beside them.")
        _check_columns(options, [])
        note_warnings(model.warnings)
        return replace(model, reading=reading) if reading else model
    if options.item_factors is None:
        users, items, record, settings = _read_model(model)
    else:
        users, items = read_side(model, "user", options), read_side(options.item_factors, "item", options)
        record, settings = None, {}
    _check_columns(options, [side.roles for side in (users, items) if side.roles])
    given = {"user": options.user_ids, "item": options.item_ids}
    ids = {
        f"{side}_ids": read_id_list(each, side_encoding, of=f"{side}s")
        for side, each in given.items()
        if each is not None
    }
    factors = join_sides(users, items, ids.get("user_ids"), ids.get("item_ids"))
    for message in record.get("warnings", []) if record else []:
        warn(message)
    source = factors.source | {name: digest(each) for name, each in ids.items()}
    named = options.id_column + options.features_column
    if named:
        source["columns"] = list(map(str, named))
    merges = read_merges(open_result(model, "set of factors")) if record else None
    return replace(factors, source=source, reading=reading, training=record, settings=settings, merges=merges)


def _check_columns(options: FactorOptions, tables: list[Roles]) -> None:
    for name in ("id_column", "features_column"):
        for column in getattr(options, name):
            if not any(column in roles.chosen for roles in tables):
                raise InputError(f"{flag(name)} is {column!r}, but neither side is a table with that column.")
    if len({roles.features for roles in tables}) > len({frozenset(roles.features) for roles in tables}):
        raise InputError("The two sides have the same columns in different orders. Give one with --features-column.")


def digest(ids: pa.Array) -> Json:
    """What a record keeps of a list of ids."""
    return {"count": len(ids), "digest": tokenize(as_text(ids).to_pylist())}


def _read_model(location: Any) -> tuple[Side, Side, FactorsRecord | None, Json]:
    """The two sides, our record if it is our folder, and the settings of the training as far as they are known."""
    if is_live_model(location):
        live = location.to_cpu() if hasattr(location, "to_cpu") else location
        if live.user_factors is None:
            raise InputError(f"The {type(live).__name__} has no factors yet. Call its fit first.")
        return read_side(live.user_factors, "user"), read_side(live.item_factors, "item"), None, _settings(vars(live))
    if not isinstance(location, str | os.PathLike):
        raise InputError(
            f"Got one {type(location).__name__}, but both user and item factors are needed. "
            "Give the two, or a folder from factorize, or implicit's .npz."
        )
    model = Folder.at(location)
    if model.path.lower().endswith(".npz"):
        users, items = read_side(model, "user"), read_side(model, "item")
        with files_in(model)[0].open_seekable() as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return users, items, None, _settings(arrays)
    if model.fs.isfile(model.path):
        raise InputError(
            f"{model.shown} is not a whole model. If it is one side, give --user-factors and --item-factors. "
            "If it holds ratings, train factors on it with factorize."
        )
    if model.exists("userFactors") and model.exists("itemFactors"):
        return _read_inside(model, "userFactors", "user"), _read_inside(model, "itemFactors", "item"), None, {}
    model = open_result(location, "set of factors")
    manifest = model.read_json(MANIFEST, FORMAT_VERSION)
    users, items = _read_saved(model, manifest, "user"), _read_saved(model, manifest, "item")
    return users, items, cast(FactorsRecord, manifest), manifest["options"]


def _settings(kept: Mapping[str, Any]) -> Json:
    """From what one of implicit's models keeps. Only its ALS has `cg_steps`, and before 0.6 that had no `alpha`."""
    if "cg_steps" not in kept or "regularization" not in kept:
        return {"model": "bpr"} if "verify_negative_samples" in kept else {}
    return {"model": "als", "regularization": float(kept["regularization"]), "alpha": float(kept.get("alpha", 1))}


def _read_inside(model: Folder, name: str, side: str) -> Side:
    return read_side(Folder(model.fs, model / name, f"{model.shown.rstrip('/')}/{name}"), side)


def _read_saved(model: Folder, manifest: Json, side: str) -> Side:
    saved = _read_inside(model, f"{side}s", side)
    if sum(saved.rows) != manifest.get(f"n_{side}s"):
        raise InputError(f"Parts of {side}s/ are missing from {model.shown}. Copy the whole folder, or write it again.")
    if manifest.get(f"has_{side}_ids"):
        return saved
    pieces = saved.pieces.map(with_block_ids, None)
    return replace(saved, pieces=pieces, id_pieces=None, position_pieces=saved.id_pieces)


def join_sides(users: Side, items: Side, user_ids: pa.Array | None, item_ids: pa.Array | None) -> Factors:
    """Factors from their sides. `user_ids` and `item_ids` name the rows of a side that has none."""
    if users.rank != items.rank:
        turned = (
            " The item factors look transposed: they must be items × rank." if sum(items.rows) == users.rank else ""
        )
        raise InputError(
            f"The user factors have rank {users.rank}, but the item factors have rank {items.rank}. "
            f"Both must come from one model.{turned}"
        )
    if users.id_pieces is not None:
        repeated = find_repeated_user(users.id_pieces, sum(users.rows))
        if repeated is not None:
            raise InputError(f"The user factors repeat the id {repeated!r}. Give each user one row.")
    users, items = with_row_ids(users, user_ids, "user"), with_row_ids(items, item_ids, "item")
    dtype = np.result_type(users.dtype, items.dtype).name
    read_items = task(_stacked, items.pieces.to_list(), dtype)
    item_factors = compute(read_items) if items.whole is None else items.whole.astype(dtype, copy=False)
    if pieces := items.id_pieces or items.position_pieces:
        item_ids = distinct_ids(pa.concat_arrays(pieces.compute()), "The item factors' id column")
    n_users = sum(users.rows)
    small = users.whole is None and n_users <= FEW_USERS
    factors = Factors(
        user_blocks=users.pieces.materialize(n_users) if small else users.pieces,
        user_id_blocks=users.id_pieces or Blocks.of(users.spans).map(_row_numbers),
        block_rows=tuple(users.rows),
        item_factors=item_factors,
        lazy_item_factors=read_items if items.whole is None and not small else literal(item_factors, "item-factors"),
        item_ids=np.arange(len(item_factors)) if item_ids is None else item_ids.to_numpy(zero_copy_only=False),
        has_user_ids=users.id_pieces is not None,
        has_item_ids=items.id_pieces is not None,
        in_memory=small or users.whole is not None,
        source={"user_factors": users.source, "item_factors": items.source},
    )
    if small and factors.has_user_ids:
        factors = replace(factors, user_id_blocks=Blocks.of(block.user_ids for block in factors.user_blocks.compute()))
    return factors.cut(rows_per_block(n_users, item_factors.size))


def _row_numbers(span: tuple[int, int]) -> pa.Array:
    return pa.array(np.arange(*span))


def _stacked(pieces: list[FactorBlock], dtype: str) -> np.ndarray:
    return np.concatenate([piece.factors for piece in pieces], dtype=dtype)


def write_factors(
    users: Blocks[FactorBlock],
    block_rows: Sequence[int],
    items: Delayed,
    item_ids: np.ndarray,
    record: FactorsRecord,
    out: Location,
    merges: pa.Table | None = None,
) -> None:
    """Write both sides in Spark's layout, with the record of their training. Tasks write where the factors are."""

    def write(folder: Folder) -> FactorsRecord:
        write_table(folder, "users", users.map(_as_table, Blocks.of(accumulate(block_rows[:-1], initial=0))))
        spans = Blocks.of(even_spans(len(item_ids), MAX_BLOCK_ROWS))
        write_table(folder, "items", spans.map(_item_table, items, literal(pa.array(item_ids), "item-ids")))
        write_merges(folder, merges)
        return record

    save(Job.of("factors", record), out, write)


def _item_table(span: tuple[int, int], factors: np.ndarray, ids: pa.Array) -> pa.Table:
    return _as_table(FactorBlock(factors, ids)[slice(*span)], span[0])


def _as_table(block: FactorBlock, first_row: int) -> pa.Table:
    offsets = np.arange(0, block.factors.size + 1, block.factors.shape[1])
    return pa.table({"id": block.ids(first_row), "features": pa.ListArray.from_arrays(offsets, block.factors.ravel())})
