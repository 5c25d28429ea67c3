"""Give each column its role. An option decides a role, and so does a usual name or being the only candidate.

Any other choice is the likeliest one, and comes with a warning that names the option.
"""

from collections import Counter

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import is_empty, quoted
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.layouts.order_logs import Roles, revenue_advice
from gum_dask.io.layouts.shapes import MAX_UNNAMED_LONG_COLUMNS
from gum_dask.io.tables import words
from gum_dask.io.tables.table import SAMPLE_ROWS, describe_columns
from gum_dask.matrix.dated import NO_DATE_COLUMN, SEVERAL_DATE_COLUMNS
from gum_dask.spelling import for_shell


def id_roles(columns: Columns) -> Roles:
    """The roles that options give in a long table, and the user and the item."""
    table, options = columns.table, columns.options
    given = {role: columns.given(role) for role in ("user", "item", "value", "price", "date")}
    roles = {role: at for role, at in given.items() if at is not None}
    if len(set(roles.values())) < len(roles) or not set(roles.values()) <= set(columns.kept):
        raise InputError(f"The column options give one column of {table.shown} two roles. Give each its own column.")
    if "item" not in roles and options.item_separator:
        holding = [
            at for at in _free(columns, roles) if any(options.item_separator in text for text in columns.texts(at))
        ]
        if len(holding) == 1:
            roles["item"] = holding[0]
    for role in ("user", "item"):
        usual, likely, _ = columns.by_name(role, _free(columns, roles))
        if role not in roles and (usual or len(likely) == 1):
            roles[role] = _one_id_column(columns, usual or likely, role)
    for role in ("user", "item"):
        if role not in roles and options.match_column:
            matched = options.match_column(columns, role, _free(columns, roles))
            roles |= {} if matched is None else {role: matched}
    if open_roles := [role for role in ("user", "item") if role not in roles]:
        _guess_ids(columns, roles, open_roles)
    _refuse_empty_ids(columns, roles)
    if options.item_column is None and not options.item_separator:
        mark = _list_mark(columns.texts(roles["item"]))
        if mark:
            columns.warn(
                f"Cells of {table.label(roles['item'])} seem to hold several items, and each was read as one. "
                f"Give --item-separator {for_shell(mark)}, or confirm with --item-column."
            )
    return roles


def _guess_ids(columns: Columns, roles: Roles, open_roles: list[str]) -> None:
    """By a name that may mean the role, or else the first columns that could hold ids."""
    table, free = columns.table, _free(columns, roles)
    spoken_for = columns.named(words.VALUE_NAMES | words.AMOUNT_NAMES, free)
    candidates = [at for at in free if at not in spoken_for and not columns.is_surely_date(at)]
    for role in open_roles:
        _, likely, weak = columns.by_name(role, _free(columns, roles))
        if likely or weak:
            roles[role] = (likely or weak)[0]
    is_by_name = all(role in roles for role in open_roles)
    for role in (role for role in open_roles if role not in roles):
        left = [at for at in candidates if at not in roles.values()]
        if not left:
            raise InputError(
                f"{table.shown} has no column for the {role}s: it has {describe_columns(table)}. "
                f"Name one with --{role}-column, or check --separator and --layout."
            )
        roles[role] = left[0]
    others = [
        at
        for at in candidates
        if at not in roles.values() and columns.kind(at) != "empty" and not columns.has_fractions(at)
    ]
    if table.names is None:  # the custom is user, item, value
        others = [at for at in others if not columns.holds_unix_times(at)]
        is_sure = len(others) <= 1 and all(columns.kind(at) in NUMERIC for at in others)
    else:
        is_sure = not others and (is_by_name or len(open_roles) == 1)
        is_sure &= not any(_seems_a_figure(columns, roles[role], candidates) for role in open_roles)
    if not is_sure:
        taken = " and ".join(f"the {role}s in {table.label(roles[role])}" for role in open_roles)
        flags = " and ".join(f"--{role}-column" for role in open_roles)
        warning = f"It was read with {taken}, which is a guess. Confirm or correct it with {flags}."
        if table.names is None and table.is_text:
            warning += " If each line is a basket of items, give --layout baskets."
        columns.warn(warning)


def _seems_a_figure(columns: Columns, at: int, candidates: list[int]) -> bool:
    """A log of amounts may have no items at all."""
    if columns.kind(at) not in NUMERIC or columns.is_identifier(at):
        return False
    name = columns.name(at)
    return words.is_value_name(name) or words.is_count_name(name) or any(map(columns.has_fractions, candidates))


def _refuse_empty_ids(columns: Columns, roles: Roles) -> None:
    """In a long log, the first rows may all be a guest's."""
    table = columns.table
    empty = [role for role in ("user", "item") if is_empty(table.sample[roles[role]]).all()]
    if not empty or (table.sampled_rows > SAMPLE_ROWS // 4 and columns.options.skip_missing_ids):
        return
    faults = " and ".join(f"{table.label(roles[role])}, taken for the {role}s, is empty" for role in empty)
    advice = f"Name another with {' and '.join(f'--{role}-column' for role in empty)}."
    if table.sampled_rows > SAMPLE_ROWS // 4:
        faults += f" in the first {table.sampled_rows:,} rows"
        advice += " If later rows have ids, give --skip-missing-ids."
    raise InputError(f"In {table.shown}, {faults}. {advice}")


def _one_id_column(columns: Columns, found: list[int], role: str) -> int:
    """Of `product_id` and `product_name`, the id. Of `artist_id` and `track_id`, neither."""
    names = {at: words.plain_name(columns.name(at)) for at in found}
    ids = [at for at in found if names[at].endswith("id")] or [at for at in found if not names[at].endswith("name")]
    ids = [at for at in ids if names[at].startswith(role)] or ids
    if len(ids) > 1:
        choices = " or ".join(map(columns.table.label, ids))
        raise InputError(f"In {columns.table.shown}, {choices} could hold the {role}s. Choose with --{role}-column.")
    return (ids or found)[0]


def _list_mark(cells: list[str]) -> str | None:
    """A mark between items, as in C;Go. Unlike the parts of a title, most such parts occur elsewhere too."""
    for mark in ";|,":
        split = [{part.strip() for part in cell.split(mark)} for cell in set(cells)]
        n_cells_with = Counter(part for parts in split for part in parts)
        recurs = [n_cells_with[part] > 1 for parts in split if len(parts) > 1 for part in parts]
        if sum(recurs) > 0.6 * len(recurs):
            return mark
    return None


def _free(columns: Columns, roles: Roles) -> list[int]:
    return [at for at in columns.data if at not in roles.values()]


def value_role(columns: Columns, roles: Roles) -> Roles:
    """The value of a long table, if it has one. Without one, each row counts 1."""
    table, options = columns.table, columns.options
    if "value" in roles or not options.guesses_values:
        return {}
    free = [at for at in _free(columns, roles) if not columns.is_date(at)]
    values, amounts = columns.named(words.VALUE_NAMES, free), columns.named(words.AMOUNT_NAMES, free)
    if len(values) == 1 and not amounts:
        return {"value": values[0]}
    aside = {*columns.labels, *table.partition}
    numeric = [at for at in free if columns.kind(at) in NUMERIC and not columns.is_identifier(at) and at not in aside]
    candidates = sorted({*values, *amounts, *numeric})
    counts = [at for at in candidates if words.is_count_name(columns.name(at))]
    if (
        options.counts_events and len(candidates) > 1
    ):  # a value then only shows returns, so an uncertain guess is no error
        at = (counts or values or amounts or candidates)[0]
        if len(counts) != 1:
            columns.warn(
                f"The values, by which returns are told, were taken from {table.label(at)}, though "
                f"{' or '.join(table.label(other) for other in candidates if other != at)} could hold them. "
                f"Confirm that with --value-column {columns.choice(at)}, or name another."
            )
        return {"value": at}
    if len(candidates) > 1:
        raise _several_values(columns, roles, candidates, counts)
    if candidates:
        at = candidates[0]
        if table.names is not None and not words.is_value_name(columns.name(at)):
            columns.warn(
                f"The values were taken from {table.label(at)}. Confirm that with --value-column "
                f"{columns.choice(at)}, or count the rows with --drop-column {columns.choice(at)}."
            )
        return {"value": at}
    for at in _free(columns, roles):
        if columns.may_be_measure(at) and not options.counts_events:
            columns.warn(
                f"Each row was counted as 1, though {table.label(at)} holds figures such as "
                f"{quoted(table.sample[at].drop_null()[0])}. Give --value-column {columns.choice(at)}, or "
                f"confirm with --drop-column {columns.choice(at)}."
            )
    return {}


def _several_values(columns: Columns, roles: Roles, candidates: list[int], counts: list[int]) -> InputError:
    table, advice = (
        columns.table,
        "Choose one with --value-column, or count the rows by leaving them out with --drop-column.",
    )
    if "price" not in roles and len(counts) == 1 and len(candidates) == 2:
        (money,) = set(candidates) - set(counts)
        advice += f" {revenue_advice(columns, roles['item'], counts[0], money)}"
    if not columns.repeats(roles["user"]):
        advice += " If each row is one user, with a column for each item, give --layout wide."
    return InputError(f"In {table.shown}, {' or '.join(map(table.label, candidates))} could be the value. {advice}")


def date_role(columns: Columns, roles: Roles) -> tuple[Roles, str | None]:
    """The date of a long table; or none, and why."""
    table, dates = (
        columns.table,
        [at for at in _free(columns, roles) if columns.is_date(at) and columns.kind(at) != "time"],
    )
    dates = [at for at in dates if not is_empty(table.sample[at]).all()]
    if "date" in roles or len(dates) == 1:
        return {"date": roles.get("date", *dates[:1])}, None
    count = f"{SEVERAL_DATE_COLUMNS} ({', '.join(map(table.label, dates))})" if dates else NO_DATE_COLUMN
    if needed_by := columns.options.needs_dates:
        raise InputError(f"{needed_by} needs dates, but {table.shown} has {count}. Give --date-column.")
    if dates and columns.options.duplicates == "last":
        columns.warn(f"It has {count}, so the last line of a pair was kept. For the latest date, give --date-column.")
    elif dates and columns.options.is_for_store:
        columns.warn(
            f"It has {count}, so the store has no dates, and no forecast can be made from it. Choose one, as with "
            f"--date-column {columns.choice(dates[0])}, or leave {columns.dropping(dates)}."
        )
    return {}, f"{table.shown} has {count}. Give --date-column when you read the log."


def wide_roles(columns: Columns) -> tuple[int | None, list[int]]:
    """The column of user ids, if there is one, and those of the items."""
    table, options, user = columns.table, columns.options, _wide_user(columns)
    items = [at for at in columns.data if at != user and at not in table.partition]
    if not items:
        raise InputError(
            f"{table.shown} has no column of values: it has {describe_columns(table)}. Check --separator and --layout."
        )
    if options.layout == "ticks":
        odd = [at for at in items if len(columns.tick_marks(at)) > 1 and not options.missing_marker]
        if odd:
            marks = " and ".join(map(repr, columns.tick_marks(odd[0])[:2]))
            columns.warn(
                f"In {table.label(odd[0])}, {marks} both count as a tick. "
                f"Name one that means no with --missing-marker, or leave {columns.dropping(odd)}."
            )
        if always := [at for at in items if _is_one_remark(columns, at, items)]:
            columns.warn(
                f"Every row has {columns.tick_marks(always[0])[0]!r} in {table.label(always[0])}, which counts as a "
                f"tick. If that is no answer, leave {columns.dropping(always)}."
            )
        return user, items
    if texts := [at for at in items if columns.kind(at) in ("text", "date", "time")]:
        raise InputError(
            f"{table.shown} has a column for each item, which is the layout wide, but {table.label(texts[0])} holds no "
            f"numbers. Leave {columns.dropping(texts)}. "
            "If each row is a user and an item, give --layout long. If any text is a tick, give --layout ticks."
        )
    if (scales := set(columns.scales())) and (
        others := [at for at in items if at not in scales and columns.kind(at) != "empty"]
    ):
        columns.warn(
            f"Most columns hold answers on a scale, but {table.label(others[0])} holds other figures, which count as "
            f"an item's too. If they are about the people, leave {columns.dropping(others)}."
        )
    if options.layout is None:
        candidates = items if len(items) <= MAX_UNNAMED_LONG_COLUMNS else columns.named(words.TIMESTAMP_NAMES, items)
        times = [at for at in candidates if columns.holds_unix_times(at)]
        if 0 < len(times) < len(items):
            raise InputError(
                f"In {table.shown}, {table.label(times[0])} seems to hold times. Leave it out with --drop-column, or "
                "give --layout wide if it is an item. If each row is a user and an item, give --layout long."
            )
        ids = [at for at in items if words.ends_like_an_id(columns.name(at))]
        if ids and (len(ids) < len(items) or user is None):
            columns.warn(
                "Ids seem to be read as values. "
                f"Leave {columns.dropping(ids)}, give --layout long, or confirm with --layout wide."
            )
    return user, items


def _is_one_remark(columns: Columns, at: int, items: list[int]) -> bool:
    """Whether every row has the same word, which is neither the column's name nor another column's tick."""
    if columns.is_ticks(at):
        return False
    marks = columns.tick_marks(at)
    if len(marks) != 1 or marks[0] == columns.name(at).lower():
        return False
    return not any(marks[0] in columns.tick_marks(other) for other in items if other != at)


def _wide_user(columns: Columns) -> int | None:
    given = columns.given("user")
    if given is not None or not (columns.labels or columns.data):
        return given
    if columns.labels:
        return columns.labels[0]
    first, is_ticks = columns.data[0], columns.options.layout == "ticks"
    if is_ticks and columns.is_ticks(first) and not columns.is_identifier(first):
        keys = [at for at in columns.named(words.USER_NAMES | words.ID_NAMES, columns.data) if not columns.repeats(at)]
        return keys[0] if keys else None
    if columns.kind(first) in ("text", "date") or (
        columns.is_key(first) and (is_ticks or columns.is_identifier(first))
    ):
        return first
    named = columns.named(words.USER_NAMES | words.ID_NAMES, columns.data)
    if keys := [at for at in named if columns.kind(at) in ("text", "empty") or columns.is_key(at)]:
        return keys[0]
    if columns.table.names is not None and columns.table.sampled_rows > 2 and columns.counts_up(first):
        columns.warn(
            f"The rising numbers of {columns.table.label(first)} were read as an item's values. "
            f"If they are ids, give --user-column {columns.choice(first)}."
        )
    return None
