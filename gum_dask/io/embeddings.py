"""Which columns of a table of embeddings hold the ids and the factors."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.labelled import computed
from gum_dask.io.tables import words
from gum_dask.io.tables.typed import as_column
from gum_dask.log import logger
from gum_dask.options import Column, FactorOptions
from gum_dask.spelling import flag

_INDEX = "__index_level_0__"  # as pandas stores an index without a name
_MAX_NAMED = 8  # columns in a message


@dataclass(frozen=True)
class Roles:
    id: str | None
    features: tuple[str, ...]  # one list column, or a column for each dimension
    chosen: frozenset[Column] = frozenset()  # what it used of `id_column` and `features_column`

    def number_type(self, schema: pa.Schema) -> np.dtype:
        kinds = (schema.field(name).type for name in self.features)
        return np.result_type(*((kind.value_type if _is_list(kind) else kind).to_pandas_dtype() for kind in kinds))

    def factors(
        self, table: pa.Table | pa.RecordBatch, name: str, rank: int | None = None, first_row: int = 0
    ) -> np.ndarray:
        lists = table[self.features[0]]
        if not _is_list(lists.type):
            return np.column_stack([table[column].to_numpy(zero_copy_only=False) for column in self.features])
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if rank is None:
            rank = int(lengths[0]) if len(lengths) else 0
        odd = np.flatnonzero((lengths != rank) | (lengths == 0))
        if len(odd):
            raise InputError(
                f"{name} have {lengths[odd[0]]} features in row {first_row + odd[0]} (counting from 0). "
                f"Every row needs the same number, {rank or 'at least one'}."
            )
        return pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(len(lists), rank)


def as_arrow(source: Any) -> pa.Table:
    """A pandas, Dask, Polars or Arrow table. An index that says more than the row's number becomes a column."""
    source = source.collect() if type(source).__name__ == "LazyFrame" else computed(source)
    if not hasattr(source, "iloc"):
        return pa.table(source)
    columns = {str(name): as_column(values) for name, values in source.items()}
    if len(columns) < source.shape[1]:
        raise InputError("The table of embeddings has two columns of one name. Rename one.")
    if source.index.name is not None or not np.array_equal(source.index, np.arange(len(source))):
        columns.setdefault(str(source.index.name or _INDEX), as_column(source.index))
    return pa.table(columns)


def find_roles(schema: pa.Schema, side: str, options: FactorOptions, name: str) -> Roles:
    """`side` is "user" or "item", and `name` is plural, such as "The user factors"."""
    ids, features = (_given(schema, option, options, name) for option in ("id_column", "features_column"))
    others = [column for column in schema.names if column not in features.values()]
    key = _choose_given_id(list(ids.values()), side) if ids else _id_by_name(others, side, name)
    found = list(features.values()) or _find_features(schema, [each for each in others if each != key], name)
    kinds = [schema.field(column).type for column in found]
    if len(kinds) == 1 and _is_list(kinds[0]):
        kinds = [kinds[0].value_type]
    if odd := [kind for kind in kinds if not _is_number(kind)]:
        raise InputError(
            f"{name} have features of type {odd[0]}, but they must be real numbers: in one list, or in a column "
            "for each dimension. Check --features-column."
        )
    key = key or _only_possible_id(schema, [each for each in others if each not in found], name)
    if (key, found) != ("id", ["features"]):
        span = f"{found[0]!r} to {found[-1]!r}" if len(found) > 1 else repr(found[0])
        logger.info(f"{name}: {f'ids in {key!r}' if key else 'no ids'}, features in {span}.")
    return Roles(key, tuple(found), frozenset([*ids, *features]))


def _given(schema: pa.Schema, option: str, options: FactorOptions, name: str) -> dict[Column, str]:
    """Those of the option's columns that this side has."""
    spellings: dict[Column, str] = {}
    for position, column in enumerate(schema.names, 1):
        spellings |= {position: column, str(position): column}
    spellings |= {column: column for column in schema.names}
    wanted = getattr(options, option)
    found = {each: spellings[each] for each in wanted if each in spellings}
    if not found and len(wanted) > 1:
        present = ", ".join(schema.names[:_MAX_NAMED])
        raise InputError(f"{name} have none of the columns in {flag(option)}, but {present}.")
    return found


def _choose_given_id(columns: list[str], side: str) -> str:
    return columns[0 if side == "user" else -1]


def _id_by_name(columns: list[str], side: str, name: str) -> str | None:
    own, other = (words.USER_NAMES, words.ITEM_NAMES) if side == "user" else (words.ITEM_NAMES, words.USER_NAMES)
    for names in ({"id"}, {each for each in own if each.endswith("id")}, own, other):
        found = [column for column in columns if words.plain_name(column) in names]
        if len(found) > 1:
            raise InputError(f"{name} may have their ids in {' or '.join(found)}. Choose with --id-column.")
        if found:
            return found[0]
    return None


def _only_possible_id(schema: pa.Schema, columns: list[str], name: str) -> str | None:
    possible = [each for each in columns if not pa.types.is_nested(schema.field(each).type)]
    possible = [each for each in possible if not pa.types.is_floating(schema.field(each).type)] or possible
    possible = [each for each in possible if each != _INDEX] or possible
    if len(possible) > 1:
        choices = " or ".join(possible[:_MAX_NAMED])
        raise InputError(f"{name} may have their ids in {choices}. Choose with --id-column.")
    if possible:
        return possible[0]
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and (index["name"] or (index["start"], index["step"]) != (0, 1)):
            raise InputError(f"{name} have their ids in a pandas range, which is no column. Save after reset_index().")
    return None


def _find_features(schema: pa.Schema, columns: list[str], name: str) -> list[str]:
    kinds = {column: schema.field(column).type for column in columns if column != _INDEX}
    if "features" in kinds:
        return ["features"]
    lists = [column for column, kind in kinds.items() if _is_list(kind) and _is_number(kind.value_type)]
    families: dict[str, dict[int, str]] = defaultdict(dict)  # such as f0, f1, f2
    for column in (column for column, kind in kinds.items() if _is_number(kind)):
        if numbered := re.fullmatch(r"(?P<stem>.*?)(?P<number>\d{1,6})", column):
            families[numbered["stem"]][int(numbered["number"])] = column
    choices = [[each] for each in lists] + [[f[at] for at in sorted(f)] for f in families.values() if len(f) > 1]
    if len(choices) > 1:
        starts = " or ".join(f"{first}…" if more else first for first, *more in choices[:_MAX_NAMED])
        raise InputError(f"{name} may have their features in {starts}. Choose with --features-column.")
    if choices:
        return choices[0]
    floats = [column for column, kind in kinds.items() if pa.types.is_floating(kind)]
    if floats:
        return floats
    present = ", ".join(schema.names[:_MAX_NAMED])
    raise InputError(
        f"{name} have the columns {present}, but they need id and features: a list of numbers, or "
        "a column for each dimension. Name them with --id-column and --features-column."
    )


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))
