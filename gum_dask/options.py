"""Every option of every command, declared once. Only the standard library is used, so that `--help` stays fast."""

import codecs
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

from gum_dask.clock import Clock
from gum_dask.declaring import Options, option
from gum_dask.errors import InputError, fraction, number, one_of, whole_number
from gum_dask.spelling import flag

Column = str | int  # a name, or a position from 1
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
TRANSFORMS = ("negate", "abs", "binary", "log1p", "positive", "share", "center:C", "cap:C", "cap:p99")
_RULES = ("pin_items", "categories")
GROUP_SIZES = ("min_group_size", "max_group_size")
OFFER_LIMITS = ("max_offers", "min_offers")
_JOINT_RULES = (*OFFER_LIMITS, "require_items", "forbid_pairs")
# Under these, not every user can have the list that is best for them.
TYING_RULES = (*GROUP_SIZES, "max_users", *_JOINT_RULES)
_LOCAL_SEARCH = (
    "restarts",
    "init",
    "threshold",
    "time_limit",
    "previous",
    "factors",
    *_RULES,
    *GROUP_SIZES,
    *_JOINT_RULES,
)
# The options that only some methods take. "factors" stands for that kind of input.
METHOD_OPTIONS: dict[str, tuple[str, ...]] = {
    "search": _LOCAL_SEARCH,
    "kmax": _LOCAL_SEARCH,
    "greedy": ("time_limit", *_RULES),
    "lazy-greedy": (),
    "stochastic-greedy": ("restarts", "epsilon"),
    "optimal": (),
    "top-l": ("factors", *_RULES),
    "random": ("restarts", "factors", *_RULES),
    "smart": ("factors", *_RULES),
    "coclust": ("restarts",),
    "kcpgc": ("restarts",),
}
# Each model's settings, with their defaults.
MODELS: dict[str, dict[str, float]] = {
    "als": {"iterations": 15, "regularization": 0.01, "alpha": 1.0},
    "distributed-als": {"iterations": 15, "regularization": 0.01, "alpha": 1.0},
    "bpr": {"iterations": 100, "regularization": 0.01, "learning_rate": 0.01},
    "nmf": {"iterations": 200},
}
_FOR_FACTORS = ("item_factors", "id_column", "features_column", "method", "precision", "metric")
WAYS = ("bestsellers", "kmeans", "history", "forecast", "personal")
ITEM_LISTS = ("only_items", "exclude_items")

_positive, _not_negative = partial(number, above=0), partial(number, least=0)
_group_count, _up_to_one = partial(whole_number, most=10_000), partial(fraction, allows_one=True)


def _column(name: str, value: Any) -> Column:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InputError(f"{name} is {value!r}, but it must be a column's name, or its position from 1.")
    return value if isinstance(value, str) else int(value)


def _columns(name: str, value: Any) -> tuple[Column, ...]:
    return tuple(_column(name, one) for one in (value if isinstance(value, list | tuple | set) else [value]))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} is {value!r}, but it must be text that is not empty.")
    return value


def _separator(name: str, value: Any) -> str:
    separator = (SEPARATOR_NAMES | {"\\t": "\t"}).get(str(value).lower(), value)
    if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n\0'):
        raise InputError(f"{name} is {value!r}. Give text such as ';' or '::', or the word tab or space.")
    return separator


def _encoding(_: str, value: Any) -> str:
    try:
        "".encode(value)  # unlike a look-up, this refuses codecs that are not for text
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise InputError(f"Unknown encoding {value!r}. Common ones are utf-8, cp1252, latin-1 and utf-16.") from None


def _transform(name: str, chain: Any) -> str:
    """The steps in lower case, between commas."""
    steps = [
        str(step).strip().lower() for step in (chain if isinstance(chain, list | tuple) else str(chain).split(","))
    ]
    for step in steps:
        kind, _, argument = step.partition(":")
        is_percentile = kind == "cap" and argument.startswith("p")
        if is_percentile:
            argument = argument.removeprefix("p")
        if kind not in ("center", "cap"):
            one_of(name, step, TRANSFORMS)
        elif not _is_finite(argument) or (is_percentile and not 0 <= float(argument) <= 100):
            raise InputError(
                f"The transform {step!r} needs a number, as in center:3, cap:100 or, for a percentile, cap:p99."
            )
    return ",".join(steps)


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _period(name: str, value: Any) -> int:
    """In days."""
    found = re.fullmatch(r"\s*(\d{1,5})\s*(d|days?|w|weeks?)\s*", str(value).lower())
    if not found or not int(found[1]):
        raise InputError(f"{name} is {value!r}, but a period is a number of days or weeks, such as 28d or 4w.")
    return int(found[1]) * (7 if found[2][0] == "w" else 1)


def _lead_time(name: str, value: Any) -> int:
    return 0 if re.fullmatch(r"0\s*[dw]?", str(value)) else _period(name, value)


def split_condition(text: str) -> tuple[str, str, str]:
    """The column, the sign and what follows it. Quotes around the first or the last are taken off."""
    found = re.fullmatch(
        r"""\s*("[^"]+"|'[^']+'|[^=<>~]+?)\s*(!=|<=|>=|!~|==|[=<>~])(?![=<>])(.*)""", text[:1000], re.S
    )
    if not found or len(text) > 1000:
        raise InputError(
            f"--where is {text[:100]!r}, but a condition is a column, a sign and a value, as in Quantity>0, "
            "and at most 1,000 characters long. The signs are = != < <= > >= ~ !~."
        )
    column, operand = (re.sub(r"""^(["'])(.*)\1$""", r"\2", found[part].strip()) for part in (1, 3))
    return column, found[2].replace("==", "="), operand


def _conditions(_: str, value: Any) -> tuple[str, ...]:
    conditions = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
    for text in conditions:
        split_condition(text)
    return conditions


def _ways(name: str, value: Any) -> list[Any]:
    """Names and functions. `models/registry.py` knows which names there are."""
    if isinstance(value, str):
        return _names(name, value)
    given = list(value) if isinstance(value, Iterable) else [value]
    if not given:
        raise InputError(f"{name} is empty. Name at least one, or leave it out.")
    return [way if callable(way) else str(way).strip().lower() for way in given]


def _control_share(name: str, value: Any) -> float | None:
    """0 lifts the control of a saved plan."""
    return None if number(name, value) == 0 else fraction(name, value)


def _count_or_share(name: str, value: Any) -> int | float:
    if (amount := number(name, value, above=0)) >= 1 and not amount.is_integer():
        raise InputError(f"{name} is {value!r}, but it must be a share below 1, or a whole number.")
    return amount if amount < 1 else int(amount)


def _offer_limit(name: str, value: Any) -> Any:
    """A table is read later. A least of 0 lifts that of a saved plan."""
    if not isinstance(value, Real):
        return value
    return None if value == 0 and name == "--min-offers" else _count_or_share(name, value)


def _typed_number_or_file(text: str) -> str | int | float:
    if not _is_finite(text):
        return text
    return int(text) if text.strip().isdecimal() else float(text)


def _group_counts(name: str, value: Any) -> list[int]:
    counts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if isinstance(value, str):
        spans = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in value.split(",")]
        ends = [(int(span[1]), _group_count(name, int(span[2] or span[1]))) for span in spans if span]
        valid = len(ends) == len(spans) and all(first <= last for first, last in ends)
        counts = [k for first, last in ends for k in range(first, last + 1)] if valid else []
    if not counts:
        raise InputError(f"{name} is {value!r}, but it must be a number, a range like 1-10 or a list like 2,4,8.")
    return sorted({_group_count(name, k) for k in counts})


def _names(name: str, value: Any) -> list[str]:
    given = value.split(",") if isinstance(value, str) else value
    if not (names := list(dict.fromkeys(str(one).strip().lower() for one in given))):
        raise InputError(f"{name} is empty. Name at least one, or leave it out.")
    return names


def _start(name: str, value: Any) -> str | list[list[Any]]:
    if isinstance(value, str):
        return one_of(name, value, ("random", "smart"))
    is_nested = isinstance(value, Iterable) and all(isinstance(ids, Iterable) for ids in list(value))
    if not is_nested or not len(value):
        raise InputError(f'{name} is {value!r}, but it must be "random", "smart" or a list of lists of item ids.')
    return [[ids] if isinstance(ids, str) else list(ids) for ids in value]


def _typed_ids(text: str) -> list[str]:
    if not (ids := [item.strip() for item in text.split(",") if item.strip()]):
        raise InputError(f"{text!r} is a list with no item in it. Give item ids between commas.")
    return ids


def _typed_ids_or_file(text: str) -> str | list[str]:
    # Path.is_file would raise on a list that is too long for a file's name.
    is_file = os.path.isfile(text) or os.path.isfile(text.partition("#")[0])  # noqa: PTH113
    return text if is_file or "://" in text else _typed_ids(text)


def _typed_start(text: str) -> str | list[list[str]]:
    return text if text in ("random", "smart") else [_typed_ids(itemset) for itemset in text.split(";")]


_optional = partial(option, default=None)
_switch = partial(option, default=False)
_count = partial(_optional, metavar="N", check=whole_number)
_seed = partial(option, "The same seed gives the same result.", "N", default=0, check=partial(whole_number, least=0))
_a_column = partial(_optional, metavar="COLUMN", check=_column, accepts="str or int")
_some_columns = partial(_a_column, default=(), check=_columns, several=True, accepts="str, int or list")
_days = partial(_optional, metavar="PERIOD", check=_period, accepts="str")
_date = partial(_optional, metavar="DATE", accepts="str, date or Unix time")
_id_list = partial(_optional, metavar="FILE", file=True, accepts="list or path")
_table = partial(_optional, metavar="FILE", file=True, accepts="dict, Series, table or path")
_events = partial(_table, metavar="INPUT", accepts="matrix, table or path")
_pairs = partial(
    _table, metavar="INPUT", several=True, accepts="matrix, table, Summary, Recommendations, path, or a list of these"
)
_offers = partial(
    _table,
    metavar="N|SHARE|FILE",
    check=_offer_limit,
    from_text=_typed_number_or_file,
    or_number=True,
    accepts="number, dict, Series, table or path",
)


def _require_beside(options: Options, table: str, names: list[str]) -> None:
    for name in names:
        if name in options.given and table not in options.given:
            raise InputError(f"{flag(name)} is about {flag(table)}, which is not given.")


class OutputOptions(Options):
    out_format: str = option(
        "The format of the per-user files.", "NAME", default="parquet", choices=("parquet", "csv", "jsonl")
    )
    out_layout: str = option(
        "wide gives each user one row with item_1, item_2 and so on; lists gives them one with a list of items.",
        "NAME",
        default="long",
        choices=("long", "wide", "lists"),
    )
    out_table: str | None = _optional(
        "Also replace this table of a database with the per-user rows.", "NAME", check=_text
    )
    out_database: Any = _optional(
        "Where that table is: a postgresql:// URL, or a SQLite or DuckDB file.",
        "DATABASE",
        shown_default="the input's",
        accepts="URL, path or ADBC connection",
    )

    def check_together(self) -> None:
        super().check_together()
        _require_beside(self, "out_table", ["out_database"])

    @property
    def of_files(self) -> dict[str, Any]:
        """Those given that decide what the folder holds."""
        return {name: value for name, value in self.given.items() if name in ("out_format", "out_layout")}


class DatabaseOptions(Options):
    table: str | None = _optional("The table to read, in a database that has several.", "NAME", check=_text)
    query: str | None = _optional("A SELECT statement to read, in place of a table.", "SQL", check=_text)


class ItemOptions(Options):
    user_ids: Any = _id_list("Ids for the users of an input that has none, in its order.")
    item_ids: Any = _id_list("Ids for the items of an input that has none, in its order.")
    only_items: Any = _id_list("Use only these items.")
    exclude_items: Any = _id_list("Leave these items out.")


class ParseOptions(Options):
    """How to read a table. None leaves a choice to the guess."""

    layout: str | None = _optional(
        "What a line holds.", "NAME", choices=("long", "wide", "ticks", "baskets", "adjacency", "netflix")
    )
    user_column: Column | None = _a_column("The users' column: a name, or a position from 1.")
    item_column: Column | None = _a_column("The items' column.")
    value_column: Column | None = _a_column("The values' column. Without one, each row counts 1.")
    price_column: Column | None = _a_column("Multiply each value by this column, and add up a repeated pair.")
    date_column: Column | None = _a_column("The dates' column.")
    drop_column: tuple[Column, ...] = _some_columns("Columns to ignore.")
    header: bool | None = _optional("Whether the first row names the columns.")
    separator: str | None = _optional("What stands between cells, such as ';', tab or space.", "TEXT", check=_separator)
    item_separator: str | None = _optional("What stands between several items in one cell.", "TEXT", check=_separator)
    decimal: str | None = _optional("The decimal mark.", "MARK", choices=(".", ","))
    date_order: str | None = _optional("How to read 01/02/2024.", "ORDER", choices=("day-first", "month-first"))
    encoding: str | None = _optional("The text's encoding, where it is not UTF-8.", "NAME", check=_encoding)
    missing_marker: str | None = _optional(
        "A value that means missing, such as 99.", "VALUE", check=lambda _, it: str(it).strip(), accepts="str or float"
    )
    skip_bad_lines: bool = _switch("Skip and count damaged lines.")
    skip_missing_ids: bool = _switch("Skip and count the rows whose id is empty or a word for missing, such as NULL.")
    where: tuple[str, ...] = option(
        "Keep the rows that meet a condition, such as 'Quantity>0'. The signs are = != < <= > >= ~ !~.",
        "CONDITION",
        default=(),
        check=_conditions,
        several=True,
        accepts="str or list",
    )


class DateOptions(Options):
    since: Any = _date("Keep the rows from this date or time on.")
    until: Any = _date("Keep the rows before this date or time.")
    half_life: int | None = _days("Halve a row's value with each such period of age, such as 28d.")


class ReadOptions(ItemOptions, DateOptions, ParseOptions, DatabaseOptions):
    transpose: bool = _switch("Swap users and items.")
    duplicates: str | None = _optional(
        "How to combine a repeated pair.", "RULE", choices=("sum", "mean", "max", "last")
    )
    side_encoding: str | None = _optional(
        "The encoding of names, weights and lists, where it differs from the input's.", "NAME", check=_encoding
    )
    merge_items: Any = _table("For each item, the id to use in its place, such as its style or its brand.")
    merge_column: Column | None = _a_column("The column of those ids, in a table that has several.")
    min_item_users: int | None = _count("Keep the items that at least this many users have.")
    top_items: int | None = _count("Keep this many items: those with the most stored values.")
    transform: str | None = _optional(
        "Change the stored values, by steps between commas.", "STEPS", check=_transform, choices=TRANSFORMS
    )
    # Not options: what the command needs of the input.
    guesses_values: bool = True  # false where only the presence of a pair matters
    counts_events: bool = False  # true where values matter only for their sign, so that a doubt about them is no error
    keeps_dates: bool = True  # whether to keep the events, if the dates can be read
    is_for_store: bool = False  # where dates that are not kept now cannot be had later
    dates_for: str | None = None  # the feature that cannot do without dates
    saved_form: Mapping[str, Any] | None = None  # how a saved plan read its table, for `io/layouts/saved_form.py`
    kept_items: tuple[str, ...] = ()  # ids that top_items and min_item_users must not drop
    is_borrowed: bool = False  # whether they were given for another input, and so need not fit this one

    @property
    def needs_dates(self) -> str | None:
        """What needs them, as a message names it."""
        return self.dates_for or next((flag(name) for name in DateOptions.declared if name in self.given), None)

    def with_encoding_for_side_files(self) -> Self:
        """For an input that is read already, `encoding` can only mean its side files."""
        given = {"side_encoding" if name == "encoding" else name: value for name, value in self.given.items()}
        return replace(self, side_encoding=self.side_encoding or self.encoding, given=given)

    def without_column(self, column: Column, conditions_too: bool) -> Self:
        """Without the options, and perhaps the conditions, that name this column."""
        roles = [name for name in self.given if name.endswith("_column") and getattr(self, name) == column]
        lists: dict[str, tuple[Column, ...]] = {"drop_column": tuple(one for one in self.drop_column if one != column)}
        if conditions_too:
            lists["where"] = tuple(text for text in self.where if split_condition(text)[0] != column)
        shorter = {name: left for name, left in lists.items() if left != getattr(self, name)}
        emptied = [name for name, left in shorter.items() if not left]
        return self.changed(**shorter).without([*roles, *emptied])

    def for_events(self, feature: str) -> Self:
        return replace(self, counts_events=True, dates_for=feature)

    @property
    def column_names(self) -> set[str]:
        """The columns that were given by name. A header must hold them."""
        given = [
            self.user_column,
            self.item_column,
            self.value_column,
            self.price_column,
            self.date_column,
            *self.drop_column,
        ]
        given += [split_condition(text)[0] for text in self.where]
        return {column for column in given if isinstance(column, str) and not column.isdigit()}

    @property
    def marker_number(self) -> float | None:
        """The missing marker as a number, so that 99 matches 99.00."""
        try:
            return None if self.missing_marker is None else float(self.missing_marker.replace(",", "."))
        except ValueError:
            return None

    def refuse(self, names: Collection[str], source: str) -> None:
        """Raise where one of the options `names` is set, since it would be ignored for this source."""
        for name, declared in self.declared.items():
            if name in names and getattr(self, name) != declared.default:
                raise InputError(f"{flag(name)} does not apply to {source}. Leave it out.")

    def allow_only(self, names: Collection[str], source: str) -> None:
        """Like `refuse`, for all other options that say how to read a table."""
        self.refuse({*ParseOptions.declared, *DateOptions.declared} - set(names), source)


class UserWeights(Options):
    user_weights: Any = _table("How many times each user counts, by id. Users who are not named count once.")


class ItemWeights(Options):
    item_weights: Any = _table("A factor on each item's values, such as its margin, by id.")
    weight_column: Column | None = _a_column("The column of the item weights, in a table that has several.")
    missing_weight: float | None = _optional(
        "The weight of an item that has none.", "X", shown_default="1, with a warning", check=_not_negative
    )

    def check_together(self) -> None:
        super().check_together()
        _require_beside(self, "item_weights", ["weight_column", "missing_weight"])


class NewItems(Options):
    new_items: bool = _switch("Count only the items for which the user has no earlier event.", negatable=True)


class LeadTime(Options):
    lead_time: int | None = _days(
        "The period starts this long after the last event that may be used, such as 14d for printing.", check=_lead_time
    )


class ForecastOptions(LeadTime, NewItems):
    forecast: int | None = _days("Plan for the next period, such as 28d: a value is the chance of an event in it.")

    def check_together(self) -> None:
        super().check_together()
        if self.new_items and self.forecast is None:
            raise InputError("--new-items needs a period to plan for. Add --forecast '28d', or leave it out.")
        if self.lead_time and self.forecast is None:
            raise InputError("--lead-time needs a period to plan for. Add --forecast '28d', or leave it out.")


class OwnBacktest(ForecastOptions):
    backtest: int | None = _count("With a forecast: also test this plan on the past, at so many cuts.")

    def check_together(self) -> None:
        super().check_together()
        if self.backtest is not None and self.forecast is None:
            raise InputError("--backtest needs a period to test. Add --forecast '28d', or leave it out.")


class TitleOptions(Options):
    names: Any = _table("Each item's title, by id, to show in the result.")
    name_column: Column | None = _a_column("The column of the titles, in a table that has several.")

    def check_together(self) -> None:
        super().check_together()
        _require_beside(self, "names", ["name_column"])


class CatalogueOptions(ItemWeights):
    categories: Any = _table("Each item's category, by id: for a cap, and for a forecast of new products.")
    max_per_category: int | None = _count("The most items of one category in a list.")
    category_column: Column | None = _a_column("The column of the categories, in a table that has several.")

    def check_together(self) -> None:
        super().check_together()
        _require_beside(self, "categories", ["category_column"])
        # With a forecast, categories have a use of their own: they give new products their chances.
        stand_alone = getattr(self, "forecast", None) or getattr(self, "period", None) or isinstance(self, RuleOptions)
        if (self.categories is None) != (self.max_per_category is None) and not (
            stand_alone and self.max_per_category is None
        ):
            raise InputError("--categories and --max-per-category go together: give both, or neither.")


class ListRules(CatalogueOptions):
    pin_items: Any = _id_list("Item ids that every list must hold.", metavar="A,B|FILE", from_text=_typed_ids_or_file)


class CostOptions(Options):
    cost_per_user: float | None = _optional(
        "The cost of one piece, in the unit of the item weights. It changes no list.", "X", check=_not_negative
    )


class AudienceOptions(Options):
    """The rules that both jobs and `assign` have."""

    only_users: Any = _id_list("Give a list to these users only. The others' events still teach the model.")
    exclude_users: Any = _id_list("Give these users no list. Their events still teach the model.")
    exclude_pairs: Any = _pairs(
        "User and item pairs, such as past orders or last month's mailing. They count 0 on a shared list, and are "
        "never on a personal one."
    )
    exclude_recent: int | None = _days("Exclude the pairs that had an event in this last period, such as 7d.")
    control: float | None = _optional(
        "Draw this share of the users to get nothing, so that evaluate can measure the effect.",
        "SHARE",
        check=_control_share,
    )
    max_users: float | None = _optional(
        "The budget: mail so many users, or this share of them. Those whose lists are worth most get one.",
        "N|SHARE",
        check=_count_or_share,
    )
    max_offers: Any = _offers("The stock: the most users who are sent an item, as a count, a share or a table by item.")
    min_offers: Any = _offers("The fewest users who are sent an item, as a count, a share or a table by item.")


class ForbiddenPairs(Options):
    forbid_pairs: Any = _pairs("User and item pairs that must not be sent: nobody gets a list that holds such an item.")


class RequiredItems(Options):
    require_items: Any = _id_list(
        "Item ids that must each be on at least one list.", metavar="A,B|FILE", from_text=_typed_ids_or_file
    )


class GroupSizeOptions(Options):
    min_group_size: int | None = _count("The fewest members of a group.", check=partial(whole_number, least=0))
    max_group_size: int | None = _count("The most members of a group.")

    def check_together(self) -> None:
        super().check_together()
        if (self.min_group_size or 0) > (self.max_group_size or math.inf):
            raise InputError(
                f"--min-group-size is {self.min_group_size:,}, which is above --max-group-size "
                f"{self.max_group_size:,}. Swap them."
            )


class PersonalRules(Options):
    """The rules that only a list for each user can obey."""

    exclude_self: bool = _switch("Never give a user the item that has their own id.")
    undirected: bool = _switch("An excluded pair holds in both directions, as in link prediction.")
    only_pairs: Any = _pairs("Rank each user on their own candidates only.")
    user_markets: Any = _table("Each user's market, by id. A user gets only the items of their market.")
    item_markets: Any = _table("Each item's markets, by id.")
    min_new_items: int | None = _count("At least so many items of each list are new to its user.")
    fallback: Any = _events("Events. Their most popular items go to the users of whom the model knows nothing.")

    def check_together(self) -> None:
        super().check_together()
        if self.undirected:
            _require_beside(self, "exclude_pairs", ["undirected"])
        if (self.user_markets is None) != (self.item_markets is None):
            raise InputError("--user-markets and --item-markets go together: give both, or neither.")


class NewUsers(Options):
    new_users: Any = _events("Events. Their users whom the model lacks are folded in, and listed last.")


class SharedRules(RequiredItems, ForbiddenPairs, GroupSizeOptions, AudienceOptions, UserWeights, ListRules):
    """All the rules of lists that groups share."""


class RuleOptions(NewUsers, PersonalRules, SharedRules, TitleOptions, ItemOptions, NewItems):
    """Every rule of either job, as `api/matching.py` matches them."""

    @classmethod
    def within(cls, options: Options) -> Self:
        """The rules that a command's options have. The others are unset."""
        names = cls.declared.keys() & options.declared.keys()
        given = {name: value for name, value in options.given.items() if name in names}
        return cls(given=given, **{name: getattr(options, name) for name in names})


class EffortOptions(Options):
    items_per_group: int = _count("How many items each list holds.", metavar="L", default=3, short="-l")
    seed: int = _seed()
    restarts: int = _count(
        "How many runs to make. The best is kept.",
        default=1,
        shown_default="50 for search and kmax",
        check=partial(whole_number, most=100_000),
    )
    threshold: float = option("Stop k-max once an iteration gains no more.", "X", default=0.0, check=_not_negative)
    time_limit: float | None = _optional("Seconds after which to return the best so far.", "SECONDS", check=_positive)


class SearchOptions(EffortOptions):
    """What a summary method gets. By then, `init` holds column positions and the clock is running."""

    n_groups: int = _count("How many lists to choose.", metavar="K", default=5, short="-k", check=_group_count)
    method: str = option("How to choose the lists.", "NAME", default="search", choices=METHOD_OPTIONS)
    init: Any = option(
        "The first start: random, smart, or lists of item ids, typed as 'a,b;c,d'. Further restarts are random.",
        "START",
        default="random",
        check=_start,
        from_text=_typed_start,
        accepts="str or list of lists",
    )
    epsilon: float = option("The ε of stochastic-greedy. Less is slower and better.", "X", default=0.5, check=fraction)
    clock: Clock = field(default_factory=Clock)

    def started(self) -> Self:
        """With the method's default restarts, and the time limit counting from now."""
        many = self.method == "search" or (self.method == "kmax" and self.init == "random")
        restarts = 50 if many and "restarts" not in self.given else self.restarts
        return replace(self, restarts=restarts, clock=Clock(self.time_limit))


class ProblemOptions(UserWeights, ListRules, TitleOptions, ForecastOptions):
    holdout: float | None = _optional("Fit without this share of the users, and test on them.", "SHARE", check=fraction)

    def check_together(self) -> None:
        super().check_together()
        if self.forecast is not None and self.holdout is not None:
            raise InputError("--holdout cannot test a forecast, since it holds out users and not days. Use backtest.")


class CampaignOptions(ForbiddenPairs, GroupSizeOptions, AudienceOptions):
    user_attributes: Any = _table("A table by user id, such as country and age. The report says who is in each group.")


class PreviousSummary(Options):
    previous: Any = _table(
        "Refine this summary under its plan, and keep its group numbers. Options that you give override the plan's.",
        metavar="DIR",
        accepts="Summary or path",
    )

    def check_together(self) -> None:
        """With `previous`, its plan may hold what the options lack, so they are checked once it is read."""
        if self.previous is None:
            self.check_with_plan()
        elif clash := sorted(self.given.keys() & {"init", "restarts"}):
            raise InputError(f"--previous refines that one summary only, so {flag(clash[0])} cannot be set beside it.")

    def check_with_plan(self) -> None:
        super().check_together()


class SummarizeOptions(
    PreviousSummary, CostOptions, RequiredItems, CampaignOptions, ProblemOptions, OwnBacktest, SearchOptions
):
    certify: bool = _switch("Prove how close to the optimum the result is.")

    def check_together(self) -> None:
        self.refuse_unhonoured(self.given)
        super().check_together()
        if self.holdout is not None and (limits := sorted(self.given.keys() & set(TYING_RULES))):
            raise InputError(f"--holdout lets each user pick a list, which {flag(limits[0])} forbids. Leave one out.")

    def refuse_factors(self) -> None:
        if self.certify:
            raise InputError("--certify needs stored values, but the input is a model's factors. Leave it out.")
        self.refuse_unhonoured(["factors"])

    def refuse_unhonoured(self, names: Iterable[str]) -> None:
        for name in names:
            able = [method for method, honoured in METHOD_OPTIONS.items() if name in honoured]
            if able and self.method not in able and not (name == "time_limit" and self.certify):
                what = "take a model's factors in place of a matrix" if name == "factors" else f"honour {flag(name)}"
                raise InputError(f"The method {self.method} cannot {what}. These can: {', '.join(able)}.")


class CompareOptions(ProblemOptions, EffortOptions):
    n_groups: Any = option(
        "The numbers of lists to try, such as 2-6 or 2,4,8.",
        "KS",
        default="1-10",
        check=_group_counts,
        short="-k",
        accepts="int, list or str",
    )
    methods: Any = option(
        "Any methods of summarize; kmm and kma, the best and the mean k-max run; kms, k-max from the smart start; "
        "and stochastic-greedy:0.9, with its ε.",
        "A,B",
        default="search,kmm,top-l",
        check=_names,
        accepts="list or str",
    )


class FactorSearchOptions(Options):
    precision: float | None = _optional(
        "The least mean share of the true lists to find.", "SHARE", shown_default="1; cantor 0.99", check=_up_to_one
    )
    metric: str = option(
        "How a user's and an item's factors are scored.", "NAME", default="dot", choices=("dot", "cosine")
    )


class BacktestOptions(
    PreviousSummary, FactorSearchOptions, PersonalRules, SharedRules, LeadTime, NewItems, SearchOptions
):
    period: int = _days("The length of a period, such as 28d or 4w.", default=28, shown_default="28d")
    n_groups: Any = option(
        "The number of lists, or several such as 2-8.",
        "KS",
        default=5,
        check=_group_counts,
        short="-k",
        accepts="int, list or str",
    )
    cuts: int = _count("How many periods to test, up to the end of the log.", default=3)
    ways: Any = _optional(
        "The ways of choosing lists to compare. The models als, bpr and nmf are ways too, with a rank and settings as "
        "in als:64:regularization=10. In Python, so is a function from earlier events to a table of scores.",
        "A,B",
        shown_default=",".join(WAYS),
        check=_ways,
        accepts="str, function or list",
    )
    seed: int = _seed(check=partial(whole_number, least=0, most=2**32 - 1))


class EvaluateOptions(CostOptions, ItemWeights, NewItems):
    since: Any = _date("The start of the period to score.", shown_default="where the result's data ended")
    until: Any = _date("Its end.", shown_default="the end of the result's forecast, or of the log")


class AssignOptions(CampaignOptions, UserWeights):
    keep_groups: bool = _switch("Score the saved members in their saved groups, so that nobody chooses with hindsight.")

    def check_together(self) -> None:
        super().check_together()
        if self.keep_groups and (clash := sorted(self.given.keys() & {*TYING_RULES, "control", "exclude_recent"})):
            raise InputError(f"--keep-groups keeps the saved members, so {flag(clash[0])} cannot apply. Leave one out.")


class TrainOptions(Options):
    model: str = option(
        "als and bpr come from implicit, nmf from scikit-learn. distributed-als runs on the workers.",
        "NAME",
        default="als",
        choices=MODELS,
    )
    rank: int = _count("Factors for each user and item.", default=32, check=partial(whole_number, most=4096))
    iterations: int | None = _count("Passes over the data.", shown_default="either als 15, bpr 100, nmf 200")
    regularization: float | None = _optional("For als and bpr.", "X", shown_default="0.01", check=_not_negative)
    alpha: float | None = _optional(
        "For als: confidence is alpha × the value.", "X", shown_default="1", check=_positive
    )
    learning_rate: float | None = _optional("For bpr.", "X", shown_default="0.01", check=_positive)
    seed: int = _seed(check=partial(whole_number, least=0, most=2**32 - 1))

    @property
    def settings(self) -> dict[str, float]:
        return {
            name: getattr(self, name) if name in self.given else usual for name, usual in MODELS[self.model].items()
        }

    def check_together(self) -> None:
        if unused := sorted(self.given.keys() - {"model", "rank", "seed", *self.settings}):
            raise InputError(
                f"{flag(unused[0])} does not apply to {self.model}, which takes: {', '.join(self.settings)}."
            )


class CantorOptions(Options):
    cantor_groups: int = _count("CANTOR's number of affinity groups.", default=8)
    cantor_sample: int = _count("Users who form CANTOR's groups and representatives.", default=20_000)
    cantor_epsilon: float = option("Least cosine of a user to a representative.", "X", default=0.99, check=_up_to_one)
    cantor_iterations: int = _count("Rounds of finding representatives: T in the paper.", default=5)
    cantor_new_representatives: int = _count("Representatives added in each round: w in the paper.", default=16)
    cantor_depth: int | None = _count("Items in a representative's list.", shown_default="tuned to the precision")


class FactorOptions(ItemOptions):
    item_factors: Any = _table("The items' factors, where the users' are given apart.", accepts="array, table or path")
    id_column: tuple[Column, ...] = _some_columns("The ids in a table of embeddings. Name two if the sides differ.")
    features_column: tuple[Column, ...] = _some_columns("Its list column, or its column for each dimension.")


class RecommendOptions(
    CantorOptions,
    CostOptions,
    NewUsers,
    PersonalRules,
    AudienceOptions,
    TitleOptions,
    CatalogueOptions,
    FactorSearchOptions,
    FactorOptions,
    OwnBacktest,
):
    top: int = _count("How many items each list holds.", metavar="K", default=10)
    scores: bool = _switch("The input's values are the scores, as from your own model. A missing pair is never listed.")
    method: str = option(
        "auto is exact unless a precision is given. brute scores every pair. cantor is approximate.",
        "NAME",
        default="auto",
        choices=("auto", "cantor", "brute"),
    )
    previous: Any = _table(
        "Earlier lists, to measure the overlap with.",
        metavar="DIR",
        shown_default="those that the result replaces",
        accepts="Recommendations or path",
    )
    seed: int = _seed()

    @property
    def takes_factors(self) -> bool:
        return self.forecast is None and not self.scores

    def check_together(self) -> None:
        super().check_together()
        if self.scores and self.forecast is not None:
            raise InputError("--scores takes the input's values as they are, and --forecast makes its own. Give one.")
        if not self.takes_factors and (unused := [name for name in _FOR_FACTORS if self._is_set(name)]):
            kind = "--scores" if self.scores else "--forecast"
            raise InputError(f"{flag(unused[0])} is for a search among factors, and {kind} has none. Leave it out.")
        if (self.min_new_items or 0) > self.top:
            raise InputError(f"--min-new-items is {self.min_new_items}, but a list holds only {self.top}. Lower it.")
        if self.method != "cantor" and (stray := sorted(self.given.keys() & CantorOptions.declared.keys())):
            raise InputError(f"{flag(stray[0])} needs --method cantor, but the method is {self.method!r}.")
        if self.method == "brute" and (self.precision or 1) < 1:
            raise InputError("The method brute is always exact. Leave out --precision, or use --method auto.")
        if self.precision is not None and self.cantor_depth is not None:
            raise InputError("--precision tunes --cantor-depth, so set only one of the two.")

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return name in self.given and not (isinstance(value, str) and value == self.declared[name].default)
