"""What people call their columns, and how they write numbers, dates and missing values."""

import re
import unicodedata


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _names(nouns: str, others: str = "") -> frozenset[str]:
    endings = ("", "s", "id", "ids", "idx", "index", "key", "no", "nr", "number", "code", "name")
    spelt = [noun + ending for noun in nouns.split() for ending in endings]
    return frozenset([*spelt, *(f"id{noun}" for noun in nouns.split()), *others.split()])


USER_NAMES = _names(
    "user customer cust client member visitor shopper buyer reviewer subscriber account person household respondent "
    "listener reader viewer player student patient profile rater",
    "uid",
)
# These stand in for the user where no column above is there.
BASKET_NAMES = _names("session basket order invoice transaction cart playlist source src row", "from")
ITEM_NAMES = _names(
    "item product prod movie film book article artist song track album game video anime business place venue "
    "recipe joke stock course page post app show poi",
    "iid sku isbn asin parentasin upc ean",
)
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
TIMESTAMP_NAMES = _words("timestamp time date datetime ts unixtime epoch createdat updatedat")
_KNOWN_NAMES = frozenset().union(
    *(USER_NAMES, BASKET_NAMES, ITEM_NAMES, OTHER_ITEM_NAMES, ID_NAMES),
    *(VALUE_NAMES, AMOUNT_NAMES, TITLE_NAMES, CATEGORY_NAMES),
)
_DATE_NAME = re.compile(
    r"(.*(timestamp|datetime)|date|unix|epoch).*|.*(date|time|year)|ts|dt|day|weekday|week|month|when|created|updated"
)

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")
TOTAL_WORDS = ("total", "totals", "grand total")

# These two patterns are read by Python and by Arrow alike.
NUMBER = r"[-+−]?(\d[\d.,'\xa0 ]*|[.,]\d+)([eE][-+]?\d+)?".replace(" ", " \u202f")
DATE = r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ,].*)?"  # noqa: E501


def plain_name(name: str) -> str:
    """`User-ID`, `user_id` and `userId` are all `userid`. RecBole's `:token` and a unit in brackets are dropped."""
    bare = re.sub(r":(token|float)$|(?<=\S) *[(\[].*[)\]]$", "", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\W_]", "", bare.casefold())


def is_date_name(name: str) -> bool:
    plain = plain_name(name)
    return plain not in AMOUNT_NAMES and bool(_DATE_NAME.fullmatch(plain) or re.search(r"[_ ][Aa]t$|[a-z]At$", name))


def is_identifier_name(name: str) -> bool:
    plain = plain_name(name)
    known = plain in USER_NAMES | BASKET_NAMES | ITEM_NAMES | ID_NAMES
    return known or bool(re.search(r"[\W_](?i:id|key|no|code)$|[a-z](Id|ID)$", name))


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
