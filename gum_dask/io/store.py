"""The store: a matrix as plain Parquet, two files a block, so that each worker loads its own rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gum_dask import __version__
from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location, is_database_url
from gum_dask.io.merged_items import read_merges, write_merges
from gum_dask.io.one_user import find_part
from gum_dask.io.publish import open_result, read_success_marker
from gum_dask.io.results import Job, save
from gum_dask.io.writing import written
from gum_dask.matrix.block import Block, canonical, csr_from_parts, narrowest_floats
from gum_dask.matrix.dated import UNDATED_STORE
from gum_dask.matrix.events import EventBlock, Events, Extent
from gum_dask.matrix.matrix import Matrix
from gum_dask.records import RECORD_FILES, Json, StoreRecord

FORMAT_VERSION = 2  # version 1 is the same without events, and is still written for an input that has no dates
MANIFEST = RECORD_FILES["store"]

# Ratings take a third of the room this way, and these are quicker to write than dictionaries.
_ENCODINGS = {
    "user_row": "DELTA_BINARY_PACKED",
    "item_index": "DELTA_BINARY_PACKED",
    "value": "BYTE_STREAM_SPLIT",
    "time": "DELTA_BINARY_PACKED",
}


def write_store(matrix: Matrix, out: Location, facts: Json, check: Callable[[], None]) -> None:
    """`facts` go into the manifest. `check` runs once no other job can write there."""

    def write(folder: Folder) -> StoreRecord:
        check()
        numbers = Blocks.of(range(len(matrix.blocks)))
        parts = written(folder, _write_block, numbers, matrix.blocks, Blocks.of(matrix.first_rows)).compute()
        sizes, are_narrow = zip(*parts, strict=True)
        if any(are_narrow) and not all(are_narrow):  # other programs read all the parts with the types of the first
            narrow = np.flatnonzero(are_narrow)
            written(folder, _write_values, numbers.take(narrow), matrix.blocks.take(narrow), False).compute()
        _write(folder, "items.parquet", {"item": pa.array(matrix.item_ids)})
        write_merges(folder, matrix.merges)
        record: Any = {**store_record(matrix), "blocks": list(sizes), **facts}
        if matrix.events is not None:
            record["events"] = _write_events(folder, matrix.events)
        elif matrix.why_undated:
            record["why_undated"] = matrix.why_undated
        return record

    save(Job.of("store", store_record(matrix)), out, write)


def store_record(matrix: Matrix) -> StoreRecord:
    return {
        "format_version": 1 if matrix.events is None else FORMAT_VERSION,
        "package_version": __version__,
        "n_users": matrix.shape[0],
        "n_items": matrix.shape[1],
        "n_values": matrix.nnz,
        "has_user_ids": matrix.has_user_ids,
        "has_item_ids": matrix.has_item_ids,
        "input": matrix.source,
        "options": matrix.reading,
        "warnings": matrix.warnings,
        "dropped_rows": matrix.dropped,
        "value_name": matrix.value_name,
        "header": matrix.header,
    }


def is_store(location: Location) -> bool:
    """A store also counts while it is half-written or is being replaced, so that it is never read as a table."""
    if str(location) in ("", "-") or is_database_url(location):
        return False
    folder = Folder.at(location)
    if "http" in folder.fs.protocol or folder.fs.isfile(folder.path):
        return False
    if any(folder.exists(name) for name in (MANIFEST, *_names(0))):
        return True
    return folder.on_disk and not folder.fs.exists(folder.path) and _is_set_aside(location)


def _is_set_aside(location: Location) -> bool:
    try:
        return open_result(location, "store").exists(MANIFEST)
    except InputError:
        return False


def read_store(location: Location) -> Matrix:
    """Reads the manifest and the item ids. Tasks load the blocks."""
    folder = open_result(location, "store")
    manifest = folder.read_json(MANIFEST, newest_version=FORMAT_VERSION)
    present, marker = folder.sizes(), read_success_marker(folder) or {"files": {}}
    with _refusing_damage(folder, MANIFEST):
        sizes = [(int(block["n_users"]), int(block["n_values"])) for block in manifest["blocks"]]
        has_user_ids, has_item_ids = manifest["has_user_ids"], manifest["has_item_ids"]
        source = {"store": folder.path if folder.on_disk else folder.shown, "input": manifest["input"]}
        reading = {name: value for name, value in manifest["options"].items() if name != "side_encoding"}
    expected = ["items.parquet", *(name for number in range(len(sizes)) for name in _names(number))]
    for name in [*expected, *(name for name in marker["files"] if name.startswith(("event", "merged")))]:
        if name not in present or present[name] != marker["files"].get(name, present[name]):
            fault = "has changed since it was written" if name in present else "is missing"
            raise InputError(f"{name} of the store {folder.shown} {fault}. Copy the whole store, or ingest again.")
    with _refusing_damage(folder, "items.parquet"):
        item_ids = _read(folder, "items.parquet")["item"].to_numpy()
    numbers = Blocks.of(range(len(sizes)), max((12 * values + 20 * rows for rows, values in sizes), default=0))
    matrix = Matrix(
        blocks=numbers.map(partial(_read_block, folder), Blocks.of(sizes), len(item_ids), has_user_ids),
        block_rows=tuple(n_users for n_users, _ in sizes),
        nnz=sum(n_values for _, n_values in sizes),
        item_ids=item_ids,
        has_user_ids=has_user_ids,
        has_item_ids=has_item_ids,
        source=source,
        reading=reading,
        warnings=manifest.get("warnings", []),
        dropped=manifest.get("dropped_rows", {}),
        value_name=manifest.get("value_name"),
        header=manifest.get("header"),
        merges=read_merges(folder),
        why_undated=f"{manifest.get('why_undated', '')} {UNDATED_STORE}".strip(),
    )
    with _refusing_damage(folder, "The event log"):
        return (
            replace(matrix, events=_read_events(folder, manifest["events"], matrix)) if "events" in manifest else matrix
        )


def read_block_of(location: Location, user: str) -> Matrix:
    """The store, cut down to the block that would hold this user."""
    matrix = read_store(location)
    names = [_names(number)[0] for number in range(len(matrix.blocks))]
    if not matrix.has_user_ids:  # they go by position
        return matrix
    number = find_part(open_result(location, "store"), names, user) or 0
    rows = (matrix.block_rows[number],)
    events = matrix.events and replace(matrix.events, blocks=matrix.events.blocks.take([number]), block_rows=rows)
    return replace(matrix, blocks=matrix.blocks.take([number]), block_rows=rows, events=events)


def _write_events(folder: Folder, log: Events) -> Json:
    allowed = np.ones(log.shape[1], bool) if log.allowed is None else log.allowed
    written(folder, _write_event_block, Blocks.of(range(len(log.blocks))), log.blocks).compute()
    _write(folder, "event_items.parquet", {"item": pa.array(log.item_ids), "allowed": pa.array(allowed)})
    return log.extent._asdict() | {name: getattr(log, name) for name in ("until", "half_life", "duplicates", "steps")}


def _write_event_block(folder: Folder, number: int, block: EventBlock) -> None:
    values = block.values
    columns = {
        "user_row": np.repeat(np.arange(values.shape[0], dtype=np.int32), np.diff(values.indptr)),
        "item_index": values.indices,
        "time": block.times.view("datetime64[us]"),
        "value": values.data.astype(np.float64),
    }
    _write(folder, f"events/part-{number:05}.parquet", {name: pa.array(cells) for name, cells in columns.items()})


def _read_events(folder: Folder, record: Json, matrix: Matrix) -> Events:
    items = _read(folder, "event_items.parquet")
    n_bytes = (24 * record["n_events"] + 20 * matrix.shape[0]) // len(matrix.block_rows)
    numbers = Blocks.of(range(len(matrix.block_rows)), n_bytes)
    return Events(
        blocks=numbers.map(partial(_read_event_block, folder), Blocks.of(matrix.block_rows), len(items)),
        block_rows=matrix.block_rows,
        item_ids=items["item"].to_numpy(),
        has_user_ids=True,
        has_item_ids=True,
        extent=Extent(*(record[name] for name in Extent._fields)),
        allowed=items["allowed"].to_numpy(),
        steps=tuple(record["steps"]),
        **{name: record[name] for name in ("until", "half_life", "duplicates")},
    )


def _read_event_block(folder: Folder, number: int, n_users: int, n_items: int) -> EventBlock:
    with _refusing_damage(folder, f"Block {number} of the event log"):
        users, events = _read(folder, _names(number)[0])["user"], _read(folder, f"events/part-{number:05}.parquet")
        rows, items = events["user_row"].to_numpy(), events["item_index"].to_numpy()
        if (
            len(users) != n_users
            or not 0 <= items.min() <= items.max() < n_items
            or not 0 <= rows[0] <= rows[-1] < n_users
        ):
            raise ValueError(f"it does not fit {MANIFEST}; was the store replaced while in use?")
        indptr = rows.searchsorted(np.arange(n_users + 1, dtype=rows.dtype))
        values = csr_from_parts(narrowest_floats(events["value"].to_numpy()), items, indptr, n_items)
        return EventBlock(values, users.combine_chunks(), times=events["time"].to_numpy().view(np.int64))


def _names(number: int) -> tuple[str, str]:
    return f"users/part-{number:05}.parquet", f"values/part-{number:05}.parquet"


def _write_block(folder: Folder, number: int, block: Block, first_row: int) -> tuple[dict[str, int], bool]:
    """Returns the block's size, and whether its values are float32."""
    values, is_narrow = block.values, block.values.dtype == np.float32
    users = pa.array(first_row + np.arange(values.shape[0])) if block.user_ids is None else block.user_ids
    _write(folder, _names(number)[0], {"user": users, "n_values": pa.array(np.diff(values.indptr))})
    _write_values(folder, number, block, is_narrow)
    return {"n_users": values.shape[0], "n_values": int(values.nnz)}, is_narrow


def _write_values(folder: Folder, number: int, block: Block, is_narrow: bool) -> None:
    data = block.values.data.astype(np.float32 if is_narrow else np.float64, copy=False)
    _, values_name = _names(number)
    _write(folder, values_name, {"item_index": pa.array(block.values.indices), "value": pa.array(data)})


def _write(folder: Folder, name: str, columns: dict[str, pa.Array]) -> None:
    schema = pa.schema([pa.field(key, column.type, nullable=False) for key, column in columns.items()])
    with folder.open(name, "wb") as file:
        parquet.write_table(
            pa.table(columns, schema),
            file,
            row_group_size=2**24,
            compression={key: "lz4" if key == "value" else "none" for key in columns},
            column_encoding={key: _ENCODINGS.get(key, "PLAIN") for key in columns},
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )


def _read(folder: Folder, name: str) -> pa.Table:
    content = pa.BufferReader(folder.fs.cat_file(folder / name))
    return parquet.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)


def _read_block(folder: Folder, number: int, size: tuple[int, int], n_items: int, has_user_ids: bool) -> Block:
    (n_users, n_values), (users_name, values_name) = size, _names(number)
    with _refusing_damage(folder, f"Block {number}"):
        users, values = _read(folder, users_name), _read(folder, values_name)
        indptr = np.r_[0, users["n_values"].to_numpy().cumsum()]
        if (len(users), len(values), indptr[-1]) != (n_users, n_values, n_values):
            raise ValueError(f"its size is not the one in {MANIFEST}; was the store replaced while in use?")
        data = narrowest_floats(values["value"].to_numpy())
        rows = csr_from_parts(data, values["item_index"].to_numpy(), indptr, n_items)
        return Block(canonical(rows), users["user"].combine_chunks() if has_user_ids else None)


@contextmanager
def _refusing_damage(folder: Folder, part: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{part} of the store {folder.shown} is missing. Every worker must see the store.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise InputError(f"{part} of the store {folder.shown} is damaged ({error}). Ingest it again.") from None
