"""A folder of recommendations: recommend.json, recommendations/ in one of three layouts, and what they leave unsaid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.blocks import Blocks, Delayed, compute, literal, task
from gum_dask.io.folder import Folder
from gum_dask.io.list_layouts import with_lists
from gum_dask.io.one_user import find_part
from gum_dask.io.result_tables import numbered_names, part_names, read_part, write_part
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.offers import Offers, without_lists_of
from gum_dask.records import RECORD_FILES, Json

RECORD_FILE = RECORD_FILES["recommendations"]
FORMAT_VERSION = 1
SOURCES = ("model", "fold-in", "fallback")
ITEMS_FILE = "listed_items.parquet"


def holds_recommendations(location: object) -> bool:
    return Folder.has(location, RECORD_FILE)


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


def write_unlisted(
    folder: Folder,
    name: str,
    user_ids: pa.Array,
    items: np.ndarray,
    scores: np.ndarray,
    selected: np.ndarray | None,
    control: np.ndarray | None,
    catalogue: pa.Table,
) -> None:
    """The users of one part who are sent nothing, if any. The control's lists are needed to measure the effect."""
    is_control = np.zeros(len(items), bool) if control is None else control
    is_selected = np.ones(len(items), bool) if selected is None else selected
    if len(rows := np.flatnonzero(is_control | ~is_selected | (items[:, 0] < 0))):
        users = pa.table(
            {"user": user_ids.take(rows), "row": rows, "selected": is_selected[rows], "control": is_control[rows]}
        )
        withheld = without_lists_of(items[rows], ~is_selected[rows])
        write_part(folder, name, with_lists(users, withheld, catalogue.select(["item"]), "lists", scores[rows]))


def score_table(items: np.ndarray, scores: np.ndarray) -> pa.Table:
    """What the layout `wide` leaves out: the score of each listed item, user by user."""
    return pa.table({"score": scores[items >= 0]})


class SavedBlock(NamedTuple):
    """The users of one part, and an entry for each item on their lists."""

    users: pa.Array
    sources: np.ndarray  # positions in SOURCES
    selected: np.ndarray
    control: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    entries: pa.Table  # `item`, and where they were saved `score` and `name`


@dataclass(frozen=True, eq=False)
class SavedLists:
    record: Json
    blocks: list[Delayed]  # each gives a SavedBlock
    block_rows: tuple[int, ...]
    catalogue: pa.Table  # the listed items: `item`, and perhaps `name`

    def field(self, name: str) -> list[Delayed]:
        return [task(getattr, block, name) for block in self.blocks]

    def offers(self) -> Offers:
        item_ids = self.catalogue["item"].combine_chunks()
        items = [task(listed_items, block, literal(item_ids)) for block in self.blocks]
        control = self.field("control") if "control" in self.record else None
        offers = Offers(self.field("users"), items, self.block_rows, item_ids.to_numpy(False), control=control)
        return offers.within_budget(self.field("selected")) if "budget" in self.record else offers


def listed_items(block: SavedBlock, item_ids: pa.Array, width: int = 1) -> np.ndarray:
    """(users, at least `width`) positions in `item_ids`, with -1 past a list's end."""
    items = np.full((len(block.users), max(width, block.places.max(initial=0) + 1)), -1, np.int32)
    items[block.rows, block.places] = pc.index_in(block.entries["item"], item_ids).to_numpy()
    return items


def read_recommendations(folder: Folder) -> SavedLists:
    record = folder.read_json(RECORD_FILE, FORMAT_VERSION)
    blocks = settle(_saved_blocks(folder, record), record["n_users"])
    sizes, items = zip(*compute([task(_described, block) for block in blocks]), strict=True)
    return SavedLists(record, blocks, sizes, _distinct(pa.concat_tables(items)))


def read_block_with(folder: Folder, record: Json, user: str) -> SavedBlock | None:
    names, others = part_names(folder, "recommendations"), part_names(folder, "unlisted", may_be_absent=True)
    if (number := find_part(folder, others, user)) is not None:
        number = numbered_names("unlisted", len(names), "parquet").index(others[number])
    else:
        number = find_part(folder, names, user, record.get("id_types", {}).get("user", "string"))
    return None if number is None else compute([_saved_blocks(folder, record)[number]])[0]


def _saved_blocks(folder: Folder, record: Json) -> list[Delayed]:
    layout, names = record.get("out_layout", "long"), part_names(folder, "recommendations")
    shared, schema = literal(folder, "folder"), literal(_schema(record, names[0], is_whole=True))
    present, blocks = set(part_names(folder, "unlisted", may_be_absent=True)), []
    scores = part_names(folder, "scores", may_be_absent=True)  # earlier releases saved none beside a wide layout
    for number, other in enumerate(numbered_names("unlisted", len(names), "parquet")):
        block = task(_flattened, task(read_part, shared, names[number], schema), layout)
        if scores:
            block = task(_with_scores, block, task(read_part, shared, scores[number], None))
        if other in present:
            block = task(_with_unlisted, block, task(read_part, shared, other, None), layout == "long")
        blocks.append(block)
    return blocks


def read_item_indices(folder: Folder, lists: SavedLists) -> np.ndarray | None:
    """Where each item of `lists.catalogue` stood among the model's. Earlier releases did not save that."""
    ids = lists.catalogue["item"].combine_chunks()
    if folder.exists(ITEMS_FILE):
        table = read_part(folder, ITEMS_FILE, None)
        return np.append(table["index"].to_numpy(), -1)[positions_of(ids, table["item"].combine_chunks())]
    return None if lists.record.get("has_item_ids", True) else ids.cast(pa.int64()).to_numpy()


def read_sampled_pairs(folder: Folder, share: float) -> pa.Table:
    """As `sampled_pairs` gives them."""
    record, names = folder.read_json(RECORD_FILE), part_names(folder, "recommendations")
    shared, schema = literal(folder, "folder"), literal(_schema(record, names[0], is_whole=False))
    tables, layout = [task(read_part, shared, name, schema) for name in names], record.get("out_layout", "long")
    return pa.concat_tables(compute([task(_sampled_pairs, table, layout, share) for table in tables]))


def _sampled_pairs(table: pa.Table, layout: str, share: float) -> pa.Table:
    block = _flattened(table.filter(is_sampled(table["user"].combine_chunks(), share)), layout)
    return pa.table({"user": as_text(block.users).take(block.rows), "item": block.entries["item"].cast(pa.string())})


def has_sources(record: Json) -> bool:
    return record.get("has_sources", bool(record["input"].keys() & {"new_users", "fallback"}))


def _schema(record: Json, part: str, is_whole: bool) -> pa.Schema | None:
    """Without `is_whole`, only what says who got which item."""
    if "id_types" not in record and part.endswith(".parquet"):
        return None
    layout, types = record.get("out_layout", "long"), record.get("id_types", {})
    user, item = (pa.type_for_alias(types.get(side, "string")) for side in ("user", "item"))
    columns, entries = {"user": user}, {"item": item}
    if is_whole and has_sources(record):
        columns["source"] = pa.string()
    if is_whole and "names" in record["options"]:
        entries["name"] = pa.string()
    if is_whole and layout != "wide":
        entries["score"] = pa.type_for_alias(record.get("score_type", "float64"))
    if layout == "long":
        return pa.schema(columns | {"rank": pa.int32()} | entries)
    if layout == "lists":
        return pa.schema(columns | {f"{name}s": pa.list_(kind) for name, kind in entries.items()})
    ranks = range(1, min(record["top"], record["n_items"]) + 1)
    return pa.schema(columns | {f"{name}_{rank}": kind for name, kind in entries.items() for rank in ranks})


def _flattened(table: pa.Table, layout: str) -> SavedBlock:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    users, sources, kinds = columns["user"], np.zeros(len(table), np.int8), ("item", "name", "score")
    if "source" in columns:
        sources = positions_of(columns["source"], list(SOURCES)).astype(np.int8)
    if layout == "long":
        coded = users.dictionary_encode()
        users, rows, places = coded.dictionary, coded.indices.to_numpy(), columns["rank"].to_numpy() - 1
        entries = pa.table({name: columns[name] for name in kinds if name in columns})
        sources = sources[places == 0]
    elif layout == "lists":
        rows = pc.list_parent_indices(columns["items"]).to_numpy()
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        entries = pa.table({name: columns[f"{name}s"].flatten() for name in kinds if f"{name}s" in columns})
    else:
        by_kind = {kind: [cells for name, cells in columns.items() if name.startswith(f"{kind}_")] for kind in kinds}
        entries = pa.table({kind: pa.concat_arrays(cells) for kind, cells in by_kind.items() if cells})
        is_listed = entries["item"].is_valid().to_numpy()
        places, rows = np.divmod(np.flatnonzero(is_listed), max(len(users), 1))
        entries = entries.filter(is_listed)
    return SavedBlock(users, sources, np.ones(len(users), bool), np.zeros(len(users), bool), rows, places, entries)


def _with_scores(block: SavedBlock, scores: pa.Table) -> SavedBlock:
    lengths = np.bincount(block.rows, minlength=len(block.users))
    starts = lengths.cumsum() - lengths
    own = scores["score"].take(starts[block.rows] + block.places)
    return block._replace(entries=block.entries.append_column("score", own))


def _with_unlisted(block: SavedBlock, unlisted: pa.Table, lacks_them: bool) -> SavedBlock:
    """The long layout has no row for these users, so they go back in their places."""
    at, users, sources, rows = unlisted["row"].to_numpy(), block.users, block.sources, block.rows
    if lacks_them:
        listed = np.delete(np.arange(len(users) + len(at)), at)
        order = np.argsort(np.r_[listed, at])
        users = pa.concat_arrays([users, unlisted["user"].combine_chunks()]).take(order)
        sources, rows = np.r_[sources, np.zeros(len(at), np.int8)][order], listed[rows]
    control, withheld = np.zeros(len(users), bool), _flattened(unlisted, "lists")
    selected = ~control
    selected[at], control[at] = unlisted["selected"].to_numpy(), unlisted["control"].to_numpy()
    entries = pa.concat_tables([block.entries, withheld.entries], promote_options="default")
    rows, places = np.r_[rows, at[withheld.rows]], np.r_[block.places, withheld.places]
    return SavedBlock(users, sources, selected, control, rows, places, entries)


def _described(block: SavedBlock) -> tuple[int, pa.Table]:
    return len(block.users), _distinct(block.entries)


def _distinct(entries: pa.Table) -> pa.Table:
    if "name" not in entries.column_names:
        return pa.table({"item": entries["item"].unique()})
    named = entries.group_by("item", use_threads=False).aggregate([("name", "max")])
    return pa.table({"item": named["item"], "name": named["name_max"]})
