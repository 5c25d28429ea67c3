"""Guess, from the first lines of a text, its separator, where its table starts and whether it has a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise

from gum_dask.io.tables.records import NO_SEPARATOR, split_records
from gum_dask.io.tables.words import MISSING_WORDS, is_figure, is_known_name, is_sure_name, plain_name

Row = list[str]

# Among equals the earlier wins, since a comma also occurs inside numbers and a pipe inside lists of genres.
SEPARATORS = ("::", "\t", ";", ",", "|")
MAX_TITLE_ROWS = 30
_GUESS_ROWS = 100


def guess_separator(text: str, allow_spaces: bool) -> str:
    """The separator that gives the most rows the same number of cells."""
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's own notice
        return declared[1]
    scores = {separator: _regularity(text, separator) for separator in SEPARATORS if separator in text}
    if max(scores.values(), default=0) >= 0.5:
        return max(scores, key=scores.__getitem__)
    if allow_spaces and _regularity(text, " ") > max(scores.values(), default=0):
        return " "
    return max(scores, key=scores.__getitem__) if allow_spaces and any(scores.values()) else NO_SEPARATOR


def guess_line_layout(text: str, separator: str) -> str | None:
    """The Netflix form opens with `item:`. In adjacency lists, no one number of cells is the rule."""
    if re.match(r"\s*[^\s,:]+: *[\r\n]+([^\s,:]+: *[\r\n]+)*[^\s,]+,[\d.]+(,\d{4}-\d\d-\d\d)? *([\r\n]|$)", text):
        return "netflix"
    if separator not in (" ", "\t"):
        return None
    rows = _first_rows(text, separator)
    if rows and sum(map(is_known_name, rows[0])) >= 2:
        return None
    widths = Counter(len(row) for row in rows if not row[0].startswith(("#", "%")))
    return "adjacency" if len(widths) >= 3 and max(widths.values()) <= 0.7 * widths.total() else None


def guess_lists(rows: Sequence[Row]) -> str | None:
    """Whether rows are baskets or adjacency lists, though a table's separator stands between their cells.

    Such rows are filled from the left, to varying lengths, and an item may stand in any column but not twice in a row.
    """
    filled = [row[: _filled(row)] for row in rows[: 5 * _GUESS_ROWS]]
    is_packed = all(all(row) and len(set(row[1:])) == len(row) - 1 for row in filled)
    widths = Counter(map(len, filled))
    if not is_packed or len(widths) < 2 or max(widths) < 3 or max(widths.values()) > 0.75 * len(filled):
        return None
    late = [cell for row in filled for cell in row[2:]]
    places = Counter(cell for cell, _ in {(cell, at) for row in filled for at, cell in enumerate(row)})
    if len(widths) < 4 and sum(places[cell] > 1 for cell in late) < 0.3 * len(late):
        return None
    firsts = [row[0] for row in filled]
    has_users = len(set(firsts)) == len(firsts) and (
        all(places[cell] == 1 for cell in firsts) or all(map(str.isdecimal, firsts))
    )
    return "adjacency" if has_users else "baskets"


def is_list_header(cells: Row) -> bool:
    """As in `user,items` or `Item 1,Item 2`."""
    stems = Counter(re.sub(r"[\W_\d]+$|\(s\)$", "", cell).casefold() for cell in cells if cell)
    is_numbered = (
        len(cells) > 2
        and sum(map(_has_digit, cells)) >= len(cells) - 1
        and stems.most_common(1)[0][0] in ("item", "product", "")
    )
    return is_sure_name(cells[0]) or (is_numbered and (cells[-1].isdecimal() <= _is_numbered(cells)))


def guess_list_separator(lines: Sequence[str], may_be_rare: bool) -> str:
    """The separator of adjacency lists: the first that a line in three holds, or else spaces."""
    marks = (mark for mark in SEPARATORS if 3 * sum(mark in line for line in lines) >= len(lines))
    return next(marks, next((mark for mark in SEPARATORS if may_be_rare and any(mark in line for line in lines)), " "))


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells; among equals, the larger."""
    widths = Counter(len(row) for row in rows if any(row) and row[0] != "sep=")
    return max(widths, key=lambda width: (width > 1 or len(widths) == 1, widths[width], width), default=0)


def find_header(rows: Sequence[Row], named: Collection[str], header: bool | None) -> int | None:
    """The position of the header among `rows`, which may have titles above it. `named` are names it must hold."""
    if header is False or not rows:
        return None
    wanted = {plain_name(name) for name in named}
    top = rows[:MAX_TITLE_ROWS]
    for at, row in enumerate(top):
        if wanted and wanted <= set(map(plain_name, row)):
            return at
    width = usual_width(rows)
    max_filled = max(_filled(row) for row in rows[:_GUESS_ROWS] if len(row) == width or not any(row))
    full = []
    for at, row in enumerate(top):
        # pandas leaves the index's name empty, and R leaves its cell out.
        min_filled = max_filled - 1 if not row[0] or width > 3 else max_filled
        if _filled(row) >= max(min_filled, 1):
            full.append(at)
    if width == 1:
        for at, row in enumerate(top[:5]):
            if is_sure_name(row[0]):
                return at
            if not re.match(r"[#%]|sep=|.* ", row[0]):  # an id, and no title above the name of a list
                break
    for at in full[:3] if width > 2 else full:
        if _names_columns(rows[at], rows[at + 1 : at + _GUESS_ROWS]):
            return at
    if full and (header or _is_header(rows[full[0]], rows[full[0] + 1 : full[0] + _GUESS_ROWS])):
        return full[0]
    return 0 if header else None


def two_header_rows(rows: Sequence[Row]) -> tuple[int, Row] | None:
    """Where a survey's header starts, and names from both its rows: a question, with its choices in the row below."""
    for at, (upper, lower) in enumerate(pairwise(rows[:MAX_TITLE_ROWS])):
        if len(upper) != len(lower) or _filled(upper) < 2:
            continue
        choices = [below for above, below in zip(upper, lower, strict=True) if not above]
        if not upper[0] or lower[0] or not any(choices) or any(map(is_figure, filter(None, upper))):
            return None
        names, question = [], ""
        for above, below in zip(upper, lower, strict=True):
            question = above or question
            is_only_answer = not below or below.casefold().endswith("response")
            names.append(above if is_only_answer else f"{question} {below}")
        return at, names
    return None


def count_title_rows(rows: Sequence[Row]) -> int:
    """How many comments and titles stand above a table that has no header. A line that may be data is neither."""
    width = usual_width(rows)

    def is_title(row: Row) -> bool:
        is_comment = re.match(r"[#%](\s|[#%]|$)|sep=", row[0]) or (row[0][:1] in ("#", "%") and len(row) != width)
        return not any(row) or bool(is_comment) or (_filled(row) == 1 < width and " " in row[0])

    return next((at for at, row in enumerate(rows) if not is_title(row)), len(rows))


def _first_rows(text: str, separator: str) -> list[Row]:
    return [cells for _, cells in islice(split_records(text, separator), _GUESS_ROWS) if cells and any(cells)]


def _regularity(text: str, separator: str) -> float:
    """The share of rows that have the usual number of cells, where that is more than one."""
    records = [cells for _, cells in islice(split_records(text, separator), _GUESS_ROWS) if cells is None or any(cells)]
    rows = [cells for cells in records if cells]
    # Quotes that stay in the cells show that the separator is not the one that they go with.
    fitting = [row for row in rows if not any(cell.startswith('"') and cell.endswith('"') for cell in row)]
    width = usual_width(rows)
    if width < 2:
        return 0
    return sum(len(row) == width or (separator in " \t" and len(row) > 1) for row in fitting) / len(records)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _names_columns(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` has two usual column names. A word that comes again further down its column is data."""
    known = [at for at, cell in enumerate(row[:_GUESS_ROWS]) if is_known_name(cell)]
    repeats = [other for other in below if other != row]
    return sum(all(other[at : at + 1] != [row[at]] for other in repeats) for at in known) >= 2


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    below = [other for other in below if any(other)]
    if is_sure_name(row[0]) or _is_numbered(row):
        return True
    if not row[0] and len(row) > 1 and all(row[1:]) and all(other[0] for other in below):
        return True
    words = [cell for cell in row if cell.casefold() not in MISSING_WORDS]
    if not words or any(map(is_figure, words)):
        return False
    if len(row) > 1 and any(other[0] == row[0] and other != row for other in below):
        return False  # a user who comes again
    # What is left is a row of words, which is a header if it stands above figures, or above codes such as u17.
    columns = list(zip(row[:_GUESS_ROWS], *(other for other in below if len(other) >= len(row)), strict=False))
    named = [cells for name, *cells in columns if name in words and not name[0].isdigit()]
    is_plain = len(row) > 1 and not any(map(_has_digit, row))
    return any(_are_figures(cells) or (is_plain and len(cells) >= 3 and all(map(_has_digit, cells))) for cells in named)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _is_numbered(row: Row) -> bool:
    """Whether the items of a wide table are named by rising numbers: pandas's 0, 1, 2, or a pivot table's ids."""
    if len(row) > 3 and row == [str(at) for at in range(len(row))]:
        return True
    if len(row) <= 5 or is_figure(row[0]) or _has_digit(row[0]) or not all(map(str.isdecimal, row[1:])):
        return False
    numbers = [float(cell) for cell in row[1:]]
    return numbers == sorted(set(numbers)) and numbers[-1] > 10


def _are_figures(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.casefold() not in MISSING_WORDS]
    return bool(present) and sum(map(is_figure, present)) >= 0.9 * len(present)
