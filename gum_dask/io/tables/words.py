"""What people call their columns, and how they write numbers, dates and missing values."""

import re
import unicodedata
from collections.abc import Set


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _names(nouns: str, others: str = "") -> frozenset[str]:
    endings = ("", "s", "id", "ids", "idx", "index", "key", "no", "nr", "number", "code", "name")
    spelt = [noun + ending for noun in nouns.split() for ending in endings]
    return frozenset([*spelt, *(f"id{noun}" for noun in nouns.split()), *others.split()])


_USER_NOUNS = (
    "user customer cust client member visitor shopper buyer reviewer subscriber account person household respondent "
    "listener reader viewer player student patient profile rater"
)
_ITEM_NOUNS = (
    "item product prod movie film book article artist song track album game video anime business place venue "
    "recipe joke stock course page post app show poi"
)
_PRODUCT_CODES = "iid sku isbn asin parentasin upc ean"
_ID_WORDS = _words("id ids key no nr num number code uuid guid hash email")
USER_NAMES, ITEM_NAMES = _names(_USER_NOUNS, "uid"), _names(_ITEM_NOUNS, _PRODUCT_CODES)
# These may mean the user or the item, where no column above is there.
BASKET_NAMES = _names("session basket order invoice transaction cart playlist source src row", "from")
OTHER_ITEM_NAMES = _names("target dst destination col column feature gene location", "to title")
ID_NAMES = frozenset({"id", "ids", "key", "index", "name", "sample", "sampleid", "barcode", "rowlabels"})
# A column of the first kind is the value beside unknown numeric columns. One of the second kind is only a candidate.
VALUE_NAMES = _words(
    "rating ratings bookrating userrating value values score stars overall weight weights count counts plays "
    "playcount listens relevance preference utility"
)
AMOUNT_NAMES = _words(
    "quantity qty price unitprice amount revenue spend sales total cost margin clicks views hours minutes seconds "
    "duration playtime watchtime units"
)
TITLE_NAMES = _words(
    "title name label description itemname itemtitle productname producttitle movietitle moviename booktitle "
    "artistname trackname displayname symbol"
)
CATEGORY_NAMES = _words("category categories genre genres department aisle class group type section brand")
MARKET_NAMES = _names("market country region locale store shop site tenant territory")
TIMESTAMP_NAMES = _words("timestamp time date datetime ts unixtime epoch createdat updatedat")
_KNOWN_NAMES = frozenset().union(
    *(USER_NAMES, BASKET_NAMES, ITEM_NAMES, OTHER_ITEM_NAMES, ID_NAMES),
    *(VALUE_NAMES, AMOUNT_NAMES, TITLE_NAMES, CATEGORY_NAMES, {"email"}),
)
_DATE_NAME = re.compile(
    r"(.*(timestamp|datetime)|date|unix|epoch).*|.*(date|time|year)|ts|dt|day|weekday|week|month|when|created|updated"
)

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")
TOTAL_WORDS = ("total", "totals", "grand total")
# In a long table these mark a row of totals only if its other id is one of them too, or is empty.
OTHER_TOTAL_WORDS = (
    "",
    "sum",
    "all",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "total général",
    "totaal",
    "totale",
    "suma",
    "итого",
    "合計",
    "合计",
)
NO_WORDS = ("0", "0.0", "no", "n", "false")

# These patterns are read by Python and by Arrow alike.
TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
SPREADSHEET_ERROR = r"#[A-Z/0_]+[!?]|#N/[ADV]|#NV|#{3,}|Err:\d+"
NUMBER = r"[-+−]?(\d[\d.,'\xa0 ]*|[.,]\d+)([eE][-+]?\d+)?".replace(" ", " \u202f")
DATE = r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ,].*)?"  # noqa: E501


def plain_name(name: str) -> str:
    """`User-ID`, `user_id` and `userId` are all `userid`. RecBole's `:token` and a unit in brackets are dropped."""
    bare = re.sub(r":(token|float)$|(?<=\S) *[(\[].*[)\]]$", "", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\W_]", "", bare.casefold())


def usual_names(role: str) -> Set[str]:
    """For a column of the ids of the "user" or the "item". A title is no id."""
    return USER_NAMES if role == "user" else ITEM_NAMES - TITLE_NAMES


def names_role(role: str, name: object) -> bool:
    """Whether the name of a column, a Series or an axis says "user" or "item", as `role` does."""
    return isinstance(name, str) and (plain_name(name) in usual_names(role) or is_likely_name(role, name))


def words_of(name: str) -> list[str]:
    """`Lineitem sku` and `lineitemSKU` are both `lineitem` and `sku`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def ends_like_an_id(name: str) -> bool:
    parts = words_of(name)
    return len(parts) > 1 and parts[-1] in _ID_WORDS and "id" in parts


def is_likely_name(role: str, name: str) -> bool:
    """A longer name that holds a usual one, such as `user_pseudo_id`, `Customer Email` or `Lineitem sku`."""
    *leading, last = words_of(name) or [""]
    if last in (["email"] if role == "user" else _PRODUCT_CODES.split()):
        return True
    return last in _ID_WORDS and not _words(_USER_NOUNS if role == "user" else _ITEM_NOUNS).isdisjoint(leading)


def is_value_name(name: str) -> bool:
    measures = VALUE_NAMES | AMOUNT_NAMES | _words("dwell view watch play purchases pageviews visits orders")
    return not measures.isdisjoint([plain_name(name), *words_of(name)])


def is_count_name(name: str) -> bool:
    return not {"quantity", "qty", "units", "count"}.isdisjoint(words_of(name))


def is_time_by_ending_alone(name: str) -> bool:
    """`order_time` is a date, and `dwell_time` and `purchases_this_year` are not. Only the cells can tell."""
    return bool(re.fullmatch(r"(?!date|unix|epoch).+(time|year)", plain_name(name))) and "datetime" not in plain_name(
        name
    )


def is_date_name(name: str) -> bool:
    plain = plain_name(name)
    return plain not in AMOUNT_NAMES and bool(_DATE_NAME.fullmatch(plain) or re.search(r"[_ ][Aa]t$|[a-z]At$", name))


def is_identifier_name(name: str) -> bool:
    plain = plain_name(name)
    known = plain in USER_NAMES | BASKET_NAMES | ITEM_NAMES | ID_NAMES
    return known or ends_like_an_id(name) or bool(re.search(r"[\W_](?i:id|key|no|code)$|[a-z](Id|ID)$", name))


def is_known_name(name: str) -> bool:
    return plain_name(name) in _KNOWN_NAMES or is_date_name(name)


def is_sure_name(name: str) -> bool:
    """Whether one cell is enough to show a header. `book` is not, as it may be the first item of a list."""
    plain = plain_name(name)
    is_plain = plain.removesuffix("s") in ("user", "item", "customer", "product", "sku", "isbn", "asin", "title")
    return is_plain or plain in ID_NAMES or (plain in _KNOWN_NAMES and plain.endswith(("id", "ids", "name")))


def is_figure(cell: str) -> bool:
    """Whether a cell is a number or a date, in any usual spelling."""
    return bool(re.fullmatch(NUMBER, cell) or re.fullmatch(DATE, cell))
