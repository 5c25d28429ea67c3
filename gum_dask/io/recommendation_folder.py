"""A folder of recommendations: recommend.json, and recommendations/ in one of three layouts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from gum_dask.io.files import is_location
from gum_dask.io.folder import Folder
from gum_dask.io.list_layouts import with_lists
from gum_dask.io.result_tables import read_table
from gum_dask.matrix.offers import Offers, is_sampled
from gum_dask.matrix.running.passes import compute, node, persist, task
from gum_dask.records import RECORD_FILES, Json

RECORD_FILE = RECORD_FILES["recommendations"]


def holds_recommendations(location: object) -> bool:
    if not is_location(location) or str(location) in ("", "-"):
        return False
    folder = Folder.at(str(location))
    return "http" not in folder.fs.protocol and not folder.fs.isfile(folder.path) and folder.exists(RECORD_FILE)


def laid_out(users: pa.Table, items: np.ndarray, scores: np.ndarray, catalogue: pa.Table, layout: str) -> pa.Table:
    """The arguments are those of `with_lists`."""
    if layout != "long":
        return with_lists(users, items, catalogue, layout, scores)
    is_listed = items >= 0
    rows = users.take(np.repeat(np.arange(len(items), dtype=np.int32), is_listed.sum(axis=1)))
    ranks = np.broadcast_to(np.arange(1, items.shape[1] + 1, dtype=np.int32), items.shape)
    listed = catalogue.take(items[is_listed])
    columns = {"user": rows["user"], "rank": ranks[is_listed], "item": listed["item"], "score": scores[is_listed]}
    return pa.table(columns | {name: table[name] for table in (listed, rows) for name in table.column_names[1:]})


def _read_tables(folder: Folder) -> tuple[Json, list[Delayed], str]:
    record = folder.read_json(RECORD_FILE)
    layout, types = record.get("out_layout", "long"), record.get("id_types", {})
    user, item = (pa.type_for_alias(types.get(side, "string")) for side in ("user", "item"))
    columns = {"long": {"rank": pa.int32(), "item": item}, "lists": {"items": pa.list_(item)}}.get(layout) or {
        f"item_{rank}": item for rank in range(1, min(record["top"], record["n_items"]) + 1)
    }
    return record, read_table(folder, "recommendations", pa.schema({"user": user, **columns})), layout


def read_sampled_pairs(folder: Folder, share: float) -> pa.Table:
    """As `sampled_pairs` gives them."""
    _, tables, layout = _read_tables(folder)
    return pa.concat_tables(compute([task(_sampled_pairs, table, layout, share) for table in tables]))


def _sampled_pairs(table: pa.Table, layout: str, share: float) -> pa.Table:
    users, rows, _, items = _flattened(table.filter(is_sampled(table["user"].combine_chunks(), share)), layout)
    return pa.table({"user": users.take(rows), "item": items})


def read_recommendations(folder: Folder) -> tuple[Json, Offers]:
    """The record, and the lists with their ids as text. In the long layout, a user without a list has no row."""
    record, tables, layout = _read_tables(folder)
    parts = persist([task(_flattened, table, layout) for table in tables])
    item_ids = pa.concat_arrays(compute([task(_distinct_items, part) for part in parts])).unique()
    shared, ids = node(item_ids), persist([task(tuple.__getitem__, part, 0) for part in parts])
    items = [task(_as_lists, part, shared) for part in parts]
    return record, Offers(ids, items, tuple(compute([task(len, each) for each in ids])), item_ids.to_numpy(False))


Flattened = tuple[pa.Array, np.ndarray, np.ndarray, pa.Array]  # the users; and each listed item's row, place and id


def _flattened(table: pa.Table, layout: str) -> Flattened:
    users, *columns = (column.combine_chunks() for column in table.columns)
    if layout == "long":
        coded = users.dictionary_encode()
        users, rows, places, items = coded.dictionary, coded.indices.to_numpy(), columns[0].to_numpy() - 1, columns[1]
    elif layout == "lists":
        rows, items = pc.list_parent_indices(columns[0]).to_numpy(), columns[0].flatten()
        places = np.arange(len(rows)) - rows.searchsorted(rows)
    else:
        items = pa.concat_arrays(columns)
        places, rows = np.divmod(np.flatnonzero(items.is_valid().to_numpy(False)), max(len(users), 1))
    return users.cast(pa.string()), rows, places, items.drop_null().cast(pa.string())


def _distinct_items(part: Flattened) -> pa.Array:
    return part[3].unique()


def _as_lists(part: Flattened, item_ids: pa.Array) -> np.ndarray:
    users, rows, places, items = part
    lists = np.full((len(users), places.max(initial=0) + 1), -1, np.int32)
    lists[rows, places] = pc.index_in(items, item_ids).to_numpy()
    return lists
