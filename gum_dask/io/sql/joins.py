"""The query for a shop whose customers are in one table, and whose products are in another."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from gum_dask.io.sql.sessions import quoted
from gum_dask.io.tables import words


def joining_query(tables: Mapping[str, Sequence[str]], sql_names: Mapping[str, str]) -> str | None:
    """`tables` has each one's columns. None where one table has both a user and an item, or no two can be joined."""
    users, items = (
        {name: _id_among(own, usual) for name, own in tables.items()} for usual in (words.USER_NAMES, words.ITEM_NAMES)
    )
    if any(users[name] and items[name] for name in tables):
        return None
    for orders, lines in permutations(tables, 2):
        user, item = users[orders], items[lines]
        if user and item and (keys := _keys(orders, tables[orders], tables[lines])):
            cells = [f"o.{quoted(user)}", f"l.{quoted(item)}"]
            cells += [f"o.{quoted(name)}" for name in tables[orders] if words.is_date_name(name)][:1]
            cells += [f"l.{quoted(name)}" for name in tables[lines] if words.is_count_name(name)][:1]
            join = f"{sql_names[orders]} o join {sql_names[lines]} l on o.{quoted(keys[0])} = l.{quoted(keys[1])}"
            return f"select {', '.join(cells)} from {join}"
    return None


def _id_among(columns: Iterable[str], usual: frozenset[str]) -> str | None:
    """`product_id` comes before `product_name`."""
    found = [name for name in columns if words.plain_name(name) in usual]
    return min(found, key=lambda name: not words.ends_like_an_id(name), default=None)


def _keys(orders: str, of_orders: Sequence[str], of_lines: Sequence[str]) -> tuple[str, str] | None:
    """The order's number in both: under one name, or as `id` in the table that it is named after."""
    if (key := _id_among(of_lines, words.BASKET_NAMES)) is None:
        return None
    plain, own = words.plain_name(key), {words.plain_name(name): name for name in of_orders}
    is_named_after = plain.removesuffix("id") in words.plain_name(orders)
    found = own.get(plain) or (own.get("id") if is_named_after else None)
    return (found, key) if found else None
