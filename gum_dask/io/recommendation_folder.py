"""A folder of recommendations: recommend.json, recommendations/ in one of three layouts, and what they leave unsaid."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.blocks import Blocks, compute, literal
from gum_dask.io.folder import Folder
from gum_dask.io.list_layouts import with_lists
from gum_dask.io.one_user import find_part
from gum_dask.io.result_tables import numbered_names, part_names, read_part, write_part
from gum_dask.io.writing import written
from gum_dask.matrix.assignments import FOLD_IN, MODEL, SOURCES, Assignments, status_of
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.mailing import Mailing
from gum_dask.records import RECORD_FILES, Json

RECORD_FILE = RECORD_FILES["recommendations"]
FORMAT_VERSION = 1
ITEMS_FILE = "listed_items.parquet"


def holds_recommendations(location: object) -> bool:
    return Folder.has(location, RECORD_FILE)


@dataclass(frozen=True, eq=False)
class ListFormat:
    """How assignments become the rows of recommendations/."""

    catalogue: pa.Table  # `item`, and perhaps `name`
    layout: str
    width: int
    user_columns: tuple[str, ...]  # those of `source`, `selected` and `control` that the result has

    @classmethod
    def of(cls, record: Any, catalogue: pa.Table, layout: str) -> "ListFormat":
        columns = {"source": has_sources(record), "selected": "budget" in record, "control": "control" in record}
        width = min(record["top"], record["n_items"])
        return cls(catalogue, layout, width, tuple(name for name, is_there in columns.items() if is_there))

    def table(self, rows: Assignments) -> pa.Table:
        users = {"user": rows.user_ids}
        if "source" in self.user_columns:
            users["source"] = pa.array(SOURCES).take(rows.source)
        if self.layout == "long":  # Here only the mailed users have rows.
            return _long_table(pa.table(users), rows.mailed_items(), rows.mailed_scores(), self.catalogue)
        masks = {"selected": rows.is_selected, "control": rows.is_control}
        users |= {name: mask for name, mask in masks.items() if name in self.user_columns}
        return with_lists(pa.table(users), rows.mailed_items(), self.catalogue, self.layout, rows.scores)

    def database_table(self, rows: Assignments) -> pa.Table:
        """A table in a database stands alone. So in the long layout, the control gets a row each, without an item."""
        table = self.table(rows)
        if self.layout != "long" or "control" not in self.user_columns:
            return table
        others = rows.take(np.flatnonzero(rows.is_selected & ~rows.is_mailed))
        mailed = table.append_column("control", pa.array(np.zeros(len(table), bool)))
        unlisted = pa.table({"user": others.user_ids, "control": others.is_control})
        return pa.concat_tables([mailed, unlisted], promote_options="default")

    def schema(self, user_type: pa.DataType, score_type: str) -> pa.Schema:
        items, codes = np.zeros((0, self.width), np.int32), np.zeros(0, np.int8)
        nobody = Assignments(pa.array([], user_type), items, codes, items.astype(score_type), source=codes)
        return self.table(nobody).schema

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.catalogue.nbytes


def _long_table(users: pa.Table, items: np.ndarray, scores: np.ndarray, catalogue: pa.Table) -> pa.Table:
    is_listed = items >= 0
    rows = users.take(np.repeat(np.arange(len(items), dtype=np.int32), is_listed.sum(axis=1)))
    ranks = np.broadcast_to(np.arange(1, items.shape[1] + 1, dtype=np.int32), items.shape)
    listed = catalogue.take(items[is_listed])
    columns = {"user": rows["user"], "rank": ranks[is_listed], "item": listed["item"], "score": scores[is_listed]}
    return pa.table(columns | {name: table[name] for table in (listed, rows) for name in table.column_names[1:]})


class _PartNames(NamedTuple):
    """The files of one block. The last two are None where there is no such file."""

    lists: str
    scores: str | None
    unlisted: str | None


def writing_lists(folder: Folder, assignments: Blocks[Assignments], form: ListFormat, out_format: str) -> Blocks[None]:
    """Computing it writes recommendations/, and beside that whatever its layout leaves out."""
    tables = ("recommendations", out_format), ("scores", "parquet"), ("unlisted", "parquet")
    names = Blocks.of(map(_PartNames, *(numbered_names(name, len(assignments), kind) for name, kind in tables)))
    return written(folder, _write_block, assignments, names, literal(form, "catalogue"))


def _write_block(folder: Folder, rows: Assignments, names: Any, form: ListFormat) -> None:
    write_part(folder, names.lists, form.table(rows))
    if form.layout == "wide":  # It has no place for the scores.
        write_part(folder, names.scores, pa.table({"score": rows.mailed_scores()[rows.mailed_items() >= 0]}))
    tells_everything = form.layout != "long" and not {"selected", "control"} & set(form.user_columns)
    if not tells_everything and len(at := np.flatnonzero(~rows.is_mailed)):
        write_part(folder, names.unlisted, _unlisted_table(rows.take(at), at, form.catalogue))


def _unlisted_table(rows: Assignments, at: np.ndarray, catalogue: pa.Table) -> pa.Table:
    """The users who are sent nothing. The control's lists are needed to measure the effect."""
    users = pa.table({"user": rows.user_ids, "row": at, "selected": rows.is_selected, "control": rows.is_control})
    items = np.where(rows.is_control[:, None], rows.items, np.int32(-1))
    return with_lists(users, items, catalogue.select(["item"]), "lists", rows.scores)


class _ParsedPart(NamedTuple):
    """The users of one part and an entry for each listed item, before the items' ids are turned into positions."""

    users: pa.Array
    sources: np.ndarray
    selected: np.ndarray
    control: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    entries: pa.Table  # `item`, and where they were saved `score` and `name`


@dataclass(frozen=True, eq=False)
class SavedLists:
    record: Json
    block_rows: tuple[int, ...]
    catalogue: pa.Table  # the listed items: `item`, and perhaps `name`
    score_type: str
    _parts: Blocks[_ParsedPart]
    _n_known: int  # the model's own users, who come before any who were folded in

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self._parts.map(getattr, "users")

    def assignments(self, width: int = 1) -> Blocks[Assignments]:
        """Each block is as wide as its longest list, or as `width` if that is more."""
        item_ids = literal(self.catalogue["item"].combine_chunks(), "items")
        n_known = Blocks.of(self._n_known - first for first in accumulate(self.block_rows[:-1], initial=0))
        return self._parts.map(_as_assignments, item_ids, n_known, width, self.score_type)

    def mailing(self) -> Mailing:
        item_ids, has_control = self.catalogue["item"].to_numpy(), "control" in self.record
        return Mailing(self.assignments(), self.id_blocks, self.block_rows, item_ids, has_control=has_control)


def _as_assignments(part: _ParsedPart, item_ids: pa.Array, n_known: int, width: int, score_type: str) -> Assignments:
    items = np.full((len(part.users), max(width, part.places.max(initial=0) + 1)), -1, np.int32)
    items[part.rows, part.places] = pc.index_in(part.entries["item"], item_ids).to_numpy()
    scores = np.full(items.shape, np.nan, score_type)
    if "score" in part.entries.column_names:
        scores[part.rows, part.places] = part.entries["score"].to_numpy()
    # The long layout saves no source for a user who is not mailed, but their row tells whether they were folded in.
    source = np.where((part.sources == MODEL) & (np.arange(len(items)) >= n_known), np.int8(FOLD_IN), part.sources)
    return Assignments(
        part.users, items, status_of(items[:, 0] >= 0, part.selected, part.control), scores, source=source
    )


def read_recommendations(folder: Folder) -> SavedLists:
    record = folder.read_json(RECORD_FILE, FORMAT_VERSION)
    return _saved_lists(record, _parsed_parts(folder, record).materialize(record["n_users"]))


def read_lists_with(folder: Folder, record: Json, user: str) -> SavedLists | None:
    """Only the part that has this user."""
    names, others = part_names(folder, "recommendations"), part_names(folder, "unlisted", may_be_absent=True)
    if (number := find_part(folder, others, user)) is not None:
        number = numbered_names("unlisted", len(names), "parquet").index(others[number])
    else:
        number = find_part(folder, names, user, record.get("id_types", {}).get("user", "string"))
    if number is None:
        return None
    return _saved_lists(record, Blocks.of([compute(_parsed_parts(folder, record).block(number))]))


def _saved_lists(record: Json, parts: Blocks[_ParsedPart]) -> SavedLists:
    sizes, items, folded_in, score_types = zip(*parts.map(_described).compute(), strict=True)
    starts = zip(accumulate(sizes, initial=0), folded_in, strict=False)
    n_known = next((start + row for start, row in starts if row is not None), sum(sizes))
    catalogue = _distinct(pa.concat_tables(items)).combine_chunks()
    return SavedLists(record, sizes, catalogue, record.get("score_type") or score_types[0], parts, n_known)


def _parsed_parts(folder: Folder, record: Json) -> Blocks[_ParsedPart]:
    layout, names = record.get("out_layout", "long"), part_names(folder, "recommendations")
    # Earlier releases saved no scores beside a wide layout.
    scores: list[str | None] = [*part_names(folder, "scores", may_be_absent=True)] or [None] * len(names)
    present = set(part_names(folder, "unlisted", may_be_absent=True))
    unlisted = [name if name in present else None for name in numbered_names("unlisted", len(names), "parquet")]
    files = Blocks.of(map(_PartNames, names, scores, unlisted))
    return files.map(_parse_part, folder, _schema(record, names[0], is_whole=True), layout)


def _parse_part(names: _PartNames, folder: Folder, schema: pa.Schema | None, layout: str) -> _ParsedPart:
    part = _flattened(read_part(folder, names.lists, schema), layout)
    if names.scores is not None:
        part = _with_scores(part, read_part(folder, names.scores, None))
    if names.unlisted is not None:
        part = _with_unlisted(part, read_part(folder, names.unlisted, None), layout == "long")
    return part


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
    tables = Blocks.of(names).map(partial(read_part, folder), _schema(record, names[0], is_whole=False))
    return pa.concat_tables(tables.map(_sampled_pairs, record.get("out_layout", "long"), share).compute())


def _sampled_pairs(table: pa.Table, layout: str, share: float) -> pa.Table:
    part = _flattened(table.filter(is_sampled(table["user"].combine_chunks(), share)), layout)
    return pa.table({"user": as_text(part.users).take(part.rows), "item": part.entries["item"].cast(pa.string())})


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


def _flattened(table: pa.Table, layout: str) -> _ParsedPart:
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
    return _ParsedPart(users, sources, np.ones(len(users), bool), np.zeros(len(users), bool), rows, places, entries)


def _with_scores(part: _ParsedPart, scores: pa.Table) -> _ParsedPart:
    lengths = np.bincount(part.rows, minlength=len(part.users))
    starts = lengths.cumsum() - lengths
    own = scores["score"].take(starts[part.rows] + part.places)
    return part._replace(entries=part.entries.append_column("score", own))


def _with_unlisted(part: _ParsedPart, unlisted: pa.Table, lacks_them: bool) -> _ParsedPart:
    """The long layout has no row for these users, so they go back in their places."""
    at, users, sources, rows = unlisted["row"].to_numpy(), part.users, part.sources, part.rows
    if lacks_them:
        listed = np.delete(np.arange(len(users) + len(at)), at)
        order = np.argsort(np.r_[listed, at])
        users = pa.concat_arrays([users, unlisted["user"].combine_chunks()]).take(order)
        sources, rows = np.r_[sources, np.zeros(len(at), np.int8)][order], listed[rows]
    control, withheld = np.zeros(len(users), bool), _flattened(unlisted, "lists")
    selected = ~control
    selected[at], control[at] = unlisted["selected"].to_numpy(), unlisted["control"].to_numpy()
    entries = pa.concat_tables([part.entries, withheld.entries], promote_options="default")
    rows, places = np.r_[rows, at[withheld.rows]], np.r_[part.places, withheld.places]
    return _ParsedPart(users, sources, selected, control, rows, places, entries)


def _described(part: _ParsedPart) -> tuple[int, pa.Table, int | None, str]:
    """Its number of users, its items, the row of its first user who was folded in, and the type of its scores."""
    folded_in = np.flatnonzero(part.sources == FOLD_IN)
    is_narrow = "score" in part.entries.column_names and part.entries["score"].type == pa.float32()
    first = int(folded_in[0]) if len(folded_in) else None
    return len(part.users), _distinct(part.entries), first, "float32" if is_narrow else "float64"


def _distinct(entries: pa.Table) -> pa.Table:
    if "name" not in entries.column_names:
        return pa.table({"item": entries["item"].unique()})
    named = entries.group_by("item", use_threads=False).aggregate([("name", "max")])
    return pa.table({"item": named["item"], "name": named["name_max"]})
