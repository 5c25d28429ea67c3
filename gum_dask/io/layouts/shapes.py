"""Guess whether a table is long or wide. The guess is silent only where names or content leave one reading."""

from collections.abc import Iterator
from contextlib import contextmanager

from gum_dask.errors import InputError
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.tables import words

# A table of more columns than this is long only if its names or its text say so.
MAX_UNNAMED_LONG_COLUMNS = 6


def guess_layout(columns: Columns) -> str:
    options = columns.options
    if options.layout:
        return options.layout
    if options.given.keys() & {"item_column", "value_column", "date_column", "price_column", "item_separator"}:
        return "long"
    if _has_long_names(columns):
        return "long"
    if _holds_ticks(columns):
        raise InputError(
            f"The columns of {columns.table.shown} hold ticks, such as a name or nothing, or yes or no. To count each "
            "tick as 1, give --layout ticks. If each row is a user and an item, give --layout long."
        )
    layout, is_sure = _by_content(columns)
    if not is_sure:
        readings = {"long": "a user and an item on each row", "wide": "a user on each row and an item in each column"}
        other = "wide" if layout == "long" else "long"
        columns.warn(
            f"It was read as {readings[layout]}; --layout {layout} confirms that. "
            f"If it has {readings[other]}, give --layout {other}."
        )
    return layout


def _has_long_names(columns: Columns) -> bool:
    data, given_user = columns.data, columns.given("user")
    users = [at for tier in columns.by_name("user", data) for at in tier]
    usual, likely, weak = ([at for at in tier if at != given_user] for tier in columns.by_name("item", data))
    has_value = bool(columns.named(words.VALUE_NAMES, data))
    numeric = [at for at in data if columns.kind(at) in NUMERIC and at not in (*users, *weak)]
    # A survey has a row for each user and several scores, and may well ask for a location.
    is_survey = len(numeric) > 1 and not has_value and not columns.repeats([*users, *data][0])
    items = usual or likely
    if not items and not is_survey:
        items = weak
    if not items:
        return False
    # A survey may ask about movies, and for people's weight.
    if items[0] in columns.scales() and not any(at is not None and columns.repeats(at) for at in (*users, given_user)):
        return False
    # A wide table's items may be called "book" and "game". Then no user comes twice.
    has_user = (users or given_user is not None) and (len(usual + weak) < 3 or columns.repeats(data[0]))
    # A model's features may have such names too, but their attributions are fractions.
    return bool(has_user or has_value) and (not columns.has_fractions(items[0]) or bool(users and has_value))


def _tick_columns(columns: Columns) -> list[int]:
    return [at for at in columns.data if columns.kind(at) == "text" and columns.is_ticks(at)]


@contextmanager
def naming_the_layout_of_ticks(columns: Columns) -> Iterator[None]:
    """A survey's ticks may be few among its other questions. Then they show only once another reading has failed."""
    try:
        yield
    except InputError as error:
        is_guess = columns.options.layout is None and not _has_long_names(columns)
        if not is_guess or columns.table.names is None or len(ticks := _tick_columns(columns)) < 2:
            raise
        raise InputError(
            f"{error.args[0]} If this is a survey, in which {columns.table.label(ticks[0])} and others hold ticks, "
            "give --layout ticks."
        ) from None


def _holds_ticks(columns: Columns) -> bool:
    return columns.table.names is not None and len(_tick_columns(columns)) >= max(2, len(columns.data) / 2)


def _by_content(columns: Columns) -> tuple[str, bool]:
    """The likelier layout, and whether the other can be ruled out."""
    if len(columns.data) < 2 or (
        columns.labels and columns.kind(columns.labels[0]) == "text" and not columns.repeats(columns.labels[0])
    ):
        return "wide", True
    (first, second, *others), has_header = columns.data, columns.table.names is not None
    width, has_users_again = len(columns.data), columns.repeats(first)
    if columns.kind(second) in ("text", "date", "time") and (
        has_users_again or (width <= 4 and columns.kind(first) != "fraction")
    ):
        return "long", True
    if "fraction" in (columns.kind(first), columns.kind(second)):
        # pandas writes ids as 17.0 once their column has had a gap.
        return "wide", width > MAX_UNNAMED_LONG_COLUMNS or not has_users_again or columns.has_fractions(second)
    if width > MAX_UNNAMED_LONG_COLUMNS:
        return "wide", True
    if (
        columns.named(words.VALUE_NAMES, columns.data)
        or any(map(columns.is_date, others))
        or _has_distinct_pairs(columns)
    ):
        return "long", True
    if not has_header:
        return ("long" if width <= 3 else "wide"), width > 3 and columns.kind(first) == "text"
    is_keyed = columns.kind(first) == "text" or columns.is_identifier(first)
    if is_keyed and has_users_again and width <= 3:
        return "long", False
    return "wide", width > 3 and (is_keyed or bool(columns.labels)) and not has_users_again


def _has_distinct_pairs(columns: Columns) -> bool:
    """Whether users come again but hardly any pair does, over more rows than chance would allow in a wide table."""
    first, table = columns.data[0], columns.table
    pairs = list(zip(*(map(str, table.sample[at].to_pylist()) for at in columns.data[:2]), strict=True))
    enough = len(pairs) >= 50 or columns.is_identifier(first) or columns.kind(first) == "text"
    return enough and len({user for user, _ in pairs}) <= 0.9 * len(pairs) and len(set(pairs)) >= 0.95 * len(pairs)
