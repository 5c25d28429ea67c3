"""New products: items without an event that `categories` lists, and that a rule names."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from gum_dask.io.side_content import SideFile
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.matrix import Matrix

NAMING_RULES = ("pin_items", "require_items", "only_items", "min_offers")


def with_new_products(matrix: Matrix, sides: Mapping[str, SideFile]) -> Matrix:
    """All named items are announced, since one that sells today may be new at an earlier cut."""
    named = [_named_by(name, sides[name]) for name in NAMING_RULES if name in sides]
    if "categories" not in sides or not named or matrix.events is None or not matrix.has_item_ids:
        return matrix
    categories = sides["categories"]
    ids = pa.concat_arrays(named).unique().sort()
    ids = ids.filter(categories.values_of(ids).is_valid())
    log = replace(log_of(matrix, ""), announced=tuple(ids.to_pylist()), categories=categories.table)
    longer = log.with_announced()
    return replace(matrix, events=log) if longer is log else remade(longer)


def _named_by(rule: str, side: SideFile) -> pa.Array:
    if rule == "min_offers":
        return as_text(side.ids.filter(side.values.to_numpy(False) > 0))
    return as_text(side.ids)
