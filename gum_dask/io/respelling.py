"""Turn a side file's ids into the input's own, so that no rule is passed over for a capital letter or a merged item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import as_mask, is_empty, matching
from gum_dask.io.side_content import SideFile
from gum_dask.io.tables.words import SPREADSHEET_ERROR
from gum_dask.matrix.block import Block, as_pair_mask
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.join import absent_rows, align_rows
from gum_dask.matrix.ids.loose import Matches, kinds_of, loose, loose_matches, loose_positions, patterns_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.merging import with_moved_items
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.trace import note

# So many ids that match nobody, and that look unlike the input's, are from another numbering.
MIN_FOREIGN_IDS = 10
_BETWEEN_IDS = r"[\s,;|<>()\[\]/:#]+|\.$"
# These keep something from being sent, so an ambiguous id is read in the way that sends less.
LIMITS = ("exclude_users", "exclude_items", "exclude_pairs", "forbid_pairs", "max_offers")
# This says how to combine the values of items that were merged into one. Texts must agree.
_OF_MERGED_ITEMS = {"max_offers": "sum", "min_offers": "sum", "item_weights": "mean", "discount": "mean"}


@dataclass(frozen=True, eq=False)
class KnownIds:
    """The ids that a side file may name: the input's own, and those that `merge_items` replaced."""

    axis: Axis
    merges: pa.Table | None = None
    lacks_merges: bool = False  # whether items were merged, by a table that a store or factors did not keep

    @classmethod
    def of_items(cls, source: UsersByItems, also: tuple[str, ...] = ()) -> "KnownIds":
        """All the items of the log count, whichever of them the matrix kept."""
        ids = as_text((getattr(source, "events", None) or source).item_ids)
        ids = pa.concat_arrays([ids, pa.array(also, pa.string())]).unique().to_numpy(zero_copy_only=False)
        was_merged = "merge_items" in {*source.reading, *getattr(source, "settings", ())}
        axis = replace(source.item_axis, ids=ids, block_sizes=[len(ids)])
        return cls(axis, source.merges, was_merged and source.merges is None)

    @property
    def with_merged(self) -> Axis:
        """The axis with the merged ids too, which shows which column of a table holds ids."""
        if self.merges is None or self.axis.ids is None:
            return self.axis
        ids = np.concatenate([self.axis.ids, self.merges["id"].to_numpy()])
        return replace(self.axis, ids=ids, block_sizes=[len(ids)])

    def match(self, ids: pa.Array, option: str, shown: str, n_others: int = 0) -> tuple[Matches, pa.Array, np.ndarray]:
        """The matches of `ids`, the known ids that those refer to, and which of `ids` stand for their parent.

        `n_others` more ids of the same file are known as they are written.
        """
        ids = as_text(ids)
        is_merged = np.zeros(len(ids), bool)
        if self.merges is not None and option != "names":  # the title of one size is not that of its style
            ids, is_merged = self._as_parents(ids, self.merges)
        known = self.axis.spelt_like(ids)
        matches = loose_matches(ids, known)
        closest = matches.closest()
        if option in LIMITS:
            self.refuse_unreadable(_unmatched(ids, matches), len(ids) + n_others, shown)
        elif len(twice := np.flatnonzero(np.diff(closest.given) == 0)):
            one, other = known.take(closest.known[twice[0] : twice[0] + 2]).to_pylist()
            raise InputError(
                f"{shown} names {ids[closest.given[twice[0]]].as_py()!r}, which could be {one!r} or {other!r}. "
                "Write it as the input does."
            )
        bans_twins = option in LIMITS and option != "exclude_pairs" and len(closest.given) < len(matches.given)
        return matches if bans_twins and not self.axis.tells_spellings_apart() else closest, known, is_merged

    def _as_parents(self, ids: pa.Array, merges: pa.Table) -> tuple[pa.Array, np.ndarray]:
        """An id may be both an item's and a parent's. It is the parent's, unless the file has ids of items alone."""
        items, parents = merges["id"].combine_chunks(), merges["value"].combine_chunks()
        is_own = positions_of(ids, self.axis.ids) >= 0
        rows = np.where(is_own, positions_of(ids, items), loose_positions(ids, items))
        is_merged = rows >= 0
        if not (is_merged & (positions_of(ids, parents) < 0)).any():
            return ids, np.zeros(len(ids), bool)
        return parents.take(pa.array(rows, mask=~is_merged)).fill_null(ids), is_merged

    def refuse_unreadable(self, unknown: pa.Array, n_ids: int, shown: str) -> None:
        """A limit may name ids that the input lacks. It may not hold cells that hide an id that the input has."""
        if not len(unknown):
            return
        noun, example = self.axis.noun, unknown[0].as_py()
        if len(errors := unknown.filter(matching(unknown, SPREADSHEET_ERROR))):
            raise InputError(
                f"{shown} has {errors[0].as_py()!r} in place of an id, as after a failed formula. Mend it."
            )
        if self.lacks_merges:
            raise InputError(
                f"{shown} names {example!r}, which may be one of the input's merged items, but the input did not keep "
                "their table. Name its parent, or read the log again with --merge-items."
            )
        if (cell := self._cell_that_hides_an_id(unknown)) is not None:
            raise InputError(
                f"{shown} has {cell!r} as one id, which holds the id of a known {noun}. Give one bare id a line."
            )
        is_typed_recall = shown == "--exclude-items" and n_ids < MIN_FOREIGN_IDS  # it gets a warning, as a typo would
        if len(unknown) == n_ids and not is_typed_recall:
            own = self.axis.sample()
            is_alike = n_ids < MIN_FOREIGN_IDS or patterns_of(unknown) & patterns_of(own)
            if not (is_alike and kinds_of(unknown) & kinds_of(own)):
                raise InputError(
                    f"None of the {noun} ids in {shown}, such as {example!r}, is among {self.axis.owner} {noun}s, "
                    f"whose ids look like {own[0].as_py()!r}. Give ids of that kind, with users and items not swapped."
                )

    def _cell_that_hides_an_id(self, cells: pa.Array) -> str | None:
        """A cell such as `u1;u2` or `u1 (moved)`. Titles have spaces too, so one plain word among others is no id."""
        cells = cells.filter(pc.match_substring_regex(cells, _BETWEEN_IDS))
        if not len(cells):
            return None
        lists = pc.split_pattern_regex(cells, _BETWEEN_IDS)
        parts, owners = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        is_blank = is_empty(parts)
        is_known = as_mask(pc.is_in(loose(parts), loose(self.axis.spelt_like(parts)))) & ~is_blank
        is_sure = is_known & (matching(parts, r".*[\d@].*") | matching(cells, r".*[,;|\t<>].*")[owners])
        hides = (np.bincount(owners, is_sure) > 0) | (np.bincount(owners, ~(is_known | is_blank)) == 0)
        return next(iter(cells.filter(hides & (np.bincount(owners, is_known) > 0)).to_pylist()), None)


def respelt(side: SideFile, option: str, known: KnownIds) -> SideFile:
    """A list or a table by id, in the input's own ids. Rows whose id the input lacks stay as they are."""
    if side.table is None or not len(side.ids) or not known.axis.has_ids:
        return side
    shown = side.shown(option)
    matches, own_ids, is_merged = known.match(side.ids, option, shown)
    is_as_written = matches.is_exact & ~is_merged[matches.given]
    if is_as_written.all():
        return side
    given, own = as_text(side.ids).take(matches.given), own_ids.take(matches.known)
    _note_spellings(given.filter(~is_as_written), own.filter(~is_as_written), shown)
    table = side.table.set_column(0, "id", as_text(side.ids))
    matched = table.take(matches.given).set_column(0, "id", own)
    if "value" not in table.column_names:
        matched = pa.table({"id": own.unique()})
    elif not option.endswith("markets"):  # there, an id may well have several rows
        matched = _one_row_each(matched, option, shown, matches, is_as_written, is_merged[matches.given])
    return replace(side, table=pa.concat_tables([matched.cast(table.schema), _unmatched(table, matches)]))


def with_respelt_items(pairs: Matrix, option: str, shown: str, known: KnownIds) -> Matrix:
    """Pairs, under the input's own item ids. The items that the input lacks stay as they are."""
    if not (pairs.has_item_ids and known.axis.has_ids):
        return pairs
    ids = as_text(pairs.item_ids)
    matches, own_ids, is_merged = known.match(ids, option, shown)
    if (is_as_written := matches.is_exact & ~is_merged[matches.given]).all():
        return pairs
    own, unknown = own_ids.take(matches.known), _unmatched(np.arange(len(ids)), matches)
    _note_spellings(ids.take(matches.given).filter(~is_as_written), own.filter(~is_as_written), shown)
    new_ids = pa.concat_arrays([own, ids.take(unknown)]).dictionary_encode()
    old, new = np.r_[matches.given, unknown], new_ids.indices.to_numpy()
    item_ids = new_ids.dictionary.to_numpy(zero_copy_only=False)
    return with_moved_items(pairs, old, new, item_ids)


def respelt_rows(rows: Matrix, option: str, shown: str, users: Axis, n_exact: int) -> tuple[Matrix | None, int]:
    """The rows whose user the input spells otherwise, under the input's ids; and how many of their ids were unknown.

    `n_exact` of the rows' ids are known as they are written.
    """
    checks_all = option == "forbid_pairs"  # a ban also holds for the other spellings of a known id
    if not (rows.has_user_ids and users.has_ids) or (n_exact == rows.shape[0] and not checks_all):
        return None, 0
    id_blocks = rows.id_blocks
    if not checks_all:
        absent = absent_rows(id_blocks, users.id_blocks, users.size)
        id_blocks = id_blocks.map(_take, Blocks.of(absent))
    ids = pa.concat_arrays([as_text(each) for each in id_blocks.compute()])
    matches, own_ids, _ = KnownIds(users).match(ids, option, shown, rows.shape[0] - len(ids))
    if matches.is_exact.all():
        return None, 0
    n_rescued = len(np.setdiff1d(matches.given, matches.given[matches.is_exact]))
    matches = matches.where(~matches.is_exact)
    given, own = ids.take(matches.given), own_ids.take(matches.known)
    _note_spellings(given, own, shown)
    owners = own.dictionary_encode()
    if option == "user_weights" and len(owners.dictionary) < len(own):
        repeated = owners.dictionary[int(np.bincount(owners.indices).argmax())].as_py()
        raise InputError(f"Several rows of {shown} stand for {repeated!r}. Give it one row, under that id.")
    picked, _ = align_rows(Blocks.of([given]), rows)
    blocks = picked.map(_by_owner, owners)
    sizes = (len(owners.dictionary),)
    return replace(rows, blocks=blocks, block_rows=sizes, events=None, in_memory=False), n_rescued


def _take(ids: pa.Array, rows: np.ndarray) -> pa.Array:
    return ids.take(rows)


def _by_owner(rows: sparse.csr_array, owners: pa.DictionaryArray) -> Block:
    if len(owners.dictionary) < len(owners):
        codes = owners.indices.to_numpy()
        rows = sparse.csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes))))) @ as_pair_mask(rows)
        rows.sort_indices()
    return Block(rows, owners.dictionary)


def _unmatched(rows: Any, matches: Matches) -> Any:
    is_unmatched = ~np.isin(np.arange(len(rows)), matches.given)
    return rows[is_unmatched] if isinstance(rows, np.ndarray) else rows.filter(is_unmatched)


def _note_spellings(given: pa.Array, own: pa.Array, shown: str) -> None:
    note(
        f"Ids of {shown} that the input writes otherwise, such as {given[0].as_py()!r} for {own[0].as_py()!r}: "
        f"{len(given):,}."
    )


def _one_row_each(
    rows: pa.Table, option: str, shown: str, matches: Matches, is_as_written: np.ndarray, is_merged: np.ndarray
) -> pa.Table:
    """Where several rows now have one id: the smallest stock, and of anything else the row closest to that id."""
    frame = rows.to_pandas().assign(distance=np.where(is_as_written, 0, np.where(is_merged, 2, 1)))
    if option == "max_offers":
        # One stock cannot be shared out, so it goes to the best spelling. The others get none, unless they have a row.
        order = np.lexsort((~matches.is_exact, matches.given))
        is_extra = np.zeros(len(frame), bool)
        is_extra[order[1:]] = np.diff(matches.given[order]) == 0
        frame.loc[is_extra & frame["value"].notna(), "value"] = 0
        frame = frame[~(is_extra & frame["id"].isin(frame["id"][~is_extra]))]
    frame = frame.dropna(subset="value")
    if how := _OF_MERGED_ITEMS.get(option):
        of_merged = frame[frame["distance"] == 2].groupby("id")["value"].transform(how)
        frame.loc[of_merged.index, "value"] = of_merged
    if option == "max_offers":
        frame = frame.groupby("id", as_index=False)["value"].min()
    else:
        frame = frame[frame["distance"] == frame.groupby("id")["distance"].transform("min")]
        frame = frame.drop_duplicates(["id", "value"])
        if len(clash := frame[frame.duplicated("id", keep=False)].sort_values("id")):
            one, other = clash["value"].tolist()[:2]
            raise InputError(
                f"Several rows of {shown} stand for {clash['id'].iloc[0]!r}, and they disagree: {one!r} and {other!r}. "
                "Give it one row, under that id."
            )
    return pa.Table.from_pandas(frame[["id", "value"]], preserve_index=False).replace_schema_metadata()
