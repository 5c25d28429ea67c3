"""The flags that say how to read an INPUT and what to keep of it. Each is a keyword of `read_matrix`."""

from typing import Annotated, Any

import typer

Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, globs, folders or URLs; - for stdin.")]


def _reading(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="How to read the input", show_default=False)


def _keeping(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="What to keep, in this order")


def input_options(
    layout: Annotated[str | None, _reading("long, wide, adjacency or netflix.", "NAME")] = None,
    user_column: Annotated[str | None, _reading("The users' column: a name, or a position from 1.", "COLUMN")] = None,
    item_column: Annotated[str | None, _reading("The items' column.", "COLUMN")] = None,
    value_column: Annotated[str | None, _reading("The values' column. Without one, rows count.", "COLUMN")] = None,
    date_column: Annotated[str | None, _reading("The column that --since and --until read.", "COLUMN")] = None,
    drop_column: Annotated[list[str] | None, _reading("A column to ignore. Repeat for more.", "COLUMN")] = None,
    header: Annotated[bool | None, _reading("Whether the first row names the columns.")] = None,
    separator: Annotated[str | None, _reading("What stands between cells, such as ';', tab or space.", "TEXT")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.", "MARK")] = None,
    date_order: Annotated[str | None, _reading("day-first or month-first, for 01/02/2024.", "ORDER")] = None,
    encoding: Annotated[str | None, _reading("The text's encoding, where it is not UTF-8.", "NAME")] = None,
    missing_marker: Annotated[str | None, _reading("A value that means missing, such as 99.", "VALUE")] = None,
    skip_bad_lines: Annotated[bool, _reading("Skip and count damaged lines.", None, "--skip-bad-lines")] = False,
    transpose: Annotated[bool, _reading("Swap users and items.", None, "--transpose")] = False,
    user_ids: Annotated[str | None, _reading("The ids of a bare matrix's users, one a line.", "FILE")] = None,
    item_ids: Annotated[str | None, _reading("The ids of a bare matrix's items, one a line.", "FILE")] = None,
    since: Annotated[str | None, _keeping("Rows from this date or time on.", "DATE")] = None,
    until: Annotated[str | None, _keeping("Rows before this date or time.", "DATE")] = None,
    duplicates: Annotated[str | None, _keeping("For repeated pairs: sum, mean, max or last.", "RULE")] = None,
    only_items: Annotated[str | None, _keeping("Only the items listed in this file.", "FILE")] = None,
    exclude_items: Annotated[str | None, _keeping("All but the items listed in this file.", "FILE")] = None,
    top_items: Annotated[int | None, _keeping("The N items with the most stored values.", "N")] = None,
    transform: Annotated[str | None, _keeping("A chain of negate, abs, binary, log1p, center:C.", "STEPS")] = None,
) -> None:
    """Only the signature matters: `with_options` splices it into a command."""
